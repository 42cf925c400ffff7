"""Protobuf's wire format, one message at a time, as the twins and single tensors need it."""

from __future__ import annotations

from collections.abc import Iterator

from recordkit.limits import MAX_CHUNK_BYTES, MAX_FIELDS

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
WIDTHS = {FIXED64: 8, FIXED32: 4}
MAX_FOUND = MAX_CHUNK_BYTES // 64  # the values of one field in one chunk, where a packed run counts once

MALFORMED = "it is not a protobuf message of the expected kind"
TOO_MANY_NAMES = f"it brings the names beyond the limit of {MAX_FIELDS:,} fields"
TOO_MANY_VALUES = f"decoded, it would be beyond the limit of {MAX_CHUNK_BYTES >> 20:,} MiB"


def fields_of(data: memoryview, at: int, stop: int) -> Iterator[tuple[int, int, int, int]]:
    """The number, wire type, start and stop of each field's value. Raises ValueError for a malformed message."""
    while at < stop:
        tag, start = varint_at(data, at, stop)
        number, wire = divmod(tag, 8)
        if wire == VARINT:
            _, at = varint_at(data, start, stop)
        elif wire == DELIMITED:
            size, start = varint_at(data, start, stop)
            at = start + size
        else:
            at = start + WIDTHS.get(wire, stop + 1)
        if at > stop or not 0 < number < 1 << 29:
            raise ValueError(MALFORMED)
        yield number, wire, start, at


def varints_in(data: memoryview, at: int, stop: int) -> list[int]:
    values = []
    while at < stop:
        value, at = varint_at(data, at, stop)
        values.append(value)
    return values


def to_varint(value: int) -> bytes:
    """A negative number takes ten bytes, as its two's complement.

    >>> to_varint(300).hex(), len(to_varint(-1))
    ('ac02', 10)
    """
    value %= 1 << 64
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + to_varint(value >> 7)


def varint_at(data: memoryview, at: int, stop: int) -> tuple[int, int]:
    """The value, and the position after it."""
    value = 0
    for count, byte in enumerate(data[at : min(at + 10, stop)]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value % (1 << 64), at + count + 1
    raise ValueError(MALFORMED)
