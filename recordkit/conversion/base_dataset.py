"""The dataset that an append adds to, and what it asks of the new records: their types, classes and tokenizers."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from recordkit.conversion.sources.base import batch_from_columns, warn
from recordkit.dataset.metadata import BY_FIELD, TOKENIZERS, CommonMetadata, Dispute, by_field
from recordkit.dataset.shards import Manifest
from recordkit.errors import BadValueError, Place, RecordKitError
from recordkit.tensor.batch import Batch, columns_of
from recordkit.tensor.lod import LoDTensor
from recordkit.tensor.nesting import Column
from recordkit.tensor.schema import NOTES_KEY, Field, Schema
from recordkit.tensor.types import FieldType
from recordkit.tensor.values.cast import cast
from recordkit.tensor.values.conform import types_for, with_types
from recordkit.tensor.values.growth import GrowingSchema, tree_of, unify


@dataclasses.dataclass(frozen=True)
class BaseDataset:
    """It pickles, for workers. The default one is empty and asks nothing, as suits a folder that is not there yet."""

    path: str = ""
    manifest: Manifest = dataclasses.field(default_factory=lambda: Manifest((), None, {}))
    schema: Schema = dataclasses.field(default_factory=Schema)
    """The records are read in this schema. The manifest has it too, but only if the shards are native."""

    def types_to_parse(self, kind: str) -> dict[str, FieldType]:
        """Return the types that a source of this kind must know beforehand, since it would infer others."""

        def is_needed(type: FieldType) -> bool:
            if self.manifest.schema is None and type.levels:  # An Example makes a list even of a single value.
                return False
            if kind in ("csv", "tsv"):
                return type.is_blob or type.element == "bool"
            return type.element == "json" or (kind == "json" and (type.element == "bytes" or type.dtype.kind in "mM"))

        return {name: type for name, type in self.schema.items() if is_needed(type)}

    def growing(self, declared: Mapping[str, FieldType], names: Collection[str]) -> GrowingSchema:
        """Return a schema that starts from the fields with these names, as if their records had just been read."""
        start = with_types(Schema(field for field in self.schema.fields if field.name in names), declared)
        if not start:
            return GrowingSchema(declared)
        growing = _FittingSchema(start, declared)
        if self.manifest.schema is not None:  # The other dialects are written in other types than they are read in.
            earlier = GrowingSchema()
            earlier.tree = tree_of(start, self.path)
            growing.merge(earlier)
        return growing

    def grown(self, added: Schema, declared: Mapping[str, FieldType]) -> Schema:
        """Return the schema of all the records, in which the old fields come first and keep their order."""
        if self.manifest.schema is None:
            return added
        start = with_types(self.schema, declared)
        places = {name: place for place, name in enumerate(start)}
        fields = unify([start, added], [self.path, "the new records"]).fields
        return Schema(sorted(fields, key=lambda field: places.get(field.name, len(places))))

    def check_metadata(self, metadata: Mapping[str, Any], name: str) -> list[Dispute]:
        """Raise if a label or a token id would mean two things, and return what else `metadata` disagrees about."""
        common = CommonMetadata()
        common.add(self.path, self.manifest.metadata)
        disputes = common.add(name, metadata)
        for dispute in disputes:
            if dispute.key in BY_FIELD:
                raise RecordKitError(
                    f"{dispute}, so one id would mean two tokens. Use the folder's tokenizer, or write another folder."
                )
            if dispute.is_of_classes and not _is_same_numbering(*dispute.values):
                raise RecordKitError(
                    f"{dispute}, so one label would mean two classes. Number the classes as the folder does, with "
                    "any new ones last, or write another folder."
                )
        return [dispute for dispute in disputes if not dispute.is_of_classes and dispute.key != NOTES_KEY]

    def merged_metadata(self, found: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the folder's metadata with the keys, fields and classes that are new. Only `given` replaces any."""
        merged = dict(self.manifest.metadata)
        for key, value in {**found, **given}.items():
            old = merged.setdefault(key, value)
            if key in (*BY_FIELD, NOTES_KEY) and isinstance(old, dict) and isinstance(value, dict):
                merged[key] = old | {field: each for field, each in value.items() if field not in old}
            elif key.endswith("class_names") and _is_same_numbering(old, value):
                merged[key] = max(old, value, key=len)
            elif key in given:
                merged[key] = value
        return merged

    def warn_of_slips(self, found: Collection[str], schema: Schema, declared: Collection[str]) -> None:
        """Warn of what is likely a flag that the folder was made with, and that this run was not given."""
        for name, model in by_field(self.manifest.metadata, TOKENIZERS).items():
            if name in self.schema and name not in found:
                source = name.removesuffix("_tokens")
                flag = "--chat" if f"{source}_mask" in self.schema else "--tokenize"
                warn(
                    f"{self.path} has the token ids {name!r}, but the new records have none, so theirs are null. "
                    f"To make them, give {flag} {source}={model}."
                )
        for name, type in self.schema.items():
            is_widened = type.element in ("float16", "float32") and schema.get(name, type).element == "float64"
            if is_widened and name not in declared:
                warn(
                    f"{self.path}: the field {name!r} grows from {type} to {schema[name]}, to keep the new values "
                    f"exactly. To round such values instead, give --type '{name}:{type}'."
                )


def _is_same_numbering(one: Any, other: Any) -> bool:
    """Tell whether one list of class names starts with the other."""
    return isinstance(one, list) and isinstance(other, list) and one[: len(other)] == other[: len(one)]


class _FittingSchema(GrowingSchema):
    """It gives a column the type that it has in `start` if that holds its values exactly, and grows only if not."""

    def __init__(self, start: Schema, declared: Mapping[str, FieldType]) -> None:
        super().__init__({name: type for name, type in start.items() if type.element == "json"} | dict(declared))
        declared = types_for(start, declared)
        self._wanted = {name: type for name, type in start.items() if name not in declared}

    def admit(self, batch: Batch, place: Place) -> Batch:
        try:
            columns = [self._fitted(field, tensor) for field, tensor in columns_of(batch)]
        except BadValueError as error:
            raise error.at(place) from None
        return super().admit(batch_from_columns(columns, len(batch)), place)

    def _fitted(self, field: Field, tensor: LoDTensor) -> Column:
        own, wanted = field.type, self._wanted.get(field.name, field.type)
        if own == wanted or own.levels + len(own.shape) != wanted.levels + len(wanted.shape):
            return field, tensor
        if own.element == "string" and (wanted.element == "bytes" or wanted.dtype.kind == "M"):
            return field._replace(type=wanted), cast(tensor, wanted, field.name)  # No type could hold both.
        for type in _number_types(own, wanted) if own.is_number and wanted.is_number else ():
            with contextlib.suppress(BadValueError):
                return field._replace(type=type), cast(tensor, type, field.name, rounds=False)
        return field, tensor


def _number_types(own: FieldType, wanted: FieldType) -> Iterator[FieldType]:
    """Yield the types to try, best first: with the wanted shape and element, and then with only one of the two."""
    # A shape is never rearranged, and floats widen an int64 even if they are whole, as they do in any conversion.
    forms = [own] if own.shape and own.shape != wanted.shape else [wanted, own]
    is_inferred = own.dtype.kind == "f" and wanted.element in ("int64", "uint64")
    for form in forms:
        for element in [own.element] if is_inferred else [wanted.element, own.element]:
            yield FieldType.of(element, form.levels, form.shape)
