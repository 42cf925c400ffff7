"""A batch as the buffers of one chunk."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from recordkit.formats.codecs import CODECS, compress
from recordkit.kernels.checksum import crc32c
from recordkit.kernels.unpack import ENTRY, LENGTHS, NARROW_TYPES, NULLS, VALUES
from recordkit.tensor.batch import Batch
from recordkit.tensor.lod import LoDTensor, nulls_of

_RANGES = [(number, dtype, np.iinfo(dtype).min, np.iinfo(dtype).max) for number, dtype in NARROW_TYPES.items()]


def encode_chunk(batch: Batch, columns: Sequence[int], codec: str) -> tuple[bytes, list[Any]]:
    """The table and the stored buffers of a batch whose fields are those columns."""
    table, buffers = [], []
    for column, tensor in zip(columns, batch.values(), strict=True):
        for role, level, array in _arrays(tensor):
            narrow_type, array = _narrowed(array) if role == LENGTHS or tensor.type.is_number else (0, array)
            plain = np.ascontiguousarray(array).view(np.uint8)
            stored, used = compress(codec, plain) if len(plain) else plain, codec
            if len(stored) >= len(plain):
                stored, used = plain, "none"
            sizes = len(plain), len(stored)
            table.append(ENTRY.pack(column, role, level, narrow_type, CODECS.index(used), *sizes, crc32c(stored)))
            buffers.append(stored)
    return b"".join(table), buffers


def _arrays(tensor: LoDTensor) -> Iterator[tuple[int, int, np.ndarray]]:
    for level, offsets in enumerate(tensor.lod):
        yield LENGTHS, level, np.diff(offsets)
    for level, codes in enumerate(nulls_of(tensor)):
        if codes is not None and codes.any():
            yield NULLS, level, codes
    values = tensor.data.reshape(-1)
    yield VALUES, 0, values.view(np.int64) if values.dtype.kind in "mM" else values


def _narrowed(array: np.ndarray) -> tuple[int, np.ndarray]:
    if array.dtype.kind in "iu" and array.itemsize > 1:
        lowest, highest = (int(array.min()), int(array.max())) if len(array) else (0, 0)
        for number, dtype, low, high in _RANGES:
            if dtype.itemsize < array.itemsize and low <= lowest and highest <= high:
                return number, array.astype(dtype)
    return 0, array
