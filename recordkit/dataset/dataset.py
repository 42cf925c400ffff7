"""The Dataset: records by number, in slices, or as a stream."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np

from recordkit.arguments import proportions, whole_number
from recordkit.errors import UsageError
from recordkit.stream.selection import Pick, pick_parts, pick_range
from recordkit.stream.source import Source
from recordkit.stream.stream import Blend, Streamable
from recordkit.tensor.batch import Batch, columns_of
from recordkit.tensor.lod import checked_index, checked_indices
from recordkit.tensor.nesting import nested_records
from recordkit.tensor.schema import Schema


class Dataset(Streamable):
    """What `open` returns. It holds no file open, and it pickles, forks and is shared between threads freely."""

    metadata: dict[str, Any]
    """The JSON that was stored with the records, such as class names."""

    def __init__(self, source: Source, metadata: dict[str, Any]) -> None:
        self._source, self.metadata = source, copy.deepcopy(metadata)

    @property
    def schema(self) -> Schema:
        return self._source.schema

    def __len__(self) -> int:
        return len(self._source)

    @overload
    def __getitem__(self, index: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> Dataset: ...
    def __getitem__(self, index: int | slice) -> dict[str, Any] | Dataset:
        """A record as a nested dict, with NumPy arrays for sequences of numbers; or a slice, which copies nothing."""
        if not isinstance(index, slice):
            self._source.require_seekable("dataset[i]")
            return _records(self._source.record(checked_index(index, len(self))))[0]
        return self._picking(pick_range(self._source.counts, _checked_range(index, len(self))))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Each record in order, as `dataset[i]` gives it. `stream` is the fast way."""
        return itertools.chain.from_iterable(map(_records, self._source.batches()))

    def take(self, indices: Sequence[int] | np.ndarray) -> Batch:
        """Those records, in that order."""
        self._source.require_seekable("take()")
        return self._source.take(checked_indices(indices, len(self)))

    __getitems__ = take  # what PyTorch's DataLoader calls for a batch

    def split(self, fractions: Sequence[float], seed: int = 0) -> list[Dataset]:
        """Random parts with these shares of the records, each in stored order. Every record is in exactly one."""
        shares = np.cumsum([0, *proportions("fractions", fractions)])
        if abs(shares[-1] - 1) > 1e-6:
            raise UsageError(f"The fractions add up to {shares[-1]:g}. Make them add up to 1, as in [0.99, 0.01].")
        sizes = np.diff(np.rint(shares / shares[-1] * len(self))).astype(np.int64).tolist()
        return [self._picking(pick) for pick in pick_parts(self._source.counts, sizes, whole_number("seed", seed))]

    def __repr__(self) -> str:
        return f"Dataset({len(self):,} records, {dict(self.schema)})"

    def _repr_html_(self) -> str:
        from recordkit.dataset.report import notebook_html

        return notebook_html(self)

    def _picking(self, pick: Pick) -> Dataset:
        return Dataset(self._source.picking(pick), self.metadata)

    def _blend(self) -> Blend:
        return Blend([self._source], (1,), len(self))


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
