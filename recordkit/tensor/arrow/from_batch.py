"""LoDTensors as Arrow columns."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit.errors import BadValueError
from recordkit.tensor.batch import Batch, columns_of
from recordkit.tensor.lod import LoDTensor, entry_counts, nulls_of, record_of
from recordkit.tensor.nesting import Column
from recordkit.tensor.schema import Field

_ARROW_UNITS = ("s", "ms", "us", "ns")


def arrow_from_batch(batch: Batch, notes: Mapping[str, str] | None = None) -> pa.RecordBatch:
    """The same records, nested again, in types that depend on the schema alone and on `notes` from `arrow_notes`.

    >>> arrow_from_batch(Batch({"meta": {"id": np.array([7], np.int32)}})).schema
    meta: struct<id: int32>
      child 0, id: int32
    """
    if not batch.schema:
        return pa.record_batch({"rows": pa.nulls(len(batch))}).select([])
    return pa.record_batch(_members(columns_of(batch), 0, 0, 1, notes or {}))


def _members(columns: Sequence[Column], key: int, level: int, code: int, notes: Mapping[str, str]) -> dict[str, Any]:
    """An array for each `path[key]`, with an entry per entry of `level`. A null member has `code` there."""
    members: dict[str, list[Column]] = {}
    for column in columns:
        members.setdefault(column[0].path[key], []).append(column)
    return {name: _member(inside, key, level, code, notes) for name, inside in members.items()}


def _member(columns: Sequence[Column], key: int, level: int, code: int, notes: Mapping[str, str]) -> pa.Array:
    field, tensor = columns[0]  # the fields of one object agree on the lists and nulls around it
    nulls, note = nulls_of(tensor), notes.get(".".join(field.path[: key + 1]))
    if key == len(field.path) - 1:
        inner, array = field.type.levels, _restored(_leaf(field, tensor), note)
    else:
        inner = level + field.lists[key]
        code = 1 if inner > level else code
        members, codes = _members(columns, key + 1, inner, code + 1, notes), nulls[inner]
        mask = None if codes is None else pa.array((codes > 0) & (codes <= code))
        array = pa.StructArray.from_arrays(list(members.values()), list(members), mask=mask)
    for outer in reversed(range(level, inner)):
        is_map = note == "map" and outer == inner - 1 and _are_entries(array)
        type = pa.map_(array.type[0].type, array.type[1].type) if is_map else pa.list_(array.type)
        if is_map:
            array = pa.StructArray.from_arrays(array.flatten(), fields=[type.key_field, type.item_field])
        buffers = [_validity(nulls[outer]), _offsets(field, tensor, outer)]
        array = pa.Array.from_buffers(type, len(tensor.lod[outer]) - 1, buffers, children=[array])
    return array


def _leaf(field: Field, tensor: LoDTensor) -> pa.Array:
    type = field.type
    count, codes = entry_counts(tensor)[type.levels], nulls_of(tensor)[-1]
    if type.element == "null":
        return pa.nulls(count)
    if type.element == "object":
        return pa.Array.from_buffers(pa.struct([]), count, [_validity(codes)], children=[])
    if type.is_blob:
        return _blobs(field, tensor, count, codes)
    array = _numbers(field, tensor, None if type.shape else codes)
    for axis in reversed(range(len(type.shape))):
        length, validity = count * math.prod(type.shape[:axis]), None if axis else _validity(codes)
        array = pa.Array.from_buffers(pa.list_(array.type, type.shape[axis]), length, [validity], children=[array])
    return array


def _numbers(field: Field, tensor: LoDTensor, codes: np.ndarray | None) -> pa.Array:
    data, missing = np.ascontiguousarray(tensor.data).reshape(-1), None if codes is None else codes > 0
    if data.dtype.kind == "c":
        raise BadValueError(field.name, 0, "Arrow and Parquet have no complex numbers. Leave it out with --columns.")
    if data.dtype.kind not in "mM":
        return pa.array(data, mask=missing)
    unit, _ = np.datetime_data(data.dtype)
    is_date = data.dtype.kind == "M" and unit in "YMWD"
    if unit not in _ARROW_UNITS:
        unit = "D" if is_date else "ns" if unit.endswith("s") else "s"
    times = data.astype(f"{data.dtype.kind}8[{unit}]")
    ticks = times.view(np.int64).astype(np.int32 if is_date else np.int64)
    changed = (ticks.astype(times.dtype).astype(data.dtype) != data) & ~np.isnat(data)
    if changed.any():
        row = record_of(tensor, field.type.levels, int(changed.argmax()) // math.prod(field.type.shape))
        raise BadValueError(field.name, row, f"no Arrow type holds {data[changed][0]} exactly. Declare it as int64.")
    type = pa.date32() if is_date else pa.from_numpy_dtype(times.dtype)
    return pa.array(ticks, mask=np.isnat(data) if missing is None else missing | np.isnat(data)).view(type)


def _blobs(field: Field, tensor: LoDTensor, count: int, codes: np.ndarray | None) -> pa.Array:
    buffers = [_validity(codes), _offsets(field, tensor, field.type.levels), pa.py_buffer(tensor.data)]
    if field.type.element == "bytes":
        return pa.Array.from_buffers(pa.binary(), count, buffers)
    array = pa.Array.from_buffers(pa.string(), count, buffers)
    try:
        array.validate(full=True)
    except pa.ArrowInvalid:
        blobs = array.view(pa.binary()).fill_null(b"").to_pylist()
        entry = next(n for n, blob in enumerate(blobs) if blob.decode(errors="ignore").encode() != blob)
        problem = "Arrow and Parquet take only valid Unicode, which this text is not. Declare it as bytes."
        raise BadValueError(field.name, record_of(tensor, field.type.levels, entry), problem) from None
    if field.type.element == "json":
        return pa.ExtensionArray.from_storage(pa.json_(), array)
    return array


def _restored(array: pa.Array, note: str | None) -> pa.Array:
    """In the type that the note names, unless the field has since been declared as something else."""
    note = str(note)
    if (zone := re.fullmatch(r"timestamp\[\w+, tz=(.+)\]", note)) and pa.types.is_timestamp(array.type):
        return array.view(pa.timestamp(array.type.unit, zone[1]))
    if (decimal := re.fullmatch(r"decimal(\d+)\((\d+), (-?\d+)\)", note)) and array.type == pa.string():
        make = pa.decimal256 if decimal[1] == "256" else pa.decimal128
        return array.cast(make(int(decimal[2]), int(decimal[3])))
    if (time := re.fullmatch(r"time(32|64)\[([mun]?s)\]", note)) and array.type == pa.duration(time[2]):
        return array.view(pa.int64()).cast(f"int{time[1]}").view(pa.type_for_alias(note))
    if note == "date64[ms]" and array.type == pa.timestamp("ms"):
        return array.view(pa.date64())
    return array


def _are_entries(array: pa.Array) -> bool:
    """Whether the array still is what a map holds, after any selection of columns."""
    is_struct = pa.types.is_struct(array.type)
    return (
        is_struct and [member.name for member in array.type] == ["key", "value"] and not array.flatten()[0].null_count
    )


def _validity(codes: np.ndarray | None) -> pa.Buffer | None:
    return None if codes is None else pa.py_buffer(np.packbits(codes == 0, bitorder="little"))


def _offsets(field: Field, tensor: LoDTensor, level: int) -> pa.Buffer:
    offsets = tensor.lod[level]
    if offsets[-1] >= 1 << 31:
        raise BadValueError(field.name, 0, "one Arrow array cannot hold this much. Convert fewer records at a time.")
    return pa.py_buffer(offsets.astype(np.int32))
