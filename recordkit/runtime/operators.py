"""Python's operators as ops, for when a Tape or a Program is recording."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from recordkit.runtime.array_result import ArrayResult, as_array_result
from recordkit.runtime.registry import op_named
from recordkit.runtime.symbols import Result, Symbol
from recordkit.tensor.arithmetic import common_dtype, typed_number

_ELEMENTWISE: dict[Callable[..., Any], str] = {
    np.add: "elementwise_add",
    np.subtract: "elementwise_sub",
    np.multiply: "elementwise_mul",
    np.divide: "elementwise_div",
}


def operate(function: Callable[..., Any], left: Any, right: Any, gives_array: bool) -> Result:
    result = _by_ops(function, left, right)
    gives_array = gives_array or isinstance(left, ArrayResult) or isinstance(right, ArrayResult)
    return as_array_result(result) if gives_array else result


def _by_ops(function: Callable[..., Any], left: Any, right: Any) -> Result:
    if function is operator.getitem:
        return _subscript(left, right)
    dtype = common_dtype(function, left, right)
    if function is np.power:
        return op_named("pow")(_typed(left, dtype), factor=right)
    x, y = _typed(left, dtype), _typed(right, dtype)
    if function is np.matmul:
        return op_named("matmul")(x, y)
    # These ops take the LoD from X alone, while `1 - h` should have that of h.
    if function in (np.add, np.multiply) and (isinstance(x, np.ndarray) or _lod_level(y) > _lod_level(x)):
        x, y = y, x
    result = op_named(_ELEMENTWISE[function])(x, y)
    if _lod_level(y) and not _lod_level(result) and result.shape and len(result.shape) == len(y.shape):
        return op_named("lod_reset")(result, y)
    return result


def _subscript(x: Symbol, key: Any) -> Result:
    if isinstance(key, slice):
        return op_named("subscript")(x, bounds=(key.start, key.stop, key.step))
    is_one = isinstance(key, int) or (isinstance(key, np.ndarray | np.integer) and not key.ndim)
    return op_named("subscript")(x, at=key) if is_one else op_named("subscript")(x, key)


def _typed(operand: Any, dtype: np.dtype) -> Any:
    if isinstance(operand, int | float):
        return typed_number(operand, dtype)
    return operand if operand.dtype is None or operand.dtype == dtype else op_named("cast")(operand, out_dtype=dtype)


def _lod_level(operand: Any) -> int:
    return (operand.lod_level or 0) if isinstance(operand, Symbol) else len(getattr(operand, "lod", ()))
