"""What pandas and polars store in such a way that a plain reading would alter it or lose it."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit.conversion.sources.base import Source
from recordkit.errors import RecordKitError


def readable_polars_frame(source: Source, frame: Any) -> Any:
    """Return a frame's selected columns, or refuse one that polars hands over in a way that only it can read."""
    if source.options.finds_columns(frame.columns):
        frame = frame[[name for name in frame.columns if source.options.wants(name)]]
    for name, dtype in frame.schema.items():
        if str(dtype) == "Object":  # It would come as the objects' addresses.
            raise RecordKitError(
                f"{source.name}: the column {name!r} holds Python objects, which polars cannot hand over. "
                "Give rk.convert the frame's iter_rows(named=True), or leave the column out with columns=."
            )
        try:
            pa.RecordBatchReader.from_stream(frame[[name]].clear())
        except pa.ArrowInvalid:
            raise RecordKitError(
                f"{source.name}: the column {name!r} is of type {dtype}, which Arrow lacks. "
                "Cast it to Int64 or String, or leave it out with columns=."
            ) from None
    return frame


def index_name(level: int) -> str:
    """Return the name that pandas gives a level of the index in Parquet if a column has its own."""
    return f"__index_level_{level}__"


def with_range_index(
    schema: pa.Schema, tables: Iterable[Any], count_rows: Callable[[], int]
) -> tuple[pa.Schema, Iterable[Any]]:
    """pandas keeps an index that counts evenly, as after `set_index("id")`, in the metadata alone."""
    with contextlib.suppress(ValueError, TypeError, KeyError, OverflowError, RecursionError):
        match json.loads((schema.metadata or {})[b"pandas"])["index_columns"]:
            case [{"kind": "range", "name": str(name), "start": start, "stop": stop, "step": step}]:
                index = range(start, stop, step)
                if name not in schema.names and len(index) == count_rows():  # Else these are only some of the rows.
                    return schema.append(pa.field(name, pa.int64())), _indexed(tables, name, index)
    return schema, tables


def _indexed(tables: Iterable[Any], name: str, index: range) -> Iterator[Any]:
    for table in tables:
        own, index = index[: table.num_rows], index[table.num_rows :]
        yield table.append_column(name, pa.array(own.start + own.step * np.arange(len(own))))
