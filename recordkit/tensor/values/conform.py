"""A batch in the schema that its reader wants: selected, ordered, cast, and filled up with nulls."""

from __future__ import annotations

import functools
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from recordkit.errors import BadValueError, UsageError
from recordkit.tensor.batch import Batch, assemble_batch
from recordkit.tensor.lod import NULL, LoDTensor, assemble, entry_counts, nulls_of, record_of
from recordkit.tensor.nesting import nested_records
from recordkit.tensor.schema import Field, Schema, expanded_in
from recordkit.tensor.types import FieldType
from recordkit.tensor.values.cast import all_null, cast, json_tensor
from recordkit.tensor.values.exact import Misfit
from recordkit.tensor.wildcards import expanded_keys, matches

Route = tuple["str | None", ...]
"""The steps from a record down to a field's values: a key into an object, or None into a list."""


class _Makings(NamedTuple):
    """What a wanted field is made from, if it is not stored itself."""

    fields: list[Field]
    """All that it gathers as json, or the one that shares most of its route, or none."""
    steps: int
    """How much of its route they share."""


def checked_types(types: Mapping[str, Any] | None) -> dict[str, FieldType]:
    """A user's `types` option, parsed."""
    if types is not None and not (isinstance(types, Mapping) and all(isinstance(name, str) for name in types)):
        raise UsageError(f"types maps names to types, as in {{'tokens': 'int32[*]'}}; it cannot be {types!r:.80}.")
    return {name: FieldType(type) for name, type in (types or {}).items()}


def declare(schema: Schema, types: Mapping[str, Any]) -> Schema:
    """`schema` with the types that a user declared. An object may be declared json, and is then one field.

    >>> declare(Schema({"x": "int64", "y": "int64"}), {"y": "uint8"})
    Schema({'x': 'int64', 'y': 'uint8'})
    """
    types = types_for(schema, checked_types(types))
    declared = with_types(schema, types)
    for name, type in types.items():
        declared.field(name)  # raises, and suggests the nearest name
        if name not in schema and type.element != "json":
            raise UsageError(f"{name!r} is an object, so it cannot be {type}. Declare it as json, or name its fields.")
    return declared


def with_types(schema: Schema, types: Mapping[str, FieldType]) -> Schema:
    """Like `declare`, but passes over the names that `schema` lacks."""
    types = types_for(schema, types)
    return Schema(list(dict.fromkeys(_declared(field, types) for field in schema.fields))) if types else schema


def types_for(schema: Schema, types: Mapping[str, FieldType]) -> Mapping[str, FieldType]:
    """Return the types with each pattern replaced by the fields that it matches."""
    if not any("*" in name for name in types):
        return types

    def field_of(field: Field) -> str:
        objects = (".".join(field.path[:keys]) for keys in range(1, len(field.path)))
        return next((name for name in objects if is_json(name, types)), field.name)

    return expanded_keys(types, dict.fromkeys(map(field_of, schema.fields)))


def is_json(name: str, types: Mapping[str, FieldType]) -> bool:
    """Tell whether an object is declared json, and so is one field. No other type is meant for an object."""
    return any(type.element == "json" and matches(pattern, name) for pattern, type in types.items())


def _declared(field: Field, types: Mapping[str, FieldType]) -> Field:
    for keys in range(1, len(field.path) + 1):
        if (type := types.get(".".join(field.path[:keys]))) is not None:
            lists = field.lists[: keys - 1]
            return Field(field.path[:keys], type.with_levels(max(type.levels, sum(lists))), lists)
    return field


def selected_so_far(schema: Schema, columns: Sequence[str]) -> Schema:
    """Like `schema.select`, for a schema that may yet grow the columns that it lacks.

    For such a column it keeps the object around it, with no keys, since that says which lists and nulls are there:

    >>> selected_so_far(Schema([Field(("chat", "role"), FieldType("string[*]"), (1,))]), ["chat.text", "id"])
    Schema({'chat': 'object[*]'})
    """
    columns, enclosing = expanded_in(schema, columns), dict[str, Field]()
    for field in schema.fields:
        for keys in range(1, len(field.path)):
            type = FieldType.of("object", sum(field.lists[:keys]))
            enclosing[".".join(field.path[:keys])] = Field(field.path[:keys], type, field.lists[: keys - 1])
        if field.type.is_placeholder:
            enclosing[field.name] = field
    present = [name for name in columns if name in schema or name in enclosing]
    fields = list(schema.select(present).fields) if present else []
    for name in (name for name in columns if name not in present):
        outer = [each for prefix, each in enclosing.items() if name.startswith(f"{prefix}.")]
        fields += [max(outer, key=lambda each: len(each.path))] if outer else []
    inner_paths = {field.path[:keys] for field in fields for keys in range(1, len(field.path))}
    return Schema(field for field in dict.fromkeys(fields) if field.path not in inner_paths)


def needed_fields(stored: Schema, wanted: Schema) -> Schema:
    """The stored fields that `conform` needs to make up `wanted`, in their stored order."""
    if stored == wanted:
        return stored
    needed = {field for makings in _makings(stored, wanted) for field in makings.fields}
    return Schema(field for field in stored.fields if field in needed)


