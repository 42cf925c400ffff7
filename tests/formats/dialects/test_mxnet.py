"""The .idx file, and InsightFace."""

import contextlib
import shutil
import struct

import pytest

import recordkit as rk
from tests.formats.dialects.files import write_fields, write_records
from tests.formats.dialects.manifest import SAMPLES, records_of

pytestmark = pytest.mark.filterwarnings("error")

INPUTS = SAMPLES.parent / "inputs"
PICTURE = b"\xff\xd8\xffpixels"
INDEX = b"0\t0\n1\t12\n2\t24\n"


def record(labels, id, data=b""):
    return struct.pack(f"<IfQQ{len(labels)}f", len(labels), 0, id, 0, *labels) + data


@pytest.fixture
def path(tmp_path):
    return write_records(tmp_path / "x.rec", [b"a", b"b", b"c"])


def test_the_index_appears_and_is_replaced_only_with_its_file(path):
    assert path.with_suffix(".idx").read_bytes() == INDEX
    with pytest.raises(KeyError), rk.RecordWriter(path, overwrite=True) as writer:
        writer.write(b"other")
        raise KeyError
    assert sorted(each.name for each in path.parent.iterdir()) == ["x.idx", "x.rec"]
    assert path.with_suffix(".idx").read_bytes() == INDEX


