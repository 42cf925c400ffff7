"""Chunks read, checked and decoded, a few at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from recordkit.errors import CorruptionError, RecordKitError
from recordkit.formats.codecs import CODECS, decompress_into
from recordkit.formats.native.frames import CHUNK, FRAME_SIZE, parse_frame
from recordkit.formats.native.table import ENTRY, LENGTHS, NARROW_TYPES, NULLS, VALUES, columns_in, stored_sizes_in
from recordkit.kernels.checksum import crc32c
from recordkit.kernels.gather import Buffers
from recordkit.kernels.unpack import BAD_CHECKSUM, INTACT, Job, unpack
from recordkit.limits import MAX_CHUNK_BYTES
from recordkit.storage.files import Allocate, InputFile
from recordkit.tensor.conform import needed_fields
from recordkit.tensor.schema import Field, Schema

_NONE, _LZ4 = CODECS.index("none"), CODECS.index("lz4")
_LZ4_BEST_RATIO = 255
_INT64, _UINT8 = np.dtype(np.int64), np.dtype(np.uint8)


class Stored(NamedTuple):
    """Where a chunk lies, and what its header must say."""

    offset: int
    head_size: int
    body_size: int
    records: int
    checksum: int
    first_record: int


Decoded = tuple[Schema, Buffers]


class _Damaged(Exception):
    """Completes the sentence "The chunk ..."."""


class _Buffer(NamedTuple):
    """An entry of a chunk's table, and what is to become of it."""

    slot: int
    start: int  # in the body
    stored_size: int
    checksum: int
    codec: int
    items: int
    dtype: np.dtype
    is_lengths: bool


class _Projection:
    """The columns to decode from chunks that hold a certain set of them, and each buffer's slot in the result."""

    def __init__(self, columns: Sequence[Field], held: Sequence[int], wanted: Schema, lengths_only: bool) -> None:
        numbers = {columns[number]: number for number in held}
        is_direct = all(field in numbers for field in wanted.fields)
        self.schema = wanted if is_direct else needed_fields(Schema(list(numbers)), wanted)
        self.lengths_only = lengths_only and is_direct
        self.is_chosen = np.zeros(len(columns), bool)
        self.slots: dict[tuple[int, int, int, int], tuple[int, np.dtype, int]] = {}
        """Column, role, level and narrow type give a slot, a stored dtype, and the bytes of an item once widened."""
        self.slot_count = 0
        for field in self.schema.fields:
            number, type = numbers[field], field.type
            self.is_chosen[number] = True
            own = _INT64 if type.dtype.kind in "mM" else type.dtype
            for level in range(type.depth):
                self._add(number, LENGTHS, level, {n: t for n, t in NARROW_TYPES.items() if t.kind == "u"}, 8)
            for level in range(type.levels + 1):
                self._add(number, NULLS, level, {0: _UINT8}, 1)
            narrower = {n: t for n, t in NARROW_TYPES.items() if own.kind in "iu" and t != own and np.can_cast(t, own)}
            self._add(number, VALUES, 0, {0: own, **narrower}, own.itemsize)

    def _add(self, column: int, role: int, level: int, dtypes: dict[int, np.dtype], widened: int) -> None:
        for narrow_type, dtype in dtypes.items():
            self.slots[column, role, level, narrow_type] = self.slot_count, dtype, widened
        self.slot_count += 1


