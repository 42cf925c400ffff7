"""JSON Lines, JSON arrays, and JSON objects one after another.

A kernel parses the records that fit the type known so far, and the standard library parses the others. Threads run
the kernel ahead, and their work counts only if the type is still the same when its turn comes. So the batches are
the same for any number of threads.
"""

from __future__ import annotations

import codecs
import contextlib
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from recordkit.conversion.sources.base import BATCH_BYTES, Reading, Rows, Source
from recordkit.conversion.sources.json_layout import JsonBlock, json_blocks
from recordkit.conversion.sources.lines import NOT_UTF8, open_utf8
from recordkit.errors import BadValueError
from recordkit.kernels.columns import ColumnBuilder, read_json
from recordkit.kernels.json_spans import value_spans
from recordkit.limits import MAX_FIELDS, MAX_NESTING, MAX_RECORD_BYTES
from recordkit.tensor.types import FieldType
from recordkit.tensor.values.from_python import RecordBuilder
from recordkit.tensor.values.growth import tree_of
from recordkit.tensor.values.inference import too_many_keys
from recordkit.tensor.values.plain import TOO_DEEP, TOO_LARGE
from recordkit.tensor.values.tree import EMPTY, Sighting
from recordkit.threads import ordered_map

_TOKEN = re.compile(rb'[{}]|"([^"\\]*(?:\\.[^"\\]*)*)(?:"(\s*:)?|\\?\Z)', re.S)
_ENOUGH_BYTES = 64 << 20
"""A batch ends early at this size, as the nulls of many absent keys can far outweigh the text."""
_ENOUGH_WHILE_GROWING = 192 << 20
"""This is larger, so that endless new keys meet their limit before any column is made for them."""


def read(source: Source, reading: Reading, size: int = BATCH_BYTES) -> Iterator[Rows]:
    # Without --bad-rows the pipeline stops at a conflict with an earlier input, and can name both lines.
    earlier = tree_of(reading.schema_so_far(), "an earlier input") if reading.skips_bad_rows else EMPTY
    records = RecordBuilder(source.options.types, source.options.wants, earlier)

    def parse_ahead(block: JsonBlock) -> tuple[JsonBlock, ColumnBuilder, int]:
        columns = ColumnBuilder(records.columns.plan)
        return block, columns, columns.parse(block.text, block.spans, 0, _ENOUGH_BYTES)

    with open_utf8(source, reading) as stream:
        parsed = ordered_map(parse_ahead, json_blocks(stream, source.name, size), source.options.jobs)
        with contextlib.closing(parsed):
            for block, columns, taken in parsed:
                is_current = columns.plan is records.columns.plan
                if is_current:
                    records.columns = columns
                yield from _batches(source, reading, records, block, taken if is_current else 0)


def _batches(source: Source, reading: Reading, records: RecordBuilder, block: JsonBlock, index: int) -> Iterator[Rows]:
    """Yield the records of a block, of which `records` already has those before `index`."""
    indices: list[range] = [range(index)]  # These are the positions in the block of the rows' records.
    while index < len(block.spans):
        if records.nbytes >= (_ENOUGH_BYTES if records.is_settled else _ENOUGH_WHILE_GROWING):
            yield _rows(records, block, indices)
            indices = []
        stop = records.columns.parse(block.text, block.spans, index, _ENOUGH_BYTES) if records.is_settled else index
        if stop > index:
            indices.append(range(index, stop))
        else:
            stop = index + 1
            indices += [range(index, stop)] * _append_slowly(source, reading, records, block, index)
        index = stop
    if len(records):
        yield _rows(records, block, indices)


def _rows(records: RecordBuilder, block: JsonBlock, runs: list[range]) -> Rows:
    indices = np.concatenate([np.arange(run.start, run.stop) for run in runs])
    return Rows(
        records.take(),
        lambda row: block.place(indices[row]),
        lambda row: block.record(indices[row]).decode().rstrip(),
    )


