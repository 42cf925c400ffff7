"""Records that are already in Python: dicts, arrays, Batches, Datasets, Arrow tables and data frames."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from recordkit.conversion.sources.arrays import FIELD, columns_of_array
from recordkit.conversion.sources.base import BATCH_BYTES, Rows, Source, in_pieces, numbered
from recordkit.conversion.sources.recordio import rows_of_dataset
from recordkit.dataset.dataset import Dataset
from recordkit.errors import BadValueError, UsageError
from recordkit.tensor.batch import Batch
from recordkit.tensor.dense import Tensor
from recordkit.tensor.from_python import RecordBuilder

Record = Mapping[str, Any] | BadValueError
"""A record, or the reason why there is none."""


def read(source: Source) -> Iterator[Rows]:
    data = source.data
    if isinstance(data, Dataset):
        return rows_of_dataset(source, data)
    if _is_instance(data, "pandas", "DataFrame"):
        from recordkit.conversion.sources.frames import rows_of_frame

        return rows_of_frame(source, data)
    if hasattr(data, "__arrow_c_stream__") or _is_instance(data, "pyarrow", "RecordBatch"):
        import pyarrow

        from recordkit.conversion.sources.tables import rows_of_tables

        if isinstance(data, pyarrow.Table | pyarrow.RecordBatch):
            return rows_of_tables(source, data.schema, [data])
        if not _is_instance(data, "pandas", "Series"):
            reader = pyarrow.RecordBatchReader.from_stream(data)
            return rows_of_tables(source, reader.schema, reader)
    if isinstance(data, np.ndarray | Tensor | Batch) or _is_instance(data, "torch", "Tensor"):
        columns = columns_of_array(data) if isinstance(data, np.ndarray) else data
        batch = data if isinstance(data, Batch) else Batch(columns if isinstance(columns, dict) else {FIELD: columns})
        return numbered(in_pieces(batch), source.name)
    if not isinstance(data, Iterable) or isinstance(data, bytes | Mapping):
        raise UsageError(f"A {type(data).__name__} cannot be converted. Give a path, a table or an iterable of dicts.")
    return _rows_of_items(source, iter(data))


def _rows_of_items(source: Source, items: Iterator[Any]) -> Iterator[Rows]:
    first = list(itertools.islice(items, 1))
    items, place = itertools.chain(first, items), source.records_from(0)
    if first and isinstance(first[0], Batch):
        return numbered((piece for batch in items for piece in in_pieces(Batch(batch))), source.name)
    if first and source.is_named and not isinstance(first[0], Mapping):
        items = ({FIELD: value} for value in items)
    return rows_of_records(source, ((place(number), record) for number, record in enumerate(items)))


def rows_of_records(source: Source, records: Iterable[tuple[str, Record]]) -> Iterator[Rows]:
    """Records that each come with their place."""
    builder, places = RecordBuilder(source.options.types, source.options.wants), []
    for place, record in records:
        try:
            if isinstance(record, BadValueError):
                raise record
            builder.append(record, lambda _: place)  # noqa: B023 - called at once, if at all
        except BadValueError as error:
            text = None if record is error or not source.skips_bad_rows else repr(record)
            source.reject(BadValueError(error.field, error.row, error.problem, place), text)
            continue
        places.append(place)
        if builder.nbytes >= BATCH_BYTES or len(places) >= 1 << 16:
            yield Rows(builder.take(), places.__getitem__)
            places = []
    if places:
        yield Rows(builder.take(), places.__getitem__)


def _is_instance(data: Any, module: str, name: str) -> bool:
    """Without loading a module that cannot have made `data`."""
    return module in sys.modules and isinstance(data, getattr(sys.modules[module], name))
