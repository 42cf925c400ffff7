"""What reading Parquet costs: memory, requests and threads."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recordkit as rk
from recordkit.conversion.options import Options
from recordkit.conversion.sources import parquet, tables
from recordkit.conversion.sources.base import Reading, Source
from recordkit.conversion.sources.parquet import remote
from tests.conversion.helpers import records_in
from tests.storage.servers import WebServer

ROWS = 6000
LONG = 20_000


def texts(lengths):
    words = pa.array(["x" * length for length in sorted(set(lengths))])
    return words.take(np.unique(lengths, return_inverse=True)[1])


def tokens(lengths):
    offsets = np.concatenate([[0], np.cumsum(lengths)]) // 8
    return pa.ListArray.from_arrays(offsets, np.zeros(offsets[-1], np.int64))


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (texts, {}),
        (texts, {"use_dictionary": False}),
        (lambda lengths: pa.StructArray.from_arrays([texts(lengths)], ["text"]), {}),
        (lambda lengths: texts(lengths).dictionary_encode(), {}),
        (tokens, {}),
    ],
    ids=["repeated texts", "plain texts", "nested texts", "categories", "lists"],
)
def test_rows_that_grow_longer_are_not_read_all_at_once(monkeypatch, tmp_path, column, options):
    for module, name in ((parquet, "BATCH_BYTES"), (parquet, "_READ_BYTES"), (tables, "BATCH_BYTES")):
        monkeypatch.setattr(module, name, 1 << 20)
    table = pa.table({"x": column([1] * 100_000 + [LONG] * 1000)})
    pq.write_table(table, path := tmp_path / "a.parquet", **options)
    source = Source("a", str(path), "parquet", Options())
    with parquet.opened(source, Reading()) as (_, parts):
        assert max(part.get_total_buffer_size() for part in parts) < 2 << 20
    sizes = [tensor.data.nbytes for rows in tables.read(source, Reading()) for tensor in rows.batch.values()]
    assert max(sizes) <= 1 << 20 and sum(sizes) == 100_000 + 1000 * LONG


@pytest.fixture(scope="module")
def web():
    with WebServer() as server:
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    blobs = {size: pa.array([random.bytes(size) for _ in range(ROWS)]) for size in (20, 100, 200)}
    image = pa.StructArray.from_arrays([blobs[200], blobs[20]], ["bytes", "path"])
    times = pa.array(random.integers(0, 2**50, ROWS), pa.timestamp("us"))
    return pa.table({"id": random.integers(0, 2**62, ROWS), "text": blobs[100], "at": times, "image": image})


def converted_from(web, tmp_path, table, columns=None, **options):
    """Return the lengths of the requests that were for more than the file's ends, and of the chunks by their paths."""
    pq.write_table(table, path := tmp_path / "a.parquet", **options)
    web.files["/a.parquet"], web.requests[:] = path.read_bytes(), []
    rk.convert(f"{web.url}/a.parquet", tmp_path / "remote.rio", columns=columns)
    rk.convert(path, tmp_path / "local.rio", columns=columns)
    assert (tmp_path / "remote.rio").read_bytes() == (tmp_path / "local.rio").read_bytes()
    asked = [re.fullmatch(r"bytes=([1-9]\d*)-(\d+)", headers["Range"]) for _, headers in web.requests]
    chunks = [chunk for group in pq.read_metadata(path).to_dict()["row_groups"] for chunk in group["columns"]]
    wanted = [chunk for chunk in chunks if Options(columns=columns).wants(chunk["path_in_schema"])]
    return [int(each[2]) + 1 - int(each[1]) for each in asked if each], [c["total_compressed_size"] for c in wanted]


