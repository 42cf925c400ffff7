"""The windows that convolution and pooling slide over channels-last images."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from recordkit.arguments import one_of, whole_number
from recordkit.errors import UsageError

Sizes = int | Sequence[int]
"""One number for both the height and the width, or one for each."""


class Axis(NamedTuple):
    """The windows along the height, or along the width. Sizes that are not known yet are -1."""

    size: int
    window: int
    stride: int
    dilation: int
    before: int
    after: int
    steps: int

    def cells(self, place: int) -> slice:
        """The cell at that place of every window, in the padded image."""
        start = place * self.dilation
        return slice(start, start + (self.steps - 1) * self.stride + 1, self.stride)


class Windows:
    def __init__(
        self,
        shape: Sequence[int],
        window: Sizes,
        strides: Sizes,
        paddings: Sizes,
        algorithm: str,
        dilations: Sizes = 1,
        ceil_mode: bool = False,
    ) -> None:
        one_of("padding_algorithm", algorithm, ("EXPLICIT", "SAME", "VALID"))
        if isinstance(paddings, Sequence) and len(paddings) == 4:
            sides = [_pair("A padding", paddings[:2], 0), _pair("A padding", paddings[2:], 0)]
        else:
            sides = [[padding, padding] for padding in _pair("A padding", paddings, 0)]
        window, strides = _pair("A window's size", window, -1), _pair("A stride", strides, 1)
        dilations = _pair("A dilation", dilations, 1)
        self.down, self.across = (
            _axis(shape[1 + n], window[n], strides[n], dilations[n], sides[n], algorithm, ceil_mode) for n in (0, 1)
        )
        self.counts = self.down.steps, self.across.steps

    def padded(self, images: np.ndarray, fill: float = 0) -> np.ndarray:
        if not any((self.down.before, self.down.after, self.across.before, self.across.after)):
            return images
        padded = self.blank(images, fill)
        self.unpadded(padded)[...] = images
        return padded

    def blank(self, images: np.ndarray, fill: float = 0) -> np.ndarray:
        """Like the padded images, but all padding."""
        sizes = [axis.before + axis.size + axis.after for axis in (self.down, self.across)]
        return np.full((len(images), *sizes, images.shape[3]), fill, images.dtype)

    def unpadded(self, padded: np.ndarray) -> np.ndarray:
        down, across = self.down, self.across
        return padded[:, down.before : down.before + down.size, across.before : across.before + across.size]

    def cells(self, padded: np.ndarray) -> Iterator[np.ndarray]:
        """For each place in the window, row by row, a view of that cell of every window."""
        for row, column in np.ndindex(self.down.window, self.across.window):
            yield padded[:, self.down.cells(row), self.across.cells(column)]

    def all(self, padded: np.ndarray) -> np.ndarray:
        """A view of every window: images, down, across, rows, columns, channels."""
        down, across = self.down, self.across
        image, row, column, channel = padded.strides
        return np.lib.stride_tricks.as_strided(
            padded,
            (len(padded), *self.counts, down.window, across.window, padded.shape[3]),
            (image, row * down.stride, column * across.stride, row * down.dilation, column * across.dilation, channel),
            writeable=False,
        )


def padding_attrs(padding: Sizes | str) -> dict[str, Any]:
    return {"padding_algorithm": padding.upper()} if isinstance(padding, str) else {"paddings": padding}


def _axis(
    size: int, window: int, stride: int, dilation: int, sides: Sequence[int], algorithm: str, ceil_mode: bool
) -> Axis:
    before, after = sides if algorithm == "EXPLICIT" else (0, 0)
    if size < 0 or window < 0:
        return Axis(size, window, stride, dilation, before, after, -1)
    span = (window - 1) * dilation + 1
    if algorithm == "SAME":
        total = max((-(-size // stride) - 1) * stride + span - size, 0)
        before, after = total // 2, total - total // 2
    room = before + size + after - span
    if room < 0 or not window:
        raise UsageError(f"A window of {span} does not fit an image of {size} with {before + after} of padding.")
    count = room // stride + 1
    if ceil_mode and room % stride and count * stride < before + size:  # one more, if it starts inside the image
        count, after = count + 1, after + stride - room % stride
    return Axis(size, window, stride, dilation, before, after, count)


def _pair(name: str, sizes: Sizes, least: int) -> list[int]:
    pair = list(sizes) if isinstance(sizes, Sequence) else [sizes, sizes]
    if len(pair) != 2:
        raise UsageError(f"{name} is one number, or one each for the height and the width, not {sizes!r}.")
    return [whole_number(name, size, least) for size in pair]
