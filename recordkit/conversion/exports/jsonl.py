"""JSON Lines, or one JSON array. Bytes are spelt in base64, times in ISO 8601, and complex numbers as pairs."""

from __future__ import annotations

import base64
import datetime
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import numpy as np

from recordkit.conversion.exports.base import Export
from recordkit.tensor.batch import Batch

# What JSON lets through, but a terminal obeys, `splitlines` breaks at, or UTF-8 cannot hold.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_DIGITS = {"as": 18, "fs": 15, "ps": 12, "ns": 9, "us": 6, "ms": 3}


def write(export: Export, batches: Iterator[Batch]) -> None:
    if export.format == "jsonl":
        for batch in batches:
            export.write(json_lines(batch))
        return
    separator = b"["
    for batch in filter(len, batches):
        export.write(separator + b"\n" + json_lines(batch)[:-1].replace(b"\n", b",\n"))
        separator = b","
    export.write(b"[]\n" if separator == b"[" else b"\n]\n")


def json_lines(batch: Batch) -> bytes:
    r"""A line of UTF-8 for each record, which is safe to show on a terminal.

    >>> json_lines(Batch({"text": ["é\x1b\x9b"], "blob": [b"hi"], "day": np.array(["2024-02-29"], "M8[D]")})).decode()
    '{"text": "é\\u001b\\u009b", "blob": "aGk=", "day": "2024-02-29"}\n'
    """
    return _escaped("\n".join([*map(_encode, batch.tolist()), ""])).encode()


def json_texts(batch: Batch) -> list[str]:
    """The same, as a string for each record."""
    return json_lines(batch).decode().split("\n")[:-1]


def _escaped(text: str) -> str:
    if text.isascii():
        return text.replace("\x7f", "\\u007f")
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _spelling(value: Any) -> Any:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, complex):
        return [value.real, value.imag]
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return _duration(value)
    return value.isoformat() if isinstance(value, datetime.date) else str(value)


def _duration(value: datetime.timedelta | np.timedelta64) -> str:
    """
    >>> _duration(datetime.timedelta(minutes=-2)), _duration(np.timedelta64(15, "ns"))
    ('-PT120S', 'PT0.000000015S')
    """
    if isinstance(value, datetime.timedelta):
        count, unit = value // datetime.timedelta(microseconds=1), "us"
    else:
        unit, step = np.datetime_data(value.dtype)
        count = int(value.astype(np.int64)) * step
    sign = "-" if count < 0 else ""
    if unit in _DIGITS:
        return f"{sign}PT{Decimal(abs(count)).scaleb(-_DIGITS[unit]).normalize():f}S"
    return f"{sign}P{'T' if unit.islower() else ''}{abs(count)}{unit.upper()}"


_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=_spelling).encode
