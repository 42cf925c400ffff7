import gzip
import io
import tarfile

import pytest

import recordkit as rk
from tests.conversion.helpers import read_lines, records_in

MEMBERS = [
    ("v1.0/a.jpg", b"A"),
    ("v1.0/._a.jpg", b"resource fork"),
    ("v1.0/a.cls", b"3\n"),
    ("v1.0/a.json", b'{"x": 1}'),
    ("v1.0/b.seg.png", b"S"),
    ("v1.0/b.txt", "é".encode()),
    ("v1.0/b.json", b'{"x": "other"}'),
]
RECORDS = [
    {"__key__": "v1.0/a", "jpg": b"A", "cls": 3, "json": {"x": 1}, "seg.png": None, "txt": None},
    {"__key__": "v1.0/b", "jpg": None, "cls": None, "json": {"x": "other"}, "seg.png": b"S", "txt": "é"},
]


def tar(members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def convert(folder, content, **options):
    (folder / "in").write_bytes(content)
    rk.convert(folder / "in", folder / "a.rio", **options)
    return records_in(folder / "a.rio")


@pytest.mark.parametrize(
    "content", [tar(MEMBERS), gzip.compress(tar(MEMBERS)), tar(MEMBERS[:4]) + tar(MEMBERS[4:])], ids=len
)
def test_neighbours_with_one_stem_are_a_record(tmp_path, content):
    assert convert(tmp_path, content) == RECORDS


def test_types_and_columns_apply(tmp_path):
    records = convert(tmp_path, tar(MEMBERS), types={"cls": "bytes", "json": "json"}, columns=["json", "cls"])
    assert records == [{"json": {"x": 1}, "cls": b"3\n"}, {"json": {"x": "other"}, "cls": None}]


@pytest.mark.parametrize("length", [513, 1024, 2048 + 100, 7 * 1024])
def test_a_cut_is_not_taken_for_the_end(tmp_path, length):
    with pytest.raises(rk.RecordKitError, match="the tar cannot be read"):
        convert(tmp_path, tar(MEMBERS)[:length])


def test_a_damaged_header_is_not_skipped(tmp_path):
    with pytest.raises(rk.RecordKitError, match=r"after sample 'v1.0/a'.*checksum"):
        convert(tmp_path, tar(MEMBERS).replace(b"b.seg", b"c.seg"))


def test_a_member_beyond_the_limit_is_refused_unread(tmp_path):
    member = tarfile.TarInfo("a.bin")
    member.size = 1 << 32
    with pytest.raises(rk.RecordKitError, match="limit of 512 MiB"):
        convert(tmp_path, member.tobuf())


def test_a_sample_that_cannot_be_decoded_is_a_bad_row(tmp_path):
    members = [("a.cls", b"cat"), ("b.cls", b"1"), ("c.cls", b"1"), ("c.cls", b"2")]
    assert convert(tmp_path, tar(members), bad_rows=tmp_path / "bad") == [{"__key__": "b", "cls": 1}]
    first, second = read_lines(tmp_path / "bad")
    assert (
        first["place"].endswith("sample 'a'") and "--type cls:bytes" in first["reason"] and "twice" in second["reason"]
    )


def test_a_sample_in_pieces_is_refused_but_may_come_again_whole(tmp_path):
    with pytest.raises(rk.RecordKitError, match=r"'a.jpg' and 'a.cls' are one sample.*--sort=name"):
        convert(tmp_path, tar([("a.jpg", b"A"), ("b.jpg", b"B"), ("a.cls", b"0"), ("b.cls", b"1")]))
    assert convert(tmp_path, tar(MEMBERS * 2)) == RECORDS * 2
