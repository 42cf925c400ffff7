"""The sparse tensor: some rows of a tall table."""

from __future__ import annotations

from typing import Any

import numpy as np

from recordkit.errors import UsageError
from recordkit.tensor.arithmetic import note_cut
from recordkit.tensor.dense import Tensor
from recordkit.tensor.offsets import whole_numbers


class SelectedRows:
    """A table of `height` rows that is zero but for `rows`. They may repeat, and repeats add up.

    >>> SelectedRows([2, 0, 2], np.array([1.0, 2.0, 4.0]), height=4).to_dense().data.tolist()
    [2.0, 0.0, 5.0, 0.0]
    """

    __slots__ = ("height", "rows", "value")

    def __init__(self, rows: Any, value: Any, height: int) -> None:
        self.rows = whole_numbers(rows, "The rows")
        self.value = value if isinstance(value, Tensor) else Tensor(value)
        self.height = int(height)
        if self.value.shape[:1] != self.rows.shape:
            raise UsageError(f"There are {len(self.rows)} rows, but the value's shape is {self.value.shape}.")
        # Seen as unsigned, a negative row is a huge one, so one pass checks both ends.
        if height < 0 or (len(self.rows) and self.rows.view(np.uint64).max() >= self.height):
            outside = self.rows[(self.rows < 0) | (self.rows >= height)]
            raise UsageError(f"The rows {outside[:5].tolist()} lie outside a table of height {height}.")

    @property
    def place(self) -> str:
        return self.value.place

    def merge(self) -> SelectedRows:
        """The same table with each row once, in ascending order."""
        note_cut(self.value)
        rows, where = np.unique(self.rows, return_inverse=True)
        value = np.zeros((len(rows), *self.value.shape[1:]), self.value.dtype)
        np.add.at(value, where, self.value.data)
        return SelectedRows(rows, Tensor(value, self.value.layout), self.height)

    def to_dense(self) -> Tensor:
        merged = self.merge()
        table = np.zeros((self.height, *self.value.shape[1:]), self.value.dtype)
        table[merged.rows] = merged.value.data
        return Tensor(table, self.value.layout)

    def __repr__(self) -> str:
        return f"SelectedRows({len(self.rows)} of {self.height} rows, {self.value})"
