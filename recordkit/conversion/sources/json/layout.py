"""Where the records are in a JSON input: one to a line, in an array, one after another, or under a key."""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Iterator
from typing import BinaryIO

from recordkit.conversion.compression import split_ending
from recordkit.conversion.sources.base import Source, warn
from recordkit.conversion.sources.json.advice import document_advice
from recordkit.conversion.sources.json.blocks import DATA, JsonBlock, WrappedBlock, first_bytes
from recordkit.conversion.sources.json.cursor import JsonCursor, TooLongError
from recordkit.conversion.sources.json.orients import column_rows, keyed_rows, split_rows
from recordkit.conversion.sources.lines import unchecked_blocks
from recordkit.errors import RecordKitError, suggest
from recordkit.limits import MAX_LINE_BYTES
from recordkit.tensor.schema import width_factor

WHOLE = "."
"""As the path of the records, this names the document itself."""
_SPACE = b" \t\r\n"
_SAMPLE_BYTES = 64 << 10
_LONE_LIST = re.compile(rb'\s*\[\s*[\["][^\n]*(?:\n\s*)?')
_PLAIN_VALUE = re.compile(rb"-?\d[\d.eE+-]*|true|false")
LIST_OF_OBJECTS = re.compile(rb"\s*\[\s*\{")


def json_blocks(stream: BinaryIO, source: Source, size: int) -> Iterator[JsonBlock]:
    """Yield the input's records in blocks of about `size` bytes. Without a flag, its first lines tell the layout."""
    name, options = source.name, source.options
    head = stream.read(min(size, _SAMPLE_BYTES)) + stream.readline(size)
    while not head.strip(_SPACE) and len(head) < MAX_LINE_BYTES and (more := stream.read(len(head))):
        head += more
    size = int(size * width_factor(_width(head)))
    if options.records is not None or options.orient is not None:
        return _as_told(JsonCursor(stream, name, size, head), options.records or WHOLE, options.orient)
    if _is_object_lines(head):
        return (JsonBlock(name, *block) for block in unchecked_blocks(stream, name, size, head))
    if is_named_lines(source) and not head.endswith(b"\n") and not LIST_OF_OBJECTS.match(head):
        head += stream.readline(MAX_LINE_BYTES) if head.startswith(b"[") else b""
    if head.endswith((b"]\n", b"]\r\n", b'"\n', b'"\r\n')):  # Only a second line shows that this one is a record.
        head += stream.readline(MAX_LINE_BYTES)
    if not _is_value_lines(head, is_named_lines(source)):
        return _by_brackets(JsonCursor(stream, name, size, head))
    if LIST_OF_OBJECTS.match(head) or _LONE_LIST.fullmatch(head):
        warn(
            f"{name}: each line is a list, and is read as 1 record with the field {DATA!r}. "
            f"If each of its items is a record, add --records {WHOLE} to the command."
        )
    return (WrappedBlock(JsonBlock(name, *block)) for block in unchecked_blocks(stream, name, size, head))


def is_named_lines(source: Source) -> bool:
    return split_ending(source.name)[0] in (".jsonl", ".ndjson")


def _width(head: bytes) -> int:
    """Guess the number of fields, by the keys that come more than once near the start."""
    if head.count(b'":', 0, 4 * _SAMPLE_BYTES) < 512:
        return 0
    counts = collections.Counter(part[part.rfind(b'"') :] for part in head[: 4 * _SAMPLE_BYTES].split(b'":'))
    return sum(count > 1 for count in counts.values())


def _is_object_lines(head: bytes) -> bool:
    """Tell whether most lines are objects. Some may be broken, but none is the lone brace of pretty-printed JSON."""
    lines = [line for line in (line.rstrip(_SPACE) for line in head.split(b"\n", 1000)[:-1]) if line]
    objects = sum(line.startswith(b"{") and line.endswith(b"}") for line in lines)
    return 2 * objects >= len(lines) > 0 and b"{" not in lines


def _is_value_lines(head: bytes, is_named_so: bool) -> bool:
    """Tell whether most lines are lists or single values. A lone list holds the records, unless the name says not."""
    lines = [line for line in (line.strip(_SPACE) for line in head.split(b"\n", 1000)[:1000]) if line]
    values = sum(line[:1] + line[-1:] in (b"[]", b'""') or bool(_PLAIN_VALUE.fullmatch(line)) for line in lines)
    if len(lines) == 1:
        return bool(values) and is_named_so and not re.match(rb"\[\s*[{\]]", lines[0])
    return 2 * values > len(lines)


