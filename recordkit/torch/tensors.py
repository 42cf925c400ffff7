"""Fields and batches as PyTorch tensors over the same memory."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from recordkit.errors import BadValueError, UsageError
from recordkit.tensor.batch import Batch
from recordkit.tensor.dense import Tensor
from recordkit.tensor.lod import LoDTensor, first_null, is_plain
from recordkit.tensor.values.from_python import batch_from_records
from recordkit.torch.callers import is_called_from

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


class _RaggedParts(NamedTuple):
    values: Any
    offsets: torch.Tensor


class Ragged(_RaggedParts):
    """Sequence `i` is `values[offsets[i]:offsets[i + 1]]`. With several levels, `values` is a Ragged itself.

    >>> tokens = from_field(LoDTensor([5, 6, 7], [[0, 1, 1, 3]]))
    >>> tokens.cu_seqlens(), tokens.max_seqlen(), tokens.positions()
    (tensor([0, 1, 1, 3], dtype=torch.int32), 2, tensor([0, 0, 1]))
    """

    __slots__ = ()

    def __new__(cls, values: Any, offsets: Any = None) -> Ragged:
        if offsets is None:  # Trainer rebuilds every tuple from one iterable.
            values, offsets = values
        elif is_called_from("accelerate.utils.operations") and not _belong_together(values, offsets):
            raise UsageError(
                "Accelerate joins and slices each tensor of a batch by its rows, which parts a Ragged's values from "
                "its offsets. Use stream.to_loader(), which Accelerate leaves as it is."
            )
        return super().__new__(cls, values, offsets)

    def embedding_bag_inputs(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Return ids and offsets for `EmbeddingBag(include_last_offset=True)`. Only ids that it refuses are copied."""
        ids = self._rows()
        if ids.is_floating_point():
            raise UsageError(f"EmbeddingBag takes whole numbers, not {ids.dtype}. Declare the field as int64[*].")
        ids = ids if ids.dtype in (torch.int32, torch.int64) else ids.long()
        return ids, self.offsets.to(ids.dtype)

    def nested(self) -> torch.Tensor:
        """Return a jagged nested tensor over the same memory."""
        shortest = int(self.offsets.diff().min()) if len(self.offsets) > 1 else 0
        return torch.nested.nested_tensor_from_jagged(
            self._rows(), self.offsets, min_seqlen=shortest, max_seqlen=self.max_seqlen()
        )

    def to_padded(self, pad_value: float = 0, length: int | None = None) -> torch.Tensor:
        """Return a dense tensor, with each level padded to its longest sequence, or the innermost to `length`."""
        is_nested = isinstance(self.values, Ragged)
        rows = self.values.to_padded(pad_value, length) if is_nested else self.values
        present = self._present(None if is_nested else length)
        padded = rows.new_full((*present.shape, *rows.shape[1:]), pad_value)
        signed = _SIGNED.get(rows.dtype)  # PyTorch cannot assign to most unsigned types by index.
        (padded.view(signed) if signed else padded)[present] = rows.view(signed) if signed else rows
        return padded

    def mask(self, length: int | None = None) -> torch.Tensor:
        """Return a tensor of bools that is True where `to_padded()` has data."""
        if isinstance(self.values, Ragged):
            return Ragged(self.values.mask(length), self.offsets).to_padded(False)
        return self._present(length)

    def cu_seqlens(self) -> torch.Tensor:
        """Return the offsets as int32, which variable-length attention takes."""
        return self.offsets.int()

    def max_seqlen(self) -> int:
        return int(self.offsets.diff().max()) if len(self.offsets) > 1 else 0

    def segment_ids(self) -> torch.Tensor:
        """Return the number of each row's sequence."""
        return torch.repeat_interleave(self.offsets.diff(), output_size=len(self._rows()))

    def positions(self) -> torch.Tensor:
        """Return each row's position within its sequence."""
        return torch.arange(len(self._rows()), device=self.offsets.device) - self.offsets[self.segment_ids()]

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> Ragged:
        return Ragged(part.to(device=device, non_blocking=non_blocking) for part in self)

    def pin_memory(self) -> Ragged:
        return Ragged(part.pin_memory() for part in self)

    def _present(self, length: int | None) -> torch.Tensor:
        longest = self.max_seqlen()
        if length is not None and length < longest:
            raise UsageError(f"A sequence of {longest} rows does not fit length={length}. Raise or omit the length.")
        return (
            torch.arange(longest if length is None else length, device=self.offsets.device)
            < self.offsets.diff()[:, None]
        )

    def _rows(self) -> torch.Tensor:
        if isinstance(self.values, Ragged):
            raise UsageError("These are sequences of sequences, and that takes one level. Use .values, the inner one.")
        return self.values


