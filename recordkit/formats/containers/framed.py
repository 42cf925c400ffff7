"""The framing of MXNet and SageMaker: records in one or more parts, each after a magic. There is no checksum."""

from __future__ import annotations

import struct
from typing import TypeVar

import numpy as np

from recordkit.formats.containers.base import Container, OverLimit, Packed, Run, Short, Skip, check_record_sizes
from recordkit.formats.containers.resync import find_magic, numbers_at, to_next_window
from recordkit.kernels.frames import FIRST, FLAG_SHIFT, LAST, MIDDLE, PART_MAGIC, walk_parts
from recordkit.kernels.spans import Spans, joined
from recordkit.limits import MAX_CHUNK_BYTES

MAGIC = struct.pack("<I", PART_MAGIC)
_HEADER_BYTES = 8
_NOT_FOLLOWED = "neither a record nor the end of the file comes after the record here"

Size = TypeVar("Size", int, np.ndarray)


class Framed(Container):
    unit = "record"
    codecs = ("none",)
    max_record_bytes = (1 << FLAG_SHIFT) - 1

    def __init__(self, name: str, cuts_at_magic: bool) -> None:
        self.name, self._cuts_at_magic = name, cuts_at_magic

    def take(self, data: np.ndarray, limit: int, is_last: bool) -> Run:
        parts, halt = walk_parts(data, limit)
        if not len(parts):
            raise _fault_at(data, halt)
        firsts = np.flatnonzero(data[parts.starts - 1] >> 5 <= FIRST)
        end = _padded(int(parts.stops[-1]))
        # The next header is the only witness to a record's length, and to its tail not being overwritten.
        is_out_of_sight = not is_last and end + _HEADER_BYTES > len(data)
        if is_out_of_sight or not _is_nearly_a_header(data[end:]):
            if len(firsts) == 1:
                raise Short(end + _HEADER_BYTES) if is_out_of_sight else ValueError(_NOT_FOLLOWED)
            end = int(parts.starts[firsts[-1]]) - _HEADER_BYTES  # the last record is left for the next call
            parts, firsts = parts[: firsts[-1]], firsts[:-1]
        records = parts if len(firsts) == len(parts) else self._join(parts, firsts)
        return Run(end, records, offsets=parts.starts[firsts] - _HEADER_BYTES)

    def skip(self, data: np.ndarray, is_last: bool) -> Skip:
        starts = find_magic(data, PART_MAGIC, _HEADER_BYTES)
        starts = starts[data[starts + 7] >> 5 <= FIRST]
        if self._cuts_at_magic:
            # No record holds an aligned magic, so those are true headers, unless a lost head has shifted them all.
            starts = starts[starts % 4 == 0] if (starts % 4 == 0).any() else starts
        elif (claimed := _claimed_end(data)) > _HEADER_BYTES and claimed in [*starts.tolist(), len(data)]:
            return Skip(claimed)
        elif claimed > len(data) and is_last and data[:4].tobytes() == MAGIC:
            stops = _padded(starts + _HEADER_BYTES + numbers_at(data, starts + 4) % (1 << FLAG_SHIFT))
            if len(data) not in stops:
                return Skip(len(data))  # the file is cut off here, so any header that follows lies inside this record
        return Skip(int(starts[0])) if len(starts) else to_next_window(data, is_last, _HEADER_BYTES)

    def pack(self, records: Spans, codec: str) -> Packed:
        sizes = records.sizes
        padding = Spans(np.zeros(3, np.uint8), np.zeros_like(sizes), -sizes % 4)
        frames = joined(MAGIC, Spans.of_rows(sizes.astype(np.uint32)), records, padding)
        if self._cuts_at_magic and np.count_nonzero(frames.data.view(np.uint32) == PART_MAGIC) > len(frames):
            return _cut_at_magic(frames, sizes)
        return Packed(frames.data, frames.starts)

    def _join(self, parts: Spans, firsts: np.ndarray) -> Spans:
        is_glued = np.full(len(parts), self._cuts_at_magic)
        is_glued[firsts] = False
        records = joined(Spans.repeated(MAGIC, len(parts)).only(is_glued), parts).grouped(np.append(firsts, len(parts)))
        check_record_sizes(records)
        return records


def _cut_at_magic(frames: Spans, sizes: np.ndarray) -> Packed:
    """Turn each aligned magic inside a record into the header of a further part, by putting a length after it."""
    words = frames.data.view(np.uint32)
    magics = np.flatnonzero(words == PART_MAGIC)
    is_first = np.isin(magics, frames.starts // 4)
    is_final = np.append(is_first[1:], True)
    starts, stops = 4 * magics + np.where(is_first, _HEADER_BYTES, 4), np.append(4 * magics[1:], 0)
    stops[is_final] = frames.starts + _HEADER_BYTES + sizes
    flags = np.where(is_first, FIRST * ~is_final, np.where(is_final, LAST, MIDDLE))
    lengths = flags << FLAG_SHIFT | stops - starts
    words[magics[is_first] + 1] = lengths[is_first]
    words = np.insert(words, magics[~is_first] + 1, lengths[~is_first].astype(np.uint32))
    return Packed(words.view(np.uint8), frames.starts + 4 * np.cumsum(~is_first)[is_first])


def _fault_at(data: np.ndarray, at: int) -> Exception:
    """Why the first record ends badly at the part at `at`."""
    header = data[at : at + _HEADER_BYTES].tobytes()
    if not MAGIC.startswith(header[:4]):
        return ValueError("a record lacks its last part" if at else "no record starts here")
    if len(header) == _HEADER_BYTES and header[7] >> 5 not in ((MIDDLE, LAST) if at else (0, FIRST)):
        return ValueError(f"a part of a record has the flag {header[7] >> 5}, which is out of turn")
    if (end := at + _claimed_end(data[at:])) > MAX_CHUNK_BYTES:
        return OverLimit("record", end)
    if end > len(data):
        return Short(max(end, 2 * at))  # doubling, so that a record of many parts takes few reads
    return ValueError("a record is padded with something other than zeros")


def _is_nearly_a_header(data: np.ndarray) -> bool:
    """Whether the file ends here, or a header lies here of which at least the magic or the length has survived."""
    magic = data[:4].tobytes()
    if MAGIC.startswith(magic) or sum(found == wanted for found, wanted in zip(magic, MAGIC, strict=False)) == 3:
        return True
    end = _claimed_end(data)
    return _HEADER_BYTES < end <= len(data) and MAGIC.startswith(data[end : end + 4].tobytes())


def _claimed_end(data: np.ndarray) -> int:
    return _padded(_HEADER_BYTES + int.from_bytes(data[4:8].tobytes(), "little") % (1 << FLAG_SHIFT))


def _padded(size: Size) -> Size:
    return size + -size % 4


MXNET = Framed("mxnet", cuts_at_magic=True)
SAGEMAKER = Framed("sagemaker", cuts_at_magic=False)
