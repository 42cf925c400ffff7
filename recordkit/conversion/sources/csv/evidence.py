"""What a column's cells rule out, gathered over the whole input, and the type that is left."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit.conversion.options import Options
from recordkit.conversion.sources.base import warn
from recordkit.conversion.sources.cells import Cells, first_misfit, matching, to_numpy
from recordkit.conversion.sources.csv import forms
from recordkit.errors import Place, RecordKitError
from recordkit.limits import MAX_NESTING
from recordkit.tensor.types import FieldType

# Every whole number is of each of these forms. The key says which decimal mark a form has.
_NUMBERS = {
    "whole": forms.WHOLE,
    **{mark: forms.number(mark) for mark in ".,"},
    **{f"grouped{mark}": forms.number(mark, grouped=True) for mark in ".,"},
    **{f"grouped whole{mark}": forms.number(mark, grouped=True, fraction=False) for mark in ".,"},
}
_OTHERS = {"bool": forms.BOOL, "list": forms.LIST, "texts": forms.LIST_OF_TEXTS}
_TEXT = FieldType("string")


class PlacedCell(NamedTuple):
    place: str
    cell: str


class ColumnSpec(NamedTuple):
    """How to read a column."""

    type: FieldType
    decimal: str | None = None
    """This is the decimal mark, if the column's numbers may be spelt in another way than Python's."""

    @property
    def keeps_spaces(self) -> bool:
        """Tell whether spaces around a cell would show in its value. A column of nulls may be one of spaces."""
        return is_text(self.type) or self.type.is_placeholder


@dataclass
class Evidence:
    misfits: dict[str, PlacedCell] = field(default_factory=dict)
    """For each form or dtype that is ruled out, this has the first cell that does not fit it."""
    sample: list[str] = field(default_factory=list)
    """These are the first cells that are not empty."""
    items: Evidence | None = None
    """This is the evidence about the items of the column's lists."""
    delimiters: set[str] = field(default_factory=set)
    """The files that have this column use these delimiters."""
    has_empty_text: bool = False
    """Some cell is a pair of quotes, which makes text of a column that holds nothing else."""

    def allows(self, *names: str) -> bool:
        return self.misfits.keys().isdisjoint(names)

    def add(self, later: Evidence) -> None:
        self.misfits = later.misfits | self.misfits
        self.sample += later.sample[: 16 - len(self.sample)]
        self.has_empty_text |= later.has_empty_text
        if later.items:
            self.items = self.items or Evidence()
            self.items.add(later.items)


def examine(cells: Cells, place: Place, known: Evidence, depth: int = 0) -> Evidence:
    """Return what these cells, none of them null, add to what is `known`."""
    found = Evidence(sample=pc.utf8_slice_codeunits(cells[:16], 0, 80).to_pylist())
    if not len(cells):
        return found

    def holds(name: str) -> bool:
        return known.allows(name) and found.allows(name)

    def rule_out(name: str, row: int | None) -> None:
        if row is not None:
            found.misfits[name] = PlacedCell(place(row), cells[row].as_py()[:80])

    integers = _integers(cells) if holds(".") else None
    for name, pattern in (_OTHERS | _NUMBERS if integers is None else _OTHERS).items():
        if holds(name) and not (name == "grouped." and holds(".")):  # the commonest case need not be matched twice
            rule_out(name, first_misfit(cells, pattern) if integers is None else 0)
    if integers is not None or any(map(holds, _NUMBERS)):
        for dtype, row in (_beyond_reach(cells) if integers is None else _beyond_range(integers)).items():
            rule_out(dtype, row)
    if depth == MAX_NESTING:
        rule_out("list", 0)
    if holds("list"):
        items, offsets = forms.list_items(cells)
        items, positions = forms.without(items, forms.NULL_ITEMS)
        found.items = examine(
            items,
            lambda item: place(int(np.searchsorted(offsets, positions[item], "right")) - 1),
            known.items or Evidence(),
            depth + 1,
        )
    return found


