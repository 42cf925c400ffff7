"""Python's operators on tensors, and the hook through which a Tape or a Program learns of what tensors do."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, SupportsIndex, TypeVar

import numpy as np

from recordkit.errors import UsageError

Derived = TypeVar("Derived")
Redo = Callable[[Any], Any]
"""Derives from a tensor of row numbers as was done from the original, with -1 for padding."""

_OPERATORS = (np.add, np.subtract, np.multiply, np.divide, np.matmul)
_NUMPY_VALUES = (np.ndarray, np.generic)


class Recorder(NamedTuple):
    operate: Callable[[Callable[..., Any], Any, Any, bool], Any]
    """Applies an operator, given as its NumPy function or as `operator.getitem`, by means of ops.

    The flag says that it would give an array if nothing were recording.
    """
    note_derived: Callable[[Any, Any, Redo | None], None]
    """Takes a source, what was made of it, or None if that cannot be followed, and how."""


recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)
"""That of the innermost Tape or Program, or None outside them and within an op's kernel."""


def derived(source: Any, result: Derived, redo: Redo | None = None) -> Derived:
    """Return `result`, having told a Tape that it holds rows of `source`: without `redo`, all of them in order."""
    if (active := recorder.get()) is not None:
        active.note_derived(source, result, redo)
    return result


def note_cut(source: Any) -> None:
    """Tell a Tape that the values of `source` go where it cannot follow, so that it can warn if they come back."""
    if (active := recorder.get()) is not None:
        active.note_derived(source, None, None)


