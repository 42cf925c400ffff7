import shutil
from pathlib import Path
from unittest import mock

import pytest

import recordkit as rk
from recordkit.dataset import shards
from recordkit.dataset.opening import find_files
from recordkit.dataset.shards import MANIFEST, UNFINISHED, list_folder, read_manifest, write_manifest
from recordkit.storage import Storage
from tests.builders import numbered, record
from tests.conversion.helpers import make_files, quoted_in, records_in
from tests.storage.conftest import web  # noqa: F401

GOLDEN = Path(__file__).parents[1] / "golden" / "sharded-v1"
APPENDED = GOLDEN.with_name("appended-v1")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(GOLDEN, tmp_path / "data")


def test_the_golden_folder_reads_and_its_manifest_is_written_the_same_way(folder):
    assert records_in(folder) == [record(number) for number in range(30)]
    assert (rk.open(folder).metadata, rk.open(folder).schema["tokens"]) == ({"class_names": ["é"]}, "int32[*]")
    write_manifest(Storage(), str(folder), read_manifest(Storage(), str(folder)))
    assert (folder / MANIFEST).read_bytes() == (GOLDEN / MANIFEST).read_bytes()


def test_the_golden_appended_folder_reads_and_its_manifest_is_written_the_same_way(tmp_path):
    folder = shutil.copytree(APPENDED, tmp_path / "da[t]a")
    assert records_in(folder) == [record(number) for number in range(36)]
    earlier = list_folder(Storage(), str(folder)).before_appends
    assert [[Path(path).name for path in paths] for paths in earlier] == [
        ["part-*.shard.rio"],
        ["part-*.shard.rio", "part-*.shard2.rio"],
    ]
    assert [records_in(paths) for paths in earlier] == [[record(n) for n in range(count)] for count in (30, 34)]
    write_manifest(Storage(), str(folder), read_manifest(Storage(), str(folder)))
    assert (folder / MANIFEST).read_bytes() == (APPENDED / MANIFEST).read_bytes()


def test_the_appends_of_folders_that_are_opened_together_are_all_kept():
    alone = find_files(APPENDED, Storage()).before_appends
    assert find_files([APPENDED, GOLDEN, APPENDED], Storage()).before_appends == [*alone, *alone]
    assert not find_files(GOLDEN, Storage()).before_appends


def test_earlier_shards_are_named_one_by_one_where_no_glob_can_find_them(tmp_path, web):  # noqa: F811
    folder = shutil.copytree(APPENDED, tmp_path / "data")
    web.files |= {f"/data/{path.name}": path.read_bytes() for path in folder.iterdir()}
    shutil.copy(folder / "part-00000.shard.rio", folder / "part-00009.shard.rio")
    for place in (str(folder), f"{web.url}/data/"):
        assert [len(rk.open(paths)) for paths in list_folder(Storage(), place).before_appends] == [30, 34]


@pytest.mark.parametrize("appends", [[0], [3], [2, 1]])
def test_appends_that_do_not_match_the_shards_are_refused(folder, appends):
    write_manifest(Storage(), str(folder), read_manifest(Storage(), str(folder))._replace(appends=appends))
    with pytest.raises(rk.CorruptionError, match="its appends do not match"):
        rk.open(folder)


def test_an_append_that_ends_while_the_folder_is_being_opened_is_no_missing_shard(folder, monkeypatch):
    def read_after_an_append(storage, path):
        monkeypatch.undo()
        rk.convert([record(30)], folder, append=True)
        return read_manifest(storage, path)

    monkeypatch.setattr(shards, "read_manifest", read_after_an_append)
    assert len(rk.open(folder)) == 31


@pytest.mark.filterwarnings("error::recordkit.RecordKitWarning")
@pytest.mark.parametrize("name", ["more.rio", "more.bin", "part-00007.shard.rio"])
def test_recordio_that_the_manifest_does_not_list_is_warned_of(folder, name):
    make_files(folder, {"notes.txt": b"mine", "bad.jsonl": b'{"a": 1}', "empty": b"", ".hidden.rio": b""})
    assert len(rk.open(folder)) == 30
    numbered(folder / name, 5)
    with pytest.warns(rk.RecordKitWarning, match=f"leaves out 1 RecordIO file, such as {name}. Move.*--append"):
        assert len(rk.open(folder)) == 30
    assert len(rk.open([folder, folder / name])) == 35