def _integers(cells: Cells) -> np.ndarray | None:
    """Return the values if each cell is an integer as Python prints it. A cast sees that faster than a pattern."""
    if re.fullmatch(forms.WHOLE, cells[0].as_py()):
        for dtype in (pa.int64(), pa.uint64()):
            try:
                values = cells.cast(dtype)
            except pa.ArrowInvalid:
                continue
            return to_numpy(values) if values.cast(pa.string()).equals(cells) else None
    return None


def _beyond_range(integers: np.ndarray) -> dict[str, int]:
    """Return the row of the first integer that each dtype cannot hold."""
    large = np.flatnonzero((integers > 1 << 53) | (integers < 0) & (integers.view(np.int64) < -(1 << 53)))
    inexact = next((row for row in large if float(number := int(integers[row])) != number), None)
    wraps = integers.view(np.int64) < 0
    rows = {"uint64" if integers.dtype == np.int64 else "int64": int(wraps.argmax())} if wraps.any() else {}
    return rows if inexact is None else rows | {"float64": int(inexact)}


def _beyond_reach(cells: Cells) -> dict[str, int]:
    """Do as `_beyond_range` does, for any spelling. Only long numbers and vast exponents need a close look."""
    negative = to_numpy(pc.starts_with(cells, "-"))
    rows = {"uint64": int(negative.argmax())} if negative.any() else {}
    extreme = r"[+-]?[0-9]{16,}(?:[.,]0*)?|.*[eE][+-]?0*(?:[3-9][0-9]{2}|[1-9][0-9]{3,})|.{200,}"
    if first_misfit(cells, r"-?[0-9]{0,15}(?:[.,][0-9]{0,20})?(?:[eE][+-]?[0-9][0-9]?)?") is None:
        return rows
    for row in np.flatnonzero(matching(cells, extreme)).tolist():
        text = cells[row].as_py().replace(",", ".")
        try:
            exact, rounded = Decimal(text), float(text)
        except (ArithmeticError, ValueError):
            return dict.fromkeys(("int64", "uint64", "float64"), row) | rows
        is_whole = re.fullmatch(r"[+-]?[0-9]+(?:\.0*)?", text)
        fits = {
            "int64": -(1 << 63) <= exact < 1 << 63,
            "uint64": 0 <= exact < 1 << 64,
            "float64": exact == Decimal(rounded) if is_whole else math.isfinite(rounded) and (rounded or not exact),
        }
        rows = {dtype: row for dtype, held in fits.items() if not held} | rows
        if len(rows) == len(fits):
            break
    return rows


def judge(columns: Mapping[str, Evidence], options: Options, fields: Mapping[str, str]) -> dict[str, ColumnSpec]:
    """Decide how to read each column. One that may be read as two different numbers is an error.

    `fields` has the name that each column gets in the output, which is the one that `--type` takes.
    """
    # The marks that some column can only be read with, such as the comma in 12,5.
    shown = {
        mark
        for evidence in columns.values()
        for mark, other in (".,", ",.")
        if evidence.allows(f"grouped{mark}") and not evidence.allows(f"grouped{other}")
    }
    specs = {}
    for name, evidence in columns.items():
        declared = options.types.get(name)
        if declared and not is_one_number(declared):
            specs[name] = ColumnSpec(declared)
            continue
        mark = options.decimal or _decimal_mark(fields[name], evidence, shown)
        type = declared or _type(evidence, mark)
        mark = mark or _likely_mark(evidence)
        plain = evidence.allows("whole") or (mark == "." and evidence.allows(".")) or not is_one_number(type)
        specs[name] = ColumnSpec(type, None if plain else mark)
        if type == _TEXT and evidence.sample:
            _explain_text(fields[name], evidence, mark or ".")
    return specs


def is_text(type: FieldType) -> bool:
    return type.element in ("string", "bytes") and not type.levels


