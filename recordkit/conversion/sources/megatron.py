"""Megatron's indexed datasets: the tokens lie in a `.bin`, and its `.idx` cuts them into sequences and documents.

After its header the index has each sequence's length (int32), each one's offset in bytes (int64), the number of the
sequence at each bound of a document (int64) and, if the data is multimodal, each sequence's mode (int8).
"""

from __future__ import annotations

import dataclasses
import struct
from collections.abc import Iterator, Sequence

import numpy as np

from recordkit.conversion.sources.base import BATCH_BYTES, Reading, Rows, Source, warn
from recordkit.errors import RecordKitError
from recordkit.formats.foreign import MEGATRON_MAGIC
from recordkit.limits import MAX_RECORD_BYTES
from recordkit.storage.files import InputFile
from recordkit.tensor.batch import Batch
from recordkit.tensor.lod import assemble
from recordkit.tensor.offsets import offsets_from_lengths

_HEADER = struct.Struct("<9sQBQQ")
_DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 6: "<f8", 7: "<f4", 8: "<u2"}
_ENTRIES_AT_ONCE = 1 << 16


def paired(source: Source, head: bytes) -> Source | None:
    """Return the input for both files of a pair, if `source`, which starts with `head`, is one of the two."""
    storage, stem, is_index = source.storage, source.path[:-4], head.startswith(MEGATRON_MAGIC)
    if not source.path.endswith(".idx" if is_index else ".bin"):
        return None
    tokens, index = f"{stem}.bin", f"{stem}.idx"
    if is_index and not storage.exists(tokens):
        raise RecordKitError(f"{index} is a Megatron index, but its tokens are missing. Put {tokens} beside it.")
    if not is_index and not (storage.exists(index) and _start_of(storage.open(index)).startswith(MEGATRON_MAGIC)):
        return None
    file = storage.open(tokens) if is_index else source.file()
    remote = file if file.is_remote else None
    return dataclasses.replace(
        source, path=tokens, kind="megatron", size=file.size, remote=remote, files=(tokens, index)
    )


def without_twins(sources: Sequence[Source]) -> list[Source]:
    """Read a pair once although both its files are named, as they are by a shell's `corpus.*`."""
    names = {source.name for source in sources}
    return [
        source
        for source in sources
        if not (source.kind == "megatron" and source.name.endswith(".idx") and f"{source.name[:-4]}.bin" in names)
    ]


