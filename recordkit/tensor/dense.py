"""The dense tensor."""

from __future__ import annotations

from typing import Any, SupportsIndex

import numpy as np

from recordkit.errors import UsageError, suggest
from recordkit.tensor.arithmetic import Arithmetic, WatchedArray, derived, note_cut, traced_array

LAYOUTS = ("NCHW", "NHWC")


class Tensor(Arithmetic):
    """A NumPy array, shared and not copied, with a layout: "NCHW", "NHWC" or None for unstated.

    >>> images = Tensor(np.zeros((8, 28, 28, 1), np.uint8), layout="NHWC")
    >>> images.copy().layout
    'NHWC'
    """

    __slots__ = ("_layout", "data")

    data: np.ndarray
    _layout: str | None

    def __init__(self, data: Any, layout: str | None = None) -> None:
        self.data = numeric_array(data)
        self.set_layout(data.layout if layout is None and isinstance(data, Tensor) else layout)
        derived(data if isinstance(data, WatchedArray) else self.data, self)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    @property
    def place(self) -> str:
        """Where the data lives, which is always "cpu"."""
        return "cpu"

    @property
    def layout(self) -> str | None:
        return self._layout

    def set_layout(self, layout: str | None) -> None:
        """State how the data is arranged. Nothing moves; `ops.transfer_layout` does that."""
        if layout is not None and layout not in LAYOUTS:
            raise UsageError(f"There is no layout {layout!r}. {suggest(layout, LAYOUTS)}")
        self._layout = layout

    def copy(self) -> Tensor:
        """An equal tensor that shares no memory with this one."""
        return derived(self, self._holding(self.data.copy(), True, True))

    def share_data_with(self, other: Tensor) -> None:
        """Take the memory and layout of `other`, so that a change to either's elements shows in both."""
        self.data, self._layout = other.data, other.layout

    def __copy__(self) -> Tensor:
        return derived(self, self._holding(self.data, True, True))

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.copy()

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        note_cut(self)
        return super().__reduce_ex__(protocol)

    def __len__(self) -> int:
        return len(self.data)

    def __eq__(self, other: Any) -> Any:
        return self._equals(other)

    def __ne__(self, other: Any) -> Any:
        return same if (same := self._equals(other)) is NotImplemented else ~same

    __hash__ = object.__hash__

    def __lt__(self, other: Any) -> np.ndarray:
        return np.less(self._dense(), other)

    def __le__(self, other: Any) -> np.ndarray:
        return np.less_equal(self._dense(), other)

    def __gt__(self, other: Any) -> np.ndarray:
        return np.greater(self._dense(), other)

    def __ge__(self, other: Any) -> np.ndarray:
        return np.greater_equal(self._dense(), other)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return traced_array(self, self._dense(), dtype, copy)

    def __dlpack__(self, **options: Any) -> Any:
        return traced_array(self, self._dense()).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.data.__dlpack_device__()

    def __repr__(self) -> str:
        layout = f", layout={self._layout!r}" if self._layout else ""
        return f"Tensor({self.dtype.name}, shape={self.shape}{layout})"

    def _equals(self, other: Any) -> Any:
        """Compare each value with a number. Two tensors are equal only if they are the same one."""
        return np.equal(self._dense(), other) if isinstance(other, int | float) else NotImplemented

    def _dense(self) -> np.ndarray:
        return self.data

    def _numbers(self) -> np.ndarray:
        return self.data

    def _holding(self, data: np.ndarray, keeps_rows: bool, keeps_axes: bool) -> Tensor:
        tensor = Tensor.__new__(Tensor)
        tensor.data, tensor._layout = data, self._layout if keeps_axes else None
        return tensor


def numeric_array(data: Any) -> np.ndarray:
    """`data` as an array of bools, numbers or times in this machine's byte order, shared where it can be."""
    remedy = "LoDTensor.from_list() takes sequences of differing lengths, text and nulls."
    try:
        array = np.asarray(data)
    except ValueError as error:
        if isinstance(error, UsageError):
            raise
        raise UsageError(f"A tensor's data must be rectangular. {remedy}") from None
    if array.dtype.kind not in "biufcmM":
        raise UsageError(f"A tensor's data must be numbers, not {array.dtype}. {remedy}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
