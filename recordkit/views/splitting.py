"""Disjoint random parts of a view: plain, with each value's share kept, or with equal values kept together."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from recordkit.errors import RecordKitError, RecordKitWarning, UsageError
from recordkit.kernels.order import derive_key, derive_keys, permutation
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.views.base import View
from recordkit.views.keys import hashes_of
from recordkit.views.selection import Progression, Subset


def split(view: View, bounds: np.ndarray, seed: int, stratify: str | None, group: str | None) -> list[View]:
    """Return a part for each two neighbouring `bounds`, which go from 0 to 1."""
    if group is not None and stratify is not None:
        raise UsageError("With group= a value's part follows from that value alone, so leave out stratify= or group=.")
    if group is not None:
        return _grouped_parts(view, bounds, seed, group)
    if view.appends:
        warnings.warn(
            "A folder was appended to, so records are in other parts than in a split from before, and held-out ones "
            "may have been trained on. Split with group= and a key to keep each record's part. For the "
            f"earlier split, use rk.open({list(view.appends[-1])!r}) in that folder's place.",
            RecordKitWarning,
            stacklevel=3,
        )
    sizes = np.diff(np.rint(bounds * len(view))).astype(np.int64).tolist()
    return _random_parts(view, sizes, seed) if stratify is None else _stratified_parts(view, sizes, seed, stratify)


def _random_parts(view: View, sizes: Sequence[int], seed: int) -> list[View]:
    """Return disjoint random parts of exactly these sizes, to each of which every chunk gives its share."""
    key = derive_key(seed)
    shares = _shares(view.counts, sizes, key)
    firsts = accumulate(shares, initial=np.zeros_like(view.counts))
    return [Progression(view, first, share, 1, key) for first, share in zip(firsts, shares, strict=False)]


def _stratified_parts(view: View, sizes: Sequence[int], seed: int, name: str) -> list[View]:
    """Return parts of exactly these sizes, to each of which every value of a field gives its share."""
    _, strata, counts = np.unique(hashes_of(view, name, "stratify"), return_inverse=True, return_counts=True)
    shares = _shares(counts, sizes, derive_key(seed, 1))
    shuffled, parts = permutation(len(view), derive_key(seed, 2)), np.empty(len(view), np.min_scalar_type(len(sizes)))
    by_stratum = np.repeat(np.tile(np.arange(len(sizes)), len(counts)), np.stack(shares, axis=1).reshape(-1))
    parts[shuffled[strata[shuffled].argsort(kind="stable")]] = by_stratum
    return [Subset(view, parts == part) for part in range(len(sizes))]


def _grouped_parts(view: View, bounds: np.ndarray, seed: int, name: str) -> list[View]:
    """Draw a number from 0 to 1 for each value of a field, from nothing but that value and the seed."""
    hashes = hashes_of(view, name, "group")
    draws = (derive_keys(derive_key(seed), hashes).view(np.uint64) >> np.uint64(11)) / 2**53
    parts: list[View] = []
    for number, (low, high) in enumerate(pairwise(bounds)):
        parts.append(Subset(view, (low <= draws) & (draws < high)))
        if low < high and not len(parts[-1]):
            raise RecordKitError(
                f"Part {number} of the split is empty, since none of the {len(np.unique(hashes)):,} values of {name!r} "
                f"fell to its share of {high - low:g}. Use a larger share or another seed."
            )
    return parts


def _shares(counts: np.ndarray, sizes: Sequence[int], key: int) -> list[np.ndarray]:
    """Return for each part how many of each count it gets. Which of them are rounded up is random."""
    order, shares = permutation(len(counts), key), []
    for size in sizes:
        left = offsets_from_lengths(counts[order]).astype(object)  # The products can pass 2**63.
        shares.append(np.empty_like(counts))
        shares[-1][order] = np.diff(left * size // max(left[-1], 1))
        counts = counts - shares[-1]
    return shares
