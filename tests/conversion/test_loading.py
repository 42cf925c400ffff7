import io
import os

import pytest

import recordkit as rk
from recordkit.tensor.values.growth import GrowingSchema
from tests.conversion.helpers import converted, make_files, read_lines, records_in, write_lines, zipped

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_files(tmp_path, {"data/clips/a b.wav": b"A", "data/b.wav": b"B", "secret": b"S", "data2/c.wav": b"S"})
    (tmp_path / "data/inside").symlink_to("b.wav")
    (tmp_path / "data/outside").symlink_to("../secret")
    (tmp_path / "data/up").symlink_to("..")
    os.mkfifo(tmp_path / "data/pipe")
    return tmp_path / "data"


def test_paths_start_from_the_inputs_folder_as_people_write_them(data, tmp_path):
    paths = ["clips/a b.wav", "./b.wav", "clips\\a b.wav", str(data / "b.wav"), "clips/../b.wav", "inside"]
    records = converted(write_lines(data / "m.jsonl", [{"path": path} for path in paths]), tmp_path, load="path")
    assert records == [{"path": path, "path_bytes": b"A" if "a b" in path else b"B"} for path in paths]


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        *((path, "leads out of") for path in ("../secret", "../data2/c.wav", "..\\secret", "outside", "up/secret")),
        *((path, "leads out of") for path in ("{}/secret", "file://{}/data/b.wav", "http://127.0.0.1:9/b.wav")),
        *((path, "there is no file") for path in ("gone.wav", "clips", "pipe", "b.wav/x", "*.wav", "x" * 5000)),
        *((path, "is no path") for path in ("", "b.wav\0")),
    ],
    ids=range(16),
)
def test_a_missing_file_or_one_outside_the_root_is_a_bad_row(data, tmp_path, path, cause):
    write_lines(data / "m.jsonl", [{"path": each} for each in ("b.wav", path.format(tmp_path), "b.wav")])
    with pytest.raises(rk.RecordKitError, match=f"m.jsonl, line 2, field 'path': .*{cause}"):
        rk.convert("data/m.jsonl", "a.rio", load="path")
    summary = rk.convert("data/m.jsonl", "a.rio", load="path", bad_rows="bad.jsonl")
    assert (summary.records, summary.bad_rows) == (2, 1) and read_lines(tmp_path / "bad.jsonl")[0]["field"] == "path"
    assert records_in("a.rio") == [{"path": "b.wav", "path_bytes": b"B"}] * 2


def test_each_input_has_its_own_folder_unless_a_root_is_given(data, tmp_path):
    make_files(tmp_path, {"data/m.csv": b"path\nb.wav\n", "data2/m.csv": b"path\nb.wav\n", "data2/b.wav": b"2"})
    for root, contents in (None, [b"B", b"2"]), ("data", [b"B", b"B"]):
        records = converted(["data/m.csv", "data2/m.csv"], tmp_path, load="path", root=root, columns=["path_bytes"])
        assert records == [{"path_bytes": each} for each in contents]
    joined = converted({"x": "data/m.csv", "y": "data2/m.csv"}, tmp_path, load=["x", "y"], columns="*_bytes")
    assert joined == [{"x_bytes": b"B", "y_bytes": b"2"}]


def test_lists_objects_and_nulls_keep_their_shape(data, tmp_path):
    records = [{"turns": [{"files": ["b.wav", None]}, None, {"files": []}]}, {"turns": None}]
    with pytest.warns(rk.RecordKitWarning, match="paths in 'turns.files', 1 in all, are null"):
        first, second = converted(records, tmp_path, load="turns.files", root=data)
    assert [turn and turn["files_bytes"] for turn in first["turns"]] == [[b"B", None], None, []]
    assert second == {"turns": None}


def test_a_small_manifest_of_large_files_comes_in_small_batches(data, monkeypatch):
    (data / "big").write_bytes(bytes(1 << 20))
    sizes, admit = [], GrowingSchema.admit
    monkeypatch.setattr(
        GrowingSchema, "admit", lambda self, batch, place: sizes.append(len(batch)) or admit(self, batch, place)
    )
    assert rk.convert([{"path": "big"}] * 30, "a.rio", load="path", root=data).records == 30 and max(sizes) <= 5


def test_a_manifest_in_an_archive_finds_its_files(tmp_path):
    (tmp_path / "a.zip").write_bytes(zipped({"set/m.csv": "path\nclips/1.wav\n", "set/clips/1.wav": "1"}))
    assert converted(tmp_path / "a.zip/set/m.csv", tmp_path, load="path")[0]["path_bytes"] == b"1"


def test_a_stopped_run_starts_afresh_as_the_files_may_have_changed(data):
    write_lines(data / "m.jsonl", [{"path": "late.wav"}, *({"path": "b.wav", "id": n} for n in range(50))])
    options = {"load": "path", "shard_size": 100, "bad_rows": "bad.jsonl"}

    def interrupt(self):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("recordkit.conversion.reading.Findings.output_schema", interrupt)
        rk.convert("data/m.jsonl", "shards", **options)
    (data / "late.wav").write_bytes(b"L")
    assert rk.convert("data/m.jsonl", "shards", **options).kept_shards == 0
    assert [each["id"] for each in records_in("shards")] == [None, *range(50)]


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ([{"path": "b.wav"}], {"root": None}, "Give --root"),
        (io.BytesIO(b'{"path": "b.wav"}'), {"root": None}, "Give --root"),
        ([{"path": "b.wav"}], {"root": "gone"}, "is no folder"),
        ([{"paths": "b.wav"}], {}, "no field 'path'. Did you mean 'paths'"),
        ([{"path": 7}], {}, "Declare it as string"),
        ([{"path": "b.wav", "path_bytes": 1}], {}, "already has a field"),
    ],
)
def test_misuse_is_named(data, inputs, options, message):
    with pytest.raises(rk.RecordKitError, match=message):
        rk.convert(inputs, "a.rio", **{"load": "path", "root": data} | options)


def test_a_root_that_nothing_uses_is_warned_of(data):
    with pytest.warns(rk.RecordKitWarning, match="--root is ignored"):
        rk.convert([{"path": "b.wav"}], "a.rio", root=data)
