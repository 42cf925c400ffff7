import gzip
import io
import tarfile

import pytest

import recordkit as rk
from tests.conversion.helpers import converted, make_files, read_lines, records_in, tar

pytestmark = pytest.mark.filterwarnings("error::recordkit.RecordKitWarning")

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


def convert(folder, content, **options):
    (folder / "in").write_bytes(content)
    rk.convert(folder / "in", folder / "a.rio", overwrite=True, **options)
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
    assert convert(tmp_path, tar(members[:1]), types={"cls": "bytes"}) == [{"__key__": "a", "cls": b"cat"}]


def test_a_sample_in_pieces_is_refused_but_may_come_again_whole(tmp_path):
    members = [("a.jpg", b"A"), ("b.jpg", b"B"), ("a.cls", b"0"), ("b.cls", b"1")]
    with pytest.raises(rk.RecordKitError, match=r"'a.jpg' and 'a.cls' are one sample.*--sort=name"):
        convert(tmp_path, tar(members))
    records = convert(tmp_path, tar(sorted(members)))
    assert [(record["jpg"], record["cls"]) for record in records] == [(b"A", 0), (b"B", 1)]
    assert convert(tmp_path, tar(MEMBERS * 2)) == RECORDS * 2


def test_suffixes_are_in_lower_case_and_metadata_is_skipped(tmp_path):
    members = [("__meta__/info.csv", b"x"), ("README", b"x"), ("1.JPG", b"A"), ("1.Cls", b"3"), ("2.jpg", b"B")]
    assert convert(tmp_path, tar(members)) == [
        {"__key__": "1", "jpg": b"A", "cls": 3},
        {"__key__": "2", "jpg": b"B", "cls": None},
    ]


def test_files_with_no_extension_are_skipped_and_counted(tmp_path):
    with pytest.warns(rk.RecordKitWarning, match="left out, 2 in all, such as '1'"):
        records = convert(tmp_path, tar([("1.jpg", b"A"), ("1", b"x"), ("notes", b"x"), ("1.cls", b"3")]))
    assert records == [{"__key__": "1", "jpg": b"A", "cls": 3}]


@pytest.mark.parametrize(
    "names", [["v1.5.txt", "v1.7.txt"], ["a.old.txt", "a.new.txt"], ["j.doe.txt", "j.roe.txt", "m.poe.txt"]]
)
def test_samples_that_a_dot_merges_are_reported(tmp_path, names):
    with pytest.warns(rk.RecordKitWarning, match="first dot, so files are merged, 1 in all") as caught:
        first = convert(tmp_path, tar((name, name.encode()) for name in names))[0]
    assert len(caught) == 1 and [first[name.partition(".")[2]] for name in names[:2]] == names[:2]
    renamed = tar((f"{name.replace('.', '_', 1)[:-4]}_0.txt", name.encode()) for name in names)
    assert [record["txt"] for record in converted(io.BytesIO(renamed), tmp_path)] == names


@pytest.mark.parametrize(
    "names",
    [
        ["1.left.png", "1.right.png", "2.left.png", "2.right.png"],
        ["1.0.png", "1.1.png", "1.txt", "2.0.png", "2.txt"],
        ["1.csv", "1.png", "2.csv", "2.png"],
        ["1.txt", "2.txt"],
        ["a.png", "b.png"],
        ["1.left.png", "1.right.png"],
        ["a.flac", "a.txt"],
        ["7.txt"],
    ],
)
def test_ordinary_samples_get_no_warning(tmp_path, names):
    keys = [record["__key__"] for record in convert(tmp_path, tar((name, b"x") for name in names))]
    assert keys == sorted({name[0] for name in names})


@pytest.mark.parametrize(
    ("files", "kind", "field", "values"),
    [
        ({"cat/1.png": b"1", "dog/2.png": b"2"}, "images", "label", [0, 1]),
        ({"emma.txt": b"a\nb", "ulysses.txt": b"c"}, "text", "text", ["a", "b", "c"]),
        ({"cats.json": b'[{"n": 1}, {"n": 2}]', "dogs.json": b'[{"n": 3}]'}, "json", "n", [1, 2, 3]),
        ({"part1.json": b'[{"n": 1}, {"n": 2}]', "part2.json": b'[{"n": 3}]'}, "json", "n", [1, 2, 3]),
    ],
)
def test_a_tar_that_may_be_a_folder_names_the_flag_for_that(tmp_path, files, kind, field, values):
    path = make_files(tmp_path, {"a.tar": tar(files.items())}) / "a.tar"
    with pytest.warns(rk.RecordKitWarning, match=f"gives 2 records.*--input-format {kind}"):
        samples = converted(path, tmp_path)
    assert samples == converted(path, tmp_path, input_format="webdataset")
    assert sorted(record[field] for record in converted(path, tmp_path, input_format=kind)) == values


def test_json_lines_in_a_sample_name_the_flag_that_reads_them(tmp_path):
    content = tar((f"{n}.json", b'{"n": 1}\n{"n": 2}\n') for n in range(2))
    with pytest.raises(rk.RecordKitError, match="--input-format json"):
        convert(tmp_path, content)
    assert convert(tmp_path, content, input_format="json") == [{"n": 1}, {"n": 2}] * 2


def test_a_skipped_file_that_claims_any_size_ends_with_the_tar(tmp_path):
    member = tarfile.TarInfo("README")
    member.size = 1 << 60
    with pytest.raises(rk.RecordKitError, match="cut short"):
        convert(tmp_path, member.tobuf())
