"""MXNet's container as a dialect that checks and writes the .idx file beside it."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from recordkit.formats.base import ChunkFile, Damage, Progress, Sink
from recordkit.formats.containers.base import Packed, Run
from recordkit.formats.containers.framed import MXNET
from recordkit.formats.payloads.images import HEADER, IMAGE_ENCODER, are_key_ranges, headers_of
from recordkit.formats.scanned.dialect import ScannedDialect
from recordkit.formats.scanned.file import ScannedFile
from recordkit.formats.scanned.insightface import Identities, is_insightface
from recordkit.formats.scanned.mxnet_index import (
    EXTENSION,
    INDEX_EXTENSION,
    check_index,
    index_of,
    keys_of,
    takes_index,
    warn_of_index,
)
from recordkit.formats.scanned.salvage import salvaged
from recordkit.formats.scanned.sink import ContainerSink
from recordkit.formats.scanned.walk import Walk, walk
from recordkit.kernels.spans import Spans
from recordkit.storage.files import InputFile, OutputFile
from recordkit.tensor.batch import Batch
from recordkit.tensor.schema import Schema

_LINES_AT_ONCE = 1 << 16


class MXNetDialect(ScannedDialect):
    """The scan is always made, since an index that lacks a line would lose a record. The index is checked by it."""

    def __init__(self) -> None:
        super().__init__(MXNET, (EXTENSION,), "irheader", IMAGE_ENCODER)

    def open(self, file: InputFile, payload: str | None, progress: Progress | None = None) -> ChunkFile:
        offsets: list[np.ndarray] = []
        opened = ScannedFile(MXNET, file, self._survey(file, payload), progress, _noting(offsets))
        if (index := index_of(file)) is not None:
            check_index(file, index, _joined(offsets))  # A cut is only warned of, as the records before it are sound.
        elif takes_index(file) and offsets:
            warn_of_index(file, f"{file.name} has no {INDEX_EXTENSION} file beside it")
        return opened

    def salvage(self, file: InputFile, progress: Progress | None = None) -> Iterator[Batch | Damage]:
        offsets: list[np.ndarray] = []
        content, is_sound, identities = MXNET.content(file), True, Identities() if is_insightface(file) else None
        ranges = _noting(offsets)(walk(MXNET, content, progress))
        for part in salvaged(content, identities.noting(ranges) if identities else ranges):
            is_sound &= isinstance(part, Batch)
            yield part
        if not is_sound:
            return
        index, found = index_of(file), _joined(offsets)
        if index is not None and (lost := check_index(file, index, found)):
            cause = f"{index.name} lists further records from here on, so the file is cut off"
            yield Damage(file.name, file.size, 0, cause, len(found), lost)
        elif identities:
            identities.check(file.name, None if index is None else keys_of(index, found))

    def _guess(self, file: InputFile) -> str:
        return "insightface" if is_insightface(file) else "irheader"

    def _sink(self, output: OutputFile, codec: str) -> Sink:
        return _IndexingSink(output, codec) if takes_index(output) else super()._sink(output, codec)


class _IndexingSink(ContainerSink):
    """A record's key is its position, but in InsightFace's layout it is its id, which the bookkeeping refers to."""

    def __init__(self, output: OutputFile, codec: str) -> None:
        super().__init__(MXNET, IMAGE_ENCODER, output, codec)
        self._index = output.sibling(INDEX_EXTENSION)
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


def _joined(offsets: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int64), *offsets])
