"""CSV and TSV, in two passes: the first judges each column over all the inputs, and the second reads it so.

That is why a column whose millionth cell is `007` comes out as its exact text, in bounded memory.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
import re
import string
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeGuard, TypeVar

from recordkit.conversion.options import Options
from recordkit.conversion.sources.base import Reading, Rows, Source
from recordkit.conversion.sources.csv import forms
from recordkit.conversion.sources.csv.changes import Changes, changes_in
from recordkit.conversion.sources.csv.evidence import ColumnSpec, Evidence, examine, is_one_number, is_text, judge
from recordkit.conversion.sources.csv.layout import Layout, find_layouts
from recordkit.conversion.sources.csv.rows import BadRow, ScannedBlock, scanned_blocks
from recordkit.conversion.sources.csv.table import Grid, Table, find_grid, split
from recordkit.conversion.sources.csv.values import Misfits, column_tensor
from recordkit.errors import BadValueError, UsageError
from recordkit.tensor.batch import Batch, assemble_batch, empty_batch
from recordkit.tensor.lod import LoDTensor
from recordkit.tensor.schema import Schema
from recordkit.tensor.types import FieldType
from recordkit.threads import ordered_map

Result = TypeVar("Result")

_TOTALS = re.compile(r'\W*(?:(?:grand )?totals?|summe|gesamt|sum):?"? *[,;\t|]', re.IGNORECASE)
_AMOUNT = re.compile(r"\W*\d[\d., ]*\W*|=SUM.*")


class CsvSurvey(NamedTuple):
    layouts: dict[str, Layout]
    """Each input has its layout here, under its path."""
    columns: dict[str, ColumnSpec]


def survey(sources: Sequence[Source], reading: Reading) -> CsvSurvey:
    options = sources[0].options
    check_options(options)
    layouts = find_layouts(sources, reading)
    names = {name for layout in layouts.values() for name in layout.names}
    options = options.among(names)
    is_lone = bool(sources[0].side) and len(names) == 1 and not sources[0].partition
    if is_lone and _is_for_reader(type := sources[0].side_type, reading):
        options = dataclasses.replace(options, types=dict.fromkeys(names, type))
    columns: dict[str, Evidence] = collections.defaultdict(Evidence)
    for source in sources:
        layout = layouts[source.path]
        known = {name: columns[name] for name in layout.names if options.wants(name)}
        for evidence in known.values():
            evidence.delimiters.add(layout.syntax.delimiter)
        # Even a declared number may have a decimal comma.
        open_ones = [name for name in known if name not in options.types or is_one_number(options.types[name])]
        if open_ones:
            for found in _map_tables(functools.partial(_examine, source, known), source, reading, layout, open_ones):
                for name, evidence in found.items():
                    known[name].add(evidence)
    fields = {name: sources[0].side if is_lone else sources[0].field_name(name) for name in names}
    return CsvSurvey(layouts, judge(columns, options, fields))


def _is_for_reader(type: FieldType | None, reading: Reading) -> TypeGuard[FieldType]:
    """Tell whether the cells of a lone column are parsed as the type of its NAME, rather than cast to it later.

    Only a cast takes any text as json, and only after the join can a row that does not fit be left out.
    """
    return type is not None and type != "json" and (is_text(type) or not reading.skips_bad_rows)


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    layout, specs = reading.survey.layouts[source.path], reading.survey.columns
    wanted = [name for name in layout.names if source.options.wants(name)]
    # The empty batch gives a file with a header and no rows its fields.
    yield Rows(empty_batch(Schema({name: specs[name].type for name in wanted})), source.lines_from(0))
    texts = {name: n for n, name in enumerate(layout.names) if name in specs and specs[name].keeps_spaces}

    def convert(grid: Grid, table: Table) -> tuple[Rows | None, Changes]:
        return _rows(source, specs, table), changes_in(grid, layout, texts, source.options.null)

    last, count, changes = None, 0, Changes()
    for rows, found in _map_tables(convert, source, reading, layout, wanted):
        changes.add(found)
        if rows:
            count += len(rows.batch)
            yield (last := rows)
    changes.report(source.name, layout, reading.repeats)
    if last and _ends_in_totals(last, count):
        message = f"{last.place(-1)}: the last row looks like totals, but is kept as a record. Delete it if it is none."
        reading.repeats.warn(source.name, "the last row looks like totals", message)


def _ends_in_totals(last: Rows, count: int) -> bool:
    """Tell totals from a record about the word "total": they have a sum, or the only gap in a column."""
    if count < 3 or not last.text or not _TOTALS.match(last.text(-1)):
        return False
    for column in last.batch.values():
        *above, value = column.tolist()
        if (value is None and None not in above) or (isinstance(value, str) and _AMOUNT.fullmatch(value)):
            return True
        if type(value) in (int, float):
            total, is_partial = sum(filter(None, above)), len(last.batch) < count
            if math.isclose(value, total, rel_tol=0.01) or (is_partial and abs(value) > abs(total)):
                return True
    return False


def check_options(options: Options) -> None:
    delimiter = options.delimiter
    if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0'):
        raise UsageError(f"The delimiter must be one ASCII character, such as ';' or a tab, not {delimiter!r}.")
    escape = options.escape
    if escape is not None and (
        len(escape) != 1 or escape not in string.punctuation or escape in f'"{delimiter or ","}'
    ):
        raise UsageError(
            f"The escape must be one mark, such as a backslash, that is no quote or delimiter, not {escape!r}. "
            "Doubled quotes need none."
        )
    if escape is not None and not options.quotes:
        raise UsageError("With --no-quotes a quote is plain text, and needs no escape. Give only one of the two flags.")
    names = options.names
    if names is not None and not (names and all(names) and len(set(names)) == len(names)):
        raise UsageError(f"The names must all differ, and none may be empty, but they are {list(names)!r:.80}.")
    if options.decimal not in (None, ".", ","):
        raise UsageError(f"The decimal mark is '.' or ',', not {options.decimal!r}.")
    if options.header is not None and options.header < 0:
        raise UsageError(f"The header is the number of the line with the names, or 0 for none, not {options.header}.")


def _map_tables(
    function: Callable[[Grid, Table], Result], source: Source, reading: Reading, layout: Layout, wanted: list[str]
) -> Iterator[Result]:
    """Apply `function`, which may add to a table's bad rows, on threads; and reject those rows in order."""

    def work(block: ScannedBlock) -> tuple[Result, list[BadRow]]:
        grid = find_grid(block)
        table = split(grid, layout, wanted)
        return function(grid, table), table.bad_rows

    for result, bad_rows in ordered_map(work, scanned_blocks(source, reading, layout), source.options.jobs):
        for line, text, problem, field in sorted(bad_rows, key=lambda row: row.line):
            reading.reject(BadValueError(field, 0, problem).at(source.lines_from(line)), text.decode())
        yield result


