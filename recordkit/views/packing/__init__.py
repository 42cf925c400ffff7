"""Packing: a view whose records are rows of about equal length. This checks the options and chooses the strategy."""

from __future__ import annotations

from collections.abc import Sequence

from recordkit.arguments import one_of, whole_number
from recordkit.errors import UsageError
from recordkit.limits import MAX_RECORD_BYTES
from recordkit.tensor.cutting import require_cuttable
from recordkit.views.base import View
from recordkit.views.measuring import counted_fields
from recordkit.views.packing.best_fit import TOO_LONG, BestFit
from recordkit.views.packing.concat import Concat
from recordkit.views.packing.view import Packing

_STRATEGIES = ("best_fit", "concat")


def packed(view: View, length: int, length_of: str | Sequence[str] | None, strategy: str, too_long: str) -> View:
    if (length := whole_number("length", length, least=1)) > MAX_RECORD_BYTES:
        raise UsageError(f"A row of {length:,} tokens is beyond the limit for a record. Pack to a smaller length.")
    names = counted_fields(view.schema, length_of, "pack()")
    too_long, is_concat = one_of("too_long", too_long, TOO_LONG), one_of("strategy", strategy, _STRATEGIES) == "concat"
    chosen = Concat(view, names, length) if is_concat else BestFit(view, names, length, too_long)
    for field in map(view.schema.field, names):
        if not (field.type.is_number and field.type.levels):
            raise UsageError(f"length_of={field.name!r} is {field.type}. Name a field of sequences of numbers.")
        if chosen.cuts_records:
            require_cuttable(field, "Use strategy='best_fit' with too_long='skip'.")
    view.require_seekable("pack()")
    return Packing(chosen)
