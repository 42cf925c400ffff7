"""Packing by best fit.

Records are fitted within groups, so that rows can be read in long runs. A group is several blocks of consecutive
records. They lie far apart, so that it has both short and long records even if the data is sorted.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recordkit.errors import RecordKitError, RecordKitWarning
from recordkit.kernels.fitting import fill_rows
from recordkit.tensor.offsets import join_ranges, offsets_from_lengths
from recordkit.views.base import View
from recordkit.views.measuring import all_lengths
from recordkit.views.packing.strategy import VERSION, Pieces, Strategy, parts_of_large

TOO_LONG = ("raise", "skip", "truncate", "split")

_BLOCK_TOKENS, _LEAST_GROUP_BLOCKS, _LEAST_GROUP_ROWS = 1 << 17, 8, 64
_NEGLIGIBLE = 200  # Groups are given up only to save more than one row in this many.


class _FittedGroup(NamedTuple):
    records: np.ndarray
    parts: np.ndarray
    """Row by row, these are each piece's record, and how many pieces of that record come before it."""
    piece_counts: np.ndarray
    row_bytes: np.ndarray


class BestFit(Strategy):
    """Rows of whole records, each filled with the longest ones that fit. It keeps the records of every row."""

    def __init__(self, view: View, names: Sequence[str], length: int, too_long: str) -> None:
        super().__init__(view, names, length)
        self._too_long, self.cuts_records = too_long, too_long in ("truncate", "split")
        self._bytes_each = -(-view.own_sizes() // np.maximum(view.counts, 1))  # This is the mean in each chunk.

    def identity(self) -> bytes:
        return repr(("best_fit", VERSION, self.length, sorted(self.names), self._too_long)).encode()

    def plan(self) -> tuple[np.ndarray, np.ndarray]:
        lengths = all_lengths(self.view, self._intact_lengths)
        self._report_too_long(lengths)
        groups = self._fit_all(lengths, self._repeats(lengths))
        self._records, self._parts, piece_counts, row_bytes = map(np.concatenate, zip(*groups, strict=True))
        self._offsets, bytes_before = _narrowed(offsets_from_lengths(piece_counts)), offsets_from_lengths(row_bytes)
        starts = offsets_from_lengths([len(group.row_bytes) for group in groups])
        starts, _ = parts_of_large(starts, bytes_before[starts])
        return starts, bytes_before[starts]

    def pieces(self, rows: np.ndarray) -> Pieces:
        firsts = self._offsets[rows].astype(np.int64)
        counts = self._offsets[rows + 1] - firsts
        chosen = join_ranges(firsts, counts)
        records, starts = self._records[chosen].astype(np.int64), self._parts[chosen].astype(np.int64) * self.length
        return Pieces(records, starts, starts + self.length, offsets_from_lengths(counts))

    def _fit_all(self, lengths: np.ndarray, repeats: np.ndarray | None) -> list[_FittedGroup]:
        """Fit each group alone, or else all records together if that takes clearly fewer rows."""
        tokens_before = offsets_from_lengths(self._kept(lengths))
        total = int(tokens_before[-1])
        firsts = tokens_before[:-1].searchsorted(np.arange(0, total + 1, _BLOCK_TOKENS))
        del tokens_before
        sizes = np.diff(firsts, append=len(lengths))
        count = max(len(firsts) // max(_LEAST_GROUP_BLOCKS, _LEAST_GROUP_ROWS * self.length // _BLOCK_TOKENS), 1)
        groups = [self._fit(join_ranges(firsts[at::count], sizes[at::count]), lengths, repeats) for at in range(count)]
        rows = sum(len(group.row_bytes) for group in groups)
        most = rows - rows // _NEGLIGIBLE - 1
        if count > 1 and total <= most * self.length:
            whole = self._fit(np.arange(len(lengths)), lengths, repeats)
            groups = [whole] if len(whole.row_bytes) <= most else groups
        return groups

    def _fit(self, records: np.ndarray, every_length: np.ndarray, repeats: np.ndarray | None) -> _FittedGroup:
        if self._too_long == "skip":
            records = records[every_length[records] <= self.length]
        parts = np.zeros(len(records), np.int64)
        if self._too_long == "split":
            counts = np.maximum(-(-every_length[records] // self.length), 1).astype(np.int64)
            records, parts = np.repeat(records, counts), join_ranges(parts, counts)
        lengths = every_length[records]
        tokens = np.minimum(lengths - parts * self.length, self.length)
        keys = np.sort((self.length - tokens) << 32 | np.arange(len(tokens)))  # This is quicker than a stable argsort.
        filled = np.count_nonzero(tokens)
        order, offsets = fill_rows(self.length - (keys[:filled] >> 32), self.length)
        if filled < len(keys):  # Empty records fit anywhere, and are dealt out so that no row gets thousands.
            dealt = np.arange(len(keys) - filled) % max(len(offsets) - 1, 1)
            rows = np.append(np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)), dealt)
            order = np.append(order, np.arange(filled, len(keys)))[rows.argsort(kind="stable")]
            offsets = offsets_from_lengths(np.bincount(rows))
        order = keys[order] & 0xFFFFFFFF
        piece_bytes = self._bytes_each[self.view.chunks_of(records)] * (tokens + 1) // (lengths + 1)
        if repeats is not None:
            piece_bytes += repeats[records]
        row_bytes = np.diff(offsets_from_lengths(piece_bytes[order])[offsets])
        return _FittedGroup(_narrowed(records[order]), _narrowed(parts[order]), np.diff(offsets), row_bytes)

    def _repeats(self, lengths: np.ndarray) -> np.ndarray | None:
        """Return the bytes that come again with each piece of a split record, or None if they are few in all."""
        if self._too_long != "split" or not (lengths > self.length).any():
            return None
        repeats = all_lengths(self.view, self._uncut_bytes) * (lengths > self.length)
        return repeats if self._weighs(int((repeats * (lengths // self.length).astype(np.int64)).sum())) else None

    def _kept(self, lengths: np.ndarray) -> np.ndarray:
        """Return how many tokens of each record are packed."""
        if self._too_long == "split":
            return lengths
        return np.where(lengths > self.length, 0 if self._too_long == "skip" else self.length, lengths)

    def _report_too_long(self, lengths: np.ndarray) -> None:
        over = np.flatnonzero(lengths > self.length)
        if len(over) and self._too_long == "raise":
            raise RecordKitError(
                f"{self.view.name_of(over[0], self.names[0])} has {lengths[over[0]]} rows in {self.names[0]!r}, more "
                f"than the {self.length} of a packed row. In all, {len(over):,} are too long. Pack to {lengths.max()}, "
                "or pass too_long='split', 'truncate' or 'skip'."
            )
        if len(over) and self._too_long != "split":
            total, lost = lengths.sum(dtype=np.int64), (lengths[over] - self._kept(lengths[over])).sum(dtype=np.int64)
            warnings.warn(
                f"pack() {self._too_long}s {len(over):,} of {len(lengths):,} records, which are longer than "
                f"{self.length}. That leaves out {lost:,} of {total:,} tokens. too_long='split' would keep them.",
                RecordKitWarning,
                stacklevel=6,
            )


def _narrowed(numbers: np.ndarray) -> np.ndarray:
    most = int(numbers.max(initial=0))
    return numbers if most >> 32 else numbers.astype(np.min_scalar_type(most))
