"""JSON Lines, and JSON documents that hold records.

A kernel parses the records that fit the type known so far, and the standard library parses the others. Threads run
the kernel ahead, and their work counts only if the type is still the same when its turn comes. So the batches are
the same for any number of threads.
"""

from __future__ import annotations

import codecs
import contextlib
import dataclasses
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from recordkit.conversion.compression import split_ending
from recordkit.conversion.sources.base import BATCH_BYTES, Reading, Rows, Source, warn
from recordkit.conversion.sources.json.advice import any_advice, document_advice
from recordkit.conversion.sources.json.blocks import JsonBlock
from recordkit.conversion.sources.json.layout import WHOLE, is_named_lines, json_blocks
from recordkit.conversion.sources.lines import NOT_UTF8, open_utf8
from recordkit.errors import BadValueError
from recordkit.kernels.columns import ColumnBuilder, read_json
from recordkit.kernels.json_spans import value_end, value_spans
from recordkit.limits import MAX_FIELDS, MAX_NESTING, MAX_RECORD_BYTES
from recordkit.tensor.batch import Batch
from recordkit.tensor.types import FieldType
from recordkit.tensor.values.from_python import RecordBuilder
from recordkit.tensor.values.growth import tree_of
from recordkit.tensor.values.inference import OUTERMOST_REMEDY, TooManyKeysError, too_many_keys
from recordkit.tensor.values.plain import TOO_DEEP, TOO_LARGE
from recordkit.tensor.values.tree import EMPTY, Sighting, json_remedy
from recordkit.threads import ordered_map

_TOKEN = re.compile(rb'[{}]|"([^"\\]*(?:\\.[^"\\]*)*)(?:"(\s*:)?|\\?\Z)', re.S)
_KEYS_REMEDY = (
    "If the keys are data, --orient index makes a record of each, with its value. Or name the fields to keep with "
    "--columns, or put the keys inside one key, and declare that as json."
)
_LONG_LINE_BYTES = 64 << 10
"""A shorter line that is alone in a JSON Lines file is most likely the one record that it claims to be."""
_ENOUGH_BYTES = 64 << 20
"""A batch ends early at this size, as the nulls of many absent keys can far outweigh the text."""
_ENOUGH_WHILE_GROWING = 192 << 20
"""This is larger, so that endless new keys meet their limit before any column is made for them."""


@dataclasses.dataclass
class _AllInputs:
    inputs: int = 1
    has_warned: bool = False
    """A folder may hold a million documents, and one warning speaks for them all."""


def survey(sources: Sequence[Source], reading: Reading) -> _AllInputs:
    return _AllInputs(len(sources))


def read(source: Source, reading: Reading, size: int = BATCH_BYTES) -> Iterator[Rows]:
    with open_utf8(source, reading) as stream:
        blocks = json_blocks(stream, source, size)
        first = list(itertools.islice(blocks, 1))
        if first and not first[0].is_listed and len(first[0].spans) == 1:
            first += itertools.islice((block for block in blocks if len(block.spans)), 1)
            if len(first) == 1 and (advice := _advice(source, reading, first[0])):
                yield from _read_as_one(source, reading, first[0], advice)
                return
        blocks = itertools.chain(iter(first), blocks)
        del first
        try:
            yield from _read_blocks(source, reading, blocks)
        except TooManyKeysError as error:
            if error.args[1] != OUTERMOST_REMEDY or source.options.orient:
                raise
            raise TooManyKeysError(error.args[0], _KEYS_REMEDY) from None


def _advice(source: Source, reading: Reading, block: JsonBlock) -> str | None:
    """Say how else to read an input that has one record, unless that is clearly what it is meant to be."""
    text, path = block.record(0).rstrip(), source.options.records
    is_plain_line = block.is_by_line and is_named_lines(source) and len(text) < _LONG_LINE_BYTES
    if path == WHOLE or value_end(text, 0) != len(text):
        return None
    advice = document_advice(text, path, only_evident=is_plain_line)
    # A file for each record is a usual layout, and so is one line in a pipe. A lone document with one record is not.
    is_document = split_ending(source.name)[0] == ".json" or b"\n" in text
    is_alone = (reading.survey or _AllInputs()).inputs == 1
    return advice or (any_advice(text) if is_document and is_alone and not path else None)


def _read_as_one(source: Source, reading: Reading, block: JsonBlock, advice: str) -> list[Rows]:
    """Read a document as the one record that it is, but speak of its layout, which is the likelier fault."""
    options, found = source.options, reading.survey or _AllInputs()
    if not options.records:
        advice += f" If it is meant to be one record, add --records {WHOLE} to the command."
    what = "whole document" if not options.records else f"whole of {options.records!r}"
    advice = f"{what} is read as 1 record, while {advice}"
    try:
        rows = list(_read_blocks(source, reading, iter([block])))
    except TooManyKeysError as error:
        raise TooManyKeysError(error.args[0], f"The {advice}") from None
    except BadValueError as error:
        if (cause := error.problem.removesuffix(json_remedy(error.field))) == error.problem:
            raise
        raise BadValueError(error.field, error.row, f"{cause}The {advice}", error.place) from None
    if not found.has_warned:
        found.has_warned = True
        others = f" The same may hold for others of the {found.inputs:,} JSON inputs." * (found.inputs > 1)
        warn(f"{source.name}: the {advice}{others}")
    return rows


def _read_blocks(source: Source, reading: Reading, blocks: Iterator[JsonBlock]) -> Iterator[Rows]:
    # Without --bad-rows the pipeline stops at a conflict with an earlier input, and can name both lines.
    earlier = tree_of(reading.schema_so_far(), "an earlier input") if reading.skips_bad_rows else EMPTY
    records = RecordBuilder(source.options.types, source.options.wants, earlier, refuses_own_keys=True)

    def parse_ahead(block: JsonBlock) -> tuple[JsonBlock, ColumnBuilder, int]:
        columns = ColumnBuilder(records.columns.plan)
        return block, columns, columns.parse(block.text, block.spans, 0, _ENOUGH_BYTES)

    with contextlib.closing(ordered_map(parse_ahead, blocks, source.options.jobs)) as parsed:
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
            yield from _rows(records, block, indices)
            indices = []
        stop = records.columns.parse(block.text, block.spans, index, _ENOUGH_BYTES) if records.is_settled else index
        if stop > index:
            indices.append(range(index, stop))
        else:
            stop = index + 1
            indices += [range(index, stop)] * _append_slowly(source, reading, records, block, index)
        index = stop
    if len(records):
        yield from _rows(records, block, indices)


def _rows(records: RecordBuilder, block: JsonBlock, runs: list[range]) -> Iterator[Rows]:
    def rows(batch: Batch, indices: np.ndarray) -> Rows:
        return Rows(batch, lambda row: block.place(indices[row]), lambda row: _text(block, indices[row]))

    indices = np.concatenate([np.arange(run.start, run.stop) for run in runs])
    for batch in records.take_batches():
        yield rows(batch, indices)
        indices = indices[len(batch) :]


def _text(block: JsonBlock, index: int) -> str:
    return block.record(index).decode().rstrip()


def _append_slowly(source: Source, reading: Reading, records: RecordBuilder, block: JsonBlock, index: int) -> int:
    """Append what the kernel has refused, or else reject it. Return how many records that made."""
    text, before = block.record(index), len(records)
    for piece in _pieces(text) if block.is_by_line else [text.removeprefix(codecs.BOM_UTF8)]:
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
            return block.as_object(read_json(text))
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
