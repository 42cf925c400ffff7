"""Ops that pick part of a tensor: rows by number, ranges of any axes, and what `x[...]` picks."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from recordkit.arguments import whole_number
from recordkit.errors import UsageError
from recordkit.ops.checks import axis_of, flat_indices, require_indices, require_within
from recordkit.ops.sequence_reductions import scattered
from recordkit.runtime import Spec, register_op
from recordkit.runtime.picked_rows import take_rows
from recordkit.runtime.symbols import Operand, Result
from recordkit.runtime.values import as_value
from recordkit.tensor.lod import LoDTensor, assemble


def gather(input: Operand, index: Operand, overwrite: bool = True) -> Result:
    """The rows of `input` that `index` numbers, with no LoD. For whole sequences, write `input[index]`.

    The gradients of a repeated row always add up, so Fluid's `overwrite` changes nothing.
    """
    return _gather(input, index, overwrite=overwrite)


@register_op("gather")
def _gather(x: LoDTensor, index: LoDTensor, *, overwrite: bool = True) -> np.ndarray:
    require_within("The index", index.data, x.shape[0], f"X has {x.shape[0]} rows")
    return take_rows(x.data, flat_indices(index))


@_gather.infer
def _infer_gather(x: Spec, index: Spec) -> Spec:
    require_indices("Index", index)
    return Spec((index.shape[0], *x.shape[1:]), x.dtype, 0, x.layout)


@_gather.grad("X")
def _gather_grad(dout: LoDTensor, x: LoDTensor, index: LoDTensor) -> np.ndarray:
    return scattered(dout, flat_indices(index), x)


def slice(input: Operand, axes: Sequence[int], starts: Sequence[int], ends: Sequence[int]) -> Result:
    """`start:end` of each of the `axes`, by Python's rules. Axis 0 counts rows, and the LoD stays unless it is cut.

    >>> slice(LoDTensor([[1, 2, 3], [4, 5, 6]], [[0, 0, 2]]), axes=[1], starts=[-2], ends=[100]).tolist()
    [[], [[2, 3], [5, 6]]]
    """
    return _slice(input, axes=axes, starts=starts, ends=ends)


@register_op("slice")
def _slice(input: LoDTensor, *, axes: Sequence[int], starts: Sequence[int], ends: Sequence[int]) -> np.ndarray:
    return input.data[_ranges(len(input.shape), axes, starts, ends)].copy()


@_slice.infer
def _infer_slice(input: Spec, axes: Sequence[int], starts: Sequence[int], ends: Sequence[int]) -> Spec:
    ranges = _ranges(input.rank, axes, starts, ends)
    shape = tuple(map(_size_after, input.shape, ranges))
    return Spec(shape, input.dtype, input.lod_level if ranges[0].start is None else 0, input.layout)


@_slice.grad("Input")
def _slice_grad(
    dout: LoDTensor, input: LoDTensor, axes: Sequence[int], starts: Sequence[int], ends: Sequence[int]
) -> np.ndarray:
    gradient = np.zeros(input.shape, input.dtype)
    gradient[_ranges(gradient.ndim, axes, starts, ends)] = dout.data
    return gradient


def _ranges(rank: int, axes: Sequence[int], starts: Sequence[int], ends: Sequence[int]) -> tuple[builtins.slice, ...]:
    if not all(isinstance(it, Sequence) and len(it) == len(axes) for it in (axes, starts, ends)):
        raise UsageError("axes, starts and ends must be lists of one length, as in axes=[1], starts=[0], ends=[8].")
    ranges = {
        axis_of(axis, rank): builtins.slice(whole_number("A start", start), whole_number("An end", end))
        for axis, start, end in zip(axes, starts, ends, strict=True)
    }
    if len(ranges) < len(axes):
        raise UsageError(f"The axes {list(axes)} name one axis twice.")
    return tuple(ranges.get(axis, builtins.slice(None)) for axis in range(rank))


@register_op("subscript")
def _subscript(
    x: LoDTensor, index: LoDTensor | None = None, *, at: int | None = None, bounds: Sequence[int | None] = ()
) -> Any:
    """`x[index]`, `x[at]` or `x[start:stop:step]` of a symbol or a parameter, as a LoDTensor does it."""
    return as_value(x[_key(index, at, bounds)].copy())


@_subscript.infer
def _infer_subscript(x: Spec, index: Spec | None, at: int | None, bounds: Sequence[int | None]) -> Spec:
    if at is not None:
        whole_number("An index", at)
        if not x.lod_level:
            return x.with_shape(x.shape[1:] or (1,))
        return Spec((-1, *x.shape[1:]), x.dtype, x.lod_level - 1, x.layout if x.lod_level > 1 else None)
    if index is not None:
        require_indices("Index", index)
    rows = index.shape[0] if index else _size_after(x.shape[0], builtins.slice(*bounds))
    return Spec((-1 if x.lod_level else rows, *x.shape[1:]), x.dtype, x.lod_level, x.layout)


@_subscript.grad("X")
def _subscript_grad(
    dout: LoDTensor, x: LoDTensor, index: LoDTensor | None, at: int | None, bounds: Sequence[int | None]
) -> np.ndarray:
    picked = assemble(np.arange(x.shape[0]), x.lod)[_key(index, None, bounds) if at is None else [at]]
    return scattered(assemble(dout.data.reshape(picked.shape[0], *x.shape[1:]), []), picked.data, x)


def _key(index: LoDTensor | None, at: int | None, bounds: Sequence[int | None]) -> Any:
    return at if at is not None else builtins.slice(*bounds) if index is None else flat_indices(index)


def _size_after(size: int, part: builtins.slice) -> int:
    kept = len(range(size)[part])  # This also refuses bounds that are not whole numbers.
    return -1 if size < 0 else kept
