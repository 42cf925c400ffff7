"""Ops that move rows within and between sequences. They work on the innermost LoD level, and keep the outer ones."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from recordkit.arguments import whole_number
from recordkit.errors import OutOfRangeError, UsageError
from recordkit.ops.checks import (
    flat_indices,
    listed,
    require_column,
    require_count,
    require_integer,
    require_lod,
    require_one_dtype,
    require_shape,
)
from recordkit.ops.sequence_reductions import scattered, sequence_sums
from recordkit.ops.shapes import reshape_grad
from recordkit.runtime import Spec, register_op
from recordkit.runtime.picked_rows import take_rows
from recordkit.runtime.symbols import Operand, Result
from recordkit.tensor.lod import LoDTensor, assemble
from recordkit.tensor.offsets import checked_lod, join_ranges, offsets_from_lengths


def lod_reset(x: Operand, y: Operand | None = None, target_lod: Sequence[int] | None = None) -> Result:
    """`x` with another LoD: all the levels of `y`, or else the offsets in its data, or else those in `target_lod`.

    >>> lod_reset(np.arange(3), target_lod=[0, 1, 3]).tolist()
    [[0], [1, 2]]
    """
    return _lod_reset(x, y, target_lod=() if target_lod is None else target_lod)


@register_op("lod_reset")
def _lod_reset(x: LoDTensor, y: LoDTensor | None = None, *, target_lod: Sequence[int] = ()) -> LoDTensor:
    lod = [target_lod] if y is None else y.lod or [y.data.flatten()]
    return assemble(x.data.copy(), checked_lod(lod, x.shape[0]), layout=x.layout)


@_lod_reset.infer
def _infer_lod_reset(x: Spec, y: Spec | None, target_lod: Sequence[int]) -> Spec:
    if y is None:
        if not target_lod:
            raise UsageError("There is no LoD to take. Give y, or offsets in target_lod.")
        checked_lod([target_lod], x.shape[0] if x.shape[0] >= 0 else target_lod[-1])
    elif not y.lod_level:
        require_integer("Having no LoD, Y holds offsets, so it", y)
    return x._replace(lod_level=y.lod_level if y and y.lod_level else 1, is_sparse=False)


_lod_reset.grad("X")(reshape_grad)


def sequence_expand(x: Operand, y: Operand, ref_level: int = -1) -> Result:
    """Repeat each sequence of `x` as often as that sequence of `y`, at `ref_level`, is long.

    If `x` has no LoD, its rows are repeated, and the result has none either.
    """
    return _expand(x, y, ref_level=ref_level)


@register_op("sequence_expand")
def _expand(x: LoDTensor, y: LoDTensor, *, ref_level: int = -1) -> LoDTensor:
    return x[_repeated(x, y, ref_level)]


@_expand.infer
def _infer_expand(x: Spec, y: Spec, ref_level: int) -> Spec:
    require_lod("Y", y)
    if not -y.lod_level <= ref_level < y.lod_level:
        raise UsageError(f"ref_level={ref_level} is not among the {y.lod_level} LoD levels of Y, which count from 0.")
    return _any_rows(x)


@_expand.grad("X")
def _expand_grad(dout: LoDTensor, x: LoDTensor, y: LoDTensor, ref_level: int) -> np.ndarray:
    return scattered(dout, assemble(np.arange(x.shape[0]), x.lod)[_repeated(x, y, ref_level)].data, x)


def _repeated(x: LoDTensor, y: LoDTensor, level: int) -> np.ndarray:
    repeats = np.diff(y.lod[level])
    require_count("X", len(x), "Y", len(repeats))
    return np.repeat(np.arange(len(repeats)), repeats)


def sequence_expand_as(x: Operand, y: Operand) -> Result:
    """Repeat each row of `x` to fill that sequence of `y`. The result has the LoD of `y`."""
    return _expand_as(x, y)


@register_op("sequence_expand_as")
def _expand_as(x: LoDTensor, y: LoDTensor) -> LoDTensor:
    require_count("X", x.shape[0], "Y", len(y.lod[-1]) - 1)
    return assemble(take_rows(x.data, y.segment_ids()), y.lod, layout=x.layout)


@_expand_as.infer
def _infer_expand_as(x: Spec, y: Spec) -> Spec:
    require_lod("Y", y)
    return Spec((y.shape[0], *x.shape[1:]), x.dtype, y.lod_level, x.layout)


@_expand_as.grad("X")
def _expand_as_grad(dout: LoDTensor, x: LoDTensor, y: LoDTensor) -> np.ndarray:
    return sequence_sums(dout, y.lod[-1]).reshape(x.shape)


def sequence_concat(input: Sequence[Operand]) -> Result:
    """Join the first sequences of all the inputs, then the second ones, and so on."""
    return _concat(*listed("sequence_concat", input))


@register_op("sequence_concat")
def _concat(*x: LoDTensor) -> LoDTensor:
    for number, part in enumerate(x):
        require_count(f"X[{number}]", len(part.lod[-1]) - 1, "X[0]", len(x[0].lod[-1]) - 1)
        if not all(map(np.array_equal, part.lod[:-1], x[0].lod[:-1])):
            raise UsageError(f"The outer LoD levels of X[{number}] differ from those of X[0].")
    data = np.empty((sum(part.shape[0] for part in x), *x[0].shape[1:]), x[0].dtype)
    for part, rows in zip(x, _places_in_concat(x), strict=True):
        data[rows] = part.data
    return _with_innermost(x[0], data, np.sum([part.lod[-1] for part in x], 0))


@_concat.infer
def _infer_concat(x: Sequence[Spec]) -> Spec:
    require_lod("X[0]", x[0])
    require_one_dtype(*x)
    for number, part in enumerate(x):
        require_shape(f"X[{number}]", part, (-1, *x[0].shape[1:]), "as X[0] does")
        if part.lod_level != x[0].lod_level:
            raise UsageError(f"X[{number}] has {part.lod_level} LoD levels, but X[0] has {x[0].lod_level}.")
    return _any_rows(x[0])


@_concat.grad("X")
def _concat_grad(dout: LoDTensor, x: Sequence[LoDTensor]) -> list[np.ndarray]:
    return [take_rows(dout.data, rows) for rows in _places_in_concat(x)]


def _places_in_concat(x: Sequence[LoDTensor]) -> list[np.ndarray]:
    places, starts = [], np.sum([part.lod[-1][:-1] for part in x], 0)
    for part in x:
        places.append(join_ranges(starts, np.diff(part.lod[-1])))
        starts = starts + np.diff(part.lod[-1])
    return places


def sequence_slice(input: Operand, offset: Operand, length: Operand) -> Result:
    """Of each sequence `i`, the `length[i]` rows from `offset[i]` on."""
    return _slice(input, offset, length)


@register_op("sequence_slice")
def _slice(x: LoDTensor, offset: LoDTensor, length: LoDTensor) -> LoDTensor:
    rows = _sliced_rows(x, offset, length)
    return _with_innermost(x, take_rows(x.data, rows), offsets_from_lengths(flat_indices(length)))


@_slice.infer
def _infer_slice(x: Spec, offset: Spec, length: Spec) -> Spec:
    require_lod("X", x)
    for slot, spec in (("Offset", offset), ("Length", length)):
        require_integer(slot, spec)
        require_column(slot, spec)
    return _any_rows(x)


@_slice.grad("X")
def _slice_grad(dout: LoDTensor, x: LoDTensor, offset: LoDTensor, length: LoDTensor) -> np.ndarray:
    return scattered(dout, _sliced_rows(x, offset, length), x)


def _sliced_rows(x: LoDTensor, offset: LoDTensor, length: LoDTensor) -> np.ndarray:
    starts, counts, lengths = flat_indices(offset), flat_indices(length), np.diff(x.lod[-1])
    require_count("Offset", len(starts), "X", len(lengths))
    require_count("Length", len(counts), "X", len(lengths))
    if (outside := (starts < 0) | (counts < 0) | (counts > lengths - starts)).any():
        at = outside.argmax()
        raise OutOfRangeError(f"Sequence {at} has {lengths[at]} rows, so {counts[at]} from {starts[at]} on do not fit.")
    return join_ranges(x.lod[-1][:-1] + starts, counts)


def sequence_reverse(x: Operand) -> Result:
    """Each sequence backwards."""
    return _reverse(x)


@register_op("sequence_reverse", outputs=["Y"])
def _reverse(x: LoDTensor) -> np.ndarray:
    return _reversed_like(x, x)


@_reverse.infer
def _infer_reverse(x: Spec) -> Spec:
    require_lod("X", x)
    return x


@_reverse.grad("X")
def _reversed_like(dy: LoDTensor, x: LoDTensor) -> np.ndarray:
    return take_rows(dy.data, x.lod[-1][x.segment_ids() + 1] - 1 - x.positions())


def sequence_reshape(input: Operand, new_dim: int) -> Result:
    """Each sequence's elements in rows of `new_dim`, which must divide their number."""
    return _reshape(input, new_dim=new_dim)


@register_op("sequence_reshape")
def _reshape(x: LoDTensor, *, new_dim: int) -> LoDTensor:
    elements = x.lod[-1] * math.prod(x.shape[1:])
    if (uneven := np.diff(elements) % new_dim).any():
        at = uneven.nonzero()[0][0]
        raise UsageError(f"Sequence {at} has {np.diff(elements)[at]} elements, which do not make rows of {new_dim}.")
    return assemble(x.data.copy().reshape(-1, new_dim), [*x.lod[:-1], elements // new_dim])


@_reshape.infer
def _infer_reshape(x: Spec, new_dim: int) -> Spec:
    require_lod("X", x)
    return x.with_shape((-1, whole_number("new_dim", new_dim, least=1)))


_reshape.grad("X")(reshape_grad)


def _any_rows(x: Spec) -> Spec:
    return x._replace(shape=(-1, *x.shape[1:]))


def _with_innermost(x: LoDTensor, data: np.ndarray, offsets: np.ndarray) -> LoDTensor:
    return assemble(data, [*x.lod[:-1], offsets], layout=x.layout)
