"""Arrow arrays of short texts: the cells of a table, or the words of a line."""

from __future__ import annotations

import re
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Cells: TypeAlias = pa.StringArray

_FEW, _SHORT = 32, 24


def cells_of(data: Any, offsets: np.ndarray) -> Cells:
    """The texts `data[offsets[i]:offsets[i + 1]]`. The bytes are neither copied nor checked."""
    return pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data))


def parts_of(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """The reverse of `cells_of`: a read-only view of the bytes, and int64 offsets."""
    if not len(cells):
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    _, bounds, data = cells.buffers()
    offsets = np.frombuffer(bounds, np.int32, len(cells) + 1, 4 * cells.offset).astype(np.int64)
    return np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def to_numpy(array: pa.Array) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False, writable=True)


def matching(cells: Cells, pattern: str) -> np.ndarray:
    """Which cells are wholly of the form `pattern`."""
    return to_numpy(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def first_misfit(cells: Cells, pattern: str) -> int | None:
    r"""The first cell whose bytes are not of the form `pattern`, which must not match the byte FF.

    >>> first_misfit(pa.array(["1", "22", "3\n4"]), r"\d+")
    2
    """
    blobs = cells.view(pa.binary())
    # Arrow compiles a pattern anew on every call, which takes longer than Python needs for a few short cells.
    if parts_of(few := blobs[:_FEW])[1][-1] <= _FEW * _SHORT:
        matches = map(re.compile(pattern.encode()).fullmatch, few.to_pylist())
        if (row := next((row for row, match in enumerate(matches) if not match), None)) is not None or len(
            blobs
        ) <= _FEW:
            return row
    # One match over all the cells is several times faster than one for each. No UTF-8 text holds the byte FF.
    joined = pc.binary_join(pa.ListArray.from_arrays(np.array([0, len(blobs)], np.int32), blobs), b"\xff")
    if matching(joined, rf"(?:{pattern})(?:\xff(?:{pattern}))*")[0]:
        return None
    return int(matching(blobs, pattern).argmin())
