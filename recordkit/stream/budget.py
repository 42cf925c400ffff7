"""What `max_tokens` needs of the data: each record's length, and a way to deal with those that are too long."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from recordkit.errors import CorruptionError, RecordKitError, UsageError
from recordkit.stream.line import Line, Passes, Stretch
from recordkit.stream.plan import Batching
from recordkit.stream.source import Source, pool_for
from recordkit.tensor.batch import Batch, assemble_batch
from recordkit.tensor.lod import LoDTensor, assemble, nulls_of
from recordkit.tensor.offsets import join_ranges, offsets_from_lengths
from recordkit.tensor.schema import Schema

_CHUNKS_PER_TASK = 32  # lengths are a small part of a chunk
_POSITIONS_AT_ONCE = 1 << 22


def budgeted_field(schema: Schema, length_of: str | None, too_long: str) -> str:
    """The field whose rows count against the budget."""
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


def read_lengths(source: Source, name: str, skips_damage: bool, threads: int | None) -> np.ndarray:
    """The rows that each of the source's records has in a field, as int32. Damaged ones count as 0."""
    schema = Schema([source.whole_schema.field(name)])
    lengths = np.zeros(len(source), np.int32)

    def read(task: np.ndarray) -> None:
        file, numbers = source.locate(task)
        for chunk, lod in zip(task.tolist(), file.load_lengths(numbers, schema), strict=True):
            if not isinstance(lod, CorruptionError):
                rows = _rows_per_record(lod)
                is_whole = len(rows) == source.counts[chunk]
                lengths[source.starts[chunk] : source.starts[chunk + 1]] = (
                    rows if is_whole else rows[source.rows(chunk)]
                )
            elif not skips_damage:
                raise lod

    with pool_for([source], threads) as workers:
        list(workers.map(read, source.tasks(np.flatnonzero(source.counts), _CHUNKS_PER_TASK)))
    return lengths


def refuse_too_long(source: Source, lengths: np.ndarray, batching: Batching) -> None:
    if batching.too_long == "raise" and len(lengths) and int(lengths.max()) > (batching.max_tokens or 0):
        over = np.flatnonzero(lengths > batching.max_tokens)
        file, _ = source.locate(source.starts.searchsorted(over[:1], "right") - 1)
        raise RecordKitError(
            f"{file.file.name}: record {over[0]} of the dataset has {lengths[over[0]]} rows in {batching.length_of!r}, "
            f"more than max_tokens={batching.max_tokens}. In all, {len(over):,} are too long. "
            f"Raise max_tokens to {lengths.max()}, or pass too_long='skip' or too_long='truncate'."
        )


def lengths_along(line: Line, lengths: Sequence[np.ndarray], stretches: Sequence[Stretch]) -> np.ndarray:
    """Each source's `lengths`, in the order of those stretches of the line."""
    ordered, done = np.empty(sum(stop - start for start, stop in stretches), np.int32), 0
    for first, last in stretches:
        for start in range(first, last, _POSITIONS_AT_ONCE):
            stop = min(start + _POSITIONS_AT_ONCE, last)
            spans = zip(line.passes, lengths, line.counts_before(start), line.counts_before(stop), strict=True)
            ordered[done : done + stop - start] = line.interleave(start, [_arranged(*span) for span in spans])
            done += stop - start
    return ordered


def within_budget(batch: Batch, name: str, budget: int, too_long: str) -> Batch:
    """The batch with the records that are too long skipped or truncated."""
    tensor = batch[name]
    if len(tensor.data) <= budget:
        return batch
    if too_long == "skip":
        return batch.take(np.flatnonzero(_rows_per_record(tensor.lod) <= budget))
    tensors = [_truncated(tensor, budget) if field == name else other for field, other in batch.items()]
    return assemble_batch(batch.schema, tensors, len(batch))


def _arranged(passes: Passes, lengths: np.ndarray, start: int, stop: int) -> np.ndarray:
    source, parts = passes.source, [np.empty(0, np.int64)]
    while start < stop:
        window = passes.window_at(start)
        stored = lengths[join_ranges(source.starts[window.chunks], source.counts[window.chunks])]
        parts.append(window.arrange(stored.astype(np.int64), start, int(min(stop, window.stop))))
        start += len(parts[-1])
    return np.concatenate(parts)


def _first_rows(lod: Sequence[np.ndarray]) -> np.ndarray:
    """The offsets, in rows, of the outermost level's entries."""
    bounds = lod[0]
    for offsets in lod[1:]:
        bounds = offsets[bounds]
    return bounds


def _rows_per_record(lod: Sequence[np.ndarray]) -> np.ndarray:
    return np.diff(_first_rows(lod))


def _truncated(tensor: LoDTensor, budget: int) -> LoDTensor:
    """Keep, on every level, the entries that start within their record's first `budget` rows."""
    bounds = _first_rows(tensor.lod)
    limits = bounds[:-1] + budget + (np.diff(bounds) <= budget)  # a record that fits keeps its empty last entries
    lod, kept = [], [np.ones(len(tensor), bool)]
    for level, offsets in enumerate(tensor.lod):
        inner = tensor.lod[level + 1 :]
        limits = np.repeat(limits, np.diff(offsets))
        kept.append((_first_rows(inner)[:-1] if inner else np.arange(len(tensor.data))) < limits)
        lod.append(offsets_from_lengths(kept[-1])[offsets][np.append(kept[-2], True)])
    nulls = [None if codes is None else codes[keep] for codes, keep in zip(nulls_of(tensor), kept, strict=True)]
    return assemble(tensor.data[kept[-1]], lod, nulls=nulls)
