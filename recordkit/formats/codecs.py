"""The compression codecs."""

from __future__ import annotations

from typing import Any

import cramjam
import numpy as np

CODECS = ("none", "lz4", "zstd", "snappy", "gzip")
"""A codec's position here is its number in native files."""

_COMPRESS = {
    "none": lambda data: data,
    "lz4": lambda data: cramjam.lz4.compress_block(data, store_size=False),
    "zstd": lambda data: cramjam.zstd.compress(data, level=3),
    "snappy": cramjam.snappy.compress_raw,
    "gzip": lambda data: cramjam.gzip.compress(data, level=6),
}
_DECOMPRESS_INTO = {
    "zstd": cramjam.zstd.decompress_into,
    "snappy": cramjam.snappy.decompress_raw_into,
    "gzip": cramjam.gzip.decompress_into,
}


def compress(codec: str, data: Any) -> Any:
    """Bytes or a uint8 array as one lz4 block, zstd frame, raw snappy block or gzip member."""
    return _COMPRESS[codec](data)


def decompress_into(codec: str, data: Any, out: np.ndarray | memoryview) -> None:
    """Fill the bytes of `out` exactly, or raise ValueError. The Unpacker kernel does this for lz4."""
    try:
        size = _DECOMPRESS_INTO[codec](data, out)
    except cramjam.DecompressionError as error:
        raise ValueError(f"it is not {len(out)} bytes of {codec} data ({error})") from None
    if size != len(out):
        raise ValueError(f"it holds {size} bytes, not {len(out)}")
