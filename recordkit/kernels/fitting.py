"""This kernel fits records into the rows of a packing. Saved stream states rely on its results never changing."""

from __future__ import annotations

import bisect

import numpy as np

from recordkit.kernels import compiled


@compiled
def fill_rows(lengths: np.ndarray, capacity: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the places of int64 `lengths`, row by row, and the offsets of the rows among those.

    The lengths descend, from at most `capacity` to at least 0. Each row takes the first of the longest that fit its
    room, again and again until none does.
    """
    left = [(-length, place) for place, length in enumerate(lengths.tolist())]
    order, offsets = [], [0]
    while left:
        room = capacity
        while (at := bisect.bisect_left(left, (-room, 0))) < len(left):
            negative_length, place = left.pop(at)
            room += negative_length
            order.append(place)
        offsets.append(len(order))
    return np.array(order, np.int64), np.array(offsets, np.int64)
