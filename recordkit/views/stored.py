"""The view of files as they are stored."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from recordkit.errors import CorruptionError
from recordkit.formats.base import ChunkFile
from recordkit.formats.native import NativeFile
from recordkit.formats.native.picking import PagePicker
from recordkit.formats.picking import Picked, picked_in_parts
from recordkit.kernels.gather import Buffers
from recordkit.storage.files import Allocate
from recordkit.tensor.offsets import offsets_from_lengths, row_offsets
from recordkit.tensor.schema import Schema
from recordkit.threads import computed_once
from recordkit.views.base import View
from recordkit.views.reading import pick_by_loading


class Stored(View):
    """The chunks of `files` end to end, in the fields of `schema`. `whole_schema` has the unselected fields too."""

    def __init__(self, files: Sequence[ChunkFile], schema: Schema, whole_schema: Schema) -> None:
        self.files, self.schema, self._whole_schema = files, schema, whole_schema
        self.counts = _joined(file.records for file in files)
        self.indexed_sizes = _joined(file.sizes for file in files)
        least = self.counts * _least_record_bytes({file.schema for file in files})
        self.sizes = np.maximum.reduce([self.indexed_sizes, _joined(file.decoded_sizes for file in files), least])
        self.record_bytes = float(self.sizes.sum() / max(len(self), 1))
        picks = sum(file.picks_per_chunk(schema) * len(file.records) for file in files)
        self.picks_per_chunk = max(picks / max(len(self.counts), 1), 1)
        self._first_chunks = offsets_from_lengths([len(file.records) for file in files])

    def __reduce__(self) -> tuple[Any, ...]:
        return Stored, (self.files, self.schema, self._whole_schema)

    def identity(self) -> bytes:
        return b"".join(file.fingerprint for file in self.files)

    def with_schema(self, schema: Schema) -> View:
        return Stored(self.files, schema, self._whole_schema)

    def file_numbers(self, chunks: np.ndarray) -> np.ndarray:
        return self._first_chunks.searchsorted(chunks, "right") - 1

    def load(self, chunks: np.ndarray, allocate: Allocate) -> list[Buffers | CorruptionError]:
        file, numbers = self._locate(chunks)
        return file.load(numbers, self.schema, allocate)

    def load_lengths(self, chunks: np.ndarray, name: str) -> list[np.ndarray | CorruptionError]:
        file, numbers = self._locate(chunks)
        # A saved state may have been batched by a field that is no longer selected.
        lods = file.load_lengths(numbers, Schema([self._whole_schema.field(name)]))
        return [lod if isinstance(lod, CorruptionError) else np.diff(row_offsets(lod)) for lod in lods]

    def pick(self, numbers: np.ndarray, cuts: np.ndarray) -> Picked:
        pickers, owners = self._pickers
        if len(pickers) == 1 and pickers[0]:
            return pickers[0].pick(numbers, cuts)

        def pick(owner: int, numbers: np.ndarray, cuts: np.ndarray) -> Picked:
            picker = pickers[owner]
            return picker.pick(numbers, cuts) if picker else pick_by_loading(self, numbers, cuts)

        return picked_in_parts(self.schema, owners[self.file_numbers(self.chunks_of(numbers))], numbers, cuts, pick)

    @computed_once
    def _pickers(self) -> tuple[list[PagePicker | None], np.ndarray]:
        """A picker for each group of native files that are alike, and None for the rest. Then each file's group."""
        groups: dict[object, list[int]] = {}
        for number, file in enumerate(self.files):
            groups.setdefault((file.columns, file.schema) if isinstance(file, NativeFile) else None, []).append(number)
        pickers, owners = [], np.empty(len(self.files), np.int64)
        for owner, members in enumerate(groups.values()):
            native = [file for number in members if isinstance(file := self.files[number], NativeFile)]
            firsts = self.starts[self._first_chunks[members]].tolist()
            pickers.append(PagePicker(native, firsts, self.schema) if native else None)
            owners[members] = owner
        return pickers, owners

    def _locate(self, chunks: np.ndarray) -> tuple[ChunkFile, list[int]]:
        """Return the file that holds these chunks, and their numbers within it."""
        number = self.file_numbers(chunks)[0]
        return self.files[number], (chunks - self._first_chunks[number]).tolist()


def _joined(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int64), *arrays])


def _least_record_bytes(schemas: Iterable[Schema]) -> int:
    """Return what a record takes once it is loaded, even from a chunk that has none of these fields.

    The order depends on this, so it counts the stored fields and not those that are selected or declared.
    """
    sizes: dict[str, int] = {}
    for name, type in (item for schema in schemas for item in schema.items()):
        sizes[name] = max(sizes.get(name, 0), 8 if type.depth else type.row_bytes)  # A sequence takes an offset.
    return sum(sizes.values())
