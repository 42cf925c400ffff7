"""The LoDTensor: sequences of any length and depth, end to end, with no padding."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from recordkit.errors import BadValueError, OutOfRangeError, RecordKitWarning, UsageError
from recordkit.tensor.arithmetic import derived, watched_array
from recordkit.tensor.dense import Tensor
from recordkit.tensor.features import (
    buckets_of_blobs,
    buckets_of_numbers,
    filler,
    fitting,
    with_blobs_filled,
    with_numbers_filled,
)
from recordkit.tensor.offsets import checked_lod, join_offsets, join_ranges, offsets_from_lengths, whole_numbers
from recordkit.tensor.origin import Origin, part_of, place_in
from recordkit.tensor.to_python import leaf_values
from recordkit.tensor.types import FieldType

Nulls = Sequence["np.ndarray | None"]
"""Per level, from the records down to the values, a uint8 code for each entry; or None where all are 0.

0 is present. Otherwise the code says which of the things that enclose the entry on its own level is null,
counting from the outside: for the field `meta.id`, 1 is a null `meta` and 2 a null `id`. Any larger code also
means the entry itself. A null list or blob is empty, and a null number is zero.
"""
NULL = 255
"""The code for "this entry itself", however deeply its field is nested."""


class LoDTensor(Tensor):
    """A Tensor whose rows are grouped into sequences by `lod`: a list of offsets per level, outermost first.

    >>> t = LoDTensor(np.arange(6), lod=[[0, 4, 4, 6]])
    >>> len(t), t.type, t.tolist()
    (3, 'int64[*]', [[0, 1, 2, 3], [], [4, 5]])
    """

    __slots__ = ("_element", "_field", "_nulls", "_origin", "lod")

    lod: list[np.ndarray]
    _element: str | None  # only for blobs and placeholders; otherwise the data's dtype says it
    _nulls: Nulls | None
    _field: str  # set only where there are nulls or bytes, so that whoever refuses them can name the field
    _origin: Origin  # set only on a batch's bytes, so that a decoder can name the record

    def __init__(self, data: Any, lod: Any = (), layout: str | None = None) -> None:
        super().__init__(data, layout)
        self.lod = checked_lod(() if lod is None else lod, len(self.data) if self.data.ndim else 0)
        self._element = self._nulls = None

    @staticmethod
    def from_lengths(data: Any, lengths: Any) -> LoDTensor:
        """Group the rows of `data` by one flat list of lengths, or by a list of them per level."""
        levels = lengths if len(lengths) and np.ndim(lengths[0]) else [lengths]
        levels = [whole_numbers(level, "Lengths") for level in levels]
        if any((level < 0).any() for level in levels):
            raise UsageError("A length is negative. An empty sequence has length 0.")
        return LoDTensor(data, [offsets_from_lengths(level) for level in levels])

    @staticmethod
    def from_list(values: Sequence[Any], type: Any = None) -> LoDTensor:
        """One entry per value: numbers, text, None, arrays, or lists of those at any depth."""
        from recordkit.tensor.values.from_python import tensor_from_values  # which builds LoDTensors itself

        return tensor_from_values(values, None if type is None else FieldType(type))

    @property
    def type(self) -> FieldType:
        """What one entry of the outermost level holds."""
        if self._element is None:
            return FieldType.of(_element_of(self.data.dtype), len(self.lod), self.data.shape[1:])
        return FieldType.of(self._element, len(self.lod) - FieldType.of(self._element).is_blob)

    @property
    def offsets(self) -> np.ndarray:
        """The one level of a one-level tensor."""
        if len(self.lod) != 1:
            raise UsageError(f"This {self.type} tensor has {len(self.lod)} LoD levels, not one. Use .lod instead.")
        return self.lod[0]

    @property
    def lengths(self) -> np.ndarray:
        """The length of each sequence of the outermost level."""
        return np.diff(self._ragged_lod("lengths")[0])

    def valid(self, level: int = 0) -> np.ndarray | None:
        """Which entries of a level are not null, or None if none is. Level 0 has an entry per record."""
        nulls = nulls_of(self)
        if not 0 <= level < len(nulls):
            raise OutOfRangeError(f"A {self.type} tensor has no level {level}. Use 0 to {len(nulls) - 1}.")
        codes = nulls[level]
        return codes == 0 if codes is not None and codes.any() else None

    def tolist(self) -> list[Any]:
        """The entries as plain Python values, with None for null."""
        self._require_whole()
        return derived(self, leaf_values(self.data, self.lod, self.type, nulls_of(self)))

    def to_padded(self, pad_value: Any = 0, length: int | None = None) -> np.ndarray:
        """A dense array in which each level is padded to its longest sequence, the innermost to `length` if given.

        A null number becomes padding too.

        >>> LoDTensor([1, 2, 3], [[0, 1, 3]]).to_padded(-1, length=3).tolist()
        [[1, -1, -1], [2, 3, -1]]
        """
        padded, fill, asked = self.data, fitting(pad_value, self.dtype, "pad_value"), length
        if self._nulls is not None and not self.type.is_blob and (valid := self.valid(len(self.lod))) is not None:
            padded = padded.copy()
            padded[~valid] = fill
        for offsets in reversed(self.lod):
            lengths = np.diff(offsets)
            longest = int(lengths.max(initial=0))
            if length is not None and length < longest:
                raise UsageError(
                    f"A sequence of {longest} rows does not fit length={length}. Raise or omit the length."
                )
            present = np.arange(longest if length is None else length) < lengths[:, None]
            rows, padded, length = padded, np.full(present.shape + padded.shape[1:], fill), None
            padded[present] = rows
        return watched_array(self, padded, lambda numbers: numbers.to_padded(-1, asked))

    def mask(self, length: int | None = None) -> np.ndarray:
        """True where `to_padded()` has data. It has a dimension for the records and for each level, and no fixed ones.

        >>> LoDTensor.from_list([[1.5], [2.5, None, 0.0]]).mask().tolist()
        [[True, False, False], [True, False, True]]
        """
        valid = None if self.type.is_blob else self.valid(len(self.lod))
        present = np.full(len(self.data), not self.type.is_placeholder) if valid is None else valid
        return assemble(present, self.lod).to_padded(False, length)

    def fill_null(self, value: Any) -> LoDTensor:
        """A tensor with no nulls: a null value becomes `value`, and a null list is empty. It may share its data.

        >>> LoDTensor.from_list([["a", None], None]).fill_null("?").tolist()
        [['a', '?'], []]
        """
        codes = self._nulls[-1] if self._nulls else None
        if self._element is None:
            fill = filler(value, self.data.dtype)
            data = self.data if codes is None or fill is None else with_numbers_filled(self.data, codes, fill)
            filled = self._like(data, self.lod, None)
            return filled if self._nulls else derived(self, filled)  # What has nulls was made by no op.
        if self._element == "null" and value is not None:  # It has shown no type yet, so it takes that of the value.
            filled = LoDTensor.from_list([value])[np.zeros(len(self.data), np.int64)]
            return filled._like(filled.data, [*self.lod, *filled.lod], None)
        data, offsets = with_blobs_filled(self.data, self.lod[-1:], codes, value, self._element)
        return self._like(data, [*self.lod[:-1], offsets], None)

    def hashed(self, buckets: int) -> LoDTensor:
        """Each text or whole number as an int64 below `buckets`, the same in every process and release.

        The lists stay as they are. A null value gives 0, and a null list is empty:

        >>> LoDTensor.from_list([["red", None], None, ["red"]]).hashed(1000).tolist()
        [[32, 0], [], [32]]
        """
        codes = self._nulls[-1] if self._nulls else None
        if self._element in ("string", "bytes"):
            return assemble(buckets_of_blobs(self.data, self.lod[-1], codes, buckets), self.lod[:-1])
        if self._element == "null":
            codes = np.ones(len(self.data), np.uint8)
        elif self._element or self.data.dtype.kind not in "biu":
            raise UsageError(f"hashed() takes text or whole numbers, not {self.type}. Declare the field as string.")
        return assemble(buckets_of_numbers(self.data, codes, buckets), self.lod)

    def pad_to(self, rows: int, pad_value: Any = 0) -> LoDTensor:
        """Add one last sequence of padding, perhaps empty, so that the data has exactly that many rows.

        Being a sequence of its own, the padding gets its own positions and segment id:

        >>> packed = LoDTensor([7, 8, 9], [[0, 1, 3]]).pad_to(5)
        >>> packed.data.tolist(), packed.segment_ids().tolist()
        ([7, 8, 9, 0, 0], [0, 1, 1, 2, 2])
        """
        missing = rows - len(self.data)
        if missing < 0:
            raise UsageError(f"The tensor already has {len(self.data)} rows, more than {rows}. Pad to a larger size.")
        lod = [np.array([0, 1])] * (len(self._ragged_lod("pad_to()")) - 1) + [np.array([0, missing])]
        padding = assemble(
            np.full((missing, *self.shape[1:]), fitting(pad_value, self.dtype, "pad_value")), lod, self.type
        )
        return derived(self, concat_tensors([self, padding]), lambda numbers: numbers.pad_to(rows, -1))

    def flatten(self) -> LoDTensor:
        """Merge the two innermost levels, as of a packed row's pieces. The data is shared, and a null list is empty.

        >>> LoDTensor.from_list([[[1, 2], [3]], [[4]]]).flatten().tolist()
        [[1, 2, 3], [4]]
        """
        if (inner := self.type.levels - 1) < 1:
            raise UsageError(
                f"flatten() merges two levels of lists, and this tensor is {self.type}. Use .data instead."
            )
        lod = [*self.lod[: inner - 1], self.lod[inner][self.lod[inner - 1]], *self.lod[inner + 1 :]]
        nulls = self._nulls and [*self._nulls[:inner], *self._nulls[inner + 1 :]]
        return derived(self, self._like(self.data, lod, nulls))

    def positions(self) -> np.ndarray:
        """Each row's position within its innermost sequence."""
        lengths = np.diff(self._ragged_lod("positions()")[-1])
        return join_ranges(np.zeros_like(lengths), lengths)

    def segment_ids(self) -> np.ndarray:
        """The number of each row's innermost sequence."""
        lengths = np.diff(self._ragged_lod("segment_ids()")[-1])
        return np.repeat(np.arange(len(lengths)), lengths)

    def copy(self) -> LoDTensor:
        nulls = self._nulls and [None if codes is None else codes.copy() for codes in self._nulls]
        return derived(self, self._like(self.data.copy(), [offsets.copy() for offsets in self.lod], nulls))

    def share_data_with(self, other: Tensor) -> None:
        """Take the memory and layout of `other`, and its LoD too if it is a LoDTensor."""
        if isinstance(other, LoDTensor):
            self.lod, self._element, self._nulls = list(other.lod), other._element, other._nulls
        else:
            self.lod = checked_lod(self.lod, len(other.data) if other.data.ndim else 0)
            self._element = self._nulls = None
        super().share_data_with(other)

    def __copy__(self) -> LoDTensor:
        return derived(self, self._like(self.data, self.lod, self._nulls))

    def __len__(self) -> int:
        return len(self.lod[0]) - 1 if self.lod else len(self.data)

    def __iter__(self) -> Iterator[Any]:
        self._require_whole()
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        """A slice or a list of indices gives a LoDTensor. One index gives that entry: an array for a sequence of
        numbers, a LoDTensor for a sequence of sequences, and otherwise its Python value."""
        if isinstance(index, slice):
            start, stop, step = index.indices(len(self))
            return self._slice(start, max(start, stop)) if step == 1 else self._take(np.arange(start, stop, step))
        if np.ndim(index):
            return self._take(checked_indices(index, len(self)))
        start = checked_index(index, len(self))
        entry, type = self._slice(start, start + 1), self.type
        if not type.is_number or has_nulls(entry):
            return entry.tolist()[0]
        if type.levels > 1:
            return derived(entry, entry._like(entry.data, entry.lod[1:], None))
        return watched_array(entry, entry.data if type.levels else entry.data[0])

    def __repr__(self) -> str:
        layout = f", layout={self._layout!r}" if self._layout else ""
        lod = ", ".join(np.array2string(offsets, separator=", ", threshold=8) for offsets in self.lod)
        return f"LoDTensor({self.type}, shape={self.shape}, lod=[{lod}]{layout})"

    def _equals(self, other: Any) -> Any:
        if not (isinstance(other, str | bytes) and self.type.is_blob):
            return super()._equals(other)
        if self.type.levels:
            raise UsageError(f"This {self.type} tensor has a list for each record. Compare the items of .tolist().")
        return np.array([value == other for value in self.tolist()], bool)

    def _dense(self) -> np.ndarray:
        if self.lod:
            raise UsageError(
                f"A ragged {self.type} tensor is not one array. Use .data for its rows end to end, or .to_padded()."
            )
        if has_nulls(self):
            what = f"The field {name!r}" if (name := field_name_of(self)) else f"This {self.type} tensor"
            message = f"{what} has nulls, which an array shows as 0. Fill them with .to_padded(value), or see .valid()."
            warnings.warn(message, RecordKitWarning, stacklevel=3)
        return self.data

    def _numbers(self) -> np.ndarray:
        if not self.type.is_number or has_nulls(self):
            problem = "has nulls, which .valid() finds" if self.type.is_number else "holds no numbers"
            raise UsageError(f"This {self.type} tensor {problem}. Arithmetic needs a number in every place.")
        return self.data

    def _holding(self, data: np.ndarray, keeps_rows: bool, keeps_axes: bool) -> LoDTensor:
        return assemble(data, list(self.lod) if keeps_rows else [], layout=self._layout if keeps_axes else None)

    def _require_whole(self) -> None:
        if self.lod and self.lod[-1][-1] != len(self.data):
            raise UsageError(
                f"This tensor's offsets end at {self.lod[-1][-1]:,}, but its data has {len(self.data):,} rows. "
                "Make a new LoDTensor instead of replacing .data or .lod."
            )

    def _ragged_lod(self, asked: str) -> list[np.ndarray]:
        if not self.lod:
            raise UsageError(f"This {self.type} tensor holds no sequences, so it has no .{asked}. Use .data instead.")
        return self.lod

    def _like(self, data: np.ndarray, lod: list[np.ndarray], nulls: Nulls | None) -> LoDTensor:
        tensor = LoDTensor.__new__(LoDTensor)
        tensor.data, tensor.lod, tensor._nulls = data, lod, nulls
        tensor._element, tensor._layout = self._element, self._layout
        if (nulls is not None or self._element == "bytes") and hasattr(self, "_field"):
            tensor._field = self._field
        return tensor

    def _slice(self, start: int, stop: int) -> LoDTensor:
        lod, entries = [], [slice(start, stop)]
        for offsets in self.lod:
            lod.append(offsets[start : stop + 1] - offsets[start])
            start, stop = offsets[start], offsets[stop]
            entries.append(slice(start, stop))
        return derived(self, self._pick(entries, lod), lambda numbers: numbers[entries[0]])

    def _take(self, indices: np.ndarray) -> LoDTensor:
        lod, entries = [], [indices]
        for offsets in self.lod:
            starts = offsets[entries[-1]]
            lengths = offsets[entries[-1] + 1] - starts
            lod.append(offsets_from_lengths(lengths))
            entries.append(join_ranges(starts, lengths))
        return derived(self, self._pick(entries, lod), lambda numbers: numbers[indices])

    def _pick(self, entries: Sequence[Any], lod: list[np.ndarray]) -> LoDTensor:
        nulls = self._nulls and [None if codes is None else codes[entries[n]] for n, codes in enumerate(self._nulls)]
        picked = self._like(self.data[entries[-1]], lod, nulls)
        if self._element == "bytes" and hasattr(self, "_origin"):
            picked._origin = part_of(self._origin, entries[0])
        return picked


