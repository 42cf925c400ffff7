"""A column of text as a tensor of the type that was judged or declared."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit.conversion.sources.cells import Cells, first_misfit, parts_of, to_numpy
from recordkit.conversion.sources.csv import forms
from recordkit.conversion.sources.csv.evidence import ColumnSpec, is_text
from recordkit.errors import BadValueError
from recordkit.tensor.lod import NULL, LoDTensor, assemble, nulls_of
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.types import FieldType
from recordkit.tensor.values.from_python import tensor_from_values

_QUOTED = re.compile(forms.QUOTED.replace(r"\xff", ""))
_NUMBER = re.compile(r"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,9})?|(?i:nan|inf|infinity))")


class Misfits(Exception):
    """The positions of cells that are not of their column's type."""

    def __init__(self, rows: Sequence[int] | np.ndarray) -> None:
        self.rows = np.asarray(rows, np.int64)


def column_tensor(cells: Cells, spec: ColumnSpec, nulls: Sequence[str]) -> LoDTensor:
    """Parse the cells, or raise Misfits. What a cast can check, such as a list's length, is left to the caller."""
    type = spec.type
    if not is_text(type):  # Only text can be empty without being null.
        nulls = ("", *nulls)
    if type.is_number or type.levels:
        cells = forms.trimmed(cells)
    if spec.decimal:
        cells = cells.fill_null("")
        cells = pc.if_else(pc.is_in(cells, pa.array(nulls)), cells, forms.with_plain_numbers(cells, spec.decimal))
    return _tensor(cells, type, type.levels + len(type.shape), nulls)


def _tensor(cells: Cells, type: FieldType, levels: int, nulls: Sequence[str]) -> LoDTensor:
    present, positions = forms.without(cells, nulls)
    try:
        tensor = _values(present, type, levels)
    except Misfits as misfits:
        raise Misfits(positions[misfits.rows]) from None
    if len(present) == len(cells):
        return tensor
    codes = np.full(len(cells), NULL, np.uint8)
    codes[positions] = 0
    if tensor.lod:
        data, lod = tensor.data, [offsets_from_lengths(_spread(tensor.lengths, positions, len(cells))), *tensor.lod[1:]]
    else:
        data, lod = _spread(tensor.data, positions, len(cells)), []
    return assemble(data, lod, tensor.type, [codes, *nulls_of(tensor)[1:]])


def _spread(values: np.ndarray, positions: np.ndarray, count: int) -> np.ndarray:
    spread = np.zeros((count, *values.shape[1:]), values.dtype)
    spread[positions] = values
    return spread


def _values(cells: Cells, type: FieldType, levels: int) -> LoDTensor:
    if type.element == "json" or (levels and (type.is_blob or type.dtype.kind == "M")):
        return _parsed_one_by_one(cells, type)
    if levels:
        items, offsets = forms.list_items(cells)
        flat = bool(type.shape) and not pc.starts_with(items, "[").true_count  # as in 784 pixels for uint8[28,28]
        try:
            inner = _tensor(items, type, 0 if flat else levels - 1, forms.NULL_ITEMS)
        except Misfits as misfits:
            raise Misfits(np.unique(np.searchsorted(offsets, misfits.rows, "right") - 1)) from None
        return assemble(inner.data, [offsets, *inner.lod], inner.type, [None, *nulls_of(inner)])
    if type.is_placeholder:
        if len(cells):
            raise Misfits(range(len(cells)))
        return assemble(np.zeros(0, bool), [], FieldType("null"))
    if type.is_blob or type.dtype.kind == "M":
        data, offsets = parts_of(cells)
        return assemble(data.copy(), [offsets], FieldType("string"))
    return assemble(_numbers(cells, type.dtype), [])


def _numbers(cells: Cells, dtype: np.dtype) -> np.ndarray:
    wide = {"b": "bool", "i": "int64", "u": "uint64", "m": "int64"}.get(dtype.kind, "float64")
    try:
        values = to_numpy(cells.cast(wide))
        if not _is_misread(cells, values):
            return values
    except pa.ArrowInvalid:
        pass
    return np.array(_each(lambda text: _number(text, np.dtype(wide)), cells), wide)


def _is_misread(cells: Cells, values: np.ndarray) -> bool:
    """Arrow reads 1e999 as infinity, and 0xFFFFFFFFFFFFFFFF as -1."""
    if values.dtype.kind == "f":
        return np.isinf(values).any() and first_misfit(pc.filter(cells, np.isinf(values)), "[+-]?[a-zA-Z]+") is not None
    return bool((parts_of(cells)[0] | 0x20 == ord("x")).any())


def _number(text: str, dtype: np.dtype) -> Any:
    if dtype.kind == "b" and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if not _NUMBER.fullmatch(text):
        raise ValueError
    exact = Decimal(text)
    if dtype.kind == "f":
        if exact.is_finite() and not np.isfinite(float(exact)):
            raise ValueError
        return float(exact)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not (exact.is_finite() and low <= exact <= high and exact == int(exact)):
        raise ValueError
    return int(exact)


def _parsed_one_by_one(cells: Cells, type: FieldType) -> LoDTensor:
    if type.levels == 1 and type.element != "json" and first_misfit(cells, forms.LIST_OF_TEXTS) is None:
        return tensor_from_values(_each(_texts, cells), FieldType("string[*]"))
    values = _each(json.loads, cells)
    try:
        return tensor_from_values(values, type)
    except BadValueError as error:
        raise Misfits([error.row]) from None


def _texts(cell: str) -> list[str]:
    return [
        item[1:-1] if "\\" not in item else json.loads(item) if item[0] == '"' else ast.literal_eval(item)
        for item in _QUOTED.findall(cell)
    ]


def _each(parse: Callable[[str], Any], cells: Cells) -> list[Any]:
    values, misfits = [], []
    for row, text in enumerate(cells.to_pylist()):
        try:
            values.append(parse(text))
        except (ValueError, RecursionError):
            misfits.append(row)
    if misfits:
        raise Misfits(misfits)
    return values