def from_field(field: LoDTensor, name: str | None = None) -> Any:
    """Return a tensor for a dense field, a `Ragged` for a ragged one, and a list for text, bytes or JSON.

    Numbers share the field's memory, and times become int64 counts of their unit. A null is an error, which
    mentions `name`.
    """
    if not is_plain(field):
        if (row := first_null(field)) is not None:
            problem = "PyTorch has no null. Leave the field out with columns=, or use its fill_null() in stream.map()."
            raise BadValueError(name, row, problem, f"record {row} of a batch")
        if not field.type.is_number and field.type.element != "null":
            return field.tolist()
    value: Any = _tensor(field.data)
    for offsets in field.lod[::-1]:
        value = Ragged((value, _tensor(offsets)))
    return value


def collate(batch: Batch | Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return each field as `from_field` gives it. This is the `collate_fn` for a DataLoader over a Dataset."""
    if not isinstance(batch, Batch):  # A wrapper such as ConcatDataset fetches the records one by one.
        batch = batch_from_records(batch)
    return {name: from_field(field, name) for name, field in batch.items()}


def collate_own(batch: Batch) -> dict[str, Any]:
    """Do what `collate` does, more quickly, for a batch straight from a stream, whose arrays can always be shared."""
    tensors, from_numpy = {}, torch.from_numpy
    for name, field in batch.items():
        if not is_plain(field) or field.data.dtype.kind in "mM":
            value = from_field(field, name)
        else:
            value = from_numpy(field.data)
            for offsets in reversed(field.lod):
                value = tuple.__new__(Ragged, (value, from_numpy(offsets)))
        tensors[name] = value
    return tensors


def converted(value: Any) -> Any:
    """Return a batch, or whatever `map` made of it, with its fields and arrays as tensors."""
    if isinstance(value, Batch):
        return collate(value)
    if isinstance(value, LoDTensor):
        return from_field(value)
    if isinstance(value, Tensor):
        return _tensor(value.data)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufcmM":
        return _tensor(value)
    if type(value) is dict:
        return {
            key: from_field(item, key) if isinstance(item, LoDTensor) else converted(item)
            for key, item in value.items()
        }
    return type(value)(map(converted, value)) if type(value) in (list, tuple) else value


def map_tensors(function: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    """Apply a function to each tensor in a converted batch, and in any mapping, such as a tokenizer's output."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, MutableMapping):
        mapped = copy.copy(value)
        mapped.update({key: map_tensors(function, item) for key, item in value.items()})
        return mapped
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*(map_tensors(function, item) for item in value))
    return type(value)(map_tensors(function, item) for item in value) if type(value) in (list, tuple) else value


def _belong_together(values: Any, offsets: Any) -> bool:
    rows = values.offsets[1:] if isinstance(values, Ragged) and isinstance(offsets, torch.Tensor) else values
    return not isinstance(rows, torch.Tensor) or offsets[-1:].tolist() == [len(rows)]


def _tensor(array: np.ndarray) -> torch.Tensor:
    if array.dtype.kind in "mM":
        array = array.view(np.int64)
    flags = array.flags  # PyTorch has neither read-only tensors nor negative strides.
    is_shareable = flags.writeable and (flags.c_contiguous or min(array.strides) >= 0)
    return torch.from_numpy(array if is_shareable else array.copy())
