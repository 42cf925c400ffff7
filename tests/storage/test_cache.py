import multiprocessing

import numpy as np
import pytest

from recordkit.errors import RecordKitWarning, StorageError, UsageError
from recordkit.storage import Storage
from recordkit.storage.cache import BLOCK_BYTES

CONTENT = np.random.default_rng(0).bytes(10 * BLOCK_BYTES + 7)


@pytest.fixture
def url(web):
    web.files["/a"] = CONTENT
    return f"{web.url}/a"


def whole(file):
    return file.read_ranges([(0, file.size)])[0].tobytes()


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_what_was_read_once_is_not_fetched_again_however_it_is_cut(web, url, tmp_path):
    assert whole(Storage(cache=tmp_path / "new").open(url)) == CONTENT
    file = Storage(cache=tmp_path / "new").open(url)
    web.requests.clear()
    ranges = [(BLOCK_BYTES - 1, 2), (5, 3 * BLOCK_BYTES), (len(CONTENT) - 9, 9), (7, 0)]
    assert [part.tobytes() for part in file.read_ranges(ranges)] == [CONTENT[at : at + n] for at, n in ranges]
    assert not web.requests


@pytest.mark.parametrize("gives_versions", [True, False])
def test_a_replaced_file_is_not_served_from_the_cache(web, url, tmp_path, gives_versions):
    web.gives_versions = gives_versions
    for web.files["/a"] in (CONTENT, CONTENT[::-1]):
        assert whole(Storage(cache=tmp_path).open(url)) == web.files["/a"]


def test_damaged_blocks_are_fetched_again_and_mended(web, url, tmp_path):
    file = Storage(cache=tmp_path).open(url)
    whole(file)
    flipped, cut, emptied, swapped, other = sorted(tmp_path.glob("*.block"))[2:7]
    flipped.write_bytes(bytes([flipped.read_bytes()[0] ^ 1]) + flipped.read_bytes()[1:])
    cut.write_bytes(cut.read_bytes()[:100])
    emptied.write_bytes(b"")
    swapped.write_bytes(other.read_bytes())
    (tmp_path / "recordkit-cache.used").write_text("nonsense")
    assert whole(file) == CONTENT
    web.requests.clear()
    assert whole(file) == CONTENT and not web.requests


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_reading_afresh_replaces_spoiled_bytes_wherever_they_were_kept(web, url, tmp_path, honours_ranges):
    web.honours_ranges, web.faults = honours_ranges, ["spoiled"] * 3
    file = Storage(cache=tmp_path).open(url)
    assert whole(file) != CONTENT and file.read(0, 8) != CONTENT[:8]
    web.faults.clear()
    assert whole(file.afresh()) == CONTENT
    web.requests.clear()
    assert (whole(file), file.read(0, 8), file.read(file.size - 8, 8)) == (CONTENT, CONTENT[:8], CONTENT[-8:])
    assert not web.requests


def test_reading_afresh_holds_to_the_version(web, url, tmp_path):
    file = Storage(cache=tmp_path).open(url)
    whole(file)
    web.files["/a"] = CONTENT[::-1]
    with pytest.raises(StorageError, match="changed since it was opened"):
        file.afresh().read(0, 8)


def test_the_limit_drops_the_blocks_used_longest_ago_and_nothing_else(web, url, tmp_path):
    (tmp_path / "notes.block").touch()
    file = Storage(cache=(tmp_path, 4 * BLOCK_BYTES)).open(url)
    web.requests.clear()
    for block in range(2, 10):
        file.read_ranges([(BLOCK_BYTES, 1)])
        file.read_ranges([(block * BLOCK_BYTES, 1)])
        assert bytes_in(tmp_path) <= 4 * BLOCK_BYTES
    assert len(web.requests) == 9 and (tmp_path / "notes.block").exists()


def reads_rightly(file, seed):
    offsets = np.random.default_rng(seed).integers(0, 9 * BLOCK_BYTES, 30).tolist()
    return all(file.read(at, BLOCK_BYTES) == CONTENT[at : at + BLOCK_BYTES] for at in offsets)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_processes_share_a_cache_that_is_too_small(url, tmp_path):
    file = Storage(cache=(tmp_path, 5 * BLOCK_BYTES)).open(url)
    with multiprocessing.get_context("fork").Pool(4) as pool:
        assert pool.starmap(reads_rightly, [(file, seed) for seed in range(4)]) == [True] * 4
    assert BLOCK_BYTES < bytes_in(tmp_path) <= 5 * BLOCK_BYTES


def test_reading_goes_on_without_a_cache_that_cannot_be_written(url, tmp_path):
    (tmp_path / "file").touch()
    file = Storage(cache=tmp_path / "file").open(url)
    with pytest.warns(RecordKitWarning, match="cannot be written") as warned:
        assert whole(file) == whole(file) == CONTENT
    assert len(warned) == 1


@pytest.mark.parametrize("option", [True, 5, ("folder", "1GB"), ("folder", 0), "s3://bucket/cache"])
def test_a_wrong_option_shows_the_right_one(option):
    with pytest.raises(UsageError, match="a pair such as"):
        Storage(cache=option)
