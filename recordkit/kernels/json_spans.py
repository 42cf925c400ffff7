"""Where the records lie in JSON text. Spans are an int64 array of (start, stop) rows."""

from __future__ import annotations

import re

import numpy as np

from recordkit.kernels import compiled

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


def _value_end(text: bytes, start: int) -> int | None:
    depth, last = 0, b":"
    for token in _TOKEN.finditer(text, start):
        mark, at = token[0][:1], token.start()
        if token[1] == b"\n":
            return token.end()
        if mark == b"{" and text[at - 1 : at] == b"\n" and last not in b"[,:":
            return at
        if not depth and mark in b"\n,]":
            return at
        depth += (mark in b"[{") - (mark in b"]}" and depth > 0)
        if not depth and mark in b"]}":
            return token.end()
        last = last if mark == b"\n" else mark
    return None
