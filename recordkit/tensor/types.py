"""Field types, such as `int32[*]`, and their spelling."""

from __future__ import annotations

import functools
import math
import re
from typing import Any

import numpy as np

from recordkit.errors import UsageError, suggest
from recordkit.limits import MAX_NESTING, MAX_RECORD_BYTES

BLOBS = ("string", "bytes", "json")
# What a field is while it has shown nothing but nulls, or nothing but objects with no keys.
PLACEHOLDERS = ("null", "object")
NUMBERS = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)
_ALIASES = {"int": "int64", "float": "float64", "double": "float64", "str": "string"}
_SPELLING = re.compile(r"\s*((?:datetime|timedelta)64\[\d*[a-zA-Z]+\]|\w+)\s*(?:\[([^\[\]]*)\])?\s*")


class FieldType(str):
    """What one record holds in a field. It is its own spelling, so it compares equal to that text.

    >>> frames = FieldType("float32[*, 80]")
    >>> frames == "float32[*,80]", frames.element, frames.levels, frames.shape
    (True, 'float32', 1, (80,))
    """

    element: str
    """A NumPy dtype's name, or one of `BLOBS` or `PLACEHOLDERS`."""
    levels: int
    """The number of `*`."""
    shape: tuple[int, ...]
    """The fixed dimensions after the last `*`."""
    dtype: np.dtype
    """That of a tensor's data: uint8 for blobs, and bool, all false, for placeholders."""
    is_blob: bool
    is_placeholder: bool
    depth: int
    """The number of LoD levels in a tensor: a blob's bytes take one more than `levels`."""
    row_bytes: int
    """The size of one row of a tensor's data."""

    def __new__(cls, spelling: Any) -> FieldType:
        if isinstance(spelling, FieldType):
            return spelling
        if isinstance(spelling, np.dtype) or (isinstance(spelling, type) and issubclass(spelling, np.generic)):
            spelling = np.dtype(spelling).name
        elif isinstance(spelling, type):
            spelling = spelling.__name__
        return _parse(str(spelling))

    @staticmethod
    @functools.lru_cache(maxsize=4096)
    def of(element: str, levels: int = 0, shape: tuple[int, ...] = ()) -> FieldType:
        """The type with these parts."""
        dimensions = ["*"] * levels + [str(size) for size in shape]
        self = str.__new__(FieldType, f"{element}[{','.join(dimensions)}]" if dimensions else element)
        self.element, self.levels, self.shape = element, levels, shape
        self.is_blob, self.is_placeholder = element in BLOBS, element in PLACEHOLDERS
        if not (self.is_blob or self.is_placeholder):
            self.dtype = _number_dtype(element)
        elif shape:
            raise UsageError(f"The type {self} gives {element} a fixed shape. Use {element}[*] for a list of them.")
        else:
            self.dtype = np.dtype(np.uint8 if self.is_blob else np.bool_)
        self.depth = levels + self.is_blob
        self.row_bytes = self.dtype.itemsize * math.prod(shape)
        return self

    @property
    def is_number(self) -> bool:
        """Whether the data holds the values themselves: bools, numbers or times."""
        return not (self.is_blob or self.is_placeholder)

    def with_levels(self, levels: int) -> FieldType:
        return FieldType.of(self.element, levels, self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return FieldType.of, (self.element, self.levels, self.shape)


@functools.lru_cache(maxsize=4096)
def _parse(spelling: str) -> FieldType:
    match = _SPELLING.fullmatch(spelling)
    dimensions = [part.strip() for part in match[2].split(",")] if match and match[2] is not None else []
    if not match or not all(re.fullmatch(r"\*|[0-9]{1,18}", part) for part in dimensions):
        raise UsageError(f"{spelling!r} is not a type. Write it like int64, uint8[28,28], int32[*] or string.")
    levels = dimensions.count("*")
    if "*" in dimensions[levels:]:
        raise UsageError(f"In the type {spelling!r} a fixed size comes before a *. Make that size a * too.")
    if len(dimensions) > MAX_NESTING or len(dimensions) - levels > 31:  # NumPy 1 has 32 dimensions, one for rows
        raise UsageError(f"The type {spelling!r} has too many dimensions: at most {MAX_NESTING}, and 31 fixed ones.")
    parsed = FieldType.of(_ALIASES.get(match[1], match[1]), levels, tuple(map(int, dimensions[levels:])))
    if parsed.dtype.itemsize * math.prod(size or 1 for size in parsed.shape) > MAX_RECORD_BYTES:
        raise UsageError(f"One {parsed} is beyond the limit of {MAX_RECORD_BYTES >> 20} MiB for a record. Split it up.")
    return parsed


def _number_dtype(element: str) -> np.dtype:
    if element in NUMBERS:
        return np.dtype(element)
    if not element.startswith(("datetime64", "timedelta64")):
        raise UsageError(f"There is no type {element!r}. {suggest(element, (*NUMBERS, *BLOBS, 'datetime64[us]'))}")
    if not re.fullmatch(r"\w+64\[(?:[1-9]\d{0,5})?(?:[YMWDhm]|[munpfa]?s)\]", element):
        raise UsageError(f"The type {element!r} needs a unit of time, as in datetime64[us] or timedelta64[s].")
    return np.dtype(element)
