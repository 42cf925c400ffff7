"""Writing a native file, in one pass."""

from __future__ import annotations

import array
import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from recordkit.errors import BadValueError
from recordkit.formats.base import CHUNK_BYTES, Sink
from recordkit.formats.native import frames
from recordkit.formats.native.catalog import INDEX_ENTRY, Catalog, Footer
from recordkit.formats.native.encoding import encode_chunk, strands_of
from recordkit.kernels.checksum import crc32c
from recordkit.kernels.pack import Strand
from recordkit.kernels.unpack import ENTRY, VALUES
from recordkit.limits import MAX_RECORD_BYTES
from recordkit.storage.files import OutputFile
from recordkit.tensor.batch import Batch, assemble_batch, concat_batches, record_sizes
from recordkit.tensor.lod import nulls_of
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.schema import Field, Schema, least_record_bytes
from recordkit.tensor.values.conform import conform
from recordkit.threads import ThreadPool

# A schema frame is repeated after this many times its size in chunks, for a file that loses both its ends.
_SCHEMA_SPACING = 2000
_MANY_FIELDS = 256
_SPARSE = 16
_PIECE_BYTES = 64 << 20


class _Chunks(NamedTuple):
    """The records of a batch from each cut to the next are a chunk."""

    batch: Batch
    cuts: list[int]
    sizes: list[int]


