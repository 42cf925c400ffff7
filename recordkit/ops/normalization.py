"""Batch and layer normalisation."""

from __future__ import annotations

import math

import numpy as np

from recordkit.errors import UsageError
from recordkit.ops.checks import Shape, axis_of, require_below, require_float, require_one_dtype, require_shape, size_of
from recordkit.ops.layouts import channels_last, in_layout, infer_images, layout_of
from recordkit.runtime import Spec, register_op
from recordkit.runtime.spec import shape_text, sizes_agree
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
    channels = _Channels(x, data_layout)
    rows = channels.rows(x)
    if is_test or use_global_stats or not channels.size:
        centred, spread = rows - channels.tiled(mean.data), variance.data
    else:
        middle = channels.sums(rows) / channels.size
        centred = rows - channels.tiled(middle)
        spread = channels.sums(centred, centred) / channels.size
        mean.data[:] = momentum * mean.data + (1 - momentum) * middle
        variance.data[:] = momentum * variance.data + (1 - momentum) * spread
    inverse_std = 1 / np.sqrt(spread + epsilon)
    y = centred * channels.tiled(scale.data * inverse_std)
    y += channels.tiled(bias.data)
    if is_test:  # they are then no updates, so they must not be the inputs themselves
        mean, variance = mean.copy(), variance.copy()
    return channels.images(y), mean, variance, centred, inverse_std


@_batch_norm.infer
def _infer_batch_norm(
    x: Spec,
    scale: Spec,
    bias: Spec,
    mean: Spec,
    variance: Spec,
    momentum: float,
    epsilon: float,
    data_layout: str | None,
) -> tuple[Spec, ...]:
    require_float("X", x)
    require_one_dtype(x, scale, bias, mean, variance)
    require_below("momentum", momentum, math.inf)
    require_below("epsilon", epsilon, math.inf)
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
    channels = _Channels(x, data_layout)
    rows = channels.rows(dy)
    if not (is_test or use_global_stats) and channels.size:  # the statistics depend on X too
        slope = channels.sums(rows, centred.data) * inverse_std.data**2 / channels.size
        rows = rows - channels.tiled(channels.sums(rows) / channels.size)
        rows -= centred.data * channels.tiled(slope)
    return channels.images(rows * channels.tiled(scale.data * inverse_std.data))


@_batch_norm.grad("Scale")
def _batch_norm_grad_scale(
    dy: LoDTensor, x: LoDTensor, centred: LoDTensor, inverse_std: LoDTensor, data_layout: str | None
) -> np.ndarray:
    channels = _Channels(x, data_layout)
    return channels.sums(channels.rows(dy), centred.data) * inverse_std.data


@_batch_norm.grad("Bias")
def _batch_norm_grad_bias(dy: LoDTensor, x: LoDTensor, data_layout: str | None) -> np.ndarray:
    channels = _Channels(x, data_layout)
    return channels.sums(channels.rows(dy))


class _Channels:
    """Images as a matrix with a whole line of pixels in each row, since NumPy is slow on rows of a few channels."""

    def __init__(self, x: LoDTensor, data_layout: str | None) -> None:
        self._layout = layout_of(x, data_layout)
        self._shape = channels_last(x.data, self._layout).shape
        self._pixels = self._shape[-2] if len(self._shape) > 2 else 1
        self.size = math.prod(self._shape[:-1])
        """How many numbers each channel has."""

    def rows(self, tensor: LoDTensor) -> np.ndarray:
        return np.ascontiguousarray(channels_last(tensor.data, self._layout)).reshape(
            -1, self._pixels * self._shape[-1]
        )

    def images(self, rows: np.ndarray) -> np.ndarray:
        return in_layout(rows.reshape(self._shape), self._layout)

    def tiled(self, per_channel: np.ndarray) -> np.ndarray:
        return np.tile(per_channel, self._pixels)

    def sums(self, rows: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        columns = rows.sum(0) if weights is None else np.einsum("ij,ij->j", rows, weights)
        return columns.reshape(self._pixels, -1).sum(0)


def layer_norm(
    input: Operand,
    scale: Operand | None = None,
    bias: Operand | None = None,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-5,
) -> Result:
    """Bring the axes from `begin_norm_axis` on to mean 0 and variance 1, then apply `scale` and `bias`.

    Those two have a number for each element of those axes. The LoD stays.
    """
    return _layer_norm(input, scale, bias, begin_norm_axis=begin_norm_axis, epsilon=epsilon)[0]


@register_op("layer_norm", outputs=["Y", "Mean", "Variance"])
def _layer_norm(
    x: LoDTensor,
    scale: LoDTensor | None = None,
    bias: LoDTensor | None = None,
    *,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-5,
) -> tuple[np.ndarray, ...]:
    rows = _rows_from(x, begin_norm_axis)
    mean = _row_means(rows)
    y = rows - mean[:, None]
    variance = _row_means(y, y)
    y /= np.sqrt(variance + epsilon)[:, None]
    if scale is not None:
        y *= scale.data.ravel()
    if bias is not None:
        y += bias.data.ravel()
    return y.reshape(x.shape), mean, variance


@_layer_norm.infer
def _infer_layer_norm(
    x: Spec, scale: Spec | None, bias: Spec | None, begin_norm_axis: int, epsilon: float
) -> tuple[Spec, ...]:
    require_float("X", x)
    require_below("epsilon", epsilon, math.inf)
    axis = axis_of(begin_norm_axis, x.rank)
    for slot, spec in (("Scale", scale), ("Bias", bias)):
        if spec is not None:
            require_one_dtype(x, spec)
            if not sizes_agree(size_of(spec.shape), size_of(x.shape[axis:])):
                raise UsageError(f"{slot} must have a number for each of the {shape_text(x.shape[axis:])} normalised.")
    statistic = Spec((size_of(x.shape[:axis]),), x.dtype)
    return x, statistic, statistic


@_layer_norm.grad("X", "Scale", "Bias")
def _layer_norm_grad(
    dy: LoDTensor,
    x: LoDTensor,
    scale: LoDTensor | None,
    bias: LoDTensor | None,
    mean: LoDTensor,
    variance: LoDTensor,
    begin_norm_axis: int,
    epsilon: float,
) -> tuple[np.ndarray | None, ...]:
    rows, inverse_std = _rows_from(dy, begin_norm_axis), 1 / np.sqrt(variance.data + epsilon)[:, None]
    normal = (_rows_from(x, begin_norm_axis) - mean.data[:, None]) * inverse_std
    dnormal = rows if scale is None else rows * scale.data.ravel()
    dx = dnormal - _row_means(dnormal)[:, None]
    dx -= normal * _row_means(dnormal, normal)[:, None]
    dx *= inverse_std
    dscale = None if scale is None else np.einsum("ij,ij->j", rows, normal).reshape(scale.shape)
    return dx.reshape(x.shape), dscale, None if bias is None else rows.sum(0).reshape(bias.shape)


def _rows_from(tensor: LoDTensor, axis: int) -> np.ndarray:
    return tensor.data.reshape(math.prod(tensor.shape[:axis]), math.prod(tensor.shape[axis:]))


def _row_means(rows: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    sums = rows.sum(1) if weights is None else np.einsum("ij,ij->i", rows, weights)
    return sums / rows.dtype.type(max(rows.shape[1], 1))
