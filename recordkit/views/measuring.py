"""How long the records of a view are, which token budgets and packings are planned from."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from recordkit.errors import UsageError
from recordkit.tensor.offsets import join_ranges
from recordkit.tensor.schema import Schema
from recordkit.views.base import View
from recordkit.views.reading import loading_pool, tasks_of

Result = TypeVar("Result")

LENGTHS_PER_TASK = 32
"""One task reads the lengths of this many chunks, of which they are a small part."""


def counted_fields(schema: Schema, length_of: str | Sequence[str] | None, counter: str) -> list[str]:
    """Return the names that a `length_of` option stands for. `counter` is what counts their rows."""
    if length_of is not None:
        names = list(length_of) if isinstance(length_of, list | tuple) else [length_of]
        if not names or not all(isinstance(name, str) for name in names):
            raise UsageError(f"length_of is a field's name, or a list of them, not {length_of!r:.80}.")
        return list(dict.fromkeys(map(str, names)))
    ragged = [name for name, type in schema.items() if type.is_number and type.levels]
    if len(ragged) != 1:
        raise UsageError(
            f"{counter} counts the rows of one field, and the numeric sequences here are {ragged or 'none'}. "
            "Name the field with length_of=."
        )
    return ragged


def measured_in_parts(
    view: View, chunks: np.ndarray, measure: Callable[[np.ndarray], Result], threads: int | None = None
) -> Iterator[tuple[np.ndarray, Result]]:
    """Yield a few of those chunks at a time, with what `measure` makes of the numbers of their records."""

    def run(task: np.ndarray) -> tuple[np.ndarray, Result]:
        return task, measure(join_ranges(view.starts[task], view.counts[task]))

    with loading_pool([view], threads) as pool:
        yield from pool.ordered(run, tasks_of(view, chunks[view.counts[chunks] > 0], LENGTHS_PER_TASK))


def all_lengths(
    view: View, measure: Callable[[np.ndarray], np.ndarray], threads: int | None = None, dtype: type = np.int32
) -> np.ndarray:
    """Return the length that `measure` gives for the number of each of the view's records."""
    lengths: np.ndarray = np.empty(len(view), dtype)
    for task, part in measured_in_parts(view, np.arange(len(view.counts)), measure, threads):
        lengths[view.starts[task[0]] :][: len(part)] = part
    return lengths
