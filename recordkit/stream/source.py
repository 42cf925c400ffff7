"""The chunks of a dataset's files, numbered as one row."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from recordkit.errors import CorruptionError, UsageError
from recordkit.formats.base import ChunkFile
from recordkit.kernels.gather import ROW_BITS, Buffers, Gatherer
from recordkit.storage.files import Allocate, new_block
from recordkit.stream.selection import Pick
from recordkit.tensor.batch import Batch, concat_batches, empty_batch
from recordkit.tensor.buffers import batches_of, layout_of
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.schema import Schema
from recordkit.threads import REMOTE_THREADS, ThreadPool

_CHUNKS_PER_TASK = 7  # enough to spread the cost of a call, few enough to keep every thread busy
_REMOTE_CHUNKS_PER_TASK = 8
_RECENT_BYTES = 32 << 20


class Source:
    """The selected records of `files`, in the fields of `schema`. `whole_schema` has the unselected fields too."""

    def __init__(
        self, files: Sequence[ChunkFile], schema: Schema, whole_schema: Schema, picks: Sequence[Pick] = ()
    ) -> None:
        self.files, self.schema, self.whole_schema, self._picks = list(files), schema, whole_schema, tuple(picks)
        self._first_chunks = offsets_from_lengths([len(file.records) for file in files])
        self._stored_counts = np.concatenate([np.empty(0, np.int64), *(file.records for file in files)])
        self.sizes = np.concatenate([np.empty(0, np.int64), *(file.sizes for file in files)])
        self.counts = picks[-1].counts if picks else self._stored_counts
        """How many of each chunk's records are selected."""
        self.starts = offsets_from_lengths(self.counts)
        self.is_remote = any(file.file.is_remote for file in files)
        self.is_seekable = all(file.is_seekable for file in files)
        self._recent: dict[int, Gatherer] = {}

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __reduce__(self) -> tuple[Any, ...]:
        return Source, (self.files, self.schema, self.whole_schema, self._picks)

    def picking(self, pick: Pick) -> Source:
        return Source(self.files, self.schema, self.whole_schema, (*self._picks, pick))

    def selecting(self, schema: Schema) -> Source:
        return Source(self.files, schema, self.whole_schema, self._picks)

    @functools.cached_property
    def fingerprint(self) -> bytes:
        """Tells these records from others, wherever the files lie and whichever columns are read."""
        digest = hashlib.blake2b(b"".join(file.fingerprint for file in self.files), digest_size=16)
        for starts, counts, step, key in self._picks:
            digest.update(starts.tobytes() + counts.tobytes() + f"{step},{key};".encode())
        return digest.digest()

    @functools.cached_property
    def record_bytes(self) -> float:
        """The mean size of a record, in all its fields."""
        return float(self.sizes.sum() / max(self._stored_counts.sum(), 1))

    def require_seekable(self, wish: str) -> None:
        if not self.is_seekable:
            name = next(file.file.name for file in self.files if not file.is_seekable)
            raise UsageError(
                f"{name} is compressed as a whole, so it can only be read in order, and {wish} needs random access. "
                f"Convert it first: recordkit convert {name} -o OUTPUT.rio"
            )

    def rows(self, chunk: int) -> np.ndarray:
        """The chunk's selected rows."""
        rows = np.arange(self._stored_counts[chunk])
        for pick in self._picks:
            rows = pick.among(rows, chunk)
        return rows

    def references(self, chunks: np.ndarray) -> np.ndarray:
        """For a Gatherer over those chunks, a reference to each selected record."""
        bounds = offsets_from_lengths(self.counts[chunks]).tolist()
        references = np.empty(bounds[-1], np.int64)
        for slot, chunk in enumerate(chunks.tolist()):
            np.add(self.rows(chunk), slot << ROW_BITS, out=references[bounds[slot] : bounds[slot + 1]])
        return references

    def tasks(self, chunks: np.ndarray, most: int | None = None) -> list[np.ndarray]:
        """Ascending chunks, in groups that each lie in one file and are worth a thread's while."""
        most = most or (_REMOTE_CHUNKS_PER_TASK if self.is_remote else _CHUNKS_PER_TASK)
        changes = np.flatnonzero(np.diff(np.searchsorted(self._first_chunks, chunks, "right"))) + 1
        return [run[at : at + most] for run in np.split(chunks, changes) for at in range(0, len(run), most)]

    def locate(self, task: np.ndarray) -> tuple[ChunkFile, list[int]]:
        """A task's file, and its chunks as numbered there."""
        number = int(self._first_chunks.searchsorted(task[0], "right")) - 1
        return self.files[number], (task - self._first_chunks[number]).tolist()

    def load(self, task: np.ndarray, allocate: Allocate = new_block) -> list[Buffers | CorruptionError]:
        file, chunks = self.locate(task)
        return file.load(chunks, self.schema, allocate)

    def read(self, first_chunk: int, stop_chunk: int) -> Batch:
        """The selected records of a run of chunks."""
        chunks = first_chunk + np.flatnonzero(self.counts[first_chunk:stop_chunk])
        return self._joined([self._gather(task, self.references(task)) for task in self.tasks(chunks)])

    def batches(self) -> Iterator[Batch]:
        """All the selected records in order, a chunk at a time."""
        return (self.read(chunk, chunk + 1) for chunk in np.flatnonzero(self.counts).tolist())

    def take(self, positions: np.ndarray) -> Batch:
        """The records with those numbers. Only a few chunks are in memory at a time."""
        order = np.argsort(positions, kind="stable")
        ascending = positions[order]
        owners = self.starts.searchsorted(ascending, "right") - 1

        def gather(task: np.ndarray) -> Batch:
            mine = slice(owners.searchsorted(task[0]), owners.searchsorted(task[-1], "right"))
            slots = task.searchsorted(owners[mine])
            within = offsets_from_lengths(self.counts[task])[slots] + ascending[mine] - self.starts[owners[mine]]
            return self._gather(task, self.references(task)[within])

        tasks = self.tasks(np.unique(owners))
        with pool_for([self]) as workers:
            batch = self._joined(list(workers.map(gather, tasks) if len(tasks) > 1 else map(gather, tasks)))
        return batch.take(np.argsort(order))

    def record(self, position: int) -> Batch:
        """One record. The latest chunks are kept, because its neighbours are often asked for next."""
        chunk = int(self.starts.searchsorted(position, "right")) - 1
        row = position - self.starts[chunk]
        if (gatherer := self._recent.get(chunk)) is None:
            gatherer = self._gatherer(np.array([chunk]))
            kept = list(self._recent.items())[-int(_RECENT_BYTES // self.sizes[chunk]) :]
            self._recent = dict([*(kept if self.sizes[chunk] <= _RECENT_BYTES else []), (chunk, gatherer)])
        reference = np.array([self.rows(chunk)[row] if self._picks else row])
        return batches_of(self.schema, gatherer.gather(reference, np.array([0, 1])), [1])[0]

    def _gatherer(self, task: np.ndarray) -> Gatherer:
        loaded = []
        for chunk in self.load(task):
            if isinstance(chunk, CorruptionError):
                raise chunk
            loaded.append(chunk)
        return Gatherer(layout_of(self.schema), loaded)

    def _gather(self, task: np.ndarray, references: np.ndarray) -> Batch:
        gathered = self._gatherer(task).gather(references, np.array([0, len(references)]))
        return batches_of(self.schema, gathered, [len(references)])[0]

    def _joined(self, batches: list[Batch]) -> Batch:
        return concat_batches(batches) if batches else empty_batch(self.schema)


def pool_for(sources: Sequence[Source], threads: int | None = None) -> ThreadPool:
    if not all(source.is_seekable for source in sources):
        return ThreadPool(1)
    return ThreadPool(threads or (REMOTE_THREADS if any(source.is_remote for source in sources) else None))
