"""What a dialect's framing must offer, so that one scan, one salvage and one sink can serve them all."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from recordkit.formats.containers.content import FileContent
from recordkit.kernels.spans import Spans
from recordkit.limits import MAX_RECORD_BYTES
from recordkit.storage.files import InputFile

_NO_OFFSETS = np.empty(0, np.int64)


class Run(NamedTuple):
    """Sound records that lie together, and the size of their framed bytes."""

    size: int
    records: Spans
    codec: str = "none"
    offsets: np.ndarray = _NO_OFFSETS
    """Where each record's frame starts, in a dialect that keeps an index of that."""


class Packed(NamedTuple):
    """Framed records, in any buffer."""

    data: Any
    offsets: np.ndarray = _NO_OFFSETS
    """As in a Run."""


class Skip(NamedTuple):
    """How far damage reaches, and how many records it took, if that is known."""

    size: int
    records: int | None = None


class Short(Exception):
    """What lies at the front of the data takes at least `size` bytes."""

    def __init__(self, size: int) -> None:
        self.size = size


class OverLimit(ValueError):
    def __init__(self, unit: str, size: int, limit: int = MAX_RECORD_BYTES) -> None:
        super().__init__(f"a {unit} claims {size:,} bytes, beyond the limit of {limit >> 20:,} MiB")


class Container(ABC):
    """Works on a window of a file, as uint8 `data`. `is_last` says that the file ends where the window does."""

    name: str
    unit: str
    """What one frame holds, for messages."""
    codecs: tuple[str, ...]
    whole_file_codecs: tuple[str, ...] = ()
    """Those of `codecs` that wrap the file, and that `pack` therefore ignores."""
    max_record_bytes = MAX_RECORD_BYTES

    def content(self, file: InputFile) -> FileContent:
        return FileContent(file)

    @abstractmethod
    def take(self, data: np.ndarray, limit: int, is_last: bool) -> Run:
        """One or more frames from the front, of those that start before `limit`. Raises Short, or ValueError(cause)."""

    @abstractmethod
    def skip(self, data: np.ndarray, is_last: bool) -> Skip:
        """Find the end of the damage at the front, as far as the window shows it."""

    @abstractmethod
    def pack(self, records: Spans, codec: str) -> Packed:
        """Frame a chunk's worth of records."""


def check_record_sizes(records: Spans) -> None:
    if (largest := int(records.sizes.max(initial=0))) > MAX_RECORD_BYTES:
        raise OverLimit("record", largest)
