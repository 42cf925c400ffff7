"""Which records a filter keeps."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from recordkit.errors import CorruptionError, RecordKitWarning, UsageError
from recordkit.tensor.lod import LoDTensor, has_nulls
from recordkit.views.base import View
from recordkit.views.reading import one_value_each
from recordkit.views.selection import Subset


def filtered(view: View, keep: Any, columns: str | Sequence[str] | None) -> View:
    """Return the records for which `keep` is true, or gives true when it is called with batches of those columns."""
    if not callable(keep):
        if columns is not None:
            raise UsageError("columns= says what a function is given, and keep is no function. Leave columns= out.")
        return Subset(view, _mask(keep, len(view), "keep"))
    shown = view if columns is None else view.with_schema(view.schema.select(columns))
    try:
        mask = one_value_each(shown, lambda batch: _mask(keep(batch), len(batch), "keep(batch)"), np.bool_)
    except CorruptionError as error:
        remedy = f"A filter cannot skip damage, but with columns= it reads only those fields. {error.remedy}"
        raise CorruptionError(error.path, error.offset, error.cause, remedy) from None
    return Subset(view, mask)


def _mask(value: Any, count: int, what: str) -> np.ndarray:
    has_gaps = has_nulls(value) if isinstance(value, LoDTensor) else np.ma.is_masked(value)
    mask = np.empty(count, object) if has_gaps else np.asarray(value)
    if mask.shape != (count,):
        raise UsageError(
            f"{what} must have a bool for each of the {count:,} records, but has the shape {mask.shape}. "
            'An example is lambda batch: batch["label"] == 1.'
        )
    index = getattr(value, "index", None)
    if not getattr(index, "is_monotonic_increasing", True) and np.asarray(index).dtype.kind in "iu":
        warnings.warn(
            f"{what} is a pandas Series whose index is out of order, and it is matched to the records by position. "
            "Pass its .sort_index() to go by the index, or its .to_numpy() to go by position without this warning.",
            RecordKitWarning,
            stacklevel=4,
        )
    if mask.dtype != bool and count:
        problem = "has nulls or other objects" if mask.dtype == object else f"is {mask.dtype}"
        raise UsageError(
            f"{what} must be True or False for each record, but {problem}. Compare it with something, and decide "
            "what a null means. take() reads records by their numbers."
        )
    return mask
