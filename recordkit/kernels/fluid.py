"""Finding the parts of the serialized LoDTensors in Fluid records."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recordkit.kernels import compiled
from recordkit.kernels.spans import Spans
from recordkit.kernels.wire import DELIMITED, VARINT, fields_of, varints_in

MAX_ELEMENTS = 1 << 48  # of a shape, counting 0 as 1, so that no product overflows


class Slot(NamedTuple):
    """What one position holds in every record."""

    code: int
    item_bytes: int
    levels: int
    rank: int

    @property
    def columns(self) -> int:
        return 2 * self.levels + self.rank + 2


def description_of(data: memoryview, start: int, stop: int) -> tuple[int, list[int]]:
    """The dtype code and the shape in a tensor's description."""
    code, shape = 0, []
    for number, wire, at, end in fields_of(data, start, stop):
        if number == 1 and wire == VARINT:
            (code,) = varints_in(data, at, end)
        elif number == 2 and wire in (VARINT, DELIMITED):
            shape += varints_in(data, at, end)
    return code, shape


@compiled
def locate_tensors(records: Spans, slots: Sequence[Slot]) -> np.ndarray:
    """A row for each record, up to the first that is not exactly those slots with sound offsets.

    For each slot in turn a row has the start and stop of each LoD level, the shape, and the start and stop of
    the elements.
    """
    rows = []
    for start, stop in zip(records.starts.tolist(), records.stops.tolist(), strict=True):
        try:
            rows.append(_locate(records.data.data[:stop], start, slots))
        except ValueError:
            break
    return np.array(rows, np.int64).reshape(len(rows), sum(slot.columns for slot in slots))


def _locate(data: memoryview, at: int, slots: Sequence[Slot]) -> list[int]:
    def take(size: int) -> list[int]:
        nonlocal at
        _expect(size <= len(data) - at)
        at += size
        return [at - size, at]

    def number(size: int) -> int:
        return int.from_bytes(data[slice(*take(size))], "little")

    row: list[int] = []
    _expect(number(4) == len(slots))
    for slot in slots:
        _expect(number(4) == 0 and number(8) == slot.levels)
        levels = [take(number(8)) for _ in range(slot.levels)]
        _expect(number(4) == 0)
        code, shape = description_of(data, *take(number(4)))
        _expect((code, len(shape)) == (slot.code, slot.rank) and math.prod(size or 1 for size in shape) < MAX_ELEMENTS)
        entries = shape[0] if shape else 0
        for start, stop in reversed(levels):
            offsets = np.frombuffer(data[start:stop], np.int64).tolist()
            _expect(offsets[:1] == [0] and offsets[-1] == entries and offsets == sorted(offsets))
            entries = len(offsets) - 1
        row += [*(bound for level in levels for bound in level), *shape, *take(slot.item_bytes * math.prod(shape))]
    _expect(at == len(data))
    return row


def _expect(condition: bool) -> None:
    if not condition:
        raise ValueError
