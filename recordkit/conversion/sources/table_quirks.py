"""What Spark and pandas store in such a way that a plain reading would alter it or lose it."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from recordkit.conversion.sources.base import Source
from recordkit.errors import RecordKitError
from recordkit.tensor.arrow import batch_from_arrow


def int96_unit(source: Source, stream: BinaryIO) -> str:
    """A unit that holds each INT96 time in a Parquet file. In nanoseconds, Arrow wraps the year 9999 to 1816."""
    micro, nano = (pa.parquet.ParquetFile(stream, coerce_int96_timestamp_unit=unit) for unit in ("us", "ns"))
    paths = [column.path for column in micro.schema if column.physical_type == "INT96"]
    paths = [path for path in paths if source.options.wants(path.partition(".")[0])]
    is_exact = {"us": True, "ns": True}
    if paths:
        for coarse, fine in zip(_ticks(micro, paths), _ticks(nano, paths), strict=True):
            is_exact["us"] &= np.array_equal(coarse * 1000, fine)  # both wrap alike
            is_exact["ns"] &= np.array_equal(coarse, fine // 1000)
    if not any(is_exact.values()):
        raise RecordKitError(
            f"{source.name}: the times in {', '.join(paths)} have nanoseconds, and also years outside 1678 to 2261, "
            "and no one unit holds both. Convert those columns separately, or leave them out, with --columns."
        )
    return "us" if is_exact["us"] else "ns"


def _ticks(file: Any, paths: list[str]) -> Iterator[np.ndarray]:
    for group in range(file.num_row_groups):
        for batch in file.iter_batches(row_groups=[group], columns=paths):
            times = (tensor.data for tensor in batch_from_arrow(batch).values() if tensor.data.dtype.kind == "M")
            yield from (data.view(np.int64) for data in times)


def with_range_index(
    schema: pa.Schema, tables: Iterable[Any], count_rows: Callable[[], int]
) -> tuple[pa.Schema, Iterable[Any]]:
    """pandas keeps an index that counts evenly, as after `set_index("id")`, in the metadata alone."""
    with contextlib.suppress(ValueError, TypeError, KeyError, OverflowError):
        match json.loads((schema.metadata or {})[b"pandas"])["index_columns"]:
            case [{"kind": "range", "name": str(name), "start": start, "stop": stop, "step": step}]:
                index = range(start, stop, step)
                if name not in schema.names and len(index) == count_rows():  # or these are only some of the rows
                    return schema.append(pa.field(name, pa.int64())), _indexed(tables, name, index)
    return schema, tables


def _indexed(tables: Iterable[Any], name: str, index: range) -> Iterator[Any]:
    for table in tables:
        own, index = index[: table.num_rows], index[table.num_rows :]
        yield table.append_column(name, pa.array(own.start + own.step * np.arange(len(own))))
