"""Loops of one length over a stream's epochs laid end to end. Trainers ask for that length only once."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Generator, Mapping
from typing import Any, NamedTuple

from recordkit.errors import RecordKitWarning, UsageError
from recordkit.stream.cursor import Cursor
from recordkit.stream.order import EpochOrder
from recordkit.stream.state import Position, state_from_json
from recordkit.stream.stream import Stream, cursor_of, share_of_loop, with_cursor


class _Mark(NamedTuple):
    """A point between two batches."""

    position: Position
    loop: int
    left: int
    """The loop has this many more batches."""
    is_replanned: bool = False
    """Whether the loop began with another length, so that a trainer's own count of its batches is wrong."""


class Loops:
    """Loop `n` is the batches from `n * steps` up to `(n + 1) * steps`. By default `steps` is that of the first epoch.

    Only an unshuffled stream without `steps` starts each loop afresh, as validation needs.
    """

    def __init__(self, stream: Stream, steps: int | None, rank: int | None, world_size: int | None) -> None:
        planner, batching = cursor_of(stream).planner, cursor_of(stream).batching
        self._stream, self._rank = stream, rank
        self._cursor = Cursor(planner, dataclasses.replace(batching, world_size=world_size or batching.world_size), 1)
        self._has_own_length, self._restarts = steps is not None, steps is None and not planner.order.ordering.shuffle
        self.steps = steps or self._cursor.plan(self._cursor.start).steps
        self.skipped_records = self._peeks = 0
        self._origin = _Mark(self._cursor.start, 0, self.steps)
        self._start = self._latest = self._origin
        """The next loop starts at the first of these, and the second lies after the latest batch."""
        self._was_left = False
        """Whether `_start` lies within a loop that has been left, so that the rest of that is to be skipped."""
        self.is_new = True
        """Whether it has neither given a batch nor been moved."""
        if self._restarts:
            _warn_of_unreached(planner.order)

    @property
    def loop(self) -> int:
        return self._latest.loop

    def next_loop(self, function: Callable[[Any], Any] | None, may_peek: bool) -> Generator[Any, None, None]:
        """Yield the next loop's batches, after one more `map` function if there is any.

        Without `may_peek`, the caller has used every batch that it takes, even if it takes only one.
        """
        if self._was_left:
            self._move_to(self._start_of(self._start.loop + 1, self._start))
        start, count = self._start, 0
        if not start.left:
            return
        # A stream that knows where it ends reads nothing beyond.
        is_in_one_epoch = start.position.step + start.left <= self._cursor.plan(start.position).steps
        cursor = self._cursor_at(start.position, 1 if is_in_one_epoch else None)
        stream = with_cursor(self._stream.map(function) if function else self._stream, cursor, self._rank)
        with contextlib.closing(share_of_loop(stream, 0, 1)) as batches:
            try:
                while count < start.left:
                    skipped, batch, count = cursor.skipped_records, next(batches), count + 1
                    self.skipped_records += cursor.skipped_records - skipped
                    mark = start._replace(position=cursor.position, left=start.left - count)
                    self._latest, self.is_new = self._wrapped(mark), False
                    if count > 1 or not mark.left or not may_peek:
                        self._commit(mark, skips_rest=self._restarts or (count > 1 and not mark.is_replanned))
                    yield batch
            except GeneratorExit:
                if may_peek and count == 1 and mark.left and self._latest is mark:
                    self._undo_peek()
                raise

    def set_epoch(self, loop: int) -> None:
        start = self._start
        if start.loop != loop or self._was_left:
            start = self._start_of(loop, start if start.loop < loop else self._origin)
        self._move_to(start)
        self._peeks = 0

    def state_dict(self, of_next_loop: bool = False) -> dict[str, Any]:
        position, loop, left, is_replanned = self._start if of_next_loop else self._latest
        own = {"number": loop, "left": left, "steps": self.steps, "is_replanned": is_replanned}
        return self._cursor.state_dict(position._replace(epochs_done=0)) | {"loop": own}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        cursor = self._cursor_at(self._origin.position, 1)
        cursor.load_state_dict(state)
        position = cursor.start._replace(epochs_done=0)
        rest_of_epoch = cursor.plan(position).steps - position.step
        if "loop" in state:
            mark = self._resumed(state, position, rest_of_epoch)
        elif self._has_own_length:  # A stream's state has no loops, so they count from there.
            mark = self._origin = _Mark(position, 0, self.steps)
        else:
            is_whole = position == cursor.start_of(position.epoch, position.version)
            mark = _Mark(position, position.epoch, self.steps if is_whole else min(rest_of_epoch, self.steps))
        self._move_to(self._wrapped(mark))

    def _resumed(self, state: Mapping[str, Any], position: Position, rest_of_epoch: int) -> _Mark:
        """Return the point of a loader's state. How much of its loop is left depends on what has changed since."""
        saved, (loop, left, steps, is_replanned) = state_from_json(state), _checked_loop(state["loop"])
        if steps == self.steps and saved.batching == self._cursor.batching:
            return _Mark(position, loop, left, is_replanned)
        version, epoch, ranges, step, _ = saved.position
        done, same_share = steps - left, -(-left * self.steps // max(steps, 1))
        if self._has_own_length:  # The run was made longer, or has more or fewer batches to a step.
            left = max(self.steps - done, same_share)
        elif done and left == self._cursor.planner.plan(version, epoch, ranges, saved.batching).steps - step:
            left = rest_of_epoch
        else:
            left = same_share
        return _Mark(position, loop, min(left, self.steps), is_replanned=done > 0)

    def _move_to(self, mark: _Mark) -> None:
        self._start = self._latest = mark
        self._was_left = self.is_new = False

    def _commit(self, mark: _Mark, skips_rest: bool) -> None:
        """Say where the next loop starts, should this one be left at that mark.

        A trainer whose own count is wrong leaves a loop by mistake, and then the rest must not be skipped.
        """
        self._start, self._was_left, self._peeks = self._latest, bool(mark.left) and skips_rest, 0
        if mark.left and not skips_rest:
            self._start = _Mark(mark.position, mark.loop + 1, self.steps)

    def _undo_peek(self) -> None:
        self._latest, self._peeks = self._start, self._peeks + 1
        if self._peeks == 2 and not self._restarts:
            warnings.warn(
                "This loader was left after one batch twice in a row. That counts as a peek, so the same batch will "
                "come again. Keep one iterator and call next() on that, or use to_loader(steps=1).",
                RecordKitWarning,
                stacklevel=2,
            )

    def _wrapped(self, mark: _Mark) -> _Mark:
        """Return the start of the next loop in place of the end of this one."""
        return mark if mark.left else self._start_of(mark.loop + 1, mark)

    def _start_of(self, loop: int, before: _Mark) -> _Mark:
        """Return the start of a loop, given a mark at or before it. No batch is read."""
        if self._restarts or not self.steps:
            return self._origin._replace(loop=loop)
        steps = before.left + (loop - before.loop - 1) * self.steps
        return _Mark(self._cursor_at(before.position, None).after(steps), loop, self.steps)

    def _cursor_at(self, position: Position, epochs: int | None) -> Cursor:
        cursor = Cursor(self._cursor.planner, self._cursor.batching, epochs)
        cursor.move_to(position._replace(epochs_done=0))
        return cursor


def _warn_of_unreached(order: EpochOrder) -> None:
    given = order.counts_before(order.ordering.epoch_size)
    if unreached := sum(max(len(view) - count, 0) for view, count in zip(order.views, given, strict=True)):
        warnings.warn(
            f"An unshuffled loader starts each loop afresh, so {unreached:,} records of this mix never come. To go on "
            "from loop to loop, pass steps= or shuffle=True.",
            RecordKitWarning,
            stacklevel=2,
        )


def _checked_loop(saved: Any) -> tuple[int, int, int, bool]:
    match saved:
        case {"number": int(loop), "left": int(left), "steps": int(steps), "is_replanned": bool(is_replanned)}:
            if loop >= 0 and 0 <= left <= steps:
                return loop, left, steps, is_replanned
    raise UsageError(f"This is not a loader's state, as its loop is {saved!r:.80}. Pass what state_dict() returned.")
