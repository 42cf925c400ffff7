"""Where the channels are. The image ops all compute with channels last, so both layouts give the same numbers."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from recordkit.arguments import one_of
from recordkit.errors import UsageError
from recordkit.ops.checks import Shape, require_rank
from recordkit.ops.shapes import reshape_grad
from recordkit.runtime import Spec, register_op
from recordkit.runtime.spec import ANY_LAYOUT
from recordkit.runtime.symbols import Operand, Result
from recordkit.tensor.dense import LAYOUTS
from recordkit.tensor.lod import LoDTensor


def transfer_layout(x: Operand, dst_layout: str, src_layout: str | None = None) -> Result:
    """Images rearranged to "NCHW" or "NHWC". They are in `src_layout`, else the layout they state, else NCHW."""
    return _transfer(x, dst_layout=dst_layout, src_layout=src_layout)


@register_op("transfer_layout")
def _transfer(x: LoDTensor, *, dst_layout: str, src_layout: str | None = None) -> np.ndarray:
    return in_layout(channels_last(x.data, layout_of(x, src_layout)), dst_layout).copy()


@_transfer.infer
def _infer_transfer(x: Spec, dst_layout: str, src_layout: str | None) -> Spec:
    require_rank("X", x, 4)
    one_of("dst_layout", dst_layout, LAYOUTS)
    return infer_images(x, src_layout, lambda shape: shape, dst_layout)


@_transfer.grad("X")
def _transfer_grad(dout: LoDTensor, x: LoDTensor, dst_layout: str, src_layout: str | None) -> np.ndarray:
    return in_layout(channels_last(dout.data, dst_layout), layout_of(x, src_layout))


@register_op("add_channel_bias")
def add_channel_bias(x: LoDTensor, bias: LoDTensor) -> np.ndarray:
    """For `layers.Conv2D`: `elementwise_add` needs the channels' axis, which a Program may only learn as it runs."""
    layout = layout_of(x, None)
    return in_layout(channels_last(x.data, layout) + bias.data, layout)


@add_channel_bias.infer
def _infer_channel_bias(x: Spec) -> Spec:
    return x


add_channel_bias.grad("X")(reshape_grad)


@add_channel_bias.grad("Bias")
def _channel_bias_grad(dout: LoDTensor, x: LoDTensor) -> np.ndarray:
    return channels_last(dout.data, layout_of(x, None)).sum(0).sum((0, 1))


def layout_of(x: LoDTensor | Spec, attribute: str | None) -> str:
    """The attribute's layout, else the input's, else NCHW."""
    if attribute is None or attribute == "AnyLayout":
        return x.layout or "NCHW"
    if x.layout not in (one_of("The layout", attribute, LAYOUTS), None, ANY_LAYOUT):
        raise UsageError(
            f"The attribute says {attribute}, but the input is {x.layout}. "
            "Leave the attribute out, or use ops.transfer_layout() first."
        )
    return attribute


def infer_images(x: Spec, attribute: str | None, new_shape: Callable[[Shape], Shape], into: str | None = None) -> Spec:
    """The result of an op that turns a channels-last shape into `new_shape(shape)`.

    If only the tensor that is fed will tell the layout, the result has the sizes that are the same either way.
    """
    layout, shapes, errors = layout_of(x, attribute), {}, []
    for choice in LAYOUTS if layout == ANY_LAYOUT else [layout]:
        try:
            shape = new_shape(x.shape if choice == "NHWC" else (x.shape[0], *x.shape[2:], x.shape[1]))
            shapes[choice] = shape if (into or choice) == "NHWC" else (shape[0], shape[-1], *shape[1:-1])
        except UsageError as error:
            errors.append(UsageError(f"{error} The layout was taken to be {choice}."))
    if not shapes:
        raise errors[0]
    sizes = tuple(first if len({first, *rest}) == 1 else -1 for first, *rest in zip(*shapes.values(), strict=True))
    if len(shapes) == 1 and layout == ANY_LAYOUT:
        return Spec(sizes, x.dtype, x.lod_level, into or next(iter(shapes)))
    return Spec(sizes, x.dtype, x.lod_level, into or (layout if attribute in LAYOUTS else x.layout))


def channels_last(data: np.ndarray, layout: str) -> np.ndarray:
    return data if layout == "NHWC" else np.moveaxis(data, 1, -1)


def in_layout(data: np.ndarray, layout: str) -> np.ndarray:
    """A view of channels-last data. Its memory stays as it is, ready for the next image op."""
    return data if layout == "NHWC" else np.moveaxis(data, -1, 1)
