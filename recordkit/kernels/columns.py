"""Records into columns, from Python objects or from JSON text, for as long as they fit a plan."""

from __future__ import annotations

import contextlib
import datetime
import json
import math
import re
import reprlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from recordkit.kernels import compiled
from recordkit.kernels.gather import Gathered
from recordkit.limits import MAX_RECORD_BYTES

NUMBER_SOURCES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64"),
)
"""The dtypes that a builder converts by itself. Python's own count as bool, int64 (or else uint64) and float64."""
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(?:Z|([+-]\d\d:[0-5]\d))?)?", re.ASCII)


class Encoded(bytes):
    """A value as its column stores it: a blob, a row of numbers, or all the rows of a list of numbers."""


class ValueRule(NamedTuple):
    """What a plan allows at one position in a record, besides null."""

    kind: str
    """"object", "list", "number", "string", "bytes", "json", "null", or "skipped", where any value becomes null."""
    code: int
    """The null code that says that this very thing is null."""
    members: Mapping[str, ValueRule] = {}
    item: Any = None
    """The ValueRule of a list's items."""
    dtype: np.dtype = np.dtype(np.bool_)
    shape: tuple[int, ...] = ()
    sources: tuple[str, ...] = ()
    """The dtypes that a number may come in."""
    low: int = 0
    high: int = 0
    """The range of a whole number, and of any number that is stored as one."""
    is_declared: bool = False
    """If not, a fixed shape is filled only by the rows of an array."""
    tick: int = 0
    """The nanoseconds in the unit of a datetime64, which then takes dates and times, and if declared their text."""
    as_json: Callable[[Any], bytes] = bytes


@compiled
class ColumnBuilder:
    """Columns for the leaves of `plan`, in its order. It may refuse a record that fits, but never takes another."""

    def __init__(self, plan: ValueRule) -> None:
        self.plan, self.nbytes = plan, 0
        self._root, self._length = _ColumnStore(plan), 0

    def __len__(self) -> int:
        return self._length

    def append(self, record: Any, limit: int) -> bool:
        """Copy a record of at most `limit` bytes, or keep nothing of it and return False."""
        with contextlib.suppress(Exception):
            if type(record) is dict and (nbytes := self._root.add(record, limit)) <= limit:
                self._length, self.nbytes = self._length + 1, self.nbytes + nbytes
                return True
        self._root.truncate(self._length)
        return False

    def parse(self, text: bytes, spans: np.ndarray, first: int, enough: int) -> int:
        """Append the JSON object in each `text[start:stop]` of `spans[first:]`, and return the first index not taken.

        That is one that does not fit, or is not valid, or comes when `nbytes` is already `enough`.
        """
        for index in range(first, len(spans)):
            try:
                record = read_json(text[spans[index, 0] : spans[index, 1]])
            except (ValueError, RecursionError):
                return index
            if self.nbytes >= enough or not self.append(record, MAX_RECORD_BYTES):
                return index
        return len(spans)

    def take(self) -> list[Gathered]:
        """Hand over the columns, and start again with none."""
        root, self._root, self._length, self.nbytes = self._root, _ColumnStore(self.plan), 0, 0
        return [field for member in root.members.values() for field in member.fields([], [])]


def read_json(text: bytes) -> Any:
    """Like `json.loads` of UTF-8, but a ValueError where that would silently lose a value."""
    return _DECODER.decode(text.decode())


def _checked_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        for key, value in pairs:
            if value is not members[key] and repr(value) != repr(members[key]):
                raise ValueError(
                    f"the key {reprlib.repr(key)} comes twice, with different values. Remove or rename one"
                )
    return members


def _checked_float(text: str) -> float:
    value = float(text)
    if math.isinf(value) or (not value and re.match(r"[-0.]*[1-9]", text)):
        raise ValueError(f"the number {text:.40} is beyond the range of float64. Put it in quotes to keep it as text")
    return value


_DECODER = json.JSONDecoder(object_pairs_hook=_checked_object, parse_float=_checked_float)