def assemble(
    data: np.ndarray,
    lod: list[np.ndarray],
    type: FieldType | None = None,
    nulls: Nulls | None = None,
    layout: str | None = None,
) -> LoDTensor:
    """A LoDTensor of parts that are known to agree, so nothing is checked. Numbers need no `type`."""
    tensor = LoDTensor.__new__(LoDTensor)
    tensor.data, tensor.lod, tensor._nulls, tensor._layout = data, lod, nulls, layout
    tensor._element = type.element if type is not None and (type.is_blob or type.is_placeholder) else None
    return tensor


def empty_tensor(type: FieldType) -> LoDTensor:
    return assemble(np.empty((0, *type.shape), type.dtype), [np.zeros(1, np.int64) for _ in range(type.depth)], type)


def nulls_of(tensor: LoDTensor) -> Nulls:
    """The tensor's null codes, with an item for each of `type.levels + 1` levels."""
    # A tensor of numbers has a level for each of its offsets, which is sooner seen than its type is made.
    return tensor._nulls or [None] * ((len(tensor.lod) if tensor._element is None else tensor.type.levels) + 1)


def has_nulls(tensor: LoDTensor) -> bool:
    return tensor._nulls is not None and any(codes is not None and codes.any() for codes in tensor._nulls)


def is_plain(tensor: LoDTensor) -> bool:
    """Return whether the tensor is known at a glance to hold only numbers, with no text and no null."""
    return tensor._nulls is None and tensor._element is None


