"""The way into the column builder: a plan of what it may take by itself, and any other value made ready for it."""

from __future__ import annotations

import datetime
import functools
from typing import Any

import numpy as np

from recordkit.errors import BadValueError
from recordkit.kernels.columns import NUMBER_SOURCES, Encoded, ValueRule
from recordkit.limits import MAX_RECORD_BYTES
from recordkit.tensor.types import FieldType
from recordkit.tensor.values.exact import (
    EXACT_FLOAT,
    Misfit,
    converted,
    does_not_fit,
    is_utf8,
    json_text,
    time_from_text,
    utf8,
)
from recordkit.tensor.values.plain import TOO_LARGE, as_time, plain
from recordkit.tensor.values.tree import TIME_UNITS, TypeNode, common_kinds, dotted, unwrapped

ENTRY_BYTES = 9
"""About what a null or an empty list takes: an offset and a code."""
_TICKS = {f"datetime64[{unit}]": int(np.timedelta64(1, unit) // np.timedelta64(1, "ns")) for unit in TIME_UNITS}


def plan_of(node: TypeNode, code: int = 0, depth: int = 0) -> ValueRule:
    """What the builder may take without the tree's having anything to learn from it."""
    levels, shape, inner = unwrapped(node)
    if levels:
        return ValueRule("list", code, item=plan_of(node.item, 1, depth + 1))
    if inner.kind == "object":
        members = {key: plan_of(each, code + 1, depth + 1) for key, each in inner.members.items()}
        return ValueRule("object", code, members)
    if inner.kind in ("null", "skipped"):
        return ValueRule(inner.kind, code)
    type = FieldType.of(inner.kind)
    if type.is_blob:
        return ValueRule(inner.kind, code, as_json=lambda value: json_text(plain(value, None, depth)))
    sources = _sources(inner.kind, inner.is_declared) if inner.seen else ()
    low, high = _whole_range(inner, type.dtype)
    tick = _TICKS.get(inner.kind, 0) if inner.seen else 0
    return ValueRule("number", code, {}, None, type.dtype, shape, sources, low, high, inner.is_declared, tick)


@functools.cache
def _sources(kind: str, is_declared: bool) -> tuple[str, ...]:
    if kind not in NUMBER_SOURCES:
        return ()
    if is_declared:
        return tuple(source for source in NUMBER_SOURCES if common_kinds(kind, source))
    return tuple(source for source in NUMBER_SOURCES if common_kinds(kind, source)[:1] == (kind,))


def _whole_range(node: TypeNode, dtype: np.dtype) -> tuple[int, int]:
    """The whole numbers that fit, and would not be the first obstacle to some growth."""
    if dtype.kind not in "iu":
        return -EXACT_FLOAT, EXACT_FLOAT
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    if not node.is_declared:
        if "uint64" not in node.obstacles:
            low = 0
        if "int64" not in node.obstacles:
            high = min(high, (1 << 63) - 1)
        if "float64" not in node.obstacles:
            low, high = max(low, -EXACT_FLOAT), min(high, EXACT_FLOAT)
    return low, high


class Encoding:
    """One plain record in the form that a builder is sure to take, or a BadValueError."""

    def __init__(self, tree: TypeNode, record: dict[str, Any]) -> None:
        self.content_bytes = self._absent_bytes = 0
        self.record = self._value(tree, record, None)

    def _value(self, node: TypeNode, value: Any, name: str | None) -> Any:
        levels, shape, inner = unwrapped(node)
        try:
            self._count(ENTRY_BYTES)
            if inner.kind == "skipped":
                return None
            if levels:
                return None if value is None else self._list(node, value, name)
            if inner.kind == "object" and value is not None:
                if type(value) is not dict or not value.keys() <= inner.members.keys():
                    raise does_not_fit(value, "object")
                self._absent_bytes += ENTRY_BYTES * (len(inner.members) - len(value))
                return {key: self._value(inner.members[key], each, dotted(name, key)) for key, each in value.items()}
            type_ = FieldType.of(inner.kind, 0, shape)
            self._count(type_.row_bytes)
            if value is None:
                return None
            if type_.is_number:
                return Encoded(_rows([value], type_, inner.is_declared))
            blob = _blob(value, type_)
            self._count(len(blob))
            return Encoded(blob)
        except Misfit as misfit:
            raise BadValueError(name, 0, misfit.problem) from None

    def _list(self, node: TypeNode, items: Any, name: str | None) -> Any:
        levels, shape, inner = unwrapped(node)
        row = FieldType.of(inner.kind, 0, shape)
        if not isinstance(items, list | np.ndarray):
            raise does_not_fit(items, row.with_levels(levels))
        if levels == 1 and row.is_number and row.row_bytes and len(items) and not _has_none(items):
            self._count(len(items) * row.row_bytes)
            return Encoded(_rows(items, row, inner.is_declared))
        self._count(len(items))  # before they are walked, as an array with no elements may have countless rows
        return [self._value(node.item, item, name) for item in items]

    def _count(self, nbytes: int) -> None:
        self.content_bytes += nbytes
        if self.content_bytes + self._absent_bytes > MAX_RECORD_BYTES:
            raise Misfit(TOO_LARGE)


def _has_none(items: list[Any] | np.ndarray) -> bool:
    return isinstance(items, list) and type(None) in set(map(type, items))


def _blob(value: Any, type: FieldType) -> bytes:
    if type.element == "json":
        return json_text(value)
    if isinstance(value, str) and type.is_blob:
        return utf8(value)
    if isinstance(value, bytes) and (type.element == "bytes" or (type.element == "string" and is_utf8(value))):
        return value
    raise does_not_fit(value, type)


def _rows(rows: list[Any] | np.ndarray, row: FieldType, rounds: bool) -> bytes:
    values: Any = rows
    for dimension, size in enumerate(row.shape):
        if isinstance(values, np.ndarray) and values.shape[1:] == row.shape[dimension:]:
            values = values.reshape(-1)
            break
        for value in values:
            if not (isinstance(value, list | np.ndarray) and len(value) == size):
                raise does_not_fit(value, f"the fixed shape {row}")
        values = values[0] if len(values) == 1 else [item for value in values for item in value]
    if isinstance(values, np.ndarray) and values.ndim == 1:
        return converted(values, row.dtype, rounds).tobytes()
    classes = set(map(type, values))
    if classes in ({float}, {bool}) or (classes == {int} and -(1 << 63) <= min(values) <= max(values) < 1 << 63):
        return converted(np.array(values), row.dtype, rounds).tobytes()
    return b"".join(_number(value, row, rounds).tobytes() for value in values)


def _number(value: Any, row: FieldType, rounds: bool) -> Any:
    if isinstance(value, str) and row.dtype.kind == "M":
        return time_from_text(value, row.dtype)
    if isinstance(value, datetime.date | datetime.timedelta):
        value = as_time(value)
    elif type(value) is int and not -(1 << 63) <= value < 1 << 64:
        if row.dtype.kind not in "fc" or value.bit_length() > 1023:
            raise does_not_fit(value, row.element)
        value = float(value)
    elif not isinstance(value, int | float | complex | np.generic):
        raise does_not_fit(value, row.element)
    return converted(np.array(value), row.dtype, rounds)
