"""Fluid's records: a row of nameless LoDTensors, usually one mini-batch."""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np

from recordkit.formats.fluid_tensors import CODES_BY_DTYPE, DTYPE_CODES, parse_lod_tensor
from recordkit.formats.payloads.base import Decoder, Encoder, refusal, refuse_nulls
from recordkit.kernels.fluid import Slot, locate_tensors
from recordkit.kernels.protobuf import to_varints
from recordkit.kernels.spans import Spans, joined
from recordkit.kernels.wire import TOO_MANY_NAMES, to_varint
from recordkit.limits import MAX_FIELDS, MAX_NESTING
from recordkit.tensor.batch import Batch, columns_of
from recordkit.tensor.lod import LoDTensor, assemble
from recordkit.tensor.offsets import join_ranges, offsets_from_lengths
from recordkit.tensor.schema import Field, Schema
from recordkit.tensor.types import FieldType

_VARIES = -1
_SPARE_ROWS = 1 << 22  # empty rows cost no bytes, so a file may have only this many more of them than it has bytes
_WIDER = {"uint16": "int32", "uint32": "int64"}
_TARGET = "a Fluid tensor"


class _Located(NamedTuple):
    """One slot of many records."""

    levels: list[Spans]
    shapes: np.ndarray
    elements: Spans

    @property
    def examples(self) -> np.ndarray:
        """How many entries each tensor's outermost level has; -1 for a tensor of rank 0."""
        if self.levels:
            return self.levels[0].sizes // 8 - 1
        return self.shapes[:, 0] if self.shapes.shape[1] else np.full(len(self.shapes), -1)


class LoDTensorRecords(Decoder):
    """Splits the records into examples if `splits` and all slots always agree on their number."""

    description = "Fluid tensors"

    def __init__(self, splits: bool) -> None:
        self._may_split = self._splits = splits
        self._slots: list[Slot] | None = None
        self._shapes: list[list[int]] = []
        self._spare_rows = _SPARE_ROWS

    @property
    def schema(self) -> Schema:
        fields = {}
        for number, (slot, shape) in enumerate(zip(self._slots or [], self._shapes, strict=True)):
            first, fixed = self._ragged_dimensions(slot, shape)
            levels = slot.levels + (bool(slot.levels) and not self._splits) + fixed - first
            fields[f"slot{number}"] = FieldType.of(DTYPE_CODES[slot.code].name, levels, tuple(shape[fixed:]))
        return Schema(fields)

    def learn(self, records: Spans) -> int:
        slots = _slots_of(records[:1]) if self._slots is None else self._slots
        located = _locate(records, slots)
        shapes, spare_rows = [], self._spare_rows + int(records.sizes.sum())
        for number, (_, found, elements) in enumerate(located):
            spare_rows -= int(found[elements.sizes == 0].cumprod(axis=1).sum(dtype=float))
            if spare_rows < 0:
                raise ValueError(f"slot{number} has no elements, but a shape that is impossibly large")
            known = self._shapes[number] if self._shapes else found[0]
            shapes.append(np.where((found == known).all(axis=0), known, _VARIES).tolist())
        examples = [slot.examples for slot in located]
        self._slots, self._shapes, self._spare_rows, self.is_evident = slots, shapes, spare_rows, bool(slots)
        self._splits &= bool(slots) and all(((each == examples[0]) & (each >= 0)).all() for each in examples)
        self.regroups = self._splits and (self.regroups or bool((examples[0] != 1).any()))
        return int(examples[0].sum()) if self._splits else len(records)

    def count(self, records: Spans) -> int:
        return int(_locate(records, self._slots or [])[0].examples.sum()) if self.regroups else len(records)

    def decode(self, records: Spans, fields: Schema) -> list[LoDTensor]:
        slots = self._slots or []
        located, tensors = _locate(records, slots), []
        for name, type in fields.items():
            number = int(name.removeprefix("slot"))
            levels, shapes, elements = located[number]
            first, fixed = self._ragged_dimensions(slots[number], self._shapes[number])
            lengths = [located[number].examples] if levels and not self._splits else []
            lengths += map(_lengths_in, levels)
            lengths += [np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1)) for axis in range(first, fixed)]
            data = joined(elements).data
            data = data != 0 if type.element == "bool" else data.view(type.dtype)
            rows = int(shapes[:, :fixed].prod(axis=1).sum())
            tensors.append(assemble(data.reshape(rows, *type.shape), list(map(offsets_from_lengths, lengths))))
        return tensors

    def _ragged_dimensions(self, slot: Slot, shape: list[int]) -> tuple[int, int]:
        """The range of a slot's dimensions that become levels: up to the last whose size varies."""
        first = int(bool(self._splits or slot.levels))  # otherwise dimension 0 counts examples, or the LoD covers it
        varying = [axis + 1 for axis, size in enumerate(shape) if size == _VARIES]
        return first, max(first, *varying, int(bool(shape) and not self._may_split))


