"""This kernel checks and decodes native chunks, each by the table of buffers at its head. See docs/format.md."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from recordkit.kernels import compiled
from recordkit.kernels.checksum import crc32c
from recordkit.kernels.gather import Buffers, FieldBuffers, FieldLayout
from recordkit.limits import MAX_CHUNK_BYTES

ENTRY = struct.Struct("<IBBBBIII")
"""A table entry gives a buffer's column, role, level, narrow type, codec, plain size, stored size and CRC32C."""
LENGTHS, NULLS, VALUES = range(3)
NARROW_TYPES = dict(enumerate(map(np.dtype, ["<u1", "<i1", "<u2", "<i2", "<u4", "<i4"]), start=1))
"""Integers may be stored as one of these types. Number 0 means the column's own type."""
RAW, LZ4 = range(2)
_ROLE_TYPES: dict[int, np.dtype] = {LENGTHS: np.dtype(np.uint64), NULLS: np.dtype(np.uint8)}
_Key = tuple[int, int, int]
"""A column, a role and a level name one buffer of a chunk."""

BAD_TABLE, LACKS_COLUMN, TOO_LARGE, BAD_CHECKSUM, BAD_COMPRESSION, BAD_COUNTS, UNKNOWN_COLUMN, UNDERSTATED = range(1, 9)
"""These faults say why a chunk was not decoded."""


class PackedChunk(NamedTuple):
    """A packed chunk is one that has not been checked or decompressed yet."""

    table: np.ndarray
    table_checksum: int
    body: np.ndarray | None
    """If the body is None, the kernel reads only the buffers that it needs, counting from `body_offset`."""
    body_offset: int
    body_size: int
    records: int
    data_size: int = MAX_CHUNK_BYTES
    """The offsets and widened values may take at most this many bytes. The limit holds for the null codes too, since
    each belongs to an entry of a byte or more, unless the field's rows are empty."""