def _append_slowly(source: Source, reading: Reading, records: RecordBuilder, block: JsonBlock, index: int) -> int:
    """Append what the kernel has refused, or else reject it. Return how many records that made."""
    text, before = block.record(index), len(records)
    for piece in _pieces(text) if block.is_by_line else [text]:
        if source.options.columns is None and piece.count(b":") > MAX_FIELDS:
            _check_keys(piece, source.options.types, Sighting(index, block.place(index)))
        try:
            records.append(_parsed(piece, block, index), lambda row: block.place(index))
        except BadValueError as error:
            reading.reject(error, piece.rstrip())
    return len(records) - before


def _check_keys(text: bytes, types: Mapping[str, FieldType], seen: Sighting) -> None:
    """Refuse an object with too many keys by its start, as parsing millions would take seconds and gigabytes."""
    objects: list[tuple[list[bytes], dict[bytes, None]]] = []  # Each open object has its path and its keys here.
    for token in itertools.islice(_TOKEN.finditer(text, 0, 128 * MAX_FIELDS), 8 * MAX_FIELDS):
        if token[0] == b"{":
            objects.append(([*objects[-1][0], *itertools.islice(reversed(objects[-1][1]), 1)] if objects else [], {}))
        elif not objects or len(objects) > MAX_NESTING:
            return
        elif token[0] == b"}":
            objects.pop()
        elif token[2]:
            path, keys = objects[-1]
            keys[token[1]] = None
            if len(keys) > MAX_FIELDS:
                name = b".".join(path).decode(errors="replace")
                if "\\" in name or any(f"{name}.".startswith(f"{declared}.") for declared in types):
                    return
                raise too_many_keys(seen, name, f"{MAX_FIELDS:,} fields")


def _pieces(line: bytes) -> list[bytes]:
    """Return the records on a line. Where files were joined end to end, there may be several, or a BOM."""
    line = line.removeprefix(codecs.BOM_UTF8)
    spans, rest = value_spans(line, 0)
    pieces = [line[start:stop].removeprefix(codecs.BOM_UTF8) for start, stop in spans.tolist()]
    are_objects = rest == len(line) and all(piece.startswith(b"{") for piece in pieces)
    return pieces if are_objects else [line]


def _parsed(text: bytes, block: JsonBlock, index: int) -> Any:
    further_lines = 0
    try:
        if text.count(b",") <= MAX_RECORD_BYTES // 8:
            return read_json(text)
        problem = TOO_LARGE
    except UnicodeDecodeError as error:
        further_lines, problem = text.count(b"\n", 0, error.start), NOT_UTF8
    except json.JSONDecodeError as error:
        further_lines, problem = min(error.lineno - 1, text.rstrip().count(b"\n")), _syntax_problem(error)
    except ValueError as error:
        problem = f"{error}."
    except RecursionError:
        problem = TOO_DEEP
    raise BadValueError(None, index, problem, block.place(index, further_lines))


def _syntax_problem(error: json.JSONDecodeError) -> str:
    rest = error.doc[error.pos : error.pos + 24].rstrip()
    if "\0" in error.doc[:4]:
        return NOT_UTF8
    remedy = "or go on past such records with --bad-rows FILE."
    if not rest or error.msg.startswith("Unterminated"):
        return f"the JSON stops before its end, as if it was cut off. Complete it, {remedy}"
    if rest.startswith(("//", "/*", "#", "```")):
        return f"JSON has no comments or Markdown, such as {rest!r}. Remove it, {remedy}"
    if "trailing comma" in error.msg or (rest[0] in "]}" and error.doc[: error.pos].rstrip().endswith(",")):
        return f"JSON allows no comma before a closing bracket. Remove it, {remedy}"
    cause = error.msg.removesuffix(" at")
    return f"this is not JSON: {cause[0].lower()}{cause[1:]} at {rest!r}. Correct it, {remedy}"