def _by_brackets(cursor: JsonCursor) -> Iterator[JsonBlock]:
    if cursor.mark() == b"[":
        yield from _as_objects(cursor.item_blocks())
        place = cursor.place()
        if cursor.mark():
            raise RecordKitError(
                f"{place}: the array of records ends here, but more follows. "
                f"To read the items of every array, add --records {WHOLE} to the command."
            )
        return
    try:
        yield from cursor.item_blocks(is_list=False)
    except TooLongError as error:
        raise _too_long(error, cursor, WHOLE) from None
    if cursor.mark():
        raise cursor.error("this ] closes nothing. Remove it, or put back the [ that it belongs to.")


def _too_long(error: TooLongError, cursor: JsonCursor, path: str) -> RecordKitError:
    if cursor.records or not (advice := document_advice(cursor.text[cursor.at :], path)):
        return error
    limit = f"{MAX_LINE_BYTES >> 20} MiB"
    return cursor.error(f"as one record, this JSON document is longer than the limit of {limit}. {advice}")


def _as_objects(blocks: Iterator[JsonBlock]) -> Iterator[JsonBlock]:
    """Wrap the records if they are lists or single values. A few of those among objects are bad rows instead."""
    for first in blocks:
        marks = first_bytes(first.texts())
        is_object = marks[(marks != ord("n")) & (marks != 0)] == ord("{")
        are_objects = is_object[:1].all() or 2 * is_object.sum() >= len(is_object)
        rest = itertools.chain([first], blocks)
        yield from rest if are_objects else map(WrappedBlock, rest)


def _as_told(cursor: JsonCursor, path: str, orient: str | None) -> Iterator[JsonBlock]:
    places = _PathSearch(cursor, path).places()
    if orient is None:
        return _as_objects(_merged(block for _ in places for block in _records_at(cursor, path)))
    tables = _only_objects(places, cursor, orient)
    if orient == "index":
        return keyed_rows(_merged(block for _ in tables for block in cursor.member_blocks()))
    return (block for _ in tables for block in (column_rows if orient == "columns" else split_rows)(cursor))


def _records_at(cursor: JsonCursor, path: str) -> Iterator[JsonBlock]:
    if cursor.mark() == b"[":
        yield from cursor.item_blocks()
        return
    try:
        yield cursor.value()
    except TooLongError as error:
        raise _too_long(error, cursor, path) from None


def _only_objects(places: Iterator[None], cursor: JsonCursor, orient: str) -> Iterator[None]:
    for _ in places:
        if cursor.mark() == b"[":
            raise cursor.error(f"--orient {orient} reads an object, but this is a list of records. Leave --orient out.")
        yield


def _merged(blocks: Iterator[JsonBlock]) -> Iterator[JsonBlock]:
    """Join the blocks that lie in the same text, as a batch for each short list would be slow."""
    for _, same in itertools.groupby(blocks, lambda block: id(block.text)):
        first, *later = same
        first.extend(later)
        yield first


class _PathSearch:
    """Finds each list or object under a dotted key. As in a field's name, the path leads through lists."""

    def __init__(self, cursor: JsonCursor, path: str) -> None:
        self._cursor, self._path = cursor, path
        self._found = self._missing = 0
        self._first_missing, self._other_keys = "", dict[str, None]()

    def places(self) -> Iterator[None]:
        """Stop the cursor before each such value. The caller moves past it."""
        while mark := self._cursor.mark():
            if mark not in b"[{":
                raise self._cursor.not_json()
            yield from self._below("" if self._path == WHOLE else f"{self._path}.")
        nothing = f"no list or object under {self._path!r}, which --records names"
        if self._missing and not self._found:
            others = [key for key in self._other_keys if key != self._path]
            raise RecordKitError(f"{self._cursor.name} has {nothing}. {suggest(self._path, others)}")
        if self._missing:
            warn(
                f"{self._first_missing}: there is {nothing}. Such places give no records, and "
                f"number {self._missing:,} of {self._missing + self._found:,}."
            )

    def _below(self, rest: str) -> Iterator[None]:
        cursor, mark = self._cursor, self._cursor.mark()
        if mark not in (b"[", b"{"):
            self._miss()
            cursor.skip()
        elif not rest:
            self._found += 1
            yield
        elif mark == b"[":
            for _ in cursor.items():
                yield from self._below(rest)
        else:
            has_key = False
            for key in cursor.keys():  # noqa: SIM118 - a cursor is no mapping
                if rest.startswith(f"{key}.") and cursor.mark() in (b"[", b"{"):
                    has_key = True
                    yield from self._below(rest[len(key) + 1 :])
                    continue
                if len(self._other_keys) < 100:
                    self._other_keys[f"{self._path}.".removesuffix(rest) + key] = None
                cursor.skip()
            if not has_key:
                self._miss()

    def _miss(self) -> None:
        self._missing, self._first_missing = self._missing + 1, self._first_missing or self._cursor.place()
