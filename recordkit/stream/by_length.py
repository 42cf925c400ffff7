"""Batches of records of like length, for models that pad. Saved states rely on this arithmetic.

The epoch order is cut into *pools*. Each is sorted by length and cut into batches, and those are shuffled. The result
is the *sorted order*, in which this plan's ranges and cuts are counted. It is the same on any world size.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from recordkit.kernels.checksum import crc32c
from recordkit.kernels.order import cut_by_budget, derive_key, permutation, random_words
from recordkit.stream.budget import skip_or_clip
from recordkit.stream.order import EpochOrder, Range, Segment, Walk, Window
from recordkit.stream.plan import Batching, ListedPlan
from recordkit.tensor.offsets import join_ranges, offsets_from_lengths

_POOL_BITS = 16
_LONG_RECORD_BYTES = 32 << 10  # A window has too few such records for a pool, and picking them costs no more.


def pools_span_windows(order: EpochOrder) -> bool:
    """Return whether records are picked. Otherwise a pool ends wherever a view leaves its window."""
    return all(view.record_bytes >= _LONG_RECORD_BYTES and view.is_seekable for view in order.views)


class LengthPlan(ListedPlan):
    """`lengths` has a row for each of the `budgets`, with the whole epoch. The first row decides the sorting."""

    def __init__(
        self,
        order: EpochOrder,
        epoch: int,
        ranges: Sequence[Range],
        lengths: np.ndarray,
        budgets: np.ndarray,
        batching: Batching,
    ) -> None:
        self._pools, is_kept = _pool_bounds(order, epoch), np.ones(lengths.shape[1], bool)
        is_kept[skip_or_clip(lengths, budgets, batching.too_long)] = False
        places, sizes = [], []
        for start, stop in pairwise(self._pools.tolist()):
            key = derive_key(order.ordering.seed, epoch * order.ordering.shuffle, start, 0)
            own = _sorted_pool(lengths[:, start:stop], np.flatnonzero(is_kept[start:stop]), budgets, batching, key)
            places.append(own[0])
            sizes.append(own[1])
        self._places = np.concatenate([np.empty(0, np.uint16), *places])
        """For each place of the sorted order, this is where the record lies in its pool."""
        self._sorted_pools = offsets_from_lengths([len(each) for each in places])
        bounds = offsets_from_lengths(np.concatenate([np.empty(0, np.int64), *sizes]))
        ranges = [(start, min(stop, len(self._places))) for start, stop in ranges if start < len(self._places)]
        inside = [bounds[bounds.searchsorted(start, "right") : bounds.searchsorted(stop)] for start, stop in ranges]
        sizes = [np.diff(each, prepend=start, append=stop) for each, (start, stop) in zip(inside, ranges, strict=True)]
        super().__init__(ranges, offsets_from_lengths(np.concatenate([bounds[:0], *sizes])), batching)
        self.checksum = crc32c(self._cuts) ^ crc32c(self._places)

    def to_read(self, rank: int, step: int) -> list[Range]:
        found: list[Range] = []
        for pool in self._wanted(rank, step):
            start, stop = self._pools[pool : pool + 2].tolist()
            found.append((found.pop()[0] if found and found[-1][1] == start else start, stop))
        return found

    def segments(
        self, walk: Walk, rank: int, step: int, epoch: int, later: Callable[[], list[Range]]
    ) -> Iterator[Segment]:
        ranges = walk.order.in_epoch(epoch, self.to_read(rank, step))
        segments = walk.segments(ranges, later, stops=self._pools + epoch * walk.order.ordering.epoch_size)
        for pool, wanted in self._wanted(rank, step).items():
            windows: dict[int, tuple[Window, Window | None]] = {}
            parts: list[np.ndarray] = []
            while sum(map(len, parts)) < self._pools[pool + 1] - self._pools[pool]:
                if not len((segment := next(segments)).references):
                    yield segment
                    continue
                windows |= segment.windows
                parts.append(segment.references)
            yield Segment(windows, np.concatenate(parts)[np.concatenate([self._places[part] for part in wanted])])

    def _wanted(self, rank: int, step: int) -> dict[int, list[slice]]:
        """Return, by pool, the parts of the sorted order that the rank has from that step on."""
        wanted: dict[int, list[slice]] = {}
        bounds = self._sorted_pools
        for start, stop in super().to_read(rank, step):
            for pool in range(bounds.searchsorted(start, "right") - 1, bounds.searchsorted(stop)):
                if bounds[pool] < bounds[pool + 1]:
                    wanted.setdefault(pool, []).append(slice(max(start, bounds[pool]), min(stop, bounds[pool + 1])))
        return wanted


def _pool_bounds(order: EpochOrder, epoch: int) -> np.ndarray:
    ((origin, stop),) = order.in_epoch(epoch, [(0, order.ordering.epoch_size)])
    bounds, spans_windows = [origin], pools_span_windows(order)
    while (start := bounds[-1]) < stop:
        places = [] if spans_windows else enumerate(order.counts_before(start))
        size = order.furthest(start, stop, {view: order.passes[view].window_at(at).stop for view, at in places}) - start
        count = -(-size >> _POOL_BITS)
        bounds += [start + size * number // count for number in range(1, count + 1)]
    return np.array([bound - origin for bound in bounds], np.int64)


def _sorted_pool(
    lengths: np.ndarray, places: np.ndarray, budgets: np.ndarray, batching: Batching, key: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return those places of a pool, batch by batch, and the size of each batch."""
    most = min(batching.batch_size or 1 << _POOL_BITS, 1 << _POOL_BITS)
    if batching.drop_last and batching.max_tokens is None:
        places = places[: len(places) - len(places) % most]  # Dropping after the sort would always drop the longest.
    # Each length is blurred by up to 1 in 64, so that a record does not meet the same others in every epoch.
    blur = (random_words(key, len(places)) >> np.uint64(56)).astype(np.int64) + (1 << 14)
    places = np.sort(lengths[0, places] * blur << _POOL_BITS | places) & (1 << _POOL_BITS) - 1
    cuts = cut_by_budget(np.ascontiguousarray(lengths[:, places]), budgets, most, is_padded=True)
    batches = permutation(len(cuts) - 1, derive_key(key))
    sizes = np.diff(cuts)[batches]
    return places[join_ranges(cuts[batches], sizes)].astype(np.uint16), sizes
