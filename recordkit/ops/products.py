"""Matrix products, on BLAS."""

from __future__ import annotations

import math
from itertools import zip_longest

import numpy as np

from recordkit.errors import UsageError
from recordkit.ops.checks import require_float, require_one_dtype, size_of
from recordkit.ops.elementwise import broadcast_size, summed_to
from recordkit.runtime import Spec, register_op
from recordkit.runtime.spec import sizes_agree
from recordkit.runtime.symbols import Operand, Result
from recordkit.tensor.lod import LoDTensor


def mul(x: Operand, y: Operand, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Result:
    """The product of two tensors, each flattened to a matrix whose rows are its first so many dimensions.

    This is a linear layer's product: it keeps the LoD of `x`, and takes images as they are.
    """
    return _mul(x, y, x_num_col_dims=x_num_col_dims, y_num_col_dims=y_num_col_dims)


@register_op("mul")
def _mul(x: LoDTensor, y: LoDTensor, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> np.ndarray:
    product = _flattened(x, x_num_col_dims) @ _flattened(y, y_num_col_dims)
    return product.reshape(x.shape[:x_num_col_dims] + y.shape[y_num_col_dims:])


@_mul.infer
def _infer_mul(x: Spec, y: Spec, x_num_col_dims: int, y_num_col_dims: int) -> Spec:
    if not (0 < x_num_col_dims < x.rank and 0 < y_num_col_dims < y.rank):
        raise UsageError(
            f"x_num_col_dims={x_num_col_dims} and y_num_col_dims={y_num_col_dims} must each leave dimensions on both "
            "sides. Use ops.reshape() to make a vector a matrix."
        )
    _require_product(x, y, size_of(x.shape[x_num_col_dims:]), size_of(y.shape[:y_num_col_dims]))
    return x.with_shape(x.shape[:x_num_col_dims] + y.shape[y_num_col_dims:])


@_mul.grad("X")
def _mul_grad_x(dout: LoDTensor, x: LoDTensor, y: LoDTensor, x_num_col_dims: int, y_num_col_dims: int) -> np.ndarray:
    return (_flattened(dout, x_num_col_dims) @ _flattened(y, y_num_col_dims).T).reshape(x.shape)


@_mul.grad("Y")
def _mul_grad_y(dout: LoDTensor, x: LoDTensor, y: LoDTensor, x_num_col_dims: int) -> np.ndarray:
    return (_flattened(x, x_num_col_dims).T @ _flattened(dout, x_num_col_dims)).reshape(y.shape)


def matmul(x: Operand, y: Operand, transpose_x: bool = False, transpose_y: bool = False, alpha: float = 1.0) -> Result:
    """`alpha * x @ y` over the last two dimensions, each transposed first if asked. Two vectors give shape (1,)."""
    return _matmul(x, y, transpose_X=transpose_x, transpose_Y=transpose_y, alpha=alpha)


@register_op("matmul")
def _matmul(
    x: LoDTensor, y: LoDTensor, *, transpose_X: bool = False, transpose_Y: bool = False, alpha: float = 1.0
) -> np.ndarray:
    product = np.atleast_1d(_turned(x.data, transpose_X) @ _turned(y.data, transpose_Y))
    return product if alpha == 1 else product * alpha


@_matmul.infer
def _infer_matmul(x: Spec, y: Spec, transpose_X: bool, transpose_Y: bool) -> Spec:
    *rows, columns = x.shape[-2:][:: -1 if transpose_X else 1]
    inner, *outer = y.shape[-2:][:: -1 if transpose_Y else 1]
    _require_product(x, y, columns, inner)
    stack = []
    for left, right in zip_longest(x.shape[-3::-1], y.shape[-3::-1], fillvalue=1):
        if (size := broadcast_size(left, right)) is None:
            raise UsageError(f"X is a stack of {left} matrices, but Y of {right}.")
        stack.append(size)
    keeps_rows = x.rank >= max(y.rank, 3 if transpose_X else 2)
    return x.with_shape([*stack[::-1], *rows, *outer] or [1], x.lod_level if keeps_rows else 0)


@_matmul.grad("X")
def _matmul_grad_x(
    dout: LoDTensor, x: LoDTensor, y: LoDTensor, transpose_X: bool, transpose_Y: bool, alpha: float
) -> np.ndarray:
    left, right, product = _as_matrices(x, y, dout, transpose_X, transpose_Y)
    return _for_input(x, alpha * product @ right.swapaxes(-1, -2), left.shape, transpose_X)


@_matmul.grad("Y")
def _matmul_grad_y(
    dout: LoDTensor, x: LoDTensor, y: LoDTensor, transpose_X: bool, transpose_Y: bool, alpha: float
) -> np.ndarray:
    left, right, product = _as_matrices(x, y, dout, transpose_X, transpose_Y)
    return _for_input(y, left.swapaxes(-1, -2) @ (alpha * product), right.shape, transpose_Y)


def _require_product(x: Spec, y: Spec, columns: int, rows: int) -> None:
    require_float("X", x)
    require_one_dtype(x, y)
    if not sizes_agree(columns, rows):
        raise UsageError(f"As matrices, X has {columns} columns but Y has {rows} rows. The two must be equal.")


def _flattened(tensor: LoDTensor, row_dimensions: int) -> np.ndarray:
    shape = tensor.shape
    return tensor.data.reshape(math.prod(shape[:row_dimensions]), math.prod(shape[row_dimensions:]))


def _turned(array: np.ndarray, transposed: bool) -> np.ndarray:
    return array.swapaxes(-1, -2) if transposed and array.ndim > 1 else array


def _as_matrices(x: LoDTensor, y: LoDTensor, dout: LoDTensor, turn_x: bool, turn_y: bool) -> tuple[np.ndarray, ...]:
    """The two factors and their product's gradient, with a row or a column for a vector."""
    left = _turned(x.data, turn_x) if x.data.ndim > 1 else x.data[None]
    right = _turned(y.data, turn_y) if y.data.ndim > 1 else y.data[:, None]
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    return left, right, dout.data.reshape(*stack, left.shape[-2], right.shape[-1])


def _for_input(input: LoDTensor, gradient: np.ndarray, shape: tuple[int, ...], transposed: bool) -> np.ndarray:
    """Undo the broadcasting and the transposition that made `input` a factor of that shape."""
    gradient = summed_to(gradient, shape)
    return (_turned(gradient, transposed) if input.data.ndim > 1 else gradient).reshape(input.shape)
