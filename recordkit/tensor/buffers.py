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


def batch_of(schema: Schema, gathered: Sequence[Gathered], length: int) -> Batch:
    tensors = [
        assemble(data, lod, field.type, nulls)
        for field, (data, lod, nulls) in zip(schema.fields, gathered)  # noqa: B905 - once per batch
    ]
    return assemble_batch(schema, tensors, length)
