"""Checking and decoding the stored buffers of native chunks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from recordkit.kernels import compiled
from recordkit.kernels.checksum import crc32c

INTACT, BAD_CHECKSUM, MALFORMED = range(3)

Job = tuple[np.ndarray, int, bool, "np.ndarray | None", int]
"""Stored bytes; their CRC32C; whether they are an lz4 block; the array to fill, or None only to check; and a width.

With a width of 1, 2 or 4 the bytes are unsigned lengths, and the array takes their int64 offsets. With 0 it takes
the bytes as they are.
"""


@compiled
def unpack(jobs: Sequence[Job]) -> list[int]:
    """Do each job, and say how it went."""
    return [_unpack(*job) for job in jobs]


def _unpack(stored: np.ndarray, checksum: int, is_lz4: bool, out: np.ndarray | None, width: int) -> int:
    import cramjam

    if crc32c(stored) != checksum:
        return BAD_CHECKSUM
    if out is None:
        return INTACT
    size = (len(out) - 1) * width if width else out.nbytes
    plain = stored
    if is_lz4:
        try:
            plain = np.empty(size, np.uint8)
            plain = plain[: cramjam.lz4.decompress_block_into(stored, plain, output_len=size)]
        except cramjam.DecompressionError:
            return MALFORMED
    if len(plain) != size:
        return MALFORMED
    if width:
        out[0], out[1:] = 0, np.cumsum(plain.view(f"<u{width}"), dtype=np.int64)
    else:
        out.view(np.uint8)[:] = plain
    return INTACT
