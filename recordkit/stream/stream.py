"""The Stream, and what can be streamed."""

from __future__ import annotations

import contextlib
import copy
import itertools
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from recordkit.arguments import count_or_none, one_of, whole_number
from recordkit.errors import CorruptionError, RecordKitError, RecordKitWarning, UsageError
from recordkit.stream.budget import budgeted_field
from recordkit.stream.line import Line, Order
from recordkit.stream.loop import NOTHING, Loop, mapped
from recordkit.stream.plan import Batching
from recordkit.stream.planner import Planner
from recordkit.stream.source import Source
from recordkit.stream.state import TOO_LONG, Position, State, state_from_json
from recordkit.tensor.schema import Schema
from recordkit.threads import fork_count

if TYPE_CHECKING:
    from recordkit.torch import StreamDataset


class Stream:
    """One rank's batches. Each `for` loop is `epochs` epochs, and goes on from where the last whole epoch ended.

    A loop left early changes nothing: the next starts that epoch again, from the loaded position if there is one.
    """

    skipped_records: int
    """How many of this rank's records `on_damage="skip"` has cost."""
    _copies: Any = None
    """Set by `to_torch`: the line to the copies of this stream in a DataLoader's workers."""

    def __init__(self, planner: Planner, batching: Batching, rank: int, epochs: int | None) -> None:
        self._planner, self._batching, self._rank, self._epochs = planner, batching, rank, epochs
        self._functions: tuple[Callable[[Any], Any], ...] = ()
        self._reported: set[tuple[str, int]] = set()
        self._skipped_before_start = 0
        self._move_to(planner.start_of(0))

    @property
    def schema(self) -> Schema:
        """That of the batches, before any `map`."""
        return self._planner.line.sources[0].schema

    @property
    def epoch(self) -> int:
        """The epoch that the next batch belongs to."""
        return self._latest[0].epoch

    def __len__(self) -> int:
        """This rank's steps in the current epoch, which every rank has as many of."""
        return self._planner.plan(self._latest[0], self._batching).steps

    def __iter__(self) -> Iterator[Any]:
        return self._loop()

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop start that epoch. A loaded position that lies in it is kept."""
        epoch = whole_number("epoch", epoch, least=0)
        self._steer_to(self._start if epoch == self._start.epoch else self._planner.start_of(epoch))

    def state_dict(self) -> dict[str, Any]:
        """Small JSON that says which batches were delivered. It is equal on all ranks at the same step."""
        if self._copies:
            self._copies.require_unused()
        position = self._latest[0]._replace(step=self._latest[1])
        checksum = self._planner.plan(position, self._batching).checksum if position.step else 0
        planner = self._planner
        return State(
            position, planner.line.order, self._batching, self._epochs, planner.fingerprint, checksum
        ).to_json()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop go on from any rank's state. If the world size or the batch settings have changed,
        the records that no rank had read are dealt anew."""
        saved = state_from_json(state)
        saved.require_line(self._planner.line.order, self._planner.fingerprint)
        position = saved.position
        if position.step:
            plan = self._planner.plan(position, saved.batching)
            if position.step >= plan.steps or plan.checksum != saved.plan_checksum:
                raise RecordKitError(
                    "This state does not fit the batches of its epoch: it was edited, or damage to the records' "
                    "lengths has come or gone. Restore the data as it was, or start a new epoch with set_epoch()."
                )
            if saved.batching != self._batching:
                position = position._replace(stretches=tuple(plan.unread(position.step)), step=0)
        is_same_loop = saved.epochs == self._epochs and position.epochs_done < (self._epochs or 0)
        self._steer_to(position if is_same_loop else position._replace(epochs_done=0))

    def map(self, fn: Callable[[Any], Any]) -> Stream:
        """A new stream, from this one's position, of `fn(batch)`. It runs on threads, and the order is kept."""
        if not callable(fn):
            raise UsageError(f"map() takes a function of one batch, not {fn!r}.")
        stream = copy.copy(self)
        stream._functions, stream._copies = (*self._functions, fn), None
        return stream

    def to_torch(self, pin_memory: bool = False) -> StreamDataset:
        """The stream as an IterableDataset whose batches are dicts of torch tensors."""
        from recordkit.torch import StreamDataset

        return StreamDataset(self, pin_memory=pin_memory)

    def __repr__(self) -> str:
        return f"Stream({dict(self.schema)}, rank {self._rank} of {self._world_size}, epoch {self.epoch})"

    @property
    def _epoch(self) -> int:
        """The epoch that the next loop starts."""
        return self._start.epoch

    @property
    def _world_size(self) -> int:
        return self._batching.world_size

    def _steer_to(self, start: Position) -> None:
        self._move_to(start)
        if self._copies:
            self._copies.send(start)

    def _move_to(self, start: Position) -> None:
        self._start = start
        self._latest = start, start.step  # an epoch's position, and the step that it has reached
        self.skipped_records = self._skipped_before_start

    def _loop(self, every: int = 1, first: int = 0) -> Iterator[Any]:
        """A loop that delivers only every so many of its steps, so that several processes can share it."""
        self._move_to(self._start)
        return self._deliver(self._start, every, first)

    def _deliver(self, position: Position, every: int, first: int) -> Iterator[Any]:
        step, taken = position.step, 0
        while True:
            forks_before = fork_count()
            stride = (number % every == first for number in itertools.count(taken)) if every > 1 else None
            loop = Loop(self._planner, self._batching, self._rank, self._epochs, stride)
            with contextlib.ExitStack() as stack:
                start = position._replace(step=step)
                steps = stack.enter_context(contextlib.closing(loop.steps(start, self._warn_of_skip)))
                if self._functions:
                    steps = stack.enter_context(
                        contextlib.closing(mapped(steps, self._functions, self._planner.threads))
                    )
                for batch, reached, step, lost in steps:
                    self.skipped_records += lost
                    if not step and self._start.epoch == position.epoch:
                        self._start = reached._replace(epochs_done=0)
                        self._skipped_before_start = self.skipped_records
                        if self._copies:
                            self._copies.send(self._start)
                    position, taken = reached, taken + 1
                    self._latest = reached, step
                    if batch is not NOTHING:
                        yield batch
                    # A forked child has none of the threads, so it starts its own from here, unless the loop is over.
                    if fork_count() != forks_before and (step or position.epochs_done or self._epochs is None):
                        break
                else:
                    return

    def _warn_of_skip(self, error: CorruptionError) -> None:
        if (error.path, error.offset) not in self._reported:
            self._reported.add((error.path, error.offset))
            warnings.warn(f"Skipping damage. {error}", RecordKitWarning, stacklevel=2)


