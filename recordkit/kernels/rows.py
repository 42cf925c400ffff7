"""Gathering, scattering and reducing the rows of C-contiguous matrices.

Indices and offsets are int64, and the index -1 stands for a row of zeros. Any other index outside its matrix
raises IndexError before anything is written. Values are float32, float64 or int64, unless said otherwise.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from recordkit.kernels import compiled


@compiled
def gather_rows(source: np.ndarray, index: np.ndarray) -> np.ndarray:
    """`source[index]`, for uint8, as which a row of any dtype can be viewed."""
    return _rows(source, index)


@compiled
def add_rows(target: np.ndarray, rows: np.ndarray, source: np.ndarray, index: np.ndarray | None, scale: float) -> None:
    """`target[rows[i]] += scale * source[index[i]]` for each i in turn. With no index, it is `source[i]`."""
    _check(rows, len(target))
    np.add.at(target, rows[rows >= 0], target.dtype.type(scale) * _rows(source, index)[rows >= 0])


@compiled
def sum_segments(source: np.ndarray, index: np.ndarray | None, offsets: np.ndarray) -> np.ndarray:
    """The sum of each segment of `source[index]`, which is never stored, or of `source` if there is no index."""
    values = _rows(source, index)
    sums = np.zeros((len(offsets) - 1, source.shape[1]), source.dtype)
    np.add.at(sums, np.repeat(np.arange(len(sums)), np.diff(offsets)), values[offsets[0] : offsets[-1]])
    return sums


@compiled
def max_segments(source: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each segment's largest value by column, NaN being largest, and its first row. An empty one gives 0 and -1."""
    largest = np.zeros((len(offsets) - 1, source.shape[1]), source.dtype)
    rows = np.full(largest.shape, -1, np.int64)
    for segment, (start, stop) in enumerate(pairwise(offsets)):
        if start < stop:
            largest[segment], rows[segment] = source[start:stop].max(0), start + source[start:stop].argmax(0)
    return largest, rows


@compiled
def unique_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows in ascending order, and where each of `rows` is among them."""
    return np.unique(rows, return_inverse=True)


def _rows(source: np.ndarray, index: np.ndarray | None) -> np.ndarray:
    if index is None:
        return source
    _check(index, len(source))
    values = np.zeros((len(index), source.shape[1]), source.dtype)
    values[index >= 0] = source[index[index >= 0]]
    return values


def _check(index: np.ndarray, height: int) -> None:
    if ((index < -1) | (index >= height)).any():
        raise IndexError(f"an index lies outside the {height} rows")