@pytest.mark.filterwarnings("error::recordkit.RecordKitWarning")
def test_the_shards_of_an_unfinished_run_are_not_warned_of(folder):
    shutil.copy(GOLDEN.with_name("unfinished-v1.json"), folder / UNFINISHED)
    numbered(folder / "part-00003.shard2.rio", 5)
    assert len(rk.open(folder)) == 30
    numbered(folder / "more.rio", 5)
    with pytest.warns(rk.RecordKitWarning, match="1 RecordIO file, such as more.rio"):
        rk.open(folder)


def test_a_missing_shard_is_named(folder):
    (folder / "part-00001.shard.rio").unlink()
    with pytest.raises(rk.RecordKitError, match=r"the shard part-00001\.shard\.rio is missing"):
        rk.open(folder)


def test_swapped_shards_are_noticed(folder):
    shutil.copy(folder / "part-00000.shard.rio", folder / "part-00001.shard.rio")
    with pytest.raises(rk.CorruptionError, match=r"part-00001.*not the shard"):
        rk.open(folder)


def test_shards_without_their_manifest_open_only_by_the_glob_that_the_error_gives(folder):
    (folder / MANIFEST).unlink()
    with pytest.raises(rk.RecordKitError, match="may be incomplete") as refusal:
        rk.open(folder)
    assert len(rk.open(str(refusal.value).split("'")[1])) == 30


def test_every_flip_and_cut_of_a_manifest_is_noticed(folder):
    whole = (folder / MANIFEST).read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :]):
            (folder / MANIFEST).write_bytes(damaged)
            with pytest.raises(rk.CorruptionError, match=MANIFEST):
                list_folder(Storage(), str(folder))


def test_windows_line_endings_are_no_damage(folder):
    (folder / MANIFEST).write_bytes((folder / MANIFEST).read_bytes().replace(b"\n", b"\r\n"))
    assert len(rk.open(folder)) == 30


def test_a_newer_manifest_is_refused_by_its_version(folder):
    manifest = read_manifest(Storage(), str(folder))
    with mock.patch.object(shards, "VERSION", 2):
        write_manifest(Storage(), str(folder), manifest)
    with pytest.raises(rk.RecordKitError, match=r"version 2.*Upgrade"):
        rk.open(folder)


def test_a_manifest_cannot_lead_out_of_its_folder(folder):
    manifest = read_manifest(Storage(), str(folder))
    outside = manifest.shards[0]._replace(name="../part-00000.shard.rio")
    write_manifest(Storage(), str(folder), manifest._replace(shards=[outside]))
    with pytest.raises(rk.CorruptionError, match="no shard"):
        rk.open(folder)


def test_a_folder_of_loose_files_gives_its_data_files(tmp_path):
    make_files(tmp_path, dict.fromkeys(["_SUCCESS", ".DS_Store", "train.idx", "README.md", "stats.json"], b"x"))
    numbered(tmp_path / "shard-00010.rio", 5, first=5)
    numbered(tmp_path / "shard-00002.rio", 5)
    assert [each["id"] for each in records_in(tmp_path)] == list(range(10))


def test_a_manifest_that_is_spoiled_on_its_way_is_read_again_and_not_cached(folder, tmp_path, web):  # noqa: F811
    web.files[f"/data/{MANIFEST}"] = (folder / MANIFEST).read_bytes()
    web.faults.append("spoiled")
    storage, expected = Storage(cache=tmp_path / "cache"), read_manifest(Storage(), str(folder))
    assert read_manifest(storage, f"{web.url}/data") == expected and not web.faults
    cached = storage.open(f"{web.url}/data/{MANIFEST}")
    assert cached.read(0, cached.size) == (folder / MANIFEST).read_bytes()


@pytest.mark.filterwarnings("error::recordkit.RecordKitWarning")
def test_recordio_in_subfolders_is_not_passed_over_in_silence(tmp_path):
    top = make_files(tmp_path / "top", {"logs/run.txt": b"", ".trash/c.rio": b""})
    rk.convert([{"n": 1}], top / "a.rio")
    assert len(rk.open(top)) == 1
    rk.convert([{"n": 2}], top / "more/b.rio")
    with pytest.warns(rk.RecordKitWarning, match="leaves out 1 RecordIO file, such as .*b.rio") as caught:
        assert len(rk.open(top)) == 1
    assert len(rk.open(quoted_in(caught[0].message)[0])) == len(rk.open([top, top / "more"])) == 2
    (top / "a.rio").unlink()
    with pytest.raises(rk.RecordKitError, match="subfolders are not read") as refusal:
        rk.open(top)
    assert list(rk.open(quoted_in(refusal.value)[0])) == [{"n": 2}]
