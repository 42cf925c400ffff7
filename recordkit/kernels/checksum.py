"""CRC32C."""

from __future__ import annotations

from typing import Any

from recordkit.kernels import compiled


@compiled
def crc32c(data: Any) -> int:
    """The checksum of any contiguous buffer."""
    import crc32c as library  # takes nearly as long to import as NumPy does

    return library.crc32c(data)
