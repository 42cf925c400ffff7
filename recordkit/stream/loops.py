"""Loops of one length over a stream's epochs laid end to end. Trainers ask for that length only once."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Generator, Mapping
from typing import Any, NamedTuple

from recordkit.errors import RecordKitWarning, UsageError
from recordkit.stream.cursor import Cursor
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
        self._move_to(self._origin)

    @property
    def loop(self) -> int:
        return self._latest.loop

    def next_loop(self, function: Callable[[Any], Any] | None) -> Generator[Any, None, None]:
        """Yield the next loop's batches, after one more `map` function if there is any."""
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
                    self._note(start._replace(position=cursor.position, left=start.left - count), count)
                    yield batch
            except GeneratorExit:
                if count == 1 < start.left:
                    self._note_peek()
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
        """A stream's state counts as one whose loop is its epoch."""
        saved, cursor = state_from_json(state), self._cursor_at(self._origin.position, 1)
        cursor.load_state_dict(state)
        position = cursor.start._replace(epochs_done=0)
        rest = cursor.plan(position).steps - position.step
        if "loop" not in state:
            is_whole = position == cursor.start_of(position.epoch, position.version) or self._has_own_length
            mark = _Mark(position, position.epoch, self.steps if is_whole else min(rest, self.steps))
        else:
            loop, left, steps, is_replanned = _checked_loop(state["loop"])
            mark = _Mark(position, loop, left, is_replanned)
            if steps != self.steps or saved.batching != cursor.batching:
                version, epoch, ranges, step, _ = saved.position
                was_to_the_end = (
                    left < steps and left == cursor.planner.plan(version, epoch, ranges, saved.batching).steps - step
                )
                left = rest if was_to_the_end and not self._has_own_length else -(-left * self.steps // max(steps, 1))
                mark = mark._replace(left=min(left, self.steps), is_replanned=mark.left < steps)
        self._move_to(self._wrapped(mark))

    def _move_to(self, mark: _Mark) -> None:
        self._start = self._latest = mark
        self._was_left = False

    def _note(self, mark: _Mark, count: int) -> None:
        """Note that a loop has delivered so many batches. It counts from its second, since one may be only a peek."""
        self._latest = self._wrapped(mark)
        if count > 1 or not mark.left:
            self._start, self._peeks = self._latest, 0
            # Where a trainer's count is wrong, it leaves the loop early by mistake, and the rest must not be lost.
            self._was_left = mark.left > 0 and (self._restarts or not mark.is_replanned)
            if mark.left and not self._was_left:
                self._start = _Mark(mark.position, mark.loop + 1, self.steps)

    def _note_peek(self) -> None:
        self._peeks += 1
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


def _checked_loop(saved: Any) -> tuple[int, int, int, bool]:
    match saved:
        case {"number": int(loop), "left": int(left), "steps": int(steps), "is_replanned": bool(is_replanned)}:
            if loop >= 0 and 0 <= left <= steps:
                return loop, left, steps, is_replanned
    raise UsageError(f"This is not a loader's state, as its loop is {saved!r:.80}. Pass what state_dict() returned.")
