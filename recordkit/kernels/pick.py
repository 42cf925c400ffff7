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
FieldTrim = tuple[Sequence[bool], np.ndarray, np.ndarray]
"""For each field, whether to cut it, which needs one level. Then for each record, the rows from a start up to a stop
that are wanted of it, as far as it has them. Of two pieces of one record, the later one may not end sooner."""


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

    def lengths(self, numbers: np.ndarray, fetcher: Fetcher) -> np.ndarray | None:
        """Return how many rows the only field has in some ascending records, or None if there is any fault."""
        visits, _ = self._visits(numbers, fetcher)
        if any(visit.measure() for visit in visits):
            return None
        return np.concatenate([numbers[:0], *(np.diff(visit.spans(0), axis=0)[0] for visit in visits)])

    def pick(
        self, numbers: np.ndarray, cuts: np.ndarray, fetcher: Fetcher, trim: FieldTrim | None = None
    ) -> tuple[list[list[Gathered]], list[Fault]]:
        """Return the fields of a batch for each `numbers[cuts[i]:cuts[i + 1]]` and no faults, or else only faults.

        The cuts go from 0 to the end. Where whole chunks are at fault, the pages of the others are not looked at.
        """
        visits, places = self._visits(numbers, fetcher, trim)
        for one_pass in (_Visit.measure, _Visit.fill):
            if faults := [fault for visit in visits for fault in one_pass(visit)]:
                return [], faults
        records = [visit.record(at) for visit in visits for at in range(len(visit.rows))]
        rows = np.concatenate([numbers[:0], *(visit.rows for visit in visits)])
        return twin_of(Gatherer)(self._layout, records).gather(places << ROW_BITS | rows[places], cuts), []

    def _visits(
        self, numbers: np.ndarray, fetcher: Fetcher, trim: FieldTrim | None = None
    ) -> tuple[list[_Visit], np.ndarray]:
        """Return a visit to each chunk, and each record's place among all that the visits want."""
        owners = self._chunks["first"].searchsorted(numbers, "right") - 1
        rows = numbers - self._chunks["first"][owners]
        if (owners < 0).any() or (rows >= self._chunks["records"][owners]).any():
            raise IndexError("a record lies outside the chunks")
        visits = []
        for chunk in np.unique(owners).tolist():
            mine = np.flatnonzero(owners == chunk)
            own_trim = trim and (trim[0], trim[1][mine], trim[2][mine])
            visits.append(_Visit(self._unpacker, chunk, self._chunks[chunk], rows[mine], own_trim, fetcher))
        return visits, owners.argsort(kind="stable").argsort()


class _Visit:
    """The twin's work on one chunk. It decodes the needed pages into buffers as large as the chunk's own."""

    fields: list[FieldBuffers]

    def __init__(
        self, unpacker: Any, chunk: int, location: Any, rows: np.ndarray, trim: FieldTrim | None, fetcher: Fetcher
    ) -> None:
        self._trim = trim
        self._unpacker, self._chunk, self.rows, self._fetcher = unpacker, chunk, rows, fetcher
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
        for place, (column, layout) in enumerate(self._unpacker.fields.items()):
            values, pages = self.fields[place].values, self._buffers[column, VALUES, 0]
            assert values is not None
            starts, stops = self.spans(place) * math.prod(layout.shape)
            ends = np.cumsum([page.items for page in pages])
            # A record with no values counts as lying in a page, so that damage costs consecutive records.
            firsts = np.minimum(ends.searchsorted(starts, "right"), len(pages) - 1)
            lasts = np.maximum(ends.searchsorted(stops), firsts)
            for number, (page, end) in enumerate(zip(pages, ends.tolist(), strict=True)):
                if numbers := sorted((self._first + self.rows[(firsts <= number) & (number <= lasts)]).tolist()):
                    try:
                        values[end - page.items : end] = self._decode([page])
                    except Refused as refused:
                        where = self._packed.body_offset + page.start, page.stored_size
                        faults.append(Fault(refused.args[0], self._chunk, numbers[0], numbers[-1], *where))
        return faults

    def spans(self, place: int) -> np.ndarray:
        """Return where the wanted rows of data of one field start in each record, and where they stop."""
        spans = np.stack([self.rows, self.rows + 1])
        for level in self.fields[place].offsets:
            spans = level[spans]
        if self._trim and self._trim[0][place]:
            return spans[0] + np.minimum(self._trim[1:], spans[1] - spans[0])
        return spans

    def record(self, at: int) -> list[FieldBuffers]:
        """Return buffers in which the row of one of the wanted records has just what is wanted of it."""
        fields, row = list(self.fields), self.rows[at]
        for place in np.flatnonzero(self._trim[0]).tolist() if self._trim else ():
            offsets = fields[place].offsets[0].copy()
            offsets[row : row + 2] = self.spans(place)[:, at]
            fields[place] = fields[place]._replace(offsets=[offsets])
        return fields

    def _decode(self, pages: Sequence[Page]) -> np.ndarray:
        start, size = stored_range(pages)
        return self._unpacker.decode(pages, self._read(self._packed.body_offset + start, size))

    def _read(self, offset: int, size: int) -> np.ndarray:
        while (found := self._fetcher.get(self._chunk, offset, size)) is None:
            self._fetcher.fetch()
        return found
