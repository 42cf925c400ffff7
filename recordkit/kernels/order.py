"""These kernels shuffle by a seed and cut batches. Saved stream states rely on their results never changing."""

from __future__ import annotations

from typing import Any

import numpy as np

from recordkit.kernels import compiled

_MASK = (1 << 64) - 1
_GOLDEN = 0x9E3779B97F4A7C15


def derive_key(*parts: int) -> int:
    """Hash several whole numbers into one 64-bit key. Different lists give unrelated keys."""
    key = 0
    for part in parts:
        key = _scramble((key + _GOLDEN) & _MASK ^ _scramble(part & _MASK))
    return key


def random_words(key: int, count: int, skip: int = 0) -> np.ndarray:
    """Return `count` outputs of the SplitMix64 generator, started at `key`, leaving out the first `skip`."""
    return _scramble(np.arange(skip + 1, skip + count + 1, dtype=np.uint64) * np.uint64(_GOLDEN) + np.uint64(key))


@compiled
def shuffle(values: np.ndarray, key: int) -> None:
    """Permute fewer than 2**32 int64 values in place, by a Fisher-Yates shuffle that draws from `random_words`."""
    sizes = np.arange(1, len(values) + 1, dtype=np.uint64)
    partners = (random_words(key, len(values)) >> np.uint64(32)) * sizes >> np.uint64(32)
    shuffled = values.tolist()
    for index, partner in enumerate(partners.tolist()):
        shuffled[index], shuffled[partner] = shuffled[partner], shuffled[index]
    values[:] = shuffled


def permutation(count: int, key: int) -> np.ndarray:
    order = np.arange(count, dtype=np.int64)
    shuffle(order, key)
    return order


@compiled
def cut_by_budget(lengths: np.ndarray, budget: int, most: int) -> np.ndarray:
    """Cut int32 `lengths` into batches, and return the offsets of the cuts.

    Each batch takes up to `most` records whose lengths sum to at most `budget`, but always at least one.
    """
    totals = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    cuts = [0]
    while (start := cuts[-1]) < len(lengths):
        fitting = int(np.searchsorted(totals, totals[start] + budget, "right")) - 1
        cuts.append(max(min(fitting, start + most), start + 1))
    return np.array(cuts, np.int64)


def _scramble(word: Any) -> Any:
    """Apply SplitMix64's finalizer to an int or a uint64 array."""
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    word = (word ^ word >> 27) * 0x94D049BB133111EB & _MASK
    return word ^ word >> 31
