"""The fields of two views side by side, matched by position."""

from __future__ import annotations

import copy

import numpy as np

from recordkit.errors import RecordKitError, UsageError
from recordkit.formats.base import CHUNK_BYTES
from recordkit.formats.picking import Trim
from recordkit.tensor.batch import Batch, assemble_batch
from recordkit.tensor.lod import LoDTensor
from recordkit.tensor.schema import Schema
from recordkit.views.base import Measured, View
from recordkit.views.derived import Derived, intact, thinned
from recordkit.views.keys import hashes_of
from recordkit.views.reading import take


class Join(Derived):
    """The two sides are equally long, and share no name. Their chunks need not agree."""

    def __init__(self, left: View, right: View) -> None:
        self._left, self._right = left, right
        self.files, self.appends = [*left.files, *right.files], (*left.appends, *right.appends)
        bounds = np.sort(np.concatenate([left.starts, right.starts]))
        bytes_before = left.bytes_before(bounds) + right.bytes_before(bounds)
        kept = thinned(bytes_before, CHUNK_BYTES)
        self.set_chunks(bounds[kept], bytes_before[kept])
        self._select(Schema([*left.schema.fields, *right.schema.fields]))

    def identity(self) -> bytes:
        return b"join" + self._left.fingerprint + self._right.fingerprint

    def with_schema(self, schema: Schema) -> View:
        return copy.copy(self)._select(schema)

    def build(self, numbers: np.ndarray, cuts: np.ndarray, trim: Trim | None) -> list[Batch]:
        fields: list[dict[str, LoDTensor]] = [{} for _ in cuts[1:]]
        for side in self._sides:
            for tensors, batch in zip(fields, intact(side.pick(numbers, cuts, trim)), strict=True):
                tensors.update(batch.items())
        sized = zip(fields, np.diff(cuts).tolist(), strict=True)
        return [assemble_batch(self.schema, [tensors[name] for name in self.schema], size) for tensors, size in sized]

    def lengths(self, numbers: np.ndarray, name: str) -> Measured:
        return (self._right if name in self._right.schema else self._left).lengths(numbers, name)

    def stored_at(self, number: int, field: str | None) -> list[tuple[str, int]]:
        sides = (side for side in self._sides if field is None or field in side.schema)
        return [place for side in sides for place in side.stored_at(number, field)]

    def _select(self, schema: Schema) -> Join:
        """Read only these fields. A side that has none of them is not read at all."""
        self.schema, self._sides = schema, []
        for side in self._left, self._right:
            if own := Schema(field for field in side.schema.fields if field.name in schema):
                self._sides.append(side if own == side.schema else side.with_schema(own))
        self.set_sources(self._sides)
        return self


def joined(left: View, right: View, key: str | None) -> View:
    """Return the join, once the two are found to fit. Both hold the field `key`, which the join has only once."""
    if len(left) != len(right):
        raise UsageError(
            f"A join matches records by position, but this dataset has {len(left):,} and the other {len(right):,}. "
            "Make the other from all of these records, in their order, and filter afterwards."
        )
    for view in left, right:
        view.require_seekable("join()")
    added = Schema(field for field in right.schema.fields if field.name != key)
    tops = {field.path[0] for field in left.schema.fields}
    if shared := [field for field in added.fields if field.name in left.schema or field.path[0] in tops]:
        name = shared[0].name if shared[0].name in left.schema else shared[0].path[0]
        raise UsageError(
            f"Both datasets have {name!r}. If it is their key, pass check={name!r}. "
            "Otherwise leave it out of one, with the columns= of rk.open()."
        )
    if key is not None:
        _require_same_keys(left, right, key)
    return Join(left, right.with_schema(added))


def _require_same_keys(left: View, right: View, key: str) -> None:
    for view, which in (left, "this dataset"), (right, "the other"):
        if key not in view.schema:
            raise UsageError(f"check={key!r} needs that field on both sides, but {which} has {list(view.schema)}.")
    differing = np.flatnonzero(hashes_of(left, key, "check") != hashes_of(right, key, "check"))
    if len(differing):
        ours, theirs = (take(view.with_schema(view.schema.select(key)), differing[:1])[key] for view in (left, right))
        raise RecordKitError(
            f"The datasets do not line up: record {differing[0]} has {key}={ours.tolist()[0]!r:.80} in this one, and "
            f"{theirs.tolist()[0]!r:.80} in the other. In all, {len(differing):,} differ. A query may reorder rows: "
            "sort its result into the dataset's order, and convert it again."
        )