class _ColumnStore:
    """The twin's store for one rule. Adding gives the bytes added, or raises if the value does not fit."""

    def __init__(self, rule: ValueRule) -> None:
        self.rule, self.codes, self.data, self.offsets = rule, bytearray(), bytearray(), [0]
        self.members = {key: _ColumnStore(member) for key, member in rule.members.items()}
        self.item: Any = rule.item and _ColumnStore(rule.item)
        self.has_offsets = rule.kind in ("list", "string", "bytes", "json")
        self.row_bytes = rule.dtype.itemsize * math.prod(rule.shape)

    def add(self, value: Any, limit: int) -> int:
        rule = self.rule
        if value is None or rule.kind == "skipped":
            return self._add_null(rule.code)
        if rule.kind == "object":
            _require(type(value) is dict and value.keys() <= self.members.keys())
            if self.members or not rule.code:
                return sum(member.add(value.get(key), limit) for key, member in self.members.items())
            return self._add_entry(0, b"\0")
        if rule.kind == "list":
            nbytes = self.item.add_all(value, limit)
            return nbytes + self._add_entry(0, b"", self.item.count())
        if rule.kind == "number":
            _require(type(value) is Encoded or rule.is_declared or not rule.shape)
            data = value if type(value) is Encoded else _numbers(rule, value, rule.shape, limit)
            _require(len(data) == self.row_bytes)
            return self._add_entry(0, data)
        if type(value) is not Encoded:
            _require(rule.kind == "json" or (rule.kind, type(value)) in (("string", str), ("bytes", bytes)))
            value = rule.as_json(value) if rule.kind == "json" else value
        data = value.encode("utf-8", "surrogatepass") if isinstance(value, str) else value
        return self._add_entry(0, data, len(self.data) + len(data))

    def add_all(self, items: Any, limit: int) -> int:
        if self.rule.kind == "number" and type(items) in (Encoded, np.ndarray):
            data = (
                items if type(items) is Encoded else _numbers(self.rule, items, (len(items), *self.rule.shape), limit)
            )
            rows, rest = divmod(len(data), self.row_bytes)
            _require(not rest)
            self.data += data
            self.codes += bytes(rows)
            return len(data)
        _require(type(items) in (list, tuple) or (type(items) is np.ndarray and items.size and self.item))
        nbytes = 0
        for item in items:
            nbytes += self.add(item, limit)
            _require(nbytes <= limit)
        return nbytes

    def _add_null(self, code: int) -> int:
        if self.members:
            return sum(member._add_null(code) for member in self.members.values())
        return self._add_entry(code, b"" if self.has_offsets else bytes(self.row_bytes), self.offsets[-1])

    def _add_entry(self, code: int, data: bytes, end: int = 0) -> int:
        self.codes.append(code)
        self.data += data
        if self.has_offsets:
            self.offsets.append(end)
        return len(data) + 8 * self.has_offsets

    def count(self) -> int:
        return next(iter(self.members.values())).count() if self.members else len(self.codes)

    def truncate(self, count: int) -> None:
        del self.codes[count:], self.offsets[count + 1 :]
        del self.data[self.offsets[-1] if self.has_offsets else count * self.row_bytes :]
        for member in self.members.values():
            member.truncate(count)
        if self.item:
            self.item.truncate(self.offsets[-1])

    def fields(self, lod: list[np.ndarray], nulls: list[np.ndarray | None]) -> Iterator[Gathered]:
        if self.members:
            for member in self.members.values():
                yield from member.fields(lod, nulls)
            return
        lod = [*lod, np.array(self.offsets, np.int64)] if self.has_offsets else list(lod)
        nulls = [*nulls, np.frombuffer(self.codes, np.uint8) if any(self.codes) else None]
        if self.item:
            yield from self.item.fields(lod, nulls)
            return
        data = np.frombuffer(self.data, np.uint8 if self.has_offsets else self.rule.dtype)
        data = data if self.has_offsets else data.reshape(len(self.codes), *self.rule.shape)
        yield data, lod, nulls if any(codes is not None for codes in nulls) else None


def _numbers(rule: ValueRule, value: Any, shape: tuple[int, ...], limit: int) -> bytes:
    if type(value) in (list, tuple):
        _require(shape and len(value) == shape[0])
        return b"".join(_numbers(rule, item, shape[1:], limit) for item in value)
    if rule.tick and not shape:
        return _time(rule, value)
    _require(type(value) in (bool, int, float, np.ndarray) or isinstance(value, np.generic))
    array = np.asarray(value)
    _require(array.shape == shape and array.dtype.name in rule.sources and array.size * rule.dtype.itemsize <= limit)
    if array.size and (array.dtype.kind in "iu" or rule.dtype.kind in "iu"):
        _require(rule.low <= array.min().item() and array.max().item() <= rule.high and not (array % 1).any())
    with np.errstate(all="ignore"):
        stored = array.astype(rule.dtype)
    _require((np.isinf(stored) == np.isinf(array)).all())
    return stored.tobytes()


def _time(rule: ValueRule, value: Any) -> bytes:
    is_naive = type(value) is datetime.datetime and value.tzinfo is None
    _require(type(value) is datetime.date or (is_naive and rule.tick <= 1000) or rule.is_declared)
    match: Any = _TIME.fullmatch(str(value))
    _require(type(value) in (str, datetime.date, datetime.datetime) and 1678 <= int(match[1][:4]) <= 2261)
    time = datetime.datetime.fromisoformat(f"{match[1]}T{match[2] or '00:00:00'}{match[4] or '+00:00'}")
    ticks, rest = divmod(int(time.timestamp()) * 10**9 + int((match[3] or "").ljust(9, "0")), rule.tick)
    _require(not rest)
    return np.int64(ticks).tobytes()


def _require(fits: Any) -> None:
    if not fits:
        raise ValueError("the value does not fit the plan")
