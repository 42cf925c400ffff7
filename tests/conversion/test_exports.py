import datetime as dt
import gzip
import json

import numpy as np
import pyarrow.parquet as pq
import pytest

import recordkit as rk
from recordkit.conversion.exports.jsonl import json_lines, json_texts
from tests.conversion.helpers import contents, make_files, read_lines, records_in, reviews, write_lines


def test_json_spells_every_type():
    batch = rk.Batch(
        {
            "blob": [b"\xff\x00"],
            "at": np.array(["2024-02-29T01:02:03.000000004"], "M8[ns]"),
            "noon": [dt.datetime(2024, 1, 1, 12)],
            "wait": np.array([1500], "m8[ms]"),
            "months": np.array([3], "m8[M]"),
            "z": np.array([1 + 2j]),
            "big": np.array([2**64 - 1], np.uint64),
            "inf": np.array([-np.inf]),
        }
    )
    assert json.loads(json_lines(batch)) == {
        "blob": "/wA=",
        "at": "2024-02-29T01:02:03.000000004",
        "noon": "2024-01-01T12:00:00",
        "wait": "PT1.5S",
        "months": "P3M",
        "z": [1, 2],
        "big": 2**64 - 1,
        "inf": -np.inf,
    }


def test_no_escape_code_or_line_break_gets_through():
    text = "\x1b[2J\x7f\x85\x9b\u2028\u202e\ud800\n"
    (line,) = json_texts(rk.Batch({text: [text]}))
    assert line.isascii() and line.isprintable() and json.loads(line) == {text: text}


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.ndjson.zst", "a.json", "a.parquet"])
@pytest.mark.parametrize("count", [0, 30])
def test_an_export_converts_back(tmp_path, name, count):
    rk.convert(iter(reviews(count)), tmp_path / "a.rio", types={"id": "int64"})
    rk.convert([tmp_path / "a.rio"] * 2, tmp_path / name)
    rk.convert(tmp_path / name, tmp_path / "b.rio")
    assert records_in(tmp_path / "b.rio") == reviews(count) * 2


def test_every_record_is_exported_in_the_final_schema(tmp_path):
    inputs = [write_lines(tmp_path / "a.jsonl", [{"x": 1}]), write_lines(tmp_path / "b.jsonl", [{"x": 0.5, "y": "a"}])]
    expected = [{"x": 1.0, "y": None}, {"x": 0.5, "y": "a"}]
    for name in ("out.jsonl", "out.json.gz", "out.parquet"):
        rk.convert(inputs, tmp_path / name)
    assert repr(read_lines(tmp_path / "out.jsonl")) == repr(expected)
    assert json.loads(gzip.decompress((tmp_path / "out.json.gz").read_bytes())) == expected
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == expected


@pytest.mark.parametrize(("value", "message"), [({}, "--type x:json"), ("\ud800", "record 1, field 'x'.*Unicode")])
def test_what_parquet_cannot_hold_is_refused(tmp_path, value, message):
    with pytest.raises(rk.RecordKitError, match=message):
        rk.convert([{"x": None}, {"x": value}], tmp_path / "a.parquet")
    assert not contents(tmp_path)


def test_no_label_or_name_leaves_the_folder_or_replaces_another(tmp_path):
    odd = ["..", "../up", str(tmp_path / "absolute"), "a\\b", "", ".", None, "%2E", "\x1b[2J\0", "x" * 999, "x" * 998]
    records = [
        {"data": repr((label, path)).encode(), "label": label, "path": path} for label in odd for path in odd * 2
    ]
    rk.convert(records, tmp_path / "deep" / "out", format="files")
    found = contents(tmp_path)
    assert sorted(found.values()) == sorted(record["data"] for record in records)
    assert all(path.startswith("deep/out/") and path.count("/") == 3 and path.isprintable() for path in found)
    assert len({path.split("/")[2] for path in found}) == len(odd)


def test_files_are_named_by_number_and_content_and_others_are_spared(tmp_path):
    out = make_files(tmp_path / "out", {"3/mine.txt": b"mine"})
    records = [{"image": b"\x89PNG...", "label": 3.0, "id": 1}, {"image": b"?", "label": 3.0, "id": 2}]
    with pytest.raises(rk.RecordKitError, match="already exists"):
        rk.convert(records, out, format="files")
    with pytest.warns(rk.RecordKitWarning, match=r"leave out \['id'\]"):
        rk.convert(records, out, format="files", overwrite=True)
    assert contents(out) == {"3/00000000.png": b"\x89PNG...", "3/00000001.bin": b"?", "3/mine.txt": b"mine"}


@pytest.mark.parametrize(
    ("records", "message"), [([{"a": b"", "b": b""}], "--columns"), ([{"a": b""}, {"a": None}], "record 1.*null")]
)
def test_records_that_are_not_one_file_each_leave_nothing(tmp_path, records, message):
    with pytest.raises(rk.RecordKitError, match=message):
        rk.convert(records, tmp_path / "out", format="files")
    assert not list(tmp_path.iterdir())
