"""A shuffle of all records in bounded memory: each gets a random key, and they are sorted by it.

What does not fit in memory is spilled into piles on disk by the keys' leading bits, and each pile is sorted in turn.
So the order depends on the seed and the number of records alone.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from recordkit.conversion.sources.base import BATCH_BYTES
from recordkit.conversion.spool import Spool, Ticket
from recordkit.kernels.gather import ROW_BITS, Gatherer
from recordkit.kernels.order import derive_key, random_words
from recordkit.tensor.batch import Batch, record_sizes
from recordkit.tensor.buffers import batches_of, buffers_of, layout_of
from recordkit.tensor.schema import Schema, least_record_bytes
from recordkit.tensor.values.conform import conform

MEMORY_BYTES = 64 << 20
_PILE_BITS = 6
_SORTING_BYTES = 40  # Sorting takes this much for each record: its key, rank and reference, and copies of those.

Keyed = tuple[np.ndarray, Batch]


def shuffled(batches: Iterable[Batch], seed: int, folder: str) -> Iterator[Batch]:
    """Shuffle batches whose schema only ever grows. The result has the last schema, and the piles go in `folder`."""
    return _sorted(_with_keys(batches, seed), 64 - _PILE_BITS, folder)


def _with_keys(batches: Iterable[Batch], seed: int) -> Iterator[Keyed]:
    blocks = (random_words(derive_key(seed, block), 1 << 16) for block in itertools.count())
    keys = next(blocks)
    for batch in batches:
        while len(keys) < len(batch):
            keys = np.concatenate([keys, next(blocks)])
        yield keys[: len(batch)], batch
        keys = keys[len(batch) :]


def _sorted(parts: Iterable[Keyed], shift: int, folder: str, schema: Schema | None = None) -> Iterator[Batch]:
    """Sort `parts` by their keys, which agree in all bits above `shift + _PILE_BITS`."""
    piles: list[list[Ticket]] = [[] for _ in range(1 << _PILE_BITS)]
    buffer = _SortBuffer()
    with contextlib.closing(Spool(folder)) as spool:
        for keys, batch in parts:
            if buffer.size >= MEMORY_BYTES and shift >= 0:
                buffer.spill(shift, piles, spool)
                buffer = _SortBuffer()
            buffer.add(keys, batch if schema is None else conform(batch, schema))
        if not any(piles):
            yield from buffer.in_order()
            return
        buffer.spill(shift, piles, spool)
        schema, buffer = buffer.schema, _SortBuffer()
        for pile in piles:
            yield from _sorted(map(spool.get, pile), shift - _PILE_BITS, folder, schema)


class _SortBuffer:
    """As many records as fit in memory."""

    def __init__(self) -> None:
        self.size, self._records, self.schema = 0, 0, Schema()
        self._parts: list[Keyed] = []

    def add(self, keys: np.ndarray, batch: Batch) -> None:
        self._parts.append((keys, batch))
        self.size += int(record_sizes(batch).sum()) + _SORTING_BYTES * len(batch) + 512 * len(batch.schema)
        self._records += len(batch)
        if batch.schema != self.schema:  # The earlier records will get nulls in the new fields.
            self.size = max(self.size, self._records * least_record_bytes(batch.schema))
        self.schema = batch.schema

    def in_order(self) -> Iterator[Batch]:
        if self._parts:
            keys, references, gatherer = self._sort()
            for part in self._slices(0, len(keys)):
                yield self._gather(gatherer, references[part])

    def spill(self, shift: int, piles: list[list[Ticket]], spool: Spool) -> None:
        keys, references, gatherer = self._sort()
        numbers = (keys >> np.uint64(shift)).astype(np.int64) % len(piles)
        cuts = np.searchsorted(numbers, np.arange(len(piles) + 1)).tolist()
        for pile, (start, stop) in zip(piles, pairwise(cuts), strict=True):
            for part in self._slices(start, stop):
                pile.append(spool.put((keys[part], self._gather(gatherer, references[part]))))

    def _slices(self, start: int, stop: int) -> list[slice]:
        """Cut a range of the records into batches. With the nulls of a late field, even one pile may be too large."""
        step = max(1, self._records * BATCH_BYTES // max(self.size, 1))
        return [slice(at, min(at + step, stop)) for at in range(start, stop, step)]

    def _sort(self) -> tuple[np.ndarray, np.ndarray, Gatherer]:
        keys = np.concatenate([keys for keys, _ in self._parts])
        rows = [np.arange(len(batch)) + (number << ROW_BITS) for number, (_, batch) in enumerate(self._parts)]
        order = np.argsort(keys, kind="stable")
        chunks = [buffers_of(conform(batch, self.schema)) for _, batch in self._parts]
        return keys[order], np.concatenate(rows)[order], Gatherer(layout_of(self.schema), chunks)

    def _gather(self, gatherer: Gatherer, references: np.ndarray) -> Batch:
        (fields,) = gatherer.gather(references, np.array([0, len(references)]))
        return batches_of(self.schema, [fields], [len(references)])[0]
