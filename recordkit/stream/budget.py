"""What `max_tokens` needs of the data: each record's length, and what to do with records that are too long."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from recordkit.errors import CorruptionError, RecordKitError, RecordKitWarning, StorageError, UsageError
from recordkit.stream.order import EpochOrder, Passes, Range
from recordkit.tensor.batch import Batch, assemble_batch
from recordkit.tensor.lod import LoDTensor, assemble, nulls_of
from recordkit.tensor.offsets import offsets_from_lengths, row_offsets
from recordkit.tensor.schema import Schema
from recordkit.views.base import View
from recordkit.views.reading import loading_pool, tasks_of

_CHUNKS_PER_TASK = 32  # Lengths are a small part of a chunk.
_PLACES_AT_ONCE = 1 << 22


def budgeted_field(schema: Schema, length_of: str | None, too_long: str) -> str:
    """Return the name of the field whose rows count against the budget."""
    if length_of is None:
        ragged = [name for name, type in schema.items() if type.is_number and type.levels]
        if len(ragged) != 1:
            raise UsageError(
                f"max_tokens counts the rows of one field, and the numeric sequences here are {ragged or 'none'}. "
                "Name the field with length_of=."
            )
        length_of = ragged[0]
    elif not isinstance(length_of, str):
        raise UsageError(f"length_of names the one field whose rows max_tokens counts, so it cannot be {length_of!r}.")
    field = schema.field(length_of)
    if not field.type.depth:
        raise UsageError(f"length_of={length_of!r} is {field.type}, which has no length. Name a field of sequences.")
    if too_long == "truncate" and (not field.type.is_number or any(field.lists)):
        raise UsageError(
            f"Cutting {length_of!r} short would break its text, or the objects that hold it. Use too_long='skip'."
        )
    return length_of


def read_lengths(
    view: View, name: str, skips_damage: bool, threads: int | None
) -> tuple[np.ndarray, dict[int, CorruptionError]]:
    """Return how many rows each of the view's records has in a field, as int32, and the chunks that count as 0."""
    lengths, damage = np.zeros(len(view), np.int32), {}

    def read(task: np.ndarray) -> None:
        for chunk, loaded in zip(task.tolist(), view.load_lengths(task, name), strict=True):
            if not isinstance(loaded, CorruptionError):
                lengths[view.starts[chunk] : view.starts[chunk + 1]] = loaded
            elif skips_damage:
                damage[chunk] = loaded
            else:
                raise loaded

    with loading_pool([view], threads) as pool:
        list(pool.map(read, tasks_of(view, np.flatnonzero(view.counts), _CHUNKS_PER_TASK)))
    return lengths, damage


def warn_of_unmeasured(view: View, damage: Mapping[int, CorruptionError]) -> None:
    """Say that ranks may disagree. They do not speak to each other, so none can tell whether they do."""
    first = damage[min(damage)]
    warnings.warn(
        f"{first.path}, byte {first.offset}: damage here, in two reads, hides the lengths of "
        f"{view.counts[list(damage)].sum():,} records in all, so the batches are planned without them. If not every "
        "rank gives this very warning, their plans differ, and records will be lost or repeated: start them again.",
        RecordKitWarning,
        stacklevel=2,
    )


def refuse_healed(damage: Mapping[int, CorruptionError], chunks: np.ndarray) -> None:
    """Raise if a chunk that could be read had damaged lengths before, since the plan then rests on a bad read."""
    for chunk in np.unique(chunks).tolist():
        if chunk in damage:
            raise StorageError(
                f"{damage[chunk].path}, byte {damage[chunk].offset}: this chunk was damaged when the batches were "
                "planned, and is whole now. So they do not fit max_tokens, and other ranks may have planned others. "
                "Check the storage, and start this epoch again with a new stream."
            )


def refuse_too_long(view: View, lengths: np.ndarray, name: str, budget: int) -> None:
    if int(lengths.max(initial=0)) > budget:
        over = np.flatnonzero(lengths > budget)
        file = view.files[view.file_numbers(view.chunks_of(over[:1]))[0]]
        raise RecordKitError(
            f"{file.file.name}: record {over[0]} of the dataset has {lengths[over[0]]} rows in {name!r}, "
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
    tensors = [_truncated(tensor, budget) if field == name else other for field, other in batch.items()]
    return assemble_batch(batch.schema, tensors, len(batch))


def _arranged(passes: Passes, lengths: np.ndarray, start: int, stop: int) -> np.ndarray:
    parts = [np.empty(0, np.int32)]
    while start < stop:
        window = passes.window_at(start)
        parts.append(lengths[passes.arrange_by_number(window, start, int(min(stop, window.stop)))])
        start += len(parts[-1])
    return np.concatenate(parts)


def _truncated(tensor: LoDTensor, budget: int) -> LoDTensor:
    """Keep, on every level, the entries that start within their record's first `budget` rows."""
    bounds = row_offsets(tensor.lod)
    limits = bounds[:-1] + budget + (np.diff(bounds) <= budget)  # A record that fits keeps its empty last entries.
    lod, kept = [], [np.ones(len(tensor), bool)]
    for level, offsets in enumerate(tensor.lod):
        inner = tensor.lod[level + 1 :]
        limits = np.repeat(limits, np.diff(offsets))
        kept.append((row_offsets(inner)[:-1] if inner else np.arange(len(tensor.data))) < limits)
        lod.append(offsets_from_lengths(kept[-1])[offsets][np.append(kept[-2], True)])
    nulls = [None if codes is None else codes[keep] for codes, keep in zip(nulls_of(tensor), kept, strict=True)]
    return assemble(tensor.data[kept[-1]], lod, nulls=nulls)
