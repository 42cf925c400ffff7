"""Where a batch's records are stored. It is worked out only when an error has to name them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_MOST_NAMED = 1024


class Address(NamedTuple):
    file: str
    record: int
    """It is counted within that file."""
    number: int
    """The record has this number in its dataset, which may have several files, or be a view."""

    def __str__(self) -> str:
        in_dataset = f" (record {self.number} of the dataset)" * (self.number != self.record)
        return f"{self.file}, record {self.record}{in_dataset}"


class Locator:
    """It finds records by keys of its own choosing. This one, which a batch has after pickling, finds none."""

    def addresses(self, key: int, field: str | None) -> list[Address]:
        """Return where a record, or one of its fields, is stored. A joined or packed record has several places."""
        return []

    def __reduce__(self) -> tuple[Any, ...]:
        return Locator, ()


Origin = tuple[Locator, "range | np.ndarray"]
"""A locator, and its key for each record. A stream makes one for every batch, so it is a plain tuple."""


class _Chain(Locator):
    def __init__(self, origins: Sequence[Origin]) -> None:
        self._origins = origins

    def addresses(self, key: int, field: str | None) -> list[Address]:
        for locator, keys in self._origins:
            if key < len(keys):
                return locator.addresses(int(keys[key]), field)
            key -= len(keys)
        return []


def chained(origins: Sequence[Origin]) -> Origin:
    """Return the origin of batches that are put end to end."""
    return _Chain(origins), range(sum(len(keys) for _, keys in origins))


def part_of(origin: Origin, rows: slice | np.ndarray) -> Origin:
    locator, keys = origin
    return locator, keys[rows] if isinstance(rows, slice) else np.asarray(keys)[rows]


def place_in(origin: Origin | None, row: int, field: str | None) -> str:
    """Return the place of a batch's row, to start a message with."""
    found = origin[0].addresses(int(origin[1][row]), field) if origin else []
    return " or ".join(map(str, found)) or f"record {row} of a batch"


def listing(origin: Origin) -> str:
    """Return the files and records of a batch, as in `a.rio, records 7, 3; b.rio, record 5`."""
    (locator, keys), by_file = origin, dict[str, dict[int, None]]()
    for key in keys[:_MOST_NAMED]:
        for file, record, _ in locator.addresses(int(key), None):
            by_file.setdefault(file, {})[record] = None
    parts = [f"{file}, record{'s' * (len(own) > 1)} {', '.join(map(str, own))}" for file, own in by_file.items()]
    return "; ".join(parts) + f"; and {len(keys) - _MOST_NAMED:,} more" * (len(keys) > _MOST_NAMED)
