"""Arrow tables as rows, whether they come from Parquet files, Arrow IPC files and streams, or Python."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from recordkit.conversion.sources import huggingface, ipc, parquet
from recordkit.conversion.sources.base import BATCH_BYTES, Reading, Rows, Source
from recordkit.errors import RecordKitError
from recordkit.limits import MAX_RECORD_BYTES
from recordkit.tensor.arrow import arrow_notes, batch_from_arrow
from recordkit.tensor.arrow.nesting import is_encoded, types_in
from recordkit.tensor.arrow.selection import without_obstacles
from recordkit.tensor.arrow.sizes import slices_of
from recordkit.tensor.schema import NOTES_KEY, width_factor
from recordkit.threads import usable_cores

METADATA_KEY = b"recordkit"
"""An Arrow or Parquet schema keeps a dataset's metadata under this key."""


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    format, opened = ("Parquet", parquet.opened) if source.kind == "parquet" else ("Arrow", ipc.opened)
    try:
        with opened(source, reading) as (schema, tables):
            yield from rows_of_tables(source, reading, schema, _on_usable_cores(iter(tables)))
    except RecordKitError:
        raise
    except MemoryError:
        raise RecordKitError(
            f"{source.name}: a part of it does not fit in memory, as when a record is beyond the limit of "
            f"{MAX_RECORD_BYTES >> 20} MiB. Split such records up, or save the file in smaller batches."
        ) from None
    except pa.ArrowNotImplementedError as error:
        raise RecordKitError(
            f"{source.name} has something that pyarrow {pa.__version__} cannot read: {_cause(error)}. "
            "Save it again without that, for instance with such a column cast to text."
        ) from None
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise RecordKitError(
            f"{source.name} cannot be read as {format}: {_cause(error)}. "
            "If it is damaged or cut short, copy it again; if it is something else, say so with --input-format."
        ) from None


def _cause(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".")


def _on_usable_cores(tables: Iterator[Any]) -> Iterator[Any]:
    """Read each table with no more of Arrow's threads than a container's CPU quota can run.

    Arrow has one count for the whole process, so it is lowered only while a table is being decoded.
    """
    cores = usable_cores()
    while True:
        if (threads := pa.cpu_count()) > cores:
            pa.set_cpu_count(cores)
        try:
            table = next(tables, None)
        finally:
            if threads > cores:
                pa.set_cpu_count(threads)
        if table is None:
            return
        yield table


def rows_of_tables(
    source: Source, reading: Reading, schema: pa.Schema, tables: Iterable[pa.Table | pa.RecordBatch]
) -> Iterator[Rows]:
    """Note the metadata of `schema`, and yield the tables' rows. If there are none, yield the fields all the same."""
    reading.metadata.update(_metadata(schema) | reading.metadata)
    fields, first = _chosen_fields(source, schema), 0
    chosen = pa.schema(fields.values())
    empty = _rows(source, pa.Table.from_batches([], chosen), 0)  # This refuses a type before any value is touched.
    is_pruned = any(field.type != schema.field(number).type for number, field in fields.items())
    # Arrow cannot always join lists or structs that have different dictionaries within them.
    nested = [field for field in chosen if not is_encoded(field.type)]
    is_joinable = not any(is_encoded(type) for field in nested for _, type in types_in(field.name, field.type))
    for whole in filter(len, tables):
        table = whole if len(fields) == len(schema) else whole.select(list(fields))
        table = table.cast(chosen) if is_pruned else table
        for part in [table] if is_joinable or isinstance(table, pa.RecordBatch) else table.to_batches():
            for piece in slices_of(part, int(BATCH_BYTES * width_factor(len(fields)))):
                yield _rows(source, piece, first)
                first += len(piece)
    if not first:
        yield empty


def _chosen_fields(source: Source, schema: pa.Schema) -> dict[int, pa.Field]:
    """Return the columns to read, by number. If a name is misspelt they all are, so that one can be suggested."""
    wants, keeps_all = source.options.wants, not source.options.finds_columns([*schema.names, *source.partition])
    numbers = (number for number, name in enumerate(schema.names) if keeps_all or wants(name))
    fields = {number: without_obstacles(schema.field(number), schema.field(number).name, wants) for number in numbers}
    return {number: field for number, field in fields.items() if field is not None}


def _rows(source: Source, table: Any, first: int) -> Rows:
    with source.blamed(first):
        return Rows(batch_from_arrow(table), source.records_from(first))


def _metadata(schema: pa.Schema) -> dict[str, Any]:
    stored = schema.metadata or {}
    metadata: dict[str, Any] = {}
    malformed = (ValueError, TypeError, KeyError, RecursionError)
    with contextlib.suppress(*malformed):  # What another program wrote there is only a hint.
        metadata |= huggingface.class_names(json.loads(stored[b"huggingface"])["info"]["features"])
    with contextlib.suppress(*malformed):
        metadata |= json.loads(stored[METADATA_KEY])
    if notes := arrow_notes(schema):
        metadata[NOTES_KEY] = notes
    return metadata
