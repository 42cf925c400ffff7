"""What `max_tokens` needs of the data: each record's length, and what to do with records that are too long."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import numpy as np

from recordkit.errors import RecordKitError, RecordKitWarning, StorageError, UsageError
from recordkit.formats.picking import Lost
from recordkit.stream.order import EpochOrder, Passes, Range
from recordkit.tensor.batch import Batch, assemble_batch
from recordkit.tensor.cutting import pieces_of, require_cuttable
from recordkit.tensor.offsets import row_offsets
from recordkit.tensor.schema import Schema
from recordkit.views.base import View
from recordkit.views.measuring import all_lengths, only_ragged_field

_PLACES_AT_ONCE = 1 << 22


def budgeted_field(schema: Schema, length_of: str | None, too_long: str) -> str:
    """Return the name of the field whose rows count against the budget."""
    if length_of is None:
        length_of = only_ragged_field(schema, "max_tokens")
    elif not isinstance(length_of, str):
        raise UsageError(f"length_of names the one field whose rows max_tokens counts, so it cannot be {length_of!r}.")
    field = schema.field(length_of)
    if not field.type.depth:
        raise UsageError(f"length_of={length_of!r} is {field.type}, which has no length. Name a field of sequences.")
    if too_long == "truncate":
        require_cuttable(field, "Use too_long='skip'.")
    return length_of


def read_lengths(view: View, name: str, skips_damage: bool, threads: int | None) -> tuple[np.ndarray, Lost]:
    """Return how many rows each of the view's records has in a field, as int32, and by number those that count as 0."""
    damage: Lost = {}

    def measure(numbers: np.ndarray) -> np.ndarray:
        lengths, lost = view.lengths(numbers, name)
        if lost and not skips_damage:
            raise lost[min(lost)]
        damage.update({int(numbers[place]): error for place, error in lost.items()})
        return lengths

    return all_lengths(view, measure, threads), damage


def warn_of_unmeasured(damage: Lost) -> None:
    """Say that ranks may disagree. They do not speak to each other, so none can tell whether they do."""
    first = damage[min(damage)]
    warnings.warn(
        f"{first.path}, byte {first.offset}: damage here, in two reads, hides the lengths of "
        f"{len(damage):,} records in all, so the batches are planned without them. If not every "
        "rank gives this very warning, their plans differ, and records will be lost or repeated: start them again.",
        RecordKitWarning,
        stacklevel=2,
    )


def refuse_healed(damage: Lost, numbers: np.ndarray) -> None:
    """Raise if a record that could be read had damaged lengths before, since the plan then rests on a bad read."""
    if len(healed := np.intersect1d(numbers, list(damage))):
        raise StorageError(
            f"{damage[healed[0]].path}, byte {damage[healed[0]].offset}: this chunk was damaged when the batches were "
            "planned, and is whole now. So they do not fit max_tokens, and other ranks may have planned others. "
            "Check the storage, and start this epoch again with a new stream."
        )


def refuse_too_long(view: View, lengths: np.ndarray, name: str, budget: int) -> None:
    if int(lengths.max(initial=0)) > budget:
        over = np.flatnonzero(lengths > budget)
        raise RecordKitError(
            f"{view.name_of(over[0])} has {lengths[over[0]]} rows in {name!r}, "
            f"more than max_tokens={budget}. In all, {len(over):,} are too long. "
            f"Raise max_tokens to {lengths.max()}, or pass too_long='skip' or too_long='truncate'."
        )


def lengths_in_order(order: EpochOrder, lengths: Sequence[np.ndarray], ranges: Sequence[Range]) -> np.ndarray:
    """Given each view's lengths in stored order, return those of the records in these ranges of the epoch order."""
    ordered, done = np.empty(sum(stop - start for start, stop in ranges), np.int32), 0
    for first, last in ranges:
        for start in range(first, last, _PLACES_AT_ONCE):
            stop = min(start + _PLACES_AT_ONCE, last)
            spans = zip(order.passes, lengths, order.counts_before(start), order.counts_before(stop), strict=True)
            ordered[done : done + stop - start] = order.interleave(start, [_arranged(*span) for span in spans])
            done += stop - start
    return ordered


def within_budget(name: str, budget: int, too_long: str, batch: Batch) -> Batch:
    """Return the batch with the records that are too long skipped or truncated."""
    tensor = batch[name]
    if len(tensor.data) <= budget:
        return batch
    if too_long == "skip":
        return batch.take(np.flatnonzero(np.diff(row_offsets(tensor.lod)) <= budget))
    truncated = pieces_of(tensor, np.arange(len(batch)), 0, budget)
    tensors = [truncated if field == name else other for field, other in batch.items()]
    return assemble_batch(batch.schema, tensors, len(batch))


def _arranged(passes: Passes, lengths: np.ndarray, start: int, stop: int) -> np.ndarray:
    parts = [np.empty(0, np.int32)]
    while start < stop:
        window = passes.window_at(start)
        parts.append(lengths[passes.arrange_by_number(window, start, int(min(stop, window.stop)))])
        start += len(parts[-1])
    return np.concatenate(parts)
