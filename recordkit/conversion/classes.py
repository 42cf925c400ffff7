"""Class numbers in place of names: by the sorted names that are found, or by a list that is given."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from recordkit.conversion.bad_rows import reject_row
from recordkit.conversion.sources.base import Reject, Rows, Source, batch_from_columns, numbered, warn
from recordkit.conversion.spool import Spool
from recordkit.dataset.dataset import Dataset
from recordkit.dataset.metadata import class_names_key, class_names_of, fields_with_classes
from recordkit.dataset.opening import open as open_dataset
from recordkit.errors import RecordKitError, UsageError, suggest
from recordkit.limits import MAX_CLASSES
from recordkit.storage import Storage
from recordkit.tensor.batch import Batch, columns_of
from recordkit.tensor.lod import NULL, LoDTensor, assemble, nulls_of, record_of

_GIVEN = "--metadata"


@dataclasses.dataclass(frozen=True)
class Classes:
    """How one field is to be numbered."""

    field: str
    names: tuple[str, ...] = ()
    giver: str | None = None
    """This gave the names, and any other is a bad row. Without it, others follow them, in sorted order."""


def checked_classes(given: Mapping[str, Any], metadata: Mapping[str, Any], storage: Storage) -> list[Classes]:
    """`given` has for each field a dataset, its path, a list of names, or None."""
    return [_classes(field, other, class_names_of(metadata, field), storage) for field, other in given.items()]


def _classes(field: str, other: Any, in_metadata: list[Any] | None, storage: Storage) -> Classes:
    if other is None:
        return Classes(field) if in_metadata is None else Classes(field, _distinct(in_metadata, _GIVEN), _GIVEN)
    if isinstance(other, list | tuple):
        classes = Classes(field, _distinct(other, "classes="), "classes=")
    else:
        dataset = other if isinstance(other, Dataset) else open_dataset(other, storage_options=storage.options)
        giver = "the given dataset" if dataset is other else str(other)
        if (names := class_names_of(dataset.metadata, field)) is None:
            raise UsageError(f"{giver} has no class names for {field!r}. Convert it with --classes {field} first.")
        classes = Classes(field, _distinct(names, giver), giver)
    if in_metadata is not None and tuple(map(str, in_metadata)) != classes.names:
        raise UsageError(f"--classes and --metadata give {field!r} different classes. Leave one of the two out.")
    return classes


def _distinct(names: Sequence[Any], giver: str) -> tuple[str, ...]:
    texts, seen = tuple(map(str, names)), set[str]()
    for text in texts:
        if text in seen:
            raise UsageError(f"{giver} has the class {text!r} twice, so that name has no one number. Rename one.")
        seen.add(text)
    return texts


class Numbering:
    """The classes of one field so far. New names take the next numbers as they come, until `sort` is called."""

    def __init__(self, classes: Classes) -> None:
        self.classes, self._numbers = classes, {name: number for number, name in enumerate(classes.names)}
        self._has_text, self._kept = False, set[int]()

    @property
    def names(self) -> list[str]:
        return list(self._numbers)

    def numbered(self, rows: Rows, name: str, own_names: list[Any] | None, reject: Reject) -> Rows:
        """Return the good rows, with numbers in the field `name`. If it has numbers already, they mean `own_names`."""
        tensor = rows.batch[name]
        if tensor.type.element == "null":
            return rows
        kind = tensor.dtype.kind if tensor.type.is_number else ""
        if not (
            tensor.type.element == "string" or kind in ("b", "i", "u") or (kind == "f" and _are_whole(tensor.data))
        ):
            raise UsageError(f"{name!r} is {tensor.type}, and classes are text or whole numbers. Declare it as string.")
        if tensor.type.shape:
            raise UsageError(f"{name!r} is {tensor.type}, and classes have no fixed shape. Declare it as a list.")
        *outer, codes = nulls_of(tensor)
        if kind == "f" and np.isnan(tensor.data).any():
            codes = np.where(np.isnan(tensor.data), np.uint8(NULL), np.uint8(0) if codes is None else codes)
        numbers = np.zeros(len(tensor.lod[-1]) - 1 if tensor.type.is_blob else len(tensor.data), np.int64)
        present = np.arange(len(numbers)) if codes is None else np.flatnonzero(codes == 0)
        values, indices = _encoded(tensor, present)
        own_names = own_names if kind in ("i", "u", "f") else None
        numbers[present] = np.array([self._number(value, own_names) for value in values], np.int64)[indices]
        bad: dict[int, Any] = {}
        for at in np.flatnonzero(numbers[present] < 0).tolist():
            bad.setdefault(record_of(tensor, tensor.type.levels, present[at]), values[indices[at]])
        for row, value in bad.items():
            reject_row(rows, row, name, self._problem(value, own_names), reject)
        made = assemble(numbers, tensor.lod[: tensor.type.levels], nulls=[*outer, codes])
        return rows._replace(batch=_with(rows.batch, name, made)).only([n for n in range(len(tensor)) if n not in bad])

    def note_kept(self, batch: Batch) -> None:
        """Note the numbers of rows that have turned out to be good, as the others make no class."""
        if (name := self.classes.field) in batch and batch.schema[name].is_number:
            codes = nulls_of(batch[name])[-1]
            self._kept.update(np.unique(batch[name].data if codes is None else batch[name].data[codes == 0]).tolist())

    def sort(self) -> np.ndarray:
        """Put the new names in order, and return the final number of each earlier one."""
        new = [
            name for name, number in self._numbers.items() if number >= len(self.classes.names) and number in self._kept
        ]
        names = [*self.classes.names, *sorted(new, key=str if self._has_text else int)]
        final = {name: number for number, name in enumerate(names)}
        changes, self._numbers = np.array([final.get(name, 0) for name in self._numbers] or [0]), final
        return changes

    def _number(self, value: int | str, own_names: list[Any] | None) -> int:
        if own_names is not None:
            if not 0 <= int(value) < len(own_names):
                return -1
            value = str(own_names[int(value)])
        self._has_text |= isinstance(value, str)
        if self.classes.giver:
            return self._numbers.get(str(value), -1)
        if len(self._numbers) == MAX_CLASSES and str(value) not in self._numbers:
            raise RecordKitError(
                f"{self.classes.field!r} has more classes than the limit of {MAX_CLASSES:,}. "
                "Leave it as it is, and use hashed() on its batches."
            )
        return self._numbers.setdefault(str(value), len(self._numbers))

    def _problem(self, value: int | str, own_names: list[Any] | None) -> str:
        remedy = "or go on past such rows with --bad-rows FILE."
        if own_names is not None and not 0 <= int(value) < len(own_names):
            return f"{value} is not the number of one of the input's {len(own_names):,} classes. Mend it, {remedy}"
        name = str(value if own_names is None else own_names[int(value)])
        return f"{self.classes.giver} has no class {name!r:.80}. {suggest(name, self._numbers)} Rename it, {remedy}"


def _encoded(tensor: LoDTensor, present: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """Return the distinct ones among those innermost values, and which of them each is."""
    import pyarrow as pa

    if tensor.type.is_blob:
        offsets = tensor.lod[-1]
        array = pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(tensor.data))
    else:
        array = pa.array(np.where(tensor.data, "true", "false") if tensor.dtype == bool else tensor.data)
    encoded = array.take(present).dictionary_encode()
    values = [int(value) if isinstance(value, float) else value for value in encoded.dictionary.to_pylist()]
    return values, encoded.indices.to_numpy()


def _are_whole(numbers: np.ndarray) -> bool:
    """MXNet keeps its labels as floats, and so does pandas where one is missing."""
    return bool(np.all((numbers == np.floor(numbers)) & ~np.isinf(numbers) | np.isnan(numbers)))


def _with(batch: Batch, name: str, tensor: LoDTensor) -> Batch:
    changed = batch.schema.field(name)._replace(type=tensor.type), tensor
    return batch_from_columns([changed if each[0].name == name else each for each in columns_of(batch)], len(batch))


class InputClasses:
    """The numberings that apply to one input, under its own names for the fields."""

    def __init__(
        self,
        source: Source,
        own_metadata: dict[str, Any],
        numberings: Sequence[Numbering],
        given_metadata: Mapping[str, Any],
    ) -> None:
        self._source, self._numberings, self._metadata = source, numberings, own_metadata
        self._implied: dict[str, Numbering] = {}
        self.other_metadata = dict(own_metadata)
        """This is the input's metadata without the class names that others replace."""
        for field in fields_with_classes(own_metadata):
            key, given = class_names_key(field), class_names_of(given_metadata, field)
            if any(each.classes.field in (source.field_name(field), source.side) for each in numberings):
                del self.other_metadata[key]
            elif given is not None and _renumbers(source, own_metadata[key], given):
                self._implied[field] = Numbering(Classes(field, _distinct(given, _GIVEN), _GIVEN))
                del self.other_metadata[key]

    def numbered(self, rows: Rows, reject: Reject) -> Rows:
        if not (self._numberings or self._implied):
            return rows
        schema = rows.batch.schema
        names = {self._source.field_name(name): name for name in schema}
        if self._source.side and len(schema) == 1:
            names[self._source.side] = next(iter(schema))
        own = {name: each for name, each in self._implied.items() if name in schema and schema[name].is_number}
        own |= {names[each.classes.field]: each for each in self._numberings if each.classes.field in names}
        for name, numbering in own.items():
            rows = numbering.numbered(rows, name, class_names_of(self._metadata, name), reject)
        return rows


