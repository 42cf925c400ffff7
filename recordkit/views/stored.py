"""The view of files as they are stored."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from recordkit.errors import CorruptionError
from recordkit.formats.base import ChunkFile
from recordkit.formats.native import NativeFile
from recordkit.formats.native.picking import PagePicker
from recordkit.formats.picking import Lost, Picked, Trim, picked_in_parts
from recordkit.kernels.gather import Buffers
from recordkit.storage.files import Allocate
from recordkit.tensor.offsets import offsets_from_lengths, row_offsets
from recordkit.tensor.schema import Schema
from recordkit.threads import computed_once
from recordkit.views.base import Measured, View
from recordkit.views.measuring import LENGTHS_PER_TASK
from recordkit.views.reading import loading_pool, pick_by_loading, pick_whole_and_trim, tasks_of


class Stored(View):
    """The chunks of `files` end to end, in the fields of `schema`. `whole_schema` has the unselected fields too."""

    def __init__(
        self, files: Sequence[ChunkFile], schema: Schema, whole_schema: Schema, appends: Sequence[Sequence[str]] = ()
    ) -> None:
        self.files, self.schema, self._whole_schema, self.appends = files, schema, whole_schema, appends
        self.counts = _joined(file.records for file in files)
        self.indexed_sizes = _joined(file.sizes for file in files)
        least = self.counts * _least_record_bytes({file.schema for file in files})
        self.sizes = np.maximum.reduce([self.indexed_sizes, _joined(file.decoded_sizes for file in files), least])
        if np.array_equal(self.sizes, self.indexed_sizes):  # This is usual, and there may be millions.
            self.sizes = self.indexed_sizes
        self.record_bytes = float(self.sizes.sum() / max(len(self), 1))
        picks = sum(file.picks_per_chunk(schema) * len(file.records) for file in files)
        self.picks_per_chunk = max(picks / max(len(self.counts), 1), 1)
        self._first_chunks = offsets_from_lengths([len(file.records) for file in files])

    def __reduce__(self) -> tuple[Any, ...]:
        return Stored, (self.files, self.schema, self._whole_schema, self.appends)

    def identity(self) -> bytes:
        return b"".join(file.fingerprint for file in self.files)

    def with_schema(self, schema: Schema) -> View:
        return Stored(self.files, schema, self._whole_schema, self.appends)

    def file_numbers(self, chunks: np.ndarray) -> np.ndarray:
        return self._first_chunks.searchsorted(chunks, "right") - 1

    def load(self, chunks: np.ndarray, allocate: Allocate) -> list[Buffers | CorruptionError]:
        file, numbers = self._locate(chunks)
        return file.load(numbers, self.schema, allocate)

    def lengths(self, numbers: np.ndarray, name: str) -> Measured:
        # A saved state may have been batched by a field that is no longer selected.
        schema = Schema([self._whole_schema.field(name)])
        if (picker := self._only_picker()) and (found := picker.lengths(numbers, schema)) is not None:
            return Measured(found, {})
        chunks, offsets = self.runs_of(numbers)

        def load(task: np.ndarray) -> list[list[np.ndarray] | CorruptionError]:
            file, own = self._locate(task)
            return file.load_lengths(own, schema)

        lengths, lost = np.zeros(len(numbers), np.int64), Lost()
        with loading_pool([self]) as pool:
            loaded = (pool.share if self.is_remote else map)(load, tasks_of(self, chunks, LENGTHS_PER_TASK))
            runs = zip(self.starts[chunks].tolist(), pairwise(offsets.tolist()), strict=True)
            for (first, (start, stop)), lod in zip(runs, chain.from_iterable(loaded), strict=True):
                if isinstance(lod, CorruptionError):
                    lost |= dict.fromkeys(range(start, stop), lod)
                    continue
                bounds = row_offsets(lod)
                own = bounds[1:] - bounds[:-1]
                lengths[start:stop] = own if len(own) == stop - start else own[numbers[start:stop] - first]
        return Measured(lengths, lost)

    def stored_at(self, number: int, field: str | None) -> list[tuple[str, int]]:
        file = self.file_numbers(self.chunks_of(np.array([number])))[0]
        return [(self.files[file].file.name, number - int(self.starts[self._first_chunks[file]]))]

    def known_totals(self, name: str) -> np.ndarray:
        totals, type = super().known_totals(name), self._whole_schema[name]
        form = type.depth, type.shape, type.is_number
        for file, first in zip(self.files, self._first_chunks.tolist(), strict=False):
            is_alike = (own := file.schema.get(name)) and (own.depth, own.shape, own.is_number) == form
            if is_alike and all(type.shape) and (counts := file.value_counts(name)) is not None:
                totals[first : first + len(counts)] = counts // math.prod(type.shape)
        return totals

    def pick(self, numbers: np.ndarray, cuts: np.ndarray, trim: Trim | None = None) -> Picked:
        if trim:
            return self._pick_pieces(numbers, cuts, trim)
        if picker := self._only_picker():
            return picker.pick(numbers, cuts)
        pickers, owners = self._pickers

        def pick(owner: int, numbers: np.ndarray, cuts: np.ndarray) -> Picked:
            picker = pickers[owner]
            return picker.pick(numbers, cuts) if picker else pick_by_loading(self, numbers, cuts)

        return picked_in_parts(self.schema, owners[self.file_numbers(self.chunks_of(numbers))], numbers, cuts, pick)

    @computed_once
    def picking_memory(self) -> float:
        if self.is_remote:  # The pages that are fetched are all held at once.
            return math.inf
        stored = (item for schema in {file.schema for file in self.files} for item in schema.items())
        widening = (
            self.schema[name].dtype.itemsize / type.dtype.itemsize for name, type in stored if name in self.schema
        )
        return self.record_bytes * max([1, *widening])

    def _pick_pieces(self, numbers: np.ndarray, cuts: np.ndarray, trim: Trim) -> Picked:
        if (picker := self._only_picker()) and (batches := picker.pick_pieces(numbers, cuts, trim)) is not None:
            return Picked(batches, {})
        picked = pick_whole_and_trim(self, numbers, cuts, trim)
        return picker.spare_pieces(numbers, cuts, trim, picked) if picker else picked

    def _only_picker(self) -> PagePicker | None:
        pickers, _ = self._pickers
        return pickers[0] if len(pickers) == 1 else None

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
