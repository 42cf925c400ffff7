"""Arrow columns as LoDTensors."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from recordkit.errors import BadValueError
from recordkit.limits import MAX_NESTING, MAX_RECORD_BYTES
from recordkit.tensor.arrow.nesting import is_encoded, is_view, types_in
from recordkit.tensor.arrow.selection import check_types, refusal
from recordkit.tensor.batch import Batch, assemble_batch
from recordkit.tensor.lod import NULL, assemble
from recordkit.tensor.nesting import Column
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.schema import Field, Schema
from recordkit.tensor.types import FieldType


def batch_from_arrow(table: pa.Table | pa.RecordBatch) -> Batch:
    """The same records. The batch may share the table's memory, read-only.

    >>> batch_from_arrow(pa.table({"chat": [[{"role": "user"}, None], None]})).tolist()
    [{'chat': [{'role': 'user'}, None]}, {'chat': None}]
    """
    check_types(table.schema)
    columns: list[Column] = []
    for name, column in zip(table.schema.names, table.columns, strict=True):
        try:
            columns += _leaves(_in_one_piece(column), _Outer((name,)))
        except pa.ArrowNotImplementedError:
            raise refusal(name, f"pyarrow {pa.__version__} cannot decode the Arrow type {column.type}.") from None
    return assemble_batch(Schema(field for field, _ in columns), [tensor for _, tensor in columns], table.num_rows)


def arrow_notes(schema: pa.Schema) -> dict[str, str]:
    """By dotted name, the types that a Batch does not remember, for `arrow_from_batch` to restore.

    >>> arrow_notes(pa.schema({"id": pa.int64(), "at": pa.list_(pa.timestamp("ms", "Asia/Tokyo"))}))
    {'at': 'timestamp[ms, tz=Asia/Tokyo]'}
    """
    found = (each for field in schema for each in types_in(field.name, field.type))
    return {name: "map" if types.is_map(type) else str(type) for name, type in found if _needs_note(type)}


def _needs_note(type: Any) -> bool:
    is_time = types.is_time(type) or types.is_date64(type) or (types.is_timestamp(type) and bool(type.tz))
    return is_time or types.is_map(type) or types.is_decimal(type)


def _in_one_piece(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not len(column):  # Arrow can make an empty array of any type in this way alone.
        return pa.nulls(0, column.type)
    if isinstance(column, pa.Array):
        return column
    # Arrow cannot always join arrays that have different dictionaries.
    chunks = [_decoded(chunk) for chunk in column.chunks] if is_encoded(column.type) else column.chunks
    return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)


class _Outer(NamedTuple):
    """All that lies around an array, down from the record."""

    path: tuple[str, ...]
    lists: tuple[int, ...] = ()
    lod: tuple[np.ndarray, ...] = ()
    nulls: tuple[np.ndarray | None, ...] = ()
    codes: np.ndarray | None = None
    """The null codes of the array's own level so far."""
    objects: int = 0
    """How many objects enclose the array on its own level."""

    def codes_with(self, array: pa.Array, code: int) -> np.ndarray | None:
        if not array.null_count:
            return self.codes
        own = _numpy(array.is_null()).view(np.uint8) * np.uint8(code)
        return own if self.codes is None else np.where(self.codes, self.codes, own)

    def column(self, array: pa.Array, element: str, data: np.ndarray, *blob_offsets: np.ndarray) -> Column:
        type = FieldType.of(element, len(self.lod), data.shape[1:])
        nulls = [*self.nulls, self.codes_with(array, NULL)]
        has_nulls = any(codes is not None for codes in nulls)
        tensor = assemble(data, [*self.lod, *blob_offsets], type, nulls if has_nulls else None)
        return Field(self.path, type, self.lists), tensor

    def refusal(self, problem: str) -> BadValueError:
        return refusal(".".join(self.path), problem)


def _leaves(array: pa.Array, outer: _Outer) -> Iterator[Column]:
    if len(outer.path) + len(outer.lod) > MAX_NESTING:
        raise outer.refusal(f"it is nested beyond the limit of {MAX_NESTING} levels.")
    type = array.type
    if isinstance(type, pa.BaseExtensionType):
        yield from _extension(array, outer)
    elif is_encoded(type):
        yield from _leaves(_decoded(array), outer)
    elif types.is_struct(type) and type.num_fields:
        inside = outer._replace(
            lists=(*outer.lists, len(outer.lod) - sum(outer.lists)),
            codes=outer.codes_with(array, outer.objects + 1),
            objects=outer.objects + 1,
        )
        for member, values in zip(type, array.flatten(), strict=True):  # which are null wherever the struct is
            yield from _leaves(values, inside._replace(path=(*outer.path, member.name)))
    elif types.is_struct(type) or types.is_null(type):
        yield outer.column(array, "null" if types.is_null(type) else "object", np.zeros(len(array), np.bool_))
    elif types.is_map(type):
        entries = array.values.type
        as_list = pa.Array.from_buffers(
            pa.list_(entries), len(array), array.buffers()[:2], offset=array.offset, children=[array.values]
        )
        yield from _leaves(as_list, outer)
    elif (data := _fixed_shape(array)) is not None:
        yield outer.column(array, data.dtype.name, data)
    elif hasattr(type, "value_type"):
        lengths = _numpy(array.value_lengths().fill_null(0))
        if lengths.max(initial=0) > MAX_RECORD_BYTES:  # which takes no room in Arrow if they are nulls or runs
            raise outer.refusal(f"a list is beyond the limit of {MAX_RECORD_BYTES >> 20} MiB for a record.")
        lod = (*outer.lod, offsets_from_lengths(lengths))
        nulls = (*outer.nulls, outer.codes_with(array, NULL))
        yield from _leaves(array.flatten(), _Outer(outer.path, outer.lists, lod, nulls))
    elif types.is_decimal(type) or str(type) in ("string", "large_string", "string_view"):
        yield _blobs(array.cast(pa.large_string()), "string", outer)
    elif types.is_fixed_size_binary(type) or str(type) in ("binary", "large_binary", "binary_view"):
        yield _blobs(array.cast(pa.large_binary()), "bytes", outer)
    else:
        raise outer.refusal(f"the Arrow type {type} has no counterpart here.")


