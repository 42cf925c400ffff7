"""Batches as the flat lists of arrays that the gather kernel works on."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from recordkit.kernels.gather import Buffers, FieldLayout, Gathered
from recordkit.tensor.batch import Batch, assemble_batch
from recordkit.tensor.lod import assemble, nulls_of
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


def batch_of(schema: Schema, gathered: Sequence[Gathered], length: int) -> Batch:
    tensors = [
        assemble(data, lod, field.type, nulls)
        for field, (data, lod, nulls) in zip(schema.fields, gathered)  # noqa: B905 - once per batch
    ]
    return assemble_batch(schema, tensors, length)
