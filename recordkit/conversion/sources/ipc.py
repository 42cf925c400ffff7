"""Arrow IPC files and streams as their record batches."""

from __future__ import annotations

import contextlib
import io
import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.ipc

from recordkit.conversion.sources.base import Reading, Source
from recordkit.conversion.sources.concatenation import another_file, check_one_file
from recordkit.conversion.sources.table_quirks import with_range_index
from recordkit.errors import RecordKitError

_MAGIC = b"ARROW1"
_MESSAGE_START = b"\xff" * 4
_END_MARK = _MESSAGE_START + bytes(4)
_BLOCK = struct.Struct("<qi4xq")
"""A footer lists each batch by its offset, and the sizes of its head and its body."""


@contextlib.contextmanager
def opened(source: Source, reading: Reading) -> Iterator[tuple[pa.Schema, Iterable[pa.RecordBatch]]]:
    """Give the schema and the rows."""
    with source.open_seekable(reading.advance) as stream:
        magic = stream.read(len(_MAGIC))
        if magic.startswith(b"FEA1"):
            raise RecordKitError(
                f"{source.name} is in version 1 of Feather, which is older than Arrow's own file format. "
                "Read it with pyarrow.feather.read_table, and give rk.convert the table."
            )
        options = pa.ipc.IpcReadOptions(use_threads=source.options.jobs > 1)

        def from_start() -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
            stream.seek(0)
            if magic != _MAGIC:
                reader = pa.ipc.open_stream(stream, options=options)
                return reader.schema, _all_streams(source, stream, reader, options)
            reader = pa.ipc.open_file(stream, options=options)
            check_one_file(source.name, stream, _MAGIC, _data_end(stream))
            return reader.schema, map(reader.get_batch, range(reader.num_record_batches))

        def batches() -> Iterator[pa.RecordBatch]:
            for batch in from_start()[1]:
                batch.validate(full=True)  # Arrow takes a file's offsets on trust, and would read out of bounds.
                reading.advance(batch.get_total_buffer_size())
                yield batch

        yield with_range_index(from_start()[0], batches(), lambda: sum(map(len, from_start()[1])))


def _data_end(stream: BinaryIO) -> int:
    """Return where a file's last batch ends. Arrow has checked the footer, a flatbuffer, but does not show it."""
    tail = stream.seek(-len(_MAGIC) - 4, io.SEEK_END)
    size = int.from_bytes(stream.read(4), "little")
    stream.seek(tail - size)
    footer = stream.read(size)

    def number(format: str, at: int) -> int:
        return struct.unpack_from(format, footer, at)[0]

    table = number("<I", 0)
    places = table - number("<i", table)
    if number("<H", places) <= 10 or not (place := number("<H", places + 10)):  # The batches are its fourth member.
        return 0
    blocks = table + place + number("<I", table + place)
    return max(map(sum, _BLOCK.iter_unpack(footer[blocks + 4 :][: _BLOCK.size * number("<I", blocks)])), default=0)


def _all_streams(
    source: Source, stream: BinaryIO, first: pa.RecordBatchReader, options: pa.ipc.IpcReadOptions
) -> Iterator[pa.RecordBatch]:
    """Yield the batches of every stream in a file that was appended to. Arrow stops at the end of the first."""
    yield from first
    while start := stream.read(len(_MAGIC)):
        offset = stream.seek(-len(start), io.SEEK_CUR)
        if start == _MAGIC:
            raise another_file(source.name, offset)
        if not start.startswith(_MESSAGE_START):
            if _is_padding(stream):
                return
            raise RecordKitError(
                f"{source.name}, byte {offset}: the Arrow stream ends here, but something else follows. "
                "If it is damaged, copy it again. Otherwise cut the file in two at that byte, and convert the parts."
            )
        later = pa.ipc.open_stream(stream, options=options)
        if later.schema != first.schema:
            raise RecordKitError(
                f"{source.name}, byte {offset}: another Arrow stream starts here, with other columns. "
                "Cut the file in two at that byte, and convert the parts."
            )
        yield from later


def _is_padding(stream: BinaryIO) -> bool:
    """Tell whether only padding is left, after a true end mark. Arrow takes zeroed bytes for the end too."""
    stream.seek(-len(_END_MARK), io.SEEK_CUR)
    blocks = iter(lambda: stream.read(1 << 20), b"")
    return stream.read(len(_END_MARK)) == _END_MARK and not any(block.strip(b"\0\r\n") for block in blocks)
