"""Reading along stretches of the line, and gathering its records into batches."""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from recordkit.errors import CorruptionError
from recordkit.kernels.gather import ROW_BITS, Buffers, Gatherer
from recordkit.stream.line import Line, Stretch
from recordkit.stream.prefetch import Prefetcher
from recordkit.tensor.batch import Batch, concat_batches
from recordkit.tensor.buffers import batches_of, layout_of
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.schema import Schema
from recordkit.threads import ThreadPool

_BYTES_PER_GATHER = 3 << 20  # several small batches share one call, and still fit in the cache
_LONGEST_SEGMENT = 1 << 18


class _Segment:
    """A stretch of the line for which every source stays within one window."""

    def __init__(
        self, schema: Schema, gatherer: Gatherer, references: np.ndarray, is_intact: np.ndarray | None = None
    ) -> None:
        self.left = len(references)
        self._schema, self._gatherer, self._size = schema, gatherer, len(references)
        self._references = references if is_intact is None else references[is_intact]
        self._intact_before = None if is_intact is None else offsets_from_lengths(is_intact)

    def take(self, cuts: np.ndarray) -> np.ndarray:
        """Move past the batches with these cuts, and return the cuts to `gather` them by."""
        cuts = cuts + (self._size - self.left - int(cuts[0]))
        self.left = self._size - int(cuts[-1])
        return cuts if self._intact_before is None else self._intact_before[cuts]

    def gather(self, cuts: np.ndarray) -> list[Batch]:
        gathered = self._gatherer.gather(self._references, cuts)
        return batches_of(self._schema, gathered, (cuts[1:] - cuts[:-1]).tolist())


class Feed:
    """Gives the records of the stretches that it is told to `follow`, in batches of any sizes.

    Damage is raised on reaching its first record, unless `on_skip` is given. That is then told, and batches shrink.
    The `gatherers` are a pool of their own, so that a batch never waits behind the loading of the next window.
    """

    def __init__(
        self, line: Line, loaders: ThreadPool, gatherers: ThreadPool, on_skip: Callable[[CorruptionError], None] | None
    ) -> None:
        self._line, self._gatherers, self._on_skip = line, gatherers, on_skip
        self._schema = line.sources[0].schema
        self._records_per_gather = int(_BYTES_PER_GATHER / max(1, *(source.record_bytes for source in line.sources)))
        self._prefetchers = [
            Prefetcher(passes, loaders, functools.partial(self._needed_from, number))
            for number, passes in enumerate(line.passes)
        ]
        self.follow([], list)

    def follow(self, stretches: Sequence[Stretch], later: Callable[[], Sequence[Stretch]]) -> None:
        """Start on these stretches. `later` gives those that will come next, to be loaded ahead."""
        self._stretches, self._later = stretches, later
        self._segments = (segment for stretch in stretches for segment in self._segments_of(*stretch))
        self._segment = _Segment(self._schema, Gatherer(layout_of(self._schema), []), np.empty(0, np.int64))

    def close(self) -> None:
        """Free the windows now. They refer back to this feed, so they would wait for the garbage collector."""
        self._prefetchers.clear()
        self.follow([], list)

    def batches(self, cuts: np.ndarray) -> Iterator[Batch]:
        """The next records, with a batch for each two neighbouring cuts."""
        return itertools.chain.from_iterable(self._groups(cuts))

    def pass_over(self, count: int) -> None:
        for size in self._pieces(count):
            self._segment.left -= size

    def _groups(self, cuts: np.ndarray) -> Iterator[list[Batch]]:
        while len(cuts) > 1:
            whole = int(cuts.searchsorted(cuts[0] + self._segment.left, "right")) - 1
            if not whole:
                yield [self._in_parts(int(cuts[1] - cuts[0]))]
            else:
                taken = self._segment.take(cuts[: whole + 1])
                each = max(1, self._records_per_gather * whole // max(1, int(taken[-1] - taken[0])))
                groups = [taken[at : at + each + 1] for at in range(0, whole, each)]
                yield from (self._gatherers.ordered if len(groups) > 1 else map)(self._segment.gather, groups)
            cuts = cuts[max(whole, 1) :]

    def _in_parts(self, count: int) -> Batch:
        parts = [self._segment.gather(self._segment.take(np.array([0, size])))[0] for size in self._pieces(count)]
        return concat_batches(parts)

    def _pieces(self, count: int) -> Iterator[int]:
        """Move through the segments that hold the next records, and say how many each has of them."""
        while count:
            while not self._segment.left:
                self._segment = next(self._segments)
            size = min(count, self._segment.left)
            yield size
            count -= size

    def _segments_of(self, start: int, stop: int) -> Iterator[_Segment]:
        line = self._line
        while start < stop:
            firsts, lasts = line.counts_before(start), line.counts_before(stop)
            windows = [
                prefetcher.window_at(first) if first < last else None
                for prefetcher, first, last in zip(self._prefetchers, firsts, lasts, strict=True)
            ]
            limits = [loaded.window.stop if loaded else last for loaded, last in zip(windows, lasts, strict=True)]
            end = self._furthest(start, min(stop, start + _LONGEST_SEGMENT), limits)
            chunks: list[Buffers | CorruptionError] = []
            parts = []
            for loaded, first, last in zip(windows, firsts, line.counts_before(end), strict=True):
                if loaded is None or first == last:
                    parts.append(np.empty(0, np.int64))
                else:
                    parts.append(loaded.references(first, last) + (len(chunks) << ROW_BITS))
                    chunks += loaded.chunks()
            yield from self._around_damage(chunks, line.interleave(start, parts))
            start = end

    def _furthest(self, start: int, stop: int, limits: Sequence[float]) -> int:
        """The last position up to `stop` before which no source has passed its limit."""

        def passes_a_limit(position: int) -> bool:
            return any(count > limit for count, limit in zip(self._line.counts_before(position), limits, strict=True))

        return start + bisect.bisect_left(range(start + 1, stop + 1), True, key=passes_a_limit)

    def _around_damage(self, chunks: list[Buffers | CorruptionError], references: np.ndarray) -> Iterator[_Segment]:
        errors = {slot: chunk for slot, chunk in enumerate(chunks) if isinstance(chunk, CorruptionError)}
        gatherer = Gatherer(layout_of(self._schema), [None if isinstance(c, CorruptionError) else c for c in chunks])
        is_lost = np.isin(references >> ROW_BITS, list(errors)) if errors else None
        if is_lost is None or not is_lost.any():
            yield _Segment(self._schema, gatherer, references)
        elif self._on_skip is None:
            yield _Segment(self._schema, gatherer, references[: is_lost.argmax()])
            raise errors[references[is_lost.argmax()] >> ROW_BITS]
        else:
            for slot in np.unique(references[is_lost] >> ROW_BITS).tolist():
                self._on_skip(errors[slot])
            yield _Segment(self._schema, gatherer, references, ~is_lost)

    def _needed_from(self, source: int, position: int) -> int | None:
        for stretches in (lambda: self._stretches, self._later):
            for start, stop in stretches():
                first = max(self._line.counts_before(start)[source], position)
                if first < self._line.counts_before(stop)[source]:
                    return first
        return None
