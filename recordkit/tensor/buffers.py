"""These functions convert between batches and the plain arrays that the kernels work on."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from recordkit.kernels.gather import Buffers, FieldBuffers, FieldLayout, Gathered
from recordkit.tensor.batch import Batch, assemble_batch
from recordkit.tensor.lod import LoDTensor, assemble, nulls_of
from recordkit.tensor.schema import Schema


@functools.lru_cache(maxsize=64)
def layout_of(schema: Schema) -> list[FieldLayout]:
    return [FieldLayout(type.depth, type.levels + 1, type.dtype, type.shape) for type in schema.values()]


def buffers_of(batch: Batch) -> Buffers:
    """Return a batch as a chunk to gather from. The two share their arrays."""
    return [FieldBuffers(tensor.lod, nulls_of(tensor), _flat(tensor.data)) for tensor in batch.values()]


def _flat(data: np.ndarray) -> np.ndarray:
    data = data.view(np.int64) if data.dtype.kind in "mM" else data
    if not any(data.strides) and data.size > len(data) and not any(data.flat[0].tobytes()):
        return np.broadcast_to(data.flat[0], data.size)
    return np.ascontiguousarray(data).reshape(-1)


def batch_from_buffers(schema: Schema, buffers: Buffers, length: int) -> Batch:
    """Return a whole decoded chunk as a batch, with its narrow integers widened."""
    tensors = []
    for type, (lod, nulls, values, *_) in zip(schema.values(), buffers, strict=True):
        values = np.require(values, np.int64 if type.dtype.kind in "mM" else type.dtype, "A").view(type.dtype)
        data = values.reshape(lod[-1][-1] if lod else length, *type.shape)
        tensors.append(assemble(data, lod, type, nulls if any(codes is not None for codes in nulls) else None))
    return assemble_batch(schema, tensors, length)


def batches_of(schema: Schema, gathered: Sequence[Sequence[Gathered]], lengths: Sequence[int]) -> list[Batch]:
    """Wrap gathered fields as batches. Every batch of a stream passes here, so it skips the constructors."""
    batches, new, elements = [], object.__new__, _elements_of(schema)
    for fields, length in zip(gathered, lengths, strict=True):
        batch, tensors, has_nulls = new(Batch), {}, False
        for (name, element), (data, lod, nulls) in zip(elements, fields):  # noqa: B905 - strict= doubles its cost
            tensor = tensors[name] = new(LoDTensor)
            tensor.data, tensor.lod, tensor._nulls = data, lod, nulls
            tensor._element, tensor._layout = element, None
            has_nulls = has_nulls or nulls is not None
        batch.schema, batch._tensors, batch._length, batch.seed = schema, tensors, length, None
        batches.append(assemble_batch(schema, list(tensors.values()), length) if has_nulls else batch)
    return batches


@functools.lru_cache(maxsize=64)
def _elements_of(schema: Schema) -> list[tuple[str, str | None]]:
    return [(name, None if type.is_number else type.element) for name, type in schema.items()]
