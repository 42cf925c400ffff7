"""The columns of one field as Python values."""

from __future__ import annotations

import json
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from recordkit.errors import RecordKitError
from recordkit.tensor.types import FieldType


def leaf_values(
    data: np.ndarray,
    lod: Sequence[np.ndarray],
    type: FieldType,
    nulls: Sequence[np.ndarray | None],
    arrays: bool = False,
) -> list[Any]:
    """One value per entry of the outermost level. With `arrays`, sequences of numbers stay NumPy arrays."""
    levels, codes = len(nulls) - 1, nulls[-1]
    values: Any
    if type.is_blob:
        values = _blobs(data.tobytes(), lod[-1], type.element)
    elif type.is_placeholder:
        values = [{} if type.element == "object" else None for _ in range(len(data))]
    elif arrays and levels and (codes is None or not codes.any()):
        values, codes = data, None
    else:
        values = list(data) if arrays and type.shape else _numbers(data)
    values = with_nulls(values, codes)
    for level in reversed(range(levels)):
        values = with_nulls(group(values, lod[level]), nulls[level])
    return values


def group(values: Any, offsets: np.ndarray) -> list[Any]:
    return [values[start:stop] for start, stop in pairwise(offsets.tolist())]


def with_nulls(values: list[Any], null: np.ndarray | None) -> list[Any]:
    """Put None wherever `null` is not zero."""
    if null is not None:
        for index in np.flatnonzero(null).tolist():
            values[index] = None
    return values


def _numbers(data: np.ndarray) -> list[Any]:
    if data.dtype.kind not in "mM":
        return data.tolist()
    if data.ndim > 1:
        return [_numbers(row) for row in data]
    # NumPy gives a bare int for a time that Python's own types cannot hold, such as one in nanoseconds.
    return [time if isinstance(plain, int) else plain for time, plain in zip(data, data.tolist(), strict=True)]


def _blobs(data: bytes, offsets: np.ndarray, element: str) -> list[Any]:
    blobs = group(data, offsets)
    if element == "bytes":
        return blobs
    try:
        # JSON can spell half a surrogate pair, and what went in comes out.
        texts = [blob.decode("utf-8", "surrogatepass") for blob in blobs]
        return texts if element == "string" else [json.loads(text) if text else None for text in texts]
    except (ValueError, RecursionError) as error:
        raise RecordKitError(f"A {element} field holds something else ({error}). Declare it as bytes.") from None
