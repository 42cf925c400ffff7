"""Checking and decoding the buffers of native chunks, by the table at the head of each. See docs/format.md."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from recordkit.kernels import compiled
from recordkit.kernels.checksum import crc32c
from recordkit.kernels.gather import Buffers, FieldLayout
from recordkit.limits import MAX_CHUNK_BYTES

ENTRY = struct.Struct("<IBBBBIII")
"""Column, role, level, number of the narrow type, number of the codec, plain size, stored size, CRC32C."""
LENGTHS, NULLS, VALUES = range(3)
NARROW_TYPES = dict(enumerate(map(np.dtype, ["<u1", "<i1", "<u2", "<i2", "<u4", "<i4"]), start=1))
"""What integers may be stored as. Number 0 is the column's own type."""
RAW, LZ4 = range(2)
_ROLE_TYPES: dict[int, np.dtype] = {LENGTHS: np.dtype(np.uint64), NULLS: np.dtype(np.uint8)}

BAD_TABLE, LACKS_COLUMN, TOO_LARGE, BAD_CHECKSUM, BAD_COMPRESSION, BAD_COUNTS, UNKNOWN_COLUMN, UNDERSTATED = range(1, 9)
"""Why a chunk was not decoded."""


class Packed(NamedTuple):
    """A chunk as it is stored."""

    table: np.ndarray
    table_checksum: int
    body: np.ndarray | None
    """None if only the buffers that are needed should be read."""
    body_offset: int
    body_size: int
    records: int
    data_size: int = MAX_CHUNK_BYTES
    """The most that its offsets and widened values may take. This bounds its null codes too, since each belongs to
    an entry of a byte or more, unless the field's rows are empty."""


@compiled
class Unpacker:
    """Decodes these `columns`, of the `known` ones that the file has. Their layouts give times as int64.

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
        self._layout, self._columns, self._known = layout, columns, known
        self._lengths_only, self._decompress = lengths_only, decompress

    def unpack(
        self, chunks: Sequence[Packed], read_ranges: Callable[..., Any], allocate: Callable[[int], Any], in_place: bool
    ) -> list[Buffers | int]:
        """Each chunk's buffers, or why not. `in_place` allows raw buffers to be views of the stored bytes."""
        results: list[Buffers | int] = []
        for chunk in chunks:
            try:
                entries = self._entries(chunk)
                spans = [(entry.start, entry.stored_size) for entry in entries if entry]
                if chunk.body is None:
                    pieces = iter(read_ranges([(chunk.body_offset + start, size) for start, size in spans]))
                else:
                    pieces = iter([chunk.body[start : start + size] for start, size in spans])
                buffers = [entry and self._decoded(entry, next(pieces)) for entry in entries]
                results.append(buffers if self._counts_agree(buffers, chunk.records) else BAD_COUNTS)
            except _Refused as refused:
                results.append(refused.args[0])
        return results

    def _entries(self, chunk: Packed) -> list[_Entry | None]:
        """One for each slot of the result."""
        if crc32c(chunk.table) != chunk.table_checksum or len(chunk.table) % ENTRY.size:
            raise _Refused(BAD_TABLE)
        table = list(ENTRY.iter_unpack(chunk.table.tobytes()))
        *starts, end = accumulate((entry[6] for entry in table), initial=0)
        slots: dict[tuple[int, int, int], _Entry | None] = {}
        for column, (depth, null_levels, _, _) in zip(self._columns, self._layout, strict=True):
            slots |= {(column, LENGTHS, level): None for level in range(depth)}
            slots |= {(column, NULLS, level): None for level in range(null_levels)} | {(column, VALUES, 0): None}
        own_types = {column: field.dtype for column, field in zip(self._columns, self._layout, strict=True)}
        for (column, role, level, narrow, codec, size, stored_size, checksum), start in zip(table, starts, strict=True):
            if column >= self._known:
                raise _Refused(UNKNOWN_COLUMN)
            if column in own_types and (role == LENGTHS or not self._lengths_only):
                wide = _ROLE_TYPES.get(role, own_types[column])
                dtype = _stored_type(narrow, wide) if narrow or role == LENGTHS else wide
                most = {RAW: stored_size, LZ4: 255 * stored_size}.get(codec, size)
                is_free = slots.get((column, role, level), False) is None
                if dtype is None or not is_free or size % dtype.itemsize or size > most:
                    raise _Refused(BAD_TABLE)
                widened = size // dtype.itemsize * wide.itemsize
                slots[column, role, level] = _Entry(start, stored_size, checksum, codec, size, widened, dtype, role)
        if end != chunk.body_size:
            raise _Refused(BAD_TABLE)
        if own_types.keys() - {entry[0] for entry in table}:
            raise _Refused(LACKS_COLUMN)
        if max(chunk.records, sum(entry.widened_size for entry in slots.values() if entry)) > MAX_CHUNK_BYTES:
            raise _Refused(TOO_LARGE)
        sized = {column for column, field in zip(self._columns, self._layout, strict=True) if all(field.shape)}
        data = sum(entry.widened_size for entry in slots.values() if entry and entry.role != NULLS)
        codes = sum(entry.size for key, entry in slots.items() if entry and entry.role == NULLS and key[0] in sized)
        if max(data, codes) > chunk.data_size:
            raise _Refused(UNDERSTATED)
        return list(slots.values())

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

    def _counts_agree(self, buffers: Buffers, records: int) -> bool:
        """Whether each level has as many entries as the one above says."""
        rest = iter(buffers)
        for depth, null_levels, _, shape in self._layout:
            counts = [records]
            for offsets in [next(rest) for _ in range(depth)]:
                if offsets is None or len(offsets) != counts[-1] + 1 or offsets[-1] > MAX_CHUNK_BYTES:
                    return False
                counts.append(int(offsets[-1]))
            *nulls, values = (next(rest) for _ in range(null_levels + 1))
            if any(codes is not None and len(codes) != count for codes, count in zip(nulls, counts, strict=False)):
                return False
            if not self._lengths_only and (values is None or len(values) != counts[-1] * math.prod(shape)):
                return False
        return True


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
    pass
