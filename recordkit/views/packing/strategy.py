"""A strategy says which pieces of which records make each row.

The rows follow from the records' lengths and the options alone, however the records lie in files and chunks.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recordkit.errors import RecordKitError
from recordkit.formats.picking import Lost
from recordkit.views.base import Measured, View

VERSION = 1
"""Saved states rely on every strategy's arithmetic, so a change to any needs a new version."""


class Pieces(NamedTuple):
    """Piece `i` is the tokens of `records[i]` from `starts[i]` up to `stops[i]`, or up to its end."""

    records: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    offsets: np.ndarray
    """These group the pieces into rows."""


def lost_rows(offsets: np.ndarray, needed: np.ndarray, lost: Lost) -> Lost:
    """Return the rows that damage costs, if row `i` needs `needed[offsets[i]:offsets[i + 1]]`, and those are lost."""
    places = np.flatnonzero(np.isin(needed, list(lost)))
    rows = offsets.searchsorted(places, "right") - 1
    return {row: lost[each] for row, each in zip(rows.tolist(), needed[places].tolist(), strict=True)}


class Strategy(ABC):
    """The rows of at most `length` tokens of a view. The fields in `names` are equally long, and count the tokens."""

    cuts_records: bool

    def __init__(self, view: View, names: Sequence[str], length: int) -> None:
        self.view, self.names, self.length = view, names, length

    @abstractmethod
    def identity(self) -> bytes:
        """Return what tells these rows from others of the same view."""

    @abstractmethod
    def plan(self) -> tuple[np.ndarray, np.ndarray]:
        """Work out the rows. Return the first of each chunk of them, and about how many bytes come before it."""

    @abstractmethod
    def pieces(self, rows: np.ndarray) -> Pieces | Lost:
        """Return the pieces of those rows, or else some of the rows that damage has cost."""

    def _measure(self, numbers: np.ndarray) -> Measured:
        lengths, lost = self.view.lengths(numbers, self.names[0])
        for name in self.names[1:]:
            others, also_lost = self.view.lengths(numbers, name)
            lost, differs = lost | also_lost, lengths != others
            differs[list(lost)] = False
            if differs.any():
                at = differs.argmax()
                raise RecordKitError(
                    f"{self.view.name_of(numbers[at])} has {lengths[at]} rows in {self.names[0]!r}, but {others[at]} "
                    f"in {name!r}. The fields of length_of are cut together, so name only equally long ones."
                )
        return Measured(lengths, lost)

    def _intact_lengths(self, numbers: np.ndarray) -> np.ndarray:
        """Raise for damage, since rows that were planned around it would differ between ranks and runs."""
        lengths, lost = self._measure(numbers)
        if lost:
            raise lost[min(lost)]
        return lengths
