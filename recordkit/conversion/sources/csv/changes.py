"""What reading a CSV file has left out, trimmed or joined, counted so that the user can be told."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from recordkit.conversion.repeats import Repeats
from recordkit.conversion.sources.csv.layout import Layout
from recordkit.conversion.sources.csv.quoting import QUOTE, SPACE, TAB
from recordkit.conversion.sources.csv.rows import line_breaks
from recordkit.conversion.sources.csv.table import Grid
from recordkit.dataset.display import counted


class Tally(NamedTuple):
    first_line: int = 0
    total: int = 0

    @classmethod
    def of(cls, lines: np.ndarray) -> Tally:
        return cls(int(lines[0]), len(lines)) if len(lines) else cls()

    def plus(self, later: Tally) -> Tally:
        return Tally(self.first_line or later.first_line, self.total + later.total)


@dataclass
class Changes:
    empty_rows: Tally = field(default_factory=Tally)
    lone_quotes: Tally = field(default_factory=Tally)
    """These rows of a file with one column are `""`, which is how pandas and Python's csv write a null there."""
    joined_rows: Tally = field(default_factory=Tally)
    long_texts: int = 0
    """This many other records take several lines, which shows that the quotes are meant."""
    trimmed: dict[str, Tally] = field(default_factory=dict)
    """For each column of text, this counts the cells with spaces around them."""
    unpadded: set[str] = field(default_factory=set)
    """These columns of text have a cell with no spaces around it."""

    def add(self, later: Changes) -> None:
        self.empty_rows = self.empty_rows.plus(later.empty_rows)
        self.lone_quotes = self.lone_quotes.plus(later.lone_quotes)
        self.joined_rows = self.joined_rows.plus(later.joined_rows)
        self.long_texts += later.long_texts
        self.trimmed |= {name: self.trimmed.get(name, Tally()).plus(tally) for name, tally in later.trimmed.items()}
        self.unpadded |= later.unpadded

    def report(self, name: str, layout: Layout, repeats: Repeats) -> None:
        if (empty := self.empty_rows).total:
            repeats.warn(
                name,
                "empty rows are left out",
                f"{name}: left out {counted(empty.total, 'empty row')}, the first on line {empty.first_line}. "
                "To keep each as a record of nulls, give --verbatim.",
                empty.total,
            )
        if (lone := self.lone_quotes).total:
            repeats.warn(
                name,
                'rows of "" are empty strings',
                f'{name}: read {counted(lone.total, "row")} of "" as empty text, the first on line {lone.first_line}. '
                "In a file of one column, pandas writes a missing value so too. To make them null, give --null ''.",
                lone.total,
            )
        if (joined := self.joined_rows).total > self.long_texts:
            repeats.warn(
                name,
                "quotes join lines",
                f"{name}, line {joined.first_line}: quotes join lines that look like whole rows into one record "
                f"({counted(joined.total, 'such record')} in all). If quotes are plain text here, give --no-quotes.",
                joined.total,
            )
        # Spaces are mere padding only in a column that has them from top to bottom.
        trimmed = {
            column: tally
            for column, tally in self.trimmed.items()
            if tally.total and (column in self.unpadded or not layout.starts_padded)
        }
        if trimmed:
            column = min(trimmed, key=lambda column: trimmed[column].first_line)
            total = sum(each.total for each in trimmed.values())
            repeats.warn(
                name,
                "cells lose their spaces",
                f"{name}: dropped the spaces around {counted(total, 'cell')} of text, the first on line "
                f"{trimmed[column].first_line} in {column!r:.80}. To keep them, give --verbatim.",
                total,
            )


def changes_in(grid: Grid, layout: Layout, texts: dict[str, int], null: Container[str]) -> Changes:
    """Count a block's changes. `texts` has the position of each column that is read as text."""
    syntax, changes = layout.syntax, Changes()
    # Tabs and bars are often chosen so that nothing need be quoted. Commas are too common in text to tell a row by.
    if syntax.delimiter in "\t|" and syntax.quotes and QUOTE in grid.scanned.block.data:
        lines, changes.long_texts = _joined_lines(grid, syntax.delimiter)
        changes.joined_rows = Tally.of(lines)
    if not syntax.verbatim:
        changes.empty_rows = Tally.of(grid.lines[~grid.filled])
    if len(layout.names) == 1 and texts and syntax.quotes and not syntax.verbatim and "" not in null:
        short = np.flatnonzero(grid.spans[:, 1] - grid.spans[:, 0] == len('""'))
        changes.lone_quotes = Tally.of(grid.lines[short[grid.scanned.scan.text[grid.spans[short, 0]] == QUOTE]])
    if syntax.verbatim or syntax.aligned or not texts:
        return changes
    if not len(grid.scanned.scan.padding):
        changes.unpadded = set(texts) if grid.filled.any() else set()
        return changes

    text, rows = grid.scanned.scan.text, np.flatnonzero(grid.filled & (grid.counts >= len(layout.names)))
    spans, first, counts, lines = grid.spans[rows], grid.first[rows], grid.counts[rows], grid.lines[rows]
    separators = np.append(grid.separators, 0)  # The last row's last cell looks one past them, but does not use it.
    is_space = np.isin(np.arange(256), [SPACE, TAB])
    for name, column in texts.items():
        starts = separators[first + column - 1] + 1 if column else spans[:, 0]
        stops = np.where(counts > column + 1, separators[first + column], spans[:, 1])
        has_bytes, padded = starts < stops, is_space[text[starts]] | is_space[text[stops - 1]]
        changes.trimmed[name] = Tally.of(lines[has_bytes & padded])
        if (has_bytes & ~padded).any():
            changes.unpadded.add(name)
    return changes


def _joined_lines(grid: Grid, delimiter: str) -> tuple[np.ndarray, int]:
    """Of the records of several lines, return where those start that have a row on each, and count the others."""
    text = grid.scanned.scan.text
    breaks = np.append(np.flatnonzero(line_breaks(grid.scanned.block.data)) + 1, len(text) - 1)
    first, last = np.searchsorted(breaks, grid.spans).T
    rows = np.flatnonzero(first < last)
    if not len(rows):
        return rows, 0
    first, last = first[rows], last[rows]
    delimiters = np.diff(np.searchsorted(np.flatnonzero(text == ord(delimiter)), breaks), prepend=0)
    is_blank = (delimiters == 0) & (np.diff(breaks, prepend=0) <= len("\r\n"))
    is_row = delimiters == grid.counts[rows[0]] - 1
    others = np.cumsum(~is_row & ~is_blank)
    are_joined = is_row[first] & is_row[last] & (others[first] == others[last])
    return grid.lines[rows[are_joined]], int(np.count_nonzero(~are_joined))
