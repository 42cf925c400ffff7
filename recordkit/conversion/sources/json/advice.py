"""The flags that would read a JSON document as the many records that it seems to hold."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from recordkit.kernels.json_spans import KEY, member_spans, value_spans

_SAMPLE_BYTES = 8 << 20
_SAMPLE_KEYS = 200
_FEW_KEYS = 20
_MOST_KEYS = 1 << 20
_MANY_ITEMS, _MANY_KEYS = 1000, 100
"""So many plain values in one list or object are more likely to be records than parts of one."""
_LABEL = re.compile(r"[./(]|\d\d\d")
"""Files' names, ids and dates have this in them, and fields' names seldom do."""
_KINDS = bytes.maketrans(b"-123456789NIf", b"000000000000t")
"""This makes the first byte of a JSON value the same for all numbers, and for both truth values."""
_SPLIT_KEYS = {"columns", "index", "data", "name", "index_names", "column_names"}


class _Way(NamedTuple):
    """A way to read a document."""

    path: tuple[str, ...]
    orient: str | None
    records: int
    is_exact: bool
    is_evident: bool = False
    """Hardly any single record has this shape."""

    def __str__(self) -> str:
        flags = [f"--records {_spelt('.'.join(self.path))}"] * bool(self.path)
        flags += [f"--orient {self.orient}"] * bool(self.orient)
        count = f"{'' if self.is_exact else 'at least '}{self.records:,} record{'s' * (self.records != 1)}"
        return f"{' '.join(flags)} gives {count}"


class _Outline:
    """A list or an object, which may be cut off, and the outline of its inside."""

    def __init__(self, text: bytes, start: int, stop: int) -> None:
        self.mark, self.members, self.first_item = text[start : start + 1], dict[str, tuple[int, int]](), b""
        self.count, self.is_exact, self._text = 0, False, text
        if self.mark == b"[":
            sample = text[start : min(stop, start + _SAMPLE_BYTES)]
            spans, rest = value_spans(sample, 1)
            self.count, self.is_exact = len(spans), sample[rest : rest + 1] == b"]"
            self.first_item = sample[spans[0, 0] if len(spans) else rest :][:1].strip(b"]")
        elif self.mark == b"{":
            spans, rest = member_spans(text, start + 1, _MOST_KEYS)
            self.count, self.is_exact = len(spans), text[rest : rest + 1] == b"}"
            sampled = spans[:_SAMPLE_KEYS].tolist()
            if len(sampled) < _SAMPLE_KEYS and (last := KEY.match(text, rest)):
                sampled.append([*last.span(1), last.end(), stop])
            self.members = {_key(text[start:stop]): (first, last) for start, stop, first, last in sampled}

    @property
    def kinds(self) -> set[bytes]:
        """An object's values are of these kinds, apart from null."""
        return {self._text[start : start + 1].translate(_KINDS) for start, _ in self.members.values()} - {b"n"}

    @property
    def is_numbered(self) -> bool:
        return bool(self.members) and all(key.lstrip("-").isdigit() for key in self.members)

    @property
    def is_keyed(self) -> bool:
        """The keys look like data, and not like the names of fields."""
        are_labels = len(self.members) > 1 and all(map(_LABEL.search, self.members))
        return are_labels or self.is_numbered or self.count >= _MANY_KEYS


def document_advice(text: bytes, path: str | None, only_evident: bool = False) -> str | None:
    """Say how to read the object in `text`, which lies at `path`. Return None if it looks like one record.

    >>> document_advice(b'{"version": 2, "data": [{"x": 1}, {"x": 2}]}', None)
    '--records data gives 2 records.'
    >>> document_advice(b'{"id": 7, "tokens": [1, 2]}', None)
    """
    ways = list(_ways(text, _Outline(text, 0, len(text)), (path,) if path and path != "." else (), 4))
    return _listed([way for way in ways if way.is_evident or not only_evident])


def any_advice(text: bytes) -> str | None:
    """Say how a document that looks like one record could be several. Return None if there is no way.

    >>> any_advice(b'{"id": 7, "tokens": [1, 2]}')
    '--records tokens gives 2 records.'
    >>> any_advice(b'{"id": 7, "text": "a"}')
    """
    ways = sorted(_any_ways(text, _Outline(text, 0, len(text)), (), 4), key=lambda way: -way.records)
    return _listed([way for way in ways if way.records > 1])


