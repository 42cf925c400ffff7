"""What the top of a CSV file says about the rest: where the records start, and what their columns are named."""

from __future__ import annotations

import collections
import re
from collections.abc import Sequence
from typing import NamedTuple

from recordkit.conversion.sources.base import Reading, Source, warn
from recordkit.conversion.sources.csv import head
from recordkit.conversion.sources.csv.head import Row
from recordkit.conversion.sources.csv.quoting import Syntax, scan
from recordkit.conversion.sources.csv.syntax import find_syntax
from recordkit.conversion.sources.lines import NOT_UTF8, open_utf8
from recordkit.dataset.display import counted
from recordkit.errors import RecordKitError
from recordkit.limits import MAX_FIELDS
from recordkit.storage import base_name

_EXCEL_DELIMITER = re.compile(r'"?sep=([^\w\r\n"])"?[ \t]*(?=[\r\n])')


class Layout(NamedTuple):
    syntax: Syntax
    names: list[str]
    first_line: int
    """The records start here."""
    has_sure_names: bool
    """The user has said where the names are, or one of them stands above numbers."""
    has_doubtful_names: bool
    """One of them looks like the values below it."""
    starts_padded: bool
    """The first rows have spaces that can only be padding."""


def find_layouts(sources: Sequence[Source], reading: Reading) -> dict[str, Layout]:
    """Return each input's layout under its path. An empty file, as of an empty partition, takes that of another."""
    found = [(source, layout) for source in sources if (layout := _find_layout(source, reading))]
    if not found:
        raise _empty(sources[0])
    if sources[0].options.header is None:
        _compare_names(found)
    return {source.path: found[0][1] for source in sources} | {source.path: layout for source, layout in found}


def _compare_names(found: list[tuple[Source, Layout]]) -> None:
    """Notice files without a header, each of which would lose its first record to the names."""
    first, ours = found[0]
    doubt = None
    for source, theirs in found[1:]:
        shared = set(ours.names) & set(theirs.names)
        is_sure = ours.has_sure_names and theirs.has_sure_names
        if shared and (is_sure or not len(shared) < len(ours.names) == len(theirs.names)):
            continue
        message = (
            f"{first.name} has the columns {', '.join(ours.names)!r:.80}, but {source.name} has "
            f"{', '.join(theirs.names)!r:.80}. If their first rows are records, give --header 0. "
            "If they are names, give --header 1."
        )
        # Two records may well share a value, but the parts of one table share all their names.
        if not shared or ours.has_doubtful_names or theirs.has_doubtful_names or _is_part(source):
            raise RecordKitError(message)
        doubt = doubt or message
    if doubt:
        warn(doubt)


def _is_part(source: Source) -> bool:
    """Tell whether the file is named as Spark, Arrow and Dask name the parts of a table."""
    return bool(re.search(r"\Apart[-_.]?\d|\d\.part\b", base_name(source.name)))


def _find_layout(source: Source, reading: Reading) -> Layout | None:
    options = source.options
    with open_utf8(source, reading) as stream:
        data = stream.read(head.HEAD_BYTES)
    text, delimiter, top = data.decode("utf-8", "surrogateescape"), options.delimiter, 1
    if stated := _EXCEL_DELIMITER.match(text):
        text, delimiter, top = text[stated.end() :], delimiter or stated[1], 2
    syntax = find_syntax(source, reading, data, text, delimiter)
    rows = head.first_rows(text, syntax, options.header)
    if not rows and len(data) < head.HEAD_BYTES and not text.strip(f'{syntax.delimiter}" \t\r\n'):
        return None
    if options.header and not (rows and rows[0].line == options.header):
        raise RecordKitError(f"{source.name} has no row on line {options.header}. Give --header the right line.")
    if not rows and "\0" not in text:
        raise _empty(source)
    if not rows or re.search("[\0\udc80-\udcff]", "".join(rows[0].cells)):
        raise RecordKitError(f"{source.name}, line {rows[0].line if rows else 1}: {NOT_UTF8}")

    if titles := head.count_titles(rows) if options.header is None and not options.names else 0:
        rows, top = rows[titles:], rows[titles].line
        reading.repeats.warn(
            source.name,
            "rows above the table are left out",
            f"{source.name}: the table starts on line {top}, which leaves out {counted(titles, 'row')} above it. "
            "If the names are on another line, give its number with --header, or 0 if there are none.",
            titles,
        )
    starts_padded = _starts_padded(text, syntax, rows)
    if _starts_with_names(source, reading, rows, titles > 0):
        header, rows, top = rows[0], rows[1:], rows[0].last_line + 1
    else:
        blanks = [""] * len(rows[0].cells)
        header = rows[0]._replace(cells=blanks, verbatim_cells=blanks)
    is_sure = not header.filled or head.names_numbers(header, rows)
    may_be_record = options.header is None and not (is_sure or options.names or head.numbers_in(header))
    if value := head.value_among(header, rows) if may_be_record else None:
        reading.repeats.warn(
            source.name,
            "a name looks like a value",
            f"{source.name}, line {header.line} is read as the names, but {value!r:.80} looks like the values below "
            "it. If it is a record, give --header 0.",
        )
    return Layout(syntax, _names(source, reading, header, rows), top, is_sure, bool(value), starts_padded)


