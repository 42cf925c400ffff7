"""A batch as the buffers of its chunks."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from recordkit.formats.codecs import CODECS, compress
from recordkit.kernels.pack import Strand, pack_chunk
from recordkit.kernels.unpack import LENGTHS, NULLS, VALUES
from recordkit.tensor.batch import Batch
from recordkit.tensor.lod import LoDTensor, nulls_of
from recordkit.tensor.offsets import row_offsets

PAGE_BYTES = 16 << 10
"""A page aims to hold this much. Smaller ones compress worse, and larger ones take longer to read for one record."""


def strands_of(batch: Batch, columns: Sequence[int], cuts: Sequence[int]) -> list[Strand]:
    """Lay out a batch whose fields are those columns, with a chunk between each two cuts.

    Python then takes a step for each field, and only the kernel takes one for each field of each chunk.
    """
    tensors = zip(columns, batch.values(), strict=True)
    return [strand for column, tensor in tensors for strand in _strands(column, tensor, cuts)]


def encode_chunk(strands: Sequence[Strand], chunk: int, codec: str) -> tuple[bytes, list[Any]]:
    """Return the table and the stored pages of one of the chunks."""
    return pack_chunk(strands, chunk, CODECS.index(codec), functools.partial(compress, codec), PAGE_BYTES)


def _strands(column: int, tensor: LoDTensor, cuts: Sequence[int]) -> Iterator[Strand]:
    bounds = [cuts]
    for level, offsets in enumerate(tensor.lod):
        yield Strand(column, LENGTHS, level, offsets[1:] - offsets[:-1], bounds[-1])
        bounds.append(offsets.take(bounds[-1]).tolist())
    for level, codes in enumerate(nulls_of(tensor)):
        if codes is not None:
            yield Strand(column, NULLS, level, np.ascontiguousarray(codes), bounds[level])
    data, rows = np.ascontiguousarray(tensor.data), bounds[-1]
    records = np.ascontiguousarray(row_offsets(tensor.lod)) if tensor.lod else 1
    if data.ndim > 1:
        width = math.prod(data.shape[1:])
        data, rows, records = data.reshape(-1), [row * width for row in rows], records * width
    data = data if data.flags.aligned else data.copy()
    yield Strand(column, VALUES, 0, data.view(np.int64) if data.dtype.kind in "mM" else data, rows, records)
