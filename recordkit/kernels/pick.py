"""This kernel reads chosen records of native files into batches, and touches only the pages that hold them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from recordkit.kernels import compiled, twin_of
from recordkit.kernels.gather import ROW_BITS, FieldBuffers, FieldLayout, Gathered, Gatherer
from recordkit.kernels.unpack import FRAME_END, VALUES, PackedChunk, Page, Refused, stored_range

_LOCATION_FIELDS = "first", "file", "offset", "head_size", "body_size", "records", "checksum", "data_size"
LOCATION = np.dtype([(name, np.int64) for name in _LOCATION_FIELDS])
"""A chunk's first record has the number `first`, and it lies in that `file`. The rest is as the index has it."""
NOTES_PER_FIELD = 64
"""While it works, the kernel keeps about this many bytes for each field of each record."""


class Fault(NamedTuple):
    """The chosen records with numbers from `first` to `last` cannot be read, for one of the reasons in `unpack`."""

    code: int
    chunk: int
    first: int
    last: int
    offset: int
    size: int
    """These are the bytes of the page that is at fault, or else of the chunk."""
    table: bytes = b""


class Fetcher(Protocol):
    """A fetcher gets the ranges that the kernel cannot read by itself, many at a time."""

    def get(self, chunk: int, offset: int, size: int) -> np.ndarray | None:
        """Return a range of a chunk's file, which stays valid, or else note that it is wanted."""

    def fetch(self) -> None:
        """Read all that is wanted."""


@compiled
class Picker:
    """A picker reads the fields of an unpacker, with times as `layout` has them, from chunks that ascend by `first`.

    It takes two passes. The first reads each chunk's table, lengths and null codes, which give the size of every array.
    The second decodes values into those arrays. The kernel makes each pass again while it waits for a fetcher.
    It needs none for those of `files` that are given as a path, an inode and a size.
    """

    def __init__(
        self,
        unpacker: Any,
        layout: Sequence[FieldLayout],
        chunks: np.ndarray,
        files: Sequence[tuple[bytes, int, int] | None],
    ) -> None:
        self._unpacker, self._layout, self._chunks = unpacker, layout, chunks

    def pick(self, numbers: np.ndarray, cuts: np.ndarray, fetcher: Fetcher) -> tuple[list[list[Gathered]], list[Fault]]:
        """Return the fields of a batch for each `numbers[cuts[i]:cuts[i + 1]]` and no faults, or else only faults.

        The cuts go from 0 to the end. Where whole chunks are at fault, the pages of the others are not looked at.
        """
        owners = self._chunks["first"].searchsorted(numbers, "right") - 1
        rows = numbers - self._chunks["first"][owners]
        if (owners < 0).any() or (rows >= self._chunks["records"][owners]).any():
            raise IndexError("a record lies outside the chunks")
        chunks, slots = np.unique(owners, return_inverse=True)
        visits = [
            _Visit(self._unpacker, chunk, self._chunks[chunk], np.unique(rows[owners == chunk]), fetcher)
            for chunk in chunks.tolist()
        ]
        for one_pass in (_Visit.measure, _Visit.fill):
            if faults := [fault for visit in visits for fault in one_pass(visit)]:
                return [], faults
        gatherer = twin_of(Gatherer)(self._layout, [visit.fields for visit in visits])
        return gatherer.gather(slots << ROW_BITS | rows, cuts), []


class _Visit:
    """The twin's work on one chunk. It decodes the needed pages into buffers as large as the chunk's own."""

    fields: list[FieldBuffers]

    def __init__(self, unpacker: Any, chunk: int, location: Any, rows: np.ndarray, fetcher: Fetcher) -> None:
        self._unpacker, self._chunk, self._rows, self._fetcher = unpacker, chunk, rows, fetcher
        self._first, _, self._offset, head_size, body_size, records, checksum, data_size = location.tolist()
        head = self._read(self._offset, FRAME_END.size + head_size)
        self._packed = PackedChunk(head, checksum, None, self._offset + len(head), body_size, records, data_size)

    def measure(self) -> list[Fault]:
        try:
            self._buffers = self._unpacker.plan(self._packed)
            arrays = {
                key: np.zeros(sum(page.items for page in pages), pages[0].dtype)
                if key[1] == VALUES
                else self._decode(pages)
                for key, pages in self._buffers.items()
            }
            self.fields = self._unpacker.checked_fields(arrays, self._packed.records)
        except Refused as refused:
            head, size = self._packed.head, len(self._packed.head) + self._packed.body_size
            span = self._first, self._first + self._packed.records - 1
            return [Fault(refused.args[0], self._chunk, *span, self._offset, size, head[FRAME_END.size :].tobytes())]
        return []

    def fill(self) -> list[Fault]:
        faults = []
        for (column, layout), (offsets, _, values) in zip(self._unpacker.fields.items(), self.fields, strict=True):
            assert values is not None
            spans, pages = np.stack([self._rows, self._rows + 1]), self._buffers[column, VALUES, 0]
            for level in offsets:
                spans = level[spans]
            starts, stops = spans * math.prod(layout.shape)
            ends = np.cumsum([page.items for page in pages])
            # A record with no values counts as lying in a page, so that damage costs consecutive records.
            firsts = np.minimum(ends.searchsorted(starts, "right"), len(pages) - 1)
            lasts = np.maximum(ends.searchsorted(stops), firsts)
            for number, (page, end) in enumerate(zip(pages, ends.tolist(), strict=True)):
                if numbers := (self._first + self._rows[(firsts <= number) & (number <= lasts)]).tolist():
                    try:
                        values[end - page.items : end] = self._decode([page])
                    except Refused as refused:
                        place = self._packed.body_offset + page.start, page.stored_size
                        faults.append(Fault(refused.args[0], self._chunk, numbers[0], numbers[-1], *place))
        return faults

    def _decode(self, pages: Sequence[Page]) -> np.ndarray:
        start, size = stored_range(pages)
        return self._unpacker.decode(pages, self._read(self._packed.body_offset + start, size))

    def _read(self, offset: int, size: int) -> np.ndarray:
        while (found := self._fetcher.get(self._chunk, offset, size)) is None:
            self._fetcher.fetch()
        return found
