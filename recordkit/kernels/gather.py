"""This kernel copies chosen records out of decoded chunks into batches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from recordkit.kernels import compiled

ROW_BITS = 32
"""A reference to a record is `chunk << ROW_BITS | row`."""


class FieldLayout(NamedTuple):
    """A field has `depth` levels of offsets, `null_levels` levels that may hold nulls, and rows of `shape`."""

    depth: int
    null_levels: int
    dtype: np.dtype
    shape: tuple[int, ...]


class FieldBuffers(NamedTuple):
    """These arrays hold one field of a decoded chunk. Levels are listed from the records inwards."""

    offsets: list[np.ndarray]
    """Each LoD level has int64 offsets into the level below it."""
    nulls: Sequence[np.ndarray | None]
    """Each null level has a uint8 code for every entry, or None if no entry is null."""
    values: np.ndarray | None
    """The values are flat, or None if only lengths were read. Integers may be narrow, and times are integers.
    Rows of several items may be one zero with a stride of 0, which takes no memory."""


class SparseBuffers(NamedTuple):
    """These hold a field that few of a chunk's records have, and take no memory for the others."""

    offsets: list[np.ndarray]
    nulls: Sequence[np.ndarray | None]
    values: np.ndarray
    """These three are as in FieldBuffers. They have an entry for each of `rows`, and a last one for all other rows."""
    rows: np.ndarray
    """These records have the field (int64, ascending)."""


Buffers = Sequence[FieldBuffers | SparseBuffers]
"""A decoded chunk has one item for each field, in the schema's order. It is a list, unless the compiled Unpacker made
it: that one lists the `places` of its buffers for the compiled Gatherer, and makes arrays only when asked."""
Gathered = tuple[np.ndarray, list[np.ndarray], "list[np.ndarray | None] | None"]
"""A gathered field is its data, its offsets by level, and its null codes by level (None if it has no nulls)."""


@compiled
class Gatherer:
    """A gatherer copies records out of a fixed list of chunks. A chunk may be None if no reference points to it."""

    def __init__(self, layout: Sequence[FieldLayout], chunks: Sequence[Buffers | None]) -> None:
        self._layout, self._chunks = layout, chunks

    def gather(self, references: np.ndarray, cuts: np.ndarray) -> list[list[Gathered]]:
        """Return the fields of one batch for each `references[cuts[i]:cuts[i + 1]]`, all in new arrays."""
        return [self._batch(references[start:stop].tolist()) for start, stop in pairwise(cuts.tolist())]

    def _batch(self, references: list[int]) -> list[Gathered]:
        records: list[Any] = [(self._chunks[each >> ROW_BITS], each % (1 << ROW_BITS)) for each in references]
        return [
            _gather_field(layout, [_span(chunk[number], row) for chunk, row in records])
            for number, layout in enumerate(self._layout)
        ]


def _span(field: FieldBuffers | SparseBuffers, row: int) -> tuple[Any, int, int]:
    if isinstance(field, SparseBuffers):
        row = int(field.rows.searchsorted(row)) if row in field.rows else len(field.rows)
    return field, row, row + 1


def _gather_field(layout: FieldLayout, spans: list[tuple[Any, int, int]]) -> Gathered:
    """Follow each record's span, which is a FieldBuffers with a start and a stop, down to its values."""
    lod, nulls = [], []
    for level in range(layout.depth + 1):
        if level < layout.null_levels:
            parts = [np.zeros(b - a) if (own := field.nulls[level]) is None else own[a:b] for field, a, b in spans]
            nulls.append(codes if (codes := _join(parts, np.uint8)).any() else None)
        if level < layout.depth:
            lengths = [np.diff(field.offsets[level][a : b + 1]) for field, a, b in spans]
            lod.append(np.cumsum(_join([[0], *lengths], np.int64)))
            spans = [(field, int(field.offsets[level][a]), int(field.offsets[level][b])) for field, a, b in spans]
    width, dtype = math.prod(layout.shape), np.int64 if layout.dtype.kind in "mM" else layout.dtype
    values = _join([field.values[a * width : b * width] for field, a, b in spans], dtype)
    data = values.view(layout.dtype).reshape(sum(b - a for _, a, b in spans), *layout.shape)
    return data, lod, nulls if any(codes is not None for codes in nulls) else None


def _join(parts: list[Any], dtype: Any) -> np.ndarray:
    return np.concatenate([np.empty(0, dtype), *parts], dtype=dtype, casting="unsafe")
