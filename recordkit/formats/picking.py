"""To pick is to read chosen records, in a chosen order. This is what every way of doing so returns and shares."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from recordkit.errors import CorruptionError
from recordkit.kernels.gather import ROW_BITS, Buffers, Gatherer
from recordkit.tensor.batch import Batch
from recordkit.tensor.buffers import batches_of, buffers_of, layout_of
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.schema import Schema

Lost = dict[int, CorruptionError]
"""By its place among the chosen records, the damage that has cost a record."""


class Picked(NamedTuple):
    """There is a batch for the chosen records from each cut to the next. The cuts go from 0 to their number."""

    batches: list[Batch]
    """These lack the records that are lost."""
    lost: Lost

    def whole(self) -> list[Batch]:
        """Return the batches, or raise for the first record that is lost."""
        if self.lost:
            raise self.lost[min(self.lost)]
        return self.batches


def one_batch(chosen: np.ndarray) -> np.ndarray:
    """Return the cuts that keep all these records together."""
    return np.array([0, len(chosen)])


class LoadedChunks:
    """Picks by (chunk, row) references from chunks that are in memory, or have turned out to be damaged."""

    def __init__(self, schema: Schema, chunks: Sequence[Buffers | CorruptionError]) -> None:
        self._schema = schema
        self.damage = {slot: chunk for slot, chunk in enumerate(chunks) if isinstance(chunk, CorruptionError)}
        intact = [None if isinstance(chunk, CorruptionError) else chunk for chunk in chunks]
        self._gatherer = Gatherer(layout_of(schema), intact)

    def pick(self, references: np.ndarray, cuts: np.ndarray) -> Picked:
        lost = {}
        if self.damage:
            slots = references >> ROW_BITS
            is_lost = np.isin(slots, list(self.damage))
            lost = {place: self.damage[slots[place]] for place in np.flatnonzero(is_lost).tolist()}
            references, cuts = references[~is_lost], offsets_from_lengths(~is_lost)[cuts]
        gathered = self._gatherer.gather(references, cuts)
        return Picked(batches_of(self._schema, gathered, (cuts[1:] - cuts[:-1]).tolist()), lost)


def picked_in_parts(
    schema: Schema,
    owners: np.ndarray,
    chosen: np.ndarray,
    cuts: np.ndarray,
    pick: Callable[[int, np.ndarray, np.ndarray], Picked],
    each: Callable[..., Iterable[Any]] = map,
) -> Picked:
    """Pick records that have several sources. `pick(owner, chosen, cuts)` is called once for each, through `each`.

    The records of a single owner are not copied again.
    """
    if len(owners) and (owners == owners[0]).all():
        return pick(int(owners[0]), chosen, cuts)
    order = owners.argsort(kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(owners[order])) + 1) if len(owners) else []
    parts = each(lambda places: pick(int(owners[places[0]]), chosen[places], one_batch(places)), groups)
    references, chunks = np.full(len(chosen), -1), []
    lost: Lost = {}
    for slot, (places, ((batch,), own_lost)) in enumerate(zip(groups, parts, strict=True)):
        lost |= {int(places[place]): error for place, error in own_lost.items()}
        intact = np.delete(places, list(own_lost)) if own_lost else places
        references[intact] = slot << ROW_BITS | np.arange(len(batch))
        chunks.append(buffers_of(batch))
    if lost:
        references, cuts = references[references >= 0], offsets_from_lengths(references >= 0)[cuts]
    return Picked(LoadedChunks(schema, chunks).pick(references, cuts).batches, lost)
