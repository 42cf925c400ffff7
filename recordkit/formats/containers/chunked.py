"""The framing of Fluid, paddle-go and ElasticDL: chunks with a header of five numbers, a codec and a checksum."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from recordkit.formats.codecs import compress, decompress_into
from recordkit.formats.containers import snappy
from recordkit.formats.containers.base import Container, OverLimit, Packed, Run, Short, Skip, check_record_sizes
from recordkit.formats.containers.resync import find_magic, first_outer, numbers_at, to_next_window
from recordkit.kernels.checksum import crc32c
from recordkit.kernels.frames import walk_prefixed
from recordkit.kernels.spans import Spans, joined
from recordkit.limits import MAX_CHUNK_BYTES, MAX_RECORD_BYTES
from recordkit.storage.files import InputFile

CHUNK_MAGIC = 0x01020304
_HEADER = struct.Struct("<5I")
_RECORD_OVERHEAD = 64  # the offsets that finding, decoding and copying a record take
_NEAR_BYTES = 4096
_MOST_PROOFS = 64


class Header(NamedTuple):
    magic: int
    records: int
    checksum: int
    codec: int
    size: int


class Codec(NamedTuple):
    name: str
    inflate: Callable[[np.ndarray, snappy.Reserve], np.ndarray]
    deflate: Callable[[np.ndarray], Any]
    best_ratio: int


def _inflate_gzip(stored: np.ndarray, reserve: snappy.Reserve) -> np.ndarray:
    body = reserve(int.from_bytes(stored[-4:].tobytes(), "little"))  # a member ends with its inflated size
    decompress_into("gzip", stored, body)
    return body


class Chunked(Container):
    unit = "chunk"

    def __init__(
        self, name: str, order: tuple[str, ...], checksum: Callable[[Any], int], codecs: Mapping[int, Codec]
    ) -> None:
        self.name, self.codecs = name, tuple(codec.name for codec in codecs.values())
        self._order, self._checksum, self._codecs = ("magic", *order), checksum, codecs

    def __reduce__(self) -> str:
        """The name of the constant below, since the codecs do not pickle."""
        return self.name.upper().replace("-", "_")

    def fit(self, file: InputFile) -> int:
        """How well the file's first chunk reads as this dialect: 2 wholly, 1 but for its checksum, else 0."""
        offset, fit = 0, 0
        while offset + _HEADER.size <= file.size and offset < 1 << 16:
            header = self._header(np.frombuffer(file.read(offset, _HEADER.size), np.uint8))
            offset += _HEADER.size
            if not self._is_plausible(header) or offset + header.size > file.size:
                break
            if header.size:
                return 1 + (self._checksum(file.read(offset, header.size)) == header.checksum)
            fit = int(not header.records)  # the checksum of an empty chunk is 0 in every dialect, and proves nothing
        return fit

    def take(self, data: np.ndarray, limit: int, is_last: bool) -> Run:
        if len(data) < _HEADER.size:
            raise Short(_HEADER.size)
        header = self._header(data)
        if header.magic != CHUNK_MAGIC:
            raise ValueError("no chunk starts here")
        if header.codec not in self._codecs:
            raise ValueError(f"a chunk names the codec {header.codec}, which {self.name} does not have")
        if header.size > MAX_CHUNK_BYTES:
            raise OverLimit("chunk", header.size, MAX_CHUNK_BYTES)
        if (end := _HEADER.size + header.size) > len(data):
            raise Short(end)
        stored = data[_HEADER.size : end]
        if (computed := self._checksum(stored)) != header.checksum:
            raise ValueError(f"a chunk fails its checksum (stored {header.checksum:08x}, computed {computed:08x})")
        body = self._inflate(header, stored)
        records = walk_prefixed(body, header.records)
        if len(records) != header.records or records.stops[-1:].sum() != len(body):
            raise ValueError(f"a chunk does not hold the {header.records:,} records that its header counts")
        check_record_sizes(records)
        return Run(end, records, self._codecs[header.codec].name)

    def skip(self, data: np.ndarray, is_last: bool) -> Skip:
        if len(data) < _HEADER.size:
            return Skip(len(data))
        header = self._header(data)
        claimed = _HEADER.size + header.size
        if (near := 2 * claimed + _NEAR_BYTES) < len(data) and self._is_plausible(self._header(data[claimed:])):
            data, is_last = data[:near], False  # or a file of small chunks that all fail would be searched for each
        starts = find_magic(data, CHUNK_MAGIC, _HEADER.size)
        starts = starts[np.isin(numbers_at(data, starts + 4 * self._order.index("codec")), list(self._codecs))]
        ends = [*starts.tolist(), *[len(data)] * is_last]
        # If only the header is damaged, the checksum proves where the chunk ends, whatever it holds.
        for end in dict.fromkeys([claimed] * (claimed <= len(data)) + ends[:_MOST_PROOFS] + ends[-1:]):
            if end > _HEADER.size and self._checksum(data[_HEADER.size : end]) == header.checksum:
                return Skip(end)
        if header.size and claimed in ends:
            is_counted = self._is_plausible(header) and 0 < header.records <= 8 * header.size
            return Skip(claimed, header.records if is_counted else None)
        if self._is_plausible(header) and claimed > len(data):
            return Skip(len(data))  # the file is cut off here, so any chunk that follows lies inside this one
        stops = starts + _HEADER.size + numbers_at(data, starts + 4 * self._order.index("size"))
        known_stops, boundaries = set(stops.tolist()), set(ends)
        start = first_outer(starts, stops, lambda start, stop: _inner_end(data, start, stop, known_stops, boundaries))
        return to_next_window(data, is_last, _HEADER.size) if start is None else Skip(start)

    def pack(self, records: Spans, codec: str) -> Packed:
        number = next(number for number, known in self._codecs.items() if known.name == codec)
        body = joined(Spans.of_rows(records.sizes.astype(np.uint32)), records).data
        stored = self._codecs[number].deflate(body)
        header = Header(CHUNK_MAGIC, len(records), self._checksum(stored), number, len(stored))
        return Packed(b"".join([_HEADER.pack(*(getattr(header, name) for name in self._order)), stored]))

    def _header(self, data: np.ndarray) -> Header:
        return Header(**dict(zip(self._order, _HEADER.unpack_from(data.data), strict=True)))

    def _is_plausible(self, header: Header) -> bool:
        return header.magic == CHUNK_MAGIC and header.codec in self._codecs and header.size <= MAX_CHUNK_BYTES

    def _inflate(self, header: Header, stored: np.ndarray) -> np.ndarray:
        codec = self._codecs[header.codec]

        def check(size: int) -> int:
            if size > codec.best_ratio * len(stored) or size < 4 * header.records:
                raise ValueError(f"it cannot hold {header.records:,} records in {size:,} bytes")
            if size + _RECORD_OVERHEAD * header.records > MAX_CHUNK_BYTES:
                raise OverLimit("chunk", size + _RECORD_OVERHEAD * header.records, MAX_CHUNK_BYTES)
            if header.records and size > header.records * (4 + MAX_RECORD_BYTES):
                raise OverLimit("record", size // header.records - 4)
            return size

        try:
            if codec.name == "none" or not len(stored):
                return stored[: check(len(stored))]
            return codec.inflate(stored, lambda size: np.empty(check(size), np.uint8))
        except OverLimit:
            raise
        except ValueError as error:
            raise ValueError(f"a chunk is malformed: {error}") from None


def _inner_end(data: np.ndarray, start: int, stop: int, stops: set[int], boundaries: set[int]) -> int | None:
    """Chunks lie in a record if its length comes before them, or if more records lead from them to a chunk."""
    if start >= 4 and (end := start + int.from_bytes(data[start - 4 : start].tobytes(), "little")) in stops:
        return end if start < end <= stop else None
    if not data[stop : stop + 4].any():  # a zeroed page would pass for empty records
        return None
    ends = (stop + walk_prefixed(data[stop:], 1 << 16).stops).tolist()
    return next((end for end in ends if end in boundaries), None)


_NONE = Codec("none", lambda stored, reserve: stored, lambda body: body, 1)
_GZIP = Codec("gzip", _inflate_gzip, lambda body: compress("gzip", body), 1032)
_SNAPPY_STREAM = Codec("snappy", snappy.inflate_stream, snappy.deflate_stream, 22)
_SNAPPY_FRAMES = Codec("snappy", snappy.inflate_frames, snappy.deflate_frames, 22)
_SNAPPY_BLOCK = Codec("snappy", snappy.inflate_block, lambda body: compress("snappy", body), 22)

FLUID = Chunked("fluid", ("records", "checksum", "codec", "size"), zlib.crc32, {1: _SNAPPY_STREAM, 0: _NONE})
PADDLE_GO = Chunked(
    "paddle-go", ("checksum", "codec", "size", "records"), zlib.crc32, {1: _SNAPPY_FRAMES, 2: _GZIP, 0: _NONE}
)
ELASTICDL = Chunked(
    "elasticdl", ("records", "checksum", "codec", "size"), crc32c, {2: _SNAPPY_BLOCK, 3: _GZIP, 1: _NONE}
)
