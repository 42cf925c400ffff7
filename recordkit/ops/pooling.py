"""Pooling over images."""

from __future__ import annotations

import numpy as np

from recordkit.arguments import one_of
from recordkit.errors import UsageError
from recordkit.ops.checks import Shape, require_float, require_rank
from recordkit.ops.layouts import channels_last, in_layout, infer_images, layout_of
from recordkit.ops.windows import Sizes, Windows, padding_attrs
from recordkit.runtime import Spec, register_op
from recordkit.runtime.symbols import Operand, Result
from recordkit.tensor.lod import LoDTensor


def pool2d(
    input: Operand,
    pool_size: Sizes = 0,
    pool_type: str = "max",
    pool_stride: Sizes = 1,
    pool_padding: Sizes | str = 0,
    global_pooling: bool = False,
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: str | None = None,
) -> Result:
    """The "max" or the "avg" of each window, or with `global_pooling` of the whole image.

    `ceil_mode` keeps a last window that hangs over the edge, and `exclusive` leaves the padding out of an average.
    Padding and layout are as for `conv2d`.
    """
    return _pool2d(
        input,
        pooling_type=pool_type,
        ksize=pool_size,
        strides=pool_stride,
        global_pooling=global_pooling,
        ceil_mode=ceil_mode,
        exclusive=exclusive,
        data_format=data_format,
        **padding_attrs(pool_padding),
    )


@register_op("pool2d")
def _pool2d(
    x: LoDTensor,
    *,
    pooling_type: str = "max",
    ksize: Sizes = 0,
    strides: Sizes = 1,
    paddings: Sizes = 0,
    padding_algorithm: str = "EXPLICIT",
    global_pooling: bool = False,
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: str | None = None,
) -> np.ndarray:
    layout = layout_of(x, data_format)
    images = channels_last(x.data, layout)
    windows = _windows(images.shape, ksize, strides, paddings, padding_algorithm, global_pooling, ceil_mode)
    if pooling_type == "max":
        return in_layout(_combined(np.maximum, windows, windows.padded(images, -np.inf)), layout)
    return in_layout(_combined(np.add, windows, windows.padded(images)) / _sizes(windows, images, exclusive), layout)


@_pool2d.infer
def _infer_pool2d(
    x: Spec,
    pooling_type: str,
    ksize: Sizes,
    strides: Sizes,
    paddings: Sizes,
    padding_algorithm: str,
    global_pooling: bool,
    ceil_mode: bool,
    data_format: str | None,
) -> Spec:
    require_rank("X", x, 4)
    require_float("X", x)
    one_of("pooling_type", pooling_type, ("max", "avg"))
    if not global_pooling and np.min(ksize) < 1:
        raise UsageError(f"The window's size must be at least 1, not {ksize}. Give one, or set global_pooling.")

    def pooled(shape: Shape) -> Shape:
        windows = _windows(shape, ksize, strides, paddings, padding_algorithm, global_pooling, ceil_mode)
        if any(0 < axis.window <= max(axis.before, axis.after) for axis in (windows.down, windows.across)):
            raise UsageError(f"The padding {paddings} would fill a whole window of {ksize}. Pad less.")
        return (shape[0], *((1, 1) if global_pooling else windows.counts), shape[3])

    return infer_images(x, data_format, pooled)


@_pool2d.grad("X")
def _pool2d_grad(
    dout: LoDTensor,
    x: LoDTensor,
    out: LoDTensor,
    pooling_type: str,
    ksize: Sizes,
    strides: Sizes,
    paddings: Sizes,
    padding_algorithm: str,
    global_pooling: bool,
    ceil_mode: bool,
    exclusive: bool,
    data_format: str | None,
) -> np.ndarray:
    layout = layout_of(x, data_format)
    images, largest = channels_last(x.data, layout), channels_last(out.data, layout)
    windows = _windows(images.shape, ksize, strides, paddings, padding_algorithm, global_pooling, ceil_mode)
    gradient, unspent = windows.blank(images), channels_last(dout.data, layout).copy()
    if pooling_type == "max":
        for cells, values in zip(windows.cells(gradient), windows.cells(windows.padded(images, -np.inf)), strict=True):
            share = unspent * (values == largest)  # so that of equal cells only the first gets it
            cells += share
            unspent -= share
    else:
        unspent /= _sizes(windows, images, exclusive)
        for cells in windows.cells(gradient):
            cells += unspent
    return in_layout(windows.unpadded(gradient), layout)


def _windows(
    shape: Shape, ksize: Sizes, strides: Sizes, paddings: Sizes, algorithm: str, is_global: bool, ceil_mode: bool
) -> Windows:
    if is_global:
        return Windows(shape, shape[1:3], 1, 0, "VALID")
    return Windows(shape, ksize, strides, paddings, algorithm, ceil_mode=ceil_mode)


def _combined(combine: np.ufunc, windows: Windows, padded: np.ndarray) -> np.ndarray:
    first, *others = windows.cells(padded)
    result = first.copy()
    for cells in others:
        combine(result, cells, out=result)
    return result


def _sizes(windows: Windows, images: np.ndarray, exclusive: bool) -> np.ndarray | int:
    """What each window's sum is divided by."""
    if not exclusive:
        return windows.down.window * windows.across.window
    return _combined(np.add, windows, windows.padded(np.ones((1, *images.shape[1:3], 1), images.dtype)))