def traced_array(source: Any, data: np.ndarray, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    """Return a tensor's `data` for `__array__`. A Tape knows arrays by identity, so there it is a view of its own."""
    array = np.array(data, dtype) if copy else np.asarray(data, dtype)
    return array if recorder.get() is None else derived(source, array.view())


def watched_array(source: Any, array: Any, redo: Redo | None = None) -> Any:
    """Like `derived`, for an array that the user may both pass to an op and compute on with NumPy."""
    if recorder.get() is None or array.dtype.kind != "f":
        return array
    return derived(source, array.view(WatchedArray) if isinstance(array, np.ndarray) else array, redo)


class WatchedArray(np.ndarray):
    """Works as any array does, but notes a cut whenever NumPy makes other floats of it."""

    def __array_finalize__(self, original: Any) -> None:
        if isinstance(original, WatchedArray):
            original._noted(self)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return self._noted(array if array.ndim else array[()])

    def __array_function__(self, *arguments: Any) -> Any:
        return self._noted(super().__array_function__(*arguments))

    def __getitem__(self, key: Any) -> Any:
        return self._noted(super().__getitem__(key))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self._noted(np.asarray(self)).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __str__(self) -> str:
        return str(np.asarray(self))

    def _noted(self, result: Any) -> Any:
        if isinstance(result, _NUMPY_VALUES) and result.dtype.kind == "f":
            note_cut(self)
        return result


class Arithmetic:
    """Gives a tensor or a symbol `+ - * / @`, `** number` and `float()`. Shapes broadcast as in NumPy."""

    __slots__ = ()
    _has_value = True  # A Program's symbol has none until a run.

    def __add__(self, other: Any) -> Any:
        return _operate(np.add, self, other)

    def __radd__(self, other: Any) -> Any:
        return _operate(np.add, other, self)

    def __sub__(self, other: Any) -> Any:
        return _operate(np.subtract, self, other)

    def __rsub__(self, other: Any) -> Any:
        return _operate(np.subtract, other, self)

    def __mul__(self, other: Any) -> Any:
        return _operate(np.multiply, self, other)

    def __rmul__(self, other: Any) -> Any:
        return _operate(np.multiply, other, self)

    def __truediv__(self, other: Any) -> Any:
        return _operate(np.divide, self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return _operate(np.divide, other, self)

    def __matmul__(self, other: Any) -> Any:
        return _operate(np.matmul, self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return _operate(np.matmul, other, self)

    def __neg__(self) -> Any:
        return _operate(np.multiply, self, -1)

    def __pow__(self, exponent: float) -> Any:
        is_number = isinstance(exponent, int | float | np.integer | np.floating)
        return _operate(np.power, self, exponent) if is_number else NotImplemented

    def __float__(self) -> float:
        if (data := self._numbers()).size != 1:
            raise UsageError(f"float() takes one number, and this tensor has the shape {data.shape}. Use ops.mean().")
        return float(data.item())

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy sends `array * tensor` here. To its other functions a tensor is the array that it converts to."""
        is_operator = ufunc in _OPERATORS and method == "__call__" and not options
        if is_operator and isinstance(inputs[0], _NUMPY_VALUES):
            return _operate(ufunc, *inputs)
        return getattr(ufunc, method)(*_as_arrays(inputs), **{name: _as_arrays(it) for name, it in options.items()})

    def _numbers(self) -> np.ndarray:
        """The data, if it can be computed on."""
        raise NotImplementedError

    def _holding(self, data: np.ndarray, keeps_rows: bool, keeps_axes: bool) -> Any:
        """A tensor of that data, with this one's LoD if it has the same rows, and its layout if the same axes."""
        raise NotImplementedError


def common_dtype(ufunc: Callable[..., Any], left: Any, right: Any) -> np.dtype:
    """The dtype in which an operator computes. Nothing widens a tensor of floats but another such tensor."""
    known = [it for it in (left, right) if getattr(it, "dtype", None) is not None]
    tensors = [it.dtype for it in known if not isinstance(it, np.ndarray)]
    arrays = [it.dtype for it in known if isinstance(it, np.ndarray)]
    for dtypes in (tensors, arrays):
        if others := [dtype for dtype in dtypes if dtype.kind not in "biu"]:
            return np.result_type(*others)
    if ufunc is np.divide or isinstance(left, float) or isinstance(right, float) or not known:
        return np.dtype(np.float32)
    dtype = np.result_type(*tensors, *arrays)
    return np.dtype(np.int64) if dtype.kind == "b" else dtype


def typed_number(number: float, dtype: np.dtype) -> np.ndarray:
    if dtype.kind in "iu" and not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
        raise UsageError(f"{number} does not fit {dtype}, the dtype of the tensor. Use ops.cast() first.")
    return np.array([number], dtype)


def _operate(ufunc: np.ufunc, left: Any, right: Any) -> Any:
    tensor, other = (left, right) if isinstance(left, Arithmetic) else (right, left)
    active = recorder.get()
    is_float = getattr(tensor, "dtype", None) in (np.float32, np.float64)
    gives_array = tensor._has_value and not getattr(tensor, "lod", None) and isinstance(other, _NUMPY_VALUES)
    if gives_array and not (active and is_float):
        # With no gradient to carry and no LoD to keep, this is NumPy's own arithmetic, and gives an array.
        return ufunc(*_as_arrays((left, right)))
    left, right = _plain(left), _plain(right)
    if not all(isinstance(it, Arithmetic | np.ndarray | int | float) for it in (left, right)):
        return NotImplemented
    if ufunc is np.matmul and isinstance(_plain(other), int | float):
        raise UsageError("@ takes two tensors. To multiply by a number, use *.")
    return _computed(ufunc, left, right) if active is None else active.operate(ufunc, left, right, gives_array)


def _computed(ufunc: np.ufunc, *operands: Any) -> Any:
    """What the ops would give, for where nothing is recording."""
    numbers = [it._numbers() if isinstance(it, Arithmetic) else it for it in operands]
    dtype = common_dtype(ufunc, *operands)
    arrays = [it.astype(dtype, copy=False) if isinstance(it, np.ndarray) else typed_number(it, dtype) for it in numbers]
    try:
        data = np.atleast_1d(ufunc(*arrays))
    except ValueError as error:
        raise UsageError(f"{ufunc.__name__} of {arrays[0].shape} and {arrays[1].shape}: {error}") from None
    if ufunc is np.matmul:
        keeps_rows = [arrays[0].ndim >= max(arrays[1].ndim, 2), False]
    else:
        keeps_rows = [array.ndim == data.ndim and len(array) == len(data) for array in arrays]
    results = [
        operand._holding(data, keeps, array.ndim == data.ndim and ufunc is not np.matmul)
        for operand, array, keeps in zip(operands, arrays, keeps_rows, strict=True)
        if isinstance(operand, Arithmetic)
    ]
    return max(results, key=lambda it: (bool(getattr(it, "lod", None)), it.layout is not None, hasattr(it, "lod")))


def _plain(operand: Any) -> Any:
    """A list as an array, and a NumPy scalar as a Python number."""
    if isinstance(operand, _NUMPY_VALUES) and not operand.ndim:
        return operand.item()
    return np.asarray(operand) if isinstance(operand, list) else operand


def _as_arrays(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_as_arrays, value))
    return np.asarray(value) if isinstance(value, Arithmetic) else value
