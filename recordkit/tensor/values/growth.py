"""A schema that grows with the batches that it meets, so that writing takes one pass."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from recordkit.errors import BadValueError, Place, RecordKitError
from recordkit.limits import MAX_ABSENT_BYTES
from recordkit.tensor.batch import Batch, columns_of, empty_batch
from recordkit.tensor.lod import LoDTensor, record_of
from recordkit.tensor.schema import Field, Schema, least_record_bytes, width_factor
from recordkit.tensor.values.conform import (
    Route,
    checked_types,
    codes_at,
    conform,
    position_of,
    route_of,
    types_for,
    with_types,
)
from recordkit.tensor.values.tree import EMPTY, Sighting, TypeNode, merged, misfits, obstacle, schema_of
from recordkit.threads import computed_once


class GrowingSchema:
    """The narrowest schema that holds every batch so far exactly, with the declared `types`.

    >>> growing = GrowingSchema({"label": "uint8"})
    >>> _ = growing.admit(Batch({"x": [1, 2]}), str)
    >>> growing.admit(Batch({"x": [0.5], "late": ["a"]}), str).schema, growing.never_seen()
    (Schema({'x': 'float64', 'late': 'string'}), ['label'])
    """

    def __init__(self, types: Mapping[str, Any] | None = None) -> None:
        self._types = checked_types(types)
        self.tree, self._seen = EMPTY, Schema()
        self._settled: set[Field] = set()  # those whose type has nothing more to teach

    @property
    def schema(self) -> Schema:
        """The fields so far, and then the declared ones that have not come, which `conform` fills with nulls."""
        absent = [Field((name,), self._types[name]) for name in self.never_seen()]
        return Schema([*self._seen.fields, *absent]) if absent else self._seen

    def never_seen(self) -> list[str]:
        """The declared names that no batch has had. One that is close to a name in `schema` is likely a slip."""
        return [name for name in types_for(self._seen, self._types) if name not in self._seen]

    def admit(self, batch: Batch, place: Place) -> Batch:
        """Grow by `batch`, and return it with all the fields that have come so far.

        A BadValueError names both places of a conflict, and leaves the schema as it was.
        """
        try:
            types = types_for(batch.schema, self._types)
            batch = conform(batch, with_types(batch.schema, types), types)
            columns = [_SeenColumn(field, data, place, field.name in types) for field, data in columns_of(batch)]
            news = [column for column in columns if column.field not in self._settled or column.misfits]
            tree = merged(self.tree, _tree(news))
            seen = self._seen if tree is self.tree else _schema_at(tree, place(0))
            admitted = conform(batch, seen)
        except BadValueError as error:
            raise error.at(place) from None
        self.tree, self._seen = tree, seen
        self._settled.update(column.field for column in news if column.sighting(len(column.route)))
        return admitted

    def cuts(self, batch: Batch) -> list[int]:
        """Return where to cut a batch, so that the nulls of the fields it lacks take little memory in each part."""
        absent = least_record_bytes(self._seen) - least_record_bytes(batch.schema) if batch.schema != self._seen else 0
        step = int(MAX_ABSENT_BYTES * width_factor(len(self._seen))) // absent if absent > 0 else len(batch)
        return [*range(0, max(len(batch), 1), max(step, 1)), len(batch)]

    def merge(self, other: GrowingSchema) -> None:
        """Grow by all that `other` has met, as if it came after."""
        tree = merged(self.tree, other.tree)
        self.tree, self._seen = tree, schema_of(tree)


def unify(schemas: Sequence[Schema], names: Sequence[str]) -> Schema:
    """The schema that those of several files grow into. Whether each value widens exactly shows when it is read.

    >>> unify([Schema({"x": "int64"}), Schema({"x": "float64", "y": "bool"})], ["a.rio", "b.rio"])
    Schema({'x': 'float64', 'y': 'bool'})
    """
    first_with: dict[Schema, str] = {}
    for schema, name in zip(schemas, names, strict=True):
        first_with.setdefault(schema, name)
    if len(first_with) == 1:
        return schemas[0]
    tree = EMPTY
    for schema, name in first_with.items():
        tree = merged(tree, tree_of(schema, name))
    return schema_of(tree)


def tree_of(schema: Schema, place: str) -> TypeNode:
    """The tree of a schema whose values are not at hand."""
    columns = columns_of(empty_batch(schema))
    return _tree([_SeenColumn(field, tensor, str, False, Sighting(0, place)) for field, tensor in columns])


def _schema_at(tree: TypeNode, place: str) -> Schema:
    try:
        return schema_of(tree)
    except RecordKitError as error:
        raise RecordKitError(f"{place} or soon after: {error}") from None


class _SeenColumn:
    """A field of a batch, and where its values first show."""

    def __init__(
        self, field: Field, tensor: LoDTensor, place: Place, is_declared: bool, assumed: Sighting | None = None
    ) -> None:
        self.field = field
        self.misfits = misfits(tensor.data) if field.type.is_number and not is_declared else {}
        self._tensor, self._place, self._assumed = tensor, place, assumed

    @computed_once
    def route(self) -> Route:
        return route_of(self.field)

    def sighting(self, steps: int) -> Sighting | None:
        """The first record that is not null that far along the route."""
        if self._assumed:
            return self._assumed
        level, code = position_of(self.route[:steps])
        codes = codes_at(self._tensor, self.field, level)
        present = (codes == 0) | (codes > code)
        return self._at(level, int(present.argmax())) if present.any() else None

    def leaf(self) -> TypeNode:
        type, data = self.field.type, self._tensor.data
        obstacles = {
            kind: obstacle(data, index, self._at(type.levels, index // math.prod(type.shape)))
            for kind, index in self.misfits.items()
        }
        node = TypeNode(type.element, self.sighting(len(self.route)), obstacles=obstacles)
        for size in reversed(type.shape):
            node = TypeNode("list", node.seen, item=node, size=size)
        return node

    def _at(self, level: int, entry: int) -> Sighting:
        row = record_of(self._tensor, level, entry)
        return Sighting(row, self._place(row))


def _tree(columns: list[_SeenColumn], steps: int = 0) -> TypeNode:
    """The node that these columns share after that many steps of their routes."""
    if not columns:
        return EMPTY
    first = columns[0]
    if len(first.route) == steps:
        return first.leaf()
    seen = first.sighting(steps) if steps else EMPTY.seen
    if first.route[steps] is None:
        return TypeNode("list", seen, item=_tree(columns, steps + 1))
    members: dict[Any, list[_SeenColumn]] = {}
    for column in columns:
        members.setdefault(column.route[steps], []).append(column)
    return TypeNode("object", seen, {key: _tree(inside, steps + 1) for key, inside in members.items()})
