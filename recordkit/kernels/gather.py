"""Copying chosen records out of decoded chunks into batches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from recordkit.kernels import compiled

Buffers = list[Any]
"""A decoded chunk. For each field in turn: int64 offsets for each LoD level; uint8 null codes or None for each
null level; and the flat values. Integers may be narrower than the field's dtype, and times are integers."""
Gathered = tuple[np.ndarray, list[np.ndarray], "list[np.ndarray | None] | None"]
"""One field of a batch: data, LoD, and null codes by level."""

ROW_BITS = 32
"""A reference to a record is `chunk << ROW_BITS | row`."""


class FieldLayout(NamedTuple):
    depth: int
    null_levels: int
    dtype: np.dtype
    shape: tuple[int, ...]


@compiled
class Gatherer:
    """Gathers from a fixed list of chunks, where None stands for a chunk that nothing refers to."""

    def __init__(self, layout: Sequence[FieldLayout], chunks: Sequence[Buffers | None]) -> None:
        self._layout, self._chunks = layout, chunks

    def gather(self, references: np.ndarray, cuts: np.ndarray) -> list[list[Gathered]]:
        """The fields of a batch for each `references[cuts[i]:cuts[i + 1]]`. Every array is new."""
        return [self._batch(references[start:stop].tolist()) for start, stop in pairwise(cuts.tolist())]

    def _batch(self, references: list[int]) -> list[Gathered]:
        chunks: list[Any] = [self._chunks[reference >> ROW_BITS] for reference in references]
        rows = [reference % (1 << ROW_BITS) for reference in references]
        fields: list[Gathered] = []
        first = 0
        for depth, null_levels, dtype, shape in self._layout:
            spans = [(chunk, row, row + 1) for chunk, row in zip(chunks, rows, strict=True)]
            lod: list[np.ndarray] = []
            nulls: list[np.ndarray | None] = []
            for level in range(depth + 1):
                if level < null_levels:
                    nulls.append(_null_codes(spans, first + depth + level))
                if level < depth:
                    at = first + level
                    lod.append(np.cumsum(_join([[0], *(np.diff(c[at][a : b + 1]) for c, a, b in spans)], np.int64)))
                    spans = [(chunk, int(chunk[at][a]), int(chunk[at][b])) for chunk, a, b in spans]
            at, width = first + depth + null_levels, math.prod(shape)
            values = _join(
                [c[at][a * width : b * width] for c, a, b in spans], np.int64 if dtype.kind in "mM" else dtype
            )
            data = values.view(dtype).reshape(sum(b - a for _, a, b in spans), *shape)
            fields.append((data, lod, nulls if any(codes is not None for codes in nulls) else None))
            first = at + 1
        return fields


def _null_codes(spans: list[tuple[Any, int, int]], at: int) -> np.ndarray | None:
    codes = _join([np.zeros(b - a) if chunk[at] is None else chunk[at][a:b] for chunk, a, b in spans], np.uint8)
    return codes if codes.any() else None


def _join(parts: list[Any], dtype: Any) -> np.ndarray:
    return np.concatenate([np.empty(0, dtype), *parts], dtype=dtype, casting="unsafe")
