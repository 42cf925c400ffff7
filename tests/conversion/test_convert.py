import bz2
import gzip
import io
import json
import lzma
import os
import subprocess
import sys
import threading
from pathlib import Path

import cramjam
import numpy as np
import pytest

import recordkit as rk
from recordkit.errors import UsageError
from tests.conversion.helpers import contents, records_in, reviews, write_lines

RECORDS = reviews(40)
TEXT = "".join(json.dumps(record) + "\n" for record in RECORDS).encode()
COMPRESSORS = [bytes, gzip.compress, bz2.compress, lzma.compress, lambda data: bytes(cramjam.zstd.compress(data))]


@pytest.fixture(autouse=True)
def in_a_folder_with_an_input(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("in.jsonl").write_bytes(TEXT)


def test_the_sample_converts_with_a_summary_and_progress():
    sample, seen = Path(__file__).parents[2] / "samples" / "reviews.jsonl", []
    summary = rk.convert(sample, "a.rio", types={"tokens": "int32[*]"}, progress=lambda *done: seen.append(done))
    assert summary.schema == {"tokens": "int32[*]", "label": "int64", "text": "string"}
    assert records_in("a.rio") == [json.loads(line) for line in sample.read_text().splitlines()]
    size = sample.stat().st_size
    assert (summary.records, summary.input_bytes, summary.output_bytes) == (400, size, os.path.getsize("a.rio"))
    assert seen == sorted(seen) and (seen[0], seen[-1]) == ((0, size), (size, size))


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_compression_and_kind_are_told_by_content_in_files_and_pipes(monkeypatch, compress):
    rk.convert("in.jsonl", "plain.rio")
    stored = compress(TEXT[:99]) + compress(TEXT[99:])
    Path("data").write_bytes(stored)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stored)))
    for given in ("data", "-", io.BytesIO(stored)):
        rk.convert(given, "a.rio", overwrite=True)
        assert Path("a.rio").read_bytes() == Path("plain.rio").read_bytes()


@pytest.mark.parametrize("compress", COMPRESSORS[1:])
def test_a_cut_off_compressed_file_is_an_error(compress):
    Path("in.jsonl").write_bytes(compress(TEXT)[:-3])
    with pytest.raises(rk.RecordKitError, match=r"in\.jsonl: its \w+ data is damaged or cut short"):
        rk.convert("in.jsonl", "a.rio")


@pytest.mark.parametrize(("name", "options"), [("a.rio", {}), ("a.parquet", {}), ("a.csv", {"input_format": "csv"})])
def test_a_pipe_takes_formats_that_are_read_out_of_order(name, options):
    rk.convert("in.jsonl", name)
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=(Path(name).read_bytes(),), daemon=True).start()
    rk.convert("pipe", "b.rio", **options)
    assert records_in("b.rio") == RECORDS


def test_an_unknown_kind_names_the_flag():
    Path("notes").write_text("one\ntwo\n")
    with pytest.raises(rk.RecordKitError, match=r"notes: neither its name nor its content.*--input-format"):
        rk.convert("notes", "a.rio")
    assert rk.convert("notes", "a.rio", input_format="text").records == 2


def test_inputs_of_several_kinds_go_end_to_end_in_one_schema(tmp_path):
    write_lines(tmp_path / "part-10.jsonl", [{"id": 0.5, "late": [1]}])
    write_lines(tmp_path / "part-2.jsonl", [{"id": 2, "late": None}])
    rk.convert([{"id": 1}], "first.rio")
    rk.convert(["first.rio", "part-*"], "a.rio")
    assert records_in("a.rio") == [{"id": 1, "late": None}, {"id": 2, "late": None}, {"id": 0.5, "late": [1]}]


def test_a_conflict_between_files_names_both_and_leaves_nothing(tmp_path):
    write_lines(tmp_path / "more.jsonl", [{"id": "seven"}])
    before = contents(tmp_path)
    with pytest.raises(rk.RecordKitError, match="id:json") as refusal:
        rk.convert(["in.jsonl", "more.jsonl"], "a.rio")
    assert "in.jsonl, line 1" in str(refusal.value) and "more.jsonl, line 1" in str(refusal.value)
    assert contents(tmp_path) == before


def test_columns_select_and_order_even_late_and_nested_fields(tmp_path):
    write_lines(tmp_path / "more.jsonl", [{"id": 40, "text": 1, "meta": {"a": 1, "b": 2}}])
    rk.convert(["in.jsonl", "more.jsonl"], "a.rio", columns=["meta.b", "id"])
    assert list(rk.open("a.rio").schema) == ["meta.b", "id"]
    assert records_in("a.rio")[-2:] == [{"meta": None, "id": 39}, {"meta": {"b": 2}, "id": 40}]


def test_a_column_that_comes_late_keeps_the_objects_and_lists_around_it():
    rk.convert([{"a": [{"y": 1}, None]}, {"a": None}], "early.rio")
    rk.convert([{"a": [{"x": 2}]}], "late.rio")
    rk.convert(["early.rio", "late.rio"], "a.rio", columns="a.x")
    assert records_in("a.rio") == [{"a": [{"x": None}, None]}, {"a": None}, {"a": [{"x": 2}]}]


@pytest.mark.parametrize("options", [{"columns": ["id", "toknes"]}, {"types": {"toknes": "int32[*]"}}])
def test_a_misspelt_name_is_refused(options):
    with pytest.raises(UsageError, match=r"no field 'toknes'\. Did you mean 'tokens'"):
        rk.convert("in.jsonl", "a.rio", **options)
    assert not Path("a.rio").exists()


