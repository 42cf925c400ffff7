"""Batch normalisation."""

from __future__ import annotations

import numpy as np

from recordkit.errors import UsageError
from recordkit.ops.checks import require_float, require_one_dtype, require_shape
from recordkit.ops.layouts import Shape, channels_last, in_layout, infer_images, layout_of
from recordkit.runtime import Spec, register_op
from recordkit.runtime.symbols import Operand, Result
from recordkit.tensor.lod import LoDTensor


def batch_norm(
    input: Operand,
    scale: Operand,
    bias: Operand,
    mean: Operand,
    variance: Operand,
    is_test: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_layout: str | None = None,
    use_global_stats: bool = False,
) -> Result:
    """Bring each channel to mean 0 and variance 1, then apply `scale` and `bias`. The layout is as for `conv2d`.

    Training uses the batch's statistics, and moves `mean` and `variance`, if they are parameters, towards them by
    `1 - momentum`. With `is_test` or `use_global_stats` it uses those two as they are.
    """
    settings = {"momentum": momentum, "epsilon": epsilon, "data_layout": data_layout}
    modes = {"is_test": is_test, "use_global_stats": use_global_stats}
    return _batch_norm(input, scale, bias, mean, variance, **settings, **modes)[0]


@register_op(
    "batch_norm",
    outputs=["Y", "MeanOut", "VarianceOut", "Centred", "InverseStd"],
    updates={"MeanOut": "Mean", "VarianceOut": "Variance"},
)
def _batch_norm(
    x: LoDTensor,
    scale: LoDTensor,
    bias: LoDTensor,
    mean: LoDTensor,
    variance: LoDTensor,
    *,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    is_test: bool = False,
    use_global_stats: bool = False,
    data_layout: str | None = None,
) -> tuple[np.ndarray | LoDTensor, ...]:
    rows = _rows(x, x, data_layout)
    if is_test or use_global_stats or not len(rows):
        centred, spread = rows - mean.data, variance.data
    else:
        middle = _column_sums(rows) / len(rows)
        centred = rows - middle
        spread = _column_sums(centred * centred) / len(rows)
        mean.data[:] = momentum * mean.data + (1 - momentum) * middle
        variance.data[:] = momentum * variance.data + (1 - momentum) * spread
    inverse_std = 1 / np.sqrt(spread + epsilon)
    y = centred * (scale.data * inverse_std)
    y += bias.data
    return _like(x, y, data_layout), mean, variance, centred, inverse_std


@_batch_norm.infer
def _infer_batch_norm(
    x: Spec, scale: Spec, bias: Spec, mean: Spec, variance: Spec, data_layout: str | None
) -> tuple[Spec, ...]:
    require_float("X", x)
    require_one_dtype(x, scale, bias, mean, variance)
    if x.rank < 2:
        raise UsageError("X must have a dimension for the batch and one for the channels.")

    def checked(shape: Shape) -> Shape:
        for slot, spec in {"Scale": scale, "Bias": bias, "Mean": mean, "Variance": variance}.items():
            require_shape(slot, spec, shape[-1:], "one number for each channel of X")
        return shape

    return infer_images(x, data_layout, checked), mean, variance, Spec((-1, -1), x.dtype), Spec((-1,), x.dtype)


@_batch_norm.grad("X")
def _batch_norm_grad_x(
    dy: LoDTensor,
    x: LoDTensor,
    scale: LoDTensor,
    centred: LoDTensor,
    inverse_std: LoDTensor,
    is_test: bool,
    use_global_stats: bool,
    data_layout: str | None,
) -> np.ndarray:
    rows = _rows(dy, x, data_layout)
    if not (is_test or use_global_stats) and len(rows):  # the statistics depend on X too
        slope = _column_sums(rows * centred.data) * inverse_std.data**2 / len(rows)
        rows = rows - _column_sums(rows) / len(rows)
        rows -= centred.data * slope
    return _like(x, rows * (scale.data * inverse_std.data), data_layout)


@_batch_norm.grad("Scale")
def _batch_norm_grad_scale(
    dy: LoDTensor, x: LoDTensor, centred: LoDTensor, inverse_std: LoDTensor, data_layout: str | None
) -> np.ndarray:
    return _column_sums(_rows(dy, x, data_layout) * centred.data) * inverse_std.data


@_batch_norm.grad("Bias")
def _batch_norm_grad_bias(dy: LoDTensor, x: LoDTensor, data_layout: str | None) -> np.ndarray:
    return _column_sums(_rows(dy, x, data_layout))


def _rows(tensor: LoDTensor, x: LoDTensor, data_layout: str | None) -> np.ndarray:
    """A tensor in the layout of `x` as a matrix with a column for each channel."""
    images = np.ascontiguousarray(channels_last(tensor.data, layout_of(x, data_layout)))
    return images.reshape(-1, images.shape[-1])


def _like(x: LoDTensor, rows: np.ndarray, data_layout: str | None) -> np.ndarray:
    layout = layout_of(x, data_layout)
    return in_layout(rows.reshape(channels_last(x.data, layout).shape), layout)


def _column_sums(rows: np.ndarray, block: int = 256) -> np.ndarray:
    """NumPy adds narrow rows slowly, and one by one, which loses precision. Two stages are quick and exact enough."""
    whole = len(rows) - len(rows) % block
    partial = rows[:whole].reshape(-1, block * rows.shape[1]).sum(0).reshape(block, -1)
    return (partial.sum(0, np.float64) + rows[whole:].sum(0)).astype(rows.dtype)
