"""A file of any dialect but the native one has no index of chunks, so one scan builds it."""

from __future__ import annotations

import copy
import hashlib
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from recordkit.errors import CorruptionError, RecordKitError
from recordkit.formats.base import ChunkFile, Progress
from recordkit.formats.containers.base import Container, Short
from recordkit.formats.containers.content import FileContent
from recordkit.formats.payloads.base import Decoder
from recordkit.formats.payloads.survey import Survey
from recordkit.formats.scanned.walk import Loss, Walk, corruption, walk
from recordkit.kernels.checksum import crc32c
from recordkit.kernels.gather import Buffers
from recordkit.kernels.spans import Spans
from recordkit.limits import MAX_CHUNK_BYTES
from recordkit.storage.files import Allocate, ByteRange, InputFile
from recordkit.tensor.batch import Batch, assemble_batch
from recordkit.tensor.buffers import buffers_of
from recordkit.tensor.schema import Field, Schema
from recordkit.tensor.values.conform import conform, needed_fields

_ABSENT_VALUE_BYTES = 9  # Even an absent value takes an offset and a null code.
_CHANGED = "the records here have changed since the file was opened"


class ScannedFile(ChunkFile):
    """A chunk here is one of the dialect's own chunks or, if it has none, a run of records that the scan has cut.

    Damage to a known number of records becomes a chunk that fails when it is read, so that a stream can skip it.
    Any other damage fails the scan.
    """

    def __init__(
        self,
        container: Container,
        file: InputFile,
        survey: Survey,
        progress: Progress | None,
        watched: Callable[[Walk], Walk] = iter,
    ) -> None:
        self.file, self.format, self.metadata, self._container = file, container.name, {}, container
        content, digest = container.content(file), hashlib.blake2b(digest_size=16)
        rows, codecs, self._damage = [], set(), {}
        for offset, found in watched(walk(container, content, progress)):
            if isinstance(found, Loss):
                if found.records is None:
                    raise found.error
                self._damage[offset] = found.error
                survey.pass_over(found.records)
                rows.append((offset, found.size, found.records, found.records))
            elif len(found.records):
                rows.append((offset, found.size, len(found.records), survey.add(found.records)))
                codecs.add(content.codec or found.codec)
            digest.update(struct.pack("<QI", found.size, crc32c(content.window(offset, found.size))))
        self._decoder = survey.decoder
        if self._damage and (self._decoder.regroups or not codecs):  # The damage hides the count or the schema.
            raise next(iter(self._damage.values()))
        offsets, sizes, stored, examples = np.array(rows, np.int64).reshape(-1, 4).T
        records = examples if self._decoder.regroups else stored
        self._offsets, self.sizes, self.records = offsets[records > 0], sizes[records > 0], records[records > 0]
        self.schema, self.fingerprint = self._decoder.schema, digest.digest()
        self.codec = "mixed" if len(codecs) > 1 else next(iter(codecs), content.codec or "none")
        self.is_seekable = content.codec is None
        self._inflating = _SharedContent(container, file, int((offsets + sizes).max(initial=0)))
        if not rows and survey.is_guess:
            self.schema = Schema()  # An empty shard must add no field to the schema of its neighbours.

    def read(self, chunks: Sequence[int], schema: Schema) -> list[Batch | CorruptionError]:
        fields = needed_fields(self.schema, schema)
        decoded = self._decode(chunks, fields)
        return [batch if isinstance(batch, CorruptionError) else conform(batch, fields) for batch in decoded]

    def load(self, chunks: Sequence[int], schema: Schema, allocate: Allocate) -> list[Buffers | CorruptionError]:
        decoded = self._decode(chunks, needed_fields(self.schema, schema))
        return [
            batch
            if isinstance(batch, CorruptionError)
            else buffers_of(self.conformed(chunk, batch, _keeping_narrow(schema, batch.schema)))
            for chunk, batch in zip(chunks, decoded, strict=True)
        ]

    def _decode(self, chunks: Sequence[int], fields: Schema) -> list[Batch | CorruptionError]:
        ranges = [(int(self._offsets[chunk]), int(self.sizes[chunk])) for chunk in chunks]
        stored = self.file.read_ranges(ranges) if self.is_seekable else self._inflating.read_ranges(ranges)
        results: list[Batch | CorruptionError] = []
        for chunk, (offset, size), data in zip(chunks, ranges, stored, strict=True):
            if offset in self._damage:
                results.append(copy.copy(self._damage[offset]))
                continue
            try:
                run = self._container.take(data, size, True)
                if run.size != size:
                    offset += run.size
                    self._container.take(data[run.size :], size, True)  # If the rest is damaged, this raises the cause.
                    raise ValueError(_CHANGED)
                length = int(self.records[chunk])
                results.append(decoded_batch(self.file.name, self._decoder, run.records, fields, length))
            except (ValueError, Short) as fault:
                results.append(corruption(self._container, self._container.content(self.file), offset, fault))
        return results


def decoded_batch(path: str, decoder: Decoder, records: Spans, fields: Schema, length: int) -> Batch:
    """Decode the given fields of the records. Integers stay as narrow as the decoder left them."""
    if _ABSENT_VALUE_BYTES * len(records) * len(fields) > MAX_CHUNK_BYTES:
        raise RecordKitError(  # This is not damage, so a stream must not skip it.
            f"{path}: {len(records):,} records of {len(fields):,} fields would be beyond the limit of "
            f"{MAX_CHUNK_BYTES >> 20:,} MiB for a chunk. Choose fewer fields with columns= or --columns."
        )
    tensors = decoder.decode(records, fields)
    if any(len(tensor) != length for tensor in tensors):
        raise ValueError(_CHANGED)
    if any(tensor.type != type for tensor, type in zip(tensors, fields.values(), strict=True)):
        fields = Schema(field._replace(type=each.type) for field, each in zip(fields.fields, tensors, strict=True))
    return assemble_batch(fields, tensors, length)


def _keeping_narrow(wanted: Schema, decoded: Schema) -> Schema:
    """Return `wanted` with any narrower integer types of `decoded`, since gathering widens those at no cost."""

    def narrowed(field: Field) -> Field:
        type, found = field.type, decoded.get(field.name, field.type)
        are_integers = all(each.is_number and each.dtype.kind in "iu" for each in (type, found))
        are_alike = are_integers and (type.levels, type.shape) == (found.levels, found.shape)
        return field._replace(type=found) if are_alike and np.can_cast(found.dtype, type.dtype) else field

    return Schema(map(narrowed, wanted.fields))


class _SharedContent:
    """This keeps its place in a compressed file between reads. A pickled copy starts from the beginning."""

    def __init__(self, container: Container, file: InputFile, size: int) -> None:
        self._container, self._file, self._size, self._lock = container, file, size, threading.Lock()
        self._content: FileContent | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _SharedContent, (self._container, self._file, self._size)

    def read_ranges(self, ranges: Sequence[ByteRange]) -> list[np.ndarray]:
        with self._lock:
            # The place is dropped after a failure, and at the end, or a dataset would hold a block for each file.
            content, self._content = self._content or self._container.content(self._file), None
            windows = [content.window(*range) for range in ranges]
            self._content = content if ranges and sum(ranges[-1]) < self._size else None
            return windows
