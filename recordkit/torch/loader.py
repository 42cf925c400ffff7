"""What one hands to a trainer."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import torch

from recordkit.arguments import count_or_none, whole_number
from recordkit.errors import UsageError
from recordkit.stream.loops import Loops
from recordkit.stream.stream import Stream, cursor_of, has_ranks, is_mapped
from recordkit.torch.callers import LIGHTNING_TRAINING, is_called_from, state_left_by_lightning
from recordkit.torch.tensors import collate_own, converted, map_tensors


class Loader:
    """What `stream.to_loader()` returns. Each loop over it has `len` batches, and goes on from the last.

    It is neither a DataLoader nor a Dataset, so that no trainer shards it again or reads ahead of its state.
    """

    def __init__(self, stream: Stream, device: Any = None, steps: int | None = None, group: Any = None) -> None:
        cursor = cursor_of(stream)
        if cursor.epochs != 1:
            raise UsageError(
                f"A loader goes on from epoch to epoch by itself, so leave out epochs={cursor.epochs}. "
                "to_loader(steps=) sets the length of a loop."
            )
        if group is not None and has_ranks(stream):
            raise UsageError("The stream has its rank and world_size already. Leave out those, or group=.")
        self._stream, self._steps, self._group = copy.copy(stream), count_or_none("steps", steps), group
        self._device = None if device is None else torch.device(device)
        self._ranks: tuple[int | None, int | None] = None, None
        self._made: Loops | None = None
        self.sampler = _EpochListener(self)
        # Until a batch is read, this is kept to be loaded again, since the ranks may not have started yet.
        self._loaded = (
            None if cursor.start == cursor.start_of(0, cursor.start.version) else cursor.state_dict(cursor.start)
        )

    @property
    def epoch(self) -> int:
        """The number of the loop that is under way or was left, or else of the next."""
        return self._loops().loop

    @property
    def skipped_records(self) -> int:
        """How many of this rank's records `on_damage="skip"` has cost."""
        return self._made.skipped_records if self._made else 0

    def __len__(self) -> int:
        return self._loops().steps

    def __iter__(self) -> Iterator[Any]:
        loops, device = self._loops(), self._device
        is_moved = device is not None and device.type != "cpu"
        mover, may_peek = _Mover(device) if device and is_moved else None, not is_called_from(*LIGHTNING_TRAINING)
        convert = _received if is_moved else converted if is_mapped(self._stream) else collate_own
        with contextlib.closing(loops.next_loop(mover, may_peek)) as batches:
            for batch in batches:
                self._loaded = None
                yield convert(batch)

    def __getitem__(self, _: Any) -> NoReturn:
        raise UsageError(
            "A loader takes the place of a DataLoader, so it cannot be a dataset. Iterate it, or hand it to Trainer: "
            "trainer.get_train_dataloader = lambda: loader, or trainer.get_eval_dataloader = lambda *_: loader"
        )

    def set_epoch(self, epoch: int) -> None:
        """Make loop number `epoch` the next. A loaded position that lies in it is kept."""
        loops = self._loops()
        before = loops.state_dict() if self._loaded else None
        loops.set_epoch(whole_number("epoch", epoch, least=0))
        if before and loops.state_dict() != before:
            self._loaded = None

    def state_dict(self) -> dict[str, Any]:
        """Return small JSON that says which batches were delivered. It is equal on all ranks at the same step."""
        return self._loops().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop give the rest of the saved one, on any world size. A stream's state serves too."""
        self._loops().load_state_dict(state)
        self._loaded = copy.deepcopy(dict(state))

    def __repr__(self) -> str:
        return f"Loader({dict(self._stream.schema)})"

    def _loops(self) -> Loops:
        """Return the loops of this rank, which are made anew if `torch.distributed` has started since the last call."""
        ranks, distributed = self._ranks, torch.distributed
        if not has_ranks(self._stream) and distributed.is_available() and distributed.is_initialized():
            ranks = distributed.get_rank(self._group), distributed.get_world_size(self._group)
            if ranks[0] < 0:
                raise UsageError("This process is not in group=. Give the data-parallel group that it belongs to.")
        if self._made is None or ranks != self._ranks:
            loops = Loops(self._stream, self._steps, *ranks)
            if state := self._loaded or (self._made and self._made.state_dict(of_next_loop=True)):
                loops.load_state_dict(state)
            self._made, self._ranks = loops, ranks
        return self._made


class _EpochListener:
    """Lightning tells a loader's `sampler` of each epoch. A loader that it has made or resumed late then catches up."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        loader = self._loader
        if epoch and loader._loops().is_new:
            if state := state_left_by_lightning(loader):
                loader.load_state_dict(state)
            loader.set_epoch(max(epoch, loader.epoch))


class _Mover:
    """Copies batches to a device, on the threads of `Stream.map`."""

    def __init__(self, device: torch.device) -> None:
        if device.type == "cuda" and device.index is None:  # Each thread has a current GPU of its own.
            device = torch.device("cuda", torch.cuda.current_device())
        self._device, self._copies = device, _copy_stream(device) if device.type == "cuda" else None

    def __call__(self, batch: Any) -> Any:
        batch = converted(batch)
        if self._copies is None:
            return map_tensors(lambda tensor: tensor.to(self._device), batch)
        with torch.cuda.stream(self._copies):
            moved = map_tensors(self._copy, batch)
        self._copies.synchronize()
        return moved

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        return (tensor.pin_memory() if tensor.is_cpu else tensor).to(self._device, non_blocking=True)


@functools.cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    """Return the one stream that copies to a GPU, since the allocator keeps memory apart for each."""
    return torch.cuda.Stream(device)


def _received(batch: Any) -> Any:
    """Tell CUDA's allocator who uses a batch now, so that its memory is not given to a later copy too soon."""

    def receive(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_cuda:
            tensor.record_stream(torch.cuda.current_stream(tensor.device))
        return tensor

    return map_tensors(receive, batch)
