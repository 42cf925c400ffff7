"""Reading any view: by chunk, in stored order, by record number, or one record at a time."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from recordkit.errors import CorruptionError
from recordkit.formats.base import CHUNK_BYTES
from recordkit.formats.picking import (
    Loaded,
    LoadedChunks,
    Picked,
    RescuedChunk,
    Trim,
    one_batch,
    picked_in_parts,
    trimmed,
)
from recordkit.kernels.gather import ROW_BITS
from recordkit.kernels.pick import NOTES_PER_FIELD
from recordkit.limits import MAX_ABSENT_BYTES
from recordkit.storage.files import Allocate, new_block
from recordkit.tensor.batch import Batch, concat_batches, empty_batch, set_origin
from recordkit.tensor.buffers import buffers_of
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.origin import Address, Locator
from recordkit.tensor.schema import least_record_bytes, width_factor
from recordkit.threads import REMOTE_THREADS, ThreadPool
from recordkit.views.base import View

_BATCH_BYTES = 4 << 20  # A pass over a whole view reads about this much at a time.
_REMOTE_CHUNKS_PER_TASK = 8
_PICK_TASK_BYTES = 2 << 20  # Less work than loading this much is done sooner than another thread starts.
_LONG_RECORD_BYTES = 32 << 10
_RECENT_BYTES = 32 << 20
_MOST_BATCHES_AHEAD = 8


def loading_pool(views: Sequence[View], threads: int | None = None) -> ThreadPool:
    """Return the threads on which to load chunks of these views."""
    if not all(view.is_seekable for view in views):
        return ThreadPool(1)  # A single thread loads the chunks in the order that they are asked for.
    return ThreadPool(threads or (REMOTE_THREADS if any(view.is_remote for view in views) else None))


def tasks_of(view: View, chunks: np.ndarray, most: int | None = None) -> list[np.ndarray]:
    """Cut ascending chunks into groups that are each fit for one call of `View.load`, and worth a thread's while."""
    most = most or (_REMOTE_CHUNKS_PER_TASK if view.is_remote else view.chunks_per_task)
    # A chunk counts as many times as it is larger than usual, so that long records still make several tasks.
    weights = np.maximum(view.sizes[chunks] // CHUNK_BYTES, 1)
    tasks = []
    for group in np.split(np.arange(len(chunks)), np.flatnonzero(np.diff(view.file_numbers(chunks))) + 1):
        before = offsets_from_lengths(weights[group])[:-1]
        tasks += np.split(chunks[group], np.flatnonzero(np.diff(before // most)) + 1) if len(group) else []
    return tasks


def is_worth_loading(view: View, chunks: int, records: float) -> bool:
    """Return whether so many records are better read by loading the so many chunks that hold them than by picking."""
    return records >= chunks * view.picks_per_chunk or not view.is_seekable


def references_to(view: View, chunks: np.ndarray) -> np.ndarray:
    """Return a reference to each record of those chunks, in stored order, for a Gatherer over just those chunks."""
    bounds = offsets_from_lengths(view.counts[chunks]).tolist()
    references = np.empty(bounds[-1], np.int64)
    records = np.arange(view.counts[chunks].max(initial=0))
    for slot, (chunk, start, stop) in enumerate(zip(chunks.tolist(), bounds, bounds[1:], strict=False)):
        np.add(view.rows(chunk, records[: stop - start]), slot << ROW_BITS, out=references[start:stop])
    return references


def load_or_rescue(view: View, task: np.ndarray, allocate: Allocate) -> list[Loaded]:
    """Load some chunks. The records of a damaged one are picked instead, so that it costs only its damaged pages."""
    loaded: list[Loaded] = [*view.load(task, allocate)]
    for slot, chunk in enumerate(task.tolist()):
        if isinstance(loaded[slot], CorruptionError) and view.has_pages(chunk):
            records = np.arange(view.counts[chunk])
            (batch,), lost = view.pick(view.starts[chunk] + records, one_batch(records))
            rows = view.rows(chunk, records)
            by_row = {int(rows[place]): error for place, error in lost.items()}
            loaded[slot] = RescuedChunk(buffers_of(batch), np.delete(rows, list(lost)), by_row)
    return loaded


def read_chunks(view: View, start: int, stop: int) -> Batch:
    """Return the records of the chunks from `start` up to `stop`."""
    return concat_batches([_batch(*part) for part in _parts(view, start, stop)] or [empty_batch(view.schema)])


def _parts(view: View, start: int, stop: int) -> Iterator[tuple[View | LoadedChunks, np.ndarray]]:
    """Yield, in order, what to pick from and what to choose there, to get the records of a range of chunks."""
    chunks, (first, last) = start + np.flatnonzero(view.counts[start:stop]), view.starts[[start, stop]]
    if is_worth_loading(view, len(chunks), last - first):
        yield from ((_loaded(view, task), references_to(view, task)) for task in tasks_of(view, chunks))
    else:
        yield view, np.arange(first, last)


def batches_in_order(view: View, threads: int | None = None, by_chunk: bool = False) -> Iterator[Batch]:
    """Yield all the records, a few megabytes or a chunk at a time. An empty view has a batch too, for its schema.

    Without `threads`, nothing is read ahead. Damage is raised after the records before it.
    """
    size = 1 if by_chunk else int(_BATCH_BYTES * width_factor(len(view.schema)))
    # The fields that a chunk lacks take nothing in the file, but may take gigabytes in one batch.
    step = max(1, max(size, MAX_ABSENT_BYTES) // max(least_record_bytes(view.schema), 1))

    def read(span: tuple[int, int]) -> Iterable[Picked]:
        start, stop = span
        if view.starts[stop] - view.starts[start] > 2 * step:
            sources = list(_parts(view, start, stop))
            return (_picked(each, rows[at : at + step]) for each, rows in sources for at in range(0, len(rows), step))
        parts = list(itertools.starmap(_picked, _parts(view, start, stop)))
        is_whole = not any(part.lost for part in parts)
        return [Picked([concat_batches([part.batches[0] for part in parts])], {})] if is_whole else parts

    bounds = [0, *(np.flatnonzero(np.diff(np.cumsum(view.sizes) // size)) + 1).tolist(), len(view.sizes)]
    spans = ((start, stop) for start, stop in itertools.pairwise(bounds) if view.starts[start] < view.starts[stop])
    with loading_pool([view], threads) as pool:
        for picked in itertools.chain.from_iterable((pool.ordered if threads else map)(read, spans)):
            yield from picked.until_lost()
    if not len(view):
        yield empty_batch(view.schema)


def one_value_each(view: View, function: Callable[[Batch], np.ndarray], dtype: type) -> np.ndarray:
    """Return what a function gives for each record. It is called in order, on this thread, and with no empty batch."""
    values: np.ndarray = np.empty(len(view), dtype)
    done, threads = 0, min(loading_pool([view]).threads, _MOST_BATCHES_AHEAD)
    for batch in batches_in_order(view, threads) if len(view) else ():
        set_origin(batch, (ViewLocator(view), range(done, done + len(batch))))
        values[done : done + len(batch)] = function(batch)
        done += len(batch)
    return values


def take(view: View, numbers: np.ndarray) -> Batch:
    """Return the records with those numbers, in that order. The work is shared between threads."""
    notes = NOTES_PER_FIELD * len(view.schema)
    is_little = len(numbers) * max(view.pick_bytes, notes) < 2 * _PICK_TASK_BYTES
    # Joining the threads' parts of long records would be as much work as reading them.
    if is_little or (view.record_bytes > max(_LONG_RECORD_BYTES, notes) and not view.is_remote):
        return _batch(view, numbers)
    # Where few records share a chunk, any division of them will do.
    if 2 * len(numbers) < len(view.counts) and not view.is_remote:
        with loading_pool([view]) as pool:
            count = int(min(pool.threads, len(numbers), len(numbers) * view.pick_bytes // _PICK_TASK_BYTES + 1))
            return concat_batches(pool.share(functools.partial(_batch, view), np.array_split(numbers, count)))
    chunks, owners, counts = np.unique(view.chunks_of(numbers), return_inverse=True, return_counts=True)
    # Picking has a cost for each field of each record, which outweighs a second copy only if the fields are short.
    loads = view.record_bytes < notes and is_worth_loading(view, len(chunks), len(numbers))
    pick = functools.partial(pick_by_loading, view) if loads else view.pick
    work = view.sizes[chunks] * np.minimum(counts / view.picks_per_chunk, 1) + 1
    with loading_pool([view]) as pool:
        shares = work * max(min(pool.threads, work.sum() // _PICK_TASK_BYTES), 1) / work.sum()
        tasks = (np.cumsum(shares) - shares / 2).astype(np.int64)[owners]
        picked = picked_in_parts(
            view.schema, tasks, numbers, one_batch(numbers), lambda _, *part: pick(*part), pool.share
        )
    return picked.whole()[0]


class ViewLocator(Locator):
    """Its keys are the numbers of a view's records."""

    def __init__(self, view: View) -> None:
        self._view = view

    def addresses(self, key: int, field: str | None) -> list[Address]:
        return self._view.addresses(key, field)


def pick_by_loading(view: View, numbers: np.ndarray, cuts: np.ndarray) -> Picked:
    """Pick by way of whole chunks, as files without pages must. Only a few chunks are in memory at a time."""
    tasks = tasks_of(view, np.unique(view.chunks_of(numbers)))

    def pick(task: int, numbers: np.ndarray, cuts: np.ndarray) -> Picked:
        chunks, owners = tasks[task], view.chunks_of(numbers)
        firsts = offsets_from_lengths(view.counts[chunks])[chunks.searchsorted(owners)]
        return _loaded(view, chunks).pick(references_to(view, chunks)[firsts + numbers - view.starts[owners]], cuts)

    owners = view.starts[[task[0] for task in tasks]].searchsorted(numbers, "right") - 1
    with loading_pool([view]) as pool:
        return picked_in_parts(view.schema, owners, numbers, cuts, pick, pool.share if view.is_remote else map)


def pick_whole_and_trim(view: View, numbers: np.ndarray, cuts: np.ndarray, trim: Trim) -> Picked:
    """Pick pieces by way of whole records. A record that has several pieces is read once."""
    records, places = np.unique(numbers, return_inverse=True)
    return trimmed(_picked(view, records), places, cuts, trim)


class RecentChunks:
    """Reads single records. It loads and keeps their chunks where that pays, as for a caller that walks along."""

    def __init__(self, view: View) -> None:
        self._view, self._next = view, -1
        self._always_loads = view.sizes.sum() <= _RECENT_BYTES or is_worth_loading(view, 1, 1)
        self._loaded: dict[int, LoadedChunks] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return RecentChunks, (self._view,)

    def record(self, number: int) -> Batch:
        view, numbers = self._view, np.array([number])
        is_next, self._next = number == self._next, number + 1
        if not (self._always_loads or is_next or self._loaded):
            return _batch(view, numbers)
        chunk = int(view.chunks_of(numbers)[0])
        loaded = self._loaded.get(chunk)
        if not loaded and (self._always_loads or (is_next and is_worth_loading(view, 1, view.counts[chunk]))):
            loaded, room = _loaded(view, np.array([chunk])), int(_RECENT_BYTES // view.sizes[chunk])
            if not loaded.damaged:  # The dict is replaced and not changed, since other threads may be reading it.
                self._loaded = dict([*list(self._loaded.items()), (chunk, loaded)][-room - 1 :])
        if not loaded:
            return _batch(view, numbers)
        return _batch(loaded, view.rows(chunk, numbers - view.starts[chunk]))


def _loaded(view: View, task: np.ndarray) -> LoadedChunks:
    return LoadedChunks(view.schema, load_or_rescue(view, task, new_block))


def _picked(source: View | LoadedChunks, chosen: np.ndarray) -> Picked:
    return source.pick(chosen, one_batch(chosen))


def _batch(source: View | LoadedChunks, chosen: np.ndarray) -> Batch:
    return _picked(source, chosen).whole()[0]
