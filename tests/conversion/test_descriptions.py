import json

import pytest

import recordkit as rk
from tests.conversion.helpers import converted, make_files, read_lines, zipped

pytestmark = pytest.mark.filterwarnings("error")


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def by_path(records):
    return sorted(records, key=lambda record: (record["path"], str(record)))


@pytest.mark.parametrize(("extension", "field"), [("png", "image"), ("wav", "audio")])
@pytest.mark.parametrize("table", ["metadata.jsonl", "metadata.csv"])
def test_each_file_gets_its_own_row(tmp_path, extension, field, table):
    rows = [{"file_name": f"files/{n}.{extension}", "text": f"cap {n}", "score": n} for n in (10, 2, 7, 1)]
    csv = "\ufefffile_name;text;score\r\n" + "".join(";".join(map(str, row.values())) + "\r\n" for row in rows)
    files = {row["file_name"]: bytes([row["score"]]) for row in rows}
    files[table] = lines(*rows) if table.endswith("jsonl") else csv.encode()
    expected = by_path({field: bytes([row["score"]]), "label": 0, "path": row["file_name"], **row} for row in rows)
    assert by_path(converted(make_files(tmp_path / "in", files), tmp_path)) == expected
    with pytest.warns(rk.RecordKitWarning, match="become records of their own"):
        converted(tmp_path / "in/*", tmp_path)
    (tmp_path / "a.zip").write_bytes(zipped({f"set/{name}": content for name, content in files.items()}))
    assert by_path(converted(tmp_path / "a.zip", tmp_path)) == expected


def test_tables_in_class_folders_several_rows_for_a_file_and_files_with_none(tmp_path):
    files = {
        "cat/1.jpg": b"1",
        "cat/2.jpg": b"2",
        "dog/1.jpg": b"3",
        "cat/metadata.jsonl": lines({"file_name": "1.jpg", "text": "a"}, {"file_name": "./1.jpg", "text": "b"}),
        "dog/metadata.csv": b"file_name,text,n\n1.jpg,c,5\n",
    }
    with pytest.warns(rk.RecordKitWarning, match=r"no good row for 1 file, such as 'cat/2\.jpg'"):
        records = converted(make_files(tmp_path / "in", files), tmp_path, columns=["image", "label", "text", "n"])
    found = {tuple(record.values()) for record in records}
    assert found == {(b"1", 0, "a", None), (b"1", 0, "b", None), (b"2", 0, None, None), (b"3", 1, "c", 5)}


def test_the_tables_label_replaces_the_folders_and_takes_flags(tmp_path):
    files = {"x/1.jpg": b"1", "y/2.jpg": b"2", "metadata.csv": b"file_name|label|id\nx/1.jpg|fox|7\ny/2.jpg|ant|8\n"}
    records = converted(
        make_files(tmp_path / "in", files), tmp_path, classes="label", types={"id": "string"}, delimiter="|"
    )
    assert [(each["label"], each["id"]) for each in by_path(records)] == [(1, "7"), (0, "8")]
    assert rk.open(tmp_path / "converted.rio").metadata == {"class_names": ["ant", "fox"]}


@pytest.mark.parametrize(
    ("name", "cause"),
    [("gone.png", "no file"), ("../secret.png", "leads out"), ("link.png", "leads out"), (None, "is no path")],
)
def test_a_row_whose_file_is_missing_or_outside_is_bad(tmp_path, name, cause):
    table = lines({"file_name": "1.png"}, {"file_name": name})
    make_files(tmp_path, {"in/1.png": b"1", "secret.png": b"S", "in/metadata.jsonl": table})
    if name == "link.png":
        (tmp_path / "in/link.png").symlink_to("../secret.png")
    with pytest.raises(rk.RecordKitError, match=f"metadata.jsonl, line 2, field 'file_name': .*{cause}"):
        converted(tmp_path / "in", tmp_path)
    assert [each["image"] for each in converted(tmp_path / "in", tmp_path, bad_rows=tmp_path / "bad")] == [b"1"]
    assert len(read_lines(tmp_path / "bad")) == 1
    if cause == "leads out":
        assert {each["image"] for each in converted(tmp_path / "in", tmp_path, root=tmp_path)} == {b"1", b"S"}


def test_a_table_with_no_file_name_is_left_out_with_a_warning(tmp_path):
    make_files(tmp_path / "in", {"cat/1.png": b"1", "metadata.csv": b"name,text\n1.png,a\n"})
    with pytest.warns(rk.RecordKitWarning, match="no column 'file_name'"):
        assert converted(tmp_path / "in", tmp_path) == [{"image": b"1", "label": 0, "path": "cat/1.png"}]


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"metadata.csv": b"file_name\n1.png\n", "metadata.jsonl": lines({"file_name": "1.png"})}, "the same files"),
        ({"metadata.csv": b"file_name,image\n1.png,x\n"}, "has a column 'image'"),
    ],
)
def test_an_ambiguous_folder_is_refused(tmp_path, tables, message):
    with pytest.raises(rk.RecordKitError, match=message):
        converted(make_files(tmp_path / "in", {"1.png": b"1", "2.png": b"2", **tables}), tmp_path)
