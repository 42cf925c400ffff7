"""This kernel narrows, compresses and lists the buffers of a native chunk. See docs/format.md."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from recordkit.kernels import compiled
from recordkit.kernels.checksum import crc32c
from recordkit.kernels.unpack import ENTRY, NARROW_TYPES, NULLS, RAW

LEAST_COMPRESSIBLE = 13
"""No codec makes fewer bytes than this any smaller."""


class Strand(NamedTuple):
    """One buffer of several chunks, end to end."""

    column: int
    role: int
    level: int
    array: np.ndarray
    """It is flat, contiguous and aligned."""
    bounds: Sequence[int]
    """Chunk `i` has `array[bounds[i]:bounds[i + 1]]`."""


@compiled
def pack_chunk(
    strands: Sequence[Strand], chunk: int, codec: int, compress: Callable[[np.ndarray], Any]
) -> tuple[bytes, list[Any]]:
    """Return the table and the stored buffers of one chunk. Null codes that are all 0 are left out."""
    table, buffers = [], []
    for column, role, level, array, bounds in strands:
        array = array[bounds[chunk] : bounds[chunk + 1]]
        if role == NULLS and not array.any():
            continue
        narrow_type, array = _narrowed(array)
        plain = array.view(np.uint8)
        stored, used = compress(plain) if len(plain) >= LEAST_COMPRESSIBLE else plain, codec
        if len(stored) >= len(plain):
            stored, used = plain, RAW
        table.append(ENTRY.pack(column, role, level, narrow_type, used, len(plain), len(stored), crc32c(stored)))
        buffers.append(stored)
    return b"".join(table), buffers


def _narrowed(array: np.ndarray) -> tuple[int, np.ndarray]:
    if array.dtype.kind in "iu":
        lowest, highest = int(array.min(initial=0)), int(array.max(initial=0))
        for number, dtype in NARROW_TYPES.items():
            if dtype.itemsize < array.itemsize and np.iinfo(dtype).min <= lowest and highest <= np.iinfo(dtype).max:
                return number, array.astype(dtype)
    return 0, array
