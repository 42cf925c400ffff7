"""The three ways in which the chunked dialects store snappy. Each `inflate` raises ValueError(cause)."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator

import cramjam
import numpy as np

from recordkit.formats.codecs import compress, decompress_into
from recordkit.kernels.checksum import crc32c
from recordkit.kernels.frames import masked, snappy_frames_size
from recordkit.kernels.wire import varint_at

Reserve = Callable[[int], np.ndarray]
"""Gives memory for that many bytes, unless the claim is beyond belief."""

STREAM_MAGIC = b"snappy\0"
_BLOCK_HEADER = struct.Struct(">BHI")
_BLOCK_BYTES = 32768
_STORED, _COMPRESSED = 0, 1


def inflate_block(stored: np.ndarray, reserve: Reserve) -> np.ndarray:
    body = reserve(_block_size(stored))
    decompress_into("snappy", stored, body)
    return body


def inflate_frames(stored: np.ndarray, reserve: Reserve) -> np.ndarray:
    """Snappy's standard framing."""
    body = reserve(snappy_frames_size(stored))
    try:
        return body[: cramjam.snappy.decompress_into(stored, body)]
    except cramjam.DecompressionError as error:
        raise ValueError(f"it is not framed snappy data ({error})") from None


def deflate_frames(body: np.ndarray) -> bytes:
    return bytes(cramjam.snappy.compress(body))


def inflate_stream(stored: np.ndarray, reserve: Reserve) -> np.ndarray:
    """The framing of the snappystream library, which Fluid uses."""
    body, at = reserve(sum(size for _, size, _, _ in _stream_blocks(stored))), 0
    for block, size, kind, checksum in _stream_blocks(stored):
        out, at = body[at : at + size], at + size
        if kind == _COMPRESSED:
            decompress_into("snappy", block, out)
        else:
            out[:] = block
        if masked(crc32c(out)) != checksum:
            raise ValueError("a snappy block fails its checksum")
    return body


def deflate_stream(body: np.ndarray) -> bytes:
    parts = [STREAM_MAGIC]
    for at in range(0, len(body), _BLOCK_BYTES):
        block = body[at : at + _BLOCK_BYTES]
        kind, stored = _COMPRESSED, compress("snappy", block)
        if len(stored) >= len(block) - len(block) // 8:  # which also keeps it within the size that Fluid reads
            kind, stored = _STORED, block
        parts += [_BLOCK_HEADER.pack(kind, len(stored), masked(crc32c(block))), bytes(stored)]
    return b"".join(parts)


def _stream_blocks(stored: np.ndarray) -> Iterator[tuple[np.ndarray, int, int, int]]:
    """Each block's stored bytes, inflated size, kind and checksum."""
    at = len(STREAM_MAGIC)
    if stored[:at].tobytes() != STREAM_MAGIC:
        raise ValueError("it is not snappystream data")
    while at + _BLOCK_HEADER.size <= len(stored):
        kind, size, checksum = _BLOCK_HEADER.unpack_from(stored.data, at)
        start, at = at + _BLOCK_HEADER.size, at + _BLOCK_HEADER.size + size
        if kind not in (_STORED, _COMPRESSED) or not size or at > len(stored):
            raise ValueError("a snappy block has a malformed header")
        yield stored[start:at], _block_size(stored[start:at]) if kind == _COMPRESSED else size, kind, checksum
    if at != len(stored):
        raise ValueError("a snappy block is cut off")


def _block_size(block: np.ndarray) -> int:
    try:
        return varint_at(block.data, 0, len(block))[0]
    except ValueError:
        raise ValueError("it is not snappy data") from None
