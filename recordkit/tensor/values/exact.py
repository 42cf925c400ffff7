"""Which values fit which element types, and their conversion where they do."""

from __future__ import annotations

import datetime
import json
import re
import reprlib
from typing import Any

import numpy as np

EXACT_FLOAT = 1 << 53
"""Every whole number up to this size is a float64."""

_ISO_TIME = re.compile(
    r"(?P<date>\d{4}-\d\d(?:-\d\d)?)"
    r"(?:(?P<clock>[T ]\d\d(?::\d\d){0,2})(?:(?<=:\d\d:\d\d)[.,](?P<fraction>\d{1,18}))?"
    r" ?(?:Z|(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?",
    re.ASCII,
)
_CONVERTIBLE = {"b": "b", "i": "iufcmM", "u": "iufcmM", "f": "iufc", "c": "c", "m": "m", "M": "M"}


class Misfit(Exception):
    """A value cannot be kept. The caller, who knows the field and the row, makes a BadValueError of it."""

    def __init__(self, problem: str, index: int = 0) -> None:
        super().__init__(problem)
        self.problem, self.index = problem, index


def shown(value: Any) -> str:
    """A value for a message: short, and with no control characters."""
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} with the shape {value.shape}"
    if isinstance(value, np.generic):
        return str(value)
    if isinstance(value, int) and value.bit_length() > 256:
        return f"a whole number of {value.bit_length():,} bits"
    return reprlib.repr(value)


def does_not_fit(value: Any, type: str, index: int = 0) -> Misfit:
    return Misfit(f"{shown(value)} does not fit {type}. Correct the value, or declare a type that holds it.", index)


def converted(values: np.ndarray, dtype: np.dtype, rounds: bool = False) -> np.ndarray:
    """The same values in another dtype. With `rounds` a float may lose digits, but never overflow.

    Whole numbers count the units of a time. A Misfit has the flat index of the first value that would change:

    >>> converted(np.array([3.0, 3.5]), np.dtype("int8"))
    Traceback (most recent call last):
    recordkit.tensor.values.exact.Misfit: 3.5 does not fit int8. Correct the value, or declare a type that holds it.
    """
    if values.dtype == dtype:
        return values
    if not values.size:
        return np.empty(values.shape, dtype)
    if dtype.kind not in _CONVERTIBLE.get(values.dtype.kind, ""):
        raise does_not_fit(values.flat[0], dtype.name)
    with np.errstate(all="ignore"):
        result, changed = _converted(values, dtype, rounds)
    if changed is not None and changed.any():
        index = int(changed.argmax())
        raise does_not_fit(values.flat[index], dtype.name, index)
    return result


def _converted(values: np.ndarray, dtype: np.dtype, rounds: bool) -> tuple[np.ndarray, np.ndarray | None]:
    source = values.dtype
    if source.kind in "mM":
        return _in_other_unit(values, dtype)
    if dtype.kind in "mM":
        counts, changed = _converted(values, np.dtype(np.int64), False)
        return counts.view(dtype), changed
    result = values.astype(dtype)
    if dtype.kind in "iu":
        return result, _outside(values, dtype)
    if rounds:
        return result, np.isinf(result) & ~np.isinf(values)
    if source.kind in "iu":
        outside = _outside(result.real, source)
        return result, outside | (result.real.astype(source) != values)
    return result, (result != values) & ~np.isnan(values)


def _outside(values: np.ndarray, dtype: np.dtype) -> Any:
    """Which values are not whole numbers in an integer dtype's range; None if it is plain that all are."""
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    if values.dtype.kind == "f":
        values = values.astype(np.float64, copy=False)
        return ~((values >= float(low)) & (values < float(high + 1)) & (values == np.floor(values)))
    if np.can_cast(values.dtype, dtype) or low <= int(values.min()) <= int(values.max()) <= high:
        return None
    own = np.iinfo(values.dtype)
    return (values < values.dtype.type(max(low, own.min))) | (values > values.dtype.type(min(high, own.max)))


def _in_other_unit(times: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    try:
        np.promote_types(times.dtype, dtype)  # refuses months as days, which astype would guess at
        result = times.astype(dtype)
        return result, (result.astype(times.dtype) != times) & ~np.isnat(times)
    except (OverflowError, TypeError):
        if times.size == 1:
            return np.zeros(times.shape, dtype), np.ones(times.shape, bool)
        halves = [_in_other_unit(half, dtype) for half in np.array_split(times.reshape(-1), 2)]
        result, changed = (np.concatenate(parts).reshape(times.shape) for parts in zip(*halves, strict=True))
        return result, changed


def time_from_text(text: str, dtype: np.dtype) -> Any:
    """An ISO 8601 date or time, exactly. One with an offset becomes UTC.

    >>> str(time_from_text("2024-02-29 01:30:00.000+02:00", np.dtype("datetime64[s]")))
    '2024-02-28T23:30:00'
    """
    if text == "NaT":
        return np.array(text, dtype)[()]
    try:
        if not (match := _ISO_TIME.fullmatch(text.strip())):
            raise ValueError(text)
        date, clock, fraction, sign, hours, minutes = match.groups("")
        time: Any = np.datetime64(date + clock)
        if sign:
            time = time - np.timedelta64(int(f"{sign}1") * (60 * int(hours) + int(minutes or 0)), "m")
        # Apart, because NumPy would wrap a far year around to keep many digits of a second.
        time = converted(np.array(time), dtype)[()]
        if digits := fraction.rstrip("0"):
            units = -(-len(digits) // 3)
            part = np.array(int(digits.ljust(3 * units, "0")), f"timedelta64[{'munpfa'[units - 1]}s]")
            count = int(converted(part, np.dtype(dtype.str.replace("M", "m", 1))).view(np.int64))
            time = np.array(int(time.view(np.int64)) + count, np.int64).view(dtype)[()]
        return time
    except (ValueError, OverflowError, Misfit):
        raise Misfit(
            f"{shown(text)} is not a time that fits {dtype}. Write it like 2024-12-31T23:59:59, "
            "or declare another unit, or string."
        ) from None


def utf8(text: str) -> bytes:
    """JSON can spell half a surrogate pair, and what went in comes out."""
    return text.encode("utf-8", "surrogatepass")


def is_utf8(blob: bytes) -> bool:
    try:
        blob.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        return False
    return True


def json_text(value: Any) -> bytes:
    """A value as a json field stores it: compact, in UTF-8, with its keys in their order."""
    try:
        return utf8(_ENCODER.encode(value))
    except ValueError:  # Python does not print whole numbers of thousands of digits
        raise does_not_fit(value, "json") from None


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        return value.tolist()
    if isinstance(value, np.ndarray):
        return list(value)
    if isinstance(value, np.datetime64):
        return str(value)
    if isinstance(value, datetime.date):
        return value.isoformat()
    raise does_not_fit(value, "json")


_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_as_json)
