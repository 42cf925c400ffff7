"""A native file is opened by reading its footer, which holds the schema and the index of chunks."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence

import numpy as np

from recordkit.errors import CorruptionError
from recordkit.formats.base import ChunkFile, read_twice_if_damaged
from recordkit.formats.native import frames
from recordkit.formats.native.catalog import Footer, parse_footer
from recordkit.formats.native.decoding import ChunkDecoder, ChunkLocation, Decoded
from recordkit.formats.native.encoding import PAGE_BYTES
from recordkit.kernels.checksum import crc32c
from recordkit.kernels.gather import Buffers
from recordkit.limits import MAX_CHUNK_BYTES
from recordkit.storage.files import Allocate, InputFile, new_block
from recordkit.tensor.buffers import batch_from_buffers, buffers_of
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.schema import Schema
from recordkit.tensor.types import FieldType

_VISIT_BYTES = 8 << 10  # Reading a chunk's table and lengths takes about as long as reading this much of its values.

# Decoders are cached here, not on the file, so that shards share them and pickles leave them out.
_decoder = functools.lru_cache(maxsize=16)(ChunkDecoder)


class NativeFile(ChunkFile):
    format = "native"

    stored_bytes: dict[str, int]
    """Each field takes this many bytes on disk."""

    def __init__(self, file: InputFile) -> None:
        try:
            self.version, footer = _read_ends(file)
        except CorruptionError:  # Only the reply may have been bad.
            self.version, footer = _read_ends(file.afresh())
        self.file, self.chunks = file, footer.chunks
        self.has_pages, self._value_counts = self.version > 1, footer.value_counts
        self.columns, self.schema, self.metadata, self.codec = footer.catalog
        self.records, self.sizes = self.chunks["records"].astype(np.int64), self.chunks["data_size"].astype(np.int64)
        self.decoded_sizes, self._first_records = self.sizes, offsets_from_lengths(self.records)
        # Each chunk's checksum covers its table, and so the checksums of all its buffers.
        self.fingerprint = hashlib.blake2b(self.chunks.tobytes(), digest_size=16).digest()
        self.stored_bytes = dict.fromkeys(self.schema, 0)
        for column, size in zip(self.columns, footer.column_bytes, strict=False):
            if column.name in self.stored_bytes:
                self.stored_bytes[column.name] += size

    def load(self, chunks: Sequence[int], schema: Schema, allocate: Allocate) -> list[Buffers | CorruptionError]:
        return self._decode(chunks, schema, allocate, lengths_only=False)

    def load_lengths(self, chunks: Sequence[int], schema: Schema) -> list[list[np.ndarray] | CorruptionError]:
        loaded = self._decode(chunks, schema, new_block, lengths_only=True)
        return [item if isinstance(item, CorruptionError) else item[0].offsets for item in loaded]

    def picks_per_chunk(self, schema: Schema) -> float:
        chunks, records = max(len(self.records), 1), max(self._first_records.item(-1), 1)
        sizes = [self.stored_bytes.get(name, 0) / chunks for name in schema]
        pages = [min(size, max(PAGE_BYTES, size * chunks / records)) for size in sizes] if self.has_pages else sizes
        return (sum(sizes) + _VISIT_BYTES) / (sum(pages) + _VISIT_BYTES)

    def value_counts(self, name: str) -> np.ndarray | None:
        field, counts = self.schema.field(name), np.zeros(len(self.records), np.int64)
        if not field.type.depth or (any(field.lists) and len(self.columns) > len(self.schema)):
            return None  # A chunk that lacks the field has a null for each object in the lists around it.
        for number, column in enumerate(self.columns):
            if column.path[: len(field.path)] == field.path and column.type != "null":
                is_alike = column.path == field.path and _counted_as(column.type) == _counted_as(field.type)
                if not is_alike or number not in self._value_counts:
                    return None
                counts += self._value_counts[number]
        return counts

    def _in_schema(self, chunk: int, item: Decoded | CorruptionError, schema: Schema) -> Buffers | CorruptionError:
        if isinstance(item, CorruptionError):
            return item
        if item[0] == schema:
            return item[1]
        return buffers_of(self.conformed(chunk, batch_from_buffers(*item, int(self.records[chunk])), schema))

    def _decode(
        self, chunks: Sequence[int], schema: Schema, allocate: Allocate, lengths_only: bool
    ) -> list[Buffers | CorruptionError]:
        locations, body_bytes, data_bytes = [], 0, 0
        for chunk in chunks:
            offset, head_size, body_size, records, data_size, checksum = self.chunks.item(chunk)
            first_record = self._first_records.item(chunk)
            locations.append(ChunkLocation(offset, head_size, body_size, records, checksum, first_record, data_size))
            body_bytes, data_bytes = body_bytes + body_size, data_bytes + data_size
        # One read of a whole chunk is cheaper than a read for each buffer, unless most of it is not wanted.
        share = 1 if schema == self.schema else sum(self.stored_bytes.get(name, 0) for name in schema) / self.file.size
        whole = share > 0.5 and not lengths_only
        # Bytes that are hardly compressed are used where they were read, unless that would keep unwanted fields alive.
        in_place = (self.codec == "none" or body_bytes > 0.9 * data_bytes) and (share == 1 or not whole)
        decoder = _decoder(self.columns, schema, lengths_only)
        decode = functools.partial(decoder.decode, allocate=allocate, whole=whole, in_place=in_place)
        decoded = read_twice_if_damaged(self.file, locations, decode)
        return [self._in_schema(chunk, item, schema) for chunk, item in zip(chunks, decoded, strict=True)]


def _counted_as(type: FieldType) -> tuple[object, ...]:
    """Return what two forms of a field must share for their values to stay as many when one becomes the other."""
    return type.levels, type.shape, type.is_number or type.element


def _read_ends(file: InputFile) -> tuple[int, Footer]:
    """Return the format version and the footer."""
    if not (version := frames.parse_header(file.name, file.read(0, min(frames.HEADER_SIZE, file.size)))):
        raise CorruptionError(file.name, 0, "the header of a native file is damaged or missing")
    end = max(file.size - frames.TRAILER_SIZE, 0)
    size = frames.parse_trailer(file.read(end, file.size - end))
    if size is None:
        raise CorruptionError(file.name, end, "the file is cut short, or its last bytes are damaged")
    start = end - size
    if start < frames.HEADER_SIZE or size > MAX_CHUNK_BYTES:
        raise CorruptionError(file.name, end, "the trailer gives the footer an impossible size")
    stored = file.read(start, size)
    frame, head = frames.parse_frame(stored), stored[frames.FRAME_SIZE :]
    if frame is None or frame.kind != frames.FOOTER or frame.size != size or crc32c(head) != frame.head_checksum:
        raise CorruptionError(file.name, start, "the footer fails its checksum")
    if frame.offset != start:
        cause = f"the footer was written at byte {frame.offset}, so bytes were lost, added or joined on before it"
        raise CorruptionError(file.name, start, cause)
    try:
        footer = parse_footer(file.name, head)
        _check_index(footer.chunks, frame)
    except ValueError as error:
        raise CorruptionError(file.name, start, f"the footer cannot be used: {error}") from None
    return version, footer


def _check_index(chunks: np.ndarray, footer: frames.Frame) -> None:
    starts = np.append(np.minimum(chunks["offset"], footer.offset).astype(np.int64), footer.offset)
    ends = starts[:-1] + frames.FRAME_SIZE + chunks["head_size"] + chunks["body_size"]
    if (ends > starts[1:]).any() or not chunks["records"].all() or chunks["records"].sum() != footer.first_record:
        raise ValueError("its index does not describe this file")
    if (ends - starts[:-1] > MAX_CHUNK_BYTES).any() or (chunks["data_size"] > MAX_CHUNK_BYTES).any():
        raise ValueError(f"it lists a chunk beyond the limit of {MAX_CHUNK_BYTES >> 20:,} MiB")
    if (chunks["records"] > chunks["data_size"]).any():
        raise ValueError("it lists a chunk with more records than bytes")
