"""What joins and packings share: their records are built from those of other views, which are picked by number."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from recordkit.errors import CorruptionError
from recordkit.formats.picking import Lost, Picked, Trim
from recordkit.kernels.gather import Buffers
from recordkit.storage.files import Allocate
from recordkit.tensor.batch import Batch
from recordkit.tensor.buffers import buffers_of
from recordkit.tensor.offsets import join_ranges, offsets_from_lengths
from recordkit.views.base import View

Result = TypeVar("Result")


class LostError(Exception):
    """Damage has cost some of the records that a view was to build. `despite_damage` goes on without them."""

    def __init__(self, lost: Lost) -> None:
        self.lost = lost


class Derived(View):
    """A view whose chunks are only runs of records that are cheap to build together.

    Picking consecutive records decodes each page once, so loading needs no way of its own.
    """

    chunks_per_task = 12  # A call costs more Python than one to a file.

    @abstractmethod
    def build(self, numbers: np.ndarray, cuts: np.ndarray, trim: Trim | None) -> list[Batch]:
        """Return the batches that `pick` asks for, or raise a LostError."""

    def set_chunks(self, starts: np.ndarray, bytes_before: np.ndarray) -> None:
        """Given the first record of each chunk and the bytes before it, each with the end, note the chunks."""
        self.counts, self.sizes = np.diff(starts), np.diff(bytes_before)
        self.indexed_sizes, self.record_bytes = self.sizes, float(self.sizes.sum() / max(starts[-1], 1))

    def set_sources(self, sources: Sequence[View], records_each: float = 1) -> None:
        """Note what reading costs, given the views that are read and how many of their records make one of these."""
        picking = sum(source.pick_bytes for source in sources) * max(records_each, 1)
        loading = sum(min(len(each) * each.pick_bytes, each.sizes[each.counts > 0].sum()) for each in sources)
        self.pick_bytes = max(picking, 1)
        self.picks_per_chunk = max(loading / max(len(self.counts), 1) / self.pick_bytes, 1)

    def file_numbers(self, chunks: np.ndarray) -> np.ndarray:
        return np.zeros_like(chunks)

    def has_pages(self, chunk: int) -> bool:
        return True

    def load(self, chunks: np.ndarray, allocate: Allocate) -> list[Buffers | CorruptionError]:
        cuts = offsets_from_lengths(self.counts[chunks])
        batches, lost = self.pick(join_ranges(self.starts[chunks], self.counts[chunks]), cuts)
        damage = dict(zip((cuts.searchsorted(list(lost), "right") - 1).tolist(), lost.values(), strict=True))
        return [damage.get(slot) or buffers_of(batch) for slot, batch in enumerate(batches)]

    def pick(self, numbers: np.ndarray, cuts: np.ndarray, trim: Trim | None = None) -> Picked:
        def build(kept: np.ndarray) -> list[Batch]:
            return self.build(numbers[kept], kept.searchsorted(cuts), trim and trim.at(kept))

        return Picked(*despite_damage(build, len(numbers)))


def intact(picked: Picked) -> list[Batch]:
    """Return the batches, or raise a LostError."""
    if picked.lost:
        raise LostError(picked.lost)
    return picked.batches


def despite_damage(make: Callable[[np.ndarray], Result], count: int) -> tuple[Result, Lost]:
    """Call `make` with the places of so many records, and return what it gives for the intact ones, and the others.

    Damage is rare, so it is simply called again without the records that its LostError names.
    """
    places, lost = np.arange(count), Lost()
    while True:
        try:
            return make(places), lost
        except LostError as damage:
            lost |= {int(places[at]): error for at, error in damage.lost.items()}
            places = np.delete(places, list(damage.lost))


def thinned(bytes_before: np.ndarray, size: int) -> np.ndarray:
    """Given the bytes before each possible bound of a chunk, return which bounds to keep for chunks of about `size`.

    >>> thinned(np.array([0, 3, 6, 11, 40, 42]), 10).tolist()
    [0, 3, 4, 5]
    """
    is_kept = np.diff(bytes_before // size, prepend=-1) > 0
    is_kept[-1] = True
    return np.flatnonzero(is_kept)