def is_one_number(type: FieldType) -> bool:
    return type.is_number and type.dtype.kind in "iuf" and not type.levels and not type.shape


def _decimal_mark(name: str, evidence: Evidence, shown: set[str]) -> str | None:
    if evidence.allows("whole"):
        return "."
    if evidence.allows("."):
        doubtful = evidence.allows("grouped,") and "." not in shown and ("," in shown or ";" in evidence.delimiters)
        mark, others = ".", f"--decimal , if it is {evidence.misfits['whole'].cell.replace('.', '')}"
    elif evidence.allows(","):
        # Where commas separate the cells, "3,4" is as likely a list of two labels.
        doubtful = "," in evidence.delimiters or (evidence.allows("grouped.") and shown != {","})
        mark, others = ",", f"--decimal . if it is {evidence.misfits['whole'].cell.replace(',', '')}"
        if not evidence.allows("grouped."):
            others = f"--type '{name}:int64[*]' if it is a list"
    else:
        # Groups alone, as in 192.168.100.200, do not make a number: some cell must have a fraction too.
        marks = (m for m in ".," if evidence.allows(f"grouped{m}") and not evidence.allows(f"grouped whole{m}"))
        return next(marks, None)
    if doubtful:
        place, cell = evidence.misfits["whole"]
        raise RecordKitError(
            f"{place}, field {name!r}: {cell!r} is ambiguous. Give --decimal {mark} if it is "
            f"{cell.replace(',', '.')}, {others}, or --type '{name}:string' to keep it as text."
        )
    return mark


def _likely_mark(evidence: Evidence) -> str | None:
    """Guess the mark of a column in which some cell is no number, so that this cell is blamed and not a 12,5."""
    has_commas = any(re.fullmatch(r"-?[0-9]+,(?:[0-9]{1,2}|[0-9]{4,})", cell) for cell in evidence.sample)
    return "," if has_commas and "," not in evidence.delimiters else None


def _type(evidence: Evidence, mark: str | None, in_list: bool = False) -> FieldType:
    if not evidence.sample:
        return _TEXT if evidence.has_empty_text else FieldType("null")
    if evidence.allows("bool"):
        return FieldType("bool")
    if mark and evidence.allows("whole" if in_list else f"grouped whole{mark}"):
        return FieldType(next((dtype for dtype in ("int64", "uint64") if evidence.allows(dtype)), _TEXT))
    if mark and evidence.allows("." if in_list else f"grouped{mark}", "float64"):
        return FieldType("float64")
    if evidence.allows("list") and evidence.items and (inner := _type(evidence.items, ".", True)) != _TEXT:
        return inner.with_levels(inner.levels + 1)
    return FieldType("string[*]") if evidence.allows("texts") and not in_list else _TEXT


def _explain_text(name: str, evidence: Evidence, mark: str) -> None:
    """Name the cell that keeps a column of numbers from being one."""
    numbers = [cell for cell in evidence.sample if re.fullmatch(forms.number("."), cell.replace(",", "."))]
    if 2 * len(numbers) < len(evidence.sample):
        return
    if evidence.allows("grouped whole,") and not evidence.allows("grouped."):
        mark = ","
    if misfit := evidence.misfits.get(f"grouped{mark}"):
        if re.fullmatch(r"[+0][0-9]+", misfit.cell):
            return  # a code, such as 007, which is meant as text
        cause = f"is not a number. Mend the cell or, if it stands for a missing value, give --null {misfit.cell!r}"
    elif misfit := evidence.misfits.get("int64" if evidence.allows(f"grouped whole{mark}") else "float64"):
        cause = f"would not be kept exactly as a number. To round it, give --type '{name}:float64'"
    else:
        misfit, cause = evidence.misfits["whole"], f"has groups of digits. If it is a number, give --decimal {mark}"
    warn(f"{misfit.place}: the field {name!r} is kept as text, because {misfit.cell!r} {cause}.")
