"""TensorFlow's Example and SequenceExample. The second is the first with feature lists added."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from recordkit.formats.payloads.base import Decoder, Encoder, exactly, refusal, refuse_nulls
from recordkit.formats.payloads.messages import (
    WIRES,
    Entries,
    bounds_of,
    check_field_count,
    delimited,
    entry_of,
    kind_of,
    list_tensor,
    map_entry,
    name_of,
    packed,
    values_by_record,
)
from recordkit.kernels.gather import SparseBuffers
from recordkit.kernels.protobuf import find_fields, map_entries
from recordkit.kernels.spans import Spans, joined
from recordkit.kernels.wire import DELIMITED
from recordkit.tensor.batch import Batch, columns_of
from recordkit.tensor.lod import LoDTensor, nulls_of
from recordkit.tensor.schema import Field, Schema
from recordkit.tensor.types import FieldType

_CONTEXT, _LISTS = 1, 2  # field numbers, and also how many levels their features have
_BYTES, _FLOAT, _INT = 1, 2, 3
_KINDS = {_BYTES: "bytes", _FLOAT: "float32", _INT: "int64"}
_LISTS_KEY = "feature_lists"  # holds a feature list whose name the context has too
_RARE, _MANY_RARE = 16, 64  # A feature is rare if under one record in 16 has it, which matters if over 64 are.
_TARGET = "a TF Example"


class TFExamples(Decoder):
    description = "TF Examples"

    def __init__(self, with_lists: bool) -> None:
        self._groups = (_CONTEXT, _LISTS) if with_lists else (_CONTEXT,)
        self._kinds: dict[tuple[int, str], int | None] = {}
        self._schema = Schema()
        self._records, self._counts = 0, Counter[tuple[int, str]]()

    @property
    def schema(self) -> Schema:
        return self._schema

    def learn(self, records: Spans) -> int:
        news, counts = {}, {}
        for group in self._groups:
            for key, (rows, values) in map_entries(records, (group, 1)).items():
                name = name_of(key)
                counts[group, name] = len(rows)
                features = find_fields(values, (1,), DELIMITED)[1] if group == _LISTS else values
                if kind := kind_of(name, features, _KINDS, self._kinds.get((group, name))):
                    find_fields(features, (kind, 1), WIRES[_KINDS[kind]])  # raises if they are malformed
                if self._kinds.get((group, name), 0) != kind:
                    news[group, name] = kind
        if news:
            check_field_count(kinds := self._kinds | news)
            self._schema, self._kinds = _schema_of(kinds), kinds
            self.is_evident = any(name or kind for (_, name), kind in kinds.items())
        self._records += len(records)
        self._counts.update(counts)
        return len(records)

    @property
    def rare_fields(self) -> frozenset[Field]:
        fields = self._schema.fields
        rare = frozenset(
            each for each in fields if _RARE * self._counts[each.type.levels, each.path[-1]] < self._records
        )
        return rare if len(rare) > _MANY_RARE else frozenset()

    def decode(self, records: Spans, fields: Schema) -> list[LoDTensor]:
        entries = _entries(records, fields.fields)
        return [
            self._tensor(field, *values_by_record(entries[field.type.levels], field.path[-1], len(records)))
            for field in fields.fields
        ]

    def decode_rare(self, records: Spans, fields: Sequence[Field]) -> list[SparseBuffers]:
        entries, buffers = _entries(records, fields), []
        for field in fields:
            rows, features = entry_of(entries[field.type.levels], field.path[-1])
            and_none = Spans(features.data, np.append(features.starts, 0), np.append(features.stops, 0))
            tensor = self._tensor(field, and_none, np.arange(len(and_none)) < len(rows))
            buffers.append(SparseBuffers(tensor.lod, nulls_of(tensor), tensor.data, np.ascontiguousarray(rows)))
        return buffers

    def _tensor(self, field: Field, features: Spans, present: np.ndarray | None) -> LoDTensor:
        steps: list[np.ndarray] = []
        if field.type.levels == _LISTS:
            *steps, features = find_fields(features, (1,), DELIMITED)
        kind = self._kinds[field.type.levels, field.path[-1]] or 0
        return list_tensor(features, (kind, 1), field.type.element, present, steps)


def _entries(records: Spans, fields: Sequence[Field]) -> dict[int, Entries]:
    return {group: map_entries(records, (group, 1)) for group in {field.type.levels for field in fields}}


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
            groups[_CONTEXT].append(map_entry(1, name, _features(field, tensor, bounds_of(tensor)), tensor))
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
