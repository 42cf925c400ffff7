"""Protobuf, a column at a time: each kernel takes one step into many messages at once.

A `path` is a row of field numbers that leads through nested messages. Unknown fields are skipped, and whatever is
malformed, or too large to hold, raises ValueError.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from recordkit.kernels import compiled
from recordkit.kernels.spans import Spans
from recordkit.kernels.wire import (
    DELIMITED,
    MALFORMED,
    MAX_FOUND,
    TOO_MANY_NAMES,
    TOO_MANY_VALUES,
    VARINT,
    WIDTHS,
    fields_of,
    to_varint,
    varints_in,
)
from recordkit.limits import MAX_CHUNK_BYTES, MAX_FIELDS


@compiled
def find_fields(messages: Spans, path: tuple[int, ...], wire: int) -> tuple[np.ndarray, Spans]:
    """Every value of the field at `path`, and the offsets that group them by message.

    Numbers come as runs, packed or of one: `wire` is that of a single number, or DELIMITED for anything else.
    """
    found = [list(_values(messages.data.data, start, stop, path, wire)) for start, stop in _bounds(messages)]
    offsets = np.cumsum([0, *map(len, found)], dtype=np.int64)
    if offsets[-1] > MAX_FOUND:
        raise ValueError(TOO_MANY_VALUES)
    bounds = np.array([span for spans in found for span in spans], np.int64).reshape(-1, 2)
    return offsets, Spans(messages.data, *bounds.T)


@compiled
def map_entries(messages: Spans, path: tuple[int, ...]) -> dict[bytes, tuple[np.ndarray, Spans]]:
    """For each key of the map at `path`, in order of appearance: which messages have it, and its value in each."""
    data = messages.data.data
    columns: dict[bytes, dict[int, tuple[int, int]]] = {}
    for row, message in enumerate(_bounds(messages)):
        for start, stop in _values(data, *message, path, DELIMITED):
            *_, key = (start, start), *_values(data, start, stop, (1,), DELIMITED)
            values = list(_values(data, start, stop, (2,), DELIMITED)) or [(start, start)]
            if len(values) > 1:
                raise ValueError(MALFORMED)
            columns.setdefault(bytes(data[key[0] : key[1]]), {})[row] = values[0]
            if len(columns) > MAX_FIELDS:
                raise ValueError(TOO_MANY_NAMES)
    return {
        key: (np.array(list(found), np.int64), Spans(messages.data, *np.array(list(found.values()), np.int64).T))
        for key, found in columns.items()
    }


@compiled
def numbers_used(messages: Spans) -> set[int]:
    """The field numbers below 64 that any of the messages has."""
    data = messages.data.data
    return {number for message in _bounds(messages) for number, *_ in fields_of(data, *message) if number < 64}


@compiled
def from_varints(runs: Spans) -> tuple[np.ndarray, np.ndarray]:
    """The offsets that group the numbers by run, and the numbers: as int64, or in a narrower type that holds them."""
    numbers = [varints_in(runs.data.data, start, stop) for start, stop in _bounds(runs)]
    offsets = np.cumsum([0, *map(len, numbers)], dtype=np.int64)
    if offsets[-1] > MAX_CHUNK_BYTES // 8:
        raise ValueError(TOO_MANY_VALUES)
    return offsets, np.array([number for run in numbers for number in run], np.uint64).view(np.int64)


@compiled
def to_varints(numbers: np.ndarray, offsets: np.ndarray) -> Spans:
    """The int64 numbers between each two offsets as one run of varints. The runs lie end to end."""
    encoded = [to_varint(number) for number in numbers.tolist()]
    bounds = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    return Spans.between(np.frombuffer(b"".join(encoded), np.uint8), bounds[offsets])


def _bounds(spans: Spans) -> Iterator[tuple[int, int]]:
    return zip(spans.starts.tolist(), spans.stops.tolist(), strict=True)


def _values(data: memoryview, at: int, end: int, path: tuple[int, ...], wire: int) -> Iterator[tuple[int, int]]:
    for number, found_wire, start, stop in fields_of(data, at, end):
        if number != path[0]:
            continue
        if path[1:] and found_wire == DELIMITED:
            yield from _values(data, start, stop, path[1:], wire)
            continue
        if path[1:] or found_wire not in (wire, DELIMITED) or (stop - start) % WIDTHS.get(wire, 1):
            raise ValueError(MALFORMED)
        if wire == VARINT:
            varints_in(data, start, stop)
        yield start, stop
