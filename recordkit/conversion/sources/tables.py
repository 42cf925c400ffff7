"""Parquet files, and Arrow IPC files and streams."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.ipc
import pyarrow.parquet

from recordkit.conversion.arrow import NOTES_KEY, arrow_notes, batch_from_arrow
from recordkit.conversion.sources import huggingface
from recordkit.conversion.sources.base import BATCH_BYTES, Rows, Source, parts_below
from recordkit.errors import BadValueError, RecordKitError
from recordkit.limits import MAX_RECORD_BYTES

METADATA_KEY = b"recordkit"
"""Where an Arrow or Parquet schema keeps a dataset's metadata."""
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def survey(sources: Sequence[Source]) -> dict[str, bool]:
    """For each key of folders such as `year=2024`, whether all its values are plainly whole numbers."""
    is_number: dict[str, bool] = {}
    for source in sources:
        for key, value in _partition(source).items():
            is_plain = value is None or bool(re.fullmatch("0|-?[1-9][0-9]{0,17}", value))
            is_number[key] = is_number.get(key, True) and is_plain
    return is_number


def read(source: Source) -> Iterator[Rows]:
    format, open_tables = ("Parquet", _parquet) if source.kind == "parquet" else ("Arrow", _ipc)
    with source.open_seekable() as stream:
        try:
            schema, tables = open_tables(source, stream)
            yield from rows_of_tables(source, schema, tables)
        except RecordKitError:
            raise
        except (pa.ArrowException, OSError, UnicodeError) as error:
            cause = " ".join(str(error).split())[:300].rstrip(".")
            raise RecordKitError(
                f"{source.name} cannot be read as {format}: {cause}. "
                "If it is damaged or cut short, copy it again; if it is something else, say so with --input-format."
            ) from None


def rows_of_tables(source: Source, schema: pa.Schema, tables: Iterable[pa.Table | pa.RecordBatch]) -> Iterator[Rows]:
    """Also gives the source the metadata of `schema`, and gives its fields even if there is no record."""
    source.metadata.update(_metadata(schema) | source.metadata)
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
    for key, value in _partition(source).items():
        if key not in table.schema.names:
            scalar = pa.scalar(value, pa.string()).cast(pa.int64() if source.survey[key] else pa.string())
            table = table.append_column(key, pa.repeat(scalar, table.num_rows))
    try:
        return Rows(batch_from_arrow(table), source.records_from(first))
    except BadValueError as error:
        raise error.at(source.records_from(first)) from None


def _parquet(source: Source, stream: BinaryIO) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    file = pa.parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True)

    def batches() -> Iterator[pa.RecordBatch]:
        columns = _wanted(source, file.schema_arrow)
        for group in range(file.num_row_groups):  # one reader for all of them would keep each that it has read
            if columns is None:
                _check_size(source, file.metadata.row_group(group), group)
            # The stored sizes say little of what a dictionary expands to, so the batches start small and adapt.
            for batch in file.iter_batches(8, [group], columns, use_threads=source.options.jobs > 1):
                batch.validate(full=True)
                fitting = batch.num_rows * BATCH_BYTES // max(_decoded_bytes(batch), 1)
                file.reader.set_batch_size(max(1, min(fitting, 32 * batch.num_rows, 1 << 16)))
                source.advance((source.size or 0) * batch.num_rows // max(file.metadata.num_rows, 1))
                yield batch

    return file.schema_arrow, batches()


def _check_size(source: Source, group: Any, number: int) -> None:
    # Not by column: Arrow aborts the process when it is asked about a column chunk whose metadata is damaged.
    if group.total_byte_size > max(group.num_rows, 1) * MAX_RECORD_BYTES:
        raise RecordKitError(
            f"{source.name}, row group {number}: a record is beyond the limit of {MAX_RECORD_BYTES >> 20} MiB. "
            "Split it up, or leave its column out with --columns."
        )


def _ipc(source: Source, stream: BinaryIO) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    is_file = stream.read(6) == b"ARROW1"
    stream.seek(0)
    reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
            batch.validate(full=True)  # Arrow takes a file's offsets on trust, and would read out of bounds
            source.advance(batch.nbytes)
            yield batch

    return reader.schema, batches()


def _decoded_bytes(table: Any) -> int:
    """About what a table takes once its dictionaries are expanded, and its nulls and bools have a byte each."""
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


def _partition(source: Source) -> dict[str, str | None]:
    """The columns that Hive, Spark and Arrow keep in the names of the folders above a file."""
    folders = [] if source.folder is None else parts_below(source.folder, source.path)[:-1]
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def _metadata(schema: pa.Schema) -> dict[str, Any]:
    stored = schema.metadata or {}
    metadata: dict[str, Any] = {}
    with contextlib.suppress(ValueError, TypeError, KeyError):  # what another program wrote there is only a hint
        metadata |= huggingface.class_names(json.loads(stored[b"huggingface"])["info"]["features"])
    with contextlib.suppress(ValueError, TypeError, KeyError):
        metadata |= json.loads(stored[METADATA_KEY])
    if notes := arrow_notes(schema):
        metadata[NOTES_KEY] = notes
    return metadata
