"""The native format, which docs/format.md specifies."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from recordkit.errors import CorruptionError, UsageError
from recordkit.formats.base import BYTES_SCHEMA, Damage, Dialect, Progress, Sink
from recordkit.formats.native.file import NativeFile
from recordkit.formats.native.frames import END_MAGIC, MAGIC, TRAILER_SIZE
from recordkit.formats.native.salvage import Salvage, has_frames
from recordkit.formats.native.sink import NativeSink
from recordkit.storage.files import InputFile, OutputFile, new_block
from recordkit.tensor.batch import Batch
from recordkit.tensor.buffers import batch_from_buffers

__all__ = ["MAGIC", "NATIVE", "NativeFile", "looks_native"]


class _Native(Dialect):
    name = "native"
    extensions = (".rio",)
    codecs = ("lz4", "zstd", "snappy", "gzip", "none")

    def open(self, file: InputFile, payload: str | None, progress: Progress | None = None) -> NativeFile:
        opened = NativeFile(file)
        if payload is not None and (payload != "bytes" or opened.schema != BYTES_SCHEMA):
            raise UsageError(
                f"{file.name} is a native file with the fields {list(opened.schema)}, not records of plain "
                "bytes or of a payload. Open it with rk.open(), and name no payload."
            )
        return opened

    def batches(self, file: InputFile, payload: str | None, progress: Progress | None = None) -> Iterator[Batch]:
        opened, position = self.open(file, payload), 0
        ends = [*opened.chunks["offset"][1:].tolist(), file.size]
        for chunk, records in enumerate(opened.records.tolist()):
            (buffers,) = opened.load([chunk], opened.schema, new_block)
            if isinstance(buffers, CorruptionError):
                raise buffers
            if progress:
                progress(ends[chunk] - position)
            position = ends[chunk]
            yield batch_from_buffers(opened.schema, buffers, records)

    def salvage(self, file: InputFile, progress: Progress | None = None) -> Iterator[Batch | Damage]:
        return Salvage(file).parts(progress)

    def create(self, output: OutputFile, codec: str, metadata: Mapping[str, Any]) -> Sink:
        return NativeSink(output, codec, metadata)


NATIVE = _Native()


def looks_native(file: InputFile) -> bool:
    """Whether a file that does not start with `MAGIC` is a native one that has lost its head, or all but its head."""
    head = file.read(0, min(len(MAGIC), file.size))
    if head and MAGIC.startswith(head):
        return True
    if file.size >= TRAILER_SIZE and file.read(file.size - TRAILER_SIZE, len(END_MAGIC)) == END_MAGIC:
        return True
    return has_frames(file, within=16 << 20)
