"""The tables that pandas writes as one JSON object, rewritten as an object for each row."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from recordkit.conversion.sources.base import warn
from recordkit.conversion.sources.json.blocks import DATA, JsonBlock, MadeBlock, first_bytes
from recordkit.conversion.sources.json.cursor import JsonCursor
from recordkit.errors import RecordKitError
from recordkit.kernels.json_spans import member_spans, value_spans
from recordkit.kernels.spans import Spans, joined
from recordkit.limits import MAX_FIELDS, MAX_JSON_TABLE_BYTES
from recordkit.tensor.offsets import offsets_from_lengths

_NOTHING = re.compile(rb"\{\s*\}|null\s*")
_SPAN_BYTES = 16


def keyed_rows(blocks: Iterable[JsonBlock]) -> Iterator[JsonBlock]:
    """Read `{"101": {"x": 1}, ...}`, given its members. Each key joins the fields of its record."""
    name = None
    for block in blocks:
        keys, values = block.texts(), block.texts(2)
        name = name or _index_name(_keys_of(values[:1].tolist()[0]))
        colons = np.flatnonzero(values.data == ord(":"))
        marks = first_bytes(values)
        is_empty = np.isin(marks, list(b"{n")) & (
            colons.searchsorted(values.starts) == colons.searchsorted(values.stops)
        )
        is_empty[is_empty] = [bool(_NOTHING.fullmatch(text)) for text in values[is_empty].tolist()]
        is_object = (marks == ord("{")) & ~is_empty
        is_other = ~is_object & ~is_empty
        objects = joined(
            b"{%s:" % _quoted(name),
            keys,
            Spans.repeated(b",", len(keys)).only(is_object),
            Spans.repeated(b",%s:" % _quoted(DATA), len(keys)).only(is_other),
            Spans(values.data, values.starts + is_object, values.stops).only(~is_empty),
            Spans.repeated(b"}", len(keys)).only(~is_object),
        )
        yield MadeBlock(objects, block.place)


def column_rows(cursor: JsonCursor) -> Iterator[JsonBlock]:
    """Read `{"x": {"0": 1, ...}, ...}` or `{"x": [1, ...], ...}`."""
    table, names, columns = _HeldCells(cursor), list[str](), list[Spans]()
    labels: list[Spans | None] = []
    for name in cursor.keys():  # noqa: SIM118 - a cursor is no mapping
        if len(names) == MAX_FIELDS:
            raise cursor.error(f"there are over {MAX_FIELDS:,} columns. If each key is a record, use --orient index.")
        if cursor.mark() not in (b"[", b"{"):
            raise cursor.error(
                f"with --orient columns each key holds a list or an object of cells, but {name!r} does not. "
                "Remove that key, or name the key that holds the table with --records."
            )
        own, cells = (None, table.hold_items()) if cursor.mark() == b"[" else table.hold_members()
        if own is not None and labels and labels[0] is not None and _are_same(own, labels[0]):
            table.release(own)
            own = labels[0]
        names.append(name)
        columns.append(cells)
        labels.append(own)
    labelled = [each for each in labels if each is not None]
    index = labelled[0] if labelled else None
    if len(labelled) == len(labels) and any(each is not index for each in labelled):
        index, columns = table.aligned(labelled, columns)
    elif any(each is not index for each in labelled):
        raise table.error("some columns are lists, and the others differ in their keys. Make them all objects.")
    table.check_lengths(names, columns)
    if columns:
        text_bytes = sum(len(column.data) for column in columns)
        yield from table.blocks(names, len(columns[0]), text_bytes, index, lambda rows: [c[rows] for c in columns])


def split_rows(cursor: JsonCursor) -> Iterator[JsonBlock]:
    """Read `{"columns": ["x", ...], "index": [0, ...], "data": [[1, ...], ...]}`."""
    table, parts, others = _HeldCells(cursor), dict[str, Spans](), []
    for key in cursor.keys():  # noqa: SIM118 - a cursor is no mapping
        if key in parts:
            raise cursor.error(f"the key {key!r} comes twice. Remove one.")
        if key in ("columns", "index", "data") and cursor.mark() == b"[":
            parts[key] = table.hold_items()
        else:
            others.append(key)
            cursor.skip()
    if "columns" not in parts or "data" not in parts:
        raise table.error("--orient split reads the lists 'columns' and 'data', which are not both here. Leave it out.")
    if others:
        warn(f"{table.place}: --orient split leaves out {len(others):,} of the keys, such as {others[0]!r:.60}.")
    rows, index = parts["data"], parts.get("index")
    if index is not None:
        table.check_lengths(["data", "index"], [rows, index])
    if len(parts["columns"]) > MAX_FIELDS:
        raise table.error(f"there are over {MAX_FIELDS:,} columns. Use --records data, which makes each row one list.")
    try:
        labels = [json.loads(text.decode()) for text in parts["columns"].tolist()]
    except (ValueError, RecursionError):
        raise table.error("the names under 'columns' are not JSON in UTF-8. Correct them, or use --encoding.") from None
    names = [label if isinstance(label, str) else json.dumps(label, ensure_ascii=False) for label in labels]
    yield from table.blocks(names, len(rows), len(rows.data), index, lambda some: table.cells(rows, some, len(names)))


class _HeldCells:
    """The text of a table's cells. It is held in memory, since the first row is whole only at the table's end."""

    def __init__(self, cursor: JsonCursor) -> None:
        self._cursor, self._bytes = cursor, 0
        self.place = cursor.name

    def error(self, problem: str) -> RecordKitError:
        return RecordKitError(f"{self.place}: {problem}")

    def hold_items(self) -> Spans:
        pieces = [self._held(block.texts()) for block in self._cursor.item_blocks()]
        self._cursor.check_whole()
        return _end_to_end(pieces)

    def hold_members(self) -> tuple[Spans, Spans]:
        pieces = [(self._held(block.texts()), self._held(block.texts(2))) for block in self._cursor.member_blocks()]
        return _end_to_end([keys for keys, _ in pieces]), _end_to_end([values for _, values in pieces])

    def release(self, texts: Spans) -> None:
        self._bytes -= len(texts.data) + _SPAN_BYTES * len(texts)

    def check_lengths(self, names: Sequence[str], columns: Sequence[Spans]) -> None:
        for name, column in zip(names, columns, strict=True):
            if len(column) != len(columns[0]):
                raise self.error(
                    f"{names[0]!r} has {len(columns[0]):,} rows, but {name!r} has {len(column):,}. "
                    "Make them equally long. If each key is a record, use --orient index."
                )

    def aligned(self, labels: Sequence[Spans], columns: Sequence[Spans]) -> tuple[Spans, list[Spans]]:
        """Match cells by their rows' labels, as pandas does. A column that lacks a label is null there."""
        numbers: dict[str, int] = {}
        try:
            rows = [[numbers.setdefault(key, len(numbers)) for key in _parsed_keys(each)] for each in labels]
        except ValueError:
            raise self.error("the keys of the rows are not JSON in UTF-8. Correct them, or use --encoding.") from None
        if any(len(set(own)) < len(own) for own in rows):
            raise self.error("a column has the same key twice. Remove or rename one.")
        self._charge(_SPAN_BYTES * len(numbers) * len(columns))
        filled = []
        for own, cells in zip(rows, columns, strict=True):
            order = np.full(len(numbers), len(cells))
            order[own] = np.arange(len(cells))
            filled.append(_end_to_end([cells, joined(Spans.repeated(b"null", 1))])[order])
        quoted = [_quoted(key) for key in numbers]
        offsets = offsets_from_lengths([len(key) for key in quoted])
        return Spans.between(np.frombuffer(b"".join(quoted), np.uint8), offsets), filled

    def cells(self, rows: Spans, some: slice, width: int) -> list[Spans]:
        """Return the columns of some of the rows, which are lists."""
        rows = joined(rows[some])
        is_list = (first_bytes(rows) == ord("[")) & (rows.data[rows.stops - 1] == ord("]"))
        rows.data[rows.starts] = rows.data[rows.stops - 1] = ord(",")  # Now one scan finds the cells of all the rows.
        spans, _ = value_spans(rows.data.tobytes(), 0)
        is_wrong = ~is_list | (np.diff(spans[:, 0].searchsorted(rows.offsets)) != width)
        if is_wrong.any():
            raise RecordKitError(
                f"{self.place}, row {some.start + is_wrong.argmax() + 1}: this is not a list of {width:,} cells, "
                "one for each of 'columns'. Correct it."
            )
        return [Spans(rows.data, spans[column::width, 0], spans[column::width, 1]) for column in range(width)]

    def blocks(
        self, names: list[str], count: int, text_bytes: int, index: Spans | None, cells: Callable[[slice], list[Spans]]
    ) -> Iterator[JsonBlock]:
        """Yield the `count` rows. Their `index` becomes a field, unless it only counts them."""
        if index is not None and index.data.tobytes().replace(b'"', b"") == "".join(map(str, range(count))).encode():
            index = None
        names = names if index is None else [_index_name(names), *names]
        keys = [b"%s%s:" % (b"," * bool(number), _quoted(name)) for number, name in enumerate(names)]
        step = max(1, self._cursor.size // (2 + sum(map(len, keys)) + text_bytes // max(count, 1)))
        for start in range(0, count, step):
            some = slice(start, min(start + step, count))
            columns = cells(some) if index is None else [index[some], *cells(some)]
            members = [part for pair in zip(keys, columns, strict=True) for part in pair]
            yield MadeBlock(joined(Spans.repeated(b"{", some.stop - start), *members, b"}"), self._rows_from(start + 1))

    def _rows_from(self, first: int) -> Callable[[int, int], str]:
        place = self.place
        return lambda row, further_lines: f"{place}, row {first + row}"

    def _held(self, texts: Spans) -> Spans:
        self._charge(int(texts.sizes.sum()) + _SPAN_BYTES * len(texts))
        return joined(texts)

    def _charge(self, size: int) -> None:
        self._bytes += size
        if self._bytes > MAX_JSON_TABLE_BYTES:
            raise self.error(
                f"a table in this layout is held in memory, and this takes over {MAX_JSON_TABLE_BYTES >> 20:,} MiB. "
                "Write it as JSON Lines, with to_json(path, orient='records', lines=True)."
            )


def _end_to_end(pieces: Sequence[Spans]) -> Spans:
    """Join pieces whose strings each fill their buffer."""
    data = np.concatenate([np.empty(0, np.uint8), *(piece.data for piece in pieces)])
    sizes = np.concatenate([np.empty(0, np.int64), *(piece.sizes for piece in pieces)])
    return Spans.between(data, offsets_from_lengths(sizes))


def _are_same(one: Spans, other: Spans) -> bool:
    return np.array_equal(one.data, other.data)  # Keys have their quotes, so their bounds agree if their text does.


def _parsed_keys(keys: Spans) -> list[str]:
    return json.loads(f"[{joined(keys, b',').data[:-1].tobytes().decode()}]") if len(keys) else []


def _keys_of(value: bytes) -> list[str]:
    spans = member_spans(value, 1, MAX_FIELDS)[0].tolist() if value.startswith(b"{") else []
    return [value[start + 1 : stop - 1].decode(errors="replace") for start, stop, *_ in spans]


def _index_name(taken: Sequence[str]) -> str:
    name = "index"
    while name in taken:
        name = f"_{name}"
    return name


def _quoted(name: str) -> bytes:
    return json.dumps(name).encode()
