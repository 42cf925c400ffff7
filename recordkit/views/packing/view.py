"""Rows of at most so many tokens, each made of pieces of another view's records."""

from __future__ import annotations

import copy
from itertools import pairwise

import numpy as np

from recordkit.formats.picking import Trim
from recordkit.tensor.batch import Batch, assemble_batch
from recordkit.tensor.lod import LoDTensor, assemble, is_plain, nulls_of
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.schema import Field, Schema
from recordkit.views.base import Measured, View
from recordkit.views.derived import Derived, LostError, despite_damage, intact
from recordkit.views.packing.strategy import Strategy, require_intact_rows
from recordkit.views.reading import pick_whole_and_trim


class Packing(Derived):
    """Each field has one more level than in the base, with an entry for each piece."""

    def __init__(self, strategy: Strategy) -> None:
        self._strategy, self._base = strategy, strategy.view
        self.files, self.appends = self._base.files, self._base.appends
        self.set_chunks(*strategy.plan())
        self._select(Schema(map(_by_piece, self._base.schema.fields)))

    def identity(self) -> bytes:
        # The order follows from the chunks, and those from the fields that are repeated.
        return self._base.fingerprint + self._strategy.identity() + self.counts.tobytes() + self.sizes.tobytes()

    def with_schema(self, schema: Schema) -> View:
        return copy.copy(self)._select(schema)

    def build(self, numbers: np.ndarray, cuts: np.ndarray, trim: Trim | None) -> list[Batch]:
        if trim:  # These rows are being packed again.
            return intact(pick_whole_and_trim(self, numbers, cuts, trim))
        records, starts, stops, offsets = self._strategy.pieces(numbers)
        trim = Trim(self._strategy.names, starts, stops) if self._strategy.cuts_records else None
        batches, lost = self._source.pick(records, offsets[cuts], trim)
        require_intact_rows(offsets, np.arange(len(records)), lost)
        rows = (offsets[start : stop + 1] for start, stop in pairwise(cuts.tolist()))
        return [
            assemble_batch(self.schema, [_in_rows(tensor, own) for tensor in batch.values()], len(own) - 1)
            for batch, own in zip(batches, rows, strict=True)
        ]

    def lengths(self, numbers: np.ndarray, name: str) -> Measured:
        found, lost = despite_damage(lambda kept: self._measure(numbers[kept], name), len(numbers))
        return Measured(np.insert(found, np.array(sorted(lost), np.int64) - np.arange(len(lost)), 0), lost)

    def stored_at(self, number: int, field: str | None) -> list[tuple[str, int]]:
        try:
            records = self._strategy.pieces(np.array([number])).records.tolist()
        except LostError:
            return []
        return [place for record in records for place in self._source.stored_at(record, field)]

    def _measure(self, rows: np.ndarray, name: str) -> np.ndarray:
        pieces = self._strategy.pieces(rows)
        if not self._base.schema[name].depth:
            return np.diff(pieces.offsets)
        records, places = np.unique(pieces.records, return_inverse=True)
        lengths, lost = self._base.lengths(records, name)
        require_intact_rows(pieces.offsets, places, lost)
        lengths = lengths[places]
        if name in self._strategy.names:
            lengths = np.minimum(lengths, pieces.stops) - pieces.starts
        return np.diff(offsets_from_lengths(lengths)[pieces.offsets])

    def _select(self, schema: Schema) -> Packing:
        own = Schema(self._base.schema.field(name) for name in schema)
        self.schema, self._source = schema, self._base if own == self._base.schema else self._base.with_schema(own)
        self.set_sources([self._source], len(self._base) / max(len(self), 1))
        return self


def _by_piece(field: Field) -> Field:
    """Return a field with the pieces as its outermost level. So an object becomes a list of objects."""
    lists = (field.lists[0] + 1, *field.lists[1:]) if field.lists else ()
    return Field(field.path, field.type.with_levels(field.type.levels + 1), lists)


def _in_rows(tensor: LoDTensor, offsets: np.ndarray) -> LoDTensor:
    lod = [offsets - offsets[0], *tensor.lod]
    if is_plain(tensor):
        return assemble(tensor.data, lod)
    return assemble(tensor.data, lod, tensor.type, [None, *nulls_of(tensor)])
