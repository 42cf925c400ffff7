"""Text input, whatever its compression and encoding, as UTF-8."""

from __future__ import annotations

import codecs
import contextlib
import io
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from recordkit.conversion.sources.base import BATCH_BYTES, Reading, Source
from recordkit.errors import BadValueError, RecordKitError
from recordkit.limits import MAX_LINE_BYTES

NOT_UTF8 = "this is not UTF-8 text. Say what it is with --encoding, such as cp1252."

# How text starts in each wide encoding: with a BOM, or else with the zero bytes of Latin letters.
_WIDE_STARTS = {
    "utf-32": rb"\xff\xfe\0\0|\0\0\xfe\xff",
    "utf-16": rb"\xff\xfe|\xfe\xff",
    "utf-16-le": rb"(?:[^\0]\0){4}",
    "utf-16-be": rb"(?:\0[^\0]){4}",
}


class Block(NamedTuple):
    """Whole lines, each with its ending as it was typed. Only the input's last line may have none."""

    data: bytes
    first_line: int


@contextlib.contextmanager
def open_utf8(source: Source, reading: Reading) -> Iterator[BinaryIO]:
    """Open the input past its BOM, recoded if `--encoding` is given. What claims to be UTF-8 is not yet checked."""
    encoding = source.options.encoding or "UTF-8"
    codec = codecs.lookup(encoding).name
    with source.open(reading.advance) as stream:
        if not codec.startswith(("utf-16", "utf-32")):
            _refuse_wide_text(source, stream, encoding)
        if codec not in ("utf-8", "utf-8-sig"):
            if stream.peek(3).startswith(codecs.BOM_UTF8):  # type: ignore[attr-defined]
                raise RecordKitError(
                    f"{source.name} is marked as UTF-8 text, not {encoding}. Convert it without --encoding."
                )
            stream = io.BufferedReader(_Recoded(stream, source.name, encoding))
        if stream.peek(3).startswith(codecs.BOM_UTF8):  # type: ignore[attr-defined]
            stream.read(3)
        yield stream


def _refuse_wide_text(source: Source, stream: Any, encoding: str) -> None:
    """Wide text would pass for a narrow encoding, with a zero byte beside each letter."""
    for wide, start in _WIDE_STARTS.items():
        if re.match(start, stream.peek(8)):
            line = stream.read(4096).decode(wide, "ignore").partition("\n")[0]
            flags = f"--encoding {wide}"
            if source.kind == "text" and "\t" in line:
                flags += " --input-format tsv, as it has the tabs of a table that Excel saves as Unicode Text"
            raise RecordKitError(f"{source.name}, line 1: this is not {encoding} text. Give {flags}.")


def line_blocks(source: Source, reading: Reading, size: int = BATCH_BYTES) -> Iterator[Block]:
    """Yield the input in blocks of about `size` bytes of valid UTF-8. Any other line goes to `reading.reject`."""
    with open_utf8(source, reading) as stream:
        for block in unchecked_blocks(stream, source.name, size):
            yield from _valid_blocks(source, reading, block)


def unchecked_blocks(stream: BinaryIO, name: str, size: int, head: bytes = b"") -> Iterator[Block]:
    """Do as `line_blocks` does, for a parser that checks UTF-8 itself, and may have read the stream's `head`."""
    line = 1
    while data := head + stream.read(size):
        head, last_start = b"", data.rfind(b"\n") + 1
        lines = count_lines(data)
        if last_start < len(data):
            room = MAX_LINE_BYTES - (len(data) - last_start)
            rest = stream.readline(room + 1)
            if len(rest) - rest.endswith(b"\n") > room:
                raise RecordKitError(
                    f"{name}, line {line + lines}: the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB. "
                    "Put each record on a line of its own, and split any that is this large."
                )
            data, lines = data + rest, lines + 1
        yield Block(data, line)
        line += lines


def count_lines(data: bytes) -> int:
    """Count the line feeds, several times as fast as `bytes.count` and without the GIL."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def _valid_blocks(source: Source, reading: Reading, block: Block) -> Iterator[Block]:
    data, line = block
    start = 0
    while (bad := _first_invalid(data, start)) is not None:
        bad_start, bad_stop = data.rfind(b"\n", 0, bad) + 1, data.find(b"\n", bad) + 1 or len(data)
        if before := data[start:bad_start]:
            yield Block(before, line)
            line += count_lines(before)
        text, problem = data[bad_start:bad_stop].rstrip(b"\r\n"), NOT_UTF8
        if source.kind == "text" and b"\t" in text:
            problem += " If its tabs separate the cells of a table, give --input-format tsv too."
        reading.reject(BadValueError(None, 0, problem).at(source.lines_from(line)), text)
        start, line = bad_stop, line + 1
    if start < len(data):
        yield Block(data[start:], line)


def _first_invalid(data: bytes, start: int) -> int | None:
    if not start and data.isascii():
        return None
    while start < len(data):  # Go in steps, as each error keeps a copy of all that the decoder was given
        stop = start + (64 << 10)
        try:
            start += codecs.utf_8_decode(data[start:stop], "strict", stop >= len(data))[1]
        except UnicodeDecodeError as error:
            return start + error.start
    return None


class _Recoded(io.RawIOBase):
    def __init__(self, stream: BinaryIO, name: str, encoding: str) -> None:
        self._text = io.TextIOWrapper(stream, encoding, newline="")
        self._name, self._encoding, self._lines, self._ready = name, encoding, 0, b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._ready:
            try:
                self._ready = self._text.read(2048).encode()
            except UnicodeError as error:
                raise RecordKitError(
                    f"{self._name}, at or soon after line {self._lines + 1}: this is not {self._encoding} text "
                    f"({getattr(error, 'reason', error)}). Say what it is with --encoding."
                ) from None
            self._lines += self._ready.count(b"\n")
        size = min(len(buffer), len(self._ready))
        buffer[:size], self._ready = self._ready[:size], self._ready[size:]
        return size
