"""Paddle Fluid's serialized tensors, one at a time. Bad bytes raise ValueError with the cause."""

from __future__ import annotations

import math
import struct
from typing import Any

import numpy as np

from recordkit.errors import UsageError
from recordkit.kernels.fluid import MAX_ELEMENTS, description_of
from recordkit.kernels.wire import to_varint
from recordkit.limits import MAX_NESTING
from recordkit.tensor.batch import Batch, assemble_batch
from recordkit.tensor.lod import LoDTensor, assemble, has_nulls
from recordkit.tensor.schema import Schema
from recordkit.tensor.selected_rows import SelectedRows

DTYPE_CODES: dict[int, np.dtype] = {
    **dict(enumerate(map(np.dtype, ("bool", "int16", "int32", "int64", "float16", "float32", "float64")))),
    **dict(enumerate(map(np.dtype, ("uint64", "uint8", "int8")), start=19)),
    **dict(enumerate(map(np.dtype, ("complex64", "complex128")), start=23)),
}
CODES_BY_DTYPE = {dtype: code for code, dtype in DTYPE_CODES.items()}
_MAX_RANK = 31
_VERSION = bytes(4)


def serialize(value: LoDTensor | SelectedRows) -> bytes:
    """The bytes that Fluid's `save` op writes for this value.

    >>> tensor, end = parse_lod_tensor(serialize(LoDTensor([7, 8, 9], [[0, 0, 3]])))
    >>> tensor.tolist(), end
    ([[], [7, 8, 9]], 80)
    """
    if isinstance(value, SelectedRows):
        head = [struct.pack("<Q", len(value.rows)), value.rows.tobytes(), struct.pack("<q", value.height)]
        return b"".join([_VERSION, *head, *_tensor_parts(value.value.data)])
    if not value.type.is_number or has_nulls(value):
        raise UsageError(f"Fluid's tensors hold only numbers, with no nulls, which this {value.type} tensor does not.")
    levels = [struct.pack("<Q", offsets.nbytes) + offsets.tobytes() for offsets in value.lod]
    return b"".join([_VERSION, struct.pack("<Q", len(levels)), *levels, *_tensor_parts(value.data)])


def parse_lod_tensor(data: Any, offset: int = 0) -> tuple[LoDTensor, int]:
    """A copy of the LoDTensor at `offset`, and the offset of its end."""
    parser = _TensorParser(data, offset)
    parser.version()
    if (levels := parser.number("<Q")) > MAX_NESTING:
        raise ValueError(f"a tensor claims {levels:,} LoD levels, beyond the limit of {MAX_NESTING}")
    lod = [parser.level() for _ in range(levels)]
    elements = parser.tensor()
    try:
        return LoDTensor(elements, lod), parser.offset
    except UsageError:
        raise ValueError("a tensor's LoD offsets do not match its rows") from None


def parse_selected_rows(data: Any, offset: int = 0) -> tuple[SelectedRows, int]:
    """A copy of the SelectedRows at `offset`, and the offset of its end."""
    parser = _TensorParser(data, offset)
    parser.version()
    rows = np.frombuffer(parser.take(8 * parser.number("<Q")), np.int64).copy()
    height = parser.number("<q")
    elements = parser.tensor()
    try:
        return SelectedRows(rows, elements, height), parser.offset
    except UsageError:
        raise ValueError("a sparse tensor's row ids do not match its value or its height") from None


def unstack(batch: Batch) -> Batch:
    """The tensors as they were stored, given one record of `payload="stored_tensors"`. Its length is slot0's."""
    tensors = [
        assemble(tensor.data, tensor.lod[1:]) if tensor.lod else assemble(tensor.data.reshape(()), [])
        for tensor in batch.values()
    ]
    schema = Schema({name: tensor.type for name, tensor in zip(batch, tensors, strict=True)})
    return assemble_batch(schema, tensors, len(tensors[0]) if tensors[0].data.ndim else 1)


def _tensor_parts(elements: np.ndarray) -> list[bytes]:
    if elements.dtype not in CODES_BY_DTYPE:
        raise UsageError(f"Fluid's tensors cannot hold {elements.dtype}. Cast it to a type such as int64 first.")
    # Fluid writes the code even when it is 0, and each dimension as a field of its own.
    description = b"\x08" + to_varint(CODES_BY_DTYPE[elements.dtype])
    description += b"".join(b"\x10" + to_varint(size) for size in elements.shape)
    return [_VERSION, struct.pack("<i", len(description)), description, elements.tobytes()]


class _TensorParser:
    def __init__(self, data: Any, offset: int) -> None:
        self.data, self.offset = memoryview(data), offset

    def take(self, size: int) -> memoryview:
        if not 0 <= size <= len(self.data) - self.offset:
            raise ValueError("a tensor is cut off")
        self.offset += size
        return self.data[self.offset - size : self.offset]

    def number(self, layout: str) -> int:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))[0]

    def version(self) -> None:
        if version := self.number("<I"):
            raise ValueError(f"a tensor has version {version}, and Fluid writes only version 0")

    def level(self) -> np.ndarray:
        if (size := self.number("<Q")) % 8:
            raise ValueError("a tensor's LoD level is not a whole number of offsets")
        return np.frombuffer(self.take(size), np.int64).copy()

    def tensor(self) -> np.ndarray:
        self.version()
        description = self.take(self.number("<i"))
        code, shape = description_of(description, 0, len(description))
        if code not in DTYPE_CODES:
            raise ValueError(f"a tensor has the dtype code {code}, which NumPy has no type for")
        if len(shape) > _MAX_RANK or math.prod(size or 1 for size in shape) >= MAX_ELEMENTS:
            raise ValueError("a tensor's shape is impossibly large")
        dtype = DTYPE_CODES[code]
        elements = np.frombuffer(self.take(dtype.itemsize * math.prod(shape)), np.uint8)
        return (elements != 0 if dtype.kind == "b" else elements.copy().view(dtype)).reshape(shape)
