"""A stream as an IterableDataset."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from recordkit.arguments import whole_number
from recordkit.errors import BadValueError, CorruptionError, RecordKitError, RecordKitWarning, UsageError
from recordkit.stream.stream import Stream, cursor_of, is_mapped, share_of_loop
from recordkit.torch.tensors import collate_own, converted
from recordkit.torch.workers import WorkerLink


class StreamDataset(torch.utils.data.IterableDataset[Any]):
    """What `stream.to_torch()` returns: the same stream, at the same position, whose batches are `collate`d.

    It is fastest iterated directly. Under `DataLoader(batch_size=None)` the workers take its batches in turn.
    """

    def __init__(self, stream: Stream, pin_memory: bool = False) -> None:
        if torch.utils.data.get_worker_info():  # Each would take only its turn of its own stream, at epoch 0 for ever.
            raise UsageError(
                "to_torch() shares one stream among the DataLoader's workers, so it cannot be called in one. "
                "Call it in the main process, or iterate the stream here and use recordkit.torch.collate."
            )
        self._stream, self._pins = stream, pin_memory and torch.cuda.is_available()
        if pin_memory and not self._pins:
            warnings.warn("pin_memory=True does nothing, since there is no GPU.", RecordKitWarning, stacklevel=3)
        self._cursor = cursor = cursor_of(stream)
        self._link = cursor.followers = cursor.followers if isinstance(cursor.followers, WorkerLink) else WorkerLink()
        self._warn_of_ranks()

    @property
    def skipped_records(self) -> int:
        """How many of this rank's records `on_damage="skip"` has cost, here and in workers."""
        return self._stream.skipped_records + self._link.skipped_records()

    def __len__(self) -> int:
        if self._cursor.epochs != 1:  # A TypeError is how an iterable says that it has no length.
            raise TypeError("A loop of several epochs has no length. len(stream) is the steps in the current epoch.")
        return len(self._stream)

    def __iter__(self) -> Iterator[Any]:
        self._warn_of_ranks()
        worker = torch.utils.data.get_worker_info()
        return self._loop() if worker is None else self._share_of_loop(worker.id, worker.num_workers)

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop start that epoch. With DataLoader workers, call this before every loop."""
        self._stream.set_epoch(epoch)

    def state_dict(self, steps: int | None = None) -> dict[str, Any]:
        """Return the stream's state.

        DataLoader workers read ahead of the loop, so with them give `steps`: how many batches the loop has received.
        """
        if steps is None or not self._link.are_in_use():
            return self._cursor.state_dict()
        return self._cursor.state_dict(self._cursor.after(whole_number("steps", steps, least=0)))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._stream.load_state_dict(state)

    def _loop(self) -> Iterator[Any]:
        self._link.refuse_repeat()
        self._link.send(self._cursor.start)
        is_own = not (is_mapped(self._stream) or self._pins)
        for batch in self._stream:
            yield collate_own(batch) if is_own else converted(batch, self._pins)

    def _share_of_loop(self, worker: int, workers: int) -> Iterator[Any]:
        """Yield one worker's batches. Errors wait for `next`, because a persistent worker dies of any in `iter`."""
        stream, link = copy.copy(self._stream), self._link
        cursor = cursor_of(stream)
        cursor.move_to(link.start_loop_in(worker) or cursor.start)
        start, skipped = cursor.start, cursor.skipped_records
        try:
            for batch in share_of_loop(stream, worker, workers):
                link.refuse_move_from(start)
                link.report(worker, cursor.start.epoch != start.epoch, cursor.skipped_records - skipped)
                skipped = cursor.skipped_records
                yield converted(batch, pins=False)  # Pinned memory cannot pass between processes.
        except (CorruptionError, BadValueError) as error:
            # DataLoader makes a RuntimeError of any kind that it cannot build again from a message alone.
            raise RecordKitError(str(error)) from None

    def _warn_of_ranks(self) -> None:
        distributed = torch.distributed
        ranks = distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1
        if ranks > 1 and self._cursor.batching.world_size == 1:
            message = (
                f"torch.distributed has {ranks} ranks but the stream has one, so every rank reads every record. "
                "Give stream() rank=torch.distributed.get_rank() and world_size=torch.distributed.get_world_size()."
            )
            warnings.warn(message, RecordKitWarning, stacklevel=3)
