"""Sums and means over axes, the largest elements, and accuracy. There is no rank 0: one number has shape (1,)."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from recordkit.errors import UsageError
from recordkit.ops.checks import (
    axis_of,
    require_column,
    require_float,
    require_integer,
    require_number,
    require_rank,
    sum_dtype,
)
from recordkit.runtime import Spec, register_op
from recordkit.runtime.spec import sizes_agree
from recordkit.runtime.symbols import Operand, Result
from recordkit.tensor.lod import LoDTensor

Axes = int | Sequence[int]


def mean(x: Operand) -> Result:
    """The mean of all elements."""
    return _mean(x)


@register_op("mean")
def _mean(x: LoDTensor) -> np.ndarray:
    return _reduce_mean_of(x.data, tuple(range(x.data.ndim)), False)


@_mean.infer
def _infer_mean(x: Spec) -> Spec:
    require_float("X", x)
    return Spec((1,), x.dtype)


@_mean.grad("X")
def _mean_grad(dout: LoDTensor, x: LoDTensor) -> np.ndarray:
    return np.full(x.shape, dout.data[0] / max(x.data.size, 1), x.dtype)


def reduce_sum(input: Operand, dim: Axes | None = None, keep_dim: bool = False) -> Result:
    """The sum over the axes `dim`, or over all. The LoD stays unless axis 0 is among them."""
    return _reduce_sum(input, dim=0 if dim is None else dim, keep_dim=keep_dim, reduce_all=dim is None)


@register_op("reduce_sum")
def _reduce_sum(x: LoDTensor, *, dim: Axes = (0,), keep_dim: bool = False, reduce_all: bool = False) -> np.ndarray:
    return x.data.sum(_axes(x.data.ndim, dim, reduce_all), sum_dtype(x.dtype), keepdims=keep_dim)


@_reduce_sum.infer
def _infer_reduce_sum(x: Spec, dim: Axes, keep_dim: bool, reduce_all: bool) -> Spec:
    if x.dtype.kind != "b":
        require_number("X", x)
    axes = _axes(x.rank, dim, reduce_all)
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keep_dim or axis not in axes]
    return Spec(
        tuple(shape or [1]), sum_dtype(x.dtype), 0 if 0 in axes else x.lod_level, x.layout if keep_dim else None
    )


@_reduce_sum.grad("X")
def _reduce_sum_grad(dout: LoDTensor, x: LoDTensor, dim: Axes, reduce_all: bool) -> np.ndarray:
    axes = _axes(x.data.ndim, dim, reduce_all)
    return np.broadcast_to(dout.data.reshape([1 if n in axes else size for n, size in enumerate(x.shape)]), x.shape)


def reduce_mean(input: Operand, dim: Axes | None = None, keep_dim: bool = False) -> Result:
    """The mean over the axes `dim`, or over all. The LoD stays unless axis 0 is among them."""
    return _reduce_mean(input, dim=0 if dim is None else dim, keep_dim=keep_dim, reduce_all=dim is None)


@register_op("reduce_mean")
def _reduce_mean(x: LoDTensor, *, dim: Axes = (0,), keep_dim: bool = False, reduce_all: bool = False) -> np.ndarray:
    return _reduce_mean_of(x.data, _axes(x.data.ndim, dim, reduce_all), keep_dim)


@_reduce_mean.infer
def _infer_reduce_mean(x: Spec, dim: Axes, keep_dim: bool, reduce_all: bool) -> Spec:
    require_float("X", x)
    return _infer_reduce_sum(x, dim, keep_dim, reduce_all)


@_reduce_mean.grad("X")
def _reduce_mean_grad(dout: LoDTensor, x: LoDTensor, dim: Axes, reduce_all: bool) -> np.ndarray:
    return _reduce_sum_grad(dout, x, dim, reduce_all) * (dout.data.size / max(x.data.size, 1))


def top_k(input: Operand, k: int = 1) -> tuple[Result, Result]:
    """The `k` largest along the last axis, largest first, and their indices. Of equals the earlier comes first."""
    values, indices = _top_k(input, k=k)
    return values, indices


@register_op("top_k", outputs=["Out", "Indices"])
def _top_k(x: LoDTensor, *, k: int = 1) -> tuple[np.ndarray, np.ndarray]:
    if k == 1:
        indices = x.data.argmax(-1, keepdims=True)
    else:  # sorted from the far end, since negating would wrap unsigned integers
        indices = x.shape[-1] - 1 - np.argsort(x.data[..., ::-1], kind="stable")[..., : -k - 1 : -1]
    return np.take_along_axis(x.data, indices, -1), indices.astype(np.int64, copy=False)


@_top_k.infer
def _infer_top_k(x: Spec, k: int) -> tuple[Spec, Spec]:
    require_number("X", x)
    if k < 1 or 0 <= x.shape[-1] < k:
        raise UsageError(f"k={k} must be at least 1, and at most the last dimension, {x.shape[-1]}.")
    values = x.with_shape((*x.shape[:-1], k), x.lod_level if x.rank > 1 else 0)
    return values, values._replace(dtype=np.dtype(np.int64))


@_top_k.grad("X")
def _top_k_grad(dout: LoDTensor, x: LoDTensor, indices: LoDTensor) -> np.ndarray:
    gradient = np.zeros(x.shape, x.dtype)
    np.put_along_axis(gradient, indices.data, dout.data, -1)
    return gradient


def accuracy(input: Operand, label: Operand, k: int = 1) -> Result:
    """The share of rows whose label is among the `k` highest scores, as float32. With no rows it is 0."""
    return _accuracy(*top_k(input, k), label)[0]


@register_op("accuracy", outputs=["Accuracy", "Correct", "Total"])
def _accuracy(out: LoDTensor, indices: LoDTensor, label: LoDTensor) -> tuple[np.ndarray, ...]:
    correct, total = np.count_nonzero((indices.data == label.data.reshape(-1, 1)).any(1)), indices.shape[0]
    return np.array([correct / max(total, 1)], np.float32), np.array([correct], np.int32), np.array([total], np.int32)


@_accuracy.infer
def _infer_accuracy(indices: Spec, label: Spec) -> tuple[Spec, ...]:
    require_rank("Indices", indices, 2)
    require_integer("Indices", indices)
    require_integer("Label", label)
    require_column("Label", label)
    if not sizes_agree(indices.shape[0], label.shape[0]):
        raise UsageError(f"There are {indices.shape[0]} rows of scores, but {label.shape[0]} labels.")
    return tuple(Spec((1,), np.dtype(name)) for name in ("float32", "int32", "int32"))


def _axes(rank: int, dim: Axes, reduce_all: bool) -> tuple[int, ...]:
    axes = [dim] if isinstance(dim, int) else dim
    return tuple(range(rank) if reduce_all or not axes else {axis_of(axis, rank) for axis in axes})


def _reduce_mean_of(data: np.ndarray, axes: tuple[int, ...], keep_dim: bool) -> np.ndarray:
    # The mean of nothing is 0, so that an empty batch, which a stream may give a rank, trains nothing.
    total = np.atleast_1d(data.sum(axes, keepdims=keep_dim))
    return total / data.dtype.type(max(math.prod(data.shape[axis] for axis in axes), 1))
