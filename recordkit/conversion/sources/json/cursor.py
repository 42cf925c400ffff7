"""A position in a stream of JSON, which steps into and over values of any size without parsing them."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from typing import BinaryIO

import numpy as np

from recordkit.conversion.sources.json.blocks import JsonBlock
from recordkit.conversion.sources.lines import NOT_UTF8, count_lines
from recordkit.errors import RecordKitError
from recordkit.kernels.json_spans import KEY, member_spans, value_end, value_spans
from recordkit.limits import MAX_LINE_BYTES, MAX_NESTING
from recordkit.tensor.values.plain import TOO_DEEP

_GAP = re.compile(rb"[ \t\r\n,]*")
_CUT_OFF = "the JSON stops before its end, as if it was cut off. Complete it."


class TooLongError(RecordKitError):
    """The value at the cursor is too long to be one record."""


class JsonCursor:
    """Only about `size` bytes are in memory, or one record if that is longer."""

    def __init__(self, stream: BinaryIO, name: str, size: int, text: bytes) -> None:
        self.name, self.size, self.text, self.at = name, size, text, 0
        self.records = 0
        """So many values have been handed out in blocks."""
        self._stream, self._line, self._depth = stream, 1, 0
        self._has_shown_cut = False

    def mark(self) -> bytes:
        """Move past space and commas, and return the next byte, or none at the end."""
        while (start := _GAP.match(self.text, self.at).end()) == len(self.text):  # type: ignore[union-attr]
            self.at = start
            if not self._read_more():
                return b""
        self.at = start
        return self.text[start : start + 1]

    def place(self) -> str:
        return f"{self.name}, line {self._line + count_lines(self.text[: self.at])}"

    def error(self, problem: str) -> RecordKitError:
        return RecordKitError(f"{self.place()}: {problem}")

    def not_json(self) -> RecordKitError:
        rest = self.text[self.at : self.at + 24]
        if b"\0" in rest:
            return self.error(NOT_UTF8)
        return self.error(f"this is not JSON, at {rest.decode(errors='replace')!r}. Correct it." if rest else _CUT_OFF)

    def items(self) -> Iterator[None]:
        """Stop before each item of the list that starts here. The caller moves past the item."""
        return self._inside(b"]")

    def keys(self) -> Iterator[str]:
        """Stop before each value of the object that starts here, and yield its key. The caller moves past the value."""
        for _ in self._inside(b"}"):
            while not (match := KEY.match(self.text, self.at)):
                if self.mark() != b'"' or not self._read_more():
                    raise self.not_json()
            try:
                key = json.loads(match[1].decode())
            except ValueError as error:
                raise self.error(NOT_UTF8) if isinstance(error, UnicodeError) else self.not_json() from None
            self.at = match.end()
            yield key

    def value(self) -> JsonBlock:
        """Return the value that starts here, as a block of one."""
        start, stop = self._whole_value()
        self.at = stop
        return self._block(np.array([[start, stop]]), is_listed=False)

    def skip(self) -> None:
        """Move past the value that starts here."""
        mark = self.mark()
        if mark not in (b"[", b"{"):
            self.at = self._whole_value()[1]
        elif (stop := value_end(self.text, self.at)) >= 0:
            self.at = stop
        elif mark == b"{":
            for _ in self.keys():
                self.skip()
        else:
            for _ in self.items():
                self.at = value_spans(self.text, self.at)[1]
                if self.mark() != b"]":
                    self.skip()

    def item_blocks(self, is_list: bool = True) -> Iterator[JsonBlock]:
        """Yield the items of the list that starts here, or else the values that follow one another up to a `]`.

        If the input is cut off, the last of them is one that fails to parse, so that it can be a bad row.
        """
        self.at += is_list
        yield from self._blocks(value_spans, b"]", is_list)
        if (mark := self.text[self.at : self.at + 1]) == b"]":
            self.at += is_list
        elif mark or is_list:
            # A number that is cut short would still parse.
            start = len(self.text) if is_list and mark not in b"[{" else self.at
            self.at, self._has_shown_cut = len(self.text), True
            yield self._block(np.array([[start, self.at]]), is_list)

    def member_blocks(self) -> Iterator[JsonBlock]:
        """Yield the members of the object that starts here. A row of their spans has the key's and the value's."""
        self.at += 1
        yield from self._blocks(self._members, b"}", True)
        if self.text[self.at : self.at + 1] != b"}":
            raise self.error(_CUT_OFF)
        self.at += 1

    def check_whole(self) -> None:
        """Refuse an input that `item_blocks` has found to be cut off."""
        if self._has_shown_cut:
            raise self.error(_CUT_OFF)

    def _members(self, text: bytes, start: int) -> tuple[np.ndarray, int]:
        spans, self.at = member_spans(text, start, len(text))
        if text[self.at : self.at + 1] not in b'"}':
            raise self.not_json()
        return spans, self.at

    def _blocks(
        self, find: Callable[[bytes, int], tuple[np.ndarray, int]], closing: bytes, is_listed: bool
    ) -> Iterator[JsonBlock]:
        while True:
            spans, self.at = find(self.text, self.at)
            if len(spans):
                yield self._block(spans, is_listed)
            if self.text[self.at : self.at + 1] == closing or not self._read_more():
                return

    def _block(self, spans: np.ndarray, is_listed: bool) -> JsonBlock:
        block = JsonBlock(self.name, self.text, self._line, spans, self.records)
        block.is_listed, self.records = is_listed, self.records + len(spans)
        return block

    def _inside(self, closing: bytes) -> Iterator[None]:
        self.at, self._depth = self.at + 1, self._depth + 1
        if self._depth > MAX_NESTING:
            raise self.error(TOO_DEEP)
        while (mark := self.mark()) != closing:
            if not mark and self._has_shown_cut:
                return
            if not mark:
                raise self.not_json()
            yield
        self.at, self._depth = self.at + 1, self._depth - 1

    def _whole_value(self) -> tuple[int, int]:
        if self.mark() in b"]}":
            raise self.not_json()
        while (stop := value_end(self.text, self.at)) < 0:
            if not self._read_more():
                raise self.error(_CUT_OFF) if self.mark() in b'[{"' else self.not_json()
        return self.at, stop

    def _read_more(self) -> bool:
        unfinished = len(self.text) - self.at
        if unfinished > MAX_LINE_BYTES:
            raise TooLongError(
                f"{self.place()}: the record that starts here is longer than the limit of {MAX_LINE_BYTES >> 20} MiB. "
                "Look for a bracket or quote that is never closed, or split it up."
            )
        # Reading as much again as is unfinished keeps the scans of a long record from adding up.
        if more := self._stream.read(min(max(self.size, unfinished), MAX_LINE_BYTES + 1 - unfinished)):
            self._line += count_lines(self.text[: self.at])
            self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)
