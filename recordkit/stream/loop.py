"""One rank's batches from a position on, each with the position that delivering it leads to."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import numpy as np

from recordkit.errors import CorruptionError, UsageError
from recordkit.kernels.order import derive_key, random_words
from recordkit.stream.budget import within_budget
from recordkit.stream.feed import Feed
from recordkit.stream.line import Stretch
from recordkit.stream.plan import Batching, Plan
from recordkit.stream.planner import Planner
from recordkit.stream.source import pool_for
from recordkit.stream.state import Position
from recordkit.threads import ThreadPool, usable_cores

Step = tuple[Any, Position, int, int]
"""A batch; the epoch's position and the step in it that come after that batch; and the records lost from it."""
NOTHING = object()
"""Stands for the batch of a step that moves the position and delivers nothing."""

_STEPS_AT_ONCE = 4096
_MOST_GATHERERS = 4  # more would only wait for the GIL


class Loop:
    """Runs up to the end of `epochs`. With a `stride`, only the steps for which it yields True are gathered."""

    def __init__(
        self, planner: Planner, batching: Batching, rank: int, epochs: int | None, stride: Iterator[bool] | None
    ) -> None:
        self._planner, self._batching, self._rank, self._epochs, self._stride = planner, batching, rank, epochs, stride

    def steps(self, position: Position, on_skip: Callable[[CorruptionError], None]) -> Generator[Step, None, None]:
        planner = self._planner
        skip = on_skip if planner.skips_damage else None
        with (
            pool_for(planner.line.sources, planner.threads) as loaders,
            ThreadPool(min(loaders.threads, usable_cores(), _MOST_GATHERERS)) as gatherers,
            contextlib.closing(Feed(planner.line, loaders, gatherers, skip)) as feed,
        ):
            while True:
                is_last = position.epochs_done + 1 == self._epochs
                following = planner.start_of(position.epoch + 1, 0 if is_last else position.epochs_done + 1)
                feed.follow(self._to_read(position), list if is_last else functools.partial(self._to_read, following))
                yield from self._epoch(feed, position, following)
                if is_last:
                    return
                position = following

    def _to_read(self, position: Position) -> list[Stretch]:
        plan = self._planner.plan(position, self._batching)
        return self._planner.on_line(position.epoch, plan.to_read(self._rank, position.step))

    def _epoch(self, feed: Feed, position: Position, following: Position) -> Iterator[Step]:
        plan, batching = self._planner.plan(position, self._batching), self._batching
        if position.step == plan.steps:
            self._refuse_endless_nothing(plan)
            yield NOTHING, following, 0, 0
        key = derive_key(self._planner.line.order.seed, position.epoch, self._rank, plan.size)
        budget = batching.max_tokens if batching.too_long != "raise" else None
        for first in range(position.step, plan.steps, _STEPS_AT_ONCE):
            steps = np.arange(first, min(first + _STEPS_AT_ONCE, plan.steps) + 1)
            cuts = plan.cuts(self._rank, steps)
            batches = feed.batches(cuts) if self._stride is None else _strided(feed, cuts, self._stride)
            seeds = (random_words(key, len(steps) - 1, first) >> np.uint64(32)).tolist()
            for batch, step, size, seed in zip(batches, steps[1:].tolist(), np.diff(cuts).tolist(), seeds, strict=True):
                lost = 0
                if batch is not NOTHING:
                    lost = size - batch._length
                    if budget is not None:
                        batch = within_budget(batch, str(batching.length_of), budget, batching.too_long)
                    batch.seed = seed
                yield (batch, position, step, lost) if step < plan.steps else (batch, following, 0, lost)

    def _refuse_endless_nothing(self, plan: Plan) -> None:
        if self._epochs is None and plan.size == self._planner.line.order.epoch_size:
            raise UsageError(
                f"An epoch of these {plan.size} records has no batches, so an endless loop would hang. "
                "Use more data, smaller batches or drop_last=False."
            )


def mapped(
    steps: Iterator[Step], functions: Sequence[Callable[[Any], Any]], threads: int | None
) -> Generator[Step, None, None]:
    """The same steps in the same order, with the functions applied to their batches on threads."""

    def apply(step: Step) -> Step:
        value = step[0]
        for function in functions if value is not NOTHING else ():
            value = function(value)
        return value, *step[1:]

    with ThreadPool(threads) as workers:
        yield from workers.ordered(apply, steps)


def _strided(feed: Feed, cuts: np.ndarray, stride: Iterator[bool]) -> Iterator[Any]:
    for step in range(len(cuts) - 1):
        if next(stride):
            yield from feed.batches(cuts[step : step + 2])
        else:
            feed.pass_over(int(cuts[step + 1] - cuts[step]))
            yield NOTHING
