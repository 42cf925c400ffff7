"""These kernels shuffle by a seed and cut batches. Saved stream states rely on their results never changing."""

from __future__ import annotations

from typing import Any

import numpy as np

from recordkit.kernels import compiled

_MASK = (1 << 64) - 1
_GOLDEN = 0x9E3779B97F4A7C15
_ROUNDS, _LEAST_BITS = 8, 8  # With fewer, some orders of a few records would come more often than others.


def derive_key(*parts: int) -> int:
    """Hash several whole numbers into one 64-bit key. Different lists give unrelated keys."""
    key = 0
    for part in parts:
        key = _scramble((key + _GOLDEN) & _MASK ^ _scramble(part & _MASK))
    return key


def derive_keys(first: int, seconds: np.ndarray) -> np.ndarray:
    """Return `derive_key(first, second)` for each of these, as the int64 with the same bits."""
    return _scramble(np.uint64(derive_key(first) + _GOLDEN & _MASK) ^ _scramble(seconds.astype(np.uint64))).view(
        np.int64
    )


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
def permuted(count: int, key: int, start: int, stop: int) -> np.ndarray:
    """Return the places from `start` up to `stop` of endless permutations of `range(count)`, laid end to end.

    Each place is worked out alone, by a Feistel network over the next power of two that is repeated until the result
    is in range. So it takes no memory, and the same time wherever it starts.
    """
    turns, numbers = np.divmod(np.arange(start, stop, dtype=np.uint64), np.uint64(count))
    keys = _scramble(turns * np.uint64(_GOLDEN) + np.uint64(key))
    bits = max((count - 1).bit_length(), _LEAST_BITS)
    pending = np.arange(len(numbers))
    while len(pending):
        left, right = np.divmod(numbers[pending], np.uint64(1 << bits // 2))
        for step in range(1, _ROUNDS + 1):
            mask = np.uint64((1 << (bits + step % 2) // 2) - 1)
            left, right = right, (left + _scramble(keys[pending] + np.uint64(step * _GOLDEN & _MASK) + right)) & mask
        numbers[pending] = left << np.uint64(bits // 2) | right
        pending = pending[numbers[pending] >= count]
    return numbers.astype(np.int64)


@compiled
def sampled(samples: np.ndarray, owners: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return for each `i` the member `places[i]` of the sample `samples[owners[i]]`. The owners ascend.

    A sample is four int64s: `key`, `count`, `first` and `size`. Its members are `size` of `permutation(count, key)`,
    from its place `first` on, in ascending order.
    """
    members = np.empty(len(places), np.int64)
    for owner, (key, count, first, size) in enumerate(samples.tolist()):
        mine = slice(*owners.searchsorted([owner, owner + 1]))
        members[mine] = np.sort(permutation(count, key & _MASK)[first : first + size])[places[mine]]
    return members


@compiled
def cut_by_budget(lengths: np.ndarray, budgets: np.ndarray, most: int, is_padded: bool = False) -> np.ndarray:
    """Cut records into batches, and return the offsets of the cuts. `lengths` has an int32 row for each int64 budget.

    Each batch takes up to `most` records that keep within every budget, but always at least one. What counts is the sum
    of their lengths or, if `is_padded`, their number times the longest.
    """
    cuts = [0]
    while (start := cuts[-1]) < lengths.shape[1]:
        fitting = ahead = 1
        while fitting == ahead < min(most, lengths.shape[1] - start):
            part = lengths[:, start : start + min(2 * ahead, most)].astype(np.int64)
            ahead = part.shape[1]
            sizes = np.maximum.accumulate(part, axis=1) * np.arange(1, ahead + 1) if is_padded else part.cumsum(axis=1)
            fitting = int((sizes <= budgets[:, None]).all(axis=0).sum())
        cuts.append(start + max(fitting, 1))
    return np.array(cuts, np.int64)


def _scramble(word: Any) -> Any:
    """Apply SplitMix64's finalizer to an int or a uint64 array."""
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    word = (word ^ word >> 27) * 0x94D049BB133111EB & _MASK
    return word ^ word >> 31
