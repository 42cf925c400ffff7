import gzip
import io
import lzma
import tarfile
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recordkit as rk
from tests.conversion.helpers import contents, converted, make_files, quoted_in, tar, zipped
from tests.needs import need_module

pytestmark = pytest.mark.filterwarnings("error::recordkit.RecordKitWarning")

PARTS = {"data/part-10.csv": b"n\n3\n", "data/part-2.csv": b"n\n1\n2\n", "data/README.md": b"x", "__MACOSX/._a": b"x"}
ROWS = [{"n": 1}, {"n": 2}, {"n": 3}]


PACKERS = {
    "a.zip": zipped,
    "a.tar": lambda files: tar(files.items()),
    "a.tar.gz": lambda files: gzip.compress(tar(files.items()), mtime=0),
    "a.tar.xz": lambda files: lzma.compress(tar(files.items())),
}


def packed(folder, name, files):
    return make_files(folder, {name: PACKERS[name](files)}) / name


@pytest.fixture(autouse=True)
def nothing_stays_unpacked(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    yield
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("name", PACKERS)
def test_an_archive_is_known_by_name_by_content_and_in_a_pipe(tmp_path, name):
    path = packed(tmp_path, name, PARTS)
    make_files(tmp_path, {"download": path.read_bytes()})
    for given in (path, tmp_path / "download", io.BytesIO(path.read_bytes())):
        assert converted(given, tmp_path) == ROWS


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_an_archive_of_a_folder_gives_what_the_folder_gives(tmp_path, name):
    pq.write_to_dataset(pa.table({"n": [1, 2], "year": [2023, 2024]}), tmp_path / "parquet")
    rk.convert(ROWS, tmp_path / "shards", shard_size=1000)
    make_files(tmp_path / "one_partition", {"year=2024/a.jsonl": b'{"n": 1}'})
    make_files(tmp_path / "document", {"dev-v1.1.json": b'[{"n": 1}, {"n": 2}]'})
    make_files(tmp_path / "spark", {f"part-0000{n}-ab-c000.json": b'{"n": 1}\n{"n": 2}' for n in range(2)})
    make_files(tmp_path / "idx", {"labels-ubyte": b"\0\0\x08\x01\0\0\0\x02\x07\x09"})
    make_files(tmp_path / "nested", {"a.csv.zip": zipped({"a.csv": b"n\n1\n"}), "b.csv.gz": gzip.compress(b"n\n2\n")})
    for folder in ("parquet", "shards", "one_partition", "document", "spark", "idx", "nested"):
        files = contents(tmp_path / folder)
        for top in ("", f"./{folder}/"):
            path = packed(tmp_path, name, {top + inner: content for inner, content in files.items()})
            assert converted(path, tmp_path) == converted(tmp_path / folder, tmp_path), folder


def test_a_zip_of_images_has_their_classes_and_reports_the_rest(tmp_path):
    path = packed(tmp_path, "a.zip", {"pets\\cat\\1.png": b"1", "pets/dog/2.png": b"2", "pets/about.csv": b"n\n1\n"})
    with pytest.warns(rk.RecordKitWarning, match=f"1 in all: {path}/pets/about.csv"):
        assert {record["path"]: record["label"] for record in converted(path, tmp_path)} == {
            "cat/1.png": 0,
            "dog/2.png": 1,
        }
    assert converted(path / "pets/about.csv", tmp_path) == [{"n": 1}]


def test_names_in_a_zip_from_macos_stay_text(tmp_path):
    content = zipped({"cafXX/1.png": b"1", "thé/2.png": b"2"}).replace(b"cafXX", "café".encode())
    assert rk.convert(io.BytesIO(content), tmp_path / "a.rio").metadata == {"class_names": ["café", "thé"]}


def test_folder_names_outside_an_archive_give_columns_too(tmp_path):
    packed(tmp_path / "in" / "year=2024", "a.zip", {"day=1/a.csv": b"n\n7\n"})
    assert converted(tmp_path / "in", tmp_path) == [{"n": 7, "year": 2024, "day": 1}]


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_the_paths_in_a_refusal_lead_into_the_archive(tmp_path, name):
    path = packed(tmp_path, name, {"d/train.csv": b"n\n1\n2\n", "d/test.csv": b"n\n3\n"})
    with pytest.raises(rk.RecordKitError, match=f"^{path}/d holds the splits") as refusal:
        converted(path, tmp_path)
    assert [converted(glob, tmp_path) for glob in quoted_in(refusal.value)] == [ROWS[:2], [ROWS[2], *ROWS[:2]]]
    with pytest.raises(rk.RecordKitError, match="needs the archive unpacked"):
        converted(io.BytesIO(path.read_bytes()), tmp_path)
    with pytest.raises(rk.RecordKitError, match=f"^{path}/d/valid.csv: there is no such file"):
        converted(path / "d/valid.csv", tmp_path)


def test_a_file_beside_the_one_folder_is_reported(tmp_path):
    with pytest.warns(rk.RecordKitWarning, match=r"1 in all: \S*a.zip/story.md"):
        assert converted(packed(tmp_path, "a.zip", PARTS | {"story.md": b"x"}), tmp_path) == ROWS


@pytest.mark.parametrize(
    ("name", "message"), [("k=\udcff/a.csv", "not UTF-8"), ("a/" * 1500 + "a.csv", "64 deep")], ids=len
)
def test_a_path_that_cannot_be_kept_is_refused(tmp_path, name, message):
    with pytest.raises(rk.RecordKitError, match=message):
        converted(packed(tmp_path, "a.tar", {name: b"n\n1\n"}), tmp_path)


def test_a_bad_row_is_placed_in_the_archive(tmp_path):
    path = packed(tmp_path, "a.zip", {"a.jsonl": b'{"n": 1}\n{'})
    with pytest.raises(rk.RecordKitError, match=f"^{path}/a.jsonl, line 2"):
        converted(path, tmp_path)


def test_flags_reach_the_files_of_a_tar(tmp_path):
    path = packed(tmp_path, "a.tar.gz", {"0.txt": b"1\t2\n", "1.txt": b"3\t4\n"})
    rows = converted(path, tmp_path, delimiter="\t", header=0)
    assert [list(row.values()) for row in rows] == [[1, 2], [3, 4]]
    assert converted(path, tmp_path, input_format="text") == [{"text": "1\t2"}, {"text": "3\t4"}]


def test_a_numpy_archive_stays_one_under_any_name(tmp_path):
    with open(tmp_path / "a.zip", "wb") as file:
        np.savez(file, n=[1, 2, 3])
    assert converted(tmp_path / "a.zip", tmp_path) == ROWS
    assert converted(tmp_path / "a.zip", tmp_path, input_format="npy") == [{"data": n} for n in (1, 2, 3)]


def test_the_file_in_a_tar_from_pandas_has_the_name_of_the_tar(tmp_path):
    need_module("pandas").DataFrame(ROWS).to_csv(path := tmp_path / "train.csv.tar.gz", index=False)
    assert converted(path, tmp_path) == ROWS


@pytest.mark.parametrize("suffix", ["npy.gz", "nii.gz"])
def test_compressed_samples_stay_samples(tmp_path, suffix):
    path = packed(tmp_path, "a.tar", {f"{number}.{suffix}": b"x" for number in range(2)})
    assert converted(path, tmp_path) == [{"__key__": key, suffix: b"x"} for key in "01"]


def test_a_file_and_its_index_are_no_sample(tmp_path):
    (folder := tmp_path / "mxnet").mkdir()
    rk.convert([{"image": b"a", "label": 0}, {"image": b"b", "label": 1}], folder / "train.rec")
    assert len(contents(folder)) == 2
    assert converted(packed(tmp_path, "a.tar", contents(folder)), tmp_path) == converted(folder, tmp_path)


def test_a_corpus_that_looks_like_a_sample_is_pointed_out(tmp_path):
    path = packed(tmp_path, "a.tar.gz", {"wmt/train.de": b"ja\nnein\n", "wmt/train.en": b"yes\nno\n"})
    with pytest.warns(rk.RecordKitWarning, match="is one record") as caught:
        assert len(converted(path, tmp_path)) == 1
    assert converted(quoted_in(caught[0].message), tmp_path, input_format="text") == [{"text": "ja"}, {"text": "nein"}]
    assert len(converted(path, tmp_path, input_format="webdataset")) == 1


@pytest.mark.parametrize(
    ("name", "others"), [("iris.data", ["iris.names"]), ("data.csv", ["data.json"]), ("corpus2019.txt", [])]
)
def test_a_data_set_that_looks_like_a_sample_is_pointed_out(tmp_path, name, others):
    path = packed(tmp_path, "a.tar", {f"./{name}": b"n\n1\n2\n3\n"} | {f"./{other}": b"{}" for other in others})
    with pytest.warns(rk.RecordKitWarning, match="is one record") as caught:
        assert len(converted(path, tmp_path)) == 1
    assert converted(quoted_in(caught[0].message), tmp_path, header=1) == ROWS


def test_what_lies_beside_the_arrays_of_a_zip_is_counted(tmp_path):
    np.save(array := io.BytesIO(), [1, 2, 3])
    files = {"n.npy": array.getvalue(), "__MACOSX/._n.npy": b"fork", "README.md": b"", "labels.csv": b"a\n1\n"}
    with pytest.warns(rk.RecordKitWarning, match="left out, 1 in all, such as 'labels.csv'"):
        assert converted(packed(tmp_path, "a.zip", files), tmp_path) == ROWS


def test_a_delta_table_must_be_unpacked_for_its_library(tmp_path):
    path = packed(tmp_path, "a.zip", {"t/_delta_log/0.json": b"{}", "t/part-0.parquet": b""})
    with pytest.raises(rk.RecordKitError, match=r"Unpack .*a.zip first.*is a Delta table"):
        converted(path, tmp_path)


def test_an_archive_is_never_the_output(tmp_path):
    path = packed(tmp_path, "a.zip", PARTS)
    for given in (path, path / "data/*.csv"):
        with pytest.raises(rk.RecordKitError, match="is an input"):
            rk.convert(given, path, format="native", overwrite=True)
    assert path.read_bytes() == zipped(PARTS)


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_no_file_is_written_outside_the_temporary_folder(tmp_path, name):
    with pytest.raises(rk.RecordKitError, match="no path inside it"):
        converted(packed(tmp_path, name, {"../a.csv": b"n\n1\n"}), tmp_path)
    assert converted(packed(tmp_path, name, {f"{tmp_path}/a.csv": b"n\n1\n"}), tmp_path) == [{"n": 1}]
    assert not (tmp_path / "a.csv").exists()


def test_links_and_doubles_are_refused(tmp_path):
    link = tarfile.TarInfo("b.csv")
    link.type, link.linkname = tarfile.SYMTYPE, "a.csv"
    table = tar([("a.csv", b"n\n1\n")])
    for content, message in ((link.tobuf() + table, "'b.csv' is a link"), (table * 2, "holds 'a.csv' twice")):
        with pytest.raises(rk.RecordKitError, match=message):
            converted(io.BytesIO(content), tmp_path)
    followed = tar([("b.csv", b"n\n1\n"), ("a.csv", b"n\n1\n")])  # This is what tar -h stores.
    assert converted(io.BytesIO(followed), tmp_path) == [{"n": 1}] * 2


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_a_damaged_archive_gives_an_error_or_the_right_rows(tmp_path, name):
    content = PACKERS[name]({"a.csv": b"n\n1\n2\n3\n"})
    flipped = (content[:at] + bytes([content[at] ^ 0x55]) + content[at + 1 :] for at in range(0, len(content), 2))
    refused = 0
    for damaged in (*flipped, *(content[:at] for at in range(0, len(content), 9))):
        try:
            assert converted(make_files(tmp_path, {name: damaged}) / name, tmp_path) == ROWS
        except rk.RecordKitError:
            refused += 1
    assert refused > 20


def test_what_cannot_be_unpacked_is_refused_beforehand(tmp_path):
    huge = tarfile.TarInfo("a.csv")
    huge.size = 1 << 60
    locked = bytearray(zipped({"a.csv": b"n\n1\n"}))
    locked[locked.index(b"PK\x01\x02") + 8] |= 1
    nested = b"n\n1\n"
    for name in ("a.csv", "a.zip", "a.zip", "a.zip"):
        nested = zipped({name: nested})
    for content, message in ((huge.tobuf(), "Set TMPDIR"), (locked, "password"), (nested, "3 other archives")):
        with pytest.raises(rk.RecordKitError, match=message):
            converted(make_files(tmp_path, {"in": content}) / "in", tmp_path)
