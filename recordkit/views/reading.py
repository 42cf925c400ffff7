"""Reading any view: by chunk, in stored order, by record number, or one record at a time."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from recordkit.errors import CorruptionError
from recordkit.kernels.gather import ROW_BITS, Gatherer
from recordkit.limits import MAX_ABSENT_BYTES
from recordkit.storage.files import new_block
from recordkit.tensor.batch import Batch, concat_batches, empty_batch
from recordkit.tensor.buffers import batches_of, layout_of
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.schema import least_record_bytes, width_factor
from recordkit.threads import REMOTE_THREADS, ThreadPool, ordered_map
from recordkit.views.base import View

_CHUNKS_PER_TASK = 7  # This is enough to spread the cost of a call, and few enough to keep every thread busy.
_REMOTE_CHUNKS_PER_TASK = 8
_RECENT_BYTES = 32 << 20


def loading_pool(views: Sequence[View], threads: int | None = None) -> ThreadPool:
    """Return the threads on which to load chunks of these views."""
    if not all(view.is_seekable for view in views):
        return ThreadPool(1)  # A single thread loads the chunks in the order that they are asked for.
    return ThreadPool(threads or (REMOTE_THREADS if any(view.is_remote for view in views) else None))


def tasks_of(view: View, chunks: np.ndarray, most: int | None = None) -> list[np.ndarray]:
    """Cut ascending chunks into groups that are each fit for one call of `View.load`, and worth a thread's while."""
    most = most or (_REMOTE_CHUNKS_PER_TASK if view.is_remote else _CHUNKS_PER_TASK)
    by_file = np.split(chunks, np.flatnonzero(np.diff(view.file_numbers(chunks))) + 1)
    return [group[at : at + most] for group in by_file for at in range(0, len(group), most)]


def references_to(view: View, chunks: np.ndarray) -> np.ndarray:
    """Return a reference to each record of those chunks, in stored order, for a Gatherer over just those chunks."""
    bounds = offsets_from_lengths(view.counts[chunks]).tolist()
    references = np.empty(bounds[-1], np.int64)
    records = np.arange(view.counts[chunks].max(initial=0))
    for slot, (chunk, start, stop) in enumerate(zip(chunks.tolist(), bounds, bounds[1:], strict=False)):
        np.add(view.rows(chunk, records[: stop - start]), slot << ROW_BITS, out=references[start:stop])
    return references


def _chunk_ranges(view: View, size: int) -> Iterator[tuple[int, int]]:
    """Cut the chunks into ranges of about `size` bytes. Even an empty view has one, so that its schema shows."""
    cuts = np.flatnonzero(np.diff(np.cumsum(view.sizes) // size)) + 1
    return itertools.pairwise([0, *cuts.tolist(), len(view.sizes)])


def read_chunks(view: View, start: int, stop: int) -> Batch:
    """Return the records of the chunks from `start` up to `stop`."""
    tasks = tasks_of(view, start + np.flatnonzero(view.counts[start:stop]))
    return _joined(view, [_gather(view, _gatherer(view, task), references_to(view, task)) for task in tasks])


def batches_in_order(view: View, size: int, threads: int | None = None) -> Iterator[Batch]:
    """Yield all the records, about `size` bytes at a time. Even an empty view has a batch, so that its schema shows.

    Without `threads`, nothing is read ahead.
    """
    size = int(size * width_factor(len(view.schema)))
    # The fields that a chunk lacks take nothing in the file, but may take gigabytes in one batch.
    step = max(1, max(size, MAX_ABSENT_BYTES) // max(least_record_bytes(view.schema), 1))

    def read(span: tuple[int, int]) -> Iterable[Batch]:
        start, stop = span
        if view.starts[stop] - view.starts[start] <= 2 * step:
            return [read_chunks(view, start, stop)]
        tasks = tasks_of(view, start + np.flatnonzero(view.counts[start:stop]))
        loaded = [(_gatherer(view, task), references_to(view, task)) for task in tasks]
        return (_gather(view, each, rows[at : at + step]) for each, rows in loaded for at in range(0, len(rows), step))

    spans = (span for span in _chunk_ranges(view, size) if view.starts[span[0]] < view.starts[span[1]])
    with contextlib.closing(ordered_map(read, spans, threads) if threads else (read(span) for span in spans)) as parts:
        for batches in parts:
            yield from batches
    if not len(view):
        yield empty_batch(view.schema)


def take(view: View, numbers: np.ndarray) -> Batch:
    """Return the records with those numbers, in that order. Only a few chunks are in memory at a time."""
    order = np.argsort(numbers, kind="stable")
    ascending = numbers[order]
    owners = view.starts.searchsorted(ascending, "right") - 1

    def gather(task: np.ndarray) -> Batch:
        mine = slice(owners.searchsorted(task[0]), owners.searchsorted(task[-1], "right"))
        firsts = offsets_from_lengths(view.counts[task])[task.searchsorted(owners[mine])]
        references = references_to(view, task)[firsts + ascending[mine] - view.starts[owners[mine]]]
        return _gather(view, _gatherer(view, task), references)

    tasks = tasks_of(view, np.unique(owners))
    with loading_pool([view]) as pool:
        batch = _joined(view, list(pool.map(gather, tasks) if len(tasks) > 1 else map(gather, tasks)))
    return batch.take(np.argsort(order))


class RecentChunks:
    """Reads single records, and keeps the latest chunks because a record's neighbours are often asked for next."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._gatherers: dict[int, Gatherer] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return RecentChunks, (self._view,)

    def record(self, number: int) -> Batch:
        view = self._view
        chunk = int(view.starts.searchsorted(number, "right")) - 1
        if (gatherer := self._gatherers.get(chunk)) is None:
            gatherer, room = _gatherer(view, np.array([chunk])), int(_RECENT_BYTES // view.sizes[chunk])
            # The dict is replaced and not changed, since other threads may be reading it.
            self._gatherers = dict([*list(self._gatherers.items()), (chunk, gatherer)][-room - 1 :])
        return _gather(view, gatherer, view.rows(chunk, np.array([number - view.starts[chunk]])))


def _gatherer(view: View, task: np.ndarray) -> Gatherer:
    loaded = []
    for chunk in view.load(task, new_block):
        if isinstance(chunk, CorruptionError):
            raise chunk
        loaded.append(chunk)
    return Gatherer(layout_of(view.schema), loaded)


def _gather(view: View, gatherer: Gatherer, references: np.ndarray) -> Batch:
    return batches_of(view.schema, gatherer.gather(references, np.array([0, len(references)])), [len(references)])[0]


def _joined(view: View, batches: list[Batch]) -> Batch:
    return concat_batches(batches) if batches else empty_batch(view.schema)
