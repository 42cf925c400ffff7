"""Finding the records in the other dialects' framing.

A walk takes all that is whole and sound, and stops before anything else. Its caller works out why.
"""

from __future__ import annotations

import struct

import numpy as np

from recordkit.kernels import compiled
from recordkit.kernels.checksum import crc32c
from recordkit.kernels.spans import Spans
from recordkit.kernels.wire import varint_at

PART_MAGIC = 0xCED7230A
FLAG_SHIFT = 29
WHOLE, FIRST, MIDDLE, LAST = range(4)


def masked(crc: int) -> int:
    """A CRC32C as TFRecord and snappy store it.

    >>> hex(masked(crc32c(b"123456789")))
    '0xc78ab0e5'
    """
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % (1 << 32)


@compiled
def masked_crcs(strings: Spans) -> np.ndarray:
    """The masked CRC32C of each string, as uint32."""
    return np.array([masked(crc32c(string)) for string in strings.tolist()], np.uint32)


@compiled
def walk_tfrecords(data: np.ndarray, limit: int) -> Spans:
    """The records at the front of `data` that start before `limit` and pass both their checksums."""
    found, at = [], 0
    while at < limit and at + 16 <= len(data) and _is_tfrecord_header(data, at):
        stop = at + 12 + struct.unpack_from("<Q", data.data, at)[0]
        if stop + 4 > len(data) or masked(crc32c(data[at + 12 : stop])) != _u32(data, stop):
            break
        found.append((at + 12, stop))
        at = stop + 4
    return _spans(data, found)


@compiled
def find_tfrecords(data: np.ndarray) -> np.ndarray:
    """Every position that holds a length below 2**32 and its checksum."""
    count = max(len(data) - 11, 0)
    likely = np.flatnonzero(~np.any([data[byte : byte + count] for byte in range(4, 8)], axis=0))
    return np.array([at for at in likely.tolist() if _is_tfrecord_header(data, at)], np.int64)


@compiled
def walk_parts(data: np.ndarray, limit: int) -> tuple[Spans, int]:
    """The parts of the whole MXNet records that start before `limit`, and where the part that ended the walk is."""
    found: list[tuple[int, int]] = []
    whole = at = 0
    while (is_inside := whole < len(found)) or at < limit:
        if at + 8 > len(data) or _u32(data, at) != PART_MAGIC:
            break
        flag, size = divmod(_u32(data, at + 4), 1 << FLAG_SHIFT)
        stop, end = at + 8 + size, at + 8 + size + -size % 4
        if flag not in ((MIDDLE, LAST) if is_inside else (WHOLE, FIRST)) or end > len(data) or data[stop:end].any():
            break
        found.append((at + 8, stop))
        whole, at = len(found) if flag in (WHOLE, LAST) else whole, end
    return _spans(data, found[:whole]), at


@compiled
def walk_prefixed(data: np.ndarray, count: int) -> Spans:
    """Up to `count` strings at the front of `data`, each after its uint32 length."""
    found: list[tuple[int, int]] = []
    at = 0
    while len(found) < count and at + 4 <= len(data) and (stop := at + 4 + _u32(data, at)) <= len(data):
        found.append((at + 4, stop))
        at = stop
    return _spans(data, found)


@compiled
def snappy_frames_size(data: np.ndarray) -> int:
    """How many bytes a stream in snappy's standard framing claims to hold. Raises ValueError if it is malformed."""
    total = at = 0
    while at < len(data):
        size, kind = divmod(_u32(data, at), 256) if at + 4 <= len(data) else (0, 0)
        start, at = at + 8, at + 4 + size
        if at > len(data) or (kind < 2 and size < 4):
            raise ValueError("a snappy frame is cut off")
        if kind < 2:
            total += at - start if kind else min(varint_at(data.data, start, at)[0], 1 << 32)
    return total


def _u32(data: np.ndarray, at: int) -> int:
    return struct.unpack_from("<I", data.data, at)[0]


def _is_tfrecord_header(data: np.ndarray, at: int) -> bool:
    return masked(crc32c(data[at : at + 8])) == _u32(data, at + 8)


def _spans(data: np.ndarray, found: list[tuple[int, int]]) -> Spans:
    return Spans(data, *np.array(found, np.int64).reshape(-1, 2).T)