def test_metadata_is_carried_along_and_differing_classes_are_not_mixed():
    rk.convert("in.jsonl", "a.rio", metadata={"class_names": ["a", "b"]})
    rk.convert("a.rio", "b.rio", codec="zstd", metadata={"more": 1})
    assert rk.open("b.rio").metadata == {"class_names": ["a", "b"], "more": 1} and records_in("b.rio") == RECORDS
    rk.convert("in.jsonl", "c.rio", metadata={"class_names": ["b", "a"]})
    with pytest.raises(rk.RecordKitError, match=r"c\.rio has other classes"):
        rk.convert(["a.rio", "c.rio"], "d.rio")


@pytest.mark.parametrize("name", ["a.tfrecord", "a.tfrecord.gz"])
def test_to_another_dialect_and_back(name):
    types = {"id": "int64", "text": "string"}
    assert rk.convert("in.jsonl", name).format == "tfrecord"
    rk.convert(name, "a.rio", types=types)
    assert records_in("a.rio") == RECORDS
    assert rk.convert(name, "b.rio", payload="bytes", input_format="tfrecord").schema == {"record": "bytes"}


def test_named_inputs_join_whatever_their_batches(monkeypatch):
    monkeypatch.setattr("recordkit.conversion.sources.arrays.BATCH_BYTES", 24)
    np.save("a.npy", np.arange(15))
    np.save("b.npy", np.arange(15, 40))
    rk.convert(["n=a.npy", "n=b.npy", "in.jsonl", "copy=in.jsonl"], "a.rio", types={"copy.id": "uint8"})
    assert records_in("a.rio") == [{"n": n, **record, "copy": record} for n, record in enumerate(RECORDS)]
    assert rk.open("a.rio").schema["copy.id"] == "uint8"
    with pytest.raises(rk.RecordKitError, match=r"n=a\.npy has 15 records, but in\.jsonl has 40"):
        rk.convert(["in.jsonl", "n=a.npy"], "b.rio")


def test_an_existing_path_with_an_equals_sign_is_a_path():
    Path("lr=in.jsonl").write_text('{"x": 1}\n')
    assert rk.convert("lr=in.jsonl", "a.rio").schema == {"x": "int64"}


def test_an_output_is_replaced_only_if_asked_and_an_input_never(tmp_path):
    rk.convert("in.jsonl", "a.rio")
    os.symlink("a.rio", "link.rio")
    before = contents(tmp_path)
    with pytest.raises(rk.RecordKitError, match="already exists"):
        rk.convert("in.jsonl", "a.rio", columns="id")
    for inputs, output, bad_rows in (("link.rio", "./a.rio", None), ("in.jsonl", "b.rio", "in.jsonl")):
        with pytest.raises(UsageError, match="is an input"):
            rk.convert(inputs, output, columns="id", bad_rows=bad_rows, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("output", ["a.rio", "a.parquet"])
def test_a_disk_that_fills_spares_the_old_output(tmp_path, output):
    rk.convert("in.jsonl", output)
    before = contents(tmp_path)
    program = f"""if True:
        import resource, numpy, recordkit as rk
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            rk.convert({{"x": numpy.random.default_rng(0).random(3_000_000)}}, {output!r}, overwrite=True)
        except rk.RecordKitError as error:
            print(error)"""
    result = subprocess.run([sys.executable, "-B", "-c", program], capture_output=True, text=True, timeout=120)
    assert "cannot be written" in result.stdout and not result.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ("a.rio", {"codec": "lz5"}, "Did you mean 'lz4'"),
        ("a.jsonl", {"codec": "gzip"}, r"ends in \.gz"),
        ("a.rio", {"format": "parkett"}, "parquet"),
        ("a.rio", {"input_format": "jsonn"}, "Did you mean 'json"),
        ("a.rio", {"encoding": "base64"}, "no encoding"),
        ("a.rio", {"columns": []}, "No columns"),
        ("a.rio", {"jobs": 0}, "at least 1"),
        ("a.rio", {"shuffle": True}, "takes a seed"),
        ("a.rio", {"tokenize": "text"}, "FIELD=MODEL"),
        ("a.rio", {"bad_rows": "a.rio"}, "both the output and"),
        ("out", {"shard_size": "big"}, "not a size"),
        ("out", {"shard_size": 0}, "not a size"),
        ("out", {"shard_size": 1, "format": "csv"}, "Shards are RecordIO"),
        ("out/", {}, "--shard-size"),
        ("-", {}, "recordkit cat"),
    ],
)
def test_misuse_is_refused_before_anything_is_written(output, options, message):
    with pytest.raises(UsageError, match=message):
        rk.convert("in.jsonl", output, **options)
    assert os.listdir() == ["in.jsonl"]


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_an_open_file_is_not_replaced_by_its_own_output(tmp_path, name):
    rk.convert(reviews(3), path := tmp_path / name)
    before = path.read_bytes()
    with path.open("rb") as file, pytest.raises(rk.RecordKitError, match=f"{name} is an input"):
        rk.convert(file, path, columns="id", overwrite=True)
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", ["a.arrow", "a.npy", "a.rio.gz"])
def test_a_native_file_under_a_misleading_name_is_pointed_out_and_read(tmp_path, name):
    with pytest.warns(rk.RecordKitWarning, match="native RecordIO, despite its name"):
        rk.convert(reviews(3), tmp_path / name)
    rk.convert(tmp_path / name, tmp_path / "b.rio")
    assert records_in(tmp_path / "b.rio") == reviews(3)


def test_a_long_zstd_window_is_not_called_damage(tmp_path):
    (tmp_path / "a.txt.zst").write_bytes(b"\x28\xb5\x2f\xfd\x00\xa8" + b"\x09\x00\x00x")  # a window of 2 GiB
    with pytest.raises(rk.RecordKitError, match="zstd -dc --long=31"):
        rk.convert(tmp_path / "a.txt.zst", tmp_path / "a.rio")