@pytest.mark.parametrize("columns", [None, ("text",), ("id", "at"), ("image.path",)], ids=str)
@pytest.mark.parametrize("options", [{}, {"row_group_size": 300, "use_deprecated_int96_timestamps": True}], ids=len)
def test_each_needed_chunk_is_fetched_once_and_little_else(web, tmp_path, table, columns, options):
    requests, chunks = converted_from(web, tmp_path, table, columns, **options)
    assert 0 < sum(requests) <= 1.1 * sum(chunks)
    assert len(requests) <= (len(chunks) if columns or options else 1)


def test_a_large_row_group_comes_in_pieces_and_waits_on_disk(monkeypatch, web, tmp_path, table):
    for name in ("_RUN_BYTES", "_REQUEST_BYTES", "_MEMORY_BYTES"):
        monkeypatch.setattr(remote, name, 100_000)
    requests, chunks = converted_from(web, tmp_path, table, row_group_size=ROWS // 2)
    assert max(requests) == 100_000 and sum(requests) <= 1.1 * sum(chunks)


def test_members_of_an_object_are_selected_and_suggested(tmp_path):
    chat = [[{"role": "user", "text": "hi"}, None], None]
    tags = pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int8()))
    pq.write_table(pa.table({"tags": tags, "chat": chat}), path := tmp_path / "a.parquet")
    rk.convert(path, tmp_path / "a.rio", columns=["chat.text", "tags.value"])
    assert records_in(tmp_path / "a.rio") == [
        {"chat": [{"text": "hi"}, None], "tags": [{"value": 1}]},
        {"chat": None, "tags": []},
    ]
    with pytest.raises(rk.RecordKitError, match=r"Did you mean 'chat.text'"):
        rk.convert(path, tmp_path / "b.rio", columns="chat.txet")


def test_a_damaged_footer_never_ends_the_process(tmp_path):
    pq.write_table(pa.table({"x": [["a", None], []]}), path := tmp_path / "a.parquet", store_schema=False)
    whole, refused = path.read_bytes(), 0
    for at in range(len(whole) - pq.read_metadata(path).serialized_size - 8, len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :])
        try:
            list(tables.read(Source("a", str(path), "parquet", Options()), Reading()))
        except rk.RecordKitError:
            refused += 1
    assert refused > 20


def test_a_row_group_with_fewer_rows_than_it_states_is_refused(tmp_path):
    pq.write_table(pa.table({"x": range(37)}), path := tmp_path / "a.parquet")
    before, _, after = path.read_bytes().rpartition(bytes([0x16, 2 * 37]))  # This is the group's count, in Thrift.
    path.write_bytes(before + bytes([0x16, 2 * 40]) + after)
    with pytest.raises(rk.RecordKitError, match="row group 0 lacks 3 of the 40 rows"):
        rk.convert(path, tmp_path / "a.rio")


def test_a_partition_column_can_be_selected_alone(tmp_path):
    pq.write_to_dataset(pa.table({"x": range(30), "year": [2024] * 30}), tmp_path / "in", partition_cols=["year"])
    rk.convert(tmp_path / "in", tmp_path / "a.rio", columns="year")
    assert records_in(tmp_path / "a.rio") == [{"year": 2024}] * 30


@pytest.mark.parametrize("is_damaged", [False, True])
def test_arrow_decodes_on_the_usable_cores_and_gets_its_count_back(monkeypatch, tmp_path, is_damaged):
    pq.write_table(pa.table({"x": [1]}), tmp_path / "a.parquet")
    before, seen = pa.cpu_count(), []

    def batches(*arguments, read=parquet._batches):
        seen.append(pa.cpu_count())
        if is_damaged:
            raise pa.ArrowInvalid("damage")
        return read(*arguments)

    monkeypatch.setattr(parquet, "_batches", batches)
    monkeypatch.setattr(tables, "usable_cores", lambda: 3)
    pa.set_cpu_count(96)
    try:
        rk.convert(tmp_path / "a.parquet", tmp_path / "a.rio")
    except rk.RecordKitError:
        assert is_damaged
    finally:
        seen.append(pa.cpu_count())
        pa.set_cpu_count(before)
    assert seen == [3, 96]
