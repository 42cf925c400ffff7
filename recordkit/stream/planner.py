"""Making the plan that a stream's settings ask for, from the lengths of its records where it needs them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from recordkit.formats.picking import Lost
from recordkit.stream.budget import (
    in_units,
    lengths_in_order,
    read_lengths,
    refuse_too_long,
    warn_of_too_long,
    warn_of_unmeasured,
)
from recordkit.stream.by_length import LengthPlan
from recordkit.stream.order import EpochOrder, Range
from recordkit.stream.plan import Batching, BudgetPlan, CountPlan, Plan


class Planner:
    """Makes the plans of one stream's epochs when they are first needed, and keeps the latest two."""

    def __init__(self, order: EpochOrder, skips_damage: bool, threads: int | None) -> None:
        self.order, self.skips_damage, self.threads = order, skips_damage, threads
        self.unmeasured: list[Lost] = [{} for _ in order.views]
        """By view and number, the records whose lengths were damaged. The plans count them as empty."""
        self._unwarned: list[Lost] = []
        self._orders = {order.version: order}
        self._lengths: dict[str, list[np.ndarray]] = {}
        self._plans: dict[tuple[Any, ...], Plan] = {}
        self._reported: set[tuple[Any, ...]] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        # What grows with the data is left behind.
        return Planner, (self.order, self.skips_damage, self.threads), {"_reported": self._reported}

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
        if not batching.length_of:
            return CountPlan(ranges, batching)
        lengths = {name: self._lengths_of(name, batching) for name in batching.length_of}
        if batching.max_tokens is not None:
            self._report_too_long(lengths, batching.max_tokens, batching.too_long)
        scaled, budgets = zip(*(in_units(each, batching.max_tokens) for each in lengths.values()), strict=True)
        # Batches by length are made from the whole epoch, so that they are the same on any world size.
        planned = [(0, order.ordering.epoch_size)] if batching.by_length else ranges
        ordered = lengths_in_order(order, scaled, order.in_epoch(epoch, planned))
        if batching.by_length:
            return LengthPlan(order, epoch, ranges, ordered, np.array(budgets), batching)
        return BudgetPlan(ranges, ordered, np.array(budgets), batching)

    def _lengths_of(self, name: str, batching: Batching) -> list[np.ndarray]:
        """Return each view's lengths in one field, which are read only once."""
        if name not in self._lengths:
            read = [read_lengths(view, name, self.skips_damage, self.threads) for view in self.order.views]
            for unmeasured, (_, damage) in zip(self.unmeasured, read, strict=True):
                unmeasured |= damage
                self._unwarned += [damage] if damage else []
            self._lengths[name] = [lengths for lengths, _ in read]
        while self._unwarned and batching.world_size > 1:  # A loader may learn of the ranks after it has measured.
            warn_of_unmeasured(self._unwarned.pop(0))
        return self._lengths[name]

    def _report_too_long(self, lengths: dict[str, list[np.ndarray]], budget: float, too_long: str) -> None:
        if (key := (*lengths, budget, too_long)) in self._reported:
            return
        if too_long == "raise":
            for name, by_view in lengths.items():
                for view, each in zip(self.order.views, by_view, strict=True):
                    refuse_too_long(view, each, name, budget)
        else:
            warn_of_too_long(self.order.views, lengths, budget, too_long)
        self._reported.add(key)
