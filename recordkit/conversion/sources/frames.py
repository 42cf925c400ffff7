"""pandas frames. NaN is null only where pandas has no other way to say so."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from recordkit.conversion.sources.base import Reading, Rows, Source, batch_from_columns, in_pieces, numbered
from recordkit.conversion.sources.table_quirks import index_name
from recordkit.errors import RecordKitError
from recordkit.tensor.arrow import arrow_notes, batch_from_arrow
from recordkit.tensor.arrow.selection import without_obstacles
from recordkit.tensor.batch import Batch, columns_of
from recordkit.tensor.schema import NOTES_KEY
from recordkit.tensor.values.from_python import batch_from_records


def rows_of_frame(source: Source, reading: Reading, frame: pd.DataFrame) -> Iterator[Rows]:
    frame = _with_index(frame)
    keeps_all = not source.options.finds_columns(map(str, frame.columns))
    columns = []
    with source.blamed(0):
        for label, series in frame.items():
            if keeps_all or source.options.wants(str(label)):
                columns += columns_of(_column(source, reading, str(label), series))
        return numbered(in_pieces(batch_from_columns(columns, len(frame))), source.name)


def _with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Make a column of each level of the index that is more than row numbers, or a copy of a column."""
    names, levels = list(frame.index.names), []
    for level, name in enumerate(names):
        index = frame.index.get_level_values(level)
        if name is not None and name in frame.columns:
            if pd.Index(frame[[name]].iloc[:, 0]).equals(index):
                continue
            names[level] = index_name(level)
        if name is not None or (index.dtype.kind not in "iu" and len(index)):
            levels.append(level)
    return frame.rename_axis(index=names).reset_index(levels, allow_duplicates=True) if levels else frame


def _column(source: Source, reading: Reading, name: str, series: Any) -> Batch:
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biufc":
        return Batch({name: series.to_numpy()})
    if isinstance(series.dtype, pd.CategoricalDtype) and "mixed" in series.cat.categories.inferred_type:
        series = series.astype(object)
    if series.dtype == object and not _suits_arrow(series):
        values = series.to_numpy(copy=True)
        values[series.isna().to_numpy()] = None
        return batch_from_records([{name: value} for value in values], source.options.types)
    try:
        table = pa.table({name: pa.array(series, from_pandas=True)})
    except (pa.ArrowException, TypeError, UnicodeError) as error:
        raise RecordKitError(
            f"The column {name!r} cannot be converted ({error}). Change it, or leave it out with columns=."
        ) from None
    field = without_obstacles(table.field(0), name, source.options.wants)
    if field is None:
        return Batch({})
    if field != table.field(0):
        table = table.cast(pa.schema([field]))
    if notes := arrow_notes(table.schema):
        reading.metadata.setdefault(NOTES_KEY, {}).update(notes)
    return batch_from_arrow(table)


def _suits_arrow(objects: Any) -> bool:
    """Tell whether Arrow keeps these Python objects exactly.

    It would turn whole numbers beside floats into floats, cut dates to the unit of the first, and drop the zone of a
    time of day. Nor does it take arrays of several dimensions.
    """
    kind = pd.api.types.infer_dtype(objects)
    return kind in ("string", "bytes", "decimal") or (kind == "time" and not any(t.tzinfo for t in objects.dropna()))
