"""What a token budget and `by_length` need of the data: each record's lengths, and what to do with too long ones."""

from __future__ import annotations

import math
import numbers
import warnings
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from recordkit.arguments import count_or_none
from recordkit.errors import RecordKitError, RecordKitWarning, StorageError, UsageError
from recordkit.formats.picking import Lost, one_batch
from recordkit.stream.order import EpochOrder, Passes, Range
from recordkit.tensor.batch import Batch, assemble_batch, origin_of, set_origin
from recordkit.tensor.cutting import pieces_of, require_cuttable
from recordkit.tensor.lod import LoDTensor, nulls_of
from recordkit.tensor.offsets import row_offsets
from recordkit.tensor.schema import Schema
from recordkit.views.base import Measured, View
from recordkit.views.measuring import all_lengths, counted_fields

_PLACES_AT_ONCE = 1 << 22
_MOST_COMPARED = 1000
_LONGEST = np.iinfo(np.int32).max


def checked_budget(schema: Schema, max_tokens: Any, length_of: Any, too_long: str) -> tuple[Any, tuple[str, ...]]:
    """Return the budget, and the names of the fields that count against it."""
    fields = [
        schema.field(name) for name in counted_fields(schema, length_of, "max_tokens" if max_tokens else "by_length")
    ]
    for field in fields:
        name, type = field.name, field.type
        if not type.depth and (type.shape or type.dtype.kind not in "iuf"):
            raise UsageError(f"length_of={name!r} is {type}, which has no length. Name sequences, or a number.")
        if too_long == "truncate" and not type.depth:
            raise UsageError(f"length_of={name!r} is a number, which cannot be cut short. Use too_long='skip'.")
        if too_long == "truncate":
            require_cuttable(field, "Use too_long='skip'.")
    is_fraction = isinstance(max_tokens, numbers.Real) and not isinstance(max_tokens, numbers.Integral)
    if is_fraction and 0 < max_tokens < math.inf and not any(field.type.depth for field in fields):
        return float(max_tokens), tuple(field.name for field in fields)
    return count_or_none("max_tokens", max_tokens), tuple(field.name for field in fields)


def read_lengths(view: View, name: str, skips_damage: bool, threads: int | None) -> tuple[np.ndarray, Lost]:
    """Return each record's length in a field, and by number the damaged records, which count as 0.

    That is its rows as int32 or, if the field is a number, that number as float64.
    """
    damage, is_number = Lost(), name in view.schema and not view.schema[name].depth
    source = view.with_schema(view.schema.select(name)) if is_number else view

    def measure(numbers: np.ndarray) -> np.ndarray:
        lengths, lost = _stated_lengths(source, numbers, name) if is_number else view.lengths(numbers, name)
        if lost and not skips_damage:
            raise lost[min(lost)]
        damage.update({int(numbers[place]): error for place, error in lost.items()})
        return lengths

    return all_lengths(view, measure, threads, np.float64 if is_number else np.int32), damage


def in_units(lengths: Sequence[np.ndarray], budget: float | None) -> tuple[list[np.ndarray], int]:
    """Given one field's lengths in each view, return them as int32, and the budget in the same units.

    Numbers are scaled by a power of two and rounded up, so that no machine's sums differ, and none passes the budget.
    """
    if lengths[0].dtype == np.int32:
        return list(lengths), min(int(budget or 1 << 62), 1 << 62)
    most = budget or max(float(each.max(initial=1)) for each in lengths)
    scale = 2.0 ** (30 - math.frexp(most)[1])
    units = math.floor(most * scale)
    scaled = [
        np.where(each > most, units + 1, np.minimum(np.ceil(np.minimum(each, most) * scale), units)) for each in lengths
    ]
    return [each.astype(np.int32) for each in scaled], units if budget else 1 << 62


def skip_or_clip(lengths: np.ndarray, budgets: np.ndarray, too_long: str) -> np.ndarray:
    """Given a row of lengths for each budget, return the places of the records to skip, and clip the others."""
    limits = np.minimum(budgets, _LONGEST).astype(np.int32)[:, None]
    skipped = np.flatnonzero((lengths > limits).any(axis=0)) if too_long == "skip" else np.empty(0, np.int64)
    np.minimum(lengths, limits, out=lengths)
    return skipped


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


def refuse_too_long(view: View, lengths: np.ndarray, name: str, budget: float) -> None:
    if lengths.max(initial=0).item() > budget:
        over = np.flatnonzero(lengths > budget)
        length = lengths[over[0]]
        has, remedy = f"{length} rows in {name!r}", "too_long='skip' or too_long='truncate'"
        if lengths.dtype != np.int32:
            has, remedy = f"{name}={length}", "too_long='skip'"
        raise RecordKitError(
            f"{view.name_of(over[0], name)} has {has}, more than max_tokens={budget}. In all, {len(over):,} are too "
            f"long. Raise max_tokens to {math.ceil(lengths.max())}, or pass {remedy}."
        )