class Blend(NamedTuple):
    """Sources, each one's whole-numbered share of the records, and how many records make an epoch."""

    sources: Sequence[Source]
    weights: tuple[int, ...]
    epoch_size: int


class Streamable(ABC):
    """A dataset, or a mix of them."""

    @abstractmethod
    def _blend(self) -> Blend: ...

    def stream(
        self,
        *,
        batch_size: int | None = None,
        max_tokens: int | None = None,
        length_of: str | None = None,
        too_long: str = "raise",
        drop_last: bool = False,
        shuffle: bool = False,
        seed: int = 0,
        window: int = 32 << 20,
        epochs: int | None = 1,
        rank: int = 0,
        world_size: int = 1,
        on_damage: str = "raise",
        threads: int | None = None,
    ) -> Stream:
        """Batches in which, over all ranks, every record comes once an epoch.

        Args:
            batch_size: The most records in a batch. This, `max_tokens` or both must be given.
            max_tokens: The most rows that a batch has in the field `length_of`. Records stay whole.
            length_of: May be left out if only one numeric field is ragged.
            too_long: For a record over `max_tokens`: "raise" before the first batch, "skip" or "truncate".
            drop_last: Drop what does not make a full batch for every rank.
            shuffle: Whether each epoch has a new order, which follows from `seed`.
            window: How many bytes of data are shuffled together. Two windows are in memory at a time.
            epochs: How many epochs one loop is. None is endless.
            rank: Which of `world_size` processes this is. All take the same number of steps.
            on_damage: "raise", or "skip" the damaged chunks, so that batches shrink and the steps stay.
            threads: How many read and decode. By default one for each core, up to eight, and more for URLs.
        """
        sources, weights, epoch_size = self._blend()
        if batch_size is None and max_tokens is None:
            raise UsageError("A stream needs the size of its batches. Give batch_size=, max_tokens= or both.")
        if max_tokens is not None:
            length_of = budgeted_field(sources[0].schema, length_of, too_long)
        elif length_of is not None or too_long != "raise":
            raise UsageError(
                "length_of and too_long belong to a token budget. Give max_tokens= too, or leave them out."
            )
        batching = Batching(
            count_or_none("batch_size", batch_size),
            count_or_none("max_tokens", max_tokens),
            length_of,
            one_of("too_long", too_long, TOO_LONG),
            bool(drop_last),
            whole_number("world_size", world_size, least=1),
        )
        if (rank := whole_number("rank", rank, least=0)) >= world_size:
            raise UsageError(f"rank={rank} is not among world_size={world_size} ranks, which count from 0.")
        if shuffle:
            for source in sources:
                source.require_seekable("shuffling")
        order = Order(bool(shuffle), whole_number("seed", seed), whole_number("window", window, 1), weights, epoch_size)
        skips_damage = one_of("on_damage", on_damage, ("raise", "skip")) == "skip"
        planner = Planner(Line(sources, order), skips_damage, count_or_none("threads", threads))
        return Stream(planner, batching, rank, count_or_none("epochs", epochs))
