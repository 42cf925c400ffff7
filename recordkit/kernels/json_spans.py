"""Where the records lie in JSON text. Spans are an int64 array of (start, stop) rows."""

from __future__ import annotations

import re

import numpy as np

from recordkit.kernels import compiled

KEY = re.compile(rb'("[^"\\\n]*(?:\\[^\n][^"\\\n]*)*")[ \t\r\n]*:[ \t\r\n]*')
"""This matches a member of an object up to its value."""
_LINE = re.compile(rb"[^ \t\r\n][^\n]*")
_GAP = re.compile(rb"[ \t\r\n,]*")
_TOKEN = re.compile(rb'"(?:[^"\\\n]|\\[^\n])*\\?("|\n|\Z)|[^ \t\r]')


@compiled
def line_spans(text: bytes) -> np.ndarray:
    """The lines that are not blank."""
    return np.array([match.span() for match in _LINE.finditer(text)], np.int64).reshape(-1, 2)


@compiled
def value_spans(text: bytes, start: int) -> tuple[np.ndarray, int]:
    """The values from `start` on, which commas or space may part, and where the first unfinished one or a `]` is.

    Only brackets and quotes are followed. So that a broken value does not swallow the rest, it also ends at a line
    break inside a string, or before a `{` that starts a line where no value can start.
    """
    spans = []
    while (start := _GAP.match(text, start).end()) < len(text) and text[start] != ord("]"):  # type: ignore[union-attr]
        if (stop := _value_end(text, start)) is None:
            break
        spans.append((start, stop))
        start = stop
    return np.array(spans, np.int64).reshape(-1, 2), start


@compiled
def member_spans(text: bytes, start: int, most: int) -> tuple[np.ndarray, int]:
    """Return at most that many members of an object from `start` on, and where the first other thing is.

    A row has the start and stop of the key with its quotes, and then those of the value.
    """
    spans: list[tuple[int, ...]] = []
    while key := KEY.match(text, start := _GAP.match(text, start).end()):  # type: ignore[union-attr]
        if len(spans) == most or (stop := value_end(text, key.end())) < 0:
            break
        spans.append((*key.span(1), key.end(), stop))
        start = stop
    return np.array(spans, np.int64).reshape(-1, 4), start


@compiled
def value_end(text: bytes, start: int) -> int:
    """Return where the value at `start` stops, or -1 if it is unfinished. It may be the last one in an object."""
    stop = _value_end(text, start, b"\n,]}")
    return -1 if stop is None else stop


def _value_end(text: bytes, start: int, enders: bytes = b"\n,]") -> int | None:
    depth, last = 0, b":"
    for token in _TOKEN.finditer(text, start):
        mark, at = token[0][:1], token.start()
        if token[1] == b"\n":
            return token.end()
        if mark == b"{" and text[at - 1 : at] == b"\n" and last not in b"[,:":
            return at
        if not depth and mark in enders:
            return at
        depth += (mark in b"[{") - (mark in b"]}" and depth > 0)
        if not depth and mark in b"]}":
            return token.end()
        last = last if mark == b"\n" else mark
    return None