@compiled
class Unpacker:
    """An unpacker decodes some `columns` of a file that has `known` in all. `layout` gives their times as int64.

    `decompress(codec, stored, out)` fills `out` for any codec but RAW and LZ4, or raises ValueError.
    """

    def __init__(
        self,
        layout: Sequence[FieldLayout],
        columns: Sequence[int],
        known: int,
        lengths_only: bool,
        decompress: Callable[..., None],
    ) -> None:
        self._fields, self._known = dict(zip(columns, layout, strict=True)), known
        self._lengths_only, self._decompress = lengths_only, decompress

    def unpack(
        self, chunks: list[PackedChunk], read_ranges: Callable[..., Any], allocate: Callable[..., Any], in_place: bool
    ) -> list[Buffers | int]:
        """Return each chunk's buffers, or its fault. With `in_place`, raw buffers may be views of the stored bytes."""
        results: list[Buffers | int] = []
        for chunk in chunks:
            try:
                entries = self._entries(chunk)
                ranges = [(entry.start, entry.stored_size) for entry in entries.values()]
                if chunk.body is None:
                    pieces = read_ranges([(chunk.body_offset + start, size) for start, size in ranges])
                else:
                    pieces = [chunk.body[start : start + size] for start, size in ranges]
                arrays = dict(zip(entries, map(self._decoded, entries.values(), pieces), strict=True))
                results.append([self._field(column, arrays, chunk.records) for column in self._fields])
            except _Refused as refused:
                results.append(refused.args[0])
        return results

    def _entries(self, chunk: PackedChunk) -> dict[_Key, _Entry]:
        """Check the table, and return the entries that are needed, in the order of the fields."""
        if crc32c(chunk.table) != chunk.table_checksum or len(chunk.table) % ENTRY.size:
            raise _Refused(BAD_TABLE)
        table = list(ENTRY.iter_unpack(chunk.table.tobytes()))
        *starts, end = accumulate((entry[6] for entry in table), initial=0)
        entries: dict[_Key, _Entry] = {}
        for (column, role, level, narrow, codec, size, stored_size, checksum), start in zip(table, starts, strict=True):
            if column >= self._known:
                raise _Refused(UNKNOWN_COLUMN)
            if (field := self._fields.get(column)) and (role == LENGTHS or not self._lengths_only):
                wide = _ROLE_TYPES.get(role, field.dtype)
                dtype = _stored_type(narrow, wide) if narrow or role == LENGTHS else wide
                most = {RAW: stored_size, LZ4: 255 * stored_size}.get(codec, size)
                levels = {LENGTHS: field.depth, NULLS: field.null_levels, VALUES: 1}.get(role, 0)
                is_free = level < levels and (column, role, level) not in entries
                if dtype is None or not is_free or size % dtype.itemsize or size > most:
                    raise _Refused(BAD_TABLE)
                widened = size // dtype.itemsize * wide.itemsize
                entries[column, role, level] = _Entry(start, stored_size, checksum, codec, size, widened, dtype, role)
        if end != chunk.body_size:
            raise _Refused(BAD_TABLE)
        if self._fields.keys() - {entry[0] for entry in table}:
            raise _Refused(LACKS_COLUMN)
        if max(chunk.records, sum(entry.widened_size for entry in entries.values())) > MAX_CHUNK_BYTES:
            raise _Refused(TOO_LARGE)
        data = sum(entry.widened_size for entry in entries.values() if entry.role != NULLS)
        sized = {column for column, field in self._fields.items() if all(field.shape)}
        codes = sum(entry.size for (column, role, _), entry in entries.items() if role == NULLS and column in sized)
        if max(data, codes) > chunk.data_size:
            raise _Refused(UNDERSTATED)
        places = {column: place for place, column in enumerate(self._fields)}
        return {key: entries[key] for key in sorted(entries, key=lambda key: (places[key[0]], key))}

    def _decoded(self, entry: _Entry, stored: np.ndarray) -> np.ndarray:
        import cramjam

        if crc32c(stored) != entry.checksum:
            raise _Refused(BAD_CHECKSUM)
        plain = stored.copy() if entry.codec == RAW else np.empty(entry.size, np.uint8)
        try:
            if entry.codec == LZ4:
                plain = plain[: cramjam.lz4.decompress_block_into(stored, plain, output_len=entry.size)]
            elif entry.codec != RAW:
                self._decompress(entry.codec, stored, plain)
        except (ValueError, cramjam.DecompressionError):
            raise _Refused(BAD_COMPRESSION) from None
        if len(plain) != entry.size:
            raise _Refused(BAD_COMPRESSION)
        values = plain.view(entry.dtype)
        return np.append(0, np.cumsum(values, dtype=np.int64)) if entry.role == LENGTHS else values

    def _field(self, column: int, arrays: dict[_Key, np.ndarray], records: int) -> FieldBuffers:
        """Pick out a column's arrays, and check that each level has as many entries as the level above it says."""
        layout, offsets, counts = self._fields[column], [], [records]
        for level in range(layout.depth):
            offsets.append(arrays.get((column, LENGTHS, level), np.empty(0)))
            if len(offsets[level]) != counts[level] + 1 or offsets[level][-1] > MAX_CHUNK_BYTES:
                raise _Refused(BAD_COUNTS)
            counts.append(int(offsets[level][-1]))
        nulls = [arrays.get((column, NULLS, level)) for level in range(layout.null_levels)]
        values = arrays.get((column, VALUES, 0))
        if any(codes is not None and len(codes) != count for codes, count in zip(nulls, counts, strict=False)):
            raise _Refused(BAD_COUNTS)
        if not self._lengths_only and (values is None or len(values) != counts[-1] * math.prod(layout.shape)):
            raise _Refused(BAD_COUNTS)
        return FieldBuffers(offsets, nulls, values)


def _stored_type(narrow: int, wide: np.dtype) -> np.dtype | None:
    dtype = NARROW_TYPES.get(narrow, wide)
    return dtype if wide.kind in "iu" and dtype != wide and np.can_cast(dtype, wide) else None


class _Entry(NamedTuple):
    start: int
    stored_size: int
    checksum: int
    codec: int
    size: int
    widened_size: int
    dtype: np.dtype
    role: int


class _Refused(Exception):
    """Its argument is the fault that ends the decoding of a chunk."""
