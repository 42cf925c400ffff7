"""What shape inference knows of a value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recordkit.tensor.lod import LoDTensor
from recordkit.tensor.selected_rows import SelectedRows

ANY_LAYOUT = "?"
"""The layout of a program's input, which only the tensor that is fed will state."""


class Spec(NamedTuple):
    """A value without its data. While a Program is built, a size that is not known yet is -1.

    >>> print(Spec((-1, 64), np.dtype("float32"), lod_level=1))
    float32[?,64] lod=1
    """

    shape: tuple[int, ...]
    """That of the data, rows first. For SelectedRows, that of the whole table."""
    dtype: np.dtype
    lod_level: int = 0
    layout: str | None = None
    is_sparse: bool | None = False
    """Whether it is SelectedRows, or None where that depends on what is fed."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    def with_shape(self, shape: Sequence[int], lod_level: int | None = None) -> Spec:
        """A dense value of this dtype and another shape, so with no layout. The LoD stays unless a level is given."""
        return Spec(tuple(shape), self.dtype, self.lod_level if lod_level is None else lod_level)

    def __str__(self) -> str:
        text = f"{'sparse ' if self.is_sparse else ''}{self.dtype}{shape_text(self.shape)}"
        if self.lod_level:
            text += f" lod={self.lod_level}"
        return text if self.layout in (None, ANY_LAYOUT) else f"{text} {self.layout}"


def spec_of(value: LoDTensor | SelectedRows) -> Spec:
    if isinstance(value, SelectedRows):
        return Spec((value.height, *value.value.shape[1:]), value.value.dtype, 0, value.value.layout, True)
    return Spec(value.shape, value.dtype, len(value.lod), value.layout)


def sizes_agree(first: int, second: int) -> bool:
    return first == second or first < 0 or second < 0


def shapes_agree(first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether two shapes are equal, or may yet turn out so."""
    return len(first) == len(second) and all(map(sizes_agree, first, second))


def shape_text(shape: Sequence[int]) -> str:
    return f"[{','.join('?' if size < 0 else str(size) for size in shape)}]"
