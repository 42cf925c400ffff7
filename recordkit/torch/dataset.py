"""A stream as an IterableDataset."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Generator, Iterator, Mapping
from typing import Any

import torch

from recordkit.arguments import whole_number
from recordkit.errors import RecordKitWarning, UsageError
from recordkit.stream.state import Position
from recordkit.stream.stream import Stream, cursor_of, has_ranks, is_mapped
from recordkit.torch.callers import LIGHTNING_TRAINING, has_accelerator, is_called_from
from recordkit.torch.iterators import OwnLoop, WorkerShare
from recordkit.torch.tensors import collate_own, converted, map_tensors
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
        self._is_accelerated = False
        self._share: WorkerShare | None = None
        """In a worker, this is its part of the current loop, or of the one that a loaded state goes on with."""
        self._left: Position | None = None
        """If the latest loop has had more than a peek, and has not finished an epoch, this is where it began."""
        if not has_accelerator():
            self._warn_of_ranks()

    @property
    def skipped_records(self) -> int:
        """How many of this rank's records `on_damage="skip"` has cost, here and in workers."""
        return self._stream.skipped_records + self._link.skipped_records()

    def __len__(self) -> int:
        self._warn_of_lightning()
        if self._cursor.epochs != 1:  # A TypeError is how an iterable says that it has no length.
            raise TypeError("A loop of several epochs has no length. len(stream) is the steps in the current epoch.")
        return len(self._stream)

    def __iter__(self) -> Iterator[Any]:
        self._warn_of_ranks()
        if (worker := torch.utils.data.get_worker_info()) is None:
            return OwnLoop(self._loop(), self._cursor, self._link)
        if not (self._share and self._share.is_loaded):
            self._share = WorkerShare(copy.copy(self._stream), self._link)
        return self._share.begin(worker.id, worker.num_workers)

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop start that epoch. With DataLoader workers, call this before every loop."""
        # Accelerate calls this before every loop, and in the main process.
        self._is_accelerated = self._is_accelerated or is_called_from("accelerate.data_loader")
        if self._is_accelerated and _distributed_ranks() > 1 and self._cursor.batching.world_size > 1:
            raise UsageError(
                "Trainer and Accelerate share a dataset out among the ranks, and this stream is already one rank's "
                "share, so records would never be seen. Use stream.to_loader(), or leave out rank= and world_size=."
            )
        self._stream.set_epoch(epoch)
        self._left = None

    def state_dict(self, steps: int | None = None) -> dict[str, Any]:
        """Return the stream's state.

        DataLoader workers read ahead of the loop, so with them give `steps`: how many batches the loop has received.
        """
        if self._share:
            return self._share.state_dict()
        if steps is None or not self._link.are_in_use():
            return self._cursor.state_dict()
        return self._cursor.state_dict(self._cursor.after(whole_number("steps", steps, least=0)))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if isinstance(state, Mapping) and "worker_steps" in state:
            self._share = WorkerShare(copy.copy(self._stream), self._link, state)
        else:
            self._stream.load_state_dict(state)
        self._left = None

    def _loop(self) -> Generator[Any, None, None]:
        self._link.refuse_repeat()
        self._link.send(start := self._cursor.start)
        if self._left == start and self._cursor.planner.order.ordering.shuffle:
            warnings.warn(
                "The last loop was left before its epoch ended, so this one gives the same batches again. Call "
                "set_epoch() first, or use stream.to_loader(), in which each loop goes on from the last.",
                RecordKitWarning,
                stacklevel=3,
            )
        convert, self._left = converted if is_mapped(self._stream) else collate_own, None
        for step, batch in enumerate(self._stream):
            if step == 1:
                self._left = start
            yield map_tensors(torch.Tensor.pin_memory, convert(batch)) if self._pins else convert(batch)

    def _warn_of_ranks(self) -> None:
        if (ranks := _distributed_ranks()) > 1 and not has_ranks(self._stream) and not self._is_accelerated:
            message = (
                f"torch.distributed has {ranks} ranks but the stream has one, so every rank reads every record. Use "
                "stream.to_loader(), which finds its rank by itself. Outside Trainer and Accelerate, which share the "
                "batches out themselves, you can also give stream() the rank= and the world_size=."
            )
            warnings.warn(message, RecordKitWarning, stacklevel=3)

    def _warn_of_lightning(self) -> None:
        if not is_called_from(*LIGHTNING_TRAINING):
            return
        if is_called_from("torch.utils.data.dataloader"):
            problem = "does not save the position of a dataset inside a DataLoader, so a resume starts at epoch 0"
        elif self._cursor.epochs != 1:
            problem = "reads ahead of a loop that has no length, so a resume loses a batch"
        elif self._cursor.batching.length_of:
            problem = "takes every epoch to be as long as the first, so it would never finish a longer one"
        else:
            return
        warnings.warn(f"Lightning {problem}. Give it stream.to_loader() instead.", RecordKitWarning, stacklevel=3)


def _distributed_ranks() -> int:
    distributed = torch.distributed
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1
