"""LibSVM and SVMlight text: `label [qid:N] index:value ... [# comment]`. Indices are kept as they are written."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit.conversion.sources.base import Reading, Rows, Source
from recordkit.conversion.sources.cells import Cells, cells_of, first_misfit, matching, parts_of, to_numpy
from recordkit.conversion.sources.lines import line_blocks
from recordkit.conversion.sources.text import split_lines
from recordkit.dataset.display import counted
from recordkit.errors import BadValueError
from recordkit.tensor.batch import Batch
from recordkit.tensor.lod import NULL, LoDTensor, assemble
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.types import FieldType

# The digits are counted so that whatever matches is kept by a float64, or by an int64 if it is an index.
_POWER = r"[eE](?:-[0-9]+|\+?(?:[0-9]{1,2}|[0-2][0-9]{2}|30[0-7]))"
_NUMBER = rf"[+-]?(?:[0-9]{{1,15}}(?:\.[0-9]*)?(?:{_POWER})?|\.[0-9]+(?:{_POWER})?|(?i:nan|inf|infinity))"
_LABELS, _QUERY, _PAIR = rf"{_NUMBER}(?:,{_NUMBER})*", "qid:[0-9]{1,18}", rf"[0-9]{{1,18}}:{_NUMBER}"
_LINE = rf"(?:{_LABELS}(?:\s+{_QUERY})?|{_QUERY}|{_PAIR})(?:\s+{_PAIR})*"
_SEVERAL_LABELS = "this line has several labels, but the field holds one. To make it a list, give --type '{}:int64[*]'."


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    label = source.options.types.get("label") or reading.schema_so_far().get("label")
    many_labels = bool(label and (label.levels or label.shape))
    one_label = bool(label and label.is_number and not many_labels)
    blank_lines = 0
    for data, first_line in line_blocks(source, reading):
        lines = cells_of(*split_lines(data))
        halves = pc.split_pattern(lines, "#", max_splits=1)
        bodies = pc.ascii_trim_whitespace(pc.list_element(halves, 0))
        rows = np.flatnonzero(to_numpy(pc.binary_length(bodies)))
        if first_misfit(bodies.take(rows), _LINE) is not None:
            sound = matching(bodies.take(rows), _LINE)
            for row in rows[~sound].tolist():
                error = BadValueError(None, row, _problem(bodies[row].as_py()))
                reading.reject(error.at(source.lines_from(first_line)), lines[row].as_py())
            rows = rows[sound]
        if one_label and b"," in data:  # The field has its type already, so only these lines are to blame.
            several = to_numpy(pc.match_substring(bodies.take(rows), ","))
            for row in rows[several].tolist():
                error = BadValueError("label", row, _SEVERAL_LABELS.format(source.field_name("label")))
                reading.reject(error.at(source.lines_from(first_line)), lines[row].as_py())
            rows = rows[~several]
        blanks = np.flatnonzero(to_numpy(pc.equal(lines, " ")))
        if source.options.verbatim:
            rows = np.union1d(rows, blanks)
        else:
            blank_lines += len(blanks)
        if len(rows):
            fields = _fields(bodies.take(rows), many_labels) | _comments(halves.take(rows))
            many_labels = bool(fields["label"].lod)
            one_label = not many_labels and label != "json"
            yield _located(Batch(fields), source, first_line + rows, lines.take(rows))
    if blank_lines:
        reading.repeats.warn(
            source.name,
            "lines of a lone space are left out",
            f"{source.name}: left out {counted(blank_lines, 'line')} of a lone space, which is how scikit-learn writes "
            "a record with no labels and no values. To keep them, give --verbatim.",
            blank_lines,
        )


def _located(batch: Batch, source: Source, numbers: np.ndarray, lines: Cells) -> Rows:
    return Rows(batch, source.on_lines(numbers), lambda row: lines[row].as_py())


def _fields(lines: Cells, many_labels: bool) -> dict[str, LoDTensor]:
    split = pc.ascii_split_whitespace(lines)
    words, rows = split.flatten(), to_numpy(pc.list_parent_indices(split))
    halves = pc.split_pattern(words, ":")
    is_label, is_query = to_numpy(pc.list_value_length(halves)) == 1, to_numpy(pc.starts_with(words, "qid:"))
    is_pair = ~(is_label | is_query)
    is_label &= to_numpy(pc.binary_length(words)) > 0  # An empty line splits into one empty word.

    fields = {"label": _labels(pc.filter(words, is_label), rows[is_label], len(lines), many_labels)}
    if is_query.any():
        fields["qid"] = _one_or_null(_half(pc.filter(halves, is_query), 1, pa.int64()), rows[is_query], len(lines))
    pairs, offsets = pc.filter(halves, is_pair), offsets_from_lengths(np.bincount(rows[is_pair], minlength=len(lines)))
    fields["indices"] = assemble(_half(pairs, 0, pa.int64()), [offsets])
    fields["values"] = assemble(_half(pairs, 1, pa.float64()), [offsets.copy()])
    return fields


def _half(pairs: pa.ListArray, which: int, type: Any) -> np.ndarray:
    return to_numpy(pc.list_element(pairs, which).cast(type))


def _labels(words: Cells, rows: np.ndarray, count: int, many: bool) -> LoDTensor:
    lists = pc.split_pattern(words, ",")
    values = to_numpy(lists.flatten().cast(pa.float64()))
    if first_misfit(lists.flatten(), "[+-]?[0-9]+") is None:
        values = values.astype(np.int64)
    if len(values) == len(words) and not many:
        return _one_or_null(values, rows, count)
    lengths = np.bincount(rows[to_numpy(pc.list_parent_indices(lists))], minlength=count)
    return assemble(values, [offsets_from_lengths(lengths)])


def _one_or_null(values: np.ndarray, rows: np.ndarray, count: int) -> LoDTensor:
    data, codes = np.zeros(count, values.dtype), np.full(count, NULL, np.uint8)
    data[rows], codes[rows] = values, 0
    return assemble(data, [], nulls=[codes] if len(rows) < count else None)


def _comments(halves: pa.ListArray) -> dict[str, LoDTensor]:
    absent = to_numpy(pc.list_value_length(halves)) == 1
    if absent.all():
        return {}
    data, offsets = parts_of(pc.ascii_trim_whitespace(pc.binary_join(pc.list_slice(halves, 1), "")))
    return {"comment": assemble(data.copy(), [offsets], FieldType("string"), [absent * np.uint8(NULL)])}


def _problem(line: str) -> str:
    words = re.finditer(r"[^ \t]+", line)
    expected = (f"{_LABELS}|{_QUERY}|{_PAIR}", f"{_QUERY}|{_PAIR}", _PAIR)
    word = next((word[0] for n, word in enumerate(words) if not re.fullmatch(expected[min(n, 2)], word[0])), line)
    if re.search(r":[+-]?[0-9]{16}", word.removeprefix("qid:")):
        return f"{word!r:.80} has a number that may be rounded. If that will do, write it with an exponent, as in 1e16."
    return f"{word!r:.80} does not belong here. A LibSVM line is a label and then index:value pairs, as in 1 3:0.5 7:2."