def first_null(tensor: LoDTensor) -> int | None:
    """Return the first record with a null on the outermost level that has any, or None if there is no null."""
    for level, codes in enumerate(tensor._nulls or ()):
        if codes is not None and codes.any():
            return record_of(tensor, level, int(np.flatnonzero(codes)[0]))
    return None


def field_name_of(tensor: LoDTensor) -> str | None:
    """Return the name that a tensor with nulls or bytes has in its batch, for the message that refuses them."""
    return getattr(tensor, "_field", None)


def bad_value(tensor: LoDTensor, row: int, problem: str) -> BadValueError:
    """Return the error for a record of a tensor of bytes, which names its file too if it came from one."""
    name = field_name_of(tensor)
    return BadValueError(name, row, problem, place_in(getattr(tensor, "_origin", None), row, name))


def entry_counts(tensor: LoDTensor) -> list[int]:
    """How many entries each level has, from the records down to the rows of data."""
    return [*(len(offsets) - 1 for offsets in tensor.lod), len(tensor.data)]


def record_of(tensor: LoDTensor, level: int, entry: int) -> int:
    """The record that holds that entry of that level."""
    for offsets in reversed(tensor.lod[:level]):
        entry = int(np.searchsorted(offsets, entry, "right")) - 1
    return entry