class ChunkDecoder:
    """Decodes what is needed for the `wanted` fields from chunks that refer to `columns`.

    A chunk comes out in `wanted` itself unless it was written before the schema had grown to that.
    """

    def __init__(self, columns: Sequence[Field], wanted: Schema, lengths_only: bool = False) -> None:
        self._columns, self._wanted, self._lengths_only = columns, wanted, lengths_only
        self._projections: dict[bytes, _Projection] = {}

    def decode(
        self, file: InputFile, chunks: Sequence[Stored], allocate: Allocate, whole: bool, in_place: bool
    ) -> list[Decoded | CorruptionError]:
        """`whole` reads each chunk in one piece, rather than its head and then the buffers that are needed.
        `in_place` reads into memory from `allocate`, so that uncompressed buffers need no further copy."""
        into = allocate if in_place else None
        ranges = [(chunk.offset, FRAME_SIZE + chunk.head_size + (chunk.body_size if whole else 0)) for chunk in chunks]
        blocks = file.read_ranges(ranges, into if whole else None)
        work = [_Work(file.name, chunk) for chunk in chunks]
        for item, block in zip(work, blocks, strict=True):
            item.attempt(self._plan, item, block)
        if whole:
            pieces = [
                [block[start : start + size] for start, size in item.ranges(0)]
                for item, block in zip(work, blocks, strict=True)
            ]
        else:
            read = iter(file.read_ranges([span for item in work for span in item.ranges(item.chunk.offset)], into))
            pieces = [[next(read) for _ in item.buffers] for item in work]
        for item, stored in zip(work, pieces, strict=True):
            item.attempt(item.prepare, stored, allocate, in_place)
        statuses = iter(unpack([job for item in work for job in item.jobs]))
        for item in work:
            item.attempt(item.check, [next(statuses) for _ in item.jobs])
        return [item.error or (item.projection.schema, item.decoded) for item in work]

    def _plan(self, work: _Work, block: np.ndarray) -> None:
        table = _checked_table(work.chunk, block)
        columns, sizes = columns_in(table), stored_sizes_in(table)
        work.projection = projection = self._projection(columns)
        ends = np.cumsum(sizes, dtype=np.int64)
        if (ends[-1] if len(ends) else 0) != work.chunk.body_size:
            raise _Damaged("lists buffers that do not add up to its size")
        buffers, total = [], 0
        for number in np.flatnonzero(projection.is_chosen[columns]).tolist():
            entry = ENTRY.unpack_from(table, number * ENTRY.size)  # type: ignore[arg-type]
            codec, plain_size, stored_size, checksum = entry[4:]
            if projection.lengths_only and entry[1] != LENGTHS:
                continue
            slot, dtype, widened = projection.slots.get(entry[:4], (-1, _UINT8, 1))
            items, spare = divmod(plain_size, dtype.itemsize)
            most = stored_size if codec == _NONE else stored_size * _LZ4_BEST_RATIO if codec == _LZ4 else plain_size
            if slot < 0 or spare or codec >= len(CODECS) or plain_size > most:
                raise _Damaged("lists a buffer that its column cannot have")
            total += items * widened
            start = int(ends[number]) - stored_size
            buffers.append(_Buffer(slot, start, stored_size, checksum, codec, items, dtype, entry[1] == LENGTHS))
        if max(total, work.chunk.records) > MAX_CHUNK_BYTES:
            raise _Damaged(f"would decompress to more than the limit of {MAX_CHUNK_BYTES >> 20:,} MiB")
        work.buffers = buffers

    def _projection(self, columns: np.ndarray) -> _Projection:
        key = columns.tobytes()
        if (projection := self._projections.get(key)) is None:
            held = list(dict.fromkeys(columns.tolist()))
            if max(held, default=-1) >= len(self._columns):
                raise _Damaged("has columns that no intact schema describes")
            try:
                projection = _Projection(self._columns, held, self._wanted, self._lengths_only)
            except RecordKitError as error:
                raise _Damaged(f"has columns that do not fit together ({error})") from None
            if len(self._projections) > 256:  # null buffers come and go, so there can be a key for each chunk
                self._projections.clear()
            self._projections[key] = projection
        return projection


