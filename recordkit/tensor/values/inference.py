"""The type of one record, as far as its own values and the user's declarations say."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from recordkit.errors import BadValueError, RecordKitError
from recordkit.limits import MAX_FIELDS
from recordkit.tensor.types import FieldType
from recordkit.tensor.values.conform import is_json
from recordkit.tensor.values.exact import EXACT_FLOAT, Misfit, shown
from recordkit.tensor.values.plain import Wants, as_time
from recordkit.tensor.values.tree import Sighting, TypeNode, dotted, json_remedy, merged, misfits, obstacle
from recordkit.tensor.wildcards import expanded_keys

OUTERMOST_REMEDY = "Put them inside one key, and declare that as json."
_KINDS = {float: "float64", complex: "complex128", bool: "bool", str: "string", bytes: "bytes"}


class Inference:
    def __init__(self, types: Mapping[str, FieldType], wants: Wants, seen: Sighting) -> None:
        self.types, self.wants, self.seen = types, wants, seen
        self._given, self._has_patterns = types, any("*" in name for name in types)
        self._keys = 0

    def node(self, values: list[Any], name: str | None = None, lists: int = 0) -> TypeNode:
        """The type of plain values that share a position, inside that many lists."""
        if name is not None and not self.wants(name):
            return TypeNode("skipped", self.seen)
        if name is not None and name in self.types:
            return self._declared(self.types[name], lists)
        try:
            nodes = list(self._nodes(values, name, lists))
        except Misfit as misfit:
            raise BadValueError(name, self.seen.row, misfit.problem) from None
        return functools.reduce(lambda old, new: merged(old, new, name), nodes, TypeNode("null"))

    def _declared(self, type: FieldType, lists: int) -> TypeNode:
        node = TypeNode(type.element, self.seen, is_declared=True)
        for size in reversed([None] * (type.levels - lists) + list(type.shape)):
            node = TypeNode("list", self.seen, item=node, size=size, is_declared=True)
        return node

    def _nodes(self, values: list[Any], name: str | None, lists: int) -> Iterator[TypeNode]:
        classes = dict.fromkeys(map(type, values))
        for cls in classes:
            alike: list[Any] = values if len(classes) == 1 else [value for value in values if type(value) is cls]
            if cls in _KINDS:
                yield TypeNode(_KINDS[cls], self.seen)
            elif cls is dict:
                yield self._object(alike, name, lists)
            elif cls is list:
                yield TypeNode("list", self.seen, item=self.node(list(chain.from_iterable(alike)), name, lists + 1))
            elif cls is int and 0 <= min(alike) <= max(alike) <= EXACT_FLOAT:
                yield TypeNode("int64", self.seen)
            elif cls is int:
                yield from map(self._numbers, _whole_numbers(alike, name))
            elif cls is np.ndarray:
                yield from map(self._array, alike)
            elif issubclass(cls, np.generic):
                yield from (self._numbers(np.asarray(value)) for value in alike)
            elif cls is not type(None):
                yield from (self._numbers(_time(value, name)) for value in alike)

    def _object(self, objects: list[dict[str, Any]], name: str | None, lists: int) -> TypeNode:
        columns: dict[str, list[Any]] = {}
        for each in objects:
            if self._keys + max(len(columns), len(each)) > MAX_FIELDS:  # early, as each key costs a step below
                raise too_many_keys(self.seen, name, f"{MAX_FIELDS:,} fields")
            for key, value in each.items():
                columns.setdefault(key, []).append(value)
        self._keys += len(columns)
        if self._has_patterns:
            self._match_patterns({dotted(name, key): column for key, column in columns.items()})
        members = {key: self.node(column, dotted(name, key), lists) for key, column in columns.items()}
        return TypeNode("object", self.seen, members)

    def _match_patterns(self, columns: Mapping[str, list[Any]]) -> None:
        fields = {name for name, values in columns.items() if is_json(name, self._given) or not _holds_objects(values)}
        self.types = {**self.types, **expanded_keys(self._given, fields)}

    def _array(self, array: np.ndarray) -> TypeNode:
        # An empty array's dtype is often an accident, as that of np.array([]) is.
        node = self._numbers(array) if array.size else TypeNode(array.dtype.name)
        for size in reversed(array.shape[1:]):
            node = TypeNode("list", self.seen if len(array) else None, item=node, size=size)
        return TypeNode("list", self.seen, item=node)

    def _numbers(self, values: np.ndarray) -> TypeNode:
        obstacles = {kind: obstacle(values, index, self.seen) for kind, index in misfits(values).items()}
        return TypeNode(values.dtype.name, self.seen, obstacles=obstacles)


class TooManyKeysError(RecordKitError):
    """This is no BadValueError, since leaving one record out would not help. Its `args` are cause and remedy."""

    def __str__(self) -> str:
        return " ".join(self.args)


def too_many_keys(seen: Sighting, outer: str | None, limit: str) -> TooManyKeysError:
    remedy = json_remedy(outer) if outer else OUTERMOST_REMEDY
    keys = f"the keys of {outer!r}" if outer else "the keys"
    return TooManyKeysError(f"{seen}: each key is a field, and {keys} go beyond the limit of {limit}.", remedy)


def _holds_objects(values: list[Any]) -> bool:
    return any(type(value) is dict or (type(value) is list and _holds_objects(value)) for value in values)


def _whole_numbers(values: list[int], name: str | None) -> Iterator[np.ndarray]:
    low, high = min(values), max(values)
    if low < -(1 << 63) or high >= 1 << 64:
        raise Misfit(f"{shown(max(low, high, key=abs))} does not fit in 64 bits. {json_remedy(name)}")
    if high < 1 << 63:
        yield np.array(values, np.int64)
    else:
        yield np.array([value for value in values if value >= 0], np.uint64)
        if low < 0:
            yield np.array([value for value in values if value < 0], np.int64)


def _time(value: Any, name: str | None) -> np.ndarray:
    if getattr(value, "tzinfo", None) is not None:
        raise Misfit(
            f"{value} has a time zone, which no type keeps. Write it as text, "
            f"or keep it in UTC with types={{{name!r}: 'datetime64[us]'}}."
        )
    return np.asarray(as_time(value))
