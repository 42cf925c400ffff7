"""The arithmetic of `fill_null` and `hashed`. They run for every column of every batch, so each step is counted."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from recordkit.arguments import whole_number
from recordkit.errors import UsageError
from recordkit.tensor.offsets import offsets_from_lengths

_MOST_BUCKETS = (1 << 63) - 1


def fitting(value: Any, dtype: np.dtype, argument: str) -> np.ndarray:
    """Return a user's value in that dtype. Floats round, and anything else must be kept exactly."""
    try:
        with np.errstate(invalid="ignore"):
            fill = np.asarray(value).astype(dtype)
        if dtype.kind not in "biu" or fill.tolist() == value:
            return fill
    except (ValueError, TypeError, OverflowError):
        pass
    raise UsageError(f"{argument}={value!r:.80} does not fit {dtype}. Choose a value that does.")


def filler(value: Any, dtype: np.dtype) -> np.ndarray | None:
    """Return the number to put in place of nulls, or None if it is the zero that they hold already."""
    if value is None or (isinstance(value, str | bytes) and dtype.kind not in "mM"):
        raise UsageError(f"Nulls among {dtype} cannot be filled with {value!r:.80}. Give a number.")
    return (_cached_filler if isinstance(value, int | float) else _filler)(value, dtype)


def _filler(value: Any, dtype: np.dtype) -> np.ndarray | None:
    fill = fitting(value, dtype, "value")
    return fill if any(fill.tobytes()) else None


_cached_filler = functools.lru_cache(maxsize=256, typed=True)(_filler)


def with_numbers_filled(data: np.ndarray, codes: np.ndarray, fill: np.ndarray) -> np.ndarray:
    if fill.ndim and fill.shape != data.shape[1:]:
        raise UsageError(f"A value of shape {fill.shape} cannot fill one of shape {data.shape[1:]}. Give one number.")
    return np.where(codes if data.ndim == 1 else codes.reshape(-1, *[1] * (data.ndim - 1)), fill, data)


def with_blobs_filled(
    data: np.ndarray, lod: Sequence[np.ndarray], codes: np.ndarray | None, value: Any, element: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the data and the offsets of blobs, with `value` in each that is null."""
    if element == "json" and value is not None:
        value = json.dumps(value, ensure_ascii=False)
    elif not isinstance(value, {"string": str, "bytes": bytes}.get(element, ())):
        raise UsageError(f"Nulls among {element} cannot be filled with {value!r:.80}. Give a value of that type.")
    (offsets,), fill = lod, np.frombuffer(value.encode() if isinstance(value, str) else value, np.uint8)
    if codes is None or not len(fill):
        return data, offsets
    places = offsets[:-1][codes > 0]
    filled = np.insert(data, np.repeat(places, len(fill)), np.tile(fill, len(places)))
    return filled, offsets + len(fill) * offsets_from_lengths(codes > 0)


def buckets_of_blobs(data: np.ndarray, offsets: np.ndarray, codes: np.ndarray | None, buckets: int) -> np.ndarray:
    return _kernels().blob_buckets(data, offsets, codes, _checked(buckets))


def buckets_of_numbers(data: np.ndarray, codes: np.ndarray | None, buckets: int) -> np.ndarray:
    numbers = np.ascontiguousarray(data, np.int64)
    if data.ndim == 1:
        return _kernels().number_buckets(numbers, codes, _checked(buckets))
    each = None if codes is None else np.repeat(codes, numbers[:1].size)
    return _kernels().number_buckets(numbers.reshape(-1), each, _checked(buckets)).reshape(data.shape)


def _checked(buckets: int) -> int:
    if type(buckets) is not int or buckets < 1:
        buckets = whole_number("buckets", buckets, least=1)
    if buckets > _MOST_BUCKETS:
        raise UsageError(f"buckets must fit in int64, which {buckets} does not.")
    return buckets


@functools.cache
def _kernels() -> ModuleType:
    """They load when first needed, so that `import recordkit` stays quick."""
    from recordkit.kernels import hashing

    return hashing
