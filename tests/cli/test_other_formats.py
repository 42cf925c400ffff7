"""Healthy files that are not RecordIO: no command calls them damaged, and its advice works."""

import gzip
import pickle
import shlex

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recordkit as rk
from tests.conversion.helpers import make_files, records_in, tar, zipped

COMMANDS = [["info"], ["cat", "--head", "1"], ["verify"], ["bench"]]
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
WORKBOOK = zipped({"docProps/app.xml": b"<a/>", "xl/workbook.xml": b"<a/>", "[Content_Types].xml": b"<a/>"})


@pytest.fixture
def others(tmp_path):
    """Each of these inputs holds two records."""
    rows = [{"n": 1}, {"n": 2}]
    for name in ("a.parquet", "my table.csv", "a.jsonl.zst", "a.json", "a.rio", "a.tfrecord"):
        rk.convert(rows, tmp_path / name)
    np.save(tmp_path / "a.npy", [1, 2])
    pq.write_to_dataset(pa.table({"n": [1, 2], "year": [2023, 2024]}), tmp_path / "partitioned")
    files = {
        "native.zip": zipped({"a.rio": (tmp_path / "a.rio").read_bytes()}, 0),
        "tfrecord.tar.gz": gzip.compress(tar([("a.tfrecord", (tmp_path / "a.tfrecord").read_bytes())])),
        "pets/cat/1.png": PNG,
        "pets/dog/2.png": PNG,
        "spark/part-0.jsonl": b"",
        "spark/part-1.jsonl": b'{"n": 1}\n',
        "spark/part-2.jsonl": b'{"n": 2}\n',
        "books/a.txt": b"a\nb\n",
    }
    make_files(tmp_path, files)
    folders = ["partitioned", "pets", "spark", "books"]
    return ["a.parquet", "my table.csv", "a.jsonl.zst", "a.json", "a.npy", "native.zip", "tfrecord.tar.gz", *folders]


def test_every_command_says_to_convert_and_that_works(run, others, tmp_path):
    for name in others:
        commands = COMMANDS if (tmp_path / name).is_dir() else [*COMMANDS, ["repair", "-o", "fixed.rio"]]
        for command in commands:
            code, out, err = run(*command, name)
            assert (code, out) == (1, "") and "damage" not in err.lower(), (name, command)
            assert err.startswith(f"Error: {name}: this is not RecordIO") and err.count("\n") == 1
        assert run(*shlex.split(err.partition("Convert it first: recordkit")[2]), "--overwrite").code == 0
        assert len(records_in("OUTPUT.rio")) == 2


def test_the_error_is_caught_as_any_that_stops_a_file_from_opening(others, tmp_path):
    with pytest.raises(rk.CorruptionError, match="not RecordIO but Parquet") as refusal:
        rk.open(tmp_path / "a.parquet")
    assert type(refusal.value).__name__ == "NotRecordIOError"
    assert str(pickle.loads(pickle.dumps(refusal.value))) == str(refusal.value)


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.rio", b"x" * 99), ("part-0", b"\xff" * 99), ("part-0", b"x"), ("part-0", gzip.compress(bytes(99))[:20])],
    ids=len,
)
def test_what_may_be_recordio_is_still_reported_as_damaged(run, tmp_path, name, content):
    make_files(tmp_path / "in", {name: content})
    assert "DAMAGED" in run("verify", f"in/{name}").out and "DAMAGED" in run("verify", "in").out


@pytest.mark.parametrize(
    ("name", "content", "remedy"),
    [
        ("book.xlsx", WORKBOOK, "workbook.*Save the sheet as CSV"),
        ("book.csv", WORKBOOK, "workbook.*Save the sheet as CSV"),
        ("book.xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(99), "workbook.*Save the sheet as CSV"),
        ("a.pkl", pickle.dumps([{"n": 1}]), "a pickle.*Load it in Python"),
        ("a.h5", b"\x89HDF\r\n\x1a\n" + bytes(99), "HDF5.*Load it in Python"),
    ],
    ids=lambda value: value[:8],
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, content, remedy):
    path = make_files(tmp_path, {name: content}) / name
    with pytest.raises(rk.RecordKitError, match=remedy):
        rk.open(path)
    for flags in ({}, {"header": 1}):
        with pytest.raises(rk.RecordKitError, match=remedy):
            rk.convert(path, tmp_path / "out.rio", **flags)


def test_compressed_recordio_is_to_be_decompressed(run, small, tmp_path):
    make_files(tmp_path, {"a.rio.gz": gzip.compress(small.read_bytes())})
    assert "Decompress it first" in run("convert", "a.rio.gz", "-o", "out.rio").err
    make_files(tmp_path, {"a.rio": gzip.decompress((tmp_path / "a.rio.gz").read_bytes())})
    assert rk.convert(tmp_path / "a.rio", tmp_path / "out.rio").records == len(rk.open(small))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_wide_text_is_not_damaged(run, tmp_path, encoding):
    make_files(tmp_path, {"a.csv": "name,city\nJo,Köln\n".encode(encoding)})
    assert "not RecordIO but text" in run("verify", "a.csv").err


def test_an_unforeseen_failure_is_one_line(run, monkeypatch):
    monkeypatch.setattr(rk, "open", lambda *_, **__: {}["\x1b[2J"])
    code, _, err = run("info", "a.rio")
    assert code == 1 and err.startswith("Error: recordkit failed unexpectedly, with KeyError") and err.count("\n") == 1
