"""Cutting pieces out of sequences of numbers, as truncating and packing do."""

from __future__ import annotations

import numpy as np

from recordkit.errors import UsageError
from recordkit.kernels.gather import FieldBuffers, FieldLayout, Gatherer
from recordkit.tensor.lod import LoDTensor, assemble, nulls_of
from recordkit.tensor.offsets import join_ranges, offsets_from_lengths, row_offsets
from recordkit.tensor.schema import Field


def require_cuttable(field: Field, remedy: str) -> None:
    if not field.type.is_number or any(field.lists):
        raise UsageError(f"Cutting {field.name!r} short would break its text, or the objects that hold it. {remedy}")


def pieces_of(tensor: LoDTensor, records: np.ndarray, starts: np.ndarray | int, stops: np.ndarray | int) -> LoDTensor:
    """Return an entry for each of `records`, with its rows of data from a start up to a stop, or up to its end.

    An inner list that is cut goes on in the next piece:

    >>> sentences = LoDTensor.from_list([[[1, 2, 3], [4]]])
    >>> pieces_of(sentences, np.array([0, 0]), np.array([0, 2]), np.array([2, 9])).tolist()
    [[[1, 2]], [[3], [4]]]
    """
    bounds = row_offsets(tensor.lod)
    begins, ends = bounds[records] + starts, np.minimum(bounds[records] + stops, bounds[records + 1])
    # On each level a piece has the entries from `first` up to `stop`, and `bounds` says where their rows lie.
    first, stop, lod, nulls = records, records + 1, [], []
    for level, (offsets, codes) in enumerate(zip(tensor.lod, nulls_of(tensor), strict=False)):
        entries, inner_first, inner_stop = join_ranges(first, stop - first) if level else records, begins, ends
        if inner := tensor.lod[level + 1 :]:
            is_cut_before, is_cut_after, bounds = bounds[first] < begins, bounds[stop] > ends, row_offsets(inner)
            cut_first = np.minimum(bounds.searchsorted(begins), bounds.searchsorted(begins, "right") - 1)
            inner_first = np.where(is_cut_before, cut_first, offsets[first])
            inner_stop = np.where(is_cut_after, bounds.searchsorted(ends), offsets[stop])
        lows = np.maximum(offsets[entries], np.repeat(inner_first, stop - first))
        highs = np.minimum(offsets[entries + 1], np.repeat(inner_stop, stop - first))
        lod.append(offsets_from_lengths(highs - lows))
        nulls.append(None if codes is None else codes[entries])
        first, stop = inner_first, inner_stop
    codes = nulls_of(tensor)[-1]
    nulls.append(None if codes is None else _ranges_of(codes, begins, ends))
    has_nulls = any(codes is not None for codes in nulls)
    return assemble(_ranges_of(tensor.data, begins, ends), lod, nulls=nulls if has_nulls else None)


def _ranges_of(rows: np.ndarray, begins: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return those ranges of an array end to end. Ranges that already lie so are not copied."""
    if (begins[1:] == ends[:-1]).all():
        return rows[begins[0] : ends[-1]] if len(begins) else rows[:0]
    # The gathering kernel takes each range for a sequence, with an unused one between it and the next.
    offsets, chosen = np.stack([begins, ends], axis=1).reshape(-1), np.arange(0, 2 * len(begins), 2)
    values = np.ascontiguousarray(rows).reshape(-1)
    buffers = FieldBuffers([offsets], [], values.view(np.int64) if rows.dtype.kind in "mM" else values)
    gatherer = Gatherer([FieldLayout(1, 0, rows.dtype, rows.shape[1:])], [[buffers]])
    return gatherer.gather(chosen, np.array([0, len(chosen)]))[0][0][0]
