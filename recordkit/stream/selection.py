"""Slices and splits of a dataset, described by a few numbers per chunk rather than by a list of records."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recordkit.kernels.order import derive_key, permutation
from recordkit.tensor.offsets import offsets_from_lengths


class Pick(NamedTuple):
    """From each chunk's records, shuffled if there is a key: `counts[chunk]` of them, from `starts[chunk]` on."""

    starts: np.ndarray
    counts: np.ndarray
    step: int = 1
    key: int | None = None

    def among(self, rows: np.ndarray, chunk: int) -> np.ndarray:
        """Those of the chunk's `rows` that are picked, in stored order."""
        if self.key is not None:
            rows = rows[permutation(len(rows), derive_key(self.key, chunk))]
        return np.sort(rows[self.starts[chunk] :: self.step][: self.counts[chunk]])


def pick_range(counts: np.ndarray, wanted: range) -> Pick:
    """The records with those numbers, from chunks that hold `counts`."""
    bounds = offsets_from_lengths(counts)
    picked_before = np.clip(-((wanted.start - bounds) // wanted.step), 0, len(wanted))
    starts = wanted.start + picked_before[:-1] * wanted.step - bounds[:-1]
    return Pick(np.maximum(starts, 0), np.diff(picked_before), wanted.step)


def pick_parts(counts: np.ndarray, sizes: Sequence[int], seed: int) -> list[Pick]:
    """Disjoint random parts of exactly these sizes, to each of which every chunk gives its share."""
    key = derive_key(seed)
    order = permutation(len(counts), key)  # which chunks round their share up is random too
    picks, taken = [], np.zeros_like(counts)
    for size in sizes:
        left = offsets_from_lengths((counts - taken)[order]).astype(object)  # the products can pass 2**63
        shares = np.empty_like(counts)
        shares[order] = np.diff(left * size // max(left[-1], 1))
        picks.append(Pick(taken, shares, key=key))
        taken = taken + shares
    return picks
