"""How much room the rows of an Arrow table take once they are decoded."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from recordkit.tensor.arrow.nesting import is_view
from recordkit.tensor.offsets import offsets_from_lengths

_ROWS_AT_ONCE = 1 << 18
_OFFSET_BYTES = 8


def slices_of(table: pa.Table | pa.RecordBatch, size: int) -> Iterator[Any]:
    """Cut a table into slices that each decode to about `size` bytes at most, or hold one row.

    >>> [len(part) for part in slices_of(pa.table({"text": ["a", "b", "c", "long" * 20, "long" * 20]}), 100)]
    [3, 1, 1]
    """
    for first in range(0, len(table), _ROWS_AT_ONCE):
        block, start = table.slice(first, min(_ROWS_AT_ONCE, len(table) - first)), 0
        ends = offsets_from_lengths(np.broadcast_to(1 + sum(map(_entry_bytes, block.columns)), len(block)))
        while start < len(block):
            stop = max(start + 1, int(np.searchsorted(ends, ends[start] + size, "right")) - 1)
            yield block.slice(start, stop - start)
            start = stop


def entry_bytes(array: pa.Array) -> np.ndarray:
    return np.broadcast_to(_entry_bytes(array), len(array))


def _entry_bytes(array: Any) -> Any:
    """Return the size of each entry as an array, or as one number if it is the same for all."""
    type = array.type
    if not len(array) or types.is_null(type):
        return 1
    if types.is_primitive(type) or types.is_fixed_size_binary(type) or types.is_decimal(type):
        return max(type.bit_width // 8, 1)
    if isinstance(array, pa.ChunkedArray):
        return np.concatenate([entry_bytes(chunk) for chunk in array.chunks])
    if isinstance(array, pa.ExtensionArray):
        return _entry_bytes(array.storage)
    if types.is_struct(type):
        return 1 + sum(_entry_bytes(array.field(member)) for member in range(type.num_fields))
    if types.is_run_end_encoded(type):  # A few runs can stand for more entries than there is memory to count.
        return int(np.max(_entry_bytes(array.values)))
    if types.is_dictionary(type):
        sizes = _entry_bytes(array.dictionary)
        return sizes[array.indices.fill_null(0).to_numpy()] if np.ndim(sizes) else sizes
    if type.num_fields:
        return _list_bytes(array)
    if is_view(type):  # Each view is four numbers, of which the first is its length.
        views = np.frombuffer(array.buffers()[1], np.uint32, 4 * len(array), 16 * array.offset)
        return views[::4].astype(np.int64) + _OFFSET_BYTES
    width = 8 if types.is_large_string(type) or types.is_large_binary(type) else 4
    offsets = np.frombuffer(array.buffers()[1], f"i{width}", len(array) + 1, width * array.offset)
    return np.diff(offsets).astype(np.int64) + _OFFSET_BYTES


def _list_bytes(array: Any) -> np.ndarray:
    if types.is_fixed_size_list(array.type):
        offsets = np.arange(array.offset, array.offset + len(array) + 1) * array.type.list_size
    else:
        offsets = array.offsets.to_numpy().astype(np.int64)
    is_list_view = len(offsets) == len(array)
    starts, stops = (offsets, offsets + array.sizes.to_numpy()) if is_list_view else (offsets[:-1], offsets[1:])
    first = int(starts.min())
    sizes = _entry_bytes(array.values[first : int(stops.max())])
    if not np.ndim(sizes):
        return (stops - starts) * sizes + _OFFSET_BYTES
    ends = offsets_from_lengths(sizes)
    return ends[stops - first] - ends[starts - first] + _OFFSET_BYTES
