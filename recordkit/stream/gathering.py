"""The third stage: copying the records that references name into batches, out of held windows or from their pages."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import pairwise, repeat

import numpy as np

from recordkit.errors import CorruptionError
from recordkit.formats.picking import Loaded, LoadedChunks, Picked, RescuedChunk, picked_in_parts
from recordkit.kernels.gather import ROW_BITS
from recordkit.stream.batching import BatchReferences
from recordkit.stream.budget import refuse_healed
from recordkit.stream.order import EpochOrder
from recordkit.stream.planner import Planner
from recordkit.stream.sizing import DEFAULT_WINDOW
from recordkit.stream.windows import WindowLoader
from recordkit.tensor.batch import Batch, concat_batches, set_origin
from recordkit.tensor.origin import Address, Locator, Origin, chained
from recordkit.tensor.schema import width_factor
from recordkit.threads import ThreadPool, usable_cores
from recordkit.views.base import View
from recordkit.views.reading import loading_pool

OnSkip = Callable[[CorruptionError], None] | None
"""A function to tell of damage that is skipped, or None if damage is to be raised."""

_BYTES_PER_GATHER = 3 << 20  # Several small batches share one call of the kernel, and still fit in the cache.
# Two windows for each of more views would pass the memory limit. A local window of a few chunks is a short wait.
_MOST_LOCAL_VIEWS_LOADED_AHEAD, _MOST_REMOTE_VIEWS_LOADED_AHEAD = 128, 512
_MOST_GATHERERS = 4  # More would only wait for the GIL.
_MOST_TENSORS_PER_CALL = 1 << 14  # Each takes some hundreds of bytes, however few records it has.
_MOST_PICKERS = 8  # Each has a few batches in memory, and as many requests in flight as those have pages.
_WORK_PER_PICK = 16 << 20  # One call picks for about as long as it takes to load this much.
_BYTES_PICKED_AHEAD = 2 * DEFAULT_WINDOW  # All the calls of a global shuffle may hold as much as a default stream does.

# Once glibc has freed a block this large, it keeps the memory of smaller ones. Otherwise it returns that of each batch
# to the system, and the next batch pays for new pages. The block is never touched, so it takes no memory.
np.empty(16 << 20, np.uint8)


def gathered(
    groups: Iterable[BatchReferences],
    order: EpochOrder,
    planner: Planner,
    on_skip: OnSkip,
    trim: Callable[[Batch], Batch] | None,
) -> Generator[tuple[Batch, int], None, None]:
    """Yield each batch, after `trim`, with the number of records that skipped damage has cost it.

    Gathering has threads of its own, so that a batch never waits behind the loading of the next window.
    """
    with (
        loading_pool(order.views, planner.threads) as loaders,
        ThreadPool(min(loaders.threads, usable_cores(), _MOST_GATHERERS)) as gatherers,
        ThreadPool(min(loaders.threads, _MOST_PICKERS)) as pickers,
    ):
        windows = [WindowLoader(passes.view, passes.mean_window_bytes, loaders) for passes in order.passes]
        is_remote = any(view.is_remote for view in order.views)
        loads_ahead = len(windows) <= (_MOST_REMOTE_VIEWS_LOADED_AHEAD if is_remote else _MOST_LOCAL_VIEWS_LOADED_AHEAD)
        parts, lost, is_first = [], 0, True
        for group in groups:
            for view, (window, following) in group.windows.items():
                windows[view].move_to(window, following if loads_ahead else None)
            if not group.seeds:
                continue
            reader = _GroupReader(group, windows, order, planner)
            pool = pickers if reader.picks else gatherers
            calls = _calls(group.cuts, reader.batches_per_call(pool.threads), starts_small=is_first and reader.picks)
            batches, is_first = _batches(reader, calls, pool, on_skip), False
            locator, spans = _GroupLocator(group, order), pairwise(group.cuts.tolist())
            for (batch, gaps), (start, stop), seed in zip(batches, spans, group.seeds, strict=True):
                origin: Origin = locator, range(start, stop)
                if len(batch) < stop - start:
                    origin, lost = (locator, np.setdiff1d(origin[1], gaps)), lost + stop - start - len(batch)
                if seed is None:
                    parts.append((batch, origin))
                    continue
                if parts:
                    pieces, origins = zip(*parts, (batch, origin), strict=True)
                    batch, origin, parts = concat_batches(pieces), chained(origins), []
                set_origin(batch, origin)
                if trim:
                    batch = trim(batch)
                batch.seed = seed
                yield batch, lost
                lost = 0


class _GroupReader:
    """The records of one group of batches, once its held windows are loaded."""

    def __init__(
        self, group: BatchReferences, windows: list[WindowLoader], order: EpochOrder, planner: Planner
    ) -> None:
        self._order, self._unmeasured, self._references = order, planner.unmeasured, group.references
        self._schema = order.views[0].schema
        self._picked_views = [view for view, (window, _) in group.windows.items() if not window.is_held]
        self._group = group
        self.picks = bool(self._picked_views)
        """Whether any of the records are read from their pages."""
        chunks: list[Loaded] = []
        for view, (window, _) in group.windows.items():
            chunks += (loaded := windows[view].chunks())
            if window.is_held and (damage := self._unmeasured[view]):
                refuse_healed(damage, _intact_among(order.views[view], window.chunks, loaded, np.array(list(damage))))
        self._held = LoadedChunks(self._schema, chunks)

    def batches_per_call(self, threads: int) -> int:
        cuts = self._group.cuts
        batches = int((len(cuts) - 1) * self._records_per_call(threads) / max(int(cuts[-1]), 1))
        return max(1, min(batches, _MOST_TENSORS_PER_CALL // max(len(self._schema), 1)))

    def _records_per_call(self, threads: int) -> float:
        views = self._order.views
        # Few records of a wide schema would take only one value from each line of the cache that they fetch.
        most = _BYTES_PER_GATHER * width_factor(len(self._schema)) / max(1, *(view.record_bytes for view in views))
        if not self.picks:
            return most
        picked = [views[view] for view in self._picked_views]
        # The records of one call share the decoding of their chunks' lengths, and even of pages, if there are enough
        # of them to meet.
        many = _BYTES_PICKED_AHEAD / (threads + 2) / max(1, *(view.picking_memory for view in picked))
        if len(picked) == len(self._group.windows) and many > sum(len(view.counts) for view in picked):
            return min(many, len(self._references) / threads)
        # Each view that is picked from has a kernel call of its own.
        work = _WORK_PER_PICK * len(picked) / max(view.pick_bytes for view in picked)
        return min(most, work * len(self._references) / max(int((self._references < 0).sum()), 1))

    def read(self, cuts: np.ndarray) -> Picked:
        references, cuts = self._references[cuts[0] : cuts[-1]], cuts - cuts[0]
        if not self.picks:
            return self._held.pick(references, cuts)
        # The held windows are owner 0, as their references turn negative here. The views count from 1.
        owners = self._order.firsts.searchsorted(~references, "right")
        return picked_in_parts(self._schema, owners, references, cuts, self._read_part)

    def _read_part(self, owner: int, references: np.ndarray, cuts: np.ndarray) -> Picked:
        if not owner:
            return self._held.pick(references, cuts)
        view, numbers = self._order.views[owner - 1], ~references - self._order.firsts[owner - 1]
        picked = view.pick(numbers, cuts)
        if damage := self._unmeasured[owner - 1]:
            refuse_healed(damage, np.delete(numbers, list(picked.lost)))
        return picked


class _GroupLocator(Locator):
    """Its keys are places among a group's references. Batches keep it, so it keeps none of the group's data."""

    def __init__(self, group: BatchReferences, order: EpochOrder) -> None:
        self._group, self._order = group, order

    def addresses(self, key: int, field: str | None) -> list[Address]:
        reference, views, firsts = int(self._group.references[key]), self._order.views, self._order.firsts
        if reference < 0:
            owner = int(firsts.searchsorted(~reference, "right")) - 1
            return views[owner].addresses(~reference - int(firsts[owner]), field)
        slot, row = divmod(reference, 1 << ROW_BITS)
        for owner, (window, _) in self._group.windows.items():
            if window.is_held and slot < len(window.chunks):
                view, chunk = views[owner], int(window.chunks[slot])
                record = view.rows(chunk, np.arange(view.counts[chunk])).searchsorted(row)
                return view.addresses(int(view.starts[chunk] + record), field)
            slot -= len(window.chunks) * window.is_held
        return []


def _intact_among(view: View, chunks: np.ndarray, loaded: list[Loaded], numbers: np.ndarray) -> np.ndarray:
    """Return those of some records that lie in these chunks, and were loaded."""
    owners, found = view.chunks_of(numbers), [numbers[:0]]
    for slot in np.flatnonzero(np.isin(chunks, owners)).tolist():
        chunk, each = chunks[slot], loaded[slot]
        own = numbers[owners == chunk]
        if isinstance(each, RescuedChunk):
            found.append(own[np.isin(view.rows(chunk, own - view.starts[chunk]), each.rows)])
        elif not isinstance(each, CorruptionError):
            found.append(own)
    return np.concatenate(found)


def _calls(cuts: np.ndarray, each: int, starts_small: bool) -> list[np.ndarray]:
    """Return the cuts of each call, which has so many batches. Small calls bring the first batch sooner."""
    count = len(cuts) - 1
    bounds = {*range(0, count, each), count}
    if starts_small:
        bounds |= {min(each, count) // parts for parts in (16, 8, 4, 2)}
    return [cuts[start : stop + 1] for start, stop in pairwise(sorted(bounds))]


def _batches(
    reader: _GroupReader, calls: list[np.ndarray], pool: ThreadPool, on_skip: OnSkip
) -> Iterator[tuple[Batch, list[int]]]:
    """Yield the batches of those calls, each with the places that skipped damage has cost it or its neighbours.

    Damage that is not skipped is raised after the batches before it.
    """
    for call, (batches, lost) in zip(calls, (pool.ordered if len(calls) > 1 else map)(reader.read, calls), strict=True):
        gaps = repeat([int(call[0]) + place for place in lost])
        if lost and on_skip:
            for error in dict.fromkeys(lost[place] for place in sorted(lost)):
                on_skip(error)
        elif lost:
            yield from zip(batches[: call[1:].searchsorted(call[0] + min(lost), "right")], gaps, strict=False)
            raise lost[min(lost)]
        yield from zip(batches, gaps, strict=False)
