"""A block of CSV rows as a table of text.

Arrow's reader splits the cells. But it knows no line numbers, takes an unclosed quote for a very long cell, and
cannot tell the spaces around a cell from those in its quotes. So it is only given rows that are checked and tidied.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from recordkit.conversion.sources.cells import Cells
from recordkit.conversion.sources.csv.layout import Layout
from recordkit.conversion.sources.csv.quoting import CR, ESCAPED_QUOTE, LF, Scan
from recordkit.conversion.sources.csv.rows import BadRow, ScannedBlock, escape_remedy, line_breaks
from recordkit.dataset.display import counted, shortened


class Grid(NamedTuple):
    """Where the rows of a block and their cells lie in its scanned text."""

    scanned: ScannedBlock
    spans: np.ndarray
    """Each row starts and stops here."""
    lines: np.ndarray
    """The rows start on these lines."""
    separators: np.ndarray
    first: np.ndarray
    """This is the index of each row's first separator."""
    counts: np.ndarray
    """The rows have this many cells."""
    filled: np.ndarray
    """These rows hold more than delimiters and spaces."""


class Table(NamedTuple):
    columns: dict[str, Cells]
    """A cell is null if it has nothing in it, not even quotes."""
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


def find_grid(scanned: ScannedBlock) -> Grid:
    (data, first_line), found, _ = scanned
    ends = found.row_ends[found.row_ends <= len(data) + (data[-1:] not in b"\r\n")]
    starts, stops = ends[:-1] + 1, ends[1:]
    if CR in data:  # No row lies between the bytes of CR LF, or of CR CR LF.
        text, after = found.text, np.minimum(stops + 1, len(data))
        is_row = (starts < stops) | (text[starts - 1] != CR) | ((text[stops] != LF) & (text[after] != LF))
        starts, stops = starts[is_row], stops[is_row]
    spans = np.stack([starts, stops], axis=1)
    lines = first_line + np.searchsorted(np.flatnonzero(line_breaks(data)), starts - 1)
    separators = np.flatnonzero(found.separators)
    first, last = np.searchsorted(separators, spans).T
    return Grid(scanned, spans, lines, separators, first, last - first + 1, _hold_content(found, spans))


def split(grid: Grid, layout: Layout, wanted: list[str]) -> Table:
    """Return the `wanted` columns of the rows that have as many cells as the header. Empty ones need `--verbatim`."""
    ((data, _), found, fault), spans, lines, separators, first, counts, filled = grid
    width, surplus = len(layout.names), spans[:, [1, 1]]
    is_long = counts > width
    surplus[is_long, 0] = separators[first[is_long] + width - 1]
    fits = counts >= width
    if is_long.any():
        fits &= ~_hold_content(found, surplus)
    bad_rows = [
        _of_wrong_width(int(lines[row]), data[slice(*spans[row] - 1)], int(counts[row]), layout)
        for row in np.flatnonzero(filled & ~fits)
    ]
    kept = fits | ~filled if layout.syntax.verbatim else fits & filled
    parsed = kept & fits & (spans[:, 0] < surplus[:, 0])  # Arrow passes over blank lines.

    bounds = np.stack([spans[parsed, 0], surplus[parsed, 0]], axis=1).ravel()
    keep = np.repeat(np.arange(len(bounds) + 1) & 1 == 1, np.diff(bounds, prepend=0, append=len(found.text)))
    keep[found.padding] = keep[found.escapes] = False
    keep[0] = keep[spans[parsed, 1]] = True  # The first line feed keeps Arrow from taking a cell's U+FEFF for a BOM.
    columns = _columns(found.text[keep], layout, wanted) if kept.any() and wanted else {}
    if len(found.escapes):
        columns = {name: _with_quotes(cells) for name, cells in columns.items()}
    if (blank := ~parsed[kept]).any():
        rows = pa.array(np.cumsum(~blank) - 1, mask=blank)
        columns = {name: cells.take(rows) for name, cells in columns.items()}
    return Table(columns, lines[kept], data, spans[kept] - 1, bad_rows + ([fault] if fault else []))


def _columns(text: np.ndarray, layout: Layout, wanted: list[str]) -> dict[str, Cells]:
    syntax = layout.syntax
    table = pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(text)),
        pyarrow.csv.ReadOptions(column_names=layout.names, block_size=len(text) + 1, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=syntax.delimiter, quote_char=syntax.quotes and '"', newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            include_columns=wanted,
            column_types=dict.fromkeys(wanted, pa.string()),
            check_utf8=False,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return {name: column.combine_chunks() for name, column in zip(wanted, table.columns, strict=True)}


def _with_quotes(cells: Cells) -> Cells:
    return pc.replace_substring(cells.view(pa.binary()), bytes([ESCAPED_QUOTE]), b'"').view(pa.string())


def _hold_content(found: Scan, spans: np.ndarray) -> np.ndarray:
    # An empty span gives the byte at its start, which is a line end.
    return np.logical_or.reduceat(found.content, spans.ravel())[::2]


def _of_wrong_width(line: int, text: bytes, count: int, layout: Layout) -> BadRow:
    width, start = len(layout.names), shortened(text[:200].decode(errors="ignore"), 40)
    if count < width:
        remedy = "Give it every cell, even an empty one"
    else:
        remedy = f"Quote a cell that holds {layout.syntax.delimiter!r}"
    flags = (
        "--delimiter, --header or --no-quotes" if layout.syntax.quotes and b'"' in text else "--delimiter or --header"
    )
    remedy = f"{remedy}; or, if the table is misread, give {flags}."
    problem = f"the row {start!r} has {counted(count, 'cell')}, but the table has {counted(width, 'column')}."
    return BadRow(line, text, f"{problem} {escape_remedy(text, layout) or remedy}")
