"""CSV and TSV that a spreadsheet can safely open: a column for each field, lists as JSON, and null as no text."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit.conversion.exports.base import Export
from recordkit.conversion.exports.jsonl import json_texts
from recordkit.conversion.sources.cells import parts_of
from recordkit.conversion.sources.csv import check_options
from recordkit.errors import BadValueError, RecordKitWarning
from recordkit.tensor.batch import Batch
from recordkit.tensor.lod import LoDTensor

# On bytes. The last four are the full-width forms of the first, which some spreadsheets take for the same.
_FORMULA = r"^(?:[\t\r]|\s*(?:[=+@-]|\xef\xbc[\x9d\x8b\xa0\x8d]))"
_HALF_A_PAIR = r"\xed[\xa0-\xbf]"


def write(export: Export, batches: Iterator[Batch]) -> None:
    check_options(export.options)
    delimiter = "\t" if export.format == "tsv" else export.options.delimiter or ","
    warned: set[tuple[str, str]] = set()

    def warn_once(name: str, change: str) -> None:
        if (name, change) not in warned:
            warned.add((name, change))
            message = f"{export.name}, field {name!r}: {change}. Write JSON Lines or Parquet to keep it unchanged."
            warnings.warn(message, RecordKitWarning, stacklevel=2)

    def guard(name: str, cells: pa.BinaryArray) -> pa.BinaryArray:
        if (row := pc.index(pc.match_substring_regex(cells, _HALF_A_PAIR), True).as_py()) >= 0:
            raise BadValueError(name, row, "half of a surrogate pair cannot be written as UTF-8. Write JSON Lines.")
        formulas = pc.match_substring_regex(cells, _FORMULA)
        if not formulas.true_count:
            return cells
        warn_once(name, "text that a spreadsheet would run as a formula gets a ' before it")
        return pc.if_else(formulas, pc.binary_join_element_wise(b"'", cells, b""), cells)

    def mark_null_records(columns: dict[str, pa.BinaryArray]) -> None:
        """A record of nothing but nulls must not look like an empty row, so one of its cells gets a pair of quotes."""
        nulls = [cells.is_null().to_numpy(zero_copy_only=False) for cells in columns.values()]
        if (all_null := np.logical_and.reduce(nulls)).any():
            texts = [name for name in columns if export.schema[name] in ("string", "bytes", "null")]
            name = min(columns, key=lambda name: name in texts)
            if name in texts:
                warn_once(name, "in a record of nothing but nulls it is written as empty text, so that the row is read")
            columns[name] = pc.if_else(all_null, b"", columns[name])

    names = [guard(name, pa.array([name.encode("utf-8", "surrogatepass")])) for name in export.schema]
    if names:
        export.write(_lines(names, delimiter))
    for batch in batches:
        if names and len(batch):
            spelt = [(name, *_cells(tensor)) for name, tensor in batch.items()]
            columns = {name: guard(name, cells) if is_text else cells for name, cells, is_text in spelt}
            mark_null_records(columns)
            export.write(_lines(list(columns.values()), delimiter))


def _cells(tensor: LoDTensor) -> tuple[pa.BinaryArray, bool]:
    """Each record's text, and whether it is free text, which may look like a formula."""
    type, valid = tensor.type, tensor.valid()
    is_scalar = not (type.levels or type.shape)
    is_text = is_scalar and (type.element in ("string", "bytes") or type.dtype.kind in "mM")
    if type == "string":
        buffers = [None, pa.py_buffer(tensor.offsets), pa.py_buffer(np.ascontiguousarray(tensor.data))]
        cells = pa.Array.from_buffers(pa.large_binary(), len(tensor), buffers)
    elif is_scalar and type.is_number and type.dtype.kind in "biuf":
        cells = pa.array(tensor.data.astype(np.float32) if type == "float16" else tensor.data).cast(pa.string())
        if type.dtype.kind == "f":  # so that 2.0 is not read back as an integer
            cells = pc.replace_substring_regex(cells, r"^(-?[0-9]+)$", r"\1.0")
    else:
        cells = pc.replace_substring_regex(pa.array(json_texts(Batch({"": tensor}))), r'^\{"": ?|\}$', "")
        cells = pc.utf8_trim(cells, '"') if is_text else cells
    cells = cells.cast(pa.binary())
    return cells if valid is None else pc.if_else(valid, cells, None), is_text


def _lines(columns: list[pa.BinaryArray], delimiter: str) -> bytes:
    # Other delimiters are quoted too, as a spreadsheet may split at those and so find the start of a formula.
    needs_quotes = rf'[",;\t\r\n{re.escape(delimiter)}]|^ | $|^$|^\xef\xbb\xbf'
    cells = []
    for column in columns:
        if (quote := pc.match_substring_regex(column, needs_quotes)).true_count:
            quoted = pc.binary_join_element_wise(b'"', pc.replace_substring(column, '"', '""'), b'"', b"")
            column = pc.if_else(quote, quoted, column)
        cells.append(column)
    rows = pc.binary_join_element_wise(*cells, delimiter.encode(), null_handling="replace")
    return parts_of(pc.binary_join_element_wise(rows, b"\n", b""))[0].tobytes()
