"""TensorFlow's framing: a length and the data, each with a checksum. gzip or zlib may wrap the whole file."""

from __future__ import annotations

import struct
import zlib

import numpy as np

from recordkit.formats.containers.base import Container, OverLimit, Packed, Run, Short, Skip
from recordkit.formats.containers.content import GZIP_MAGIC, FileContent, InflatedContent
from recordkit.formats.containers.resync import first_outer, numbers_at, to_next_window
from recordkit.kernels.checksum import crc32c
from recordkit.kernels.frames import find_tfrecords, masked, masked_crcs, walk_tfrecords
from recordkit.kernels.spans import Spans, joined
from recordkit.limits import MAX_RECORD_BYTES
from recordkit.storage.files import InputFile

_HEADER = struct.Struct("<QI")
_CHECKSUM_BYTES = 4
_FRAME_BYTES = _HEADER.size + _CHECKSUM_BYTES
_HEAD_BYTES = 64 << 10  # enough for a gzip header with a long name in it
_MOST_PROOFS = 64


class TFRecord(Container):
    name = "tfrecord"
    unit = "record"
    codecs = ("none", "gzip", "zlib")
    whole_file_codecs = ("gzip", "zlib")

    def starts(self, file: InputFile) -> bool:
        """Whether the file starts as a TFRecord does, compressed or not."""
        head = file.read(0, min(file.size, _HEAD_BYTES))
        inflated = _inflated_head(head)
        return _length_in(head) is not None or inflated == b"" or _length_in(inflated or b"") is not None

    def content(self, file: InputFile) -> FileContent:
        head = file.read(0, min(file.size, _HEAD_BYTES))
        if _length_in(head) is not None:  # first, since a length can imitate either magic
            return FileContent(file)
        if head.startswith(GZIP_MAGIC):
            return InflatedContent(file, "gzip")
        return FileContent(file) if _inflated_head(head) is None else InflatedContent(file, "zlib")

    def take(self, data: np.ndarray, limit: int, is_last: bool) -> Run:
        records = walk_tfrecords(data, limit)
        if len(records):
            return Run(int(records.stops[-1]) + _CHECKSUM_BYTES, records)
        if len(data) < _HEADER.size:
            raise Short(_FRAME_BYTES)
        if (length := _length_in(data)) is None:
            raise ValueError("a record's length fails its checksum")
        if length > MAX_RECORD_BYTES:
            raise OverLimit("record", length)
        if len(data) < _FRAME_BYTES + length:
            raise Short(_FRAME_BYTES + length)
        raise ValueError("a record fails its checksum")

    def skip(self, data: np.ndarray, is_last: bool) -> Skip:
        if (length := _length_in(data)) is not None and length <= MAX_RECORD_BYTES:
            return Skip(_FRAME_BYTES + length, 1) if _FRAME_BYTES + length <= len(data) else Skip(len(data))
        starts = 1 + find_tfrecords(data[1:])
        stops = starts + _FRAME_BYTES + numbers_at(data, starts)
        # If only the header is damaged, the data's checksum proves where the record ends, whatever it holds.
        breaks = [*np.setdiff1d(starts, stops)[:_MOST_PROOFS].tolist(), *[len(data)] * is_last]
        for end in breaks:
            stop = end - _CHECKSUM_BYTES
            if end >= _FRAME_BYTES and masked(crc32c(data[_HEADER.size : stop])) == data[stop:end].view(np.uint32):
                return Skip(end, 1)
        known, start_of = set(starts.tolist()), dict(zip(stops.tolist(), starts.tolist(), strict=True))

        def inner_end(start: int, stop: int) -> int | None:
            if not len(walk_tfrecords(data[start_of[stop] :], 1)):
                return None  # the last of them is damaged itself, which explains any gap after it
            # A gap too small for a record is the checksum of an outer one. At the very end it might be
            # half a length instead, but that would end in 0.
            if is_last and stop + _CHECKSUM_BYTES == len(data) and data[-1]:
                return len(data)
            return next((end for end in range(stop, stop + _FRAME_BYTES) if end in known), None)

        start = first_outer(starts, stops, inner_end)
        return to_next_window(data, is_last, _HEADER.size) if start is None else Skip(start)

    def pack(self, records: Spans, codec: str) -> Packed:
        lengths = Spans.of_rows(records.sizes)
        length_checksums, checksums = (Spans.of_rows(masked_crcs(part)) for part in (lengths, records))
        return Packed(joined(lengths, length_checksums, records, checksums).data)


def _length_in(data: np.ndarray | bytes) -> int | None:
    """The length in the header at the front, if that is whole and passes its checksum."""
    if len(data) < _HEADER.size:
        return None
    length, checksum = _HEADER.unpack(bytes(data[: _HEADER.size]))
    return length if masked(crc32c(data[:8])) == checksum else None


def _inflated_head(head: bytes) -> bytes | None:
    """The first header's worth of gzip or zlib data. It is empty only if the content is."""
    inflated = b""
    try:
        while head and len(inflated) < _HEADER.size:  # a member may be empty
            inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)
            inflated += inflater.decompress(head, _HEADER.size - len(inflated))
            if not inflater.eof:
                return inflated or None
            head = inflater.unused_data
            if not head:
                return inflated
    except zlib.error:
        pass
    return inflated or None


TFRECORD = TFRecord()