def _examine(source: Source, known: dict[str, Evidence], _: Grid, table: Table) -> dict[str, Evidence]:
    found = {}
    for name, cells in table.columns.items():
        present, rows = forms.without(forms.trimmed(cells), ("", *source.options.null))
        found[name] = examine(present, source.on_lines(table.lines[rows]), known[name])
        if not len(present) and "" not in source.options.null:
            found[name].has_empty_text = len(forms.without(cells, source.options.null)[0]) > 0
    return found


def _rows(source: Source, specs: dict[str, ColumnSpec], table: Table) -> Rows | None:
    """Return the rows in which every cell fits its type. The others are added to the table's bad rows."""
    tensors: dict[str, LoDTensor] = {}
    while len(table.lines) and len(tensors) < len(table.columns):
        try:
            for name, cells in table.columns.items():
                tensors[name] = column_tensor(cells, specs[name], source.options.null)
        except Misfits as misfits:
            for row in misfits.rows.tolist():
                problem = (
                    f"{cells[row].as_py()!r:.80} does not fit {specs[name].type}. Mend the cell, declare another type, "
                    "or name it with --null if it stands for a missing value."
                )
                if specs[name].type == "json" and "'" in cells[row].as_py():
                    problem += (
                        " If pandas wrote Python's lists or dicts here, save them with to_json() or to_parquet()."
                    )
                table.bad_rows.append(BadRow(int(table.lines[row]), table.text(row), problem, name))
            table, tensors = table.without(misfits.rows), {}
    if not len(table.lines):
        return None
    batch = Batch(tensors) if tensors else assemble_batch(Schema(), [], len(table.lines))
    return Rows(batch, source.on_lines(table.lines), lambda row: table.text(row).decode())
