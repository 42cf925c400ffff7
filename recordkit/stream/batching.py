"""The second stage: which records share a batch. It works on references, so no record has been read yet."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from recordkit.kernels.order import derive_key, random_words
from recordkit.stream.cursor import Epoch
from recordkit.stream.order import Segment, Window
from recordkit.tensor.offsets import join_ranges, offsets_from_lengths

_STEPS_AT_ONCE = 4096


class BatchReferences(NamedTuple):
    """Batches that can be gathered from the same windows. Batch `i` is `references[cuts[i]:cuts[i + 1]]`."""

    windows: dict[int, tuple[Window, Window | None]]
    references: np.ndarray
    cuts: np.ndarray
    seeds: list[int | None]
    """Each batch's seed. The last is None if that batch goes on in other windows, as the first of the next group."""


def batched(segments: Iterator[Segment], epoch: Epoch, rank: int, seed: int) -> Iterator[BatchReferences]:
    """Cut the records that a rank has left to read in an epoch into the batches of `epoch.steps`."""
    plan, steps = epoch.plan, epoch.steps
    key = derive_key(seed, epoch.position.epoch, rank, plan.size)
    # The segment holds the records from `begin` up to `end`, counted as the plan's cuts count them.
    segment = Segment({}, np.empty(0, np.int64))
    begin = end = int(plan.cuts(rank, np.array([epoch.position.step]))[0])
    for block in (steps[at : at + _STEPS_AT_ONCE] for at in range(0, len(steps), _STEPS_AT_ONCE)):
        numbers = np.arange(block.start, block.stop, block.step)
        starts, stops = plan.cuts(rank, numbers), plan.cuts(rank, numbers + 1)
        seeds = (random_words(key, block.stop - block.start, block.start)[:: block.step] >> np.uint64(32)).tolist()
        while True:
            whole = int(stops.searchsorted(end, "right"))
            begun = whole + int(whole < len(starts) and starts[whole] < end)
            if begun:
                firsts = np.maximum(starts[:begun], begin) - begin
                sizes = np.minimum(stops[:begun], end) - begin - firsts
                cuts = offsets_from_lengths(sizes)
                chosen = slice(firsts[0], firsts[0] + cuts[-1]) if block.step == 1 else join_ranges(firsts, sizes)
                yield BatchReferences(segment.windows, segment.references[chosen], cuts, [*seeds[:whole], None][:begun])
            if whole == len(starts):
                break
            starts, stops, seeds = starts[whole:], stops[whole:], seeds[whole:]
            while not len((segment := next(segments)).references):
                yield BatchReferences(*segment, np.zeros(1, np.int64), [])
            begin, end = end, end + len(segment.references)