def _renumbers(source: Source, own: list[Any], given: list[Any]) -> bool:
    """Tell whether the class names that a user gives call for other numbers, or only rename the input's classes."""
    own, given = list(map(str, own)), list(map(str, given))
    shared = set(own) & set(given)
    if not shared and len(own) != len(given):
        warn(
            f"{source.name} has {len(own):,} classes, such as {own[:1]}, and --metadata names {len(given):,} others. "
            "The labels keep their numbers, so check that the names fit them."
        )
    return bool(shared) and own != given


def in_sorted_classes(
    read: Iterable[Rows], numberings: Sequence[Numbering], folder: str, name: str
) -> Generator[Rows, None, None]:
    """Yield the rows with their final numbers. Those are known only at the end, so the rows wait in a file."""
    with contextlib.closing(Spool(folder)) as spool:
        tickets = []
        for rows in read:
            tickets.append(spool.put(rows.batch))
            for each in numberings:
                each.note_kept(rows.batch)
        changes = {each.classes.field: each.sort() for each in numberings}
        yield from numbered((_renumbered(spool.get(ticket), changes) for ticket in tickets), name)


def _renumbered(batch: Batch, changes: Mapping[str, np.ndarray]) -> Batch:
    for name, final in changes.items():
        if name in batch and batch.schema[name].is_number:
            tensor = batch[name]
            data, codes = final[tensor.data.astype(np.int64)].astype(tensor.dtype), nulls_of(tensor)[-1]
            if codes is not None:
                data[codes > 0] = 0
            batch = _with(batch, name, assemble(data, tensor.lod, nulls=nulls_of(tensor)))
    return batch