def warn_of_too_long(views: Sequence[View], lengths: dict[str, list[np.ndarray]], budget: float, too_long: str) -> None:
    """Say how much is skipped or truncated, given each counted field's lengths in each view."""
    limit = min(budget, _LONGEST) if any(each[0].dtype == np.int32 for each in lengths.values()) else budget
    over = [
        np.flatnonzero(np.any([each > limit for each in own], axis=0)) for own in zip(*lengths.values(), strict=True)
    ]
    if not (count := sum(map(len, over))):
        return
    losses = []
    for name, by_view in lengths.items():
        cut = np.concatenate([each[numbers] for each, numbers in zip(by_view, over, strict=True)]).astype(np.float64)
        lost = (cut if too_long == "skip" else np.maximum(cut - budget, 0)).sum()
        total, unit = sum(each.sum(dtype=np.float64) for each in by_view), " tokens" * (by_view[0].dtype == np.int32)
        losses.append(f"{lost:,.12g} of {total:,.12g}{unit} in {name!r}")
    message = (
        f"The stream {too_long}s {count:,} of {sum(map(len, views)):,} records, which are longer than "
        f"max_tokens={budget}. That leaves out {' and '.join(losses)}."
    )
    if too_long == "truncate":
        by_view = next(iter(lengths.values()))
        view, numbers, own = next(each for each in zip(views, over, by_view, strict=True) if len(each[1]))
        if uncut := _equally_long(view, lengths.keys(), numbers[:_MOST_COMPARED], own):
            message += f" {uncut} are as long, but stay uncut. To cut them too, pass length_of={[*lengths, *uncut]}."
    warnings.warn(message, RecordKitWarning, stacklevel=2)


def lengths_in_order(order: EpochOrder, lengths: Sequence[Sequence[np.ndarray]], ranges: Sequence[Range]) -> np.ndarray:
    """Given lengths by field and view in stored order, return a row for each field with those of these ranges."""
    ordered, done = np.empty((len(lengths), sum(stop - start for start, stop in ranges)), np.int32), 0
    for first, last in ranges:
        for start in range(first, last, _PLACES_AT_ONCE):
            stop = min(start + _PLACES_AT_ONCE, last)
            by_view = zip(*lengths, strict=True)
            spans = zip(order.passes, by_view, order.counts_before(start), order.counts_before(stop), strict=True)
            for row, parts in zip(ordered, zip(*(_arranged(*span) for span in spans), strict=True), strict=True):
                row[done : done + stop - start] = order.interleave(start, parts)
            done += stop - start
    return ordered


def within_budget(names: Sequence[str], budget: float, too_long: str, batch: Batch) -> Batch:
    """Return the batch with the records that are too long skipped or truncated."""
    fields = {name: tensor for name in names if not (tensor := batch[name]).lod or len(tensor.data) > budget}
    if not fields:
        return batch
    if too_long == "skip":
        is_over = np.any([_lengths_in(tensor) > budget for tensor in fields.values()], axis=0)
        return batch.take(np.flatnonzero(~is_over)) if is_over.any() else batch
    cut = {name: pieces_of(tensor, np.arange(len(batch)), 0, int(budget)) for name, tensor in fields.items()}
    trimmed = assemble_batch(batch.schema, [cut.get(name, tensor) for name, tensor in batch.items()], len(batch))
    return set_origin(trimmed, origin) if (origin := origin_of(batch)) else trimmed


def _lengths_in(tensor: LoDTensor) -> np.ndarray:
    return np.diff(row_offsets(tensor.lod)) if tensor.lod else tensor.data.astype(np.float64)


def _stated_lengths(view: View, numbers: np.ndarray, name: str) -> Measured:
    """Read a field, such as a duration, that holds each record's length."""
    (batch,), lost = view.pick(numbers, one_batch(numbers))
    lengths, places = np.zeros(len(numbers)), np.delete(np.arange(len(numbers)), list(lost))
    (codes,) = nulls_of(batch[name])
    lengths[places] = batch[name].data if codes is None else np.where(codes, np.nan, batch[name].data)
    if len(wrong := np.flatnonzero(~(np.isfinite(lengths) & (lengths >= 0)))):
        value = batch[name][int(places.searchsorted(wrong[0]))]
        raise RecordKitError(
            f"{view.name_of(numbers[wrong[0]], name)} has {name}={value}, which is no length. "
            "Leave out such records with filter(), or name another field with length_of=."
        )
    return Measured(lengths, lost)


def _equally_long(view: View, cut: Collection[str], numbers: np.ndarray, lengths: np.ndarray) -> list[str]:
    """Return the other fields of numbers that have these lengths in those records, and in the first few."""
    numbers = np.union1d(numbers, np.arange(min(len(view), _MOST_COMPARED)))
    others = [other for other, type in view.schema.items() if type.is_number and type.levels and other not in cut]
    return [other for other in others if np.array_equal(view.lengths(numbers, other).lengths, lengths[numbers])]


def _arranged(passes: Passes, lengths: Sequence[np.ndarray], start: int, stop: int) -> list[np.ndarray]:
    """Return each field's lengths at those places of one view's order."""
    parts = [[each[:0]] for each in lengths]
    while start < stop:
        window = passes.window_at(start)
        numbers = passes.arrange_by_number(window, start, int(min(stop, window.stop)))
        for part, each in zip(parts, lengths, strict=True):
            part.append(each[numbers])
        start += len(numbers)
    return list(map(np.concatenate, parts))
