"""What the top of a CSV file says about its delimiter and its quotes."""

from __future__ import annotations

from recordkit.conversion.sources.base import Reading, Source
from recordkit.conversion.sources.csv.head import NUMBER, count_titles, first_rows, holds_numbers, usual_width
from recordkit.conversion.sources.csv.quoting import Syntax, scan
from recordkit.errors import RecordKitError

DELIMITERS = "\t,;|"
ESCAPE_REMEDY = "If a backslash escapes the quotes within a cell, as Spark writes them, give --escape '\\'."

# These are too common within text to be taken for a delimiter unasked. Each has its spelling for a shell.
_RARE_DELIMITERS = {" ": "' '", ":": "':'", "^": "'^'", "~": "'~'", "\x01": r"$'\x01'"}


def find_syntax(source: Source, reading: Reading, head: bytes, text: str, delimiter: str | None) -> Syntax:
    """`text` is the decoded `head`, and `delimiter` is the one that the user or the file has stated, if any."""
    options = source.options
    syntax = Syntax(delimiter or ",", options.quotes, options.escape, options.verbatim)
    if delimiter is None:
        syntax = syntax._replace(delimiter=_find_delimiter(source, reading, text, syntax))
    elif delimiter == " ":
        syntax = syntax._replace(aligned=_is_aligned(source, text, syntax))
    return syntax._replace(quotes=syntax.quotes and _has_quoted_cells(source, reading, head, syntax))


def _find_delimiter(source: Source, reading: Reading, text: str, syntax: Syntax) -> str:
    """Return the one that gives most rows the same number of cells, and makes sense of the first."""
    scores: dict[str, float] = {}
    for delimiter in DELIMITERS:
        # A stray quote must not hide the tabs behind it.
        tried = syntax._replace(delimiter=delimiter, quotes=syntax.quotes and delimiter != "\t")
        rows = first_rows(text, tried, source.options.header)
        width, share = usual_width(rows)
        if rows and (header := rows[count_titles(rows)]).cells[1:]:
            scores[delimiter] = share * (width > 1) + (len(header.cells) == width)
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and "\t" not in best:
        raise RecordKitError(
            f"{source.name}: its rows split as evenly at {best[0]!r} as at {best[1]!r}. "
            f"Say which separates the cells, as in --delimiter {best[1]!r}."
        )
    if not best and not source.options.types:
        _question_one_column(source, reading, text, syntax)
    return best[0] if best else "\t" if source.kind == "tsv" else ","


def _question_one_column(source: Source, reading: Reading, text: str, syntax: Syntax) -> None:
    """Speak up if a rarer delimiter would make columns of numbers out of what is read as one column."""
    options = source.options
    for delimiter, spelling in _RARE_DELIMITERS.items():
        rows = first_rows(text, syntax._replace(delimiter=delimiter, aligned=delimiter == " "), options.header)
        rows = [row for row in rows if not row.cells[0].startswith("#")]  # NumPy writes its header as a comment.
        if not rows or rows[0].filled < 2:
            continue
        remedy = f"If {delimiter!r} separates the cells, give --delimiter {spelling}."
        if options.header is None and not options.names and all(map(NUMBER.fullmatch, filter(None, rows[0].cells))):
            raise RecordKitError(
                f"{source.name}, line {rows[0].line}: these numbers are not split into columns. {remedy} "
                "If each line is one value, give --header 0."
            )
        width, share = usual_width(rows)
        if share == 1 and any(holds_numbers(rows[1:], column) for column in range(width)):
            message = f"{source.name} is read as one column, but its rows split evenly into {width:,}. {remedy}"
            reading.repeats.warn(source.name, "rows that split evenly are read as one column", message)
            return


def _is_aligned(source: Source, text: str, syntax: Syntax) -> bool:
    """Tell whether runs of spaces line the columns up. Otherwise two spaces have an empty cell between them."""
    single, runs = (first_rows(text, syntax._replace(aligned=each), source.options.header) for each in (False, True))
    return usual_width(runs)[1] > usual_width(single)[1]


def _has_quoted_cells(source: Source, reading: Reading, head: bytes, syntax: Syntax) -> bool:
    """Many TSV files quote nothing, and then a sentence that starts with a quote gives them away."""
    is_tsv, may_escape = syntax.delimiter == "\t", not syntax.escape and b'\\"' in head
    if not (is_tsv or may_escape) or not len(strays := scan(head, syntax).stray_quotes):
        return True
    if may_escape and not len(scan(head, syntax._replace(escape="\\")).stray_quotes):
        place = f"{source.name}, line {len(head[: strays[0]].splitlines())}"
        if is_tsv:
            message = f"{place}: a quote ends before its cell does, so all quotes are kept as text. {ESCAPE_REMEDY}"
            reading.repeats.warn(source.name, "all quotes are kept as text", message)
        elif not reading.skips_bad_rows:  # The rows that are split wrongly could hide the header.
            raise RecordKitError(f"{place}: a quote ends before its cell does. {ESCAPE_REMEDY}")
    return not is_tsv