class _Work:
    """One chunk on its way through the steps. After an error it sits out the rest."""

    projection: _Projection

    def __init__(self, name: str, chunk: Stored) -> None:
        self.name, self.chunk = name, chunk
        self.error: CorruptionError | None = None
        self.buffers: list[_Buffer] = []
        self.jobs: list[Job] = []
        self.decoded: Buffers = []

    def attempt(self, step: Callable[..., None], *arguments: Any) -> None:
        if self.error is None:
            try:
                step(*arguments)
            except _Damaged as problem:
                first = self.chunk.first_record
                cause = f"a chunk {problem}, so records {first}-{first + self.chunk.records - 1} cannot be read"
                self.error = CorruptionError(self.name, self.chunk.offset, cause)

    def ranges(self, origin: int) -> list[tuple[int, int]]:
        body = origin + FRAME_SIZE + self.chunk.head_size
        return [(body + buffer.start, buffer.stored_size) for buffer in self.buffers]

    def prepare(self, pieces: list[np.ndarray], allocate: Allocate, in_place: bool) -> None:
        decoded: Buffers = [None] * self.projection.slot_count
        self.decoded = decoded
        for (slot, _, _, checksum, codec, items, dtype, is_lengths), stored in zip(self.buffers, pieces, strict=True):
            if codec not in (_NONE, _LZ4):
                plain = np.empty(items * dtype.itemsize, np.uint8) if is_lengths else allocate(items * dtype.itemsize)
                _decompress(CODECS[codec], stored, checksum, plain)
                if not is_lengths:
                    decoded[slot] = plain.view(dtype)
                    continue
                stored, checksum, codec = plain, crc32c(plain), _NONE
            if is_lengths:
                out = decoded[slot] = allocate(8 * (items + 1)).view(_INT64)
            elif codec == _NONE and in_place:
                out, decoded[slot] = None, stored[: items * dtype.itemsize].view(dtype)
            else:
                out = decoded[slot] = allocate(items * dtype.itemsize).view(dtype)
            self.jobs.append((stored, checksum, codec == _LZ4, out, dtype.itemsize if is_lengths else 0))

    def check(self, statuses: list[int]) -> None:
        """The buffers are intact, and each level has as many entries as the one above says."""
        if any(status != INTACT for status in statuses):
            raise _Damaged("fails its checksum" if BAD_CHECKSUM in statuses else "cannot be decompressed")
        decoded, at = self.decoded, 0
        for name, type in self.projection.schema.items():
            counts = [self.chunk.records]
            for offsets in decoded[at : at + type.depth]:
                fits = offsets is not None and len(offsets) == counts[-1] + 1 and offsets[-1] <= MAX_CHUNK_BYTES
                if not fits:
                    raise _Damaged(f"has lengths for {name!r} that do not fit its records")
                counts.append(int(offsets[-1]))
            *nulls, values = decoded[at + type.depth : at + type.depth + type.levels + 2]
            at += type.depth + type.levels + 2
            if not self.projection.lengths_only and (
                values is None
                or len(values) != counts[-1] * math.prod(type.shape)
                or any(codes is not None and len(codes) != count for codes, count in zip(nulls, counts, strict=False))
            ):
                raise _Damaged(f"has values for {name!r} that do not fit its lengths")


def _checked_table(chunk: Stored, block: np.ndarray) -> np.ndarray:
    frame = parse_frame(block)
    if frame is None:
        raise _Damaged("has a damaged header")
    said = frame.head_size, frame.body_size, frame.records, frame.checksum, frame.first_record
    if frame.kind != CHUNK or said != chunk[1:]:
        raise _Damaged("is not the one that the index lists")
    table = block[FRAME_SIZE : FRAME_SIZE + chunk.head_size]
    if crc32c(table) != frame.head_checksum or len(table) % ENTRY.size:
        raise _Damaged("has a damaged table of buffers")
    return table


def _decompress(codec: str, stored: np.ndarray, checksum: int, plain: np.ndarray) -> None:
    if crc32c(stored) != checksum:
        raise _Damaged("fails its checksum")
    try:
        decompress_into(codec, stored, plain)
    except ValueError:
        raise _Damaged("cannot be decompressed") from None
