"""Where each rank's batches start and end in an epoch. Saved states rely on this arithmetic."""

from __future__ import annotations

import heapq
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from recordkit.kernels.checksum import crc32c
from recordkit.kernels.order import cut_by_budget
from recordkit.stream.budget import skip_or_clip
from recordkit.stream.order import Range, Segment, Walk


@dataclass(frozen=True)
class Batching:
    """The settings that decide how an epoch is cut into batches, and how those are assigned to the ranks."""

    batch_size: int | None
    max_tokens: float | None
    length_of: tuple[str, ...]
    too_long: str
    drop_last: bool
    world_size: int
    by_length: bool = False


class Plan(ABC):
    """The batches of some ranges of an epoch. With the ranges laid end to end, each rank gets one contiguous part."""

    steps: int
    """How many batches every rank has."""
    checksum = 0
    """This covers what the plan took from the data, so that a saved state can tell whether that is still the same."""

    def __init__(self, ranges: Sequence[Range], world_size: int) -> None:
        self.size = sum(stop - start for start, stop in ranges)
        self._ranges, self._world_size = ranges, world_size

    @abstractmethod
    def cuts(self, rank: int, steps: np.ndarray) -> np.ndarray:
        """Return where the rank's batches of those steps start. Step number `self.steps` gives the end of its last."""

    def to_read(self, rank: int, step: int) -> list[Range]:
        """Return the ranges of the epoch that hold the rank's batches from that step on."""
        return self._as_ranges([tuple(self.cuts(rank, np.array([step, self.steps])).tolist())])

    def segments(
        self, walk: Walk, rank: int, step: int, epoch: int, later: Callable[[], list[Range]]
    ) -> Iterator[Segment]:
        """Yield the records of the rank's batches from that step on. `later` is as for `Walk.segments`."""
        return walk.segments(walk.order.in_epoch(epoch, self.to_read(rank, step)), later)

    def unread(self, step: int) -> list[Range]:
        """Return the ranges that no rank has read before that step, with all that `drop_last` leaves out."""
        read = [self.cuts(rank, np.array([0, step])).tolist() for rank in range(self._world_size)]
        ends = [*(start for start, _ in read[1:]), self.size]
        return self._as_ranges([(stop, end) for (_, stop), end in zip(read, ends, strict=True)])

    def _as_ranges(self, spans: Sequence[Range]) -> list[Range]:
        """Turn ascending spans, counted through the plan's ranges laid end to end, into ranges of the epoch."""
        found: list[Range] = []
        ranges, first, last, passed = iter(self._ranges), 0, 0, 0
        for start, stop in spans:
            while start < stop:
                while start >= passed:
                    first, last = next(ranges)
                    passed += last - first
                begin, end = last - (passed - start), last - max(passed - stop, 0)
                start += end - begin
                found.append((found.pop()[0] if found and found[-1][1] == begin else begin, end))
        return found


class CountPlan(Plan):
    """The records are shared out evenly, and a rank that is one step short halves its last batch."""

    def __init__(self, ranges: Sequence[Range], batching: Batching) -> None:
        batch_size, world_size, drop_last = batching.batch_size or 1, batching.world_size, batching.drop_last
        super().__init__(ranges, world_size)
        self._batch_size, self._drop_last = min(batch_size, self.size + 1), drop_last
        self._share, self._longer = divmod(self.size, world_size)
        self.steps = self._share // batch_size if drop_last else -(-(self._share + (self._longer > 0)) // batch_size)

    def cuts(self, rank: int, steps: np.ndarray) -> np.ndarray:
        share = self._share + (rank < self._longer)
        cuts = np.minimum(steps * self._batch_size, share)
        if not self._drop_last and self.steps > 1 and share == (self.steps - 1) * self._batch_size:
            cuts[steps == self.steps - 1] -= self._batch_size // 2
        return cuts + (rank * self._share + min(rank, self._longer))


class ListedPlan(Plan):
    """The batches have given bounds. The fullest are halved until their number divides by the world size."""

    def __init__(self, ranges: Sequence[Range], cuts: np.ndarray, batching: Batching) -> None:
        super().__init__(ranges, batching.world_size)
        self._cuts = cuts if batching.drop_last else _halve_fullest(cuts, -(len(cuts) - 1) % batching.world_size)
        self.steps = (len(self._cuts) - 1) // batching.world_size

    def cuts(self, rank: int, steps: np.ndarray) -> np.ndarray:
        return self._cuts[rank * self.steps + steps]


class BudgetPlan(ListedPlan):
    """A batch is as many records as fit. `lengths` has a row for each of the `budgets`, and is overwritten."""

    def __init__(self, ranges: Sequence[Range], lengths: np.ndarray, budgets: np.ndarray, batching: Batching) -> None:
        most = min(batching.batch_size or lengths.shape[1], lengths.shape[1])
        # Skipped records stay within the cuts, and are dropped from their batch once it is gathered.
        skipped = skip_or_clip(lengths, budgets, batching.too_long)
        lengths = np.ascontiguousarray(np.delete(lengths, skipped, axis=1)) if len(skipped) else lengths
        super().__init__(ranges, cut_by_budget(lengths, budgets, most), batching)
        self._cuts = self._cuts + (skipped - np.arange(len(skipped))).searchsorted(self._cuts)
        self.checksum = crc32c(self._cuts)


def _halve_fullest(cuts: np.ndarray, times: int) -> np.ndarray:
    """Return the cuts with `times` more. Halving a batch of one record, when no other is left, gives an empty one."""
    if not times:
        return cuts
    sizes = np.diff(cuts)
    fullest = [(-int(sizes[batch]), int(cuts[batch])) for batch in np.argsort(-sizes, kind="stable")[:times]]
    middles = []
    for _ in range(times):
        negative_size, start = heapq.heappop(fullest)
        half = (1 - negative_size) // 2
        middles.append(start + half)
        heapq.heappush(fullest, (-half, start))
        heapq.heappush(fullest, (negative_size + half, start + half))
    return np.sort(np.concatenate([cuts, middles]))
