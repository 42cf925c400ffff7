"""The two directions of a payload, and the one that every record fits: its own bytes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from recordkit.errors import BadValueError
from recordkit.formats.base import BYTES_SCHEMA
from recordkit.kernels.gather import SparseBuffers
from recordkit.kernels.spans import Spans, joined
from recordkit.tensor.batch import Batch
from recordkit.tensor.lod import NULL, LoDTensor, assemble, entry_counts, nulls_of, record_of
from recordkit.tensor.schema import Field, Schema
from recordkit.tensor.types import FieldType
from recordkit.tensor.values.exact import Misfit, converted, shown


class Decoder(ABC):
    """Learns a file's schema from all its records, and then turns any of them into fields."""

    description: str
    """What the records are, for messages."""
    is_evident = False
    """Whether the records so far show this payload, rather than merely fit it."""
    regroups = False
    """Whether a stored record may be more or less than one example."""
    caveat: str | None = None
    """Something that the user should be told about the values."""

    @property
    @abstractmethod
    def schema(self) -> Schema: ...

    @abstractmethod
    def learn(self, records: Spans) -> int:
        """Take in more records, and count their examples in case it `regroups`.

        If one does not fit, raises ValueError(cause) and learns nothing.
        """

    @abstractmethod
    def decode(self, records: Spans, fields: Schema) -> list[LoDTensor]:
        """A tensor for each of those fields of `schema`, in which integers may be narrower than their type."""

    @property
    def rare_fields(self) -> frozenset[Field]:
        """So few records have these fields, and there are so many of them, that they are worth `decode_rare`."""
        return frozenset()

    def decode_rare(self, records: Spans, fields: Sequence[Field]) -> list[SparseBuffers]:
        """Return the buffers of some `rare_fields`, which take no memory for the records that lack them."""
        return []

    def count(self, records: Spans) -> int:
        """The examples in records that have been learnt."""
        return len(records)


class Encoder(NamedTuple):
    encode: Callable[[Batch, int], Spans]
    """Given a batch and the number of its first record, the records. Raises BadValueError."""
    holds_nulls: bool
    """Whether a record may lack a field, so that one may first appear in the middle of a file."""


class RawBytes(Decoder):
    description = "bytes"
    is_evident = True

    @property
    def schema(self) -> Schema:
        return BYTES_SCHEMA

    def learn(self, records: Spans) -> int:
        return len(records)

    def decode(self, records: Spans, fields: Schema) -> list[LoDTensor]:
        return [blob_tensor(records) for _ in fields]


def blob_tensor(
    blobs: Spans, lod: Sequence[np.ndarray] = (), element: str = "bytes", present: np.ndarray | None = None
) -> LoDTensor:
    """A copy of the strings as a tensor, under the levels `lod`."""
    copied = joined(blobs)
    nulls = record_nulls(present, len(lod))
    return assemble(copied.data, [*lod, copied.offsets], FieldType.of(element, len(lod)), nulls)


def record_nulls(present: np.ndarray | None, levels: int) -> list[np.ndarray | None] | None:
    """The null codes of a tensor in which only whole records are null."""
    return None if present is None else [np.where(present, np.uint8(0), np.uint8(NULL)), *[None] * levels]


def refusal(field: Field, row: int, cause: str, remedy: str | None = None) -> BadValueError:
    """The error for a value that a dialect cannot hold. `remedy` is a type that would get past it."""
    declare = f"Declare it with --type '{field.name}:{remedy}', leave" if remedy else "Leave"
    return BadValueError(field.name, row, f"{cause}. {declare} it out with --columns, or write a native .rio file.")


def refuse_nulls(field: Field, tensor: LoDTensor, target: str, first_level: int = 0, remedy: str | None = None) -> None:
    """Raise if anything is null from that level down."""
    for level, codes in list(enumerate(nulls_of(tensor)))[first_level:]:
        if codes is None and field.type.element == "null" and level == field.type.levels:
            codes = np.ones(entry_counts(tensor)[level], np.uint8)
        if codes is not None and codes.any():
            row = record_of(tensor, level, int(np.flatnonzero(codes)[0]))
            raise refusal(field, row, f"{target} cannot hold a null{' inside a list' * bool(level)}", remedy)


def exactly(field: Field, tensor: LoDTensor, element: str, target: str, instead: str | None = None) -> np.ndarray:
    """The tensor's numbers as `element`, if none changes. `instead` is an element to suggest if one does."""
    try:
        data = tensor.data.view(np.uint8) if tensor.dtype.kind == "b" else tensor.data
        return np.ascontiguousarray(converted(data, np.dtype(element)))
    except Misfit as misfit:
        row = record_of(tensor, len(tensor.lod), misfit.index // (field.type.row_bytes // tensor.dtype.itemsize))
        cause = f"{target} would hold it as {element}, which {shown(tensor.data.flat[misfit.index])} does not fit"
        remedy = instead and FieldType.of(instead, field.type.levels, field.type.shape)
        raise refusal(field, row, f"{cause} exactly", remedy) from None
