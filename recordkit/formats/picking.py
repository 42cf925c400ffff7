"""To pick is to read chosen records, in a chosen order. This is what every way of doing so returns and shares."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from recordkit.errors import CorruptionError
from recordkit.kernels.gather import ROW_BITS, Buffers, Gatherer
from recordkit.tensor.batch import Batch, assemble_batch
from recordkit.tensor.buffers import batches_of, buffers_of, layout_of
from recordkit.tensor.cutting import pieces_of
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

    def until_lost(self) -> Iterator[Batch]:
        """Yield the records of the only batch that come before the first lost one, and then raise for that."""
        if self.lost and min(self.lost):
            yield self.batches[0][: min(self.lost)]
        yield from self.whole()


class Trim(NamedTuple):
    """In these fields, only a piece of each chosen record is wanted: its rows from a start up to a stop, or its end."""

    names: Sequence[str]
    starts: np.ndarray
    stops: np.ndarray

    def at(self, places: Any) -> Trim:
        return Trim(self.names, self.starts[places], self.stops[places])


def one_batch(chosen: np.ndarray) -> np.ndarray:
    """Return the cuts that keep all these records together."""
    return np.array([0, len(chosen)])


class RescuedChunk(NamedTuple):
    """What could be picked from a chunk that was too damaged to load."""

    buffers: Buffers
    rows: np.ndarray
    """The buffers hold just these rows of the chunk, which ascend."""
    lost: Lost
    """This goes by row."""


Loaded = Buffers | RescuedChunk | CorruptionError


class LoadedChunks:
    """Picks by (chunk, row) references from chunks that are in memory, or have turned out to be damaged."""

    def __init__(self, schema: Schema, chunks: Sequence[Loaded]) -> None:
        self._schema = schema
        self.damaged = {
            slot: each for slot, each in enumerate(chunks) if isinstance(each, RescuedChunk | CorruptionError)
        }
        buffers = [each.buffers if isinstance(each, RescuedChunk) else each for each in chunks]
        intact = [None if isinstance(each, CorruptionError) else each for each in buffers]
        self._gatherer = Gatherer(layout_of(schema), intact)

    def pick(self, references: np.ndarray, cuts: np.ndarray) -> Picked:
        lost = Lost()
        if self.damaged:
            references, is_kept = references.copy(), np.ones(len(references), bool)
            for slot in np.intersect1d(references >> ROW_BITS, list(self.damaged)).tolist():
                places, chunk = np.flatnonzero(references >> ROW_BITS == slot), self.damaged[slot]
                if isinstance(chunk, CorruptionError):
                    lost |= dict.fromkeys(places.tolist(), chunk)
                    continue
                rows = references[places] - (slot << ROW_BITS)
                references[places] += chunk.rows.searchsorted(rows) - rows
                is_lost = np.isin(rows, chunk.rows, invert=True)
                lost |= zip(places[is_lost].tolist(), map(chunk.lost.__getitem__, rows[is_lost].tolist()), strict=True)
            is_kept[list(lost)] = False
            references, cuts = references[is_kept], offsets_from_lengths(is_kept)[cuts]
        gathered = self._gatherer.gather(references, cuts)
        return Picked(batches_of(self._schema, gathered, (cuts[1:] - cuts[:-1]).tolist()), lost)


def trimmed(records: Picked, places: np.ndarray, cuts: np.ndarray, trim: Trim) -> Picked:
    """Cut pieces out of one batch of whole records. Piece `i` is of the record that was chosen at `places[i]`."""
    (batch,), is_lost = records.batches, np.isin(places, list(records.lost))
    lost = {place: records.lost[places[place]] for place in np.flatnonzero(is_lost).tolist()}
    places, cuts, trim = places[~is_lost], offsets_from_lengths(~is_lost)[cuts], trim.at(~is_lost)
    places = places - np.searchsorted(sorted(records.lost), places)
    whole = Schema(field for field in batch.schema.fields if field.name not in trim.names)
    uncut = LoadedChunks(whole, [buffers_of(assemble_batch(whole, [batch[name] for name in whole], len(batch)))])
    batches = []
    for part, own in zip(uncut.pick(places, cuts).batches, map(slice, cuts, cuts[1:]), strict=True):
        _, *bounds = trim.at(own)
        tensors = [part[name] if name in whole else pieces_of(batch[name], places[own], *bounds) for name in batch]
        batches.append(assemble_batch(batch.schema, tensors, len(part)))
    return Picked(batches, lost)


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
