"""The Batch: the one type that passes between conversion, formats, streams and ops."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, KeysView, Mapping, Sequence, ValuesView
from typing import Any, overload

import numpy as np

from recordkit.errors import UsageError
from recordkit.tensor.arithmetic import note_cut
from recordkit.tensor.dense import Tensor
from recordkit.tensor.lod import NULL, LoDTensor, assemble, checked_indices, concat_tensors, empty_tensor, nulls_of
from recordkit.tensor.nesting import nested_records
from recordkit.tensor.origin import Origin, part_of
from recordkit.tensor.schema import Field, Schema
from recordkit.tensor.types import FieldType


class Batch:
    """A LoDTensor per field. As with a data frame, `len` counts records and iteration goes over fields.

    A field may be given as a tensor, an array, a list of values, or a mapping of further fields:

    >>> batch = Batch({"tokens": LoDTensor([5, 6, 7], [[0, 1, 3]]), "meta": {"id": np.array([1, 2])}})
    >>> len(batch), list(batch), batch.tolist()[1]
    (2, ['tokens', 'meta.id'], {'tokens': [6, 7], 'meta': {'id': 2}})
    """

    __slots__ = ("_length", "_origin", "_tensors", "schema", "seed")

    schema: Schema
    seed: int | None
    """From a stream, a 32-bit number that is the same whenever this batch comes again, for augmentation.
    Slices and `take` keep it."""
    _length: int
    _origin: Origin  # set only on records that were read from files
    _tensors: dict[str, LoDTensor]

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self._fill(list(_columns(fields, {})))

    def _fill(self, columns: list[tuple[Field, LoDTensor]]) -> None:
        self.schema, self.seed = Schema(field for field, _ in columns), None
        self._tensors = {field.name: tensor for field, tensor in columns}
        self._length = len(columns[0][1]) if columns else 0
        _name_nulls(self._tensors)
        for field, tensor in columns:
            if len(tensor) != self._length:
                raise UsageError(
                    f"The field {field.name!r} has {len(tensor)} records, but {columns[0][0].name!r} has "
                    f"{self._length}. Give every field one entry per record."
                )

    def keys(self) -> KeysView[str]:
        return self._tensors.keys()

    def values(self) -> ValuesView[LoDTensor]:
        return self._tensors.values()

    def items(self) -> ItemsView[str, LoDTensor]:
        return self._tensors.items()

    def tolist(self) -> list[dict[str, Any]]:
        """The records as nested dicts of plain Python values."""
        for tensor in self.values():
            note_cut(tensor)
        return nested_records(columns_of(self), self._length)

    def take(self, indices: Sequence[int] | np.ndarray) -> Batch:
        """A copy of those records, in that order."""
        positions = checked_indices(indices, self._length)
        return self._part(positions, len(positions))

    @overload
    def __getitem__(self, key: str) -> LoDTensor: ...
    @overload
    def __getitem__(self, key: slice) -> Batch: ...
    def __getitem__(self, key: str | slice) -> LoDTensor | Batch:
        """A field by its name, or a slice of the records."""
        if isinstance(key, slice):
            return self._part(key, len(range(self._length)[key]))
        if not isinstance(key, str):
            raise UsageError(
                f"A batch is indexed by a field's name, not by {key!r:.80}. Use a slice, take() or tolist() for "
                "records, and give a DataLoader collate_fn=recordkit.torch.collate."
            )
        try:
            return self._tensors[key]
        except KeyError:
            pass
        return self._tensors[self.schema.field(key).name]  # raises, and suggests the nearest name

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return f"Batch({self._length} records, {dict(self.schema)})"

    def _part(self, rows: slice | np.ndarray, length: int) -> Batch:
        part = assemble_batch(self.schema, [tensor[rows] for tensor in self.values()], length)
        part.seed = self.seed
        if origin := origin_of(self):
            part._origin = part_of(origin, rows)
        return part


def origin_of(batch: Batch) -> Origin | None:
    return getattr(batch, "_origin", None)


def set_origin(batch: Batch, origin: Origin) -> Batch:
    """Note where the records are stored, on the batch and on its fields of bytes."""
    batch._origin = origin
    for name in batch.schema._bytes_fields:
        tensor = batch._tensors[name]
        tensor._field, tensor._origin = name, origin
    return batch


def assemble_batch(schema: Schema, tensors: Sequence[LoDTensor], length: int) -> Batch:
    """A Batch of tensors that are known to follow `schema`, in its order, so nothing is checked."""
    batch = Batch.__new__(Batch)
    batch.schema, batch._length, batch.seed = schema, length, None
    batch._tensors = dict(zip(schema, tensors))  # noqa: B905 - once per batch, and strict= doubles its cost
    for tensor in tensors:
        if tensor._nulls is not None:
            _name_nulls(batch._tensors)
            break
    return batch


def batch_with_types(fields: Mapping[str, Any], types: Mapping[str, FieldType]) -> Batch:
    """Like `Batch(fields)`, but lists of Python values go straight to their types, which may hold more than a guess."""
    batch = Batch.__new__(Batch)
    batch._fill(list(_columns(fields, types)))
    return batch


def empty_batch(schema: Schema) -> Batch:
    return assemble_batch(schema, [empty_tensor(field.type) for field in schema.fields], 0)


def concat_batches(batches: Sequence[Batch]) -> Batch:
    """One or more batches of one schema, end to end. A single batch is returned as it is."""
    if len(batches) == 1:
        return batches[0]
    schema = batches[0].schema
    tensors = [concat_tensors([batch[name] for batch in batches]) for name in schema]
    return assemble_batch(schema, tensors, sum(map(len, batches)))


def columns_of(batch: Batch) -> list[tuple[Field, LoDTensor]]:
    return list(zip(batch.schema.fields, batch.values(), strict=True))


def record_sizes(batch: Batch) -> np.ndarray:
    """The bytes that each record takes in memory, values and offsets together, and at least 1."""
    fixed = 0
    sizes = np.zeros(len(batch), np.int64)
    for field, tensor in columns_of(batch):
        if not tensor.lod:
            fixed += field.type.row_bytes
            continue
        fixed += 8
        bounds = tensor.lod[0]
        for offsets in tensor.lod[1:]:
            sizes += 8 * np.diff(bounds)
            bounds = offsets[bounds]
        sizes += field.type.row_bytes * np.diff(bounds)
    return sizes + max(fixed, 1)


def _name_nulls(tensors: Mapping[str, LoDTensor]) -> None:
    for name, tensor in tensors.items():
        if tensor._nulls is not None:
            tensor._field = name


def _columns(fields: Mapping[str, Any] | Batch, types: Mapping[str, FieldType]) -> Iterator[tuple[Field, LoDTensor]]:
    if isinstance(fields, Batch):
        yield from columns_of(fields)
        return
    if not isinstance(fields, Mapping):
        raise UsageError(f"A batch is a mapping from field names to columns, not a {type(fields).__name__}.")
    for key, column in fields.items():
        if not isinstance(key, str):
            raise UsageError(f"A field's name must be text, not {key!r}.")
        if isinstance(column, Mapping | Batch):
            inside = {name[len(key) + 1 :]: type for name, type in types.items() if name.startswith(f"{key}.")}
            for field, tensor in _columns(column, inside):
                yield Field((key, *field.path), field.type, (0, *field.lists)), _one_object_deeper(tensor)
        else:
            yield from _named(key, column, types)


def _one_object_deeper(tensor: LoDTensor) -> LoDTensor:
    codes, *inner = nulls_of(tensor)
    if codes is None:
        return tensor
    return assemble(
        tensor.data, tensor.lod, tensor.type, [codes + ((codes > 0) & (codes < NULL)), *inner], tensor.layout
    )


def _named(name: str, column: Any, types: Mapping[str, FieldType]) -> list[tuple[Field, LoDTensor]]:
    """The field that a column is, or the several that a column of objects is."""
    from recordkit.tensor.values.from_python import batch_from_records  # which builds Batches itself

    if not isinstance(column, list | tuple | LoDTensor):
        array = column if isinstance(column, np.ma.MaskedArray) else np.asarray(column)
        if array.ndim and (array.dtype.kind in "OSTU" or np.ma.is_masked(array)):
            column = list(array) if array.dtype.kind != "O" else array.tolist()
        elif array.ndim:
            column = LoDTensor(column if isinstance(column, Tensor | np.ndarray) else array)
    if isinstance(column, list | tuple) and column:
        return columns_of(batch_from_records([{name: value} for value in column], types))
    tensor = empty_tensor(FieldType("null")) if isinstance(column, list | tuple) else column
    if not (isinstance(tensor, LoDTensor) and tensor.data.ndim):
        raise UsageError(f"The field {name!r} is one value, not a column. Give it one entry per record.")
    return [(Field((name,), tensor.type), tensor)]
