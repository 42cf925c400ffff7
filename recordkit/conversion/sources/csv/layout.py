"""What the top of a CSV file says about the rest: the delimiter, the header and the columns' names."""

from __future__ import annotations

import collections
import contextlib
import csv
import itertools
import re
from typing import Literal, NamedTuple

from recordkit.conversion.sources.base import Reading, Source, warn
from recordkit.conversion.sources.csv.quoting import scan
from recordkit.conversion.sources.lines import NOT_UTF8, open_utf8
from recordkit.errors import RecordKitError
from recordkit.limits import MAX_FIELDS

DELIMITERS = "\t,;|"
HEAD_BYTES = 4 << 20  # room for the names of MAX_FIELDS columns
HEAD_ROWS = 200
HEAD_LINES = 100_000  # an unclosed quote makes one row of them all

_NUMBER = re.compile(r"[+-]?[.,]?[0-9][0-9.,]*(?:[eE][+-]?[0-9]+)?")
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_EXCEL_DELIMITER = re.compile(r'"?sep=([^\w\r\n"])"?[ \t]*(?=[\r\n])')


class Layout(NamedTuple):
    delimiter: str
    quotes: bool
    names: list[str]
    first_line: int
    """Where the records start."""


class Row(NamedTuple):
    line: int
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def extent(self) -> int:
        """The number of cells up to the last that is not empty."""
        return len(self.cells) - next((n for n, cell in enumerate(reversed(self.cells)) if cell), len(self.cells))


def find_layout(source: Source, reading: Reading) -> Layout:
    options = source.options
    with open_utf8(source, reading) as stream:
        head = stream.read(HEAD_BYTES)
    text, delimiter = head.decode("utf-8", "surrogateescape"), options.delimiter
    if stated := _EXCEL_DELIMITER.match(text):
        text, delimiter = text[stated.end() :], delimiter or stated[1]
    delimiter = delimiter or _find_delimiter(source, text)
    # Many TSV files quote nothing, and then a sentence that starts with a quote gives them away.
    quotes = options.quotes and not (delimiter == "\t" and len(scan(head, delimiter, True).stray_quotes))
    rows = _first_rows(source, text, delimiter, quotes)
    if options.header and not (rows and rows[0].line == options.header):
        raise RecordKitError(f"{source.name} has no row on line {options.header}. Give --header the right line.")
    if not rows and "\0" not in text:
        raise RecordKitError(f"{source.name} is empty: it has not even a header. Export it again, or leave it out.")
    if not rows or re.search("[\0\udc80-\udcff]", "".join(rows[0].cells)):
        raise RecordKitError(f"{source.name}, line {rows[0].line if rows else 1}: {NOT_UTF8}")
    header, records = _header_and_records(source, rows)
    return Layout(delimiter, quotes, _names(source, header, records), header.last_line + 1)


def _header_and_records(source: Source, rows: list[Row]) -> tuple[Row, list[Row]]:
    """Where there is no header, one with no names and no lines stands in for it."""
    given = source.options.header
    if titles := _count_titles(rows) if given is None else 0:
        rows = rows[titles:]
        warn(
            f"{source.name}: the table starts on line {rows[0].line}, so what stands above it is left out. "
            "If the names are on another line, give its number with --header."
        )
    if given == 0 or (given is None and _is_record(source, rows, titles > 0)):
        return Row(rows[0].line, rows[0].line - 1, [""] * len(rows[0].cells)), rows
    return rows[0], rows[1:]


