"""Ops that rearrange or retype a tensor without computing on it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from recordkit.errors import UsageError
from recordkit.ops.checks import axis_of, common_layout, dtype_of, listed, require_one_dtype, require_shape, size_of
from recordkit.runtime import Spec, register_op
from recordkit.runtime.spec import shape_text, sizes_agree
from recordkit.runtime.symbols import Operand, Result
from recordkit.tensor.lod import LoDTensor, assemble
from recordkit.tensor.offsets import join_offsets


def cast(x: Operand, dtype: Any) -> Result:
    """`x` in another dtype, such as "float32". A float becomes an integer by dropping its fraction."""
    return _cast(x, out_dtype=dtype)


@register_op("cast")
def _cast(x: LoDTensor, *, out_dtype: Any, in_dtype: Any = None) -> np.ndarray:
    return x.data.astype(dtype_of(out_dtype))


@_cast.infer
def _infer_cast(x: Spec, out_dtype: Any, in_dtype: Any) -> Spec:
    if in_dtype is not None and dtype_of(in_dtype) != x.dtype:
        raise UsageError(f"in_dtype says {dtype_of(in_dtype)}, but X is {x.dtype}. Leave the attribute out.")
    return x._replace(dtype=dtype_of(out_dtype))


@_cast.grad("X")
def _cast_grad(dout: LoDTensor) -> np.ndarray:
    return dout.data


def stop_gradient(x: Operand) -> Result:
    """`x` as a constant: no gradient flows back through it."""
    return _stop_gradient(x)


@register_op("stop_gradient")
def _stop_gradient(x: LoDTensor) -> np.ndarray:
    return x.data.copy()


@_stop_gradient.infer
def _infer_stop_gradient(x: Spec) -> Spec:
    return x


def reshape(x: Operand, shape: Sequence[int]) -> Result:
    """The same elements in another shape, where 0 copies that size of `x` and one -1 takes what is left.

    The LoD stays if the number of rows does.
    """
    return _reshape(x, shape=shape)


@register_op("reshape")
def _reshape(x: LoDTensor, *, shape: Sequence[int]) -> np.ndarray:
    return x.data.copy().reshape(_new_shape(x.shape, shape))  # a view would change with a parameter


@_reshape.infer
def _infer_reshape(x: Spec, shape: Sequence[int]) -> Spec:
    new = _new_shape(x.shape, shape)
    return x.with_shape(new, x.lod_level if sizes_agree(new[0], x.shape[0]) else 0)


@_reshape.grad("X")
def reshape_grad(dout: LoDTensor, x: LoDTensor) -> np.ndarray:
    return dout.data.reshape(x.shape)


def _new_shape(old: Sequence[int], shape: Sequence[int]) -> list[int]:
    if not shape or min(shape) < -1 or list(shape).count(-1) > 1 or 0 in shape[len(old) :]:
        raise UsageError(f"The shape {list(shape)} may have sizes, one -1, and a 0 only where X has a dimension.")
    # Sizes that are copied cancel out, so the rest can be worked out though they are unknown, or zero.
    copied = [axis for axis, size in enumerate(shape) if size == 0]
    elements = size_of([size for axis, size in enumerate(old) if axis not in copied])
    stated = math.prod(size for size in shape if size > 0)
    if elements >= 0 and (elements % stated if -1 in shape else elements != stated):
        raise UsageError(f"The elements of {shape_text(old)} do not make up the shape {list(shape)}.")
    rest = elements // stated if elements >= 0 else -1
    return [old[axis] if size == 0 else rest if size == -1 else size for axis, size in enumerate(shape)]


def transpose(x: Operand, perm: Sequence[int]) -> Result:
    """`x` with its axes in the order `perm`. The LoD stays if axis 0 does. The layout is no longer stated."""
    return _transpose(x, axis=perm)


@register_op("transpose")
def _transpose(x: LoDTensor, *, axis: Sequence[int]) -> np.ndarray:
    return x.data.transpose(axis).copy()


@_transpose.infer
def _infer_transpose(x: Spec, axis: Sequence[int]) -> Spec:
    order = [axis_of(number, x.rank) for number in axis]
    if sorted(order) != list(range(x.rank)):
        raise UsageError(f"The order {list(axis)} must name each of the {x.rank} axes once.")
    return x.with_shape([x.shape[number] for number in order], 0 if order[0] else x.lod_level)


@_transpose.grad("X")
def _transpose_grad(dout: LoDTensor, axis: Sequence[int]) -> np.ndarray:
    return dout.data.transpose(np.argsort(np.mod(axis, len(axis))))


def concat(input: Sequence[Operand], axis: int = 0) -> Result:
    """The tensors joined along `axis`. Along axis 0 their LoDs are joined too; otherwise the first's stays."""
    return _concat(*listed("concat", input), axis=axis)


@register_op("concat")
def _concat(*x: LoDTensor, axis: int = 0) -> np.ndarray | LoDTensor:
    data = np.concatenate([part.data for part in x], axis)
    if axis % data.ndim or not x[0].lod:
        return data
    lod = [join_offsets(level) for level in zip(*(part.lod for part in x), strict=True)]
    return assemble(data, lod, layout=next((part.layout for part in x if part.layout), None))


@_concat.infer
def _infer_concat(x: Sequence[Spec], axis: int) -> Spec:
    axis, shape = axis_of(axis, x[0].rank), list(x[0].shape)
    require_one_dtype(*x)
    shape[axis] = -1
    for number, part in enumerate(x):
        require_shape(f"X[{number}]", part, shape, f"as the others do apart from axis {axis}")
        if not axis and part.lod_level != x[0].lod_level:
            raise UsageError(f"X[{number}] has {part.lod_level} LoD levels, but X[0] has {x[0].lod_level}.")
    sizes = [part.shape[axis] for part in x]
    shape[axis] = -1 if min(sizes) < 0 else sum(sizes)
    return Spec(tuple(shape), x[0].dtype, x[0].lod_level, common_layout(*x))


@_concat.grad("X")
def _concat_grad(dout: LoDTensor, x: Sequence[LoDTensor], axis: int) -> list[np.ndarray]:
    return np.split(dout.data, np.cumsum([part.shape[axis] for part in x[:-1]], dtype=np.int64), axis)