def _listed(ways: list[_Way]) -> str | None:
    return f"{', and '.join(map(str, ways[:4]))}." if ways else None


def _any_ways(text: bytes, outer: _Outline, path: tuple[str, ...], depth: int) -> Iterator[_Way]:
    """Yield a way for each list, and for each object whose values are all of one kind."""
    if outer.mark == b"[":
        yield _Way(path, None, outer.count, outer.is_exact)
    if len(outer.kinds) == 1:
        yield _Way(path, "index", outer.count, outer.is_exact)
    for key, span in outer.members.items() if depth and outer.count <= _FEW_KEYS else ():
        yield from _any_ways(text, _Outline(text, *span), (*path, key), depth - 1)


def _ways(text: bytes, outer: _Outline, path: tuple[str, ...], depth: int) -> Iterator[_Way]:
    members = {key: _Outline(text, *span) for key, span in outer.members.items()}
    if tables := list(_tables(outer, members, path)):
        yield from tables
        return
    ways = []
    for key, member in members.items():
        if member.mark == b"[" and (member.first_item == b"{" or member.count >= _MANY_ITEMS or key == "data"):
            is_wrapper = not path and key == "data" and member.first_item == b"{" and member.count > 1
            ways.append(_Way((*path, key), None, member.count, member.is_exact, is_wrapper and outer.count < 3))
        elif member.members and depth and len(members) <= _FEW_KEYS:
            ways += [way for way in _ways(text, member, (*path, key), depth - 1) if way.records > 1 or not way.orient]
    yield from sorted(ways, key=lambda way: (way.path[-1] != "data", -way.records))


def _tables(outer: _Outline, members: dict[str, _Outline], path: tuple[str, ...]) -> Iterator[_Way]:
    """Yield the layouts of pandas that an object fits, the likelier first."""
    if not members:
        return
    values = list(members.values())
    first, marks = values[0], {value.mark for value in values}
    is_keyed = outer.is_keyed or outer.count > _FEW_KEYS
    by_index = _Way(path, "index", outer.count, outer.is_exact)
    by_columns = _Way(path, "columns", first.count, first.is_exact)
    if {"columns", "data"} <= members.keys() <= _SPLIT_KEYS and members["data"].first_item in (b"[", b""):
        yield _Way(path, "split", members["data"].count, members["data"].is_exact, is_evident=True)
    elif marks == {b"["}:
        is_even = len({value.count for value in values if value.is_exact}) <= 1
        if is_even and first.count and any(value.first_item != b"{" for value in values):
            yield from _likelier_first(by_columns, by_index) if is_keyed else [by_columns]
        elif is_keyed:
            yield by_index
    elif marks == {b"{"} and (len(values) > 1 or first.is_numbered or outer.is_numbered):
        is_even = all(value.members.keys() == first.members.keys() for value in values)
        if first.is_numbered and not outer.is_keyed:
            most = max(value.count for value in values)
            yield _Way(path, "columns", most, first.is_exact and is_even, is_evident=not path and "0" in first.members)
        elif (outer.is_keyed and not first.is_keyed) or (is_even and any(len(value.kinds) > 1 for value in values)):
            yield by_index
        elif is_even and len(set().union(*(value.kinds for value in values))) > 1:
            yield by_columns
        elif is_even:
            yield from _likelier_first(by_columns, by_index) if first.members else [by_columns]
        elif is_keyed or all(each.members.keys() & first.members.keys() for each in values):
            yield by_index
    elif outer.is_keyed:
        yield by_index


def _likelier_first(by_columns: _Way, by_index: _Way) -> list[_Way]:
    """A table has more rows than columns, as a rule."""
    return sorted([by_index, by_columns], key=lambda way: -way.records)


def _key(quoted: bytes) -> str:
    try:
        return json.loads(quoted.decode())
    except ValueError:
        return quoted[1:-1].decode(errors="replace")


def _spelt(path: str) -> str:
    return shlex.quote(path) if path.isprintable() and len(path) < 200 else "KEY"
