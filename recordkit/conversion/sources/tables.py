"""Parquet files, and Arrow IPC files and streams."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.ipc
import pyarrow.parquet

from recordkit.conversion.sources import huggingface
from recordkit.conversion.sources.base import BATCH_BYTES, Reading, Rows, Source
from recordkit.conversion.sources.table_quirks import int96_unit, with_range_index
from recordkit.errors import RecordKitError
from recordkit.limits import MAX_RECORD_BYTES
from recordkit.tensor.arrow import NOTES_KEY, arrow_notes, batch_from_arrow

METADATA_KEY = b"recordkit"
"""An Arrow or Parquet schema keeps a dataset's metadata under this key."""


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    format, open_tables = ("Parquet", _parquet) if source.kind == "parquet" else ("Arrow", _ipc)
    with source.open_seekable(reading.advance) as stream:
        try:
            schema, tables = open_tables(source, reading, stream)
            yield from rows_of_tables(source, reading, schema, tables)
        except RecordKitError:
            raise
        except MemoryError:
            raise RecordKitError(
                f"{source.name}: a part of it does not fit in memory, as when a record is beyond the limit of "
                f"{MAX_RECORD_BYTES >> 20} MiB. Split such records up, or save the file in smaller batches."
            ) from None
        except (pa.ArrowException, OSError, UnicodeError) as error:
            cause = " ".join(str(error).split())[:300].rstrip(".")
            raise RecordKitError(
                f"{source.name} cannot be read as {format}: {cause}. "
                "If it is damaged or cut short, copy it again; if it is something else, say so with --input-format."
            ) from None


def rows_of_tables(
    source: Source, reading: Reading, schema: pa.Schema, tables: Iterable[pa.Table | pa.RecordBatch]
) -> Iterator[Rows]:
    """Note the metadata of `schema`, and yield the tables' rows. If there are none, yield the fields all the same."""
    reading.metadata.update(_metadata(schema) | reading.metadata)
    columns, first = _wanted(source, schema), 0
    for table in tables:
        table = table if columns is None else table.select(columns)
        step = max(1, table.num_rows * BATCH_BYTES // max(_decoded_bytes(table), 1))
        for start in range(0, table.num_rows, step):
            yield _rows(source, table.slice(start, step), first + start)
        first += table.num_rows
    if not first:
        empty = pa.Table.from_batches([], schema)
        yield _rows(source, empty if columns is None else empty.select(columns), 0)


def _rows(source: Source, table: Any, first: int) -> Rows:
    with source.blamed(first):
        return Rows(batch_from_arrow(table), source.records_from(first))


def _parquet(source: Source, reading: Reading, stream: BinaryIO) -> tuple[pa.Schema, Iterable[pa.RecordBatch]]:
    file = pa.parquet.ParquetFile(
        stream,
        buffer_size=1 << 16,
        pre_buffer=False,
        coerce_int96_timestamp_unit=int96_unit(source, stream),
        page_checksum_verification=True,
    )

    def batches() -> Iterator[pa.RecordBatch]:
        columns = _wanted(source, file.schema_arrow)
        for group in range(file.num_row_groups):  # One reader for all groups would keep each that it has read.
            if columns is None:
                _check_size(source, file.metadata.row_group(group), group)
            # The stored sizes say little of what a dictionary expands to, so the batches start small and adapt.
            for batch in file.iter_batches(8, [group], columns, use_threads=source.options.jobs > 1):
                batch.validate(full=True)
                fitting = batch.num_rows * BATCH_BYTES // max(_decoded_bytes(batch), 1)
                file.reader.set_batch_size(max(1, min(fitting, 32 * batch.num_rows, 1 << 16)))
                reading.advance((source.size or 0) * batch.num_rows // max(file.metadata.num_rows, 1))
                yield batch

    return with_range_index(file.schema_arrow, batches(), lambda: file.metadata.num_rows)


def _check_size(source: Source, group: Any, number: int) -> None:
    # Only the whole group is checked, as Arrow aborts the process if asked about a column chunk with damaged metadata.
    if group.total_byte_size > max(group.num_rows, 1) * MAX_RECORD_BYTES:
        raise RecordKitError(
            f"{source.name}, row group {number}: a record is beyond the limit of {MAX_RECORD_BYTES >> 20} MiB. "
            "Split it up, or leave its column out with --columns."
        )


def _ipc(source: Source, reading: Reading, stream: BinaryIO) -> tuple[pa.Schema, Iterable[pa.RecordBatch]]:
    is_file = stream.read(6) == b"ARROW1"

    def opened() -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        stream.seek(0)
        reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
        return reader.schema, map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in opened()[1]:
            batch.validate(full=True)  # Arrow takes a file's offsets on trust, and would read out of bounds.
            reading.advance(batch.nbytes)
            yield batch

    return with_range_index(opened()[0], batches(), lambda: sum(map(len, opened()[1])))


def _decoded_bytes(table: Any) -> int:
    """Estimate what a table takes once its dictionaries are expanded, and its nulls and bools have a byte each."""
    size = table.nbytes + table.num_rows * table.num_columns
    for column in table.columns:
        if pa.types.is_dictionary(column.type):
            for chunk in getattr(column, "chunks", [column]):
                size += len(chunk) * chunk.dictionary.nbytes // max(len(chunk.dictionary), 1)
    return size


def _wanted(source: Source, schema: pa.Schema) -> list[str] | None:
    if source.options.columns and source.options.finds_columns(schema.names):
        return [name for name in schema.names if source.options.wants(name)]
    return None


def _metadata(schema: pa.Schema) -> dict[str, Any]:
    stored = schema.metadata or {}
    metadata: dict[str, Any] = {}
    with contextlib.suppress(ValueError, TypeError, KeyError):  # What another program wrote there is only a hint.
        metadata |= huggingface.class_names(json.loads(stored[b"huggingface"])["info"]["features"])
    with contextlib.suppress(ValueError, TypeError, KeyError):
        metadata |= json.loads(stored[METADATA_KEY])
    if notes := arrow_notes(schema):
        metadata[NOTES_KEY] = notes
    return metadata
