"""Arrow arrays of short texts: the cells of a table, or the words of a line."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Cells: TypeAlias = pa.StringArray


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
    r"""The first cell that is not of the form `pattern`, which must match no character beyond ASCII by name.

    >>> first_misfit(pa.array(["1", "22", "3\n4"]), r"\d+")
    2
    """
    if len(cells) > 64:
        # One match over all the cells is several times faster than one for each. No UTF-8 text holds the byte FF.
        whole = pa.ListArray.from_arrays(np.array([0, len(cells)], np.int32), cells.cast(pa.binary()))
        joined = pc.binary_join(whole, b"\xff")
        if pc.match_substring_regex(joined, rf"^(?:{pattern})(?:\xff(?:{pattern}))*$")[0].as_py():
            return None
    for some in (cells[:64], cells) if len(cells) > 64 else (cells,):
        if not (fits := matching(some.cast(pa.binary()), pattern)).all():
            return int(fits.argmin())
    return None
