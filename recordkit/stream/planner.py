"""The plans of one stream's epochs, made when first needed."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from recordkit.stream.budget import lengths_along, read_lengths, refuse_too_long
from recordkit.stream.line import Line, Stretch
from recordkit.stream.plan import Batching, BudgetPlan, CountPlan, Plan
from recordkit.stream.state import Position


class Planner:
    def __init__(self, line: Line, skips_damage: bool, threads: int | None) -> None:
        self.line, self.skips_damage, self.threads = line, skips_damage, threads
        self._lengths: dict[str, list[np.ndarray]] = {}
        self._plans: dict[tuple[Any, ...], Plan] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Planner, (self.line, self.skips_damage, self.threads)  # without what grows with the data

    @property
    def fingerprint(self) -> str:
        return hashlib.blake2b(b"".join(source.fingerprint for source in self.line.sources), digest_size=16).hexdigest()

    def start_of(self, epoch: int, epochs_done: int = 0) -> Position:
        return Position(epoch, ((0, self.line.order.epoch_size),), 0, epochs_done)

    def on_line(self, epoch: int, stretches: Sequence[Stretch]) -> list[Stretch]:
        origin = epoch * self.line.order.epoch_size
        return [(origin + start, origin + stop) for start, stop in stretches]

    def plan(self, position: Position, batching: Batching) -> Plan:
        key = position.epoch, position.stretches, batching
        if (plan := self._plans.get(key)) is None:
            plan = self._make(position, batching)
            self._plans = dict([*list(self._plans.items())[-1:], (key, plan)])  # this epoch's and the next's
        return plan

    def _make(self, position: Position, batching: Batching) -> Plan:
        if batching.max_tokens is None:
            return CountPlan(position.stretches, batching)
        name = str(batching.length_of)
        if name not in self._lengths:
            self._lengths[name] = [read_lengths(s, name, self.skips_damage, self.threads) for s in self.line.sources]
        for source, lengths in zip(self.line.sources, self._lengths[name], strict=True):
            refuse_too_long(source, lengths, batching)
        lengths = lengths_along(self.line, self._lengths[name], self.on_line(position.epoch, position.stretches))
        return BudgetPlan(position.stretches, lengths, batching.max_tokens, batching)
