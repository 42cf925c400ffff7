"""The Dataset: records by number, in slices, or as a stream."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np

from recordkit.arguments import proportions, whole_number
from recordkit.dataset.metadata import shown
from recordkit.errors import UsageError
from recordkit.stream.stream import Mixture, Streamable
from recordkit.tensor.batch import Batch, columns_of
from recordkit.tensor.lod import checked_index, checked_indices
from recordkit.tensor.nesting import nested_records
from recordkit.tensor.schema import Schema
from recordkit.views import reading
from recordkit.views.base import View
from recordkit.views.reading import batches_in_order
from recordkit.views.selection import random_parts, sliced


class Dataset(Streamable):
    """What `open` returns. It holds no file open, and it pickles, forks and is shared between threads freely."""

    metadata: dict[str, Any]
    """The JSON that was stored with the records, such as class names."""

    def __init__(self, view: View, metadata: dict[str, Any]) -> None:
        super().__init__(Mixture([view], (1,), len(view)))
        self._view, self._recent, self.metadata = view, reading.RecentChunks(view), copy.deepcopy(shown(metadata))
        self._unshown = {key: value for key, value in metadata.items() if key not in self.metadata}

    @property
    def schema(self) -> Schema:
        return self._view.schema

    def __len__(self) -> int:
        return len(self._view)

    @overload
    def __getitem__(self, index: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> Dataset: ...
    def __getitem__(self, index: int | slice) -> dict[str, Any] | Dataset:
        """Return a record as a nested dict, with NumPy arrays for sequences of numbers, or a slice, which is a view."""
        if not isinstance(index, slice):
            self._view.require_seekable("dataset[i]")
            return _records(self._recent.record(checked_index(index, len(self))))[0]
        return Dataset(sliced(self._view, _checked_range(index, len(self))), stored_metadata_of(self))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yield each record in order, as `dataset[i]` gives it. `stream` is the fast way."""
        for batch in batches_in_order(self._view, 1):  # A chunk at a time, so that damage costs no record before it.
            yield from _records(batch)

    def take(self, indices: Sequence[int] | np.ndarray) -> Batch:
        """Return those records, in that order."""
        self._view.require_seekable("take()")
        return reading.take(self._view, checked_indices(indices, len(self)))

    __getitems__ = take  # PyTorch's DataLoader calls this for a batch.

    def split(self, fractions: Sequence[float], seed: int = 0) -> list[Dataset]:
        """Return random parts with these shares of the records, each in stored order. Every record is in just one."""
        shares = np.cumsum([0, *proportions("fractions", fractions)])
        if abs(shares[-1] - 1) > 1e-6:
            raise UsageError(f"The fractions add up to {shares[-1]:g}. Make them add up to 1, as in [0.99, 0.01].")
        sizes = np.diff(np.rint(shares / shares[-1] * len(self))).astype(np.int64).tolist()
        parts = random_parts(self._view, sizes, whole_number("seed", seed))
        return [Dataset(part, stored_metadata_of(self)) for part in parts]

    def __repr__(self) -> str:
        return f"Dataset({len(self):,} records, {dict(self.schema)})"

    def _repr_html_(self) -> str:
        from recordkit.dataset.report import notebook_html

        return notebook_html(self._view, self.metadata)


def view_of(dataset: Dataset) -> View:
    """Return the records behind a dataset, for the layers that read them chunk by chunk."""
    return dataset._view


def stored_metadata_of(dataset: Dataset) -> dict[str, Any]:
    """Return a dataset's metadata with the keys that users are not shown."""
    return dataset.metadata | dataset._unshown


def _checked_range(index: slice, length: int) -> range:
    try:
        start, stop, step = index.indices(length)
    except (TypeError, ValueError):
        raise UsageError(f"A slice takes whole numbers, and a step other than 0, not {index}.") from None
    if step < 0:
        raise UsageError("A slice of a dataset keeps the stored order. Use take() for any other.")
    return range(start, stop, min(step, length + 1))


def _records(batch: Batch) -> list[dict[str, Any]]:
    return nested_records(columns_of(batch), len(batch), arrays=True)
