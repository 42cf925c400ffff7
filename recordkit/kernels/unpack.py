"""This kernel checks and decodes native chunks, each by the table of pages at its head. See docs/format.md."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from recordkit.kernels import compiled, lzi
from recordkit.kernels.checksum import crc32c
from recordkit.kernels.gather import Buffers, FieldBuffers, FieldLayout
from recordkit.limits import MAX_CHUNK_BYTES

FRAME_END = struct.Struct("<40xIII")
"""A frame header ends with the checksum of its table, the size of its body, and its own checksum."""
ENTRY = struct.Struct("<IBBBBIII")
"""A table entry gives a page's column, role, level, narrow type, codec, plain size, stored size and CRC32C."""
LENGTHS, NULLS, VALUES = range(3)
NARROW_TYPES = dict(enumerate(map(np.dtype, ["<u1", "<i1", "<u2", "<i2", "<u4", "<i4"]), start=1))
"""Integers may be stored as one of these types. Number 0 means the column's own type."""
RAW, LZ4 = range(2)
LZI = 128
"""This is added to the codec of a page of integers that are coded as `lzi` says, before that codec has its turn."""
_ROLE_TYPES: dict[int, np.dtype] = {LENGTHS: np.dtype(np.uint64), NULLS: np.dtype(np.uint8)}
Key = tuple[int, int, int]
"""A column, a role and a level name one buffer of a chunk."""

BAD_TABLE, LACKS_COLUMN, TOO_LARGE, BAD_CHECKSUM, BAD_COMPRESSION, BAD_COUNTS = range(1, 7)
UNKNOWN_COLUMN, UNDERSTATED, BAD_HEADER = range(7, 10)
"""These faults say why a chunk or a page was not decoded."""


class PackedChunk(NamedTuple):
    """A packed chunk is one that has not been checked or decompressed yet."""

    head: np.ndarray
    """This is the frame header and the table."""
    checksum: int
    """The frame header must have this checksum."""
    body: np.ndarray | None
    """If the body is None, the kernel reads only the buffers that it needs, counting from `body_offset`."""
    body_offset: int
    body_size: int
    records: int
    data_size: int = MAX_CHUNK_BYTES
    """The offsets and widened values may take at most this many bytes. The limit holds for the null codes too, since
    each belongs to an entry of a byte or more, unless the field's rows are empty."""


class Page(NamedTuple):
    start: int
    """This counts from the start of the chunk's body."""
    stored_size: int
    checksum: int
    codec: int
    items: int
    dtype: np.dtype


class Refused(Exception):
    """Its argument is the fault that ends a twin's work on a chunk or a page."""


