"""Arithmetic between two tensors. The result has the LoD of X, and the layout that either states."""

from __future__ import annotations

import numpy as np

from recordkit.errors import UsageError
from recordkit.ops.checks import Shape, common_layout, require_number, require_one_dtype
from recordkit.runtime import Spec, register_op
from recordkit.runtime.spec import shape_text, sizes_agree
from recordkit.runtime.symbols import Operand, Result
from recordkit.tensor.lod import LoDTensor


def elementwise_add(x: Operand, y: Operand, axis: int = -1) -> Result:
    """`x + y`. The shape of `y` starts at the axis `axis` of `x`, or by default ends where that of `x` ends."""
    return _add(*_typed_alike(x, y), axis=axis)


@register_op("elementwise_add")
def _add(x: LoDTensor, y: LoDTensor, *, axis: int = -1) -> np.ndarray:
    return np.add(*_lined_up(x, y, axis))


@_add.grad("X")
def _add_grad_x(dout: LoDTensor, x: LoDTensor, y: LoDTensor, axis: int) -> np.ndarray:
    return _summed_to(x, dout.data, _lined_up(x, y, axis)[0])


@_add.grad("Y")
def _add_grad_y(dout: LoDTensor, x: LoDTensor, y: LoDTensor, axis: int) -> np.ndarray:
    return _summed_to(y, dout.data, _lined_up(x, y, axis)[1])


def elementwise_sub(x: Operand, y: Operand, axis: int = -1) -> Result:
    """`x - y`, lined up as in `elementwise_add`."""
    return _sub(*_typed_alike(x, y), axis=axis)


@register_op("elementwise_sub")
def _sub(x: LoDTensor, y: LoDTensor, *, axis: int = -1) -> np.ndarray:
    return np.subtract(*_lined_up(x, y, axis))


_sub.grad("X")(_add_grad_x)


@_sub.grad("Y")
def _sub_grad_y(dout: LoDTensor, x: LoDTensor, y: LoDTensor, axis: int) -> np.ndarray:
    return -_add_grad_y(dout, x, y, axis)


def elementwise_mul(x: Operand, y: Operand, axis: int = -1) -> Result:
    """`x * y`, lined up as in `elementwise_add`."""
    return _mul(*_typed_alike(x, y), axis=axis)


@register_op("elementwise_mul")
def _mul(x: LoDTensor, y: LoDTensor, *, axis: int = -1) -> np.ndarray:
    return np.multiply(*_lined_up(x, y, axis))


@_mul.grad("X")
def _mul_grad_x(dout: LoDTensor, x: LoDTensor, y: LoDTensor, axis: int) -> np.ndarray:
    left, right = _lined_up(x, y, axis)
    return _summed_to(x, dout.data * right, left)


@_mul.grad("Y")
def _mul_grad_y(dout: LoDTensor, x: LoDTensor, y: LoDTensor, axis: int) -> np.ndarray:
    left, right = _lined_up(x, y, axis)
    return _summed_to(y, dout.data * left, right)


def elementwise_div(x: Operand, y: Operand, axis: int = -1) -> Result:
    """`x / y`, lined up as in `elementwise_add`. Integers divide as in C, towards zero."""
    return _div(*_typed_alike(x, y), axis=axis)


@register_op("elementwise_div")
def _div(x: LoDTensor, y: LoDTensor, *, axis: int = -1) -> np.ndarray:
    left, right = _lined_up(x, y, axis)
    if left.dtype.kind == "f":
        return left / right
    if not right.all():
        raise UsageError("Y has a zero, and integers cannot be divided by zero.")
    return (left - np.fmod(left, right)) // right


@_div.grad("X")
def _div_grad_x(dout: LoDTensor, x: LoDTensor, y: LoDTensor, axis: int) -> np.ndarray:
    left, right = _lined_up(x, y, axis)
    return _summed_to(x, dout.data / right, left)


@_div.grad("Y")
def _div_grad_y(dout: LoDTensor, x: LoDTensor, y: LoDTensor, out: LoDTensor, axis: int) -> np.ndarray:
    right = _lined_up(x, y, axis)[1]
    return _summed_to(y, -dout.data * out.data / right, right)


@_add.infer
@_sub.infer
@_mul.infer
@_div.infer
def _infer_elementwise(x: Spec, y: Spec, axis: int) -> Spec:
    require_number("X", x)
    require_one_dtype(x, y)
    shape = []
    for left, right in zip(*_lined_up_shapes(x.shape, y.shape, axis), strict=True):
        if (size := broadcast_size(left, right)) is None:
            where = "ending at the last axis" if axis == -1 else f"starting at axis {axis}"
            raise UsageError(
                f"The shapes {shape_text(x.shape)} and {shape_text(y.shape)} do not match, {where}: "
                f"{left} is not {right}. Reshape one of them, or choose another axis."
            )
        shape.append(size)
    layout = common_layout(*(spec for spec in (x, y) if spec.rank == len(shape)))
    keeps_rows = x.rank == len(shape) and sizes_agree(x.shape[0], shape[0])
    return Spec(tuple(shape), x.dtype, x.lod_level if keeps_rows else 0, layout)


def _lined_up_shapes(x: Shape, y: Shape, axis: int) -> tuple[Shape, Shape]:
    """Both shapes in the rank of the longer."""
    if len(x) < len(y):
        y, x = _lined_up_shapes(y, x, axis)
        return x, y
    start = len(x) - len(y) if axis == -1 else axis
    if not 0 <= start < len(x) or set(y[len(x) - start :]) - {1}:
        raise UsageError(f"The shape {shape_text(y)} does not fit into {shape_text(x)} from axis {axis} on.")
    return x, ((1,) * start + y + (1,) * len(x))[: len(x)]


def _lined_up(x: LoDTensor, y: LoDTensor, axis: int) -> tuple[np.ndarray, np.ndarray]:
    if axis == -1:  # which is NumPy's own rule
        return x.data, y.data
    left, right = _lined_up_shapes(x.shape, y.shape, axis)
    return x.data.reshape(left), y.data.reshape(right)


def _summed_to(input: LoDTensor, gradient: np.ndarray, lined_up: np.ndarray) -> np.ndarray:
    """The gradient of an input that was broadcast from the shape of `lined_up`."""
    return summed_to(gradient, lined_up.shape).reshape(input.shape)


def summed_to(gradient: np.ndarray, shape: Shape) -> np.ndarray:
    """The reverse of broadcasting from `shape`."""
    if gradient.shape == shape:
        return gradient
    sizes = (1,) * (gradient.ndim - len(shape)) + shape
    return gradient.sum(tuple(axis for axis, size in enumerate(sizes) if size != gradient.shape[axis])).reshape(shape)


def broadcast_size(left: int, right: int) -> int | None:
    """What two sizes broadcast to, either of which may not be known yet, or None if they cannot."""
    if not sizes_agree(left, right) and 1 not in (left, right):
        return None
    return right if left == 1 or (left < 0 and right != 1) else left


def _typed_alike(x: Operand, y: Operand) -> tuple[Operand, Operand]:
    return _typed_like(x, y), _typed_like(y, x)


def _typed_like(operand: Operand, other: Operand) -> Operand:
    """A Python number takes the dtype of the tensor beside it, if it fits."""
    dtype = getattr(other, "dtype", None)
    if dtype is None or not isinstance(operand, int | float):
        return operand
    fits = dtype.kind == "f" or (dtype.kind in "iu" and np.array(operand).astype(dtype).item() == operand)
    return np.array([operand]).astype(dtype) if fits else operand
