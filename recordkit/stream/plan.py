"""Where each rank's batches start and end in an epoch. Saved states rely on this arithmetic."""

from __future__ import annotations

import heapq
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recordkit.formats.picking import Lost
from recordkit.kernels.checksum import crc32c
from recordkit.kernels.order import cut_by_budget
from recordkit.stream.budget import lengths_in_order, read_lengths, refuse_too_long, warn_of_unmeasured
from recordkit.stream.order import EpochOrder, Range


@dataclass(frozen=True)
class Batching:
    """The settings that decide how an epoch is cut into batches, and how those are assigned to the ranks."""

    batch_size: int | None
    max_tokens: int | None
    length_of: str | None
    too_long: str
    drop_last: bool
    world_size: int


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
        """Return the ranges that the rank's batches from that step on hold."""
        return self._as_ranges([tuple(self.cuts(rank, np.array([step, self.steps])).tolist())])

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


class BudgetPlan(Plan):
    """A batch is as many records as fit. The fullest are halved until their number divides by the world size."""

    def __init__(self, ranges: Sequence[Range], lengths: np.ndarray, budget: int, batching: Batching) -> None:
        super().__init__(ranges, batching.world_size)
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


class Planner:
    """Makes the plans of one stream's epochs when they are first needed, and keeps the latest two."""

    def __init__(self, order: EpochOrder, skips_damage: bool, threads: int | None) -> None:
        self.order, self.skips_damage, self.threads = order, skips_damage, threads
        self.unmeasured: list[Lost] = [{} for _ in order.views]
        """By view and number, the records whose lengths were damaged. The plans count them as empty."""
        self._orders = {order.version: order}
        self._lengths: dict[str, list[np.ndarray]] = {}
        self._plans: dict[tuple[Any, ...], Plan] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Planner, (self.order, self.skips_damage, self.threads)  # What grows with the data is left behind.

    def order_of(self, version: int) -> EpochOrder:
        """Return `order` as that version has it. Only a saved state asks for another than the stream's own."""
        if version not in self._orders:
            self._orders[version] = EpochOrder(self.order.views, self.order.ordering, version)
        return self._orders[version]

    def plan(self, version: int, epoch: int, ranges: tuple[Range, ...], batching: Batching) -> Plan:
        key = self.order_of(version), epoch, ranges, batching
        if (plan := self._plans.get(key)) is None:
            plan = self._make(*key)
            self._plans = dict([*list(self._plans.items())[-1:], (key, plan)])
        return plan

    def _make(self, order: EpochOrder, epoch: int, ranges: Sequence[Range], batching: Batching) -> Plan:
        if batching.max_tokens is None:
            return CountPlan(ranges, batching)
        name, views = str(batching.length_of), order.views
        if name not in self._lengths:
            self._lengths[name] = [self._read_lengths(number, name, batching) for number in range(len(views))]
        if batching.too_long == "raise":
            for view, lengths in zip(views, self._lengths[name], strict=True):
                refuse_too_long(view, lengths, name, batching.max_tokens)
        lengths = lengths_in_order(order, self._lengths[name], order.in_epoch(epoch, ranges))
        return BudgetPlan(ranges, lengths, batching.max_tokens, batching)

    def _read_lengths(self, view: int, name: str, batching: Batching) -> np.ndarray:
        lengths, damage = read_lengths(self.order.views[view], name, self.skips_damage, self.threads)
        self.unmeasured[view] |= damage
        if damage and batching.world_size > 1:
            warn_of_unmeasured(damage)
        return lengths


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
