"""Parquet, with the dataset's metadata in its schema and a checksum on each page."""

from __future__ import annotations

import io
import json
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from recordkit.conversion.exports.base import Export
from recordkit.conversion.sources.tables import METADATA_KEY
from recordkit.errors import RecordKitError
from recordkit.tensor.arrow import arrow_from_batch
from recordkit.tensor.batch import Batch, empty_batch
from recordkit.tensor.schema import NOTES_KEY

ROW_GROUP_BYTES = 64 << 20


def write(export: Export, batches: Iterator[Batch]) -> None:
    notes = export.metadata.get(NOTES_KEY)
    notes = notes if isinstance(notes, dict) else None
    schema = arrow_from_batch(empty_batch(export.schema), notes).schema
    if metadata := {key: value for key, value in export.metadata.items() if key != NOTES_KEY}:
        schema = schema.with_metadata({METADATA_KEY: json.dumps(metadata)})
    if empty := [name for name, type in export.schema.items() if type.element == "object"]:
        raise RecordKitError(
            f"{export.name}: the field {empty[0]!r} holds only objects with no keys, which Parquet cannot store. "
            f"Declare it as json: --type {empty[0]}:json"
        )
    output = _BufferedOutput(export.write)
    try:
        with pa.parquet.ParquetWriter(output, schema, compression=export.codec, write_page_checksum=True) as writer:
            for group in _row_groups(arrow_from_batch(batch, notes) for batch in filter(len, batches)):
                writer.write_table(pa.Table.from_batches(group, schema))
    except pa.ArrowException as error:
        raise RecordKitError(
            f"{export.name}: Parquet cannot hold this data ({error}). Change the field with --type, or leave it out."
        ) from None
    output.send()


def _row_groups(batches: Iterator[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        if (size := size + batch.nbytes + batch.num_rows) >= ROW_GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


class _BufferedOutput(io.RawIOBase):
    """A file that joins Arrow's many small writes into large ones."""

    def __init__(self, write: Callable[[bytes], Any]) -> None:
        self._write, self._pending = write, bytearray()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._pending += data
        if len(self._pending) >= 1 << 20:
            self.send()
        return len(data)

    def send(self) -> None:
        data, self._pending = bytes(self._pending), bytearray()
        self._write(data)
