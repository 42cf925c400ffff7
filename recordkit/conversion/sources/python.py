"""Records that are already in Python: dicts, arrays, Batches, Datasets, Arrow tables and data frames."""

from __future__ import annotations

import dataclasses
import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from recordkit.conversion.sources.arrays import FIELD, columns_of_array
from recordkit.conversion.sources.base import BATCH_BYTES, Reading, Rows, Source, in_pieces, numbered
from recordkit.conversion.sources.recordio import rows_of_dataset
from recordkit.conversion.sources.streams import as_batches
from recordkit.dataset.dataset import Dataset
from recordkit.errors import BadValueError, UsageError
from recordkit.stream.stream import Stream
from recordkit.tensor.batch import Batch
from recordkit.tensor.checking import checked_batch
from recordkit.tensor.dense import Tensor
from recordkit.tensor.values.from_python import RecordBuilder

_ROWS_AT_ONCE = 256

Record = Mapping[str, Any] | BadValueError
"""This is a record, or else the reason why there is none."""


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    data = source.data
    if isinstance(data, Dataset):
        return rows_of_dataset(source, reading, data)
    if _is_instance(data, "pandas", "DataFrame"):
        from recordkit.conversion.sources.frames import rows_of_frame

        return rows_of_frame(source, reading, data)
    if _is_arrow(data) or (_is_instance(data, "datasets", "Dataset") and data.format["type"] != "custom"):
        return _rows_of_arrow(source, reading, data)
    if isinstance(data, np.ndarray | Tensor | Batch) or _is_instance(data, "torch", "Tensor"):
        columns = columns_of_array(data) if isinstance(data, np.ndarray) else data
        batch = data if isinstance(data, Batch) else Batch(columns if isinstance(columns, dict) else {FIELD: columns})
        return numbered(in_pieces(checked_batch(batch)), source.name)
    if not isinstance(data, Iterable) or isinstance(data, bytes | Mapping):
        raise UsageError(f"A {type(data).__name__} cannot be converted. Give a path, a table or an iterable of dicts.")
    if _is_instance(data, "recordkit.torch", "StreamDataset"):
        raise UsageError("What to_torch() gives cannot be converted. Give the stream itself.")
    return _rows_of_items(source, reading, as_batches(source, data) if isinstance(data, Stream) else iter(data))


def _is_arrow(data: Any) -> bool:
    is_stream = hasattr(data, "__arrow_c_stream__") and not _is_instance(data, "pandas", "Series")
    return is_stream or _is_instance(data, "pyarrow", "Array")


def _rows_of_arrow(source: Source, reading: Reading, data: Any) -> Iterator[Rows]:
    import pyarrow as pa

    from recordkit.conversion.sources.table_quirks import readable_polars_frame, with_range_index
    from recordkit.conversion.sources.tables import rows_of_tables

    if not _is_arrow(data):  # A Hugging Face dataset's own rows lose their types and decode their images.
        data = data.with_format("arrow")
        return rows_of_tables(source, reading, data.features.arrow_schema, data.iter(_ROWS_AT_ONCE))
    if isinstance(data, pa.Array | pa.ChunkedArray):
        data = pa.table({FIELD: data})
    if isinstance(data, pa.Table | pa.RecordBatch):
        return rows_of_tables(source, reading, *with_range_index(data.schema, [data], data.__len__))
    if _is_instance(data, "polars", "DataFrame"):
        data = readable_polars_frame(source, data)
    try:
        reader = pa.RecordBatchReader.from_stream(data)
    except pa.ArrowInvalid:
        raise UsageError(f"{source.name} is one column, not a table. Put it in a table, or give an array.") from None
    return rows_of_tables(source, reading, reader.schema, reader)


def _rows_of_items(source: Source, reading: Reading, items: Iterator[Any]) -> Iterator[Rows]:
    first = list(itertools.islice(items, 1))
    items, place = itertools.chain(first, items), source.records_from(0)
    if first and _is_table(first[0]):
        parts = (rows.batch for table in items for rows in read(dataclasses.replace(source, data=table), reading))
        return numbered(parts, source.name)
    if first and source.side and not isinstance(first[0], Mapping):
        items = ({FIELD: value} for value in items)
    return rows_of_records(source, reading, ((place(number), record) for number, record in enumerate(items)))


def _is_table(item: Any) -> bool:
    kinds = [("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch")]
    return isinstance(item, Batch) or any(_is_instance(item, *kind) for kind in kinds)


def rows_of_records(source: Source, reading: Reading, records: Iterable[tuple[str, Record]]) -> Iterator[Rows]:
    """Make batches of records that each come with their place."""
    builder, places = RecordBuilder(source.options.types, source.options.wants), []
    for place, record in records:
        try:
            if isinstance(record, BadValueError):
                raise record
            builder.append(record, lambda _: place)  # noqa: B023 - It is called at once, if at all.
        except BadValueError as error:
            text = None if record is error or not reading.skips_bad_rows else repr(record)
            reading.reject(BadValueError(error.field, error.row, error.problem, place), text)
            continue
        places.append(place)
        if builder.is_full(BATCH_BYTES) or len(places) >= 1 << 16:
            yield from _taken(builder, places)
            places = []
    if places:
        yield from _taken(builder, places)


def _taken(builder: RecordBuilder, places: list[str]) -> Iterator[Rows]:
    for batch in builder.take_batches():
        yield Rows(batch, places.__getitem__)
        places = places[len(batch) :]


def _is_instance(data: Any, module: str, name: str) -> bool:
    """Do as `isinstance` does, without loading the module: if it is not loaded, it cannot have made `data`."""
    return isinstance(data, getattr(sys.modules.get(module), name, ()))
