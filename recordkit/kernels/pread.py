"""This kernel reads many ranges of a local file in one call."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Sequence

import numpy as np

from recordkit.kernels import compiled

ALIGNMENT = 64


@compiled
def pread_ranges(
    path: bytes, inode: int, file_size: int, ranges: Sequence[tuple[int, int]], allocate: Callable[[int], np.ndarray]
) -> list[np.ndarray]:
    """Read each (offset, size) into one block, and return views of it that start at multiples of `ALIGNMENT`.

    A range outside the file is an IndexError, raised before anything is allocated. Any other failure is an
    OSError, whose code is ESTALE if the file no longer has that inode and size.
    """
    if any(not 0 <= offset <= offset + size <= file_size for offset, size in ranges):
        raise IndexError("a range lies outside the file")
    starts = np.cumsum([0, *(size + -size % ALIGNMENT for _, size in ranges)]).tolist()
    block = allocate(starts[-1])
    if len(block) < starts[-1]:
        raise ValueError("the block is smaller than was asked for")
    parts = [block[start : start + size] for start, (_, size) in zip(starts, ranges, strict=False)]
    stale = OSError(errno.ESTALE, os.strerror(errno.ESTALE))
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        if (status.st_ino, status.st_size) != (inode, file_size):
            raise stale
        for part, (offset, size) in zip(parts, ranges, strict=True):
            file.seek(offset)
            if file.readinto(part.data) != size:
                raise stale
    return parts
