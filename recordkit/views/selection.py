"""Some of the records of a view, in their stored order: slices, splits and filters."""

from __future__ import annotations

import copy
import hashlib
from abc import abstractmethod

import numpy as np

from recordkit.errors import CorruptionError
from recordkit.formats.picking import Picked, Trim
from recordkit.kernels.gather import Buffers
from recordkit.kernels.order import derive_keys, sampled
from recordkit.storage.files import Allocate
from recordkit.tensor.schema import Schema
from recordkit.threads import computed_once
from recordkit.views.base import Measured, View


class Selection(View):
    """It has the chunks of `base`, and `counts[chunk]` of the records of each."""

    def __init__(self, base: View, counts: np.ndarray) -> None:
        self.counts, self.files, self.appends, self.record_bytes = counts, base.files, base.appends, base.record_bytes
        self.sizes, self.indexed_sizes = base.sizes, base.indexed_sizes
        self._read_from(base)

    @abstractmethod
    def _chosen(self, chunks: np.ndarray, owners: np.ndarray, records: np.ndarray) -> np.ndarray:
        """Return which of the base's records in `chunks[owners[i]]` is `records[i]` there. The owners ascend."""

    def with_schema(self, schema: Schema) -> View:
        return copy.copy(self)._read_from(self._base.with_schema(schema))

    def file_numbers(self, chunks: np.ndarray) -> np.ndarray:
        return self._base.file_numbers(chunks)

    def has_pages(self, chunk: int) -> bool:
        return self._base.has_pages(chunk)

    def load(self, chunks: np.ndarray, allocate: Allocate) -> list[Buffers | CorruptionError]:
        return self._base.load(chunks, allocate)

    def rows(self, chunk: int, records: np.ndarray) -> np.ndarray:
        return self._base.rows(chunk, self._chosen(np.array([chunk]), np.zeros(len(records), np.int64), records))

    def lengths(self, numbers: np.ndarray, name: str) -> Measured:
        return self._base.lengths(self._in_base(numbers), name)

    def pick(self, numbers: np.ndarray, cuts: np.ndarray, trim: Trim | None = None) -> Picked:
        return self._base.pick(self._in_base(numbers), cuts, trim)

    def stored_at(self, number: int, field: str | None) -> list[tuple[str, int]]:
        return self._base.stored_at(int(self._in_base(np.array([number]))[0]), field)

    def known_totals(self, name: str) -> np.ndarray:
        return np.where(self.counts == self._base.counts, self._base.known_totals(name), -1)

    def own_sizes(self) -> np.ndarray:
        return self._base.own_sizes() * self.counts // np.maximum(self._base.counts, 1)

    @computed_once
    def picking_memory(self) -> float:
        return self._base.picking_memory * len(self._base) / max(len(self), 1)  # It may have just the long records.

    def _read_from(self, base: View) -> Selection:
        self._base, self.schema = base, base.schema
        self.picks_per_chunk, self.pick_bytes = base.picks_per_chunk, base.pick_bytes
        return self

    def _in_base(self, numbers: np.ndarray) -> np.ndarray:
        """Return the numbers that those records have in the base."""
        order, chosen = numbers.argsort(kind="stable"), np.empty_like(numbers)
        chunks, offsets = self.runs_of(ascending := numbers[order])
        owners = np.repeat(np.arange(len(chunks)), np.diff(offsets))
        records = self._chosen(chunks, owners, ascending - self.starts[chunks][owners])
        chosen[order] = self._base.starts[chunks][owners] + records
        return chosen


class Progression(Selection):
    """Every `step`-th record of each chunk, from `firsts[chunk]` on. So it takes two numbers for each chunk.

    With a `key` the records are counted after a shuffle, and the step must be 1.
    """

    def __init__(self, base: View, firsts: np.ndarray, counts: np.ndarray, step: int, key: int | None) -> None:
        super().__init__(base, counts)
        self._firsts, self._step, self._key = firsts, step, key

    def identity(self) -> bytes:
        choice = self._firsts.tobytes() + self.counts.tobytes() + f"{self._step},{self._key};".encode()
        return self._base.identity() + choice

    def _chosen(self, chunks: np.ndarray, owners: np.ndarray, records: np.ndarray) -> np.ndarray:
        if self._key is None:
            return self._firsts[chunks][owners] + self._step * records
        samples = derive_keys(self._key, chunks), self._base.counts[chunks], self._firsts[chunks], self.counts[chunks]
        return sampled(np.stack(samples, axis=1), owners, records)


class Subset(Selection):
    """The records for which a mask is true. It takes four bytes for each of them."""

    def __init__(self, base: View, mask: np.ndarray) -> None:
        numbers = np.flatnonzero(mask)
        super().__init__(base, np.diff(numbers.searchsorted(base.starts)))
        numbers -= np.repeat(base.starts[:-1], self.counts)
        self._records = numbers.astype("<u4")

    def identity(self) -> bytes:
        return b"subset" + self._base.fingerprint + self.counts.tobytes() + hashlib.blake2b(self._records.data).digest()

    def _chosen(self, chunks: np.ndarray, owners: np.ndarray, records: np.ndarray) -> np.ndarray:
        return self._records[self.starts[chunks][owners] + records].astype(np.int64)


def sliced(view: View, wanted: range) -> View:
    """Return the records with those numbers, which must ascend."""
    chosen_before = np.clip(-((wanted.start - view.starts) // wanted.step), 0, len(wanted))
    firsts = wanted.start + chosen_before[:-1] * wanted.step - view.starts[:-1]
    return Progression(view, np.maximum(firsts, 0), np.diff(chosen_before), wanted.step, None)
