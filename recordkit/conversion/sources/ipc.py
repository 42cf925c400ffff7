"""Arrow IPC files and streams as their record batches."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.ipc

from recordkit.conversion.sources.base import Reading, Source
from recordkit.conversion.sources.table_quirks import with_range_index
from recordkit.errors import RecordKitError

_MESSAGE_START = b"\xff" * 4


@contextlib.contextmanager
def opened(source: Source, reading: Reading) -> Iterator[tuple[pa.Schema, Iterable[pa.RecordBatch]]]:
    """Give the schema and the rows."""
    with source.open_seekable(reading.advance) as stream:
        magic = stream.read(6)
        if magic.startswith(b"FEA1"):
            raise RecordKitError(
                f"{source.name} is in version 1 of Feather, which is older than Arrow's own file format. "
                "Read it with pyarrow.feather.read_table, and give rk.convert the table."
            )
        options = pa.ipc.IpcReadOptions(use_threads=source.options.jobs > 1)

        def from_start() -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
            stream.seek(0)
            if magic != b"ARROW1":
                reader = pa.ipc.open_stream(stream, options=options)
                return reader.schema, _all_streams(source, stream, reader, options)
            reader = pa.ipc.open_file(stream, options=options)
            return reader.schema, map(reader.get_batch, range(reader.num_record_batches))

        def batches() -> Iterator[pa.RecordBatch]:
            for batch in from_start()[1]:
                batch.validate(full=True)  # Arrow takes a file's offsets on trust, and would read out of bounds.
                reading.advance(batch.get_total_buffer_size())
                yield batch

        yield with_range_index(from_start()[0], batches(), lambda: sum(map(len, from_start()[1])))


def _all_streams(
    source: Source, stream: BinaryIO, first: pa.RecordBatchReader, options: pa.ipc.IpcReadOptions
) -> Iterator[pa.RecordBatch]:
    """Yield the batches of every stream in a file that was appended to. Arrow stops at the end of the first."""
    yield from first
    while stream.read(len(_MESSAGE_START)) == _MESSAGE_START:
        offset = stream.seek(-len(_MESSAGE_START), io.SEEK_CUR)
        later = pa.ipc.open_stream(stream, options=options)
        if later.schema != first.schema:
            raise RecordKitError(
                f"{source.name}, byte {offset}: another Arrow stream starts here, with other columns. "
                "Cut the file in two at that byte, and convert the parts."
            )
        yield from later
