"""A CSV file as tables of text.

Arrow's reader splits the cells. But it knows no line numbers, takes an unclosed quote for a very long cell, and
cannot tell the spaces around a cell from those in its quotes. So it is only given rows that are checked and tidied.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from recordkit.conversion.sources.base import BATCH_BYTES, Reading, Source
from recordkit.conversion.sources.cells import Cells
from recordkit.conversion.sources.csv.layout import Layout
from recordkit.conversion.sources.csv.quoting import CR, LF, QUOTE, Scan, scan
from recordkit.conversion.sources.lines import Block, count_lines, line_blocks
from recordkit.dataset.display import counted, shortened
from recordkit.errors import RecordKitError
from recordkit.limits import MAX_FIELDS, MAX_LINE_BYTES

_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)?")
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


class Table(NamedTuple):
    columns: dict[str, Cells]
    lines: np.ndarray
    """The rows start on these lines."""
    data: bytes
    spans: np.ndarray
    """Each row starts and stops at these offsets in `data`."""
    bad_rows: list[BadRow]

    def text(self, row: int) -> bytes:
        return self.data[slice(*self.spans[row])]

    def without(self, rows: np.ndarray) -> Table:
        kept = np.delete(np.arange(len(self.lines)), rows)
        columns = {name: cells.take(kept) for name, cells in self.columns.items()}
        return self._replace(columns=columns, lines=self.lines[kept], spans=self.spans[kept])


def scanned_blocks(source: Source, reading: Reading, layout: Layout) -> Iterator[ScannedBlock]:
    # `ahead` is a stack of blocks that were read already and are to be scanned again.
    blocks, ahead = _below_header(source, reading, layout), list[Block]()

    def following() -> Block | None:
        return ahead.pop() if ahead else next(blocks, None)

    while block := following():
        _check_width(source, layout, block)
        found = scan(block.data, layout.delimiter, layout.quotes)
        sound, rest = _cut(block, found.sound_bytes)
        parts = [rest]
        fault = _STRAY if len(found.stray_quotes) else _finish_row(parts, following, layout) if rest.data else None
        if fault:  # Only the first line is lost: those that the quote swallowed are read again.
            line, rest = _cut(rest, _line_end(rest.data, 0))
            problem = f"a quote opens a cell, and {fault}. {_QUOTE_REMEDY}"
            yield ScannedBlock(sound, found, BadRow(line.first_line, line.data.rstrip(b"\r\n"), problem))
            ahead += reversed([*_in_pieces(rest), *parts[1:]])
            continue
        if rest.data:
            ahead.append(Block(b"".join(part.data for part in parts), rest.first_line))
        if sound.data:
            yield ScannedBlock(sound, found, None)


def _finish_row(parts: list[Block], following: Callable[[], Block | None], layout: Layout) -> str | None:
    """Add blocks to `parts`, which ends within quotes, until its row ends. If it never does, return the reason."""
    while after := following():
        parts.append(after)
        if after.first_line != _line_after(parts[-2]):  # A line between them was rejected as not being text.
            break
        if QUOTE in after.data:
            found = scan(after.data, layout.delimiter, quotes=True, starts_quoted=True)
            if len(found.row_ends):
                return None
            if len(found.stray_quotes):
                return _STRAY
        if sum(len(part.data) for part in parts) > MAX_LINE_BYTES:
            return f"none closes it within the limit of {MAX_LINE_BYTES >> 20} MiB"
    return "none closes it"


def split(scanned: ScannedBlock, layout: Layout, wanted: list[str]) -> Table:
    """Return the `wanted` columns of the rows that are not empty and have as many cells as the header."""
    (data, first_line), found, fault = scanned
    width, ends = len(layout.names), found.row_ends[found.row_ends <= len(data) + (data[-1:] not in b"\r\n")]
    spans = np.stack([ends[:-1] + 1, ends[1:]], axis=1)
    spans = spans[_hold_content(found, spans)]
    lines = first_line + np.searchsorted(np.flatnonzero(_line_breaks(data)), spans[:, 0] - 1)

    separators = np.flatnonzero(found.separators)
    first, last = np.searchsorted(separators, spans).T
    counts, surplus = last - first + 1, spans[:, [1, 1]]
    surplus[counts > width, 0] = separators[first[counts > width] + width - 1]
    good = (counts >= width) & ~_hold_content(found, surplus)
    bad_rows = [
        _of_wrong_width(int(lines[row]), data[slice(*spans[row] - 1)], int(counts[row]), layout)
        for row in np.flatnonzero(~good)
    ]

    bounds = np.stack([spans[good, 0], surplus[good, 0]], axis=1).ravel()
    keep = np.repeat(np.arange(len(bounds) + 1) & 1 == 1, np.diff(bounds, prepend=0, append=len(found.text)))
    keep[found.padding] = False
    keep[0] = keep[spans[good, 1]] = True  # The first line feed keeps Arrow from taking a cell's U+FEFF for a BOM.
    columns = _columns(found.text[keep], layout, wanted) if good.any() and wanted else {}
    return Table(columns, lines[good], data, spans[good] - 1, bad_rows + ([fault] if fault else []))


def _columns(text: np.ndarray, layout: Layout, wanted: list[str]) -> dict[str, Cells]:
    table = pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(text)),
        pyarrow.csv.ReadOptions(column_names=layout.names, block_size=len(text) + 1, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=layout.delimiter, quote_char=layout.quotes and '"', newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string()), check_utf8=False
        ),
    )
    return {name: column.combine_chunks() for name, column in zip(wanted, table.columns, strict=True)}


def _hold_content(found: Scan, spans: np.ndarray) -> np.ndarray:
    # An empty span gives the byte at its start, which is a line end.
    return np.logical_or.reduceat(found.content, spans.ravel())[::2]


def _of_wrong_width(line: int, text: bytes, count: int, layout: Layout) -> BadRow:
    width, start = len(layout.names), shortened(text[:200].decode(errors="ignore"), 40)
    remedy = (
        "Give it every cell, even an empty one" if count < width else f"Quote a cell that holds {layout.delimiter!r}"
    )
    problem = (
        f"the row {start!r} has {counted(count, 'cell')}, but the table has {counted(width, 'column')}. "
        f"{remedy}; or, if the table is misread, give --delimiter or --header."
    )
    return BadRow(line, text, problem)


def _check_width(source: Source, layout: Layout, block: Block) -> None:
    """Refuse a vast row of tiny cells before an array is made with an entry for each."""
    if len(block.data) > 4 * BATCH_BYTES:
        start = block.data.rfind(b"\n", 0, -1) + 1
        unquoted = block.data.find(b'"', start) if layout.quotes else -1
        stop = min(stop for stop in (unquoted, block.data.find(b"\r", start), len(block.data)) if stop >= 0)
        if block.data.count(layout.delimiter.encode(), start, stop) > BATCH_BYTES:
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
            lone_returns += int(np.count_nonzero(_line_breaks(data))) - count_lines(data)
        for line in itertools.islice(_LINE.finditer(block.data), max(layout.first_line - block.first_line, 0)):
            start = line.end()
        if start < len(block.data):
            yield _cut(block, start)[1]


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
    return next(_LINE.finditer(data, start)).end()


def _line_after(block: Block) -> int:
    return block.first_line + int(np.count_nonzero(_line_breaks(block.data)))


def _line_breaks(data: bytes) -> np.ndarray:
    text = np.frombuffer(data, np.uint8)
    breaks = text == LF
    if CR in data:
        breaks |= (text == CR) & np.append(~breaks[1:], True)
    return breaks
