"""The order of the records. Saved states rely on it, so a change here needs a new `state.VERSION`.

A source's records come in endless passes, each in an order of its own. The line interleaves its sources in fixed
proportion, and epoch `e` is its positions from `e * epoch_size` on. So a lone source makes one pass an epoch.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recordkit.kernels.order import derive_key, random_words, shuffle
from recordkit.stream.source import Source
from recordkit.tensor.offsets import offsets_from_lengths

Stretch = tuple[int, int]
"""The positions from a start up to a stop."""


@dataclass(frozen=True)
class Order:
    """All that decides the line, but for the data."""

    shuffle: bool
    seed: int
    window: int
    weights: tuple[int, ...]
    epoch_size: int


@dataclass
class Window:
    """Chunks that are in memory together. They hold a source's positions from `start` up to `stop`."""

    chunks: np.ndarray
    start: int
    stop: int | float
    """Infinite if this is the source's only window, which then serves every pass."""
    source_size: int
    key: int | None
    number: int

    def arrange(self, values: np.ndarray, start: int, stop: int) -> np.ndarray:
        """Given an int64 for each of the window's records in stored order, those of these positions.

        `values` is used up: a window of tiny records has too many of them to keep a copy.
        """
        parts = []
        while start < stop:
            turn, at = divmod(start, self.source_size)
            at -= self.start % self.source_size
            ordered = values
            if self.key is not None:
                ordered = values.copy() if at + stop - start > len(values) else values  # another pass follows
                shuffle(ordered, derive_key(self.key, turn, self.number + 1))
            parts.append(ordered[at : at + stop - start])
            start += len(parts[-1])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


class Passes:
    """The windows of one source, pass after pass."""

    def __init__(self, source: Source, key: int | None, window_bytes: int) -> None:
        self.source, self._key = source, key
        self._chunks = np.flatnonzero(source.counts)
        total = int(source.sizes[self._chunks].sum())
        self._windows = max(1, min(total // window_bytes, len(self._chunks)))
        self.mean_window_bytes = total // self._windows
        self._latest: tuple[int, np.ndarray, np.ndarray, np.ndarray] | None = None

    def window_at(self, position: int) -> Window:
        size = len(self.source)
        if self._windows == 1:
            return Window(self._chunks, 0, math.inf, size, self._key, 0)
        turn, at = divmod(position, size)
        if (dealt := self._latest) is None or dealt[0] != turn:
            dealt = self._latest = (turn, *self._deal(turn))
        _, chunks, chunk_bounds, bounds = dealt
        number = int(bounds.searchsorted(at, "right")) - 1
        start, stop = (turn * size + int(bound) for bound in bounds[number : number + 2])
        return Window(chunks[chunk_bounds[number] : chunk_bounds[number + 1]], start, stop, size, self._key, number)

    def _deal(self, turn: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The chunks by window, and where each window starts among them and among the records."""
        count, windows = len(self._chunks), self._windows
        if self._key is None:
            bytes_before = offsets_from_lengths(self.source.sizes[self._chunks])
            homes = bytes_before[:-1] // -(-bytes_before[-1] // windows)
        else:
            runs = -(-count // windows)
            words = random_words(derive_key(self._key, turn, 0), runs * windows)
            homes = words.reshape(runs, windows).argsort(axis=1, kind="stable").reshape(-1)[:count]
        chunks = self._chunks[homes.argsort(kind="stable")]
        chunk_bounds = offsets_from_lengths(np.bincount(homes, minlength=windows))
        return chunks, chunk_bounds, offsets_from_lengths(self.source.counts[chunks])[chunk_bounds]


class Line:
    """Each source in turn takes its share of the positions that those before it leave, evenly spaced."""

    def __init__(self, sources: Sequence[Source], order: Order) -> None:
        self.sources, self.order = list(sources), order
        self.passes = [
            Passes(source, derive_key(order.seed, number) if order.shuffle else None, order.window)
            for number, source in enumerate(sources)
        ]
        self._shares = [(weight, sum(order.weights[number:])) for number, weight in enumerate(order.weights)]

    def counts_before(self, position: int) -> list[int]:
        """How many records each source has given before a position: that is, its own position there."""
        counts = []
        for weight, total in self._shares:
            counts.append((position * weight + total // 2) // total)
            position -= counts[-1]
        return counts

    def interleave(self, start: int, parts: Sequence[np.ndarray]) -> np.ndarray:
        """Merge the sources' values for a stretch of the line from `start` on."""
        counts = self.counts_before(start)
        merged, position = parts[-1], counts[-1]
        for number in reversed(range(len(parts) - 1)):
            (weight, total), part = self._shares[number], parts[number]
            position += counts[number]
            # Inverts counts_before(). The large numbers cancel here, in Python, where they cannot overflow.
            first = (counts[number] + 1) * total - total // 2 - position * weight - 1
            is_mine = np.zeros(len(merged) + len(part), bool)
            is_mine[mine := (first + total * np.arange(len(part))) // weight] = True
            others, merged = merged, np.empty(len(is_mine), part.dtype)
            merged[mine], merged[np.flatnonzero(~is_mine)] = part, others
        return merged
