"""What the protobuf payloads share: maps from names to lists of one kind of value."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from recordkit.formats.payloads.base import blob_tensor, record_nulls
from recordkit.kernels.protobuf import find_fields, from_varints, numbers_used, to_varints
from recordkit.kernels.spans import Spans, joined
from recordkit.kernels.wire import DELIMITED, FIXED32, FIXED64, TOO_MANY_NAMES, VARINT, to_varint
from recordkit.limits import MAX_FIELDS
from recordkit.tensor.lod import LoDTensor, assemble
from recordkit.tensor.types import FieldType

Entries = dict[bytes, tuple[np.ndarray, Spans]]
"""For each key of a map, the records that have it and its value in each."""

WIRES = {"bytes": DELIMITED, "float32": FIXED32, "float64": FIXED64, "int32": VARINT, "int64": VARINT, "uint64": VARINT}
_NO_BYTES = np.empty(0, np.uint8)


def name_of(key: bytes) -> str:
    try:
        return key.decode()
    except UnicodeDecodeError:
        raise ValueError(f"the name {key!r:.80} is not UTF-8") from None


def kind_of(name: str, values: Spans, kinds: dict[int, str], known: int | None) -> int | None:
    """The number of the one field among `kinds` that these values use, as those before them did if it is `known`."""
    used = sorted(kinds.keys() & {known, *numbers_used(values)})
    if len(used) > 1:
        raise ValueError(f"{name!r} holds {kinds[used[0]]} in one place and {kinds[used[1]]} in another")
    return used[0] if used else None


def check_field_count(names: Collection[object]) -> None:
    if len(names) > MAX_FIELDS:
        raise ValueError(TOO_MANY_NAMES)


def entry_of(entries: Entries, name: str) -> tuple[np.ndarray, Spans]:
    return entries.get(name.encode()) or (np.empty(0, np.int64), Spans.between(_NO_BYTES, np.zeros(1, np.int64)))


def values_by_record(entries: Entries, name: str, count: int) -> tuple[Spans, np.ndarray | None]:
    """The value of a key in each of `count` records, and which of them have it unless all do."""
    rows, values = entry_of(entries, name)
    if len(rows) == count:
        return values, None
    bounds, present = np.zeros((2, count), np.int64), np.zeros(count, bool)
    bounds[:, rows], present[rows] = (values.starts, values.stops), True
    return Spans(values.data, *bounds), present


def list_tensor(
    messages: Spans, path: tuple[int, ...], element: str, present: np.ndarray | None, lod: Sequence[np.ndarray] = ()
) -> LoDTensor:
    """The repeated field at `path` of each message, under the levels `lod`."""
    nulls = record_nulls(present, len(lod) + 1)
    if element == "null":
        empty = np.zeros(len(messages) + 1, np.int64)
        return assemble(np.empty(0, bool), [*lod, empty], FieldType.of(element, len(lod) + 1), nulls)
    offsets, runs = find_fields(messages, path, WIRES[element])
    if element == "bytes":
        return blob_tensor(runs, [*lod, offsets], present=present)
    if WIRES[element] == VARINT:
        bounds, data = from_varints(runs)
        data = data if np.can_cast(data.dtype, element) else data.astype(element)
    else:
        copied = joined(runs)
        data = copied.data.view(element)
        bounds = copied.offsets // data.itemsize
    return assemble(data, [*lod, bounds[offsets]], nulls=nulls)


def delimited(number: int, *parts: Spans | bytes) -> Spans:
    """A field of that number for each row of `parts`, which are joined as its value."""
    sizes = np.asarray(sum(part.sizes if isinstance(part, Spans) else len(part) for part in parts))
    return joined(to_varint(number << 3 | DELIMITED), to_varints(sizes, np.arange(len(sizes) + 1)), *parts)


def packed(number: int, data: np.ndarray, offsets: np.ndarray) -> Spans:
    """A repeated field for the rows of `data` between each two offsets. With no rows there is no field."""
    if data.dtype.kind == "f":
        runs = Spans.of_rows(data, offsets)
    else:
        flat = np.ascontiguousarray(data.reshape(-1).astype(np.int64, copy=False))
        runs = to_varints(flat, offsets * (len(flat) // max(len(data), 1)))
    return delimited(number, runs).only(runs.sizes > 0)


def map_entry(number: int, name: str, value: Spans, tensor: LoDTensor) -> Spans:
    """An entry of the map field `number` for each record in which the tensor is not null."""
    key = name.encode(errors="backslashreplace")
    return delimited(number, b"\x0a" + to_varint(len(key)) + key, delimited(2, value)).only(is_present(tensor))


def is_present(tensor: LoDTensor) -> np.ndarray:
    """Which records are not null."""
    valid = tensor.valid()
    return np.ones(len(tensor), bool) if valid is None else valid


def bounds_of(tensor: LoDTensor) -> np.ndarray:
    """The outermost offsets, or one entry to each record where the tensor has no lists."""
    return tensor.lod[0] if tensor.type.levels else np.arange(len(tensor) + 1)
