"""The outer layer of a native file: its header, its frames and its trailer. See docs/format.md."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

from recordkit.errors import RecordKitError
from recordkit.kernels.checksum import crc32c

VERSION = 2
"""New files have this version. Every earlier one is read by the same code."""
MAGIC = b"\x89RIO\r\n\x1a\n"
END_MAGIC = b"\x89RIOEND\n"
SYNC = b"\xd3\x9eRIO\xf1\x07\xb5"
SCHEMA, CHUNK, FOOTER = b"SCHM", b"CHNK", b"FOOT"

_HEADER = struct.Struct("<8sI")
_FRAME = struct.Struct("<8s4sIQQIIII")
_TRAILER = struct.Struct("<8sQ")
HEADER_SIZE, FRAME_SIZE, TRAILER_SIZE = (layout.size + 4 for layout in (_HEADER, _FRAME, _TRAILER))


class Frame(NamedTuple):
    """The header of a frame. Its head follows, and then, in a chunk, its body."""

    kind: bytes
    file_id: int
    offset: int
    """Where the frame was written, which is not where it lies if the file is inside another or has lost bytes."""
    first_record: int
    records: int
    head_size: int
    head_checksum: int
    body_size: int

    @property
    def size(self) -> int:
        return FRAME_SIZE + self.head_size + self.body_size

    @property
    def checksum(self) -> int:
        return crc32c(_FRAME.pack(SYNC, *self))

    def pack(self) -> bytes:
        return _sealed(_FRAME.pack(SYNC, *self))


def parse_frame(data: Any) -> Frame | None:
    """The frame header at the start of `data`, or None if no intact one is there."""
    fields = _unsealed(_FRAME, SYNC, data)
    return None if fields is None else Frame(*fields)


def pack_header() -> bytes:
    return _sealed(_HEADER.pack(MAGIC, VERSION))


def parse_header(name: str, data: Any) -> int | None:
    """Return the format version, or None if `data` does not start with an intact header. A later one is refused."""
    fields = _unsealed(_HEADER, MAGIC, data)
    if fields is not None and not 1 <= fields[0] <= VERSION:
        raise RecordKitError(
            f"{name} is in format version {fields[0]}, and this recordkit reads up to version {VERSION}. "
            "Upgrade recordkit."
        )
    return None if fields is None else fields[0]


def pack_trailer(footer_size: int) -> bytes:
    return _sealed(_TRAILER.pack(END_MAGIC, footer_size))


def parse_trailer(data: Any) -> int | None:
    """The size of the footer, or None if `data` is not an intact trailer."""
    fields = _unsealed(_TRAILER, END_MAGIC, data)
    return None if fields is None else fields[0]


def _sealed(data: bytes) -> bytes:
    return data + crc32c(data).to_bytes(4, "little")


def _unsealed(layout: struct.Struct, magic: bytes, data: Any) -> tuple[Any, ...] | None:
    data = bytes(data[: layout.size + 4])
    if len(data) < layout.size + 4 or not data.startswith(magic) or _sealed(data[: layout.size]) != data:
        return None
    return layout.unpack_from(data)[1:]
