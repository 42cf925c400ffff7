"""Batches as PyTorch tensors, and streams as IterableDatasets."""

from __future__ import annotations

import copy
import pickle
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from recordkit.arguments import whole_number
from recordkit.errors import BadValueError, CorruptionError, RecordKitError, RecordKitWarning, UsageError
from recordkit.stream.state import Position
from recordkit.stream.stream import Stream
from recordkit.tensor.batch import Batch
from recordkit.tensor.lod import LoDTensor, nulls_of, record_of
from recordkit.tensor.values.from_python import batch_from_records

try:
    import torch
except ModuleNotFoundError:
    raise ModuleNotFoundError("PyTorch is not installed. Run: pip install torch", name="torch") from None

__all__ = ["Ragged", "StreamDataset", "collate", "from_field"]


class Ragged(NamedTuple):
    """Sequence `i` is `values[offsets[i]:offsets[i + 1]]`. With several levels, `values` is a Ragged itself.

    >>> tokens = from_field(LoDTensor([5, 6, 7], [[0, 1, 1, 3]]))
    >>> tokens.cu_seqlens(), tokens.max_seqlen(), tokens.positions()
    (tensor([0, 1, 1, 3], dtype=torch.int32), 2, tensor([0, 0, 1]))
    """

    values: Any
    offsets: torch.Tensor

    def embedding_bag_inputs(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The ids and offsets for `EmbeddingBag(include_last_offset=True)`. Only ids that it refuses are copied."""
        ids = self._rows()
        if ids.is_floating_point():
            raise UsageError(f"EmbeddingBag takes whole numbers, not {ids.dtype}. Declare the field as int64[*].")
        ids = ids if ids.dtype in (torch.int32, torch.int64) else ids.long()
        return ids, self.offsets.to(ids.dtype)

    def nested(self) -> torch.Tensor:
        """A jagged nested tensor over the same memory."""
        return torch.nested.nested_tensor_from_jagged(self._rows(), self.offsets)

    def cu_seqlens(self) -> torch.Tensor:
        """The offsets as int32, which variable-length attention takes."""
        return self.offsets.int()

    def max_seqlen(self) -> int:
        return int(self.offsets.diff().max()) if len(self.offsets) > 1 else 0

    def segment_ids(self) -> torch.Tensor:
        """The number of each row's sequence."""
        return torch.repeat_interleave(self.offsets.diff(), output_size=len(self._rows()))

    def positions(self) -> torch.Tensor:
        """Each row's position within its sequence."""
        return torch.arange(len(self._rows()), device=self.offsets.device) - self.offsets[self.segment_ids()]

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> Ragged:
        return Ragged(*(part.to(device=device, non_blocking=non_blocking) for part in self))

    def pin_memory(self) -> Ragged:
        return Ragged(*(part.pin_memory() for part in self))

    def _rows(self) -> torch.Tensor:
        if isinstance(self.values, Ragged):
            raise UsageError("These are sequences of sequences, and that takes one level. Use .values, the inner one.")
        return self.values


def from_field(field: LoDTensor, name: str | None = None) -> Any:
    """A tensor for a dense field, a `Ragged` for a ragged one, and a list for text, bytes or JSON.

    Numbers share the field's memory, and times become int64 counts of their unit. A null is an error, which
    mentions `name`.
    """
    if field._nulls is not None:
        _refuse_nulls(field, name)
    if field._element is not None and field.type.element != "null":
        return field.tolist()
    value: Any = _tensor(field.data)
    for offsets in field.lod[::-1]:
        value = Ragged(value, _tensor(offsets))
    return value


def collate(batch: Batch | Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Each field as `from_field` gives it. This is the `collate_fn` for a DataLoader over a Dataset."""
    if not isinstance(batch, Batch):  # a wrapper such as ConcatDataset fetches the records one by one
        batch = batch_from_records(batch)
    return {name: from_field(field, name) for name, field in batch.items()}


class StreamDataset(torch.utils.data.IterableDataset[Any]):
    """What `stream.to_torch()` returns: the same stream, at the same position, whose batches are `collate`d.

    It is fastest iterated directly. Under `DataLoader(batch_size=None)` the workers take its batches in turn.
    """

    def __init__(self, stream: Stream, pin_memory: bool = False) -> None:
        if torch.utils.data.get_worker_info():  # each would take only its turn of its own stream, at epoch 0 for ever
            raise UsageError(
                "to_torch() shares one stream among the DataLoader's workers, so it cannot be called in one. "
                "Call it in the main process, or iterate the stream here and use recordkit.torch.collate."
            )
        self._stream, self._pins = stream, pin_memory and torch.cuda.is_available()
        if pin_memory and not self._pins:
            warnings.warn("pin_memory=True does nothing, since there is no GPU.", RecordKitWarning, stacklevel=3)
        self._copies = stream._copies = stream._copies or _Copies()
        self._warn_of_ranks()

    @property
    def skipped_records(self) -> int:
        """How many of this rank's records `on_damage="skip"` has cost, here and in workers."""
        return self._stream.skipped_records + self._copies.skipped_records()

    def __len__(self) -> int:
        if self._stream._epochs != 1:  # a TypeError is how an iterable says that it has no length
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
        """The stream's state. DataLoader workers read ahead of the loop, so with them give `steps`: how many
        batches the loop has received."""
        if steps is None or not self._copies.are_in_use():
            return self._stream.state_dict()
        stream = copy.copy(self._stream)
        stream._copies = None
        stream._move_to(_after(stream, whole_number("steps", steps, least=0)))
        return stream.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._stream.load_state_dict(state)

    def _loop(self) -> Iterator[Any]:
        stream = self._stream
        self._copies.refuse_repeat()
        self._copies.send(stream._start)
        for batch in stream:
            yield _converted(batch, self._pins) if stream._functions or self._pins else _collate_own(batch)

    def _share_of_loop(self, worker: int, workers: int) -> Iterator[Any]:
        """A generator, since DataLoader passes on an error from `next`, but a persistent worker dies of any other."""
        stream, copies = copy.copy(self._stream), self._copies
        stream._copies = None  # this copy's progress is its own
        stream._move_to(copies.start_loop_in(worker) or stream._start)
        start, skipped = stream._start, stream.skipped_records
        try:
            for batch in stream._loop(every=workers, first=worker):
                copies.refuse_move_from(start)
                copies.report(worker, stream._epoch != start.epoch, stream.skipped_records - skipped)
                skipped = stream.skipped_records
                yield _converted(batch, pins=False)  # pinned memory cannot pass between processes
        except (CorruptionError, BadValueError) as error:
            # DataLoader makes a RuntimeError of any kind that it cannot build again from a message alone.
            raise RecordKitError(str(error)) from None

    def _warn_of_ranks(self) -> None:
        distributed = torch.distributed
        ranks = distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1
        if ranks > 1 and self._stream._world_size == 1:
            message = (
                f"torch.distributed has {ranks} ranks but the stream has one, so every rank reads every record. "
                "Give stream() rank=torch.distributed.get_rank() and world_size=torch.distributed.get_world_size()."
            )
            warnings.warn(message, RecordKitWarning, stacklevel=3)


class _Copies:
    """Shared memory between a stream and its copies in DataLoader workers.

    Each position that is sent has a number. The workers note under which number they have read, and under which
    they have finished an epoch. They cannot move the stream on themselves, not knowing what the loop has received.
    """

    _SENT, _SIZE, _USED, _BEGUN, _FINISHED, _SKIPPED = range(6)
    _WORDS, _POSITION_BYTES = 1024, 256 << 10

    def __init__(self) -> None:
        self._memory = torch.zeros(8 * self._WORDS + self._POSITION_BYTES, dtype=torch.uint8, device="cpu")
        self._number = 1
        self._map()
        self._words[self._SENT] = 1

    def __getstate__(self) -> tuple[Any, ...]:
        return self._memory, self._number

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._memory, self._number = state
        self._map()

    def send(self, start: Position) -> None:
        if torch.utils.data.get_worker_info():
            raise UsageError("A DataLoader worker holds only a copy of the stream. Move it from the main process.")
        message = pickle.dumps(start)
        self._position[: len(message)] = np.frombuffer(message, np.uint8)
        self._words[self._SIZE] = len(message)
        self._words[self._SENT] = self._number = self._number + 1

    def start_loop_in(self, worker: int) -> Position | None:
        """Where to start, if the stream has moved since this worker's copy was made."""
        self._reading = self._words[self._USED] = self._words[self._SENT]
        if worker == 0:  # only one checks, because another may finish this very loop before the rest have begun it
            self.refuse_repeat()
            self._words[self._BEGUN] = self._reading
        return None if self._reading == self._number else self._sent()

    def refuse_move_from(self, start: Position) -> None:
        """Workers begin at different moments, so some might follow the move and others not."""
        if self._reading != self._words[self._SENT] and self._sent() != start:
            raise RecordKitError(
                "The stream was moved after DataLoader workers had begun this loop. "
                "Call set_epoch() and load_state_dict() before iter(loader)."
            )

    def report(self, worker: int, has_finished_epoch: bool, skipped: int) -> None:
        if has_finished_epoch:
            self._words[self._FINISHED] = self._reading
        if skipped:
            self._words[self._SKIPPED + worker] += skipped

    def skipped_records(self) -> int:
        return int(self._words[self._SKIPPED :].sum())

    def are_in_use(self) -> bool:
        return self._words[self._USED] == self._words[self._SENT]

    def require_unused(self) -> None:
        if self.are_in_use():
            raise RecordKitError(
                "DataLoader workers read from copies of this stream, so its own state is stale. Call "
                "state_dict(steps=N) on the dataset from to_torch(), where the loop has received N batches."
            )

    def refuse_repeat(self) -> None:
        if self._words[self._BEGUN] == self._words[self._FINISHED] == self._words[self._SENT]:
            raise RecordKitError(
                "DataLoader workers have read this epoch already, and only moved their own copies of the stream. "
                "Call set_epoch(epoch) before every loop, or iterate to_torch() with no workers."
            )

    def _sent(self) -> Position:
        return pickle.loads(self._position[: self._words[self._SIZE]].tobytes())

    def _map(self) -> None:
        memory = self._memory.share_memory_().numpy()
        self._words, self._position = memory[: 8 * self._WORDS].view(np.int64), memory[8 * self._WORDS :]


def _after(stream: Stream, steps: int) -> Position:
    """Where the stream's next loop is after that many batches."""
    position, left = stream._start, steps
    while left >= (rest := stream._planner.plan(position, stream._batching).steps - position.step) and left:
        left, done = left - rest, position.epochs_done + 1
        if left and (done == stream._epochs or not (rest or stream._epochs)):
            raise UsageError(f"steps={steps} is past the end of the loop. Count from the start of the current one.")
        position = stream._planner.start_of(position.epoch + 1, 0 if done == stream._epochs else done)
    return position._replace(step=position.step + left)


def _collate_own(batch: Batch) -> dict[str, Any]:
    """`collate` for a batch straight from a stream, whose arrays can always be shared."""
    tensors, from_numpy = {}, torch.from_numpy
    for name, field in batch._tensors.items():
        if field._nulls or field._element or field.data.dtype.kind in "mM":
            value = from_field(field, name)
        else:
            value = from_numpy(field.data)
            for offsets in reversed(field.lod):
                value = tuple.__new__(Ragged, (value, from_numpy(offsets)))
        tensors[name] = value
    return tensors


def _converted(value: Any, pins: bool) -> Any:
    """A batch, or whatever `map` made of it, with its fields and arrays as tensors."""
    if isinstance(value, Batch):
        value = collate(value)
        if not pins:
            return value
    elif isinstance(value, LoDTensor):
        value = from_field(value)
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biufcmM":
        value = _tensor(value)
    if isinstance(value, torch.Tensor | Ragged):
        return value.pin_memory() if pins else value
    if type(value) is dict:
        return {
            key: _converted(from_field(item, key) if isinstance(item, LoDTensor) else item, pins)
            for key, item in value.items()
        }
    return type(value)(_converted(item, pins) for item in value) if type(value) in (list, tuple) else value


def _tensor(array: np.ndarray) -> torch.Tensor:
    if array.dtype.kind in "mM":
        array = array.view(np.int64)
    flags = array.flags  # torch has neither read-only tensors nor negative strides
    is_shareable = flags.writeable and (flags.c_contiguous or min(array.strides) >= 0)
    return torch.from_numpy(array if is_shareable else array.copy())


def _refuse_nulls(field: LoDTensor, name: str | None) -> None:
    for level, codes in enumerate(nulls_of(field)):
        if codes is not None and codes.any():
            row = record_of(field, level, int(np.flatnonzero(codes)[0]))
            problem = "PyTorch has no null. Leave the field out with columns=, or fill it in with stream.map()."
            raise BadValueError(name, row, problem, f"record {row} of a batch")
