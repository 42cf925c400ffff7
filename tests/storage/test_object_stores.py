"""Writing and listing, on a real S3 server and on a file system that has no code of its own here."""

import numpy as np
import pytest

from recordkit.errors import StorageError
from recordkit.storage import Storage, network, s3, s3_upload

SMALL = b"content"
LARGE = np.random.default_rng(0).bytes(11 << 20)


@pytest.fixture(autouse=True)
def smallest_parts(monkeypatch):
    monkeypatch.setattr(s3_upload, "PART_BYTES", 5 << 20)


@pytest.fixture(params=["s3", "memory"])
def place(request, s3_folder):
    if request.param == "s3":
        return Storage(request.getfixturevalue("s3_options")), s3_folder
    return Storage(), s3_folder.replace("s3:", "memory:")


def write(storage, url, content, overwrite=False):
    with storage.create(url, overwrite) as output:
        output.write(content)


def read(storage, url):
    with storage.open(url).stream() as stream:
        return stream.read()


def unfinished_uploads(storage):
    system = storage._locate("s3://bucket")[0].system
    return network.run(system._list_multipart_uploads("bucket"))


@pytest.mark.parametrize("content", [b"", SMALL, LARGE], ids=["empty", "small", "in parts"])
def test_a_file_appears_on_commit(place, content):
    storage, folder = place
    with storage.create(f"{folder}/a") as output:
        for at in range(0, len(content), 3 << 20):
            output.write(content[at : at + (3 << 20)])
        assert not storage.exists(f"{folder}/a")
    assert read(storage, f"{folder}/a") == content and storage.list(folder) == [f"{folder}/a"]


def test_a_failure_keeps_the_old_object_and_leaves_no_parts(s3_options, s3_folder):
    storage = Storage(s3_options)
    write(storage, f"{s3_folder}/a", SMALL)
    with pytest.raises(KeyboardInterrupt), storage.create(f"{s3_folder}/a", overwrite=True) as output:
        output.write(LARGE)
        assert unfinished_uploads(storage)
        raise KeyboardInterrupt
    assert read(storage, f"{s3_folder}/a") == SMALL and not unfinished_uploads(storage)


@pytest.mark.parametrize("content", [SMALL, LARGE], ids=["small", "in parts"])
def test_the_second_of_two_racing_writers_is_refused(place, content):
    storage, folder = place
    second = storage.create(f"{folder}/a")
    second.write(content)
    write(storage, f"{folder}/a", b"first")
    for late in (second.commit, lambda: storage.create(f"{folder}/a")):
        with pytest.raises(FileExistsError, match="overwrite"):
            late()
    assert read(storage, f"{folder}/a") == b"first" and storage.list(folder) == [f"{folder}/a"]


@pytest.mark.parametrize("content", [SMALL, LARGE], ids=["small", "in parts"])
def test_a_write_whose_last_reply_is_lost_succeeds(s3_options, s3_folder, monkeypatch, content):
    request, to_lose = s3.S3Store.request, {"put_object", "complete_multipart_upload"}

    async def lossy(store, method, url, **arguments):
        reply = await request(store, method, url, **arguments)
        if method in to_lose:
            to_lose.clear()
            raise ConnectionResetError
        return reply

    monkeypatch.setattr(s3.S3Store, "request", lossy)
    storage = Storage(s3_options)
    write(storage, f"{s3_folder}/a", content)
    assert not to_lose and read(storage, f"{s3_folder}/a") == content


@pytest.mark.parametrize("content", [SMALL[::-1], b""])
def test_an_overwritten_file_has_changed(place, content):
    storage, folder = place
    write(storage, f"{folder}/a", SMALL)
    file, version = storage.open(f"{folder}/a"), storage.version(f"{folder}/a")
    assert storage.version(f"{folder}/a") == version
    write(storage, f"{folder}/a", content, overwrite=True)
    assert storage.version(f"{folder}/a") != version
    with pytest.raises(StorageError, match="changed since it was opened"):
        file.read_ranges([(2, 3)])


def test_folders(place):
    storage, folder = place
    storage.make_folder(folder)
    assert storage.list(folder) == []
    for name in ("part-10", "part-2", "sub/part-1"):
        write(storage, f"{folder}/{name}", SMALL)
    parts = [f"{folder}/part-2", f"{folder}/part-10"]
    assert storage.list(folder) == storage.list(f"{folder}/") == storage.glob(f"{folder}/part-*") == parts
    assert (
        storage.list(folder, recursive=True) == storage.glob(f"{folder}/**/part-*") == [*parts, f"{folder}/sub/part-1"]
    )
    assert storage.is_folder(folder) and not storage.is_folder(parts[0]) and storage.same_file(folder, f"{folder}/")
    storage.rename(parts[0], f"{folder}/moved")
    storage.remove(parts[1])
    storage.remove(parts[1])
    assert storage.list(folder) == [f"{folder}/moved"]
    for absent in (lambda: storage.open(parts[0]), lambda: storage.glob(f"{folder}/part-*")):
        with pytest.raises(FileNotFoundError):
            absent()
    for use in (storage.open, storage.create):
        with pytest.raises(StorageError, match="is a folder"):
            use(f"{folder}/sub")


def test_a_missing_bucket_is_named(s3_options):
    with pytest.raises(StorageError, match=r"s3://absent/a: cannot be written: .*bucket does not exist"):
        write(Storage(s3_options), "s3://absent/a", SMALL)