@compiled
class Unpacker:
    """An unpacker decodes some `columns` of a file that has `known` in all. `layout` gives their times as int64.

    `decompress(codec, stored, out)` fills `out` for any codec but RAW and LZ4, or raises ValueError.
    Only `unpack` is in the compiled class too. The other methods are for the twin of the Picker.
    """

    def __init__(
        self,
        layout: Sequence[FieldLayout],
        columns: Sequence[int],
        known: int,
        lengths_only: bool,
        decompress: Callable[..., None],
    ) -> None:
        self.fields, self._known = dict(zip(columns, layout, strict=True)), known
        self._lengths_only, self._decompress = lengths_only, decompress

    def unpack(
        self, chunks: list[PackedChunk], read_ranges: Callable[..., Any], allocate: Callable[..., Any], in_place: bool
    ) -> list[Buffers | int]:
        """Return each chunk's buffers, or its fault. With `in_place`, raw buffers may be views of the stored bytes."""
        results: list[Buffers | int] = []
        for chunk in chunks:
            try:
                buffers = self.plan(chunk)
                ranges = [stored_range(pages) for pages in buffers.values()]
                if chunk.body is None:
                    pieces = read_ranges([(chunk.body_offset + start, size) for start, size in ranges])
                else:
                    pieces = [chunk.body[start : start + size] for start, size in ranges]
                arrays = dict(zip(buffers, map(self.decode, buffers.values(), pieces), strict=True))
                results.append(self.checked_fields(arrays, chunk.records))
            except Refused as refused:
                results.append(refused.args[0])
        return results

    def plan(self, chunk: PackedChunk) -> dict[Key, list[Page]]:
        """Check the frame header and the table, and return the pages of the needed buffers in the fields' order."""
        table, buffers, previous = _checked_table(chunk), {}, None  # type: ignore[var-annotated]
        *starts, end = accumulate((entry[6] for entry in table), initial=0)
        data = codes = total = 0
        for (column, role, level, narrow, codec, size, stored_size, checksum), start in zip(table, starts, strict=True):
            if column >= self._known:
                raise Refused(UNKNOWN_COLUMN)
            if (field := self.fields.get(column)) and (role == LENGTHS or not self._lengths_only):
                wide = _ROLE_TYPES.get(role, field.dtype)
                dtype = _stored_type(narrow, wide) if narrow or role == LENGTHS else wide
                levels = {LENGTHS: field.depth, NULLS: field.null_levels, VALUES: 1}.get(role, 0)
                is_in_turn = (column, role, level) not in buffers or previous == (column, role, level, narrow)
                if dtype is None or level >= levels or not is_in_turn:
                    raise Refused(BAD_TABLE)
                page = Page(start, stored_size, checksum, codec, size // dtype.itemsize, dtype)
                if size % dtype.itemsize or not _has_possible_size(page):
                    raise Refused(BAD_TABLE)
                buffers.setdefault((column, role, level), []).append(page)
                total += (widened := page.items * wide.itemsize)
                data, codes = data + widened * (role != NULLS), codes + size * (role == NULLS and all(field.shape))
            previous = column, role, level, narrow
        if end != chunk.body_size:
            raise Refused(BAD_TABLE)
        if self.fields.keys() - {entry[0] for entry in table}:
            raise Refused(LACKS_COLUMN)
        if max(chunk.records, total) > MAX_CHUNK_BYTES:
            raise Refused(TOO_LARGE)
        if max(data, codes) > chunk.data_size:
            raise Refused(UNDERSTATED)
        places = {column: place for place, column in enumerate(self.fields)}
        return {key: buffers[key] for key in sorted(buffers, key=lambda key: (places[key[0]], key))}

    def decode(self, pages: Sequence[Page], stored: np.ndarray) -> np.ndarray:
        """Check and decode pages that lie end to end in `stored`."""
        parts = [stored[page.start - pages[0].start :][: page.stored_size] for page in pages]
        return np.concatenate([self._decode_page(page, part) for page, part in zip(pages, parts, strict=True)])

    def checked_fields(self, arrays: Mapping[Key, np.ndarray], records: int) -> list[FieldBuffers]:
        """Sort the arrays by field, and check that each level has as many entries as the level above it says."""
        return [self._field(column, arrays, records) for column in self.fields]

    def _decode_page(self, page: Page, stored: np.ndarray) -> np.ndarray:
        if crc32c(stored) != page.checksum:
            raise Refused(BAD_CHECKSUM)
        width = page.dtype.itemsize
        try:
            if not page.codec & LZI:
                return self._inflated(page.codec, stored, page.items * width).view(page.dtype)
            header = lzi.PageHeader(*lzi.HEADER.unpack_from(stored.data))
            if not header.is_valid(page.items, width):
                raise ValueError("its header is impossible")
            body = self._inflated(page.codec - LZI, stored[lzi.HEADER.size :], header.body_size)
            return lzi.decode(header, body, page.items).astype(f"u{width}").view(page.dtype)
        except ValueError:
            raise Refused(BAD_COMPRESSION) from None

    def _inflated(self, codec: int, stored: np.ndarray, size: int) -> np.ndarray:
        import cramjam

        plain = stored.copy() if codec == RAW else np.empty(size, np.uint8)
        if codec == LZ4:
            try:
                plain = plain[: cramjam.lz4.decompress_block_into(stored, plain, output_len=size)]
            except cramjam.DecompressionError as error:
                raise ValueError(error) from None
        elif codec != RAW:
            self._decompress(codec, stored, plain)
        if len(plain) != size:
            raise ValueError("it has another size than its entry says")
        return plain

    def _field(self, column: int, arrays: Mapping[Key, np.ndarray], records: int) -> FieldBuffers:
        layout, offsets, counts = self.fields[column], [], [records]
        for level in range(layout.depth):
            if (lengths := arrays.get((column, LENGTHS, level))) is None or len(lengths) != counts[level]:
                raise Refused(BAD_COUNTS)
            offsets.append(np.append(0, np.cumsum(lengths, dtype=np.int64)))
            counts.append(int(offsets[level][-1]))
        nulls = [arrays.get((column, NULLS, level)) for level in range(layout.null_levels)]
        values = arrays.get((column, VALUES, 0))
        if any(codes is not None and len(codes) != count for codes, count in zip(nulls, counts, strict=False)):
            raise Refused(BAD_COUNTS)
        has_values = values is not None and len(values) == counts[-1] * math.prod(layout.shape)
        if max(counts) > MAX_CHUNK_BYTES or not (self._lengths_only or has_values):
            raise Refused(BAD_COUNTS)
        return FieldBuffers(offsets, nulls, values)


def stored_range(pages: Sequence[Page]) -> tuple[int, int]:
    """Return where neighbouring pages start in their chunk's body, and how many bytes they take."""
    return pages[0].start, sum(page.stored_size for page in pages)


def _checked_table(chunk: PackedChunk) -> list[tuple[int, ...]]:
    if len(chunk.head) < FRAME_END.size:
        raise Refused(BAD_HEADER)
    (table_checksum, _, checksum), table = FRAME_END.unpack_from(chunk.head.data), chunk.head[FRAME_END.size :]
    if not checksum == chunk.checksum == crc32c(chunk.head[: FRAME_END.size - 4]):
        raise Refused(BAD_HEADER)
    if crc32c(table) != table_checksum or len(table) % ENTRY.size:
        raise Refused(BAD_TABLE)
    return list(ENTRY.iter_unpack(table.tobytes()))


def _stored_type(narrow: int, wide: np.dtype) -> np.dtype | None:
    dtype = NARROW_TYPES.get(narrow, wide)
    return dtype if wide.kind in "iu" and dtype != wide and np.can_cast(dtype, wide) else None


def _has_possible_size(page: Page) -> bool:
    if page.codec & LZI:
        return page.dtype.itemsize in (2, 4) and page.items <= lzi.MOST_ITEMS and page.stored_size >= lzi.HEADER.size
    return page.codec > LZ4 or page.items * page.dtype.itemsize <= page.stored_size * (255 if page.codec else 1)
