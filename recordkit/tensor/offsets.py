"""Arithmetic on offsets, where sequence `i` is `values[offsets[i]:offsets[i + 1]]`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from recordkit.errors import UsageError


def offsets_from_lengths(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """The int64 offsets of sequences of these lengths. An empty one keeps its place as a repeat:

    >>> offsets_from_lengths([3, 0, 2]).tolist()
    [0, 3, 3, 5]
    """
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def join_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The members of each range, end to end.

    >>> join_ranges(np.array([7, 0, 2]), np.array([2, 0, 3])).tolist()
    [7, 8, 2, 3, 4]
    """
    offsets = offsets_from_lengths(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def join_offsets(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The offsets of the parts' sequences, end to end."""
    return offsets_from_lengths(np.concatenate([np.diff(part) for part in parts]))


def checked_lod(lod: Any, rows: int) -> list[np.ndarray]:
    """`lod` as int64 arrays, if it is a list of levels of offsets over that many rows."""
    levels = [whole_numbers(level, "A LoD is a list of levels, such as [[0, 4, 6]], and each level") for level in lod]
    for number in reversed(range(len(levels))):
        offsets, innermost = levels[number], number == len(levels) - 1
        total = rows if innermost else len(levels[number + 1]) - 1
        if not len(offsets) or offsets[0] != 0:
            problem = "does not start at 0"
        elif (falls := offsets[1:] < offsets[:-1]).any():
            problem = f"falls at position {falls.argmax() + 1}"
        elif offsets[-1] != total:
            problem = f"ends at {offsets[-1]}, but there are {total} {'rows' if innermost else 'sequences below it'}"
        else:
            continue
        if _look_like_lengths(levels, rows) or (offsets.sum() == total and (offsets >= 0).all()):
            remedy = (
                f"These look like lengths, but a LoD holds offsets: pass {_brief(offsets_from_lengths(offsets))}, "
                "or use LoDTensor.from_lengths()."
            )
        else:
            remedy = "Offsets start at 0, never fall, and end at the size of the next level."
        raise UsageError(f"Level {number} of the LoD, {_brief(offsets)}, {problem}. {remedy}")
    return levels


def whole_numbers(values: Any, what: str) -> np.ndarray:
    """`values` as a flat int64 array. `what` starts the sentence that refuses anything else."""
    try:
        array = np.asarray(values)
    except ValueError:
        array = np.empty(())
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise UsageError(f"{what} must be a flat list of whole numbers, not {values!r:.80}.")
    if array.dtype == np.uint64 and array.size and array.max() >= 1 << 63:
        raise UsageError(f"{what} must fit in int64, which {array.max()} does not.")
    return np.ascontiguousarray(array, np.int64)


def _look_like_lengths(levels: list[np.ndarray], rows: int) -> bool:
    return [level.sum() for level in levels] == [*map(len, levels[1:]), rows]


def _brief(numbers: np.ndarray) -> str:
    return str(numbers.tolist()) if len(numbers) <= 8 else f"{str(numbers[:6].tolist())[:-1]}, ..., {numbers[-1]}]"


def row_offsets(lod: Sequence[np.ndarray]) -> np.ndarray:
    """Return the row of data at which each entry of the outermost level starts, and at last the number of rows.

    >>> row_offsets([np.array([0, 2, 3]), np.array([0, 4, 5, 9])]).tolist()
    [0, 5, 9]
    """
    bounds = lod[0]
    for offsets in lod[1:]:
        bounds = offsets[bounds]
    return bounds
