"""Every dialect reads and writes chunks of records through these interfaces."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from recordkit.errors import BadValueError, CorruptionError
from recordkit.kernels.gather import Buffers
from recordkit.storage.files import Allocate, InputFile, OutputFile, new_block
from recordkit.tensor.batch import Batch
from recordkit.tensor.schema import Schema
from recordkit.tensor.values.conform import conform

CHUNK_BYTES = 512 << 10
"""A chunk aims to hold this much data: enough to be worth a read, and little beside a window."""

BYTES_SCHEMA = Schema({"record": "bytes"})
"""Records have this schema when they are read or written as undecoded bytes."""

Progress = Callable[[int], None]
"""A progress callback is told how many more bytes of a file have been processed."""

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")


class ChunkFile(ABC):
    """An indexed file is a sequence of chunks that can each be read alone. It pickles, and is safe between threads."""

    file: InputFile
    format: str
    codec: str
    """This is the name of the chunks' codec, or "mixed" if they differ."""
    schema: Schema
    metadata: dict[str, Any]
    records: np.ndarray
    """Each chunk holds this many records (int64, never 0)."""
    sizes: np.ndarray
    """The index gives each chunk this size (int64): its decoded bytes if native, else its bytes on disk."""
    decoded_sizes: np.ndarray
    """Each chunk's records take about this many bytes once they are decompressed (int64)."""
    fingerprint: bytes
    """The fingerprint identifies the content, whatever the file's name or date."""
    is_seekable: bool = True
    """If a file cannot seek, its chunks are cheap only in ascending order, from one thread at a time."""
    has_pages: bool = False
    """With pages, a record can be read without the rest of its chunk, and so may outlive damage to the chunk."""

    @abstractmethod
    def load(self, chunks: Sequence[int], schema: Schema, allocate: Allocate) -> list[Buffers | CorruptionError]:
        """Return each chunk in exactly `schema`, ready to gather from, or the error if it is damaged."""

    def load_lengths(self, chunks: Sequence[int], schema: Schema) -> list[list[np.ndarray] | CorruptionError]:
        """Return each chunk's offsets, by level, for the one field of `schema`, or the error if it is damaged."""
        loaded = self.load(chunks, schema, new_block)
        return [buffers if isinstance(buffers, CorruptionError) else buffers[0].offsets for buffers in loaded]

    def picks_per_chunk(self, schema: Schema) -> float:
        """Return how many records can be read one by one in the time that it takes to load a chunk."""
        return 1.0

    def value_counts(self, name: str) -> np.ndarray | None:
        """Return how many values each chunk has in a ragged field, if the index tells. Those of a blob are bytes."""
        return None

    def conformed(self, chunk: int, batch: Batch, schema: Schema) -> Batch:
        try:
            return conform(batch, schema)
        except BadValueError as error:
            first = int(self.records[:chunk].sum())
            raise error.at(lambda row: f"{self.file.name}, record {first + row}") from None


def read_twice_if_damaged(
    file: InputFile,
    chunks: Sequence[Chunk],
    read: Callable[[InputFile, Sequence[Chunk]], list[Result | CorruptionError]],
) -> list[Result | CorruptionError]:
    """Return `read(file, chunks)`. What fails is read again, past any cache, as only the reply may have been bad."""
    results = read(file, chunks)
    if failed := [at for at, result in enumerate(results) if isinstance(result, CorruptionError)]:
        for at, result in zip(failed, read(file.afresh(), [chunks[at] for at in failed]), strict=True):
            results[at] = result
    return results


class Sink(ABC):
    """A sink turns batches into a dialect's bytes. The caller commits or discards the file."""

    threads = 1
    """The sink may compress on this many threads. The bytes are the same for any number."""

    @abstractmethod
    def write(self, batch: Batch) -> None:
        """Add records. A batch's schema is that of the one before, or has grown from it.

        The sink keeps no reference to the batch's arrays. A value that the dialect cannot hold is a BadValueError.
        """

    @abstractmethod
    def finish(self, schema: Schema) -> None:
        """Write all that is left. `schema` is the final one, which matters if no batch came."""


class Damage(NamedTuple):
    """Damage is a range of a file that cannot be trusted, with the records that it held."""

    path: str
    offset: int
    size: int
    cause: str
    first_record: int | None
    """This is None where earlier damage hides the numbering."""
    records: int | None
    """This many records are lost. It is 0 if the range held none, and None if the number cannot be known."""


class Dialect(ABC):
    name: str
    extensions: tuple[str, ...]
    """An output whose name ends in one of these is written in this dialect."""
    codecs: tuple[str, ...]
    """The dialect can write these codecs, and the first is its default."""

    @abstractmethod
    def open(self, file: InputFile, payload: str | None, progress: Progress | None = None) -> ChunkFile:
        """Read the index, or build one by a scan. `payload` overrules the guess at what the records hold."""

    @abstractmethod
    def batches(self, file: InputFile, payload: str | None, progress: Progress | None = None) -> Iterator[Batch]:
        """Yield the records in order. The file is not scanned first, so the schema may differ from batch to batch."""

    @abstractmethod
    def salvage(self, file: InputFile, progress: Progress | None = None) -> Iterator[Batch | Damage]:
        """Check every byte, and yield the intact batches and the damaged ranges in file order.

        Writing the batches to this dialect's own sink restores those records exactly.
        """

    @abstractmethod
    def create(self, output: OutputFile, codec: str, metadata: Mapping[str, Any]) -> Sink:
        """Start a file. A batch of `BYTES_SCHEMA` is written as the records' own bytes."""
