"""Python values as columns.

A kernel takes each record that fits the type known so far. Any other goes the general way, which grows the type or
words the error.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from recordkit.errors import BadValueError, Place, UsageError
from recordkit.kernels.columns import ColumnBuilder
from recordkit.limits import MAX_ABSENT_BYTES, MAX_FIELDS, MAX_LATE_KEYS, MAX_OWN_KEYS, MAX_RECORD_BYTES
from recordkit.tensor.batch import Batch, assemble_batch, concat_batches
from recordkit.tensor.lod import NULL, LoDTensor, assemble, empty_tensor, has_nulls, nulls_of
from recordkit.tensor.schema import least_record_bytes, width_factor
from recordkit.tensor.types import FieldType
from recordkit.tensor.values.conform import checked_types, conform
from recordkit.tensor.values.encoding import ENTRY_BYTES, Encoding, plan_of
from recordkit.tensor.values.exact import shown
from recordkit.tensor.values.inference import Inference, too_many_keys
from recordkit.tensor.values.plain import Wants, plain, wants_all
from recordkit.tensor.values.tree import EMPTY, Sighting, TypeNode, merged, schema_of, unwrapped

_QUIET_RECORDS = 8
"""Growth comes in bursts and a new plan costs a step per field, so that waits for this many records with no news."""
_MOST_LATE_SKIPPED = 256
"""A key that is not wanted gets a column of nulls, for the kernel's sake, until so many keys have come late."""
_UNLIMITED = 1 << 62


def tensor_from_values(values: Iterable[Any], type: FieldType | None = None) -> LoDTensor:
    """One entry per value.

    >>> tensor_from_values([[1, 2.5], None, []]).type
    'float64[*]'
    """
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise UsageError(f"A tensor is made from a list of values, not from {shown(values)}.")
    batch = batch_from_records(({"value": value} for value in values), {"value": type} if type else None)
    if not len(batch):
        return empty_tensor(type or FieldType("null"))
    if "value" not in batch:
        raise UsageError("Objects make a field per key, not one tensor. Put them in a Batch, or pass type='json'.")
    # The tensor may be put at any depth of a record, so its codes must not count what encloses it.
    tensor = batch["value"]
    nulls = [None if codes is None else codes * np.uint8(NULL) for codes in nulls_of(tensor)]
    return assemble(tensor.data, tensor.lod, tensor.type, nulls if has_nulls(tensor) else None)


def batch_from_records(records: Iterable[Mapping[str, Any]], types: Mapping[str, Any] | None = None) -> Batch:
    """The records with the fields that they show.

    >>> batch_from_records([{"chat": [{"role": "user"}]}, {"id": 7}], {"id": "uint8"})
    Batch(2 records, {'chat.role': 'string[*]', 'id': 'uint8'})
    """
    builder = RecordBuilder(types)
    for record in records:
        builder.append(record)
    return builder.take()


class RecordBuilder:
    """Collects records into batches. What it learns of their type lasts from batch to batch.

    `earlier` is the tree of records that came some other way. Those here must not conflict with it.
    `refuses_own_keys` stops early at records that each bring keys of their own, which would make a table of nulls.
    """

    def __init__(
        self,
        types: Mapping[str, Any] | None = None,
        wants: Wants = wants_all,
        earlier: TypeNode = EMPTY,
        refuses_own_keys: bool = False,
    ) -> None:
        self._types, self._wants, self.earlier = checked_types(types), wants, earlier
        self._tree, self._keys = EMPTY, _Keys(refuses_own_keys)
        self._schema = schema_of(self._tree)
        self.columns = ColumnBuilder(plan_of(self._tree))
        """Takes records by itself, but only while `is_settled`. Another of the same plan may replace an empty one."""
        self._parts: list[Batch] = []  # built to earlier plans
        self._waiting: list[dict[str, Any]] = []  # for the next plan
        self._quiet = self._taken = self._held_records = self._held_bytes = 0

    @property
    def is_settled(self) -> bool:
        return not self._waiting

    @property
    def nbytes(self) -> int:
        """About the size of the batch that `take` would give."""
        if not self._held_records:
            return self.columns.nbytes
        return self.columns.nbytes + self._held_bytes + ENTRY_BYTES * len(self._keys) * self._held_records

    def is_full(self, size: int) -> bool:
        """Tell whether the records make a batch of `size` bytes, or of as many more as their width calls for."""
        return self.nbytes >= size and self.nbytes >= size * width_factor(len(self._keys))

    def __len__(self) -> int:
        return len(self.columns) + self._held_records

    def append(self, record: Mapping[str, Any], place: Place | None = None) -> None:
        """Copy a record's values, or raise and keep nothing of it.

        A BadValueError's row, which is also what `place` is asked for, counts all the records ever appended.
        """
        if self._waiting or not self.columns.append(record, MAX_RECORD_BYTES):
            row = self._taken + len(self)
            seen = Sighting(row, place(row) if place else None)
            try:
                self._learn(record, seen)
            except BadValueError as error:
                raise BadValueError(error.field, row, error.problem, seen.place) from None

    def take(self) -> Batch:
        """The records since the last call."""
        return self._joined(self._take_parts())

    def take_batches(self) -> list[Batch]:
        """Work like `take`, but leave earlier records in their own schema if later fields would fill them with nulls
        out of all proportion."""
        *earlier, last = self._take_parts()
        widest = least_record_bytes(self._schema) if earlier else 0
        if sum(len(part) * (widest - least_record_bytes(part.schema)) for part in earlier) > MAX_ABSENT_BYTES:
            return [*earlier, last]
        return [self._joined([*earlier, last])]

    def _take_parts(self) -> list[Batch]:
        self._settle()
        parts = [*self._parts, self._built()]
        self._parts, self._held_records, self._held_bytes = [], 0, 0
        self._taken += sum(map(len, parts))
        return parts

    def _joined(self, parts: list[Batch]) -> Batch:
        return concat_batches([conform(part, self._schema) for part in parts])

    def _learn(self, record: Any, seen: Sighting) -> None:
        if not isinstance(record, Mapping):
            problem = f"a record is an object with named fields, not {shown(record)}. Put it in one, under any key."
            raise BadValueError(None, seen.row, problem)
        record = plain(record, wants=self._wants)
        own = Inference(self._types, self._wants, seen).node([record])
        if self._keys.late > _MOST_LATE_SKIPPED:
            own = _without_new_skipped(self._tree, own, [record])
        merged(self.earlier, own)
        tree = merged(self._tree, own)
        encoding = Encoding(tree, record)
        if tree is self._tree and self.is_settled:
            self._append_encoded(encoding)
            return
        self._keys.add(_new_paths(self._tree, own, ()), own, seen)
        self._quiet = self._quiet + 1 if tree is self._tree else 0
        self._tree = tree
        self._waiting.append(record)
        self._held_records += 1
        self._held_bytes += encoding.content_bytes
        if self._quiet >= _QUIET_RECORDS:
            self._settle()

    def _settle(self) -> None:
        if self.is_settled:
            return
        if len(self.columns):
            self._parts.append(self._built())
        self._schema, self.columns = schema_of(self._tree), ColumnBuilder(plan_of(self._tree))
        for record in self._waiting:
            if not self.columns.append(record, _UNLIMITED):
                self._append_encoded(Encoding(self._tree, record))
        self._waiting = []
        self._held_records = sum(map(len, self._parts))
        self._held_bytes = sum(tensor.data.nbytes for part in self._parts for tensor in part.values())

    def _append_encoded(self, encoding: Encoding) -> None:
        if not self.columns.append(encoding.record, _UNLIMITED):
            raise AssertionError(f"The plan for {self._schema} refused a record that was encoded for it.")

    def _built(self) -> Batch:
        length = len(self.columns)
        tensors = [
            assemble(data, lod, field.type, nulls)
            for field, (data, lod, nulls) in zip(self._schema.fields, self.columns.take(), strict=True)
        ]
        return assemble_batch(self._schema, tensors, length)


