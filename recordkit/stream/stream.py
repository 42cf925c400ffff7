"""The Stream, which joins the stages to a cursor."""

from __future__ import annotations

import contextlib
import copy
import functools
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from recordkit.arguments import Unset, whole_number
from recordkit.errors import CorruptionError, RecordKitWarning, UsageError
from recordkit.stream.batching import BatchReferences, batched
from recordkit.stream.budget import within_budget
from recordkit.stream.by_length import pools_span_windows
from recordkit.stream.cursor import Cursor, Epoch
from recordkit.stream.gathering import gathered
from recordkit.stream.order import EpochOrder, Walk
from recordkit.tensor.batch import origin_of
from recordkit.tensor.origin import listing
from recordkit.tensor.schema import Schema
from recordkit.threads import ordered_map

if TYPE_CHECKING:
    from recordkit.torch import Loader, StreamDataset


class Stream:
    """One rank's batches. Each `for` loop is `epochs` epochs, and goes on from where the last whole epoch ended.

    A loop left early changes nothing: the next starts that epoch again, from the loaded position if there is one.
    """

    def __init__(self, cursor: Cursor, rank: int, functions: Sequence[Callable[[Any], Any]] = ()) -> None:
        self._cursor, self._rank, self._functions = cursor, rank, functions
        self._reported: set[tuple[str, int]] = set()

    @property
    def schema(self) -> Schema:
        """The schema of the batches, before any `map`."""
        return self._cursor.planner.order.views[0].schema

    @property
    def epoch(self) -> int:
        """The epoch that the next batch belongs to."""
        return self._cursor.position.epoch

    @property
    def skipped_records(self) -> int:
        """How many of this rank's records `on_damage="skip"` has cost."""
        return self._cursor.skipped_records

    @skipped_records.setter
    def skipped_records(self, count: int) -> None:
        self._cursor.skipped_records = count

    def __len__(self) -> int:
        """Return the number of steps in the current epoch, which is the same on every rank."""
        return self._cursor.plan(self._cursor.position).steps

    def __iter__(self) -> Iterator[Any]:
        return self._cursor.loop(self._stages)

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop start that epoch. A loaded position that lies in it is kept."""
        self._cursor.set_epoch(whole_number("epoch", epoch, least=0))

    def state_dict(self) -> dict[str, Any]:
        """Return small JSON that says which batches were delivered. It is equal on all ranks at the same step."""
        return self._cursor.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop go on from any rank's state.

        If the world size or the batch settings have changed, the records that no rank had read are assigned anew.
        """
        self._cursor.load_state_dict(state)

    def map(self, fn: Callable[[Any], Any]) -> Stream:
        """Return a new stream of `fn(batch)`, from this one's position. It runs on threads, and the order is kept."""
        if not callable(fn):
            raise UsageError(f"map() takes a function of one batch, not {fn!r}.")
        stream = copy.copy(self)
        stream._functions = (*self._functions, fn)
        return stream

    def to_torch(self, pin_memory: bool = False) -> StreamDataset:
        """Return the stream as an IterableDataset whose batches are dicts of torch tensors."""
        from recordkit.torch import StreamDataset

        return StreamDataset(self, pin_memory=pin_memory)

    def to_loader(self, device: Any = None, steps: int | None = None, group: Any = None) -> Loader:
        """Return what to hand to a trainer: `to_torch()`'s batches, in loops of one length that follow one another.

        Args:
            device: Where the tensors go. They are pinned and copied ahead, on a thread.
            steps: The batches in a loop. By default those of the first epoch.
            group: The process group whose ranks share the data, if the stream was given none. By default all.
        """
        from recordkit.torch import Loader

        return Loader(self, device, steps, group)

    def __copy__(self) -> Stream:
        return with_cursor(self, self._cursor.detached())

    def __repr__(self) -> str:
        world_size = self._cursor.batching.world_size
        return f"Stream({dict(self.schema)}, rank {self._rank} of {world_size}, epoch {self.epoch})"

    def _stages(self, order: EpochOrder, epochs: Iterator[Epoch]) -> Generator[tuple[Any, int], None, None]:
        """Make the batches of those epochs: order, batching, gathering and `map`, each a little ahead of the next."""
        planner, batching, trim = self._cursor.planner, self._cursor.batching, None
        if batching.too_long != "raise":
            trim = functools.partial(within_budget, batching.length_of, batching.max_tokens or 0, batching.too_long)
        on_skip = self._warn_of_skip if planner.skips_damage else None
        batches = gathered(self._ordered_and_batched(order, epochs), order, planner, on_skip, trim)
        with contextlib.closing(batches):
            yield from ordered_map(self._apply, batches, planner.threads) if self._functions else batches

    def _ordered_and_batched(self, order: EpochOrder, epochs: Iterator[Epoch]) -> Iterator[BatchReferences]:
        walk, to_read = None, functools.partial(self._cursor.to_read, rank=self._rank)
        may_hold = not (self._cursor.batching.by_length and pools_span_windows(order))
        for epoch in epochs:
            walk = walk or Walk(order, epoch.steps.step, may_hold)
            later = list if epoch.following.is_between_loops else functools.partial(to_read, epoch.following)
            segments = epoch.plan.segments(walk, self._rank, epoch.position.step, epoch.position.epoch, later)
            yield from batched(segments, epoch, self._rank, order.ordering.seed)

    def _apply(self, step: tuple[Any, int]) -> tuple[Any, int]:
        value, lost = step
        try:
            for function in self._functions:
                value = function(value)
        except Exception as error:
            # The exception keeps its type and its message, as its handlers may go by those.
            if origin := origin_of(step[0]):
                note = f"This arose in stream.map(), on the batch of {listing(origin)}."
                vars(error).setdefault("__notes__", []).append(note)  # Python 3.10 has no add_note().
            raise
        return value, lost

    def _warn_of_skip(self, error: CorruptionError) -> None:
        if (error.path, error.offset) not in self._reported:
            self._reported.add((error.path, error.offset))
            warnings.warn(f"Skipping damage. {error}", RecordKitWarning, stacklevel=2)


def cursor_of(stream: Stream) -> Cursor:
    return stream._cursor


def has_ranks(stream: Stream) -> bool:
    """Return whether the user gave the stream a `rank` or a `world_size`."""
    return not isinstance(stream._rank, Unset)


def with_cursor(stream: Stream, cursor: Cursor, rank: int | None = None) -> Stream:
    """Return a stream with the same functions, at another position and perhaps of another rank."""
    other = Stream(cursor, stream._rank if rank is None else rank, stream._functions)
    other._reported = stream._reported
    return other


def is_mapped(stream: Stream) -> bool:
    return bool(stream._functions)


def batch_sizes_of(stream: Stream) -> set[int]:
    """Return the sizes that the stream's plan gives the batches of its current epoch."""
    plan = stream._cursor.plan(stream._cursor.start)
    return set(np.diff(plan.cuts(stream._rank, np.arange(plan.steps + 1))).tolist())


def share_of_loop(stream: Stream, first: int, workers: int) -> Generator[Any, None, None]:
    """Return the batches of the next loop, from `first` on, that fall to one of several processes in turn."""
    return stream._cursor.loop(stream._stages, workers, first)
