"""How records are laid out in a JSON input: one to a line, in an array, or simply one after another."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from recordkit.conversion.sources.base import BATCH_BYTES
from recordkit.conversion.sources.lines import count_lines, unchecked_blocks
from recordkit.errors import RecordKitError
from recordkit.kernels.json_spans import line_spans, value_spans
from recordkit.limits import MAX_LINE_BYTES

_SPACE = b" \t\r\n"
_SAMPLE_BYTES = 64 << 10
_ARRAY_START = re.compile(rb"[ \t\r\n]*\[")


class JsonBlock:
    """Text that holds whole records, one to a line unless their `spans` are given."""

    def __init__(self, name: str, text: bytes, line: int, spans: np.ndarray | None = None, before: int = 0) -> None:
        self.text, self.is_by_line = text, spans is None
        self._name, self._first_line, self._spans, self._before = name, line, spans, before

    @property
    def spans(self) -> np.ndarray:
        if self._spans is None:
            self._spans = line_spans(self.text)
        return self._spans

    def record(self, index: int) -> bytes:
        return self.text[self.spans[index, 0] : self.spans[index, 1]]

    def place(self, index: int, further_lines: int = 0) -> str:
        line = self._first_line + int(self._line_feeds.searchsorted(self.spans[index, 0])) + further_lines
        # A whole array may be on one line.
        return f"{self._name}, line {line}" + ("" if self.is_by_line else f" (item {self._before + index + 1})")

    @functools.cached_property
    def _line_feeds(self) -> np.ndarray:
        return np.flatnonzero(np.frombuffer(self.text, np.uint8) == ord("\n"))


def json_blocks(stream: BinaryIO, name: str, size: int = BATCH_BYTES) -> Iterator[JsonBlock]:
    """Yield the input in blocks of about `size` bytes. Its first lines tell the layout."""
    head = stream.read(min(size, _SAMPLE_BYTES)) + stream.readline(size)
    while not head.strip(_SPACE) and len(head) < MAX_LINE_BYTES and (more := stream.read(len(head))):
        head += more
    if _is_by_line(head):
        return (JsonBlock(name, *block) for block in unchecked_blocks(stream, name, size, head))
    return _by_brackets(stream, name, size, head)


def _is_by_line(head: bytes) -> bool:
    """Tell whether most lines are objects. Some may be broken, but none is the lone brace of pretty-printed JSON."""
    lines = [line for line in (line.rstrip(_SPACE) for line in head.split(b"\n", 1000)[:-1]) if line]
    objects = sum(line.startswith(b"{") and line.endswith(b"}") for line in lines)
    return 2 * objects >= len(lines) > 0 and b"{" not in lines


def _by_brackets(stream: BinaryIO, name: str, size: int, text: bytes) -> Iterator[JsonBlock]:
    opening = _ARRAY_START.match(text)
    line, before, start = 1, 0, opening.end() if opening else 0
    while True:
        spans, rest = value_spans(text, start)
        is_closed, unfinished = text[rest : rest + 1] == b"]", len(text) - rest
        # Reading as much again as is unfinished keeps the scans of a long record from adding up.
        wanted = min(max(size, unfinished), MAX_LINE_BYTES + 1 - unfinished)
        more = b"" if is_closed else stream.read(wanted)
        if wanted and not (more or is_closed) and (unfinished or opening):
            spans = np.vstack([spans, [rest, len(text)]])  # The input is cut off, as parsing this will say.
        if len(spans):
            yield JsonBlock(name, text, line, spans, before)
        line, before = line + count_lines(text[:rest]), before + len(spans)
        if is_closed:
            return _check_end(stream, f"{name}, line {line}", text[rest + 1 :], size, bool(opening))
        if not wanted:
            raise RecordKitError(
                f"{name}, line {line}: the record that starts here is longer than the limit of "
                f"{MAX_LINE_BYTES >> 20} MiB. Look for a bracket or quote that is never closed, or split it up."
            )
        if not more:
            return None
        text, start = text[rest:] + more, 0


def _check_end(stream: BinaryIO, place: str, rest: bytes, size: int, is_array: bool) -> None:
    if not is_array:
        raise RecordKitError(f"{place}: this ] closes nothing. Remove it, or put back the [ that it belongs to.")
    while not rest.strip(_SPACE):
        if not (rest := stream.read(size)):
            return
    raise RecordKitError(
        f"{place}: the array of records ends here, but more follows. Join the arrays into one. "
        'If each is one record, put it in an object, as in {"items": [...]}.'
    )
