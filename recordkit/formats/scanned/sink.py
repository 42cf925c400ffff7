"""Writing any payload into any container."""

from __future__ import annotations

import zlib
from itertools import pairwise

import numpy as np

from recordkit.errors import BadValueError
from recordkit.formats.base import BYTES_SCHEMA, CHUNK_BYTES, Sink
from recordkit.formats.containers.base import Container, Packed
from recordkit.formats.payloads.base import Encoder, refusal, refuse_nulls
from recordkit.kernels.spans import Spans, joined
from recordkit.storage.files import OutputFile
from recordkit.tensor.batch import Batch, record_sizes
from recordkit.tensor.offsets import join_offsets
from recordkit.tensor.schema import Schema

_ENCODED_AT_ONCE = 2 << 20  # encoding copies each byte several times, which is cheap while they stay in the cache
_RECORD_OVERHEAD = 4  # so that empty records fill a chunk too
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "zlib": zlib.MAX_WBITS}


class ContainerSink(Sink):
    """A chunk ends with the record that brings it to CHUNK_BYTES, so the file does not depend on the batches."""

    def __init__(self, container: Container, encoder: Encoder, output: OutputFile, codec: str) -> None:
        self._container, self._encoder, self._output, self._codec = container, encoder, output, codec
        self._deflater = zlib.compressobj(wbits=_WINDOW_BITS[codec]) if codec in container.whole_file_codecs else None
        self._schema: Schema | None = None
        self._records = self._pending_bytes = 0
        self._pending: list[Spans] = []

    def write(self, batch: Batch) -> None:
        if not len(batch):
            return
        self._check_growth(batch.schema)
        cuts = np.flatnonzero(np.diff(np.cumsum(record_sizes(batch)) // _ENCODED_AT_ONCE)) + 1
        # All is encoded before any is written, so that a refused batch leaves nothing behind.
        encoded = [self._encode(batch, start, stop) for start, stop in pairwise([0, *cuts.tolist(), len(batch)])]
        self._schema, self._records = batch.schema, self._records + len(batch)
        for records in encoded:
            self._add(records)

    def finish(self, schema: Schema) -> None:
        if self._pending:
            self._write_chunk()
        if self._deflater:
            self._output.write(self._deflater.flush())

    def _packed(self, records: Spans, packed: Packed) -> None:
        """Called with each chunk just before it is written."""

    def _encode(self, batch: Batch, start: int, stop: int) -> Spans:
        part = batch[start:stop]
        try:
            if batch.schema == BYTES_SCHEMA:
                tensor = part["record"]
                refuse_nulls(BYTES_SCHEMA.fields[0], tensor, f"a record of {self._container.name}")
                records = joined(Spans.of_rows(tensor.data, tensor.lod[0]))
            else:
                records = self._encoder.encode(part, self._records + start)
        except BadValueError as error:
            raise BadValueError(error.field, start + error.row, error.problem) from None
        if (sizes := records.sizes).max() > (limit := self._container.max_record_bytes):
            problem = f"it takes {sizes.max():,} bytes, beyond the limit of {limit:,} for a record. Split it up."
            raise BadValueError(None, start + int(sizes.argmax()), problem)
        return records

    def _check_growth(self, schema: Schema) -> None:
        """These dialects keep no schema, so what is written cannot be widened on reading, as native chunks are."""
        if self._schema is None or schema == self._schema:
            return
        for field in schema.fields:
            before = self._schema.get(field.name, "null")
            if before == "null":
                if not self._encoder.holds_nulls or BYTES_SCHEMA in (self._schema, schema):
                    raise refusal(field, 0, f"earlier records lack it, which {self._container.name} cannot hold")
            elif before != field.type and (before != f"null[{','.join('*' * field.type.levels)}]" or field.type.shape):
                raise refusal(field, 0, f"earlier records were written with it as {before}", field.type)

    def _add(self, records: Spans) -> None:
        totals, start = np.cumsum(records.sizes + _RECORD_OVERHEAD), 0
        while start < len(records):
            before = int(totals[start - 1]) if start else 0
            stop = min(int(totals.searchsorted(before + CHUNK_BYTES - self._pending_bytes)) + 1, len(records))
            self._pending.append(records[start:stop])
            self._pending_bytes, start = self._pending_bytes + int(totals[stop - 1]) - before, stop
            if self._pending_bytes >= CHUNK_BYTES:
                self._write_chunk()

    def _write_chunk(self) -> None:
        data = np.concatenate([part.data[part.starts[0] : part.stops[-1]] for part in self._pending])
        records = Spans.between(data, join_offsets([part.offsets for part in self._pending]))
        self._pending, self._pending_bytes = [], 0
        packed = self._container.pack(records, self._codec)
        self._packed(records, packed)
        self._output.write(self._deflater.compress(packed.data) if self._deflater else packed.data)