@pytest.mark.parametrize("index", [INDEX.replace(b"\n", b"\r\n") + b"\r\n", b"\xef\xbb\xbf9 24\n70 0\n3 12"])
def test_an_index_as_people_save_it(path, index):
    path.with_suffix(".idx").write_bytes(index)
    assert len(rk.open(path)) == 3


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (b"0\t0\n2\t24\n", "lists 2 records.*not list record 1 at byte 12"),
        (INDEX + b"3\t400\n4\t7\n", "lists 5 records.*line 4, '3 400', gives an offset.*first of 2 bad"),
        (b"\r\n# keys\r\n" + INDEX.replace(b"12", b"16"), "line 4, '1 16', gives an offset.*record 1 at byte 12"),
        (INDEX.replace(b"24", b"12"), "line 3, '2 12', repeats an offset"),
        (INDEX.replace(b"12", b"-12"), "line 2, '1 -12', gives"),
        (b"\n" + INDEX.replace(b"12", b"twelve"), "not lines.*line 3, '1 twelve'"),
        (INDEX.replace(b"24", b"9" * 19), "not lines.*line 3, '2 9999"),
        (INDEX + b"3", "not lines.*line 4, '3'"),
        (b"", "lists 0 records"),
        (b"\xff\x00", "not lines"),
        (b"0\n12\n24\n", "not lines"),
        (INDEX * 100_000, "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_index_is_reported_and_replaced(path, index, message):
    path.with_suffix(".idx").write_bytes(index)
    with pytest.warns(rk.RecordKitWarning, match=f"x.idx .*{message}"):
        assert [each["record"] for each in records_of(rk.open(path))] == [b"a", b"b", b"c"]
    with pytest.warns(rk.RecordKitWarning, match=message):
        assert rk.verify(path).ok
        rk.repair(path, path.with_name("FIXED.rec"))
    assert path.with_name("FIXED.idx").read_bytes() == INDEX


def test_verify_names_the_line_that_a_failed_write_left():
    with pytest.warns(rk.RecordKitWarning, match=r"bad_tail.idx .*line 2, '1 18446744073709551615'"):
        assert rk.verify(INPUTS / "bad_tail.rec").records == 2


def test_the_index_shows_a_cut_between_two_records(path):
    path.write_bytes(path.read_bytes()[:12])
    with pytest.warns(rk.RecordKitWarning, match="may be cut off"):
        assert len(rk.open(path)) == 1
        (damage,) = rk.verify(path).damage
    assert (damage.offset, damage.first_record, damage.records) == (12, 1, 2)


def test_a_missing_index_is_reported_only_where_one_would_be_used(path):
    path.with_suffix(".idx").unlink()
    assert list(rk.RecordReader(path)) == [b"a", b"b", b"c"] and rk.verify(path).ok
    with pytest.warns(rk.RecordKitWarning, match=r"no \.idx"):
        assert rk.RecordReader(path)[2] == b"c"


def test_only_a_rec_file_has_an_index(tmp_path):
    for name in ("train.0", "train.1"):
        assert len(rk.open(write_records(tmp_path / name, [b"a"], "mxnet"))) == 1
    assert len(list(tmp_path.iterdir())) == 2


def test_a_remote_file_has_its_index_too():
    write_records("memory://mxnet/x.rec", [b"a", b"b"])
    assert len(rk.open("memory://mxnet/x.rec")) == 2


def test_images_are_numbered_and_labelled(tmp_path):
    path = write_fields(tmp_path / "x.rec", [{"image": PICTURE, "label": label} for label in (3, 4)])
    assert records_of(rk.open(path)) == [{"label": 3.0 + n, "id": n, "id2": 0, "image": PICTURE} for n in (0, 1)]


@pytest.mark.parametrize("key_zero_at", [0, 2, 3])
@pytest.mark.parametrize("has_index", [True, False])
def test_faces_wherever_key_zero_lies(tmp_path, key_zero_at, has_index):
    records = [record([5, 1], 1, PICTURE), record([5, 1], 2, PICTURE), record([1, 3], 3)]
    records.insert(key_zero_at, record([3, 4], 0))
    path = write_records(tmp_path / "x.rec", records)
    dataset = rk.open(path if has_index else path.rename(tmp_path / "alone"))
    assert [(face["label"], face["id"]) for face in records_of(dataset)] == [(5, 1), (5, 2)]
    assert dataset.schema["label"] == "int64"


def test_faces_with_neither_index_nor_identities(tmp_path):
    path = write_records(tmp_path / "alone", [record([2, 2], 0), record([5, 1], 1, PICTURE)], "mxnet")
    assert [face["label"] for face in records_of(rk.open(path))] == [5]


def test_two_labels_and_no_picture_is_not_enough_to_be_bookkeeping(tmp_path):
    path = write_records(tmp_path / "x.rec", [record([1, 2], 0, PICTURE), record([1, 2], 1)])
    assert [each["label"] for each in records_of(rk.open(path))] == [[1.0, 2.0]] * 2


def test_a_class_that_may_have_been_rounded(tmp_path):
    path = write_records(tmp_path / "x.rec", [record([(1 << 24) + 1], 1, PICTURE), record([2, 2], 0)])
    with pytest.warns(rk.RecordKitWarning, match="rounded"):
        assert rk.open(path)[0]["label"] == 1 << 24


def test_a_plain_label_that_may_have_been_rounded(tmp_path):
    with pytest.warns(rk.RecordKitWarning, match=r"25,130,988.*float32.*over 2\*\*24 .*may be rounded"):
        assert rk.open(INPUTS / "label_2p24.rec")[0]["label"] == 25130988.0
    with pytest.warns(rk.RecordKitWarning, match="may be rounded"):
        rk.open(write_records(tmp_path / "list.rec", [record([1, 2, 3e7], 0, PICTURE)]))
    assert len(rk.open(write_records(tmp_path / "x.rec", [record([(1 << 24) - 1, float("inf")], 0, PICTURE)]))) == 1


def test_verify_names_the_ranges_that_float32_has_rounded():
    message = r"2 of 2: key 16777224 gives \[16777218, 16777220\), but label 0 .* \[16777218, 16777221\).*float32"
    with pytest.warns(rk.RecordKitWarning, match=message):
        assert rk.verify(INPUTS / "rounded_range.rec").records == 9


@pytest.mark.parametrize("name", ["x.rec", "without_index"])
@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ([[1, 3], [3, 3], [3, 5]], None),
        ([[1, 3], [3, 4], [4, 4]], r"1 of 2: key 6 gives \[3, 4\), but label 8 has the keys \[3, 5\)\. recordkit"),
        ([[1, 5], [3, 5], [5, 5]], r"1 of 2: key 5 gives \[1, 5\), but label 8"),
        ([[1, 3], [3, 5], [9, 12]], r"1 of 3: key 7 gives \[9, 12\), which holds no picture"),
    ],
)
def test_verify_compares_each_identity_with_the_labels(tmp_path, name, ranges, message):
    pictures = [record([label, 1], key, PICTURE) for key, label in ((3, 8), (1, 7), (2, 7), (4, 8))]
    identities = [record(each, key) for key, each in enumerate(ranges, 5)]
    path = write_records(tmp_path / name, [*pictures, record([5, 8], 0), *identities], "mxnet")
    with pytest.warns(rk.RecordKitWarning, match=message) if message else contextlib.nullcontext():
        assert rk.verify(path).ok


@pytest.mark.parametrize("label", ["0000003f", "0100807f", "0000807f"], ids=["a half", "signalling NaN", "infinity"])
def test_a_label_that_is_no_class(tmp_path, label):
    picture = record([0], 1)[:-4] + bytes.fromhex(label) + PICTURE
    with pytest.warns(rk.RecordKitWarning, match="record 0: .*not a class.*irheader"):
        assert len(rk.open(write_records(tmp_path / "x.rec", [picture, record([2, 2], 0)]))) == 2


def test_faces_convert_with_no_flag_and_can_be_overruled(tmp_path):
    folder = shutil.copytree(SAMPLES / "mxnet/insightface", tmp_path / "faces")
    rk.convert(folder / "train.rec", tmp_path / "faces.rio")
    assert records_of(rk.open(tmp_path / "faces.rio")) == records_of(rk.open(folder))
    assert (len(rk.open(folder)), len(rk.open(folder, payload="irheader"))) == (9, 13)
