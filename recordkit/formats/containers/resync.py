"""Finding where sound frames start again after damage."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from recordkit.formats.containers.base import Skip


def numbers_at(data: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the uint32 at each position, as int64."""
    return data[positions[:, None] + np.arange(4)].view(np.uint32)[:, 0].astype(np.int64)


def find_magic(data: np.ndarray, magic: int, header_bytes: int) -> np.ndarray:
    """Return each position after the first that holds the uint32 `magic`, with room for a whole header."""
    likely = 1 + np.flatnonzero(data[1 : max(len(data) - header_bytes + 1, 1)] == magic & 255)
    likely = likely[data[likely + 3] == magic >> 24]
    return likely[numbers_at(data, likely) == magic]


def first_outer(starts: np.ndarray, stops: np.ndarray, inner_end: Callable[[int, int], int | None]) -> int | None:
    """Return the first of these frames that does not belong to a file inside a damaged record.

    `inner_end` is given the extent of frames that follow one another, and says where their record ends if it finds
    signs that they lie in one.
    """
    following, passed = dict(zip(starts.tolist(), stops.tolist(), strict=True)), 0
    for start in following:
        if start >= passed:
            stop = start
            while stop in following:
                stop = following[stop]
            if (end := inner_end(start, stop)) is None:
                return start
            passed = end
    return None


def to_next_window(data: np.ndarray, is_last: bool, header_bytes: int) -> Skip:
    """Skip a window that has no frame in it, but for a header that it may end in the middle of."""
    return Skip(len(data) if is_last else len(data) - header_bytes)