def _slots_of(record: Spans) -> list[Slot]:
    """What one record holds. Raises ValueError if that is not LoDTensors."""
    data = record.data.data[record.starts[0] : record.stops[0]]
    count, at = int.from_bytes(data[:4], "little"), 4
    slots: list[Slot] = []
    for _ in range(count):
        if len(slots) == MAX_FIELDS:
            raise ValueError(TOO_MANY_NAMES)
        tensor, at = parse_lod_tensor(data, at)
        if len(tensor.lod) + tensor.data.ndim >= MAX_NESTING:
            raise ValueError(f"a tensor is nested beyond the limit of {MAX_NESTING}")
        slots.append(Slot(CODES_BY_DTYPE[tensor.dtype], tensor.dtype.itemsize, len(tensor.lod), tensor.data.ndim))
    if at != len(data):
        raise ValueError("it does not end where its tensors do")
    return slots


def _locate(records: Spans, slots: list[Slot]) -> list[_Located]:
    table = locate_tensors(records, slots)
    if slots and len(table) < len(records):
        raise ValueError(_difference(slots, _slots_of(records[len(table) : len(table) + 1])))
    if not slots and ((records.sizes != 4).any() or joined(records).data.any()):
        raise ValueError("it has tensors, where earlier records have none")
    located, at = [], 0
    for slot in slots:
        own, at = table[:, at : at + slot.columns], at + slot.columns
        levels = [Spans(records.data, own[:, 2 * level], own[:, 2 * level + 1]) for level in range(slot.levels)]
        located.append(_Located(levels, own[:, 2 * slot.levels : -2], Spans(records.data, own[:, -2], own[:, -1])))
    return located


def _difference(slots: list[Slot], found: list[Slot]) -> str:
    for number, pair in enumerate(zip(found, slots, strict=False)):
        now, before = (f"{DTYPE_CODES[slot.code]} of rank {slot.rank} with {slot.levels} LoD levels" for slot in pair)
        if now != before:
            return f"slot{number} changes type or rank: it is {now}, but was {before}"
    return f"it has {len(found)} slots, where earlier records have {len(slots)}"


def _lengths_in(level: Spans) -> np.ndarray:
    """The sequence lengths that each record's offsets give, end to end."""
    copied = joined(level)
    return np.delete(np.diff(copied.data.view(np.int64)), copied.stops[:-1] // 8 - 1)


def _encode(batch: Batch, first_record: int) -> Spans:
    """Each record as a mini-batch of one, which Fluid's `batch` reader joins into batches of any size."""
    tensors = [part for field, tensor in columns_of(batch) for part in _tensor_parts(field, tensor)]
    return joined(Spans.repeated(struct.pack("<I", len(batch.schema)), len(batch)), *tensors)


def _tensor_parts(field: Field, tensor: LoDTensor) -> list[Spans | bytes]:
    type = field.type
    refuse_nulls(field, tensor, _TARGET)
    dtype = np.dtype(_WIDER.get(type.element, type.dtype))
    if not type.is_number or dtype not in CODES_BY_DTYPE:
        remedy = None if type.is_blob else type.replace(type.element, "int64")
        raise refusal(field, 0, f"{_TARGET} holds only numbers, and this is {type}", remedy)
    parts: list[Spans | bytes] = [struct.pack("<IQ", 0, type.levels)]
    bounds = each = np.arange(len(tensor) + 1)
    for offsets in tensor.lod:
        counts = np.diff(bounds) + 1
        own = offsets[join_ranges(bounds[:-1], counts)] - np.repeat(offsets[bounds[:-1]], counts)
        parts += [Spans.of_rows(8 * counts), Spans.of_rows(own, offsets_from_lengths(counts))]
        bounds = offsets[bounds]
    description = joined(
        b"\x08" + to_varint(CODES_BY_DTYPE[dtype]) + b"\x10",
        to_varints(np.diff(bounds), each),
        b"".join(b"\x10" + to_varint(size) for size in type.shape),
    )
    elements = Spans.of_rows(tensor.data.astype(dtype, copy=False), bounds)
    return [*parts, bytes(4), Spans.of_rows(description.sizes.astype(np.int32)), description, elements]


FLUID_ENCODER = Encoder(_encode, holds_nulls=False)
