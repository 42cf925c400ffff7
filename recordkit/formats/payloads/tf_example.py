"""TensorFlow's Example and SequenceExample. The second is the first with feature lists added."""

from __future__ import annotations

import math

import numpy as np

from recordkit.formats.payloads.base import Decoder, Encoder, exactly, refusal, refuse_nulls
from recordkit.formats.payloads.messages import (
    WIRES,
    bounds_of,
    check_field_count,
    delimited,
    kind_of,
    list_tensor,
    map_entry,
    name_of,
    packed,
    values_by_record,
)
from recordkit.kernels.protobuf import find_fields, map_entries
from recordkit.kernels.spans import Spans, joined
from recordkit.kernels.wire import DELIMITED
from recordkit.tensor.batch import Batch, columns_of
from recordkit.tensor.lod import LoDTensor
from recordkit.tensor.schema import Field, Schema
from recordkit.tensor.types import FieldType

_CONTEXT, _LISTS = 1, 2  # field numbers, and also how many levels their features have
_BYTES, _FLOAT, _INT = 1, 2, 3
_KINDS = {_BYTES: "bytes", _FLOAT: "float32", _INT: "int64"}
_LISTS_KEY = "feature_lists"  # holds a feature list whose name the context has too
_TARGET = "a TF Example"


class TFExamples(Decoder):
    description = "TF Examples"

    def __init__(self, with_lists: bool) -> None:
        self._groups = (_CONTEXT, _LISTS) if with_lists else (_CONTEXT,)
        self._kinds: dict[tuple[int, str], int | None] = {}
        self._schema = Schema()

    @property
    def schema(self) -> Schema:
        return self._schema

    def learn(self, records: Spans) -> int:
        news = {}
        for group in self._groups:
            for key, (_, values) in map_entries(records, (group, 1)).items():
                name = name_of(key)
                features = find_fields(values, (1,), DELIMITED)[1] if group == _LISTS else values
                if kind := kind_of(name, features, _KINDS, self._kinds.get((group, name))):
                    find_fields(features, (kind, 1), WIRES[_KINDS[kind]])  # raises if they are malformed
                if self._kinds.get((group, name), 0) != kind:
                    news[group, name] = kind
        if news:
            check_field_count(kinds := self._kinds | news)
            self._schema, self._kinds = _schema_of(kinds), kinds
            self.is_evident = any(name or kind for (_, name), kind in kinds.items())
        return len(records)

    def decode(self, records: Spans, fields: Schema) -> list[LoDTensor]:
        entries = {group: map_entries(records, (group, 1)) for group in {type.levels for type in fields.values()}}
        tensors = []
        for path, type, _ in fields.fields:
            features, present = values_by_record(entries[type.levels], path[-1], len(records))
            steps: list[np.ndarray] = []
            if type.levels == _LISTS:
                *steps, features = find_fields(features, (1,), DELIMITED)
            kind = self._kinds[type.levels, path[-1]] or 0
            tensors.append(list_tensor(features, (kind, 1), type.element, present, steps))
        return tensors


def _schema_of(kinds: dict[tuple[int, str], int | None]) -> Schema:
    fields = []
    for (group, name), kind in sorted(kinds.items(), key=lambda item: item[0][0]):
        type = FieldType.of(_KINDS[kind] if kind else "null", group)
        if group == _CONTEXT or (_CONTEXT, name) not in kinds:
            fields.append(Field((name,), type))
        elif any(
            (other, taken) in kinds for other in (_CONTEXT, _LISTS) for taken in (_LISTS_KEY, f"{_LISTS_KEY}.{name}")
        ):
            raise ValueError(f"{name!r} is both a context feature and a feature list")
        else:
            fields.append(Field((_LISTS_KEY, name), type, (0,)))
    return Schema(fields)


def _encode(batch: Batch, first_record: int) -> Spans:
    groups: dict[int, list[Spans]] = {_CONTEXT: [Spans.repeated(b"", len(batch))], _LISTS: []}
    for field, tensor in columns_of(batch):
        type, name = field.type, field.name
        if type == "null":
            continue
        if type.levels > 2 or type.element == "object" or type.dtype.kind not in "biuf":
            remedy = type.replace(type.element, "int64") if type.dtype.kind in "mM" else "json"
            raise refusal(field, 0, f"{_TARGET} cannot hold {type}", remedy)
        refuse_nulls(field, tensor, _TARGET, first_level=1, remedy="json")
        if type.levels == 2:
            steps, features = tensor.lod[0], _features(field, tensor, tensor.lod[1])
        elif type.levels and math.prod(type.shape) > 1:  # each row is a step, as the frames of a clip are
            steps, features = tensor.lod[0], _features(field, tensor, np.arange(len(tensor.data) + 1))
        else:
            groups[_CONTEXT].append(map_entry(1, name, _features(field, tensor, bounds_of(tensor, 0)), tensor))
            continue
        if field.path[0] == _LISTS_KEY and field.path[-1] in batch and len(field.path) == 2:
            name = field.path[-1]
        groups[_LISTS].append(map_entry(1, name, delimited(1, features).grouped(steps), tensor))
    return joined(*(delimited(group, *entries) for group, entries in groups.items() if entries))


def _features(field: Field, tensor: LoDTensor, offsets: np.ndarray) -> Spans:
    """A Feature for the values between each two offsets."""
    if field.type.is_placeholder:
        return Spans.repeated(b"", len(offsets) - 1)  # empty lists of no known type: a Feature of no kind
    if field.type.is_blob:
        return delimited(_BYTES, delimited(1, Spans.of_rows(tensor.data, tensor.lod[-1])).grouped(offsets))
    if field.type.dtype.kind == "f":
        return delimited(_FLOAT, packed(1, exactly(field, tensor, "float32", _TARGET, instead="float32"), offsets))
    return delimited(_INT, packed(1, exactly(field, tensor, "int64", _TARGET), offsets))


TF_EXAMPLE_ENCODER = Encoder(_encode, holds_nulls=True)
