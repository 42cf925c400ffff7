"""Convolution, as one matrix product with the images' windows."""

from __future__ import annotations

import numpy as np

from recordkit.arguments import whole_number
from recordkit.errors import UsageError
from recordkit.ops.checks import Shape, require_float, require_one_dtype, require_rank
from recordkit.ops.layouts import channels_last, in_layout, infer_images, layout_of
from recordkit.ops.windows import Sizes, Windows, padding_attrs
from recordkit.runtime import Spec, register_op
from recordkit.runtime.spec import sizes_agree
from recordkit.runtime.symbols import Operand, Result
from recordkit.tensor.lod import LoDTensor


def conv2d(
    input: Operand,
    filter: Operand,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str | None = None,
) -> Result:
    """Slide `filter`, which is `[out, in / groups, height, width]` in either layout, over images.

    `padding` may also be `[top, bottom, left, right]`, "SAME" or "VALID". The layout is `data_format`, else the one
    that `input` states, else NCHW.
    """
    settings = {"strides": stride, "dilations": dilation, "groups": groups, "data_format": data_format}
    return _conv2d(input, filter, **settings, **padding_attrs(padding))[0]


@register_op("conv2d", outputs=["Output", "Columns"])
def _conv2d(
    input: LoDTensor,
    filter: LoDTensor,
    *,
    strides: Sizes = 1,
    paddings: Sizes = 0,
    padding_algorithm: str = "EXPLICIT",
    dilations: Sizes = 1,
    groups: int = 1,
    data_format: str | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    layout = layout_of(input, data_format)
    images = channels_last(input.data, layout)
    windows = Windows(images.shape, filter.shape[2:], strides, paddings, padding_algorithm, dilations)
    patches, weights = windows.all(windows.padded(images)), _by_group(filter.data, groups)
    grouped = np.moveaxis(patches.reshape(*patches.shape[:5], groups, filter.shape[1]), 5, 0)
    columns = np.ascontiguousarray(grouped).reshape(groups, -1, weights.shape[2])
    products = np.moveaxis(columns @ weights.swapaxes(1, 2), 0, 1)
    return in_layout(products.reshape(*patches.shape[:3], filter.shape[0]), layout), columns


@_conv2d.infer
def _infer_conv2d(
    input: Spec,
    filter: Spec,
    strides: Sizes,
    paddings: Sizes,
    padding_algorithm: str,
    dilations: Sizes,
    groups: int,
    data_format: str | None,
) -> tuple[Spec, Spec]:
    require_rank("Input", input, 4)
    require_rank("Filter", filter, 4)
    require_float("Input", input)
    require_one_dtype(input, filter)
    if max(filter.shape[0], 0) % whole_number("groups", groups, least=1):
        raise UsageError(f"The {filter.shape[0]} filters do not divide into {groups} groups.")

    def convolved(shape: Shape) -> Shape:
        if not sizes_agree(shape[3], filter.shape[1] * groups):
            raise UsageError(f"Input has {shape[3]} channels, but Filter is for {filter.shape[1] * groups}.")
        windows = Windows(shape, filter.shape[2:], strides, paddings, padding_algorithm, dilations)
        return (shape[0], *windows.counts, filter.shape[0])

    return infer_images(input, data_format, convolved), Spec((groups, -1, -1), input.dtype)


@_conv2d.grad("Input")
def _conv2d_grad_input(
    doutput: LoDTensor,
    input: LoDTensor,
    filter: LoDTensor,
    strides: Sizes,
    paddings: Sizes,
    padding_algorithm: str,
    dilations: Sizes,
    groups: int,
    data_format: str | None,
) -> np.ndarray:
    layout = layout_of(input, data_format)
    images = channels_last(input.data, layout)
    windows = Windows(images.shape, filter.shape[2:], strides, paddings, padding_algorithm, dilations)
    rows, padded = _rows_by_group(doutput, layout, groups), windows.blank(images)
    weights = _by_group(filter.data, groups).reshape(groups, rows.shape[2], -1, filter.shape[1])
    # A product for each place in the window gives contiguous rows to add, and needs no room for all the windows.
    for place, cells in enumerate(windows.cells(padded)):
        cells += np.moveaxis(rows @ weights[:, :, place], 0, 1).reshape(cells.shape)
    return in_layout(windows.unpadded(padded), layout)


@_conv2d.grad("Filter")
def _conv2d_grad_filter(
    doutput: LoDTensor, input: LoDTensor, filter: LoDTensor, columns: LoDTensor, groups: int, data_format: str | None
) -> np.ndarray:
    gradient = _rows_by_group(doutput, layout_of(input, data_format), groups).swapaxes(1, 2) @ columns.data
    return in_layout(gradient.reshape(filter.shape[0], *filter.shape[2:], filter.shape[1]), "NCHW")


def _by_group(filter: np.ndarray, groups: int) -> np.ndarray:
    """Groups, their filters, and each filter's weights in the order of a window's elements."""
    return np.ascontiguousarray(channels_last(filter, "NCHW")).reshape(groups, len(filter) // groups, -1)


def _rows_by_group(output: LoDTensor, layout: str, groups: int) -> np.ndarray:
    """Groups, windows, and the group's channels."""
    images = np.ascontiguousarray(channels_last(output.data, layout))
    return np.moveaxis(images.reshape(-1, groups, images.shape[3] // groups), 1, 0)
