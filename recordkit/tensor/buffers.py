"""Batches as the flat lists of arrays that the gather kernel works on."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from recordkit.kernels.gather import Buffers, FieldLayout, Gathered
from recordkit.tensor.batch import Batch, assemble_batch
from recordkit.tensor.lod import LoDTensor, assemble, nulls_of
from recordkit.tensor.schema import Schema


@functools.lru_cache(maxsize=64)
def layout_of(schema: Schema) -> list[FieldLayout]:
    return [FieldLayout(type.depth, type.levels + 1, type.dtype, type.shape) for type in schema.values()]


def buffers_of(batch: Batch) -> Buffers:
    buffers: Buffers = []
    for tensor in batch.values():
        data = np.ascontiguousarray(tensor.data).reshape(-1)
        buffers += [*tensor.lod, *nulls_of(tensor), data.view(np.int64) if data.dtype.kind in "mM" else data]
    return buffers


def batch_from_buffers(schema: Schema, buffers: Buffers, length: int) -> Batch:
    """The reverse of `buffers_of`, which also widens narrow integers."""
    tensors, at = [], 0
    for type in schema.values():
        lod, at = buffers[at : at + type.depth], at + type.depth
        (*nulls, values), at = buffers[at : at + type.levels + 2], at + type.levels + 2
        values = np.require(values, np.int64 if type.dtype.kind in "mM" else type.dtype, "A").view(type.dtype)
        data = values.reshape(lod[-1][-1] if lod else length, *type.shape)
        tensors.append(assemble(data, lod, type, nulls if any(codes is not None for codes in nulls) else None))
    return assemble_batch(schema, tensors, length)


def batches_of(schema: Schema, gathered: Sequence[Sequence[Gathered]], lengths: Sequence[int]) -> list[Batch]:
    """This runs for every batch of a stream, so it sets the slots itself rather than pay for calls."""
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
