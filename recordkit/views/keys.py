"""A field read as a key, by which records are matched or grouped."""

from __future__ import annotations

import numpy as np

from recordkit.errors import UsageError
from recordkit.tensor.hashing import value_hashes
from recordkit.views.base import View
from recordkit.views.reading import one_value_each


def hashes_of(view: View, name: str, option: str) -> np.ndarray:
    """Return a uint64 for each record that stands for its value in a field. `option` is what the user named it by."""
    if not isinstance(name, str):
        raise UsageError(f"{option}= names one field, so it cannot be {name!r:.80}.")
    type = view.schema[name]
    if type.levels or type.shape or type.dtype.kind == "c":
        raise UsageError(f"{option}={name!r} is {type}. Name a field that has one number, text or time in each record.")
    return one_value_each(
        view.with_schema(view.schema.select(name)), lambda batch: value_hashes(batch[name]), np.uint64
    )
