"""A file of any dialect but the native one has no index of chunks, so one scan builds it."""

from __future__ import annotations

import copy
import hashlib
import struct
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from recordkit.errors import BadValueError, CorruptionError, RecordKitError
from recordkit.formats.base import ChunkFile, Progress, read_twice_if_damaged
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
from recordkit.tensor.values.conform import needed_fields
from recordkit.threads import fork_count

_ABSENT_VALUE_BYTES = 9  # Even an absent value takes an offset and a null code.
_READ_AHEAD_BYTES = 64 << 20
_half_read: weakref.WeakSet[FileContent] = weakref.WeakSet()
"""These compressed files keep their place between reads. They share those bytes, since a mix may have hundreds."""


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
            checksum = crc32c(content.window(offset, found.size))
            if isinstance(found, Loss):
                if found.records is None:
                    raise found.error
                self._damage[offset] = found.error
                survey.pass_over(found.records)
                rows.append((offset, found.size, 0, checksum, found.records, found.records))
            elif len(found.records):
                decoded = int(found.records.sizes.sum())
                rows.append((offset, found.size, decoded, checksum, len(found.records), survey.add(found.records)))
                codecs.add(content.codec or found.codec)
            digest.update(struct.pack("<QI", found.size, checksum))
        self._decoder = survey.decoder
        self._rare_fields = self._decoder.rare_fields
        if self._damage and (self._decoder.regroups or not codecs):  # The damage hides the count or the schema.
            raise next(iter(self._damage.values()))
        *table, stored, examples = np.array(rows, np.int64).reshape(-1, 6).T
        records = examples if self._decoder.regroups else stored
        self._offsets, self.sizes, self.decoded_sizes, self._checksums = (column[records > 0] for column in table)
        self.records = records[records > 0]
        self.schema, self.fingerprint = self._decoder.schema, digest.digest()
        self.codec = "mixed" if len(codecs) > 1 else next(iter(codecs), content.codec or "none")
        self.is_seekable = content.codec is None
        self._inflating = _SharedContent(container, int((self._offsets + self.sizes).max(initial=0)))
        if not rows and survey.is_guess:
            self.schema = Schema()  # An empty shard must add no field to the schema of its neighbours.

    def load(self, chunks: Sequence[int], schema: Schema, allocate: Allocate) -> list[Buffers | CorruptionError]:
        # A lone field stays dense, since its offsets may be wanted as lengths.
        rare = [field for field in schema.fields if field in self._rare_fields] if len(schema) > 1 else []
        usual = Schema(field for field in schema.fields if field not in self._rare_fields) if rare else schema
        fields = needed_fields(self.schema, usual)

        def decode(chunk: int, data: np.ndarray | CorruptionError) -> Buffers | CorruptionError:
            if isinstance(data, CorruptionError):
                return data
            container = self._container
            try:
                records = container.take(data, len(data), True).records
                batch = decoded_batch(self.file.name, self._decoder, records, fields, int(self.records[chunk]))
                dense = iter(buffers_of(self.conformed(chunk, batch, _keeping_narrow(usual, batch.schema))))
                sparse = dict(zip(rare, self._decoder.decode_rare(records, rare), strict=True))
            except BadValueError:
                raise  # A value that does not fit its declared type is no damage.
            except (ValueError, Short) as fault:
                return corruption(container, container.content(self.file), int(self._offsets[chunk]), fault)
            return [sparse.get(field) or next(dense) for field in schema.fields]

        return list(map(decode, chunks, self._read(chunks)))

    def _read(self, chunks: Sequence[int]) -> list[np.ndarray | CorruptionError]:
        known = {chunk: self._damage.get(self._offsets[chunk]) for chunk in chunks}
        sound = [chunk for chunk in chunks if not known[chunk]]
        fetched = dict(zip(sound, read_twice_if_damaged(self.file, sound, self._fetch), strict=True))
        errors = [each for each in fetched.values() if isinstance(each, CorruptionError)]
        if errors and not self.is_seekable:
            raise errors[0]  # This cannot be skipped, as the file would be inflated again for each later chunk.
        return [copy.copy(known[chunk]) or fetched[chunk] for chunk in chunks]

    def _fetch(self, file: InputFile, chunks: Sequence[int]) -> list[np.ndarray | CorruptionError]:
        """Return each chunk's bytes if they are those that the scan saw.

        The dialect's own checks would not do, since another file that was copied over this one passes them all.
        """
        ranges = [(int(self._offsets[chunk]), int(self.sizes[chunk])) for chunk in chunks]
        stored = file.read_ranges(ranges) if self.is_seekable else self._inflating.read_ranges(file, ranges)
        fetched = [
            data if (crc32c(data), len(data)) == (self._checksums[chunk], size) else self._changed(chunk, data)
            for chunk, (_, size), data in zip(chunks, ranges, stored, strict=True)
        ]
        if not self.is_seekable and any(isinstance(each, CorruptionError) for each in fetched):
            self._inflating.forget()  # Nothing that is inflated after a bad byte can be trusted.
        return fetched

    def _changed(self, chunk: int, data: np.ndarray) -> CorruptionError:
        offset, cause = int(self._offsets[chunk]), "a chunk fails its checksum"
        try:  # The dialect's own checks may know the very record.
            if (sound := self._container.take(data, len(data), True).size) < len(data):
                offset += sound
                self._container.take(data[sound:], len(data), True)
        except (ValueError, Short) as fault:
            cause = str(fault) if isinstance(fault, ValueError) else cause
        first, last = (int(self.records[:end].sum()) for end in (chunk, chunk + 1))
        cause += f". Records {first}-{last - 1} have changed since the file was opened, so they cannot be read"
        remedy = "If the file was overwritten, open it again. Otherwise it has been damaged, so copy it again."
        return CorruptionError(self.file.name, offset if self.is_seekable else 0, cause, remedy)


