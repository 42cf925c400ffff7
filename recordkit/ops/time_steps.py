"""The order in which a recurrence visits a batch's rows: the first of every sequence, then the second, and so on."""

from __future__ import annotations

import numpy as np

from recordkit.runtime.picked_rows import take_rows
from recordkit.tensor.lod import LoDTensor
from recordkit.tensor.offsets import join_ranges, offsets_from_lengths


class TimeSteps:
    """Takes the innermost sequences longest first, so that those which last to a step are always the first so many.

    >>> steps = TimeSteps(LoDTensor(np.arange(5), [[0, 2, 2, 5]]))
    >>> steps.order.tolist(), steps.rows.tolist(), steps.starts.tolist()
    ([2, 0, 1], [2, 0, 3, 1, 4], [0, 2, 4, 5])
    """

    def __init__(self, sequences: LoDTensor, is_reverse: bool = False) -> None:
        offsets, self._direction = sequences.lod[-1], -1 if is_reverse else 1
        lengths = np.diff(offsets)
        self.order = np.argsort(-lengths, kind="stable")
        """The numbers of the sequences, longest first."""
        active = len(lengths) - np.bincount(lengths, minlength=1).cumsum()[:-1]
        self.starts = offsets_from_lengths(active)
        """Where each step starts in `rows`."""
        firsts = (offsets[1:] - 1 if is_reverse else offsets[:-1])[self.order]
        steps = np.repeat(np.arange(len(active)), active)
        self.rows = firsts[join_ranges(np.zeros_like(active), active)] + self._direction * steps
        self._firsts = firsts[: np.count_nonzero(lengths)]

    def previous(self, states: np.ndarray, initial: np.ndarray) -> np.ndarray:
        """For each row the state of the step before, or its sequence's among `initial`, which is longest first."""
        index = np.arange(len(states)) - self._direction
        index[self._firsts] = -1
        shifted = take_rows(states, index)
        shifted[self._firsts] = initial[: len(self._firsts)]
        return shifted

    def by_sequence(self, longest_first: np.ndarray) -> np.ndarray:
        """A row for each sequence, back in the batch's order."""
        return longest_first[np.argsort(self.order)]
