"""Files that are compressed as a whole, such as `.jsonl.gz`."""

from __future__ import annotations

import io
import re
import zlib
from typing import Any, BinaryIO

from recordkit.errors import RecordKitError
from recordkit.formats.base import Progress
from recordkit.formats.foreign import COMPRESSIONS
from recordkit.storage.failures import explained

MAGIC_BYTES = 10
_ENDINGS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bzip2", ".xz": "xz"}


def uncounted(size: int) -> None:
    """Progress that nobody follows."""


def split_ending(name: str) -> tuple[str, str | None]:
    """A file's extension in lower case, and the compression that its name states after that.

    >>> split_ending("data/Train.JSONL.gz"), split_ending("v1.2/notes")
    (('.jsonl', 'gzip'), ('', None))
    """
    *_, inner, outer = "", "", *re.findall(r"\.[^.]*", re.split(r"[/\\]", name)[-1].lower())
    return (inner, _ENDINGS[outer]) if outer in _ENDINGS else (outer, None)


def compression_of(head: bytes) -> str | None:
    return next((kind for kind, magic in COMPRESSIONS.items() if re.match(magic, head)), None)


def decompressed(stream: BinaryIO, name: str, advance: Progress) -> BinaryIO:
    """The content of `stream`, whose first bytes tell whether it is compressed. Closing it leaves `stream` open."""
    with explained(name, "read"):
        head = stream.read(MAGIC_BYTES)
    stored = io.BufferedReader(Counted(stream, name, head, advance))
    compression = compression_of(head)
    return stored if compression is None else io.BufferedReader(_Inflated(stored, name, compression))


class Counted(io.RawIOBase):
    """Reads `head`, which was taken from `stream` to look at, and then the rest. Reports how much it has given."""

    def __init__(self, stream: BinaryIO, name: str, head: bytes = b"", advance: Progress = uncounted) -> None:
        self._stream: Any = stream
        self._name, self._head, self._advance = name, head, advance

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._head:
            size = min(len(buffer), len(self._head))
            buffer[:size], self._head = self._head[:size], self._head[size:]
        else:
            with explained(self._name, "read"):
                # One read, since Python acts on no signal that comes between those of a buffered `readinto`.
                size = getattr(self._stream, "readinto1", self._stream.readinto)(buffer)
        self._advance(size)
        return size


class _Inflated(io.RawIOBase):
    def __init__(self, stored: BinaryIO, name: str, compression: str) -> None:
        self._name, self._compression = name, compression
        self._content, self._damage = _inflater(stored, compression)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self._content.readinto(buffer)
        except RecordKitError:
            raise
        except (OSError, EOFError, self._damage) as error:
            if "too much memory" in str(error):
                raise RecordKitError(
                    f"{self._name} was made with zstd --long, and its window is beyond the limit of 128 MiB. "
                    "Pipe it in: zstd -dc --long=31 FILE | recordkit convert - -o OUTPUT"
                ) from None
            raise RecordKitError(
                f"{self._name}: its {self._compression} data is damaged or cut short ({error}). Copy the file again."
            ) from None

    def close(self) -> None:
        self._content.close()
        super().close()


def _inflater(stored: BinaryIO, compression: str) -> tuple[Any, type[Exception]]:
    """A reader of the content, and the error by which its library reports damage."""
    if compression == "gzip":
        import gzip

        return gzip.open(stored), zlib.error
    if compression == "bzip2":
        import bz2

        return bz2.open(stored), OSError
    if compression == "xz":
        import lzma

        return lzma.open(stored), lzma.LZMAError
    import pyarrow  # cramjam has no reader that takes a piece at a time

    return pyarrow.CompressedInputStream(stored, "zstd"), pyarrow.ArrowException
