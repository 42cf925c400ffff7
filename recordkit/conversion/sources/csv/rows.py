"""A CSV file as blocks of whole rows whose quotes are sound."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from recordkit.conversion.sources.base import BATCH_BYTES, Reading, Source
from recordkit.conversion.sources.csv.layout import Layout
from recordkit.conversion.sources.csv.quoting import CR, LF, QUOTE, Scan, scan
from recordkit.conversion.sources.csv.syntax import ESCAPE_REMEDY
from recordkit.conversion.sources.lines import Block, count_lines, line_blocks
from recordkit.errors import RecordKitError
from recordkit.limits import MAX_FIELDS, MAX_LINE_BYTES

_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)?")
# Python's writer ends rows with CR CR LF on Windows, unless its file was opened with newline="".
_REST_OF_ROW = re.compile(rb"[^\r\n]*(?:\r{0,2}\n|\r)?")
_NEAR_FAULTS = 32 << 10  # Blocks after a fault are small, as each further fault has its block scanned again.
_STRAY = "the next one is not at the cell's end"
_QUOTE_REMEDY = 'Write a quote within a quoted cell twice (""), or give --no-quotes if quotes are plain text here.'


class BadRow(NamedTuple):
    line: int
    text: bytes
    problem: str
    field: str | None = None


class ScannedBlock(NamedTuple):
    """Whole rows with sound quotes, and perhaps the line after them whose quotes are not."""

    block: Block
    scan: Scan
    fault: BadRow | None


def scanned_blocks(source: Source, reading: Reading, layout: Layout) -> Iterator[ScannedBlock]:
    # `ahead` is a stack of blocks that were read already and are to be scanned again.
    blocks, ahead = _below_header(source, reading, layout), list[Block]()
    if len(layout.names) > 1:  # In a table of one column, a blank line is how a null is written.
        blocks = _without_blank_end(blocks, layout)

    def following() -> Block | None:
        return ahead.pop() if ahead else next(blocks, None)

    while block := following():
        _check_width(source, layout, block)
        found = scan(block.data, layout.syntax)
        sound, rest = _cut(block, found.sound_bytes)
        parts = [rest]
        fault = _STRAY if len(found.stray_quotes) else _finish_row(parts, following, layout) if rest.data else None
        if fault:  # Only the first line is lost: those that the quote swallowed are read again.
            line, rest = _cut(rest, _line_end(rest.data, 0))
            problem = f"a quote opens a cell, and {fault}. {escape_remedy(line.data, layout) or _QUOTE_REMEDY}"
            yield ScannedBlock(sound, found, BadRow(line.first_line, line.data.rstrip(b"\r\n"), problem))
            ahead += reversed([*_in_pieces(rest), *parts[1:]])
            continue
        if rest.data:
            ahead.append(Block(b"".join(part.data for part in parts), rest.first_line))
        if sound.data:
            yield ScannedBlock(sound, found, None)


def escape_remedy(row: bytes, layout: Layout) -> str | None:
    """Return the advice for a bad row whose quotes seem to be escaped."""
    return ESCAPE_REMEDY if b'\\"' in row and not layout.syntax.escape else None


def _finish_row(parts: list[Block], following: Callable[[], Block | None], layout: Layout) -> str | None:
    """Add blocks to `parts`, which ends within quotes, until its row ends. If it never does, return the reason."""
    while after := following():
        parts.append(after)
        if after.first_line != _line_after(parts[-2]):  # A line between them was rejected as not being text.
            break
        if QUOTE in after.data:
            found = scan(after.data, layout.syntax, starts_quoted=True)
            if len(found.row_ends):
                return None
            if len(found.stray_quotes):
                return _STRAY
        if sum(len(part.data) for part in parts) > MAX_LINE_BYTES:
            return f"none closes it within the limit of {MAX_LINE_BYTES >> 20} MiB"
    return "none closes it"


def _check_width(source: Source, layout: Layout, block: Block) -> None:
    """Refuse a vast row of tiny cells before an array is made with an entry for each."""
    if len(block.data) > 4 * BATCH_BYTES:
        start = block.data.rfind(b"\n", 0, -1) + 1
        unquoted = block.data.find(b'"', start) if layout.syntax.quotes else -1
        stop = min(stop for stop in (unquoted, block.data.find(b"\r", start), len(block.data)) if stop >= 0)
        if block.data.count(layout.syntax.delimiter.encode(), start, stop) > BATCH_BYTES:
            line = block.first_line + block.data.count(b"\n", 0, start)
            raise RecordKitError(
                f"{source.name}, line {line}: there are more cells than the limit of {MAX_FIELDS:,}. "
                "Put each record on a line of its own."
            )


def _below_header(source: Source, reading: Reading, layout: Layout) -> Iterator[Block]:
    lone_returns = 0  # A lone CR ends a line too, as on the old Macintosh, but `line_blocks` does not count it.
    size = min(max(BATCH_BYTES, 2000 * len(layout.names)), 8 * BATCH_BYTES)  # Each column of a block has a fixed cost.
    for data, first_line in line_blocks(source, reading, size):
        block, start = Block(data, first_line + lone_returns), 0
        if CR in data:
            lone_returns += int(np.count_nonzero(line_breaks(data))) - count_lines(data)
        for line in itertools.islice(_LINE.finditer(block.data), max(layout.first_line - block.first_line, 0)):
            start = _line_end(data, line.start())
        if start < len(block.data):
            yield _cut(block, start)[1]


def _without_blank_end(blocks: Iterator[Block], layout: Layout) -> Iterator[Block]:
    """Hold back the blank lines that end each block, until another shows that they do not end the file."""
    blanks, held = b" \t\r\n".replace(layout.syntax.delimiter.encode(), b""), None
    for block in blocks:
        if held and held.data:
            yield held
        size = len(block.data.rstrip(blanks))
        rows, held = _cut(block, size and _line_end(block.data, size))
        if rows.data:
            yield rows


def _in_pieces(block: Block) -> Iterator[Block]:
    start, line = 0, block.first_line
    while start < len(block.data):
        piece = Block(block.data[start : _line_end(block.data, start + _NEAR_FAULTS)], line)
        start, line = start + len(piece.data), _line_after(piece)
        yield piece


def _cut(block: Block, size: int) -> tuple[Block, Block]:
    before = Block(block.data[:size], block.first_line)
    return before, Block(block.data[size:], _line_after(before) if size < len(block.data) else 0)


def _line_end(data: bytes, start: int) -> int:
    return next(_REST_OF_ROW.finditer(data, start)).end()


def _line_after(block: Block) -> int:
    return block.first_line + int(np.count_nonzero(line_breaks(block.data)))


def line_breaks(data: bytes) -> np.ndarray:
    text = np.frombuffer(data, np.uint8)
    breaks = text == LF
    if CR in data:
        breaks |= (text == CR) & np.append(~breaks[1:], True)
    return breaks
