"""Reading a native file by its frames alone, so that any part of it may be damaged or gone."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from recordkit.errors import BadValueError, CorruptionError
from recordkit.formats.base import Damage, Progress
from recordkit.formats.native import frames
from recordkit.formats.native.catalog import Catalog, parse_catalog, parse_footer
from recordkit.formats.native.decoding import ChunkDecoder, ChunkLocation
from recordkit.formats.native.file import NativeFile
from recordkit.formats.native.frames import FRAME_SIZE, Frame
from recordkit.formats.native.picking import rescued
from recordkit.kernels.checksum import crc32c
from recordkit.limits import MAX_CHUNK_BYTES
from recordkit.storage.files import InputFile, new_block
from recordkit.tensor.batch import Batch
from recordkit.tensor.buffers import batch_from_buffers
from recordkit.tensor.schema import Schema
from recordkit.tensor.values.conform import conform

_SEARCH_BYTES = 1 << 20


class _Found(NamedTuple):
    position: int
    frame: Frame


class Salvage:
    """The frames of a file that can still be found, and the latest intact catalog among them."""

    def __init__(self, file: InputFile) -> None:
        self._file = file
        self._has_header = _passes(file, 0, frames.HEADER_SIZE, lambda head: frames.parse_header(file.name, head))
        self._frames = _own_frames(list(_walk(file)))
        catalogs = filter(None, map(self._catalog_in, reversed(self._frames)))
        self.catalog = next(catalogs, Catalog((), Schema(), {}, "lz4"))
        self._decoder = ChunkDecoder(self.catalog.columns, self.catalog.schema)
        self._data_sizes: dict[int, int] = {}  # of the chunks decoded so far, by position

    def parts(self, progress: Progress | None) -> Iterator[Batch | Damage]:
        """In file order, each run of intact records and each range that is damaged."""
        is_intact = True
        for part in self._parts(progress or (lambda size: None)):
            is_intact = is_intact and isinstance(part, Batch)
            yield part
        if is_intact and (damage := self._index_damage()):
            yield damage

    def _parts(self, progress: Progress) -> Iterator[Batch | Damage]:
        name, size = self._file.name, self._file.size
        # How far the file is accounted for: in its bytes, in the bytes as they were written, and in records.
        position = written = frames.HEADER_SIZE if self._has_header else 0
        record, is_finished = 0, False
        progress(position)
        for found in self._frames:
            start, frame = found
            if start > position or frame.offset != written:
                cause = "bytes are missing" if start <= position else "no intact header is found here"
                yield Damage(
                    name, min(position, start), max(start - position, 0), cause, record, frame.first_record - record
                )
            yield from self._contents(found)
            end = min(start + frame.size, size)
            progress(max(end - position, 0))
            position, written, record = end, frame.offset + frame.size, frame.first_record + frame.records
            is_finished = frame.kind == frames.FOOTER
        progress(size - position)
        if not is_finished:
            cause = "the file is cut short, or its end is damaged"
            yield Damage(
                name, position, size - position, cause, record, 0 if self._lacks_only_footer(position) else None
            )
        elif not self._has_trailer(position, self._frames[-1].frame.size):
            yield Damage(name, position, size - position, "the trailer is damaged or cut short", record, 0)
        elif (end := position + frames.TRAILER_SIZE) < size:
            yield Damage(name, end, size - end, "other bytes follow the end of the file", record, None)

    def _contents(self, found: _Found) -> Iterator[Batch | Damage]:
        start, frame = found
        available = min(frame.size, self._file.size - start)
        cause = None
        if available < frame.size:
            cause = "the file is cut short"
        elif frame.kind == frames.CHUNK:
            try:
                yield from self._chunk_parts(found)
            except BadValueError as error:
                cause = f"a chunk does not fit the schema ({error})"
        elif not self._catalog_in(found):
            cause = "a description of the fields fails its checksum"
        if cause:
            yield Damage(self._file.name, start, available, cause, frame.first_record, frame.records)

    def _chunk_parts(self, found: _Found) -> list[Batch | Damage]:
        start, frame = found
        at = ChunkLocation(start, frame.head_size, frame.body_size, frame.records, frame.checksum, frame.first_record)
        (item,) = self._decoder.decode(self._file, [at], new_block, whole=True, in_place=True)
        if isinstance(item, CorruptionError):
            return rescued(self._file, at, self._decoder)
        batch = batch_from_buffers(*item, frame.records)
        self._data_sizes[start] = _data_size(batch)
        return [conform(batch, self.catalog.schema)]

    def _catalog_in(self, found: _Found) -> Catalog | None:
        start, frame = found
        if frame.kind == frames.CHUNK or frame.body_size:
            return None
        head = _read(self._file, start + FRAME_SIZE, frame.head_size)
        if crc32c(head) != frame.head_checksum:
            head = _read(self._file.afresh(), start + FRAME_SIZE, frame.head_size)
        if crc32c(head) != frame.head_checksum:
            return None
        try:
            return parse_footer(self._file.name, head).catalog if frame.kind == frames.FOOTER else parse_catalog(head)
        except ValueError:
            return None

    def _lacks_only_footer(self, position: int) -> bool:
        """Whether an intact trailer says that all from `position` on was the footer."""
        end = self._file.size - frames.TRAILER_SIZE
        return end >= position and self._has_trailer(end, end - position)

    def _has_trailer(self, position: int, footer_size: int) -> bool:
        return _passes(self._file, position, frames.TRAILER_SIZE, lambda end: frames.parse_trailer(end) == footer_size)

    def _index_damage(self) -> Damage | None:
        """Frames that are all intact may still not be those that the footer lists."""
        start, footer = self._frames[-1]
        found = [
            (position, frame.head_size, frame.body_size, frame.records, frame.checksum)
            for position, frame in self._frames
            if frame.kind == frames.CHUNK
        ]
        try:
            index = NativeFile(self._file).chunks
            is_listed = index[["offset", "head_size", "body_size", "records", "checksum"]].tolist() == found
            if is_listed and (index["data_size"] >= [self._data_sizes.get(chunk[0], 0) for chunk in found]).all():
                return None
            cause = "the index lists other chunks than the file holds"
        except CorruptionError as error:
            cause = error.cause
        return Damage(self._file.name, start, footer.size, cause, footer.first_record, 0)


def has_frames(file: InputFile, within: int) -> bool:
    """Whether the file, which may have lost its head, has a frame of its own among its first bytes."""
    found = _search(file, 0, within)
    return found is not None and found.position <= found.frame.offset


def _data_size(batch: Batch) -> int:
    return sum(tensor.data.nbytes + sum(offsets[1:].nbytes for offsets in tensor.lod) for tensor in batch.values())


def _walk(file: InputFile) -> Iterator[_Found]:
    """Intact frame headers, stepping over each frame that the next one confirms."""
    found = _search(file, 0, file.size)
    if not found or found.position != frames.HEADER_SIZE:
        found = _search(file.afresh(), 0, file.size)
    while found:
        yield found
        start, frame = found
        following = frames.parse_frame(_read(file, start + frame.size, FRAME_SIZE))
        if following and following.file_id == frame.file_id and following.offset == frame.offset + frame.size:
            found = _Found(start + frame.size, following)
        else:  # bytes may be gone from this very frame, and then the next one starts inside it
            found = _search(file.afresh(), start + FRAME_SIZE, file.size)


def _search(file: InputFile, start: int, stop: int) -> _Found | None:
    for origin in range(start, min(stop, file.size), _SEARCH_BYTES):
        block, at = _read(file, origin, _SEARCH_BYTES + FRAME_SIZE), -1
        while (at := block.find(frames.SYNC, at + 1)) >= 0:
            if frame := frames.parse_frame(block[at : at + FRAME_SIZE]):
                return _Found(origin + at, frame)
    return None


def _own_frames(candidates: list[_Found]) -> list[_Found]:
    """Leave out the frames of files inside records. Those lie further from where they were written than ours do."""
    outermost = min(candidates, key=lambda found: found.position - found.frame.offset, default=None)
    if outermost is None or outermost.position > outermost.frame.offset:
        return []
    own, written, record = [], 0, 0
    for found in candidates:
        frame = found.frame
        is_next = frame.offset >= written and frame.first_record >= record
        if frame.file_id == outermost.frame.file_id and is_next and frame.size <= MAX_CHUNK_BYTES:
            own.append(found)
            written, record = frame.offset + frame.size, frame.first_record + frame.records
    return own


def _passes(file: InputFile, offset: int, size: int, check: Callable[[bytes], object]) -> bool:
    """Tell whether those bytes pass a check, if need be on a second read, as only the reply may have been bad."""
    return bool(check(_read(file, offset, size)) or check(_read(file.afresh(), offset, size)))


def _read(file: InputFile, offset: int, size: int) -> bytes:
    """Up to `size` bytes."""
    return file.read(offset, min(size, file.size - offset)) if offset < file.size else b""
