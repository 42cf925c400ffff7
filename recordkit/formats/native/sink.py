"""Writing a native file, in one pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from recordkit.errors import BadValueError
from recordkit.formats.base import CHUNK_BYTES, Sink
from recordkit.formats.native import frames
from recordkit.formats.native.catalog import INDEX_ENTRY, Catalog, Footer
from recordkit.formats.native.encoding import encode_chunk
from recordkit.kernels.checksum import crc32c
from recordkit.kernels.unpack import ENTRY
from recordkit.limits import MAX_RECORD_BYTES
from recordkit.storage.files import OutputFile
from recordkit.tensor.batch import Batch, assemble_batch, concat_batches, record_sizes
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.schema import Field, Schema
from recordkit.tensor.values.conform import conform
from recordkit.threads import ThreadPool

# A schema frame is repeated after this many times its size in chunks, for a file that loses both its ends.
_SCHEMA_SPACING = 2000


class _Chunk(NamedTuple):
    batch: Batch
    size: int


class NativeSink(Sink):
    def __init__(self, output: OutputFile, codec: str, metadata: Mapping[str, Any]) -> None:
        self._output = output
        self._catalog = Catalog((), Schema(), dict(metadata), codec)
        self._column_numbers: dict[Field, int] = {}
        self._column_bytes: list[int] = []
        self._pending: list[Batch] = []
        self._pending_bytes = 0
        self._index: list[tuple[int, ...]] = []
        self._records = 0
        self._file_id = 0
        self._schema_due = 0  # the offset from which the next chunk needs a schema frame before it
        output.write(frames.pack_header())

    def write(self, batch: Batch) -> None:
        ends = offsets_from_lengths(_checked_sizes(batch))
        if self._pending and self._pending[0].schema != batch.schema:
            self._grow_pending(batch.schema)
        start, chunks = 0, []
        # A chunk ends with the record that fills it, so its bounds do not depend on how batches arrive.
        while (stop := int(np.searchsorted(ends, ends[start] + CHUNK_BYTES - self._pending_bytes))) < len(ends):
            self._hold(batch[start:stop], ends[stop] - ends[start])
            chunks += self._take_pending()
            start = stop
        self._write_chunks(chunks)
        if start < len(batch):
            rest = [tensor.copy() for tensor in batch[start:].values()]
            self._hold(assemble_batch(batch.schema, rest, len(batch) - start), ends[-1] - ends[start])

    def replace_metadata(self, metadata: Mapping[str, Any]) -> None:
        """Change what the footer says. A schema frame says it too, before any record that is written from here on."""
        if dict(metadata) != self._catalog.metadata:
            self._catalog, self._schema_due = self._catalog._replace(metadata=dict(metadata)), 0

    def finish(self, schema: Schema) -> None:
        self._write_chunks(self._take_pending())
        self._adopt(schema)
        start = self._output.size
        self._write_frame(
            frames.FOOTER, Footer(self._catalog, np.array(self._index, INDEX_ENTRY), self._column_bytes).pack()
        )
        self._output.write(frames.pack_trailer(self._output.size - start))

    def _hold(self, batch: Batch, size: int) -> None:
        self._pending.append(batch)
        self._pending_bytes += int(size)

    def _grow_pending(self, schema: Schema) -> None:
        # A late field of a large fixed shape would fill many chunks with nulls, which an older chunk leaves out.
        fixed_bytes = sum(type.row_bytes for type in schema.values())
        if fixed_bytes * sum(map(len, self._pending)) < CHUNK_BYTES:
            grown = conform(concat_batches(self._pending), schema)
            if (size := int(record_sizes(grown).sum())) < CHUNK_BYTES:
                self._pending, self._pending_bytes = [grown], size
                return
        self._write_chunks(self._take_pending())

    def _take_pending(self) -> list[_Chunk]:
        chunks = [_Chunk(concat_batches(self._pending), self._pending_bytes)] if self._pending else []
        self._pending, self._pending_bytes = [], 0
        return chunks

    def _write_chunks(self, chunks: list[_Chunk]) -> None:
        """They all have one schema."""
        if not chunks:
            return
        self._adopt(chunks[0].batch.schema)
        columns = [self._column_numbers[field] for field in self._catalog.schema.fields]
        with ThreadPool(self.threads) as pool:
            each = pool.map if min(self.threads, len(chunks)) > 1 else map
            encoded = each(lambda chunk: encode_chunk(chunk.batch, columns, self._catalog.codec), chunks)
            for chunk, (table, buffers) in zip(chunks, encoded, strict=True):
                self._write_chunk(chunk, table, buffers)

    def _write_chunk(self, chunk: _Chunk, table: bytes, buffers: list[Any]) -> None:
        for column, *_, stored_size, _ in ENTRY.iter_unpack(table):
            self._column_bytes[column] += stored_size
        if not self._index:
            self._file_id = crc32c(self._catalog.pack() + table)
        if self._output.size >= self._schema_due:
            frame = self._write_frame(frames.SCHEMA, self._catalog.pack())
            self._schema_due = self._output.size + _SCHEMA_SPACING * frame.size
        frame = self._write_frame(frames.CHUNK, table, buffers, len(chunk.batch))
        self._index.append((frame.offset, frame.head_size, frame.body_size, frame.records, chunk.size, frame.checksum))

    def _adopt(self, schema: Schema) -> None:
        if schema != self._catalog.schema:
            for field in schema.fields:
                if self._column_numbers.setdefault(field, len(self._column_bytes)) == len(self._column_bytes):
                    self._column_bytes.append(0)
            self._catalog = self._catalog._replace(columns=tuple(self._column_numbers), schema=schema)
            self._schema_due = 0

    def _write_frame(self, kind: bytes, head: bytes, body: Sequence[Any] = (), records: int = 0) -> frames.Frame:
        sizes = len(head), crc32c(head), sum(map(len, body))
        frame = frames.Frame(kind, self._file_id, self._output.size, self._records, records, *sizes)
        self._output.write(b"".join([frame.pack(), head, *body]))
        self._records += records
        return frame


def _checked_sizes(batch: Batch) -> np.ndarray:
    sizes = record_sizes(batch)
    if len(sizes) and sizes.max() > MAX_RECORD_BYTES:
        row = int(np.argmax(sizes > MAX_RECORD_BYTES))
        problem = f"it holds {sizes[row]:,} bytes, beyond the limit of {MAX_RECORD_BYTES >> 20} MiB. Split it up."
        raise BadValueError(None, row, problem)
    return sizes