def concat_tensors(tensors: Sequence[LoDTensor]) -> LoDTensor:
    """Tensors of one type, end to end."""
    lod = [join_offsets(level) for level in zip(*(tensor.lod for tensor in tensors), strict=True)]
    nulls: list[np.ndarray | None] | None = None
    if any(tensor._nulls for tensor in tensors):
        nulls = []
        for level, parts in enumerate(zip(*map(nulls_of, tensors), strict=True)):
            filled = (
                np.zeros(entry_counts(tensor)[level], np.uint8) if codes is None else codes
                for tensor, codes in zip(tensors, parts, strict=True)
            )
            nulls.append(None if all(codes is None for codes in parts) else np.concatenate(list(filled)))
    return tensors[0]._like(np.concatenate([tensor.data for tensor in tensors]), lod, nulls)


def checked_index(index: Any, count: int) -> int:
    """`index` as a position among `count`, where a negative one counts from the end."""
    try:
        position = operator.index(index)
    except TypeError:
        raise UsageError(f"An index is a whole number or a slice, not {index!r:.80}.") from None
    if not -count <= position < count:
        raise OutOfRangeError(f"Index {position} is out of range: there are {count:,} records.")
    return position % count


def checked_indices(indices: Any, count: int) -> np.ndarray:
    """Like `checked_index`, for a list of them."""
    positions = whole_numbers(indices, "Indices")
    if len(positions):
        checked_index(positions.min(), count)
        checked_index(positions.max(), count)
    return np.where(positions < 0, positions + count, positions)


_elements: dict[np.dtype, str] = {}


def _element_of(dtype: np.dtype) -> str:
    # dtype.name is worked out in Python on every call, and takes longer than gathering a small field.
    return _elements.get(dtype) or _elements.setdefault(dtype, dtype.name)
