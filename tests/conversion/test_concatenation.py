"""Files with a footer that were joined end to end are refused, and cutting them where the message says works."""

import io
import re
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recordkit as rk
from tests.conversion.helpers import converted
from tests.needs import need_module
from tests.storage.servers import WebServer

pytestmark = pytest.mark.filterwarnings("error")


def write_ipc(new, table, file):
    with new(file, table.schema) as writer:
        writer.write_table(table, max_chunksize=30)


def write_zip(table, file):
    with zipfile.ZipFile(file, "w") as archive, archive.open("a.parquet", "w") as member:
        pq.write_table(table, member)


WRITERS = {
    "tables.zip": write_zip,
    "plain.parquet": pq.write_table,
    "indexed.parquet": lambda table, file: pq.write_table(table, file, row_group_size=10, write_page_index=True),
    "polars.parquet": lambda table, file: need_module("polars").from_arrow(table).write_parquet(file),
    "file.arrow": lambda table, file: write_ipc(pa.ipc.new_file, table, file),
    "polars.arrow": lambda table, file: need_module("polars").from_arrow(table).write_ipc(file),
    "stream.arrow": lambda table, file: write_ipc(pa.ipc.new_stream, table, file),
    "arrays.npz": lambda table, file: np.savez(file, x=table["x"].to_numpy()),
}


def stored(name, values):
    WRITERS[name](pa.table({"x": pa.array(values, pa.int64())}), file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("counts", [(100, 100), (3, 500), (500, 3), (100, 0), (0, 100)], ids=str)
@pytest.mark.parametrize("name", WRITERS)
def test_the_message_says_where_to_cut(tmp_path, name, counts):
    first = stored(name, range(counts[0]))
    second = stored(name.replace("stream", "file"), range(counts[0], sum(counts)))
    (path := tmp_path / name).write_bytes(first + second)
    with pytest.raises(rk.RecordKitError, match="joined with cat") as raised:
        converted(path, tmp_path)
    cut = int(re.search(r"byte (\d+)", str(raised.value))[1])
    (head := tmp_path / f"0{name}").write_bytes(path.read_bytes()[:cut])
    (tail := tmp_path / f"1{name}").write_bytes(path.read_bytes()[cut:])
    assert converted([head, tail], tmp_path) == [{"x": n} for n in range(sum(counts))]


def test_joined_files_are_noticed_at_a_url(tmp_path):
    with WebServer() as web:
        web.files["/a.parquet"] = stored("indexed.parquet", range(100)) * 3
        with pytest.raises(rk.RecordKitError, match=f"byte {len(web.files['/a.parquet']) // 3 * 2}: another file"):
            converted(f"{web.url}/a.parquet", tmp_path)
        web.shutdown()


def test_the_magic_may_be_among_the_values(tmp_path):
    records = [{"x": "PAR1" * (n % 20)} for n in range(2, 200)]
    options = {"row_group_size": 1, "write_page_index": True, "compression": "none", "write_statistics": False}
    pq.write_table(pa.Table.from_pylist(records), path := tmp_path / "a.parquet", **options)
    assert converted(path, tmp_path) == records


@pytest.mark.parametrize("zeroed", [slice(0, 512), slice(-100, None)], ids=["a block", "the rest"])
def test_zeros_do_not_end_a_stream(tmp_path, zeroed):
    table, file = pa.table({"x": range(1000)}), io.BytesIO()
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table)
        second = file.tell()
        writer.write_table(table)
    data = np.frombuffer(file.getvalue(), np.uint8).copy()
    data[second + zeroed.start :][: zeroed.stop] = 0
    data.tofile(path := tmp_path / "a.arrow")
    with pytest.raises(rk.RecordKitError, match="If it is damaged"):
        converted(path, tmp_path)


def test_padding_does_not_hide_a_later_stream(tmp_path):
    (path := tmp_path / "a.arrow").write_bytes(stored("stream.arrow", [1]) + bytes(16) + stored("stream.arrow", [2]))
    with pytest.raises(rk.RecordKitError, match="something else follows"):
        converted(path, tmp_path)


def test_only_padding_may_follow_a_stream(tmp_path):
    (path := tmp_path / "a.arrow").write_bytes(stored("stream.arrow", [1]) + bytes(16))
    assert converted(path, tmp_path) == [{"x": 1}]
    path.write_bytes(stored("stream.arrow", [1]) + stored("plain.parquet", [2]))
    with pytest.raises(rk.RecordKitError, match="something else follows"):
        converted(path, tmp_path)
