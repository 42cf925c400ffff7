"""Rows of at most so many tokens, each made of pieces of another view's records."""

from __future__ import annotations

import copy

import numpy as np

from recordkit.formats.picking import LoadedChunks, Lost, one_batch
from recordkit.tensor.batch import Batch, assemble_batch
from recordkit.tensor.buffers import buffers_of
from recordkit.tensor.cutting import pieces_of
from recordkit.tensor.lod import LoDTensor, assemble, is_plain, nulls_of
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.schema import Field, Schema
from recordkit.views.base import Measured, View
from recordkit.views.derived import Derived, despite_damage
from recordkit.views.packing.strategy import Pieces, Strategy, lost_rows


class Packing(Derived):
    """Each field has one more level than in the base, with an entry for each piece."""

    def __init__(self, strategy: Strategy) -> None:
        self._strategy, self._base = strategy, strategy.view
        self.files, self.appends = self._base.files, self._base.appends
        self.set_chunks(*strategy.plan())
        self._select(Schema(map(_by_piece, self._base.schema.fields)))

    def identity(self) -> bytes:
        return self._base.fingerprint + self._strategy.identity()

    def with_schema(self, schema: Schema) -> View:
        return copy.copy(self)._select(schema)

    def build(self, numbers: np.ndarray) -> Batch | Lost:
        pieces = self._strategy.pieces(numbers)
        if not isinstance(pieces, Pieces):
            return pieces
        # A record that is in several pieces is read once. Otherwise the records are read straight into their order.
        records, places = pieces.records, np.arange(len(pieces.records))
        if is_split := pieces.starts.any():
            records, places = np.unique(records, return_inverse=True)
        (batch,), lost = self._source.pick(records, one_batch(records))
        if lost:
            return lost_rows(pieces.offsets, places, lost)
        cut = {name for name in batch if name in self._strategy.names and self._strategy.cuts_records}
        tensors = {name: pieces_of(batch[name], places, pieces.starts, pieces.stops) for name in cut}
        whole = {name: tensor for name, tensor in batch.items() if name not in cut}
        tensors |= _taken(batch, whole, places) if is_split and whole else whole
        in_rows = [_in_rows(tensors[name], pieces.offsets) for name in self.schema]
        return assemble_batch(self.schema, in_rows, len(numbers))

    def lengths(self, numbers: np.ndarray, name: str) -> Measured:
        lengths = np.zeros(len(numbers), np.int64)
        found, places, lost = despite_damage(lambda rows: self._measure(rows, name), numbers, lambda: lengths[:0])
        lengths[places] = found
        return Measured(lengths, lost)

    def _measure(self, rows: np.ndarray, name: str) -> np.ndarray | Lost:
        pieces = self._strategy.pieces(rows)
        if not isinstance(pieces, Pieces):
            return pieces
        if not self._base.schema[name].depth:
            return np.diff(pieces.offsets)
        records, places = np.unique(pieces.records, return_inverse=True)
        lengths, lost = self._base.lengths(records, name)
        if lost:
            return lost_rows(pieces.offsets, places, lost)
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
    if is_plain(tensor):
        return assemble(tensor.data, [offsets.copy(), *tensor.lod])
    return assemble(tensor.data, [offsets.copy(), *tensor.lod], tensor.type, [None, *nulls_of(tensor)])


def _taken(batch: Batch, tensors: dict[str, LoDTensor], places: np.ndarray) -> dict[str, LoDTensor]:
    """Return those records of some of a batch's fields."""
    schema = Schema(map(batch.schema.field, tensors))
    loaded = LoadedChunks(schema, [buffers_of(assemble_batch(schema, list(tensors.values()), len(batch)))])
    return dict(loaded.pick(places, one_batch(places)).batches[0].items())
