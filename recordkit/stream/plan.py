"""An epoch's unread stretches, cut into batches and dealt to the ranks. Saved states rely on this arithmetic."""

from __future__ import annotations

import heapq
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recordkit.kernels.checksum import crc32c
from recordkit.kernels.order import cut_by_budget
from recordkit.stream.line import Stretch


@dataclass(frozen=True)
class Batching:
    """All that decides how a line is cut and dealt."""

    batch_size: int | None
    max_tokens: int | None
    length_of: str | None
    too_long: str
    drop_last: bool
    world_size: int


class Plan(ABC):
    """Each rank has `steps` batches, side by side in the stretches laid end to end."""

    steps: int
    checksum = 0
    """Of what the plan took from the data, if anything, so that a state can tell whether that is still the same."""

    def __init__(self, stretches: Sequence[Stretch], world_size: int) -> None:
        self.size = sum(stop - start for start, stop in stretches)
        self._stretches, self._world_size = stretches, world_size

    @abstractmethod
    def cuts(self, rank: int, steps: np.ndarray) -> np.ndarray:
        """Where the rank's batches of those steps start. Step number `self.steps` gives the end of its last."""

    def to_read(self, rank: int, step: int) -> list[Stretch]:
        """What the rank's batches from that step on hold."""
        return self._on_line([tuple(self.cuts(rank, np.array([step, self.steps])).tolist())])

    def unread(self, step: int) -> list[Stretch]:
        """What no rank has read before that step, with all that `drop_last` leaves out."""
        read = [self.cuts(rank, np.array([0, step])).tolist() for rank in range(self._world_size)]
        ends = [*(start for start, _ in read[1:]), self.size]
        return self._on_line([(stop, end) for (_, stop), end in zip(read, ends, strict=True)])

    def _on_line(self, spans: Sequence[Stretch]) -> list[Stretch]:
        """Ascending spans of the stretches laid end to end, as stretches of the line."""
        found: list[Stretch] = []
        stretches, first, last, passed = iter(self._stretches), 0, 0, 0
        for start, stop in spans:
            while start < stop:
                while start >= passed:
                    first, last = next(stretches)
                    passed += last - first
                begin, end = last - (passed - start), last - max(passed - stop, 0)
                start += end - begin
                found.append((found.pop()[0] if found and found[-1][1] == begin else begin, end))
        return found


class CountPlan(Plan):
    """Records shared out evenly. A rank that is one step short halves its last batch."""

    def __init__(self, stretches: Sequence[Stretch], batching: Batching) -> None:
        batch_size, world_size, drop_last = batching.batch_size or 1, batching.world_size, batching.drop_last
        super().__init__(stretches, world_size)
        self._batch_size, self._drop_last = min(batch_size, self.size + 1), drop_last
        self._share, self._longer = divmod(self.size, world_size)
        self.steps = self._share // batch_size if drop_last else -(-(self._share + (self._longer > 0)) // batch_size)

    def cuts(self, rank: int, steps: np.ndarray) -> np.ndarray:
        share = self._share + (rank < self._longer)
        cuts = np.minimum(steps * self._batch_size, share)
        if not self._drop_last and self.steps > 1 and share == (self.steps - 1) * self._batch_size:
            cuts[steps == self.steps - 1] -= self._batch_size // 2
        return cuts + (rank * self._share + min(rank, self._longer))


class BudgetPlan(Plan):
    """As many records as fit, the fullest batches halved until their number divides by the world size."""

    def __init__(self, stretches: Sequence[Stretch], lengths: np.ndarray, budget: int, batching: Batching) -> None:
        super().__init__(stretches, batching.world_size)
        # Skipped records stay within the cuts, and are dropped from their batch once it is gathered.
        skipped = np.flatnonzero(lengths > budget) if batching.too_long == "skip" else np.empty(0, np.int64)
        lengths = np.delete(lengths, skipped) if len(skipped) else lengths
        most = min(batching.batch_size or self.size, self.size)
        budget = min(budget, 1 << 62)
        cuts = cut_by_budget(np.minimum(lengths, min(budget, np.iinfo(np.int32).max)), budget, most)
        if not batching.drop_last:
            cuts = _halve_fullest(cuts, -(len(cuts) - 1) % batching.world_size)
        self.steps = (len(cuts) - 1) // batching.world_size
        self._cuts = cuts + (skipped - np.arange(len(skipped))).searchsorted(cuts)
        self.checksum = crc32c(self._cuts)

    def cuts(self, rank: int, steps: np.ndarray) -> np.ndarray:
        return self._cuts[rank * self.steps + steps]


def _halve_fullest(cuts: np.ndarray, times: int) -> np.ndarray:
    """Halving a batch of one record, when no other is left, gives an empty batch."""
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