def _decoded(array: pa.DictionaryArray | pa.RunEndEncodedArray) -> pa.Array:
    if types.is_dictionary(array.type):
        return _taken(array.dictionary, array.indices)
    runs = np.searchsorted(_numpy(array.run_ends), np.arange(array.offset, array.offset + len(array)), "right")
    # The runs of a null struct's member get a validity bitmap from `flatten`, although the type has none of its own.
    return _taken(array.values, pa.array(runs, mask=_hidden(array)))


def _hidden(array: pa.Array) -> np.ndarray | None:
    if (bitmap := array.buffers()[0]) is None:
        return None
    return ~_numpy(pa.Array.from_buffers(pa.bool_(), len(array), [None, bitmap], offset=array.offset))


def _taken(values: pa.Array, indices: pa.Array) -> pa.Array:
    if not is_view(values.type):
        return values.take(indices)
    # Arrow cannot take from views, in which polars keeps its categories. Each is 16 bytes that point into `data`.
    validity, views, *data = values.buffers()
    taken = pa.Array.from_buffers(pa.binary(16), len(values), [validity, views], offset=values.offset).take(indices)
    return pa.Array.from_buffers(values.type, len(taken), [*taken.buffers(), *data])


def _extension(array: pa.ExtensionArray, outer: _Outer) -> Iterator[Column]:
    type: Any = array.type
    if type.extension_name == "arrow.json":
        yield _blobs(array.storage.cast(pa.large_string()), "json", outer)
    elif type.extension_name == "arrow.fixed_shape_tensor" and (data := _fixed_shape(array.storage)) is not None:
        axes = [0, *(axis + 1 for axis in type.permutation or range(len(type.shape)))]
        data = np.ascontiguousarray(data.reshape(len(array), *type.shape).transpose(axes))
        yield outer.column(array, data.dtype.name, data)
    else:
        yield from _leaves(array.storage, outer)


def _fixed_shape(array: pa.Array) -> np.ndarray | None:
    """Numbers, or fixed-size lists of them, with zeros for a null. None for all else, and if a list holds a null."""
    values, shape = array, []
    while types.is_fixed_size_list(values.type):
        shape.append(values.type.list_size)
        values = values.flatten()
        if values.null_count:
            return None
    if (dtype := _dtype(values.type)) is None:
        return None
    if dtype.kind == "b":
        data = _numpy(values.fill_null(False))
    else:  # as plain bits, for which every Arrow version can fill in nulls
        bits = values.view(getattr(pa, f"int{values.type.bit_width}")())
        data = _numpy(bits.fill_null(0))
        data = (data.astype(np.int64, copy=False) if dtype.kind in "mM" else data).view(dtype)
    if not (shape and array.null_count):
        return data.reshape(len(array), *shape)
    filled = np.zeros((len(array), math.prod(shape)), dtype)
    filled[_numpy(array.is_valid())] = data.reshape(len(array) - array.null_count, math.prod(shape))
    return filled.reshape(len(array), *shape)


def _dtype(type: Any) -> np.dtype | None:
    if types.is_boolean(type):
        return np.dtype(np.bool_)
    if types.is_integer(type):
        return np.dtype(str(type))
    if types.is_floating(type):
        return np.dtype(f"float{type.bit_width}")
    if types.is_date(type):
        return np.dtype("datetime64[D]" if types.is_date32(type) else "datetime64[ms]")
    if types.is_timestamp(type):
        return np.dtype(f"datetime64[{type.unit}]")
    if types.is_duration(type) or types.is_time(type):
        return np.dtype(f"timedelta64[{type.unit}]")
    return None


def _blobs(array: pa.Array, element: str, outer: _Outer) -> Column:
    """Of a large string or binary array."""
    present = array.drop_null() if array.null_count else array  # Arrow lets a null have bytes
    offsets, data = np.zeros(1, np.int64), np.zeros(0, np.uint8)
    if len(present):
        _, stored_offsets, stored_data = present.buffers()
        offsets = np.frombuffer(stored_offsets, np.int64, len(present) + 1, 8 * present.offset)
        data, offsets = np.frombuffer(stored_data or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]
    if array.null_count:
        offsets = offsets[offsets_from_lengths(_numpy(array.is_valid()))]
    return outer.column(array, element, data, offsets)


def _numpy(array: pa.Array) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False)
