"""A caller's record, copied into the few Python types that the rest of this package expects."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from recordkit.errors import BadValueError
from recordkit.limits import MAX_NESTING, MAX_RECORD_BYTES
from recordkit.tensor.lod import LoDTensor
from recordkit.tensor.types import NUMBERS
from recordkit.tensor.values.exact import Misfit, shown
from recordkit.tensor.values.tree import dotted

TOO_LARGE = f"the record is beyond the limit of {MAX_RECORD_BYTES >> 20} MiB. Split it up."
TOO_DEEP = f"objects and lists are nested beyond the limit of {MAX_NESTING} levels. Flatten them, or keep them as text."

_SCALARS = {type(None), bool, int, float, complex, str, bytes}
_BASES: dict[type, Any] = {int: int.__int__, float: float.__float__, str: str.__str__, bytes: bytes}

Wants = Callable[[str], bool]
"""Whether the key with this dotted name is to be kept. Any other is null, whatever it holds."""


def wants_all(name: str) -> bool:
    return True


def plain(value: Any, name: str | None = None, depth: int = 0, wants: Wants = wants_all) -> Any:
    """A copy made of dicts, lists, built-in scalars, dates and times, and NumPy's numbers and arrays of them.

    >>> plain({"pair": (np.str_("a"), bytearray(b"b"))})
    {'pair': ['a', b'b']}
    """
    try:
        return value if type(value) in _SCALARS else _copy(value, name, depth, wants)
    except Misfit as misfit:
        raise BadValueError(name, 0, misfit.problem) from None


def _copy(value: Any, name: str | None, depth: int, wants: Wants) -> Any:
    if isinstance(value, Mapping | list | tuple | range):
        if depth >= MAX_NESTING:
            raise Misfit(TOO_DEEP)
        if isinstance(value, Mapping):
            if set(map(type, value)) <= {str} and set(map(type, value.values())) <= _SCALARS:
                return dict(value)
            named = ((_key(key), dotted(name, _key(key)), member) for key, member in value.items())
            return {key: plain(member, its, depth + 1, wants) if wants(its) else None for key, its, member in named}
        if len(value) > (MAX_RECORD_BYTES >> 3 if isinstance(value, range) else MAX_RECORD_BYTES):
            raise Misfit(TOO_LARGE)
        return (
            list(value)
            if set(map(type, value)) <= _SCALARS
            else [plain(item, name, depth + 1, wants) for item in value]
        )
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, datetime.date | datetime.timedelta):
        return value
    if not isinstance(value, np.number):
        for base, convert in _BASES.items():
            if isinstance(value, base):
                return convert(value)
    if isinstance(value, LoDTensor) and value.lod:
        return _copy(list(value), name, depth, wants)
    if hasattr(value, "__array__") or hasattr(value, "typecode"):  # the latter is an array.array
        return _array(value, name, depth, wants)
    raise Misfit(
        f"{shown(value)} is a {type(value).__name__}, which has no type here. "
        "Give numbers, text, bytes, times, arrays, or lists and dicts of those."
    )


def _key(key: Any) -> str:
    if not isinstance(key, str):
        raise Misfit(f"the key {shown(key)} is not text. Make it text, or use a list of pairs.")
    return str.__str__(key)


def _array(value: Any, name: str | None, depth: int, wants: Wants) -> Any:
    try:
        array = np.asanyarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Misfit(f"this {type(value).__name__} does not convert to a NumPy array: {error}") from None
    if array.nbytes > MAX_RECORD_BYTES:
        raise Misfit(TOO_LARGE)
    if depth + array.ndim > MAX_NESTING or array.ndim > 32:
        raise Misfit(TOO_DEEP)
    if array.dtype.names:
        return plain(list(array) if array.ndim else {key: array[key] for key in array.dtype.names}, name, depth, wants)
    if np.ma.is_masked(array):
        return plain(list(array), name, depth, wants) if array.ndim else None
    if array.dtype.kind in "OSTU":
        return plain(array.tolist(), name, depth, wants)
    if array.dtype.name not in NUMBERS and "[" not in array.dtype.name:
        if array.dtype.kind in "mM" and not array.ndim and np.isnat(array):
            return None
        raise Misfit(f"there is no type {array.dtype}. Convert it to a common one, such as float64 or datetime64[us].")
    copy = np.array(array, array.dtype.newbyteorder("="), order="C")
    return copy if copy.ndim else copy[()]


def as_time(value: datetime.date | datetime.timedelta) -> Any:
    """A date, time or duration as NumPy's. A time with a zone becomes UTC."""
    if hasattr(value, "to_numpy"):  # pandas keeps nanoseconds
        time = value.to_numpy()
        return time if "[" in time.dtype.name else np.datetime64("NaT", "us")
    if isinstance(value, datetime.timedelta):
        count = value // datetime.timedelta(microseconds=1)
        if abs(count) >= 1 << 63:
            raise Misfit(f"{value} does not fit timedelta64[us]. Give it as a numpy.timedelta64.")
        return np.timedelta64(count, "us")
    if isinstance(value, datetime.datetime):
        return np.datetime64(value.replace(tzinfo=None), "us") - as_time(value.utcoffset() or datetime.timedelta())
    return np.datetime64(value, "D")
