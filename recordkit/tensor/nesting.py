"""Dotted fields put back into nested records."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from recordkit.tensor.lod import LoDTensor, nulls_of
from recordkit.tensor.schema import Field
from recordkit.tensor.to_python import group, leaf_values, with_nulls

Column = tuple[Field, LoDTensor]


def nested_records(columns: Sequence[Column], count: int, arrays: bool = False) -> list[dict[str, Any]]:
    """A dict for each of `count` records. With `arrays`, sequences of numbers stay NumPy arrays."""
    if count == 1 and all(len(field.path) == 1 for field, _ in columns):  # This is all that `dataset[i]` mostly needs.
        return [
            {
                field.path[0]: leaf_values(tensor.data, tensor.lod, field.type, nulls_of(tensor), arrays)[0]
                for field, tensor in columns
            }
        ]
    return _objects(columns, count, key=0, level=0, code=1, arrays=arrays)


def _objects(columns: Sequence[Column], count: int, key: int, level: int, code: int, arrays: bool) -> list[Any]:
    """The objects that hold `path[key]`, one per entry of `level`. A null member has `code` there."""
    members: dict[str, list[Column]] = {}
    for column in columns:
        members.setdefault(column[0].path[key], []).append(column)
    values = [_member(inside, count, key, level, code, arrays) for inside in members.values()]
    if not values:
        return [{} for _ in range(count)]
    return [dict(zip(members, row, strict=True)) for row in zip(*values, strict=True)]


def _member(columns: Sequence[Column], count: int, key: int, level: int, code: int, arrays: bool) -> list[Any]:
    field, tensor = columns[0]  # the fields of one object agree on the lists and nulls around it
    nulls = nulls_of(tensor)
    if key == len(field.path) - 1:
        return leaf_values(tensor.data, tensor.lod[level:], field.type, nulls[level:], arrays)
    inner = level + field.lists[key]
    if inner > level:
        count, code = int(tensor.lod[inner - 1][-1]), 1
    codes = nulls[inner]
    objects = _objects(columns, count, key + 1, inner, code + 1, arrays)
    values = with_nulls(objects, None if codes is None else codes == code)
    for outer in reversed(range(level, inner)):
        values = with_nulls(group(values, tensor.lod[outer]), nulls[outer])
    return values
