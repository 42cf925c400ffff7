"""A tensor whose rows are copied only if someone looks at them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from recordkit.kernels.rows import gather_rows
from recordkit.tensor.dense import Tensor
from recordkit.tensor.lod import LoDTensor


class PickedRows(LoDTensor):
    """`source[index]`, where the index -1 picks zeros. The rows are gathered on the first use of `.data`.

    This is how ops fuse without knowing each other. A lookup and a pooling's gradient only pick rows, and a
    pooling and a sparse update read through the index, so a training step never stores a row per id.
    The runtime copies one before handing it to the user, since its source may be a parameter that will change.
    """

    __slots__ = ("index", "source")

    def __init__(self, source: np.ndarray, index: np.ndarray, lod: list[np.ndarray]) -> None:
        self.source, self.index, self.lod = source, index, lod
        self._layout = self._element = self._nulls = None

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.index), *self.source.shape[1:])

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    def __getattr__(self, name: str) -> Any:
        if name != "data":  # which gets here only while its slot is empty
            raise AttributeError(name)
        self.data = take_rows(self.source, self.index)
        return self.data


def source_and_index(tensor: Tensor) -> tuple[np.ndarray, np.ndarray | None]:
    """An array that holds the tensor's rows, and which of its rows they are, or None for all in order."""
    return (tensor.source, tensor.index) if isinstance(tensor, PickedRows) else (tensor.data, None)


def take_rows(source: np.ndarray, index: np.ndarray) -> np.ndarray:
    """`source[index]`, where the index -1 picks zeros."""
    rows = gather_rows(as_matrix(source).view(np.uint8), index)
    return rows.view(source.dtype).reshape(len(index), *source.shape[1:])


def as_matrix(array: np.ndarray) -> np.ndarray:
    """The array with each row flattened, as the kernels take it. It is a view if the array is contiguous."""
    return np.ascontiguousarray(array).reshape(len(array), math.prod(array.shape[1:]))