def conform(batch: Batch, schema: Schema, declared: Container[str] = ()) -> Batch:
    """`batch` in exactly `schema`, or a BadValueError. A field that it lacks is null.

    Narrow floats round, since only a user asks for those. So does float64 in the fields named as `declared`.

    >>> conform(Batch({"x": np.array([1, 2])}), Schema({"late": "string", "x": "float64"})).tolist()
    [{'late': None, 'x': 1.0}, {'late': None, 'x': 2.0}]
    """
    if batch.schema is schema or batch.schema == schema:
        return batch
    tensors = [
        _tensor(batch, field, makings, field.name in declared or field.type.element not in ("float64", "complex128"))
        for field, makings in zip(schema.fields, _makings(batch.schema, schema), strict=True)
    ]
    return assemble_batch(schema, tensors, len(batch))


def route_of(field: Field) -> Route:
    route: list[str | None] = []
    for key, lists in zip(field.path, (*field.lists, field.type.levels - sum(field.lists)), strict=True):
        route += [key, *[None] * lists]
    return tuple(route)


def position_of(route: Route) -> tuple[int, int]:
    """The level of what lies at the end of a route, and the code that says there that it is null."""
    level = route.count(None)
    return level, route[::-1].index(None) + 1 if level else len(route)


def codes_at(tensor: LoDTensor, field: Field, level: int) -> np.ndarray:
    """A level's null codes, each naming exactly what is null."""
    route = route_of(field)
    ends = [step for step, key in enumerate(route) if key is None] + [len(route)]
    codes = nulls_of(tensor)[level]
    if codes is None:
        is_null = field.type.element == "null" and level == field.type.levels
        codes = np.full(entry_counts(tensor)[level], NULL if is_null else 0, np.uint8)
    return np.minimum(codes, np.uint8(position_of(route[: ends[level]])[1]))


@functools.lru_cache(maxsize=32)
def _makings(stored: Schema, wanted: Schema) -> list[_Makings]:
    below: dict[Route, list[Field]] = {}
    for field in sorted(stored.fields, key=lambda field: field.name not in wanted):  # those are read anyway
        route = route_of(field)
        for steps in range(1, len(route) + 1):
            below.setdefault(route[:steps], []).append(field)
    makings = []
    for field in wanted.fields:
        route = route_of(field)
        steps = next((steps for steps in range(len(route), 0, -1) if route[:steps] in below), 0)
        fields = below.get(route[:steps], [])
        if steps == len(route) and field.type.element == "json":
            inside = set(fields)
            makings.append(
                _Makings([each for each in stored.fields if each in inside] if fields[1:] else fields, steps)
            )
        else:
            makings.append(_Makings(fields[:1], steps))
    return makings


def _tensor(batch: Batch, field: Field, makings: _Makings, rounds: bool) -> LoDTensor:
    if not makings.fields:
        absent = _absent(field.type, len(batch))
        return assemble(absent.data, list(absent.lod), field.type, list(nulls_of(absent)))
    source = makings.fields[0]
    tensor = batch[source.name]
    if source.path == field.path and source.lists == field.lists:
        return cast(tensor, field.type, field.name, rounds=rounds)
    route = route_of(field)
    level, code = position_of(route[: makings.steps])
    lod, nulls, codes = tensor.lod[:level], nulls_of(tensor)[:level], codes_at(tensor, source, level)
    codes[codes > code] = 0
    if makings.steps == len(route) and field.type.element == "json":
        try:
            return json_tensor(_values_at(batch, makings.fields, route), lod, [*nulls, codes])
        except Misfit as misfit:
            raise BadValueError(field.name, misfit.index, misfit.problem) from None
    own_step, step = (each[makings.steps : makings.steps + 1] for each in (route_of(source), route))
    is_object = own_step != (None,) and (own_step or source.type.element == "object")
    if is_object and not step and field.type.element == "object":
        return all_null(field.type, lod, nulls, codes)  # but for the objects, which have lost their keys
    if not (is_object and step and step != (None,)) and not codes.all():
        found = "an object" if is_object else "a list" if own_step else f"a value of {source.type.element}"
        problem = f"{found} is not what {field.type} needs here. Declare the outer key as json."
        raise BadValueError(field.name, record_of(tensor, level, int(codes.argmin())), problem)
    codes[codes == 0] = code + 1
    return all_null(field.type, lod, nulls, codes)


@functools.lru_cache(maxsize=8)
def _absent(type: FieldType, count: int) -> LoDTensor:
    """Return arrays for all the fields of a type that a batch lacks, since there may be thousands. None is written."""
    return all_null(type, [], [], np.ones(count, np.uint8))


def _values_at(batch: Batch, fields: list[Field], route: Route) -> list[Any]:
    values: list[Any] = nested_records([(field, batch[field.name]) for field in fields], len(batch))
    for key in route:
        if key is None:
            values = [item for items in values for item in items or ()]
        else:
            values = [value and value[key] for value in values]
    return values