class NativeSink(Sink):
    def __init__(self, output: OutputFile, codec: str, metadata: Mapping[str, Any]) -> None:
        self._output = output
        self._catalog = Catalog((), Schema(), dict(metadata), codec)
        self._column_numbers: dict[Field, int] = {}
        self._column_bytes: list[int] = []
        self._value_counts: dict[int, array.array[int]] = {}  # by ragged column, up to the last chunk that has it
        self._pending: list[Batch] = []
        self._pending_bytes = self._pending_filling = 0
        self._index: list[tuple[int, ...]] = []
        self._records = 0
        self._file_id = 0
        self._schema_due = 0  # the offset from which the next chunk needs a schema frame before it
        output.write(frames.pack_header())

    def write(self, batch: Batch) -> None:
        sizes = _checked_sizes(batch)
        if sizes.sum() <= 2 * _PIECE_BYTES:
            self._write_piece(batch, sizes)
            return
        # The nulls of fields that the records lack may take no memory until they are encoded.
        cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // _PIECE_BYTES)) + 1
        for start, stop in itertools.pairwise([0, *cuts.tolist(), len(batch)]):
            self._write_piece(batch[start:stop], sizes[start:stop])

    def replace_metadata(self, metadata: Mapping[str, Any]) -> None:
        """Change what the footer says. A schema frame says it too, before any record that is written from here on."""
        if dict(metadata) != self._catalog.metadata:
            self._catalog, self._schema_due = self._catalog._replace(metadata=dict(metadata)), 0

    def finish(self, schema: Schema) -> None:
        self._write_chunks(self._take_pending())
        self._adopt(schema)
        start, index = self._output.size, np.array(self._index, INDEX_ENTRY)
        counts = {column: np.pad(each, (0, len(index) - len(each))) for column, each in self._value_counts.items()}
        self._write_frame(frames.FOOTER, Footer(self._catalog, index, self._column_bytes, counts).pack())
        self._output.write(frames.pack_trailer(self._output.size - start))

    def _write_piece(self, batch: Batch, sizes: np.ndarray) -> None:
        ends, filling = offsets_from_lengths(sizes), offsets_from_lengths(_filling(batch, sizes))
        if self._pending and self._pending[0].schema != batch.schema:
            self._grow_pending(batch.schema)
        cuts, room = [0], CHUNK_BYTES - self._pending_filling
        # A chunk ends with the record that fills it, so its bounds do not depend on how batches arrive.
        while (stop := int(filling.searchsorted(filling[cuts[-1]] + room))) < len(filling):
            cuts.append(stop)
            room = CHUNK_BYTES
        runs = []
        if self._pending and len(cuts) > 1:
            del cuts[0]
            self._hold(batch[: cuts[0]], ends[cuts[0]], filling[cuts[0]])
            runs = self._take_pending()
        if len(cuts) > 1:
            runs.append(_Chunks(batch, cuts, np.diff(ends[cuts]).tolist()))
        self._write_chunks(runs)
        if (start := cuts[-1]) < len(batch):
            rest = [tensor[start:].copy() for tensor in batch.values()]
            held = assemble_batch(batch.schema, rest, len(batch) - start)
            self._hold(held, ends[-1] - ends[start], filling[-1] - filling[start])

    def _hold(self, batch: Batch, size: int, filling: int) -> None:
        self._pending.append(batch)
        self._pending_bytes += int(size)
        self._pending_filling += int(filling)

    def _grow_pending(self, schema: Schema) -> None:
        # A late field of a large fixed shape would fill many chunks with nulls, which an older chunk leaves out.
        fixed_bytes = sum(type.row_bytes for type in schema.values())
        if fixed_bytes * sum(map(len, self._pending)) < CHUNK_BYTES:
            grown = conform(concat_batches(self._pending), schema)
            if (sizes := record_sizes(grown)).sum() < CHUNK_BYTES:
                self._pending, self._pending_bytes, self._pending_filling = [], 0, 0
                self._hold(grown, sizes.sum(), _filling(grown, sizes).sum())
                return
        self._write_chunks(self._take_pending())

    def _take_pending(self) -> list[_Chunks]:
        if not self._pending:
            return []
        batch, size = concat_batches(self._pending), self._pending_bytes
        self._pending, self._pending_bytes, self._pending_filling = [], 0, 0
        return [_Chunks(batch, [0, len(batch)], [size])]

    def _write_chunks(self, runs: list[_Chunks]) -> None:
        """They all have one schema."""
        if not runs:
            return
        self._adopt(runs[0].batch.schema)
        columns = [self._column_numbers[field] for field in self._catalog.schema.fields]
        laid_out = [(run, strands_of(run.batch, columns, run.cuts)) for run in runs]
        self._count_values([strands for _, strands in laid_out])
        chunks = [(run, strands, number) for run, strands in laid_out for number in range(len(run.sizes))]
        # The buffers of many fields are so short that threads would only hand the GIL to and fro.
        threads = min(self.threads, len(chunks)) if len(columns) <= _MANY_FIELDS else 1
        with ThreadPool(threads) as pool:
            each = pool.map if threads > 1 else map
            encoded = each(lambda chunk: encode_chunk(chunk[1], chunk[2], self._catalog.codec), chunks)
            for (run, _, number), (table, pages) in zip(chunks, encoded, strict=True):
                self._write_chunk(run.cuts[number + 1] - run.cuts[number], run.sizes[number], table, pages)

    def _count_values(self, runs: list[list[Strand]]) -> None:
        """Note how many values the chunks that come next have in each ragged column."""
        first = len(self._index)
        for strands in runs:
            for column, role, _, _, bounds, _ in strands if self._value_counts else ():
                if role == VALUES and (counts := self._value_counts.get(column)) is not None:
                    counts.extend([*[0] * (first - len(counts)), *map(operator.sub, bounds[1:], bounds)])
            first += len(strands[0].bounds) - 1 if strands else 0

    def _write_chunk(self, records: int, size: int, table: bytes, pages: list[Any]) -> None:
        for column, _, _, _, _, _, stored_size, _ in ENTRY.iter_unpack(table):
            self._column_bytes[column] += stored_size
        if not self._index:
            self._file_id = crc32c(self._catalog.pack() + table)
        if self._output.size >= self._schema_due:
            frame = self._write_frame(frames.SCHEMA, self._catalog.pack())
            self._schema_due = self._output.size + _SCHEMA_SPACING * frame.size
        frame = self._write_frame(frames.CHUNK, table, pages, records)
        self._index.append((frame.offset, frame.head_size, frame.body_size, frame.records, size, frame.checksum))

    def _adopt(self, schema: Schema) -> None:
        if schema != self._catalog.schema:
            for field in schema.fields:
                if self._column_numbers.setdefault(field, len(self._column_bytes)) == len(self._column_bytes):
                    self._column_bytes.append(0)
            self._catalog = self._catalog._replace(columns=tuple(self._column_numbers), schema=schema)
            self._schema_due = 0
            ragged = [column for field, column in self._column_numbers.items() if field.type.depth]
            counted = ragged if len(ragged) <= _MANY_FIELDS else []  # More would make the file slow to open.
            self._value_counts = {column: self._value_counts.get(column, array.array("I")) for column in counted}

    def _write_frame(self, kind: bytes, head: bytes, body: Sequence[Any] = (), records: int = 0) -> frames.Frame:
        sizes = len(head), crc32c(head), sum(map(len, body))
        frame = frames.Frame(kind, self._file_id, self._output.size, self._records, records, *sizes)
        self._output.write(b"".join([frame.pack(), head, *body]))
        self._records += records
        return frame


def _filling(batch: Batch, sizes: np.ndarray) -> np.ndarray:
    """Return how much each record counts towards a full chunk. That is its size, unless it is wide and nearly empty.

    A chunk lists the buffers of every field, so with only a few such records it would hold little but that list.
    """
    if len(batch.schema) <= _MANY_FIELDS:
        return sizes
    nulls = np.zeros(len(batch), np.int32)
    for tensor in batch.values():
        if (codes := nulls_of(tensor)[0]) is not None:
            nulls += codes != 0
    is_sparse = (len(batch.schema) - nulls) * _SPARSE <= len(batch.schema)
    if not is_sparse.any():
        return sizes
    least = least_record_bytes(batch.schema)
    return sizes - is_sparse * (least - least // _SPARSE)


def _checked_sizes(batch: Batch) -> np.ndarray:
    sizes = record_sizes(batch)
    if len(sizes) and sizes.max() > MAX_RECORD_BYTES:
        row = int(np.argmax(sizes > MAX_RECORD_BYTES))
        problem = f"it holds {sizes[row]:,} bytes, beyond the limit of {MAX_RECORD_BYTES >> 20} MiB. Split it up."
        raise BadValueError(None, row, problem)
    return sizes
