"""SageMaker's Record: maps of features and labels, dense or sparse, and three optional strings."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from recordkit.formats.payloads.base import Decoder, Encoder, blob_tensor, exactly, refusal, refuse_nulls
from recordkit.formats.payloads.messages import (
    WIRES,
    bounds_of,
    check_field_count,
    delimited,
    is_present,
    kind_of,
    list_tensor,
    map_entry,
    name_of,
    packed,
    values_by_record,
)
from recordkit.kernels.protobuf import find_fields, map_entries, numbers_used
from recordkit.kernels.spans import Spans, joined
from recordkit.kernels.wire import DELIMITED, VARINT
from recordkit.tensor.batch import Batch, columns_of
from recordkit.tensor.lod import LoDTensor
from recordkit.tensor.nesting import Column
from recordkit.tensor.schema import Field, Schema
from recordkit.tensor.types import FieldType

_MAPS = {"features": 1, "label": 2}
_STRINGS = {"uid": 3, "metadata": 4, "configuration": 5}
_FLOAT32, _FLOAT64, _INT32, _BYTES = 2, 3, 7, 9
_KINDS = {_FLOAT32: "float32", _FLOAT64: "float64", _INT32: "int32", _BYTES: "bytes"}
_EXTRAS = {"_keys": (2, "uint64[*]"), "_shape": (3, "uint64[*]"), "_content_type": (2, "string")}
"""The fields that may stand beside a value, by the ending of their names: their number in its message, and type."""
_TARGET = "a SageMaker record"


class _Value(NamedTuple):
    kind: int | None = None
    extras: frozenset[str] = frozenset()


def is_sagemaker_record(record: Spans) -> bool:
    """Whether one record is a Record and nothing else, with at least one value and none of an unknown kind."""
    try:
        values = [value for number in _MAPS.values() for _, value in map_entries(record, (number,)).values()]
        SageMakerRecords().learn(record)
        are_known = all(numbers_used(value) & _KINDS.keys() for value in values)
        return bool(values) and are_known and numbers_used(record) <= {*_MAPS.values(), *_STRINGS.values()}
    except ValueError:
        return False


class SageMakerRecords(Decoder):
    description = "SageMaker records"

    def __init__(self) -> None:
        self._values: dict[tuple[str, str], _Value] = {}
        self._strings: set[str] = set()
        self._schema = Schema()

    @property
    def schema(self) -> Schema:
        return self._schema

    def learn(self, records: Spans) -> int:
        values = dict(self._values)
        for group, number in _MAPS.items():
            for key, (_, messages) in map_entries(records, (number,)).items():
                path = (group, name_of(key))
                values[path] = _learn_value(".".join(path), messages, values.get(path, _Value()))
        used = numbers_used(records)
        strings = {name for name, number in _STRINGS.items() if number in used}
        for name in strings:
            find_fields(records, (_STRINGS[name],), DELIMITED)  # raises if it is not a string
        if values != self._values or not strings <= self._strings:
            self._schema = _schema_of(values, self._strings | strings)
            self._values, self._strings = values, self._strings | strings
            self.is_evident = any(value.kind for value in values.values())
        return len(records)

    def decode(self, records: Spans, fields: Schema) -> list[LoDTensor]:
        groups = {field.path[0] for field in fields.fields}
        entries = {group: map_entries(records, (number,)) for group, number in _MAPS.items() if group in groups}
        tensors = []
        for path, type, _ in fields.fields:
            if len(path) == 1:
                tensors.append(_string_tensor(records, (_STRINGS[path[0]],)))
                continue
            group, name = path
            ending = "" if path in self._values else next(filter(name.endswith, _EXTRAS))
            name = name.removesuffix(ending)
            messages, present = values_by_record(entries[group], name, len(records))
            steps = (self._values[group, name].kind or 0, _EXTRAS[ending][0] if ending else 1)
            is_text = type.element == "string"
            tensors.append(
                _string_tensor(messages, steps) if is_text else list_tensor(messages, steps, type.element, present)
            )
        return tensors


def _learn_value(name: str, messages: Spans, known: _Value) -> _Value:
    if (kind := kind_of(name, messages, _KINDS, known.kind)) is None:
        return known

    def has(number: int, wire: int) -> np.ndarray:
        return np.diff(find_fields(messages, (kind, number), wire)[0]) > 0

    has_values = has(1, WIRES[_KINDS[kind]])
    if kind == _BYTES:
        found = {"_content_type": has(2, DELIMITED)}
    else:
        has_shape = has(3, VARINT)
        found = {"_keys": has(2, VARINT) | has_shape & ~has_values, "_shape": has_shape}  # all zero, but sparse
    return _Value(kind, known.extras | {ending for ending, where in found.items() if where.any()})


def _schema_of(values: dict[tuple[str, str], _Value], strings: set[str]) -> Schema:
    fields = []
    for (group, name), (kind, extras) in sorted(values.items(), key=lambda item: item[0][0]):
        fields.append(Field((group, name), FieldType.of(_KINDS[kind] if kind else "null", 1), (0,)))
        for ending in filter(extras.__contains__, _EXTRAS):
            if (group, name + ending) in values:
                raise ValueError(f"the name {name + ending!r} is taken, but {name!r} needs it")
            fields.append(Field((group, name + ending), FieldType(_EXTRAS[ending][1]), (0,)))
    fields += [Field((name,), FieldType("string")) for name in _STRINGS if name in strings]
    check_field_count(fields)
    return Schema(fields)


def _string_tensor(messages: Spans, path: tuple[int, ...]) -> LoDTensor:
    offsets, found = find_fields(messages, path, DELIMITED)
    present = np.diff(offsets) > 0
    bounds = np.zeros((2, len(messages)), np.int64)
    last = found[offsets[1:][present] - 1]
    bounds[:, present] = last.starts, last.stops
    return blob_tensor(Spans(messages.data, *bounds), element="string", present=None if present.all() else present)


def _encode(batch: Batch, first_record: int) -> Spans:
    strings: list[Spans] = []
    columns: dict[tuple[str, str], Column] = {}
    for field, tensor in columns_of(batch):
        if field.name in _STRINGS and field.type in ("string", "json"):
            strings.append(_string_field(_STRINGS[field.name], tensor))
        elif field.type != "null":
            group, dot, name = field.name.partition(".")
            path = (group, name if dot else "values") if group in _MAPS else ("features", field.name)
            if path in columns:
                raise refusal(field, 0, f"it and {columns[path][0].name!r} would both be {'.'.join(path)}")
            columns[path] = (field, tensor)
    entries = [Spans.repeated(b"", len(batch))]
    for (group, name), (field, tensor) in columns.items():
        if not any(_is_extra(columns, group, name.removesuffix(end), end) for end in _EXTRAS if name.endswith(end)):
            extras = {end: columns[group, name + end] for end in _EXTRAS if _is_extra(columns, group, name, end)}
            entries.append(map_entry(_MAPS[group], name, _value(field, tensor, extras), tensor))
    return joined(*entries, *strings)


def _is_extra(columns: dict[tuple[str, str], Column], group: str, name: str, ending: str) -> bool:
    """Whether the column `name + ending` belongs inside the value `name`."""
    if (group, name) not in columns or (group, name + ending) not in columns:
        return False
    value, extra = columns[group, name][0].type, columns[group, name + ending][0].type
    if ending == "_content_type":
        return value.is_blob and extra == "string"
    is_integers = extra.is_number and extra.dtype.kind in "iu" and extra.levels + len(extra.shape) == 1
    return value.is_number and not name.endswith(tuple(_EXTRAS)) and (is_integers or extra == "null[*]")


def _value(field: Field, tensor: LoDTensor, extras: dict[str, Column]) -> Spans:
    type, offsets = field.type, bounds_of(tensor)
    if type.levels > 1 or type.element == "object" or type.dtype.kind not in "biuf":
        raise refusal(field, 0, f"{_TARGET} cannot hold {type}", "json")
    refuse_nulls(field, tensor, _TARGET, first_level=1, remedy="json")
    for extra, values in extras.values():
        if (stray := is_present(values) & ~is_present(tensor)).any():
            raise refusal(extra, int(stray.argmax()), f"{_TARGET} cannot hold it where {field.name!r} is null")
    if type.is_placeholder:
        return Spans.repeated(b"", len(tensor))
    if type.is_blob:
        blobs = delimited(1, Spans.of_rows(tensor.data, tensor.lod[-1])).grouped(offsets)
        return delimited(_BYTES, blobs, *(_string_field(2, text) for _, text in extras.values()))
    kind = _INT32 if type.dtype.kind != "f" else _FLOAT64 if type.element == "float64" else _FLOAT32
    parts = [packed(1, exactly(field, tensor, _KINDS[kind], _TARGET, instead="float64"), offsets)]
    for ending, (extra, values) in extras.items():
        refuse_nulls(extra, values, _TARGET, first_level=1)
        numbers = packed(_EXTRAS[ending][0], exactly(extra, values, "uint64", _TARGET), bounds_of(values))
        parts.append(numbers.only(is_present(values)))
    if type.levels + len(type.shape) > 1 and not extras:
        shapes = np.tile(np.array(type.shape, np.int64), (len(tensor), 1))
        shapes = np.column_stack([np.diff(offsets), shapes]) if type.levels else shapes
        parts.append(packed(3, shapes, np.arange(len(tensor) + 1)))
    return delimited(kind, *parts)


def _string_field(number: int, tensor: LoDTensor) -> Spans:
    return delimited(number, Spans.of_rows(tensor.data, tensor.lod[0])).only(is_present(tensor))


SAGEMAKER_ENCODER = Encoder(_encode, holds_nulls=True)
