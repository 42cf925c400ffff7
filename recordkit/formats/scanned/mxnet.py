"""What MXNet adds to its container: the .idx file of keys and offsets, and InsightFace's use of those keys."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Callable, Iterator

import numpy as np

from recordkit.errors import RecordKitWarning
from recordkit.formats.base import ChunkFile, Damage, Progress, Sink
from recordkit.formats.containers.base import Packed, Run
from recordkit.formats.containers.framed import MAGIC, MXNET
from recordkit.formats.payloads.images import HEADER, IMAGE_ENCODER, RANGE_BYTES, are_key_ranges, are_ranges, headers_of
from recordkit.formats.scanned.dialect import ScannedDialect
from recordkit.formats.scanned.file import ScannedFile
from recordkit.formats.scanned.salvage import salvaged
from recordkit.formats.scanned.sink import ContainerSink
from recordkit.formats.scanned.walk import Walk, walk
from recordkit.kernels.spans import Spans
from recordkit.storage.files import InputFile, OutputFile
from recordkit.tensor.batch import Batch
from recordkit.tensor.schema import Schema

_EXTENSION, _INDEX_EXTENSION = ".rec", ".idx"
_RANGE_HEADER = MAGIC + RANGE_BYTES.to_bytes(4, "little")
_RANGE_FRAME_BYTES = len(_RANGE_HEADER) + RANGE_BYTES
_MOST_IDENTITIES = 4 << 20
_LINES_AT_ONCE = 1 << 16


class MXNetDialect(ScannedDialect):
    """The scan is always made, since an index that lacks a line would lose a record. The index is checked by it."""

    def __init__(self) -> None:
        super().__init__(MXNET, (_EXTENSION,), "irheader", IMAGE_ENCODER)

    def open(self, file: InputFile, payload: str | None, progress: Progress | None = None) -> ChunkFile:
        offsets: list[np.ndarray] = []
        opened = ScannedFile(MXNET, file, self._survey(file, payload), progress, _noting(offsets))
        if (index := _index_of(file)) is not None:
            _check_index(file, index, offsets)  # only warns of a cut, since the records before it are sound
        elif _takes_index(file) and offsets:
            _warn(file, f"{file.name} has no {_INDEX_EXTENSION} file beside it")
        return opened

    def salvage(self, file: InputFile, progress: Progress | None = None) -> Iterator[Batch | Damage]:
        offsets: list[np.ndarray] = []
        content, is_sound = MXNET.content(file), True
        for part in salvaged(content, _noting(offsets)(walk(MXNET, content, progress))):
            is_sound &= isinstance(part, Batch)
            yield part
        if is_sound and (index := _index_of(file)) is not None and (lost := _check_index(file, index, offsets)):
            cause = f"{index.name} lists further records from here on, so the file is cut off"
            yield Damage(file.name, file.size, 0, cause, sum(map(len, offsets)), lost)

    def _guess(self, file: InputFile) -> str:
        return "insightface" if _is_insightface(file) else "irheader"

    def _sink(self, output: OutputFile, codec: str) -> Sink:
        return _IndexingSink(output, codec) if _takes_index(output) else super()._sink(output, codec)


class _IndexingSink(ContainerSink):
    """A record's key is its position, but in InsightFace's layout it is its id, which the bookkeeping refers to."""

    def __init__(self, output: OutputFile, codec: str) -> None:
        super().__init__(MXNET, IMAGE_ENCODER, output, codec)
        self._index = output.sibling(_INDEX_EXTENSION)
        self._offsets: list[np.ndarray] = [np.empty(0, np.int64)]
        self._ids: list[np.ndarray] | None = []
        self._has_key_zero = False

    def finish(self, schema: Schema) -> None:
        super().finish(schema)
        offsets = np.concatenate(self._offsets).astype(np.uint64)
        keys = np.arange(len(offsets), dtype=np.uint64)
        if self._ids and self._has_key_zero and len(np.unique(ids := np.concatenate(self._ids))) == len(ids):
            keys = ids
        for at in range(0, len(keys), _LINES_AT_ONCE):
            numbers = np.column_stack([keys[at : at + _LINES_AT_ONCE], offsets[at : at + _LINES_AT_ONCE]])
            self._index.write(b"%d\t%d\n" * len(numbers) % tuple(numbers.ravel().tolist()))

    def _packed(self, records: Spans, packed: Packed) -> None:
        self._offsets.append(self._output.size + packed.offsets)
        if self._ids is not None and records.sizes.min() >= HEADER.itemsize:
            self._ids.append(headers_of(records)["id"].copy())
            self._has_key_zero |= bool((are_key_ranges(records) & (self._ids[-1] == 0)).any())
        else:
            self._ids = None


def _noting(offsets: list[np.ndarray]) -> Callable[[Walk], Walk]:
    """Passes a walk on, and adds the offsets of its records to the list."""

    def noted(ranges: Walk) -> Walk:
        for offset, found in ranges:
            if isinstance(found, Run):
                offsets.append(offset + found.offsets)
            yield offset, found

    return noted


def _takes_index(file: InputFile | OutputFile) -> bool:
    """Under other names, such as `train.0` and `train.1`, several files would claim one index."""
    return file.name.lower().endswith(_EXTENSION)


def _index_of(file: InputFile) -> InputFile | None:
    return file.sibling(_INDEX_EXTENSION) if _takes_index(file) else None


def _check_index(file: InputFile, index: InputFile, found: list[np.ndarray]) -> int:
    """Warn if it is wrong. If it is right up to the file's end and goes on from there, count the records cut off."""
    offsets = np.concatenate([np.empty(0, np.int64), *found])
    try:
        listed = _listed_offsets(index, len(offsets))
    except ValueError as problem:
        _warn(file, f"{index.name} {problem}")
        return 0
    is_cut = np.array_equal(listed[: len(offsets) + 1], np.append(offsets, file.size))
    if len(listed) != len(offsets):
        cut = ", so that may be cut off" * is_cut
        _warn(file, f"{index.name} lists {len(listed):,} records, but {file.name} has {len(offsets):,}{cut}")
    elif (wrong := listed != offsets).any():
        record = int(wrong.argmax())
        _warn(file, f"{index.name} is wrong: it does not list record {record} at byte {offsets[record]}")
    return len(listed) - len(offsets) if is_cut else 0


