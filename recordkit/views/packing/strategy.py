"""A strategy says which pieces of which records make each row.

The rows follow from the records' lengths and the options alone, however the records lie in files and chunks.
"""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recordkit.errors import CorruptionError, RecordKitError, RecordKitWarning
from recordkit.formats.base import CHUNK_BYTES
from recordkit.formats.picking import Lost
from recordkit.tensor.offsets import join_ranges
from recordkit.tensor.schema import Schema, least_record_bytes
from recordkit.views.base import Measured, View
from recordkit.views.derived import LostError

VERSION = 1
"""Saved states rely on every strategy's arithmetic, so a change to any needs a new version."""

_LARGEST_CHUNK_BYTES, _PART_BYTES = 12 << 20, 2 << 20  # A window must have room for rows from many places.
_ROWS = ". Each packed row with a piece there is lost whole, and with it its pieces of intact records"


class Pieces(NamedTuple):
    """Piece `i` is the tokens of `records[i]` from `starts[i]` up to `stops[i]`, or up to its end."""

    records: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    offsets: np.ndarray
    """These group the pieces into rows."""


def parts_of_large(starts: np.ndarray, bytes_before: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Given the bounds of chunks in rows and in bytes, return them with each large chunk cut into equal parts."""
    rows, sizes = np.diff(starts), np.diff(bytes_before)
    large = np.flatnonzero((sizes > _LARGEST_CHUNK_BYTES) & (rows > 1))
    counts = np.minimum(sizes[large] // _PART_BYTES, rows[large])
    owners, parts = np.repeat(large, counts - 1), join_ranges(np.ones_like(counts), counts - 1)
    counts = np.repeat(counts, counts - 1)
    return (
        np.insert(starts, owners + 1, starts[owners] + rows[owners] * parts // counts),
        np.insert(bytes_before, owners + 1, bytes_before[owners] + sizes[owners] // counts * parts),
    )


def require_intact_rows(offsets: np.ndarray, needed: np.ndarray, lost: Lost) -> None:
    """Row `i` needs `needed[offsets[i]:offsets[i + 1]]`. Raise a LostError for the rows that need what is lost."""
    if lost and len(places := np.flatnonzero(np.isin(needed, list(lost)))):
        rows = offsets.searchsorted(places, "right") - 1
        of_rows = {
            error: CorruptionError(error.path, error.offset, error.cause.removesuffix(_ROWS) + _ROWS, error.remedy)
            for error in set(lost.values())
        }
        raise LostError(
            {row: of_rows[lost[at]] for row, at in zip(rows.tolist(), needed[places].tolist(), strict=True)}
        )


class Strategy(ABC):
    """The rows of at most `length` tokens of a view. The fields in `names` are equally long, and count the tokens."""

    cuts_records: bool

    def __init__(self, view: View, names: Sequence[str], length: int) -> None:
        self.view, self.names, self.length = view, names, length
        uncut = {name: type for name, type in view.schema.items() if name not in names}
        self._fixed_bytes = least_record_bytes(Schema(uncut))
        self._row_bytes = {name: type.row_bytes for name, type in uncut.items() if type.depth}

    @abstractmethod
    def identity(self) -> bytes:
        """Return what tells these rows from others of the same view."""

    @abstractmethod
    def plan(self) -> tuple[np.ndarray, np.ndarray]:
        """Work out the rows. Return the first of each chunk of them, and about how many bytes come before it."""

    @abstractmethod
    def pieces(self, rows: np.ndarray) -> Pieces:
        """Return the pieces of those rows, or raise a LostError."""

    def _uncut_bytes(self, numbers: np.ndarray) -> np.ndarray:
        """Return about what each record has in the other fields, which come again with each of its pieces."""
        ragged = (self.view.lengths(numbers, name).lengths * size for name, size in self._row_bytes.items())
        return sum(ragged, np.full(len(numbers), self._fixed_bytes))

    def _weighs(self, repeated: int) -> bool:
        """Return whether so many repeated bytes count towards the sizes of chunks, and if so warn of them.

        A few do not, so that the order does not depend on which small fields are selected.
        """
        if repeated <= max(stored := int(self.view.own_sizes().sum()), CHUNK_BYTES):
            return False
        warnings.warn(
            f"pack() repeats {[name for name in self.view.schema if name not in self.names]} whole in each piece of a "
            f"record, which makes the data {1 + repeated / stored:,.0f} times as large. Leave long fields out with the "
            "columns= of rk.open(), or name them in length_of if they are to be cut too.",
            RecordKitWarning,
            stacklevel=7,
        )
        return True

    def _measure(self, numbers: np.ndarray) -> Measured:
        lengths, lost = self.view.lengths(numbers, self.names[0])
        for name in self.names[1:]:
            others, also_lost = self.view.lengths(numbers, name)
            lost, differs = lost | also_lost, lengths != others
            differs[list(lost)] = False
            if differs.any():
                at = differs.argmax()
                raise RecordKitError(
                    f"{self.view.name_of(numbers[at], name)} has {lengths[at]} rows in {self.names[0]!r}, but "
                    f"{others[at]} in {name!r}. The fields of length_of are cut together, "
                    "so name only equally long ones."
                )
        return Measured(lengths, lost)

    def _intact_lengths(self, numbers: np.ndarray) -> np.ndarray:
        """Raise for damage, since rows that were planned around it would differ between ranks and runs."""
        lengths, lost = self._measure(numbers)
        if lost:
            raise lost[min(lost)]
        return lengths
