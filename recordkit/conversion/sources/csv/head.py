"""The first rows of a CSV file, and the signs by which its titles, its names and its records are told apart."""

from __future__ import annotations

import collections
import contextlib
import csv
import itertools
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from recordkit.conversion.sources.csv.quoting import Syntax
from recordkit.limits import MAX_FIELDS

HEAD_BYTES = 4 << 20  # room for the names of MAX_FIELDS columns
HEAD_ROWS = 200
HEAD_LINES = 100_000  # an unclosed quote makes one row of them all

NUMBER = re.compile(r"[+-]?[.,]?[0-9][0-9.,]*(?:[eE][+-]?[0-9]+)?")
_DATE_OR_BOOL = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:.*)?|(?i:true|false)")
_NO_WORDS = ("", "na", "nan", "n/a", "#n/a", "<na>", "null", "none", "\\n", "?", "-", "inf", "-inf")
# Values often have one of these forms, and the names of columns seldom do.
_FORMS_OF_VALUES = {
    "address": r"\w+://\S+|\S+@\S+\.\w+",
    "file": r"\S+\.(?i:jpe?g|png|webp|tiff?|wav|flac|mp[34]|npy|txt|json)",
    "code": r"(?=(?:\D*\d){3})[\w-]{8,}",
    "question": r".*[?\uff1f]",
    "sentence": r".*[.!\u3002]|(?:\S+\s+){6}.*",
}
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


class Row(NamedTuple):
    line: int
    last_line: int
    cells: list[str]
    """These have no spaces around them."""
    verbatim_cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def extent(self) -> int:
        """The number of cells up to the last that is not empty."""
        return len(self.cells) - next((n for n, cell in enumerate(reversed(self.cells)) if cell), len(self.cells))


def lines_from(text: str, line: int) -> Iterator[str]:
    return (match[0] for match in itertools.islice(_LINE.finditer(text), line - 1, line + HEAD_LINES))


