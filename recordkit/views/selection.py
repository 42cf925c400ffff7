"""Slices and splits of a view, described by two numbers per chunk rather than by a list of records."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from recordkit.errors import CorruptionError
from recordkit.formats.picking import Picked
from recordkit.kernels.gather import Buffers
from recordkit.kernels.order import derive_key, derive_keys, permutation, sampled
from recordkit.storage.files import Allocate
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.schema import Schema
from recordkit.views.base import View


class Selection(View):
    """Some of the records of each chunk of `base`, in their stored order.

    A chunk gives `counts[chunk]` records: every `step`-th from `firsts[chunk]` on. With a `key` they are counted
    after a shuffle, and the step must be 1.
    """

    def __init__(self, base: View, firsts: np.ndarray, counts: np.ndarray, step: int, key: int | None) -> None:
        self._base, self._firsts, self.counts, self._step, self._key = base, firsts, counts, step, key
        self.files, self.schema, self.record_bytes = base.files, base.schema, base.record_bytes
        self.sizes, self.indexed_sizes, self.picks_per_chunk = base.sizes, base.indexed_sizes, base.picks_per_chunk

    def identity(self) -> bytes:
        choice = self._firsts.tobytes() + self.counts.tobytes() + f"{self._step},{self._key};".encode()
        return self._base.identity() + choice

    def with_schema(self, schema: Schema) -> View:
        return Selection(self._base.with_schema(schema), self._firsts, self.counts, self._step, self._key)

    def file_numbers(self, chunks: np.ndarray) -> np.ndarray:
        return self._base.file_numbers(chunks)

    def load(self, chunks: np.ndarray, allocate: Allocate) -> list[Buffers | CorruptionError]:
        return self._base.load(chunks, allocate)

    def load_lengths(self, chunks: np.ndarray, name: str) -> list[np.ndarray | CorruptionError]:
        loaded = zip(chunks.tolist(), self._base.load_lengths(chunks, name), strict=True)
        return [
            each if isinstance(each, CorruptionError) else each[self._chosen(chunk, np.arange(self.counts[chunk]))]
            for chunk, each in loaded
        ]

    def pick(self, numbers: np.ndarray, cuts: np.ndarray) -> Picked:
        chunks = self.chunks_of(numbers)
        order, chosen = chunks.argsort(), np.empty_like(numbers)
        chunks, counts = np.unique(chunks, return_counts=True)
        owners = np.repeat(np.arange(len(chunks)), counts)
        records = self._chosen_among(chunks, owners, numbers[order] - self.starts[chunks][owners])
        chosen[order] = self._base.starts[chunks][owners] + records
        return self._base.pick(chosen, cuts)

    def rows(self, chunk: int, records: np.ndarray) -> np.ndarray:
        return self._base.rows(chunk, self._chosen(chunk, records))

    def _chosen(self, chunk: int, records: np.ndarray) -> np.ndarray:
        return self._chosen_among(np.array([chunk]), np.zeros(len(records), np.int64), records)

    def _chosen_among(self, chunks: np.ndarray, owners: np.ndarray, records: np.ndarray) -> np.ndarray:
        """Return which of the base's records in `chunks[owners[i]]` is `records[i]` there. The owners ascend."""
        if self._key is None:
            return self._firsts[chunks][owners] + self._step * records
        samples = derive_keys(self._key, chunks), self._base.counts[chunks], self._firsts[chunks], self.counts[chunks]
        return sampled(np.stack(samples, axis=1), owners, records)


def sliced(view: View, wanted: range) -> View:
    """Return the records with those numbers, which must ascend."""
    chosen_before = np.clip(-((wanted.start - view.starts) // wanted.step), 0, len(wanted))
    firsts = wanted.start + chosen_before[:-1] * wanted.step - view.starts[:-1]
    return Selection(view, np.maximum(firsts, 0), np.diff(chosen_before), wanted.step, None)


def random_parts(view: View, sizes: Sequence[int], seed: int) -> list[View]:
    """Return disjoint random parts of exactly these sizes, to each of which every chunk gives its share."""
    key = derive_key(seed)
    order = permutation(len(view.counts), key)  # Which chunks round their share up is random too.
    parts: list[View] = []
    taken = np.zeros_like(view.counts)
    for size in sizes:
        left = offsets_from_lengths((view.counts - taken)[order]).astype(object)  # The products can pass 2**63.
        shares = np.empty_like(taken)
        shares[order] = np.diff(left * size // max(left[-1], 1))
        parts.append(Selection(view, taken, shares, 1, key))
        taken = taken + shares
    return parts
