"""Distributions that are gathered in one pass and bounded memory, with exact counts."""

from __future__ import annotations

import collections
import math
import sys
from typing import Any

import numpy as np

BINS = 32
"""The most that a histogram has."""


class Histogram:
    """Equal bins whose width is a power of two, so that they merge exactly when the range grows.

    A bin holds the values from its edge up to, but without, the next:

    >>> histogram = Histogram()
    >>> histogram.add(np.array([3, 4, 4]))
    >>> histogram.to_json()
    {'edges': [3, 4, 5], 'counts': [1, 2]}
    >>> histogram.add(np.array([100]))
    >>> histogram.to_json()["edges"][:3], histogram.to_json()["counts"][:2]
    ([0, 4, 8], [1, 2])
    """

    def __init__(self) -> None:
        self.low: Any = math.inf
        self.high: Any = -math.inf
        self._exponent = -1074  # of the smallest float
        self._counts = collections.Counter[int]()  # bin i starts at i * 2**exponent

    def add(self, values: np.ndarray, weights: np.ndarray | None = None) -> None:
        """Count finite numbers: always integers, or always float64."""
        if not len(values):
            return
        self.low, self.high = min(self.low, values.min().item()), max(self.high, values.max().item())
        # Bins finer than a float's last digit would have numbers beyond int64.
        finest = 0 if isinstance(self.low, int) else math.frexp(max(-self.low, self.high) or 5e-324)[1] - 52
        before, self._exponent = self._exponent, max(self._exponent, finest)
        while self._bin(self.high) - self._bin(self.low) >= BINS:
            self._exponent += 1
        if self._exponent > before:
            counts, self._counts = self._counts, collections.Counter()
            for number, count in counts.items():
                self._counts[number >> (self._exponent - before)] += count

        if values.dtype.kind == "f":
            bins = np.floor(values / math.ldexp(1, self._exponent))
            bins -= (bins == 0) & (values < 0)  # where the quotient was too small for a float
        else:
            bins = values >> values.dtype.type(self._exponent)
        first = bins.min()
        for number, count in enumerate(np.bincount((bins - first).astype(np.intp), weights).tolist(), int(first)):
            self._counts[number] += int(count)

    def to_json(self) -> dict[str, list[Any]]:
        bins = range(self._bin(self.low), self._bin(self.high) + 1)
        return {"edges": [self._edge(n) for n in (*bins, bins.stop)], "counts": [self._counts[n] for n in bins]}

    def _bin(self, value: Any) -> int:
        return value >> self._exponent if isinstance(value, int) else int(value // math.ldexp(1, self._exponent))

    def _edge(self, number: int) -> Any:
        if isinstance(self.low, int):
            return number << self._exponent
        return max(-sys.float_info.max, min(number * math.ldexp(1, self._exponent), sys.float_info.max))


class Lengths:
    """How often each length occurs. That is small: n different lengths take n * n / 2 items of data."""

    def __init__(self) -> None:
        self._lengths, self._counts = np.empty(0, np.int64), np.empty(0, np.int64)

    def add(self, lengths: np.ndarray) -> None:
        new, counts = np.unique(lengths, return_counts=True)
        self._lengths, inverse = np.unique(np.concatenate([self._lengths, new]), return_inverse=True)
        self._counts = np.bincount(inverse, np.concatenate([self._counts, counts])).astype(np.int64)

    def __len__(self) -> int:
        return int(self._counts.sum())

    @property
    def mean(self) -> float:
        return int(self._lengths @ self._counts) / len(self)

    def percentile(self, percent: int) -> int:
        """The least length that this many in a hundred do not exceed."""
        return int(self._lengths[np.searchsorted(np.cumsum(self._counts) * 100, percent * len(self))])

    def padding_share(self, batch_size: int) -> float:
        """How much of a batch is padding, over random batches that are each padded to their longest sequence.

        >>> lengths = Lengths()
        >>> lengths.add(np.array([1, 1, 4]))
        >>> [round(lengths.padding_share(size), 3) for size in (1, 2, 256)]
        [0.0, 0.333, 0.5]
        """
        size = min(batch_size, len(self))

        def log_ways(count: int) -> float:  # to draw the batch, in order, from that many records
            return math.lgamma(count + 1) - math.lgamma(count - size + 1) if count >= size else -math.inf

        none_longer = np.exp(np.array([*map(log_ways, np.cumsum(self._counts).tolist())]) - log_ways(len(self)))
        longest = float(self._lengths @ np.diff(none_longer, prepend=0))
        return round(max(1 - self.mean / longest, 0.0), 6) if longest else 0.0

    def histogram(self) -> Histogram:
        histogram = Histogram()
        histogram.add(self._lengths, self._counts)
        return histogram
