"""Which bytes of a CSV text lie within quotes, and which are only spaces around a cell."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from recordkit.tensor.offsets import join_ranges

QUOTE, CR, LF, SPACE, TAB = b'"\r\n \t'
ESCAPED_QUOTE = 0xFF
"""This byte, which no UTF-8 text holds, stands in for an escaped quote until the cells are split."""


class Syntax(NamedTuple):
    """How a file marks where its cells start and end."""

    delimiter: str
    quotes: bool = True
    escape: str | None = None
    verbatim: bool = False
    """The spaces around a cell belong to it."""
    aligned: bool = False
    """The delimiter is a space, and a run of them counts as one."""


class Scan(NamedTuple):
    """Positions in `text`, which is whole lines with one more line feed at either end."""

    text: np.ndarray
    row_ends: np.ndarray
    separators: np.ndarray
    """A mask of the delimiters outside quotes."""
    content: np.ndarray
    """A mask of all that is not a delimiter, a line end or a space."""
    padding: np.ndarray
    """The spaces around cells."""
    escapes: np.ndarray
    """The escape characters that are no part of any cell."""
    stray_quotes: np.ndarray
    """The quotes that end a quoted text in the middle of its cell."""

    @property
    def sound_bytes(self) -> int:
        """How much of the scanned data is whole rows, up to the first with a stray or unclosed quote."""
        ends = self.row_ends[self.row_ends < self.stray_quotes[0]] if len(self.stray_quotes) else self.row_ends
        return min(int(ends[-1]), len(self.text) - 2) if len(ends) else 0


def scan(data: bytes, syntax: Syntax, starts_quoted: bool = False) -> Scan:
    r"""A quote opens a quoted text only at the start of a cell. Elsewhere, as in `5" disk`, it is plain text.

    >>> scan(b'"a\nb", 5" disk\n', Syntax(",")).row_ends.tolist()
    [0, 15, 16]
    """
    text = np.frombuffer(b"".join((b"\n", data, b"\n")), np.uint8)
    line_ends = (text == LF) | (text == CR)
    separators, spaces = _separators_and_spaces(text, line_ends, syntax)
    edges = line_ends | separators
    content = ~(edges | spaces)

    starts, stops = _runs(spaces[:0] if syntax.verbatim and not syntax.aligned else spaces)
    leading, trailing = edges[starts - 1], edges[stops]
    edges[stops[leading] - 1] = edges[starts[trailing]] = True
    starts, stops = starts[leading | trailing], stops[leading | trailing]

    stray_quotes = escapes = np.empty(0, np.int64)
    if starts_quoted or (syntax.quotes and QUOTE in data):
        if syntax.escape:
            text, runs = text.copy(), _runs(text == ord(syntax.escape))
            _hide_escaped_quotes(text, *runs)
        bare, stray_quotes = _outside_quotes(text, edges, starts_quoted)
        if syntax.escape:
            escapes = _spent_escapes(text, bare, *runs)
        line_ends &= bare
        separators &= bare
        starts, stops = starts[bare[starts]], stops[bare[starts]]
    padding = join_ranges(starts, stops - starts)
    return Scan(text, np.flatnonzero(line_ends), separators, content, padding, escapes, stray_quotes)


def _separators_and_spaces(text: np.ndarray, line_ends: np.ndarray, syntax: Syntax) -> tuple[np.ndarray, np.ndarray]:
    separators, spaces = text == ord(syntax.delimiter), np.zeros(len(text), bool)
    if syntax.aligned:  # The last space of a run between two cells separates them, and all the others are padding.
        starts, stops = _runs(separators)
        spaces, separators = separators, spaces
        separators[stops[~line_ends[starts - 1] & ~line_ends[stops]] - 1] = True
        spaces &= ~separators
    for space in set(" \t") - {syntax.delimiter}:
        spaces |= text == ord(space)
    return separators, spaces


def _hide_escaped_quotes(text: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> None:
    """Replace each quote that follows an odd one of these runs of escapes."""
    text[stops[((stops - starts) & 1 == 1) & (text[stops] == QUOTE)]] = ESCAPED_QUOTE


def _spent_escapes(text: np.ndarray, bare: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return the escapes that stand before a quote or, within quotes, before another. Spark doubles no others."""
    before_quote = text[stops] == ESCAPED_QUOTE
    return join_ranges(starts, (stops - starts + before_quote) // 2 * (before_quote | ~bare[starts]))


def _outside_quotes(text: np.ndarray, edges: np.ndarray, starts_quoted: bool) -> tuple[np.ndarray, np.ndarray]:
    # An even run of quotes changes nothing. An odd run after a cell's edge opens a text or closes the open one,
    # and any other odd run leaves no text open. So what counts is the flips since the last such reset.
    starts, stops = _runs(text == QUOTE)
    odd, after_edge = (stops - starts) & 1 == 1, edges[starts - 1]
    flips = np.cumsum(odd & after_edge) + starts_quoted
    since_reset = flips - np.maximum.accumulate(flips * (odd & ~after_edge))
    quoted = np.concatenate([[starts_quoted], since_reset & 1 == 1])
    closes = ~quoted[1:] & (quoted[:-1] | after_edge)
    return np.repeat(~quoted, np.diff(stops, prepend=0, append=len(text))), starts[closes & ~edges[stops]]


def _runs(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each run of True starts and stops, in a mask that is False at both ends."""
    changes = np.flatnonzero(mask[1:] != mask[:-1]) + 1
    return changes[::2], changes[1::2]