class _Keys:
    """Every key so far, held to the limits before any column is made for it."""

    def __init__(self, refuses_own_keys: bool) -> None:
        self._paths: dict[str, tuple[str, ...]] = {}
        self._refuses_own_keys = refuses_own_keys
        self._most_at_once = 0
        self._bringers = self._their_keys = 0  # So many records have brought new keys, and had so many in all.

    @property
    def late(self) -> int:
        return len(self._paths) - self._most_at_once

    def __len__(self) -> int:
        return len(self._paths)

    def add(self, paths: Iterable[tuple[str, ...]], record: TypeNode, seen: Sighting) -> None:
        new: dict[str, tuple[str, ...]] = {}
        for path in paths:
            name = ".".join(path)
            if other := self._paths.get(name) or new.get(name):
                problem = f"the keys {list(other)} and {list(path)} would both have this name. Rename one of them."
                raise BadValueError(name, seen.row, problem)
            new[name] = path
        total, most_at_once = len(self._paths) + len(new), max(self._most_at_once, len(new))
        if total > MAX_FIELDS or total - most_at_once > MAX_LATE_KEYS:
            limit = f"{MAX_FIELDS:,} fields" if total > MAX_FIELDS else f"{MAX_LATE_KEYS:,} fields that come bit by bit"
            raise too_many_keys(seen, ".".join(path[:-1]), limit)
        if new and self._refuses_own_keys:
            self._bringers += 1
            self._their_keys += sum(1 for _ in _new_paths(EMPTY, record, ()))
            is_nearly_empty = 50 * self._their_keys < self._bringers * total
            if self._bringers > MAX_OWN_KEYS and 4 * self._bringers > seen.row and is_nearly_empty:
                raise too_many_keys(seen, ".".join(path[:-1]), f"{MAX_OWN_KEYS:,} records with keys of their own")
        self._paths.update(new)
        self._most_at_once = most_at_once


def _new_paths(known: TypeNode, node: TypeNode, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    members = unwrapped(known)[2].members
    for key, member in unwrapped(node)[2].members.items():
        if key not in members:
            yield (*path, key)
        yield from _new_paths(members.get(key, EMPTY), member, (*path, key))


def _without_new_skipped(known: TypeNode, node: TypeNode, values: list[Any]) -> TypeNode:
    """Take the keys that are neither wanted nor known out of a node, and out of the plain values that it describes."""
    if node.kind == "list" and not node.is_declared:
        items = [item for value in values if isinstance(value, list) for item in value]
        return node._replace(item=_without_new_skipped(known.item or EMPTY, node.item, items))
    members, objects = {}, [value for value in values if type(value) is dict]
    for key, member in node.members.items():
        if member.kind == "skipped" and key not in known.members:
            for each in objects:
                each.pop(key, None)
        else:
            inside = [each[key] for each in objects if key in each]
            members[key] = _without_new_skipped(known.members.get(key, EMPTY), member, inside)
    return node._replace(members=members)
