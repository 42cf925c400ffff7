import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recordkit as rk
from tests.conversion.helpers import contents, converted, make_files, records_in, tar
from tests.needs import need_module

OLD, NEW = pa.table({"v": [1]}), pa.table({"v": [2]})


def write_delta(folder):
    for table in (OLD, NEW):
        need_module("deltalake").write_deltalake(folder, table, mode="overwrite")
    return folder


def write_iceberg(folder):
    folder.mkdir()
    catalog = need_module("pyiceberg.catalog.memory").InMemoryCatalog("test", warehouse=str(folder))
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", OLD.schema)
    table.append(OLD)
    table.overwrite(NEW)
    return folder


def write_hudi(folder):
    """Hudi's Python library only reads, so this lays out two commits of a copy-on-write table."""
    need_module("hudi")
    settings = {"name": "t", "type": "COPY_ON_WRITE", "version": 6, "recordkey.fields": "v"}
    lines = [f"hoodie.table.{key}={value}" for key, value in settings.items()]
    files = {".hoodie/hoodie.properties": "\n".join([*lines, "hoodie.timeline.layout.version=1"]).encode()}
    make_files(folder, files)
    for time, table in (("20240101000000000", OLD), ("20240102000000000", NEW)):
        for column in ("commit_time", "commit_seqno", "record_key", "partition_path", "file_name"):
            table = table.append_column(f"_hoodie_{column}", [[time]])
        pq.write_table(table, folder / (name := f"a-0_0-0-0_{time}.parquet"))
        commit = {"partitionToWriteStats": {"": [{"fileId": "a-0", "path": name}]}}
        make_files(folder, {f".hoodie/{time}.commit": json.dumps(commit).encode()})
    return folder


@pytest.mark.parametrize("write", [write_delta, write_iceberg, write_hudi])
def test_the_advice_for_a_table_gives_its_live_rows(tmp_path, monkeypatch, write):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(rk.RecordKitError, match="overwritten or deleted") as refusal:
        converted(write(tmp_path / "table"), tmp_path)
    package, _, code = str(refusal.value).partition("pip install ")[2].partition(", and in Python: ")
    assert package in code
    exec(code, {})
    assert records_in("OUTPUT.rio", columns="v") == [{"v": 2}]


@pytest.mark.parametrize(
    ("log", "data", "title"),
    [
        ("_delta_log/00000000000000000000.json", "day=1", "a Delta"),
        ("metadata/v1.metadata.json", "data/day=1", "an Iceberg"),
        (".hoodie/hoodie.properties", "", "a Hudi"),
    ],
)
def test_a_table_is_known_wherever_it_lies_and_a_glob_into_it_warns(tmp_path, log, data, title):
    table = make_files(tmp_path / "lake" / "t", {log: b"{}", f"{data or '.'}/README": b""})
    for number, rows in enumerate((OLD, NEW)):
        pq.write_table(rows, table / data / f"{number}.parquet")
    make_files(tmp_path, {"t.tar": tar(contents(table).items())})
    for given in (table, table.parent, tmp_path / "t.tar"):
        with pytest.raises(rk.RecordKitError, match=rf"/t(\.tar)? is {title} table"):
            converted(given, tmp_path, input_format="parquet")
    for given in (table / data / "*.parquet", sorted(table.rglob("*.parquet"))):
        with pytest.warns(rk.RecordKitWarning, match=f"2 files are read whole, but {table} is {title} table"):
            assert len(converted(given, tmp_path)) == 2
