"""The interface that lets a stream, `take` or a conversion read records without knowing where they come from."""

from __future__ import annotations

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recordkit.errors import CorruptionError, UsageError
from recordkit.formats.base import ChunkFile
from recordkit.formats.picking import Lost, Picked, Trim
from recordkit.kernels.gather import Buffers
from recordkit.storage.files import Allocate
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.origin import Address
from recordkit.tensor.schema import Schema
from recordkit.threads import computed_once


class Measured(NamedTuple):
    lengths: np.ndarray
    """This is how many rows of data each chosen record has in a field (int64). A lost one counts as having none."""
    lost: Lost


class View(ABC):
    """Records, numbered from 0 and grouped into chunks. They are read by loading chunks, or are picked by number.

    A view never changes, holds nothing open, pickles, and is safe between threads. Its chunks need not be stored ones:
    it may build their buffers in any way, as long as their counts are known beforehand.
    """

    files: Sequence[ChunkFile]
    """All the files that it reads from."""
    appends: Sequence[Sequence[str]]
    """For each append to a folder that it reads from, the paths that open the folder as it was before."""
    schema: Schema
    counts: np.ndarray
    """How many of the view's records each chunk holds, which may be 0."""
    sizes: np.ndarray
    """About how many bytes each chunk takes once it is loaded, in all its fields. Windows go by this."""
    indexed_sizes: np.ndarray
    """How many bytes each chunk has by its file's index. That is far fewer, if it is compressed or lacks fields."""
    record_bytes: float
    """The mean size of a record, in all its fields."""
    picks_per_chunk: float
    """About this many records can be picked in the time that it takes to load a chunk."""
    chunks_per_task = 7
    """Loading this many local chunks at once spreads the cost of a call, and still keeps every thread busy."""

    @abstractmethod
    def identity(self) -> bytes:
        """Return what tells these records from others, wherever the files lie and whichever fields are read."""

    @abstractmethod
    def with_schema(self, schema: Schema) -> View:
        """Return the same records in only these fields, in this order."""

    @abstractmethod
    def file_numbers(self, chunks: np.ndarray) -> np.ndarray:
        """Return the place in `files` of the file that each chunk starts in."""

    @abstractmethod
    def load(self, chunks: np.ndarray, allocate: Allocate) -> list[Buffers | CorruptionError]:
        """Return the checked buffers of ascending chunks with one file number, or what is wrong with each."""

    @abstractmethod
    def lengths(self, numbers: np.ndarray, name: str) -> Measured:
        """Measure a field in the records with those numbers, which ascend, without reading its values."""

    @abstractmethod
    def pick(self, numbers: np.ndarray, cuts: np.ndarray, trim: Trim | None = None) -> Picked:
        """Read the records with those numbers, or with `trim` a piece of each, and as little else as the files allow.

        The view must be seekable.
        """

    @abstractmethod
    def stored_at(self, number: int, field: str | None) -> list[tuple[str, int]]:
        """Return each file that holds a part of a record, or of one of its fields, with that part's number in it."""

    def rows(self, chunk: int, records: np.ndarray) -> np.ndarray:
        """Return where a chunk's buffers hold those of its records, since they may hold other records too.

        Later records have later rows.
        """
        return records

    def chunks_of(self, numbers: np.ndarray) -> np.ndarray:
        """Return the chunk that holds each of those records."""
        return self.starts.searchsorted(numbers, "right") - 1

    def runs_of(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the chunks that hold some ascending numbers, and the offsets of each one's run among the numbers."""
        first, last = self.chunks_of(numbers[[0, -1]]) if len(numbers) else (0, -1)
        # Whichever are fewer, the chunks in between or the numbers, are searched for among the others.
        chunks = np.arange(first, last + 1) if last - first < len(numbers) else np.unique(self.chunks_of(numbers))
        offsets = np.append(numbers.searchsorted(self.starts[chunks]), len(numbers))
        is_used = offsets[1:] > offsets[:-1]
        return chunks[is_used], offsets[np.append(is_used, True)]

    def known_totals(self, name: str) -> np.ndarray:
        """Return the sum of each chunk's `lengths` where the index tells it, and -1 elsewhere, in a new array."""
        return np.full(len(self.counts), -1)

    def own_sizes(self) -> np.ndarray:
        """Return `sizes` without the records that a chunk's buffers hold but the view does not."""
        return self.sizes

    @computed_once
    def picking_memory(self) -> float:
        """A record takes at most this many bytes on average while many are picked. It is infinite if unknown."""
        return math.inf

    def bytes_before(self, numbers: np.ndarray) -> np.ndarray:
        """Return about how many bytes the records before each of those take. `len(self)` may be among them."""
        sizes, chunks = np.append(self.own_sizes(), 0), self.chunks_of(numbers)
        within = sizes[chunks] * (numbers - self.starts[chunks]) // np.append(self.counts, 1)[chunks]
        return offsets_from_lengths(sizes)[chunks] + within

    def name_of(self, number: int, field: str) -> str:
        """Return where a record has a field, to start a message with. A row of many pieces gets only its number."""
        places = self.addresses(number := int(number), field)
        return str(places[0]) if len(places) == 1 else f"Record {number} of the dataset"

    def addresses(self, number: int, field: str | None) -> list[Address]:
        return [Address(file, record, number) for file, record in self.stored_at(number, field)]

    def has_pages(self, chunk: int) -> bool:
        """Return whether picking may find intact records in that chunk, even if it is too damaged to load."""
        return self.files[self.file_numbers(np.array([chunk]))[0]].has_pages

    def __len__(self) -> int:
        return int(self.starts[-1])

    @computed_once
    def starts(self) -> np.ndarray:
        """The number of each chunk's first record, and at last the number of records."""
        return offsets_from_lengths(self.counts)

    @computed_once
    def fingerprint(self) -> bytes:
        """A digest of `identity`, by which a saved state recognises its data."""
        return hashlib.blake2b(self.identity(), digest_size=16).digest()

    @computed_once
    def pick_bytes(self) -> float:
        """Picking a record takes about as long as loading this many bytes."""
        return max(float(self.sizes.sum()) / max(len(self.sizes), 1) / self.picks_per_chunk, 1)

    @computed_once
    def is_remote(self) -> bool:
        return any(file.file.is_remote for file in self.files)

    @computed_once
    def is_seekable(self) -> bool:
        return all(file.is_seekable for file in self.files)

    def require_seekable(self, wish: str) -> None:
        if not self.is_seekable:
            name = next(file.file.name for file in self.files if not file.is_seekable)
            raise UsageError(
                f"{name} is compressed as a whole, so it can only be read in order, and {wish} needs random access. "
                f"Convert it first: recordkit convert {name} -o OUTPUT.rio"
            )
