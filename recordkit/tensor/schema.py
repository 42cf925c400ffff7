"""A dataset's fields: their names, their types, and where they sit in a nested record."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from recordkit.errors import RecordKitError, UnknownFieldError, UsageError, suggest
from recordkit.limits import MAX_FIELDS, MAX_NESTING
from recordkit.tensor.types import FieldType
from recordkit.tensor.wildcards import expanded

NOTES_KEY = "arrow_types"
"""Where a dataset's metadata keeps its `arrow_notes`. It stands here so that using it does not load pyarrow."""


class Field(NamedTuple):
    """One leaf of a record.

    `lists[i]` counts the lists between `path[i]` and `path[i + 1]`; they are the type's outermost levels.
    So `{"messages": [{"role": "user"}]}` has the path `("messages", "role")`, the type `string[*]` and
    `lists == (1,)`, while `{"messages": {"role": ["user"]}}` differs only in `lists == (0,)`.
    """

    path: tuple[str, ...]
    type: FieldType
    lists: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return ".".join(self.path)


class Schema(Mapping[str, FieldType]):
    """A read-only mapping from dotted field names to types.

    >>> Schema({"tokens": "int32[*]", "label": "int64"})["tokens"].levels
    1
    """

    def __init__(self, fields: Mapping[str, Any] | Iterable[Field] = ()) -> None:
        if isinstance(fields, Schema):
            fields = fields.fields
        elif isinstance(fields, Mapping):
            fields = [Field((name,), FieldType(type)) for name, type in fields.items()]
        self.fields: tuple[Field, ...] = tuple(fields)
        if len(self.fields) > MAX_FIELDS:
            raise RecordKitError(
                f"There are {len(self.fields):,} fields, beyond the limit of {MAX_FIELDS:,}. "
                "Keep them together in one field, as a list or as json."
            )
        self._by_name = {field.name: field for field in self.fields}
        if len(self._by_name) < len(self.fields):
            counts = Counter(field.name for field in self.fields)
            first = next(field for field in self.fields if counts[field.name] > 1)
            if first.path == self._by_name[first.name].path:
                raise RecordKitError(f"Two fields have the name {first.name!r}. Rename one of them.")
            raise RecordKitError(
                f"The keys {list(first.path)} and {list(self._by_name[first.name].path)} would both be the field "
                f"{first.name!r}. Rename one of them, or declare the outer key as json."
            )
        self._hash: int | None = None
        self._bytes_fields = [name for name, field in self._by_name.items() if field.type.element == "bytes"]

    def field(self, name: str) -> Field:
        """The field with its `path`: the keys that lead to it, which a dotted name alone does not tell."""
        try:
            return self._by_name[name]
        except KeyError:
            raise UnknownFieldError(f"There is no field {name!r}. {suggest(name, self)}") from None

    def select(self, columns: str | Iterable[str]) -> Schema:
        """The fields named, in that order. The name of an object selects all that it holds, and `*` is any text."""
        chosen: dict[str, Field] = {}
        for name in expanded_in(self, [columns] if isinstance(columns, str) else list(columns)):
            inside = [] if name in self else [field for field in self.fields if _lies_in(field, name)]
            chosen.update((field.name, field) for field in inside or [self.field(name)])
        if not chosen:
            raise UsageError("No columns are selected. Name at least one, or leave the option out to get all.")
        return Schema(chosen.values())

    def __getitem__(self, name: str) -> FieldType:
        return self.field(name).type

    def __contains__(self, name: object) -> bool:
        return name in self._by_name

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self.fields)

    def __eq__(self, other: object) -> bool:
        """Two schemas are equal in fields, order and nesting; a dict is compared by names and types."""
        return self.fields == other.fields if isinstance(other, Schema) else super().__eq__(other)

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(self.fields)
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema, (self.fields,)  # without the hash, which differs between processes

    def __repr__(self) -> str:
        return f"Schema({dict(self)})"


def names_in(schema: Schema) -> dict[str, None]:
    """Return the dotted names of all fields and of the objects around them, in order."""
    return {".".join(field.path[: keys + 1]): None for field in schema.fields for keys in range(len(field.path))}


def expanded_in(schema: Schema, columns: Sequence[str]) -> Sequence[str]:
    """Return the names with each pattern replaced by the fields and objects that it matches."""
    return expanded(columns, names_in(schema)) if any("*" in name for name in columns) else columns


def width_factor(fields: int) -> float:
    """Return how many times larger than usual a batch of that many fields should be.

    Each field of each batch has a fixed cost. If their size stayed the same, ten times the fields would make ten times
    as many of them, and cost a hundred times as much.

    >>> width_factor(3), width_factor(2048)
    (1, 8.0)
    """
    return min(max(1, fields / 256), 8)


def least_record_bytes(schema: Schema) -> int:
    """Return what a record takes in memory even if all its fields are null: its fixed rows and its offsets."""
    return sum(8 if type.depth else type.row_bytes for type in schema.values())


def field_to_json(field: Field) -> dict[str, Any]:
    """A field as files and manifests store it."""
    stored: dict[str, Any] = {"path": list(field.path), "type": str(field.type)}
    if any(field.lists):
        stored["lists"] = list(field.lists)
    return stored


def field_from_json(stored: Any) -> Field:
    """The reverse of `field_to_json`. Raises ValueError for anything that it cannot have written."""
    match stored:
        case {"path": [*path], "type": str(spelling)} if path and all(isinstance(key, str) for key in path):
            type, lists = FieldType(spelling), stored.get("lists", [0] * (len(path) - 1))
            if (
                isinstance(lists, list)
                and len(lists) == len(path) - 1 <= MAX_NESTING
                and all(isinstance(count, int) and count >= 0 for count in lists)
                and sum(lists) <= type.levels
            ):
                return Field(tuple(path), type, tuple(lists))
    raise ValueError(f"{stored!r:.200} does not describe a field")


def _lies_in(field: Field, name: str) -> bool:
    return any(".".join(field.path[:keys]) == name for keys in range(1, len(field.path)))