def decoded_batch(path: str, decoder: Decoder, records: Spans, fields: Schema, length: int) -> Batch:
    """Decode the given fields of the records. Integers stay as narrow as the decoder left them."""
    if _ABSENT_VALUE_BYTES * len(records) * len(fields) > MAX_CHUNK_BYTES:
        raise RecordKitError(  # This is not damage, so a stream must not skip it.
            f"{path}: {len(records):,} records of {len(fields):,} fields would be beyond the limit of "
            f"{MAX_CHUNK_BYTES >> 20:,} MiB for a chunk. Choose fewer fields with columns= or --columns."
        )
    tensors = decoder.decode(records, fields)
    if any(len(tensor) != length for tensor in tensors):
        raise ValueError("the records here have changed since the file was opened")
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
    """This keeps its place in a compressed file between reads. A pickled or forked copy starts from the beginning."""

    def __init__(self, container: Container, size: int) -> None:
        self._container, self._size = container, size
        # Both are kept by `fork_count`, since a child must not touch what a thread of its parent was using.
        self._locks: dict[int, threading.Lock] = {}
        self._contents: dict[int, FileContent] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _SharedContent, (self._container, self._size)

    def read_ranges(self, file: InputFile, ranges: Sequence[ByteRange]) -> list[np.ndarray]:
        with self._locks.setdefault(process := fork_count(), threading.Lock()):
            # The place is dropped after a failure, and at the end, or a dataset would hold a block for each file.
            content = self._contents.pop(process, None) or self._container.content(file)
            content.limit_read_ahead(_READ_AHEAD_BYTES // max(len(_half_read), 1))
            windows = [content.window(*range) for range in ranges]
            if ranges and sum(ranges[-1]) < self._size:
                self._contents[process] = content
                _half_read.add(content)
            else:
                _half_read.discard(content)
            return windows

    def forget(self) -> None:
        self._contents.pop(fork_count(), None)
