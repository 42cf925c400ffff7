"""A whole view in its stored order, in batches of a bounded size."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

import numpy as np

from recordkit.limits import MAX_ABSENT_BYTES
from recordkit.tensor.batch import Batch, empty_batch
from recordkit.tensor.schema import least_record_bytes, width_factor
from recordkit.threads import ordered_map
from recordkit.views.base import View
from recordkit.views.reading import _gather, _gatherer, chunk_ranges, read_chunks, references_to, tasks_of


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

    spans = (span for span in chunk_ranges(view, size) if view.starts[span[0]] < view.starts[span[1]])
    with contextlib.closing(ordered_map(read, spans, threads) if threads else (read(span) for span in spans)) as parts:
        for batches in parts:
            yield from batches
    if not len(view):
        yield empty_batch(view.schema)
