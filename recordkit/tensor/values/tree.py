"""What is known of the records' type, as a tree, and how two such trees become one."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from recordkit.errors import BadValueError
from recordkit.tensor.schema import Field, Schema
from recordkit.tensor.types import BLOBS, PLACEHOLDERS, FieldType
from recordkit.tensor.values.exact import EXACT_FLOAT, Misfit, converted, shown

TIME_UNITS: tuple[Any, ...] = ("D", "h", "m", "s", "ms", "us", "ns")
_NOT_NUMBERS = (*BLOBS, *PLACEHOLDERS, "list", "skipped")
_NOUNS = {"object": "an object", "list": "a list", "string": "text", "bytes": "bytes", "bool": "true or false"}


class Sighting(NamedTuple):
    row: int
    place: str | None = None

    def __str__(self) -> str:
        return self.place or f"record {self.row}"


class TypeNode(NamedTuple):
    """The type of all the values at one position in the records. Nodes are never changed, so undoing is free."""

    kind: str
    """"object", "list", an element such as "int64", "null" if nothing is known, or "skipped" if it is not wanted."""
    seen: Sighting | None = None
    """The first value that made it this kind. Without one, it gives way to any other kind."""
    members: Mapping[str, TypeNode] = {}
    item: Any = None
    """The TypeNode of a list's items."""
    size: int | None = None
    """Of a list that is a fixed dimension."""
    obstacles: Mapping[str, tuple[str, Sighting]] = {}
    """For each kind that numbers might grow into, the first value that it could not hold."""
    is_declared: bool = False


EMPTY = TypeNode("object", Sighting(0))


def merged(old: TypeNode, new: TypeNode, name: str | None = None) -> TypeNode:
    """The narrowest type that holds the values of both exactly; `old` itself if that does. Else a BadValueError."""
    if new.kind == "null" or old is new:
        return old
    if old.kind == "null":
        return new
    if old.kind == new.kind == "object":
        return _merged_objects(old, new, name)
    if new.seen is None:
        return old
    if old.seen is None:
        return new
    if old.kind == new.kind == "list":
        item = merged(old.item, new.item, name)
        size = old.size if old.size == new.size else None
        return old if item is old.item and size == old.size else old._replace(item=item, size=size)
    return _merged_values(old, new, name)


def _merged_objects(old: TypeNode, new: TypeNode, name: str | None) -> TypeNode:
    changed = {}
    for key, member in new.members.items():
        known = old.members.get(key)
        if known is not None:
            member = merged(known, member, dotted(name, key))
        if member is not known:
            changed[key] = member
    if changed or (new.seen and not old.seen):
        return old._replace(members={**old.members, **changed}, seen=old.seen or new.seen)
    return old


def _merged_values(old: TypeNode, new: TypeNode, name: str | None) -> TypeNode:
    assert old.seen and new.seen
    obstacles, kinds = {**new.obstacles, **old.obstacles}, common_kinds(old.kind, new.kind)
    for kind in kinds:
        if kind not in obstacles:
            if kind == old.kind and len(obstacles) == len(old.obstacles):
                return old
            return TypeNode(kind, old.seen if kind == old.kind else new.seen, obstacles=obstacles)
    # What stands against the other side's kind says more than the kind of its own side does.
    (earlier, there), (later, here) = (
        next((node.obstacles[kind] for kind in kinds if kind in node.obstacles), (_noun(node.kind), seen))
        for node, seen in ((old, old.seen), (new, new.seen))
    )
    where = "in the same record" if here == there else f"at {there}"
    cause = "no type of number holds both exactly" if kinds else "a field has one type"
    problem = f"it has {later} here but {earlier} {where}, and {cause}. {json_remedy(name)}"
    raise BadValueError(name, here.row, problem, here.place)


def json_remedy(name: str | None) -> str:
    spelt = name if name and name.isprintable() else "NAME"
    return f"To keep any value, declare it with --type {spelt}:json, or types={{{spelt!r}: 'json'}}."


def dotted(name: str | None, key: str) -> str:
    return key if name is None else f"{name}.{key}"


def _noun(kind: str) -> str:
    return _NOUNS.get(kind) or (f"a number ({kind})" if kind[0] in "iufc" else f"a value of {kind}")


@functools.lru_cache(maxsize=1024)
def common_kinds(one: str, other: str) -> tuple[str, ...]:
    """The elements that may hold the values of both, best first. The order in which kinds meet does not matter.

    >>> common_kinds("int8", "uint8"), common_kinds("int8", "float16"), common_kinds("int8", "bool")
    (('int16',), ('float64',), ())
    """
    if one == other:
        return (one,)
    if one in _NOT_NUMBERS or other in _NOT_NUMBERS:
        return ()
    kinds = {np.dtype(one).kind, np.dtype(other).kind}
    if kinds == {"i", "u"} and "uint64" in (one, other):
        return ("uint64", "int64")
    if kinds <= set("iu") or kinds <= set("fc"):
        return (np.promote_types(one, other).name,)
    if kinds <= set("iufc"):
        return ("complex128" if "c" in kinds else "float64",)
    if kinds in ({"m"}, {"M"}):
        return tuple(kind for kind, coarser in ((one, other), (other, one)) if kind in _finer(coarser))
    return ()


def _finer(kind: str) -> list[str]:
    """The same kind of time in each finer unit that it may grow into."""
    family, _, unit = kind[:-1].partition("[")
    units = TIME_UNITS[TIME_UNITS.index(unit) + 1 :] if unit in TIME_UNITS else ()
    return [f"{family}[{finer}]" for finer in units]


def misfits(values: np.ndarray) -> dict[str, int]:
    """For each kind that these might grow into, the flat index of the first that it could not hold."""
    if values.dtype.kind in "mM":
        kinds = _finer(values.dtype.name)
    elif values.dtype.kind in "iu" and not 0 <= int(np.bitwise_or.reduce(values, None)) < EXACT_FLOAT:
        # The usual case ends above, after one pass. Here, two more rule out most of the costly ones.
        low, high = int(values.min()), int(values.max())
        kinds = ["uint64"] * (low < 0) + ["int64", "float64"] * (max(-low, high) > EXACT_FLOAT)
    else:
        return {}
    found = {}
    for kind in kinds:
        try:
            converted(values, np.dtype(kind))
        except Misfit as misfit:
            found[kind] = misfit.index
    return {**found, "complex128": found["float64"]} if "float64" in found else found


def obstacle(values: np.ndarray, index: int, seen: Sighting) -> tuple[str, Sighting]:
    return shown(values.flat[index]), seen


def unwrapped(node: TypeNode) -> tuple[int, tuple[int, ...], TypeNode]:
    """The ragged levels that start at a node, the fixed shape after them, and what lies within."""
    sizes = []
    while node.kind == "list":
        sizes.append(node.size)
        node = node.item
    shape: tuple[int, ...] = ()
    while sizes and node.kind not in _NOT_NUMBERS and (size := sizes[-1]) is not None:
        shape = (size, *shape)
        sizes.pop()
    return len(sizes), shape, node


def schema_of(tree: TypeNode) -> Schema:
    return Schema(_fields(tree, (), ()))


def _fields(parent: TypeNode, path: tuple[str, ...], lists: tuple[int, ...]) -> Iterator[Field]:
    for key, member in parent.members.items():
        levels, shape, node = unwrapped(member)
        if node.members:
            yield from _fields(node, (*path, key), (*lists, levels))
        else:
            element = "null" if node.kind == "skipped" else node.kind
            yield Field((*path, key), FieldType.of(element, sum(lists) + levels, shape), lists)