def _listed_offsets(index: InputFile, records: int) -> np.ndarray:
    """In ascending order. Raises ValueError(problem)."""
    if index.size > 64 * records + (1 << 20):
        raise ValueError(f"is far too large to be the index of {records:,} records")
    try:
        text = index.read(0, index.size).decode("utf-8-sig")
        return np.sort(np.loadtxt(io.StringIO(text), np.int64, usecols=1, ndmin=1) if text.strip() else [])
    except ValueError:
        raise ValueError("is not lines of a key and an offset") from None


def _warn(file: InputFile, problem: str) -> None:
    warnings.warn(
        f"{problem}. The records were found by a scan instead. "
        f"For a copy with a correct index, run: recordkit repair {file.name} -o FIXED.rec",
        RecordKitWarning,
        stacklevel=2,
    )


def _is_insightface(file: InputFile) -> bool:
    """Whether key 0 is a range of keys. It is found by the index, or else as id 0, first or among the last records."""
    index = _index_of(file)
    if index is not None and index.size <= 8 * file.size + (1 << 20):
        line = re.search(rb"\n(?:\xef\xbb\xbf)?0[ \t]+(\d{1,18})", b"\n" + index.read(0, index.size))
        if line and are_key_ranges(_ranges_at(file, int(line[1]), 1)).any():
            return True
    tail = _ranges_at(file, file.size - _RANGE_FRAME_BYTES, 1)
    if len(tail):
        most = min(file.size // _RANGE_FRAME_BYTES, _MOST_IDENTITIES)
        tail = _ranges_at(file, file.size - most * _RANGE_FRAME_BYTES, most)
    has_pictures = len(tail) * _RANGE_FRAME_BYTES < file.size
    places = (_ranges_at(file, 0, 1), tail)
    return has_pictures and any((are_key_ranges(each) & (headers_of(each)["id"] == 0)).any() for each in places)


def _ranges_at(file: InputFile, offset: int, count: int) -> Spans:
    """Of `count` frames of a bookkeeping record's size from `offset` on, those at the end that really are such."""
    count *= 0 <= offset <= file.size - count * _RANGE_FRAME_BYTES
    data = np.frombuffer(file.read(offset, count * _RANGE_FRAME_BYTES) if count else b"", np.uint8)
    starts = np.arange(count) * _RANGE_FRAME_BYTES + len(_RANGE_HEADER)
    records = Spans(data, starts, starts + RANGE_BYTES)
    is_framed = data.view(np.uint64)[:: _RANGE_FRAME_BYTES // 8] == int.from_bytes(_RANGE_HEADER, "little")
    others = np.flatnonzero(~(is_framed & are_ranges(records)))
    return records[others[-1] + 1 :] if len(others) else records