def survey(sources: Sequence[Source], reading: Reading) -> bool:
    """Check that every pair fits, and tell whether any document is other than one sequence."""
    indexes = map(_MegatronIndex, sources)
    is_split = [any((np.diff(bounds) != 1).any() for bounds in index.document_bounds()) for index in indexes]
    return any(is_split)


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    index, file, done = _MegatronIndex(source), source.file(), 0
    size, offset = index.dtype.itemsize, 0
    for bounds in index.document_bounds():
        first, bounds = int(bounds[0]), bounds - bounds[0]
        lengths, modes = index.sequences(first, first + int(bounds[-1]), offset)
        ends, start = offsets_from_lengths(lengths)[bounds], 0
        while start < len(ends) - 1:
            stop = max(start + 1, int(np.searchsorted(ends, ends[start] + BATCH_BYTES // size, "right")) - 1)
            if (count := int(ends[stop] - ends[start]) * size) > MAX_RECORD_BYTES:
                raise RecordKitError(
                    f"{source.name}, record {done}: the document takes {count:,} bytes, beyond the limit of "
                    f"{MAX_RECORD_BYTES >> 20} MiB. Read the .bin alone, with --input-format tokens."
                )
            tokens = np.frombuffer(file.read(offset, count), index.dtype)
            columns = {"tokens": assemble(tokens, [ends[start : stop + 1] - ends[start]])}
            own, lod = slice(bounds[start], bounds[stop]), [bounds[start : stop + 1] - bounds[start]]
            if reading.survey:
                columns["sequence_lengths"] = assemble(lengths[own], lod)
            if modes is not None:
                columns["sequence_modes"] = assemble(modes[own], lod)
            reading.advance(count)
            yield Rows(Batch(columns), source.records_from(done))
            start, done, offset = stop, done + stop - start, offset + count
    if not done:
        yield Rows(
            Batch({"tokens": assemble(np.empty(0, index.dtype), [np.zeros(1, np.int64)])}), source.records_from(0)
        )
    if index.loose_sequences:
        warn(
            f"{source.name}: the index puts its last sequences in no document, {index.loose_sequences:,} in all, so "
            "each is a record. To group them, have the builder call end_document()."
        )


class _MegatronIndex:
    """It reads a part of the index at a time, and checks it, as the format has no checksums."""

    def __init__(self, source: Source) -> None:
        if not source.files:
            raise RecordKitError(
                f"{source.name} is not one of a Megatron pair, which is NAME.bin with an intact NAME.idx beside it. "
                "Give such a pair, or read tokens that have no index with --input-format tokens."
            )
        self._file, self._name = source.storage.open(source.files[1]), f"{source.name[:-4]}.idx"
        self._token_bytes = source.size or 0
        if self._file.size < _HEADER.size:
            raise self._damaged(self._file.size, "it ends within its header")
        _, version, code, self._count, self._bounds = _HEADER.unpack(_start_of(self._file))
        if version != 1 or code not in _DTYPES:
            raise self._damaged(9, f"it has version {version} and type {code}, but only 1 and 1 to 8 are known")
        self.dtype = np.dtype(_DTYPES[code])
        self._offsets_at = _HEADER.size + 4 * self._count
        self._bounds_at = self._offsets_at + 8 * self._count
        self._modes_at = self._bounds_at + 8 * self._bounds
        if self._file.size not in (self._modes_at, self._modes_at + self._count):
            raise self._damaged(18, f"its counts need {self._modes_at:,} bytes, but it has {self._file.size:,}")
        stated, self.loose_sequences = 0, 0
        if self._count:
            length = self._array(self._offsets_at - 4, "<i4", 1)[0]
            stated = int(self._array(self._bounds_at - 8, "<i8", 1)[0]) + int(length) * self.dtype.itemsize
        if stated != self._token_bytes:
            raise RecordKitError(
                f"{self._name} describes {stated:,} bytes of tokens, but its .bin has {self._token_bytes:,}. One of "
                "them is cut short or damaged, or they are no pair. Copy both again."
            )

    def document_bounds(self) -> Iterator[np.ndarray]:
        """Yield runs of the sequence numbers that bound the documents. Each run starts where the last has ended."""
        last, done = 0, 0
        while done < self._bounds - 1:
            at = self._bounds_at + 8 * done
            bounds = self._array(at, "<i8", min(_ENTRIES_AT_ONCE, self._bounds - done))
            wrong = (bounds < np.r_[last, bounds[:-1]]) | (bounds > self._count)
            if wrong.any() or bounds[0] != last:
                raise self._damaged(at + 8 * int(wrong.argmax()), "a document's bounds are out of order or of range")
            bounds = bounds[: max(2, int(np.searchsorted(bounds, last + 16 * _ENTRIES_AT_ONCE)))]
            yield bounds
            last, done = int(bounds[-1]), done + len(bounds) - 1
        self.loose_sequences = self._count - last
        for start in range(last, self._count, _ENTRIES_AT_ONCE):
            yield np.arange(start, min(start + _ENTRIES_AT_ONCE, self._count) + 1)

    def sequences(self, start: int, stop: int, offset: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the lengths and any modes of these sequences, which must follow one another from byte `offset`."""
        lengths = self._array(_HEADER.size + 4 * start, "<i4", stop - start)
        offsets = offset + np.r_[0, np.cumsum(lengths, dtype=np.int64)] * self.dtype.itemsize
        stated = self._array(self._offsets_at + 8 * start, "<i8", stop - start)
        if (wrong := (lengths < 0) | (stated != offsets[:-1]) | (offsets[1:] > self._token_bytes)).any():
            number = start + int(wrong.argmax())
            raise self._damaged(self._offsets_at + 8 * number, f"the lengths and offsets disagree at sequence {number}")
        has_modes = self._file.size > self._modes_at
        return lengths, self._array(self._modes_at + start, "i1", stop - start) if has_modes else None

    def _array(self, offset: int, dtype: str, count: int) -> np.ndarray:
        return np.frombuffer(self._file.read(offset, count * np.dtype(dtype).itemsize) if count else b"", dtype)

    def _damaged(self, offset: int, cause: str) -> RecordKitError:
        return RecordKitError(f"{self._name}, byte {offset}: {cause}. Copy it again, or have Megatron write it anew.")


def _start_of(file: InputFile) -> bytes:
    return bytes(file.read(0, min(file.size, _HEADER.size)))
