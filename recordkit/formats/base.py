"""The interface that every dialect offers: chunks of records, in and out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from recordkit.errors import BadValueError, CorruptionError
from recordkit.kernels.gather import Buffers
from recordkit.storage.files import Allocate, InputFile, OutputFile, new_block
from recordkit.tensor.batch import Batch
from recordkit.tensor.buffers import buffers_of
from recordkit.tensor.schema import Schema
from recordkit.tensor.values.conform import conform

CHUNK_BYTES = 512 << 10
"""How much data a chunk aims to hold: enough to compress well, and little enough to lose or to read for one record."""

BYTES_SCHEMA = Schema({"record": "bytes"})
"""The bytes level of every dialect."""

Progress = Callable[[int], None]
"""Told how many more bytes of a file have been dealt with."""


class ChunkFile(ABC):
    """An indexed file: a row of chunks that can each be read alone. It pickles, and is safe between threads."""

    file: InputFile
    format: str
    codec: str
    """A codec's name, or "mixed"."""
    schema: Schema
    metadata: dict[str, Any]
    records: np.ndarray
    """How many records each chunk holds (int64, never 0)."""
    sizes: np.ndarray
    """What each chunk counts for in a window (int64): uncompressed bytes if native, else bytes on disk."""
    fingerprint: bytes
    """Tells this content from other content, whatever the file's name or date."""
    is_seekable: bool = True
    """If not, chunks are cheap only in ascending order, from one thread at a time."""

    @abstractmethod
    def read(self, chunks: Sequence[int], schema: Schema) -> list[Batch | CorruptionError]:
        """Each chunk, checked, with its fields as stored; or what is wrong with it.

        Fields that are not needed to make up `schema` may be left out.
        """

    def load(self, chunks: Sequence[int], schema: Schema, allocate: Allocate) -> list[Buffers | CorruptionError]:
        """Each chunk in exactly `schema`, ready to gather from; or what is wrong with it."""
        return [
            batch if isinstance(batch, CorruptionError) else buffers_of(self.conformed(chunk, batch, schema))
            for chunk, batch in zip(chunks, self.read(chunks, schema), strict=True)
        ]

    def load_lengths(self, chunks: Sequence[int], schema: Schema) -> list[list[np.ndarray] | CorruptionError]:
        """Each chunk's offsets, by level, for the one field of `schema`; or what is wrong with it."""
        loaded = self.load(chunks, schema, new_block)
        return [buffers if isinstance(buffers, CorruptionError) else buffers[0].offsets for buffers in loaded]

    def conformed(self, chunk: int, batch: Batch, schema: Schema) -> Batch:
        try:
            return conform(batch, schema)
        except BadValueError as error:
            first = int(self.records[:chunk].sum())
            raise error.at(lambda row: f"{self.file.name}, record {first + row}") from None


class Sink(ABC):
    """Turns batches into a dialect's bytes. The caller commits or discards the file."""

    threads = 1
    """How many the sink may compress on. The bytes are the same for any number."""

    @abstractmethod
    def write(self, batch: Batch) -> None:
        """Add records. A batch's schema is that of the one before, or has grown from it.

        Keeps no reference to the batch's arrays. A value that the dialect cannot hold is a BadValueError.
        """

    @abstractmethod
    def finish(self, schema: Schema) -> None:
        """Write all that is left. `schema` is the final one, which matters if no batch came."""


class Damage(NamedTuple):
    """A range of a file that cannot be trusted, and the records that it held."""

    path: str
    offset: int
    size: int
    cause: str
    first_record: int | None
    """None where earlier damage hides the numbering."""
    records: int | None
    """How many are lost: 0 if the range held none, and None if that cannot be known."""


class Dialect(ABC):
    name: str
    extensions: tuple[str, ...]
    """The endings of an output's name that choose this dialect."""
    codecs: tuple[str, ...]
    """Those that it can write; the first is the default."""

    @abstractmethod
    def open(self, file: InputFile, payload: str | None, progress: Progress | None = None) -> ChunkFile:
        """Read the index, or build one by a scan. `payload` overrules the guess at what the records hold."""

    @abstractmethod
    def batches(self, file: InputFile, payload: str | None, progress: Progress | None = None) -> Iterator[Batch]:
        """The records in order, with no scan beforehand. So the schema may differ from batch to batch."""

    @abstractmethod
    def salvage(self, file: InputFile, progress: Progress | None = None) -> Iterator[Batch | Damage]:
        """Check every byte, and give in file order all that is intact and all that is not.

        Writing the batches to this dialect's own sink restores those records exactly.
        """

    @abstractmethod
    def create(self, output: OutputFile, codec: str, metadata: Mapping[str, Any]) -> Sink:
        """Start a file. A batch of `BYTES_SCHEMA` is written as the records' own bytes."""