def first_rows(text: str, syntax: Syntax, header: int | None) -> list[Row]:
    """Return the first rows that are not empty, from the line of `--header` on."""
    line = header or 1
    lines = lines_from(text, line)
    if syntax.escape:  # Python's reader would take an escape from before any character.
        pair = re.compile(f'{re.escape(syntax.escape)}(["{re.escape(syntax.escape)}])')
        lines = (pair.sub(lambda match: match[1].replace('"', '""'), each) for each in lines)
    if syntax.aligned:
        lines = (each.strip() + "\n" for each in lines)
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if syntax.quotes else csv.QUOTE_NONE
    skips_spaces = syntax.aligned or not (syntax.verbatim or syntax.delimiter == " ")
    reader = csv.reader(lines, delimiter=syntax.delimiter, quoting=quoting, skipinitialspace=skips_spaces)
    rows: list[Row] = []
    above = line - 1
    with contextlib.ExitStack() as stack, contextlib.suppress(csv.Error):  # Python 3.10 stops at a NUL
        stack.callback(csv.field_size_limit, csv.field_size_limit(max(HEAD_BYTES, csv.field_size_limit())))
        for cells in reader:
            del cells[MAX_FIELDS + 1 :]
            row = Row(line, above + reader.line_num, [cell.strip() for cell in cells], cells)
            line = row.last_line + 1
            if row.filled:
                rows.append(row)
            if len(rows) >= (HEAD_ROWS if len(cells) < 500 else HEAD_ROWS // 10) or line > above + 50 * HEAD_ROWS:
                break
    return rows


def usual_width(rows: list[Row]) -> tuple[int, float]:
    """The commonest number of cells, and the share of the rows that have it."""
    widths = collections.Counter(len(row.cells) for row in rows)
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    return width, widths[width] / max(len(rows), 1)


def count_titles(rows: list[Row]) -> int:
    """How many rows stand above the table: titles, comments, details of the export."""
    width, _ = usual_width(rows)
    used = max(row.extent for row in rows if len(row.cells) == width)
    if used < 2 or (not rows[0].cells[0] and rows[0].filled == used - 1):  # pandas leaves its index unnamed
        return 0
    if len(rows) > 2 and rows[0].filled < rows[1].filled == used and is_plainly_header(rows[1], rows[2:]):
        return 1  # a title, or the names of groups of columns
    comments = [row.cells[0].startswith("#") and len(row.cells) != width for row in rows]
    sparse = [comment or row.filled <= used // 2 for row, comment in zip(rows, comments, strict=True)]
    count = next((n for n, row in enumerate(rows) if not sparse[n] and len(row.cells) >= used), 0)
    if not count or all(comments[:count]):
        return count
    header, numbers = rows[count], numbers_in(rows[count])
    if header.line > rows[count - 1].last_line + 1:  # an empty row sets the titles apart
        return count if 0 not in numbers and (not numbers or look_like_labels(header)) else 0
    # A lone word above rows of words is rather the name of the only column.
    lone_word = len(rows[0].cells) == 1 and " " not in rows[0].cells[0]
    is_header = is_plainly_header(header, rows[count + 1 :]) if lone_word else not numbers
    return count if is_header and all(sparse[:count]) else 0


def is_plainly_header(row: Row, below: list[Row]) -> bool:
    return not numbers_in(row) and names_numbers(row, below)


def numbers_in(row: Row) -> dict[int, str]:
    return {column: cell for column, cell in enumerate(row.cells) if NUMBER.fullmatch(cell)}


def names_numbers(header: Row, rows: list[Row]) -> bool:
    """Whether some word of `header` stands above a column of numbers."""
    return any(_is_word(name) and holds_numbers(rows, column) for column, name in enumerate(header.cells))


def _is_word(cell: str) -> bool:
    return not NUMBER.fullmatch(cell) and cell.lower() not in _NO_WORDS


def look_like_labels(row: Row) -> bool:
    """Whether its numbers count up from 0 or from a year, as the names of columns often do."""
    numbers = list(numbers_in(row).values())
    if len(numbers) < 2 or not re.fullmatch(r"0|(?:19|20)\d\d", numbers[0]):
        return False
    return numbers == [str(int(numbers[0]) + step) for step in range(len(numbers))]


def starts_dates_or_bools(first: Row, rows: list[Row]) -> bool:
    """Tell whether the columns of dates or truth values start in `first`, so that it cannot hold their names."""
    tops = [cell for n, cell in enumerate(first.cells) if _all_match(_DATE_OR_BOOL, cells_in(rows[:20], n))]
    return _all_match(_DATE_OR_BOOL, list(filter(_is_word, tops)))


def value_among(names: Row, rows: list[Row]) -> str | None:
    """Return a name that comes again in a column of few labels, or else one that has the form of its column's cells."""
    columns = [(name, cells) for n, name in enumerate(names.cells) if name and (cells := cells_in(rows, n))]
    if any(_is_word(name) and _all_match(_DATE_OR_BOOL, cells) for name, cells in columns):
        return None
    for name, cells in columns:
        if name in cells and len(set(cells)) <= max(2, len(cells) // 2):
            return name
    value = None
    for name, cells in columns:
        forms = [_form(cell) for cell in cells[:20]]
        if (form := _form(name)) not in forms:
            return None
        if form and 3 * forms.count(form) >= len(forms):
            value = value or name
    return value


def _form(cell: str) -> str | None:
    """Return a key of `_FORMS_OF_VALUES`, or else the pattern of a numbered word, such as `u0` for `u17`."""
    cell = cell[:200]
    form = next((form for form, pattern in _FORMS_OF_VALUES.items() if re.fullmatch(pattern, cell, re.DOTALL)), None)
    return form or (re.sub(r"\d+", "0", cell) if " " not in cell and re.search(r"\d", cell) else None)


def cells_in(rows: list[Row], column: int) -> list[str]:
    """Return the cells of a column that are not empty."""
    return [cell for row in rows for cell in row.cells[column : column + 1] if cell]


def _all_match(pattern: re.Pattern[str], cells: list[str]) -> bool:
    return bool(cells) and all(map(pattern.fullmatch, cells))


def holds_numbers(rows: list[Row], column: int) -> bool:
    return _all_match(NUMBER, cells_in(rows[:20], column))
