"""Native chunks are read, checked and decoded here, a few at a time."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from recordkit.errors import CorruptionError, RecordKitError
from recordkit.formats.codecs import CODECS, decompress_into
from recordkit.formats.native.frames import FRAME_SIZE
from recordkit.kernels import unpack
from recordkit.kernels.gather import Buffers
from recordkit.kernels.unpack import ENTRY, PackedChunk, Unpacker
from recordkit.limits import MAX_CHUNK_BYTES
from recordkit.storage.files import Allocate, InputFile
from recordkit.tensor.buffers import layout_of
from recordkit.tensor.schema import Field, Schema
from recordkit.tensor.values.conform import needed_fields

FAULTS = {
    unpack.BAD_HEADER: "has a damaged header, or is not the one that the index lists",
    unpack.BAD_TABLE: "has a damaged table of pages",
    unpack.UNKNOWN_COLUMN: "has columns that no intact schema describes",
    unpack.LACKS_COLUMN: "has columns that do not fit together",
    unpack.TOO_LARGE: f"would decompress to more than the limit of {MAX_CHUNK_BYTES >> 20:,} MiB",
    unpack.UNDERSTATED: "would decompress to more than the index says",
    unpack.BAD_CHECKSUM: "fails its checksum",
    unpack.BAD_COMPRESSION: "cannot be decompressed",
    unpack.BAD_COUNTS: "has lengths that do not fit its records or its values",
}


class ChunkLocation(NamedTuple):
    """A location says where a chunk lies in its file, and what its header must say."""

    offset: int
    head_size: int
    body_size: int
    records: int
    checksum: int
    first_record: int
    data_size: int = MAX_CHUNK_BYTES
    """The index, if there is one, gives this decoded size. Windows are planned by it, so a chunk may not exceed it."""


Decoded = tuple[Schema, Buffers]
"""A decoded chunk comes with the schema that its buffers follow."""


class ChunkDecoder:
    """A decoder reads the `wanted` fields from the chunks of a file that has these `columns`.

    A chunk that was written before the schema grew comes out in its older fields, which the caller must conform.
    """

    def __init__(self, columns: Sequence[Field], wanted: Schema, lengths_only: bool = False) -> None:
        self._columns, self.wanted = columns, wanted
        self._numbers = {field: number for number, field in enumerate(columns)}
        self._unpacker = self.unpacker_for(wanted, lengths_only)
        self._older = functools.lru_cache(maxsize=64)(self._for_older_columns)

    def decode(
        self, file: InputFile, chunks: Sequence[ChunkLocation], allocate: Allocate, whole: bool, in_place: bool
    ) -> list[Decoded | CorruptionError]:
        """Return each chunk decoded, or the error if it is damaged.

        `whole` reads each chunk in one piece, rather than its head and then the buffers that are needed.
        `in_place` reads into memory from `allocate`, so that uncompressed buffers need no further copy.
        """
        read = functools.partial(file.read_ranges, allocate=allocate) if in_place else file.read_ranges
        ranges = [(chunk.offset, FRAME_SIZE + chunk.head_size + whole * chunk.body_size) for chunk in chunks]
        blocks = read(ranges) if whole else file.read_ranges(ranges)
        packed = [_packed(chunk, block, whole) for chunk, block in zip(chunks, blocks, strict=True)]
        unpacked = self._unpacker.unpack(packed, read, allocate, in_place)
        results: list[Decoded | CorruptionError] = []
        for chunk, item, buffers in zip(chunks, packed, unpacked, strict=True):
            schema = self.wanted
            if buffers == unpack.LACKS_COLUMN and (older := self.older(item.head[FRAME_SIZE:].data)):
                schema, (buffers,) = older[0], older[1].unpack([item], read, allocate, in_place)
            if isinstance(buffers, int):
                cause = f"a chunk {FAULTS[buffers]}"
                results.append(loss(file, chunk.offset, cause, chunk.first_record, chunk.records))
            else:
                results.append((schema, buffers))
        return results

    def older(self, table: bytes | memoryview) -> tuple[Schema, Unpacker] | None:
        """Return the fields to read from a chunk that lacks a wanted column, or None if its columns make no schema."""
        return self._older(tuple(dict.fromkeys(np.frombuffer(table, "<u4")[:: ENTRY.size // 4].tolist())))

    def unpacker_for(self, schema: Schema, lengths_only: bool = False) -> Unpacker:
        # A field that this file lacks gets a column number that no chunk has.
        unused = iter(range(len(self._columns), len(self._columns) + len(schema)))
        numbers = [self._numbers[field] if field in self._numbers else next(unused) for field in schema.fields]
        layout = [
            field._replace(dtype=np.dtype(np.int64)) if field.dtype.kind in "mM" else field
            for field in layout_of(schema)
        ]
        return Unpacker(layout, numbers, len(self._columns), lengths_only, _decompress)

    def _for_older_columns(self, held: tuple[int, ...]) -> tuple[Schema, Unpacker] | None:
        try:
            schema = needed_fields(Schema([self._columns[number] for number in held]), self.wanted)
        except RecordKitError:
            return None
        return schema, self.unpacker_for(schema)


def loss(file: InputFile, offset: int, cause: str, first_record: int, records: int) -> CorruptionError:
    """Return the error for damage that costs some consecutive records of a file."""
    lost = f"records {first_record}-{first_record + records - 1}"
    return CorruptionError(file.name, offset, f"{cause}, so {lost} cannot be read")


def _packed(chunk: ChunkLocation, block: np.ndarray, whole: bool) -> PackedChunk:
    start = FRAME_SIZE + chunk.head_size
    head, body = block[:start], block[start:] if whole else None
    return PackedChunk(
        head, chunk.checksum, body, chunk.offset + start, chunk.body_size, chunk.records, chunk.data_size
    )


def _decompress(codec: int, stored: Any, out: Any) -> None:
    if codec >= len(CODECS):
        raise ValueError("there is no such codec")
    decompress_into(CODECS[codec], stored, out)
