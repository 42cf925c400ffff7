"""The cursor: the one owner of a stream's position. Nothing else moves it, saves it or restores it."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import hashlib
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from recordkit.errors import RecordKitError, UsageError
from recordkit.stream.order import EpochOrder, Range
from recordkit.stream.plan import Batching, Plan
from recordkit.stream.planner import Planner
from recordkit.stream.state import Position, State, state_from_json
from recordkit.threads import fork_count


class Epoch(NamedTuple):
    """What a loop has to do in one epoch."""

    position: Position
    """Where the loop enters the epoch."""
    plan: Plan
    steps: range
    """The steps whose batches this process makes."""
    following: Position
    """The start of the next epoch, where the loop may end."""


Stages = Callable[[EpochOrder, Iterator[Epoch]], Generator[tuple[Any, int], None, None]]
"""A function that yields the batch of each step of those epochs, with the number of records that damage has cost it."""


class Followers(Protocol):
    """Copies of a cursor in other processes, such as the workers of a DataLoader."""

    def send(self, start: Position) -> None:
        """Tell them where their next loop starts."""

    def choose(self, epoch: int) -> int:
        """Tell them of the epoch that the user has chosen, and return the one to move to."""

    def require_unused(self) -> None:
        """Raise if they have read batches of which the cursor itself does not know."""


class Cursor:
    """Knows where the next loop starts, and how far the latest one has come.

    The two differ while a loop is in mid-epoch: `start` moves on only when an epoch's last batch is delivered, so a
    loop that is left early costs nothing. Batches that are still being prepared count for neither.
    """

    def __init__(self, planner: Planner, batching: Batching, epochs: int | None) -> None:
        self.planner, self.batching, self.epochs = planner, batching, epochs
        self.followers: Followers | None = None
        self.skipped_records = self._skipped_before_start = 0
        self._whole_epoch = ((0, planner.order.ordering.epoch_size),)
        self.move_to(self.start_of(0, planner.order.version))

    @property
    def position(self) -> Position:
        """The position after the latest batch that was delivered."""
        return self._latest[0]._replace(step=self._latest[1])

    def plan(self, position: Position) -> Plan:
        return self.planner.plan(position.version, position.epoch, position.ranges, self.batching)

    def to_read(self, position: Position, rank: int) -> list[Range]:
        """Return the ranges of the epoch order that a rank reads from that position to the end of its epoch."""
        return self.planner.order.in_epoch(position.epoch, self.plan(position).to_read(rank, position.step))

    def detached(self) -> Cursor:
        """Return a cursor at the same position that moves by itself, and has no followers."""
        cursor = copy.copy(self)
        cursor.followers = None
        return cursor

    def move_to(self, start: Position) -> None:
        """Make the next loop start there."""
        self.start = start
        self._rewind()
        if self.followers:
            self.followers.send(start)

    def set_epoch(self, epoch: int) -> None:
        epoch = self.followers.choose(epoch) if self.followers else epoch
        self.move_to(self.start if epoch == self.start.epoch else self.start_of(epoch, self.start.version))

    def loop(self, stages: Stages, every: int = 1, first: int = 0) -> Generator[Any, None, None]:
        """Return the batches of the next loop. Processes can share it, by each taking one of `every` steps in turn."""
        self._rewind()
        return self._deliver(stages, self._epochs_from(self.start, every, first))

    def after(self, steps: int) -> Position:
        """Return the position that the next loop has after that many batches, without reading them."""
        position, left, epochs = self.start, steps, self._epochs_from(self.start)
        while left:
            if (epoch := next(epochs, None)) is None:
                raise UsageError(f"steps={steps} is past the end of the loop. Count from the start of the current one.")
            if left < len(epoch.steps):
                return position._replace(step=epoch.steps[left])
            position, left = epoch.following, left - len(epoch.steps)
        return position

    def state_dict(self, position: Position | None = None) -> dict[str, Any]:
        """Return the JSON for that position, or by default for the current one."""
        if position is None:
            if self.followers:
                self.followers.require_unused()
            position = self.position
        ordering, checksum = self.planner.order.ordering, self.plan(position).checksum if position.step else 0
        return State(position, ordering, self.batching, self.epochs, self._fingerprint(), checksum).to_json()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        saved = state_from_json(state)
        appends = dict.fromkeys(tuple(paths) for view in self.planner.order.views for paths in view.appends)
        saved.require_order(self.planner.order.ordering, self._fingerprint(), list(appends))
        position = saved.position
        is_begun = position.step or position.ranges != self._whole_epoch
        is_alike = dataclasses.replace(saved.batching, world_size=self.batching.world_size) == self.batching
        if is_begun and not is_alike and (saved.batching.by_length or self.batching.by_length):
            raise UsageError(
                "With by_length=True the order follows from the batch settings, so in mid-epoch only the world size "
                f"may change. This state has {saved.batching}. Use those, or start a new epoch with set_epoch()."
            )
        if position.step:
            plan = self.planner.plan(position.version, position.epoch, position.ranges, saved.batching)
            if position.step >= plan.steps or plan.checksum != saved.plan_checksum:
                raise RecordKitError(
                    "This state does not fit the batches of its epoch: it was edited, or damage to the records' "
                    "lengths has come or gone. Restore the data as it was, or start a new epoch with set_epoch()."
                )
            if saved.batching != self.batching:
                position = position._replace(ranges=tuple(plan.unread(position.step)), step=0)
        is_same_loop = saved.epochs == self.epochs and position.epochs_done < (self.epochs or 0)
        self.move_to(position if is_same_loop else position._replace(epochs_done=0))

    def _deliver(self, stages: Stages, epochs: Iterator[Epoch]) -> Generator[Any, None, None]:
        forks = None
        with contextlib.ExitStack() as running:
            for position, plan, steps, following in epochs:
                for step in steps:
                    # The stages start before the first batch, and again in a forked child, which has no threads.
                    if forks != fork_count():
                        running.close()
                        remaining = self._epochs_from(position._replace(step=step), steps.step)
                        forks, batches = fork_count(), stages(self.planner.order_of(position.version), remaining)
                        running.callback(batches.close)
                    batch, lost = next(batches)
                    self.skipped_records += lost
                    if step + 1 < plan.steps:
                        self._latest = position, step + 1
                    else:
                        self._leave(position, following)
                    yield batch
                if plan.steps - 1 not in steps:
                    self._leave(position, following)

    def _epochs_from(self, position: Position, every: int = 1, first: int = 0) -> Iterator[Epoch]:
        while True:
            plan, done = self.plan(position), position.epochs_done + 1
            if self.epochs is None and not plan.steps and position.ranges == self._whole_epoch:
                raise UsageError(
                    f"An epoch of these {position.ranges[0][1]} records has no batches, so an endless loop would hang. "
                    "Use more data, smaller batches or drop_last=False."
                )
            following = self.start_of(position.epoch + 1, position.version, 0 if done == self.epochs else done)
            yield Epoch(position, plan, range(position.step + first, plan.steps, every), following)
            if following.is_between_loops:
                return
            beyond = position.step + first - plan.steps
            position, first = following, max(beyond, beyond % every)

    def _leave(self, position: Position, following: Position) -> None:
        """Note that a loop has finished an epoch. If the cursor was moved to another epoch meanwhile, that holds."""
        if self.start.epoch == position.epoch:
            self._skipped_before_start = self.skipped_records
            self.move_to(following._replace(epochs_done=0))
        self._latest = following, 0

    def _rewind(self) -> None:
        self._latest = self.start, self.start.step  # The step is kept apart, as that is quicker to update.
        self.skipped_records = self._skipped_before_start

    def start_of(self, epoch: int, version: int, epochs_done: int = 0) -> Position:
        return Position(version, epoch, self._whole_epoch, 0, epochs_done)

    def _fingerprint(self) -> str:
        fingerprints = b"".join(view.fingerprint for view in self.planner.order.views)
        return hashlib.blake2b(fingerprints, digest_size=16).hexdigest()
