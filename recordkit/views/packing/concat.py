"""Packing by concatenation."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby

import numpy as np

from recordkit.errors import RecordKitError
from recordkit.formats.base import CHUNK_BYTES
from recordkit.formats.picking import Lost
from recordkit.tensor.offsets import join_ranges, offsets_from_lengths
from recordkit.views.derived import thinned
from recordkit.views.measuring import measured_in_parts
from recordkit.views.packing.strategy import VERSION, Pieces, Strategy, parts_of_large, require_intact_rows


class Concat(Strategy):
    """The records end to end, cut every `length` tokens. It keeps only the number of tokens before each chunk."""

    cuts_records = True

    def identity(self) -> bytes:
        return repr(("concat", VERSION, self.length, sorted(self.names))).encode()

    def plan(self) -> tuple[np.ndarray, np.ndarray]:
        view = self.view
        totals, *others = (view.known_totals(name) for name in self.names)
        is_unknown = np.logical_or.reduce([totals < 0, *(other != totals for other in others)])
        totals[is_unknown] = self._chunk_sums(np.flatnonzero(is_unknown), self._intact_lengths)
        self._tokens_before = offsets_from_lengths(totals)
        # Records without any tokens still make a row.
        self._rows = max(-(-int(self._tokens_before[-1]) // self.length), min(len(view), 1))
        # A row belongs to the chunk that it starts in.
        starts, bytes_before = -(-self._tokens_before // self.length), offsets_from_lengths(self._sizes(totals))
        starts[-1] = self._rows
        kept = thinned(bytes_before, CHUNK_BYTES)
        return parts_of_large(starts[kept], bytes_before[kept])

    def _sizes(self, totals: np.ndarray) -> np.ndarray:
        """Return about how many bytes each of the view's chunks takes once it is packed, given its tokens."""
        view, sizes = self.view, self.view.own_sizes()
        most = np.full(len(totals), float(self._fixed_bytes))
        for name, row_bytes in self._row_bytes.items():
            most += np.where((known := view.known_totals(name)) < 0, sizes, known * row_bytes)
        if most @ totals / self.length <= sizes.sum():  # Even at worst little is repeated, so nothing need be read.
            return sizes

        def measure(numbers: np.ndarray) -> np.ndarray:
            return self._uncut_bytes(numbers) * self._measure(numbers).lengths // self.length

        repeated = self._chunk_sums(np.arange(len(totals)), measure)
        return sizes + repeated if self._weighs(int(repeated.sum())) else sizes

    def _chunk_sums(self, chunks: np.ndarray, measure: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return, for each of those chunks, the sum of what `measure` gives for its records."""
        sums = np.zeros(len(self.view.counts), np.int64)
        for task, each in measured_in_parts(self.view, chunks, measure):
            sums[task] = np.add.reduceat(each, offsets_from_lengths(self.view.counts[task])[:-1])
        return sums[chunks]

    def pieces(self, rows: np.ndarray) -> Pieces:
        begins = rows * self.length
        ends = begins + self.length + (rows == self._rows - 1)  # The last row takes the empty records at the very end.
        firsts, stops = self._tokens_before[1:].searchsorted(begins), self._tokens_before[:-1].searchsorted(ends)
        numbers, positions, lengths, lost = self._records_in(np.unique(join_ranges(firsts, stops - firsts)))
        # An empty record counts as holding the token that follows it.
        first_pieces = (positions + np.maximum(lengths, 1)).searchsorted(begins, "right")
        counts = positions.searchsorted(ends) - first_pieces
        chosen, offsets = join_ranges(first_pieces, counts), offsets_from_lengths(counts)
        require_intact_rows(offsets, chosen, lost)
        starts = np.repeat(begins, counts) - positions[chosen]
        return Pieces(numbers[chosen], np.maximum(starts, 0), starts + self.length, offsets)

    def _records_in(self, chunks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, Lost]:
        """Return the records of those chunks, where each starts among all the tokens, its length, and the lost ones."""
        view, origins = self.view, self._tokens_before[chunks]
        counts, totals = view.counts[chunks], self._tokens_before[chunks + 1] - origins
        numbers, bounds = join_ranges(view.starts[chunks], counts), offsets_from_lengths(counts)
        lengths, lost = self._measure(numbers)
        # From a chunk's first lost record to its last, all that is known is how many tokens they have together.
        for slot, places in groupby(sorted(lost), lambda place: bounds.searchsorted(place, "right") - 1):
            first, *others = places
            hidden = range(first, max(others, default=first) + 1)
            lengths[hidden], lost = 0, dict.fromkeys(hidden, lost[first]) | lost
            lengths[first] = max(totals[slot] - lengths[bounds[slot] : bounds[slot + 1]].sum(), 0)
        before = offsets_from_lengths(lengths)
        if (wrong := before[bounds[1:]] - before[bounds[:-1]] != totals).any():
            raise RecordKitError(
                f"{view.name_of(view.starts[chunks[wrong.argmax()]], self.names[0])} starts a chunk that has another "
                "number of tokens than its file's footer says. Convert the file again."
            )
        return numbers, before[:-1] + np.repeat(origins - before[bounds[:-1]], counts), lengths, lost
