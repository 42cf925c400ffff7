"""The third stage: copying the records that references name out of their windows, into batches."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator

import numpy as np

from recordkit.errors import CorruptionError
from recordkit.kernels.gather import ROW_BITS, Buffers, Gatherer
from recordkit.stream.batching import BatchReferences
from recordkit.stream.budget import refuse_healed
from recordkit.stream.order import EpochOrder
from recordkit.stream.plan import Planner
from recordkit.stream.windows import WindowLoader
from recordkit.tensor.batch import Batch, concat_batches
from recordkit.tensor.buffers import batches_of, layout_of
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.schema import width_factor
from recordkit.threads import ThreadPool, usable_cores
from recordkit.views.reading import loading_pool

OnSkip = Callable[[CorruptionError], None] | None
"""A function to tell of damage that is skipped, or None if damage is to be raised."""

_BYTES_PER_GATHER = 3 << 20  # Several small batches share one call of the kernel, and still fit in the cache.
# Two windows for each of more views would pass the memory limit. A local window of a few chunks is a short wait.
_MOST_LOCAL_VIEWS_LOADED_AHEAD, _MOST_REMOTE_VIEWS_LOADED_AHEAD = 128, 512
_MOST_GATHERERS = 4  # More would only wait for the GIL.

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
    ):
        windows = [WindowLoader(passes.view, passes.mean_window_bytes, loaders) for passes in order.passes]
        is_remote = any(view.is_remote for view in order.views)
        loads_ahead = len(windows) <= (_MOST_REMOTE_VIEWS_LOADED_AHEAD if is_remote else _MOST_LOCAL_VIEWS_LOADED_AHEAD)
        parts, lost = [], 0
        for group in groups:
            for view, (window, following) in group.windows.items():
                windows[view].move_to(window, following if loads_ahead else None)
            if not group.seeds:
                continue
            chunks: list[Buffers | CorruptionError] = []
            for view, (window, _) in group.windows.items():
                chunks += (loaded := windows[view].chunks())
                if planner.unmeasured[view]:
                    refuse_healed(planner.unmeasured[view], window.chunks, loaded)
            batches = _gather(group, chunks, order, gatherers, on_skip)
            for batch, size, seed in zip(batches, np.diff(group.cuts).tolist(), group.seeds, strict=True):
                lost += size - len(batch)
                if seed is None:
                    parts.append(batch)
                    continue
                if parts:
                    batch, parts = concat_batches([*parts, batch]), []
                if trim:
                    batch = trim(batch)
                batch.seed = seed
                yield batch, lost
                lost = 0


def _gather(
    group: BatchReferences,
    chunks: list[Buffers | CorruptionError],
    order: EpochOrder,
    pool: ThreadPool,
    on_skip: OnSkip,
) -> Iterator[Batch]:
    """Yield the group's batches. Damage that is not skipped is raised after the batches that come before it."""
    references, cuts, damage = group.references, group.cuts, None
    errors = {slot: chunk for slot, chunk in enumerate(chunks) if isinstance(chunk, CorruptionError)}
    if errors and (is_lost := np.isin(references >> ROW_BITS, list(errors))).any():
        if on_skip is None:
            damage, cuts = errors[references[is_lost.argmax()] >> ROW_BITS], cuts[cuts <= is_lost.argmax()]
        else:
            for slot in np.unique(references[is_lost] >> ROW_BITS).tolist():
                on_skip(errors[slot])
            references, cuts = references[~is_lost], offsets_from_lengths(~is_lost)[cuts]

    schema, count = order.views[0].schema, len(cuts) - 1
    gatherer = Gatherer(layout_of(schema), [None if isinstance(chunk, CorruptionError) else chunk for chunk in chunks])

    def gather(cuts: np.ndarray) -> list[Batch]:
        return batches_of(schema, gatherer.gather(references, cuts), (cuts[1:] - cuts[:-1]).tolist())

    total_bytes = int(cuts[-1]) * max(view.record_bytes for view in order.views)
    # Few records of a wide schema would take only one value from each line of the cache that they fetch.
    each = max(1, int(count * _BYTES_PER_GATHER * width_factor(len(schema)) / max(total_bytes, 1)))
    calls = [cuts[at : at + each + 1] for at in range(0, count, each)]
    yield from itertools.chain.from_iterable((pool.ordered if len(calls) > 1 else map)(gather, calls))
    if damage:
        raise damage
