"""The Dataset: records by number, as a view of them, or as a stream."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from recordkit.arguments import proportions, whole_number
from recordkit.dataset.metadata import by_field, joined_metadata, shown
from recordkit.errors import UsageError
from recordkit.stream.streamable import Mixture, Streamable
from recordkit.tensor.batch import Batch, columns_of, empty_batch, set_origin
from recordkit.tensor.lod import checked_index, checked_indices
from recordkit.tensor.nesting import nested_records
from recordkit.tensor.schema import NOTES_KEY, Schema
from recordkit.views import reading
from recordkit.views.base import View
from recordkit.views.reading import batches_in_order
from recordkit.views.selection import sliced

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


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
        return self._derive(sliced(self._view, _checked_range(index, len(self))))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yield each record in order, as `dataset[i]` gives it. `stream` is the fast way."""
        for batch in batches_in_order(self._view, by_chunk=True):  # Python values take much memory.
            yield from _records(batch)

    def take(self, indices: Sequence[int] | np.ndarray) -> Batch:
        """Return those records, in that order."""
        self._view.require_seekable("take()")
        numbers = checked_indices(indices, len(self))
        return set_origin(reading.take(self._view, numbers), (reading.ViewLocator(self._view), numbers))

    __getitems__ = take  # PyTorch's DataLoader calls this for a batch.

    def filter(
        self, keep: Callable[[Batch], ArrayLike] | ArrayLike, columns: str | Sequence[str] | None = None
    ) -> Dataset:
        """Return the records for which `keep` is true, in stored order.

        Args:
            keep: A bool for each record, or a function from a Batch to those. The function runs once, now.
            columns: The fields that the function needs. The result has all the fields.
        """
        from recordkit.views.filtering import filtered

        return self._derive(filtered(self._view, keep, columns))

    def split(
        self, fractions: Sequence[float], seed: int = 0, stratify: str | None = None, group: str | None = None
    ) -> list[Dataset]:
        """Return random parts with these shares of the records, each in stored order. Every record is in just one.

        Args:
            stratify: A field, such as a label, of which every value gives each part its share.
            group: A field, such as a speaker, of which every value stays within one part. That part follows from the
                value, the seed and the fractions alone, so the shares are those of the values, and only about right.
        """
        from recordkit.views.splitting import split

        bounds, seed = np.cumsum([0, *proportions("fractions", fractions)]), whole_number("seed", seed)
        if abs(bounds[-1] - 1) > 1e-6:
            raise UsageError(f"The fractions add up to {bounds[-1]:g}. Make them add up to 1, as in [0.99, 0.01].")
        return list(map(self._derive, split(self._view, bounds / bounds[-1], seed, stratify, group)))

    def join(self, other: Dataset, check: str | None = None) -> Dataset:
        """Return these records with the fields of `other` beside their own, matched by position.

        Args:
            check: A key that both hold, which must agree in every record. All other names must differ.
        """
        from recordkit.views.joining import joined

        if not isinstance(other, Dataset):
            raise UsageError(f"join() takes a dataset, not a {type(other).__name__}. Write it with rk.convert() first.")
        view = joined(self._view, other._view, check)
        return Dataset(view, joined_metadata(stored_metadata_of(self), stored_metadata_of(other)))

    def pack(
        self,
        length: int,
        length_of: str | Sequence[str] | None = None,
        strategy: str = "best_fit",
        too_long: str = "raise",
    ) -> Dataset:
        """Return rows of at most `length` tokens. Every field gains an outer level, with an entry for each piece.

        Args:
            length_of: The field of tokens, or several equally long ones, which are cut together. It may be left out
                if only one numeric field is ragged.
            strategy: "best_fit" keeps records whole. "concat" lays them end to end, and cuts every `length` tokens.
            too_long: What "best_fit" does with a longer record: "raise", "skip", "truncate" or "split".
        """
        from recordkit.views.packing import packed

        return self._derive(packed(self._view, length, length_of, strategy, too_long))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Let Arrow, DuckDB or Polars read the records, a few megabytes at a time, and as often as they like."""
        import pyarrow as pa

        from recordkit.tensor.arrow import arrow_from_batch

        to_arrow = functools.partial(arrow_from_batch, notes=by_field(self.metadata, NOTES_KEY))
        batches = map(to_arrow, batches_in_order(self._view))
        reader = pa.RecordBatchReader.from_batches(to_arrow(empty_batch(self.schema)).schema, batches)
        return reader.__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        return f"Dataset({len(self):,} records, {dict(self.schema)})"

    def _repr_html_(self) -> str:
        from recordkit.dataset.report import notebook_html

        return notebook_html(self._view, self.metadata)

    def _derive(self, view: View) -> Dataset:
        return Dataset(view, stored_metadata_of(self))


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