def _empty(source: Source) -> RecordKitError:
    return RecordKitError(f"{source.name} is empty: it has not even a header. Export it again, or leave it out.")


def _starts_padded(text: str, syntax: Syntax, rows: list[Row]) -> bool:
    """Tell whether there are spaces around a cell of the first row, or before a number or a quote in the next."""
    first, last = (next(head.lines_from(text, row.line)) for row in (rows[0], rows[:2][-1]))
    delimiter = re.escape(syntax.delimiter)
    padded_value = rf'(?:^|{delimiter}) +(?:"|-?[0-9][0-9.]* *(?:{delimiter}|\s*$))'
    return bool(len(scan(first.encode(errors="replace"), syntax).padding) or re.search(padded_value, last))


def _starts_with_names(source: Source, reading: Reading, rows: list[Row], has_title: bool) -> bool:
    options, (first, *below) = source.options, rows
    place = f"{source.name}, line {first.line}"
    if options.header is not None:
        return options.header > 0
    if options.names:
        if tuple(first.cells[: first.extent]) == options.names:
            return True
        if is_header := head.is_plainly_header(first, below):
            message = f"{place} looks like a header, so --names replaces it. If it is a record, give --header 0."
            reading.repeats.warn(source.name, "--names replaces the first row", message)
        return is_header
    if head.names_numbers(first, below):
        return True
    has_numbers = bool(head.numbers_in(first))
    if not has_numbers and not head.starts_dates_or_bools(first, below):
        return True
    if head.look_like_labels(first):
        if has_title or not first.cells[0]:  # pandas leaves its index unnamed
            return True
        raise RecordKitError(
            f"{place}: {', '.join(first.cells[:4])!r:.80} may be names or values. "
            f"Give --header {first.line} if this line names the columns, or --header 0 if no line does."
        )
    reading.repeats.warn(
        source.name,
        "the first row is read as a record",
        f"{place} holds {'numbers' if has_numbers else 'values'}, so it is read as a record, and the columns are "
        f"named column1, column2, ... If it holds their names, give --header {first.line}. If not, --names names them.",
    )
    return False


def _names(source: Source, reading: Reading, header: Row, rows: list[Row]) -> list[str]:
    """A distinct name for each column, but for those at the end that have neither a name nor a value."""
    where = f"{source.name}, line {header.line}"
    if len(header.cells) > MAX_FIELDS:
        raise RecordKitError(
            f"{where}: there are more columns than the limit of {MAX_FIELDS:,}. "
            'Keep them together in one cell, as a list such as "[1, 2, 3]".'
        )
    if re.search("[\udc80-\udcff]", "".join(header.cells)):
        raise RecordKitError(f"{where}: {NOT_UTF8}")
    if source.options.names:
        return _given_names(source, header if header.filled or not rows else rows[0])
    width = min(len(header.cells), max(row.extent for row in (header, *rows)))
    cells = header.verbatim_cells if source.options.verbatim else header.cells
    taken, names, repeats = set(cells), dict[str, None](), collections.Counter[str]()
    for column, given in enumerate(cells[:width], 1):
        name = stem = given or f"column{column}"
        while name in names or (name != given and name in taken):
            repeats[stem] += 1
            name = f"{stem}_{repeats[stem] + 1}"
        if given and name != given and repeats.total() <= 5:
            message = f"{where}: the name {given!r:.80} comes again, so column {column} is named {name!r:.80}."
            reading.repeats.warn(source.name, f"a column is renamed to {name!r:.80}", message)
        names[name] = None
    return list(names)


def _given_names(source: Source, first: Row) -> list[str]:
    names = list(source.options.names or ())
    if not first.extent <= len(names) <= len(first.cells):
        raise RecordKitError(
            f"{source.name}, line {first.line} has {counted(len(first.cells), 'cell')}, but --names gives "
            f"{counted(len(names), 'name')}. Name every column, and choose among them with --columns; or, if the "
            "table is misread, give --delimiter or --header."
        )
    return names