def _first_rows(source: Source, text: str, delimiter: str, quotes: bool) -> list[Row]:
    """The first rows that are not empty, from the line of `--header` on."""
    line = source.options.header or 1
    lines = (match[0] for match in itertools.islice(_LINE.finditer(text), line - 1, line + HEAD_LINES))
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=delimiter != " ")
    rows: list[Row] = []
    above = line - 1
    with contextlib.ExitStack() as stack, contextlib.suppress(csv.Error):  # Python 3.10 stops at a NUL
        stack.callback(csv.field_size_limit, csv.field_size_limit(max(HEAD_BYTES, csv.field_size_limit())))
        for cells in reader:
            row = Row(line, above + reader.line_num, [cell.strip() for cell in cells[: MAX_FIELDS + 1]])
            line = row.last_line + 1
            if row.filled:
                rows.append(row)
            if len(rows) >= (HEAD_ROWS if len(cells) < 500 else HEAD_ROWS // 10) or line > above + 50 * HEAD_ROWS:
                break
    return rows


def _usual_width(rows: list[Row]) -> tuple[int, float]:
    """The commonest number of cells, and the share of the rows that have it."""
    widths = collections.Counter(len(row.cells) for row in rows)
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    return width, widths[width] / max(len(rows), 1)


def _find_delimiter(source: Source, text: str) -> str:
    """The one that gives most rows the same number of cells, and makes sense of the first."""
    usual = "\t" if source.kind == "tsv" else ","
    scores: dict[str, float] = {}
    for delimiter in DELIMITERS:
        # A stray quote must not hide the tabs behind it.
        rows = _first_rows(source, text, delimiter, source.options.quotes and delimiter != "\t")
        width, share = _usual_width(rows)
        if rows and (header := rows[_count_titles(rows)]).cells[1:]:
            scores[delimiter] = share * (width > 1) + (len(header.cells) == width)
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and "\t" not in best:
        raise RecordKitError(
            f"{source.name}: its rows split as evenly at {best[0]!r} as at {best[1]!r}. "
            f"Say which separates the cells, as in --delimiter {best[1]!r}."
        )
    return best[0] if best else usual


def _count_titles(rows: list[Row]) -> int:
    """How many rows stand above the table: titles, comments, details of the export."""
    width, _ = _usual_width(rows)
    used = max(row.extent for row in rows if len(row.cells) == width)
    if used < 2 or (not rows[0].cells[0] and rows[0].filled == used - 1):  # pandas leaves its index unnamed
        return 0
    if len(rows) > 2 and rows[0].filled < rows[1].filled == used and _is_plainly_header(rows[1], rows[2:]):
        return 1  # a title, or the names of groups of columns
    comments = [row.cells[0].startswith("#") and len(row.cells) != width for row in rows]
    sparse = [comment or row.filled <= used // 2 for row, comment in zip(rows, comments, strict=True)]
    count = next((n for n, row in enumerate(rows) if not sparse[n] and len(row.cells) >= used), 0)
    if not count or all(comments[:count]):
        return count
    header, numbers = rows[count], _numbers_in(rows[count])
    if header.line > rows[count - 1].last_line + 1:  # an empty row sets the titles apart
        return count if 0 not in numbers and (not numbers or _look_like_labels(header)) else 0
    # A lone word above rows of words is rather the name of the only column.
    lone_word = len(rows[0].cells) == 1 and " " not in rows[0].cells[0]
    is_header = _is_plainly_header(header, rows[count + 1 :]) if lone_word else not numbers
    return count if is_header and all(sparse[:count]) else 0


def _is_plainly_header(row: Row, below: list[Row]) -> bool:
    return not _numbers_in(row) and _names_numbers(row, below)


def _numbers_in(row: Row) -> dict[int, str]:
    return {column: cell for column, cell in enumerate(row.cells) if _NUMBER.fullmatch(cell)}


def _names_numbers(header: Row, rows: list[Row]) -> bool:
    """Whether some word of `header` stands above a column of numbers."""
    for column, name in enumerate(header.cells):
        below = [cell for row in rows[:20] for cell in row.cells[column : column + 1] if cell]
        is_word = name and not _NUMBER.fullmatch(name) and name.lower() not in ("na", "nan", "n/a", "null", "?")
        if is_word and below and all(map(_NUMBER.fullmatch, below)):
            return True
    return False


def _look_like_labels(row: Row) -> bool:
    """Whether its numbers count up from 0 or from a year, as the names of columns often do."""
    numbers = list(_numbers_in(row).values())
    if len(numbers) < 2 or not re.fullmatch(r"0|(?:19|20)\d\d", numbers[0]):
        return False
    return numbers == [str(int(numbers[0]) + step) for step in range(len(numbers))]


def _is_record(source: Source, rows: list[Row], has_title: bool) -> bool:
    first = rows[0]
    if not _numbers_in(first) or _names_numbers(first, rows[1:]):
        return False
    if _look_like_labels(first):
        if has_title or not first.cells[0]:  # pandas leaves its index unnamed
            return False
        raise RecordKitError(
            f"{source.name}, line {first.line}: {', '.join(first.cells[:4])!r:.80} may be names or values. "
            f"Give --header {first.line} if this line names the columns, or --header 0 if no line does."
        )
    warn(
        f"{source.name}, line {first.line} holds numbers, so it is read as a record, and the columns are named "
        f"column1, column2, ... If it holds their names, give --header {first.line}."
    )
    return True


def _names(source: Source, header: Row, rows: list[Row]) -> list[str]:
    """A distinct name for each column, but for those at the end that have neither a name nor a value."""
    where = f"{source.name}, line {header.line}"
    if len(header.cells) > MAX_FIELDS:
        raise RecordKitError(
            f"{where}: there are more columns than the limit of {MAX_FIELDS:,}. "
            'Keep them together in one cell, as a list such as "[1, 2, 3]".'
        )
    if re.search("[\udc80-\udcff]", "".join(header.cells)):
        raise RecordKitError(f"{where}: {NOT_UTF8}")
    width = min(len(header.cells), max(row.extent for row in (header, *rows)))
    taken, names, repeats = set(header.cells), dict[str, None](), collections.Counter[str]()
    for column, given in enumerate(header.cells[:width], 1):
        name = stem = given or f"column{column}"
        while name in names or (name != given and name in taken):
            repeats[stem] += 1
            name = f"{stem}_{repeats[stem] + 1}"
        if given and name != given and repeats.total() <= 5:
            warn(f"{where}: the name {given!r:.80} comes again, so column {column} is named {name!r:.80}.")
        names[name] = None
    return list(names)
