"""pandas frames. NaN is null only where pandas has no other way to say so."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from recordkit.conversion.sources.base import Reading, Rows, Source, batch_from_columns, in_pieces, numbered
from recordkit.errors import RecordKitError
from recordkit.tensor.arrow import NOTES_KEY, arrow_notes, batch_from_arrow
from recordkit.tensor.batch import Batch, columns_of
from recordkit.tensor.values.from_python import batch_from_records

_ARROW_OBJECTS = ("string", "bytes", "decimal", "time")  # Arrow would cut dates to the unit of the first.


def rows_of_frame(source: Source, reading: Reading, frame: pd.DataFrame) -> Iterator[Rows]:
    if levels := [level for level in range(frame.index.nlevels) if _is_data(frame, level)]:
        frame = frame.reset_index(levels, allow_duplicates=True)
    keeps_all = not source.options.finds_columns(map(str, frame.columns))
    columns = []
    with source.blamed(0):
        for label, series in frame.items():
            if keeps_all or source.options.wants(str(label)):
                columns += columns_of(_column(source, reading, str(label), series))
        return numbered(in_pieces(batch_from_columns(columns, len(frame))), source.name)


def _is_data(frame: pd.DataFrame, level: int) -> bool:
    """Tell whether a level of the index is more than row numbers, or a copy of a column."""
    index = frame.index.get_level_values(level)
    return index.dtype.kind not in "iu" and len(index) > 0 if index.name is None else index.name not in frame.columns


def _column(source: Source, reading: Reading, name: str, series: Any) -> Batch:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biufc":
        return Batch({name: series.to_numpy()})
    if series.dtype == object and pd.api.types.infer_dtype(series) not in _ARROW_OBJECTS:
        # Arrow would turn whole numbers beside floats into floats, and takes no arrays of several dimensions.
        values = series.to_numpy(copy=True)
        values[series.isna().to_numpy()] = None
        types = {key: type for key, type in source.options.types.items() if f"{key}.".startswith(f"{name}.")}
        return batch_from_records([{name: value} for value in values], types)
    try:
        table = pa.table({name: pa.array(series, from_pandas=True)})
    except (pa.ArrowException, TypeError, UnicodeError) as error:
        raise RecordKitError(
            f"The column {name!r} cannot be converted ({error}). Change it, or leave it out."
        ) from None
    if notes := arrow_notes(table.schema):
        reading.metadata.setdefault(NOTES_KEY, {}).update(notes)
    return batch_from_arrow(table)
