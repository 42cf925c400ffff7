"""Hashes of values. A grouped split follows from them, so they never change."""

from __future__ import annotations

import numpy as np

from recordkit.kernels.hashing import WHOLE, derive_blob_keys
from recordkit.kernels.order import derive_keys
from recordkit.tensor.lod import LoDTensor, nulls_of

_FRACTIONAL, _TIME, _DURATION, _HUGE = range(WHOLE + 1, WHOLE + 5)


def value_hashes(tensor: LoDTensor) -> np.ndarray:
    """Return a uint64 for each innermost value, which is 0 for a null.

    Equal values have equal hashes in any type that holds them, since a field may widen as records are added:

    >>> value_hashes(LoDTensor(np.int8([7]))) == value_hashes(LoDTensor([7.0]))
    array([ True])
    """
    data = tensor.data
    if tensor.type.is_blob:
        hashes = derive_blob_keys(np.ascontiguousarray(data), tensor.lod[-1])
    elif data.dtype.kind in "mM":
        hashes = np.where(
            np.isnat(data), 0, derive_keys(_TIME if data.dtype.kind == "M" else _DURATION, _nanoseconds(data))
        )
    elif data.dtype.kind == "f":
        data = np.where(np.isnan(data), np.nan, data.astype(np.float64))  # There are many patterns of bits for NaN.
        is_whole = (data == np.floor(data)) & (np.abs(data) < 2**63)
        whole = derive_keys(WHOLE, np.where(is_whole, data, 0).astype(np.int64))
        hashes = np.where(is_whole, whole, derive_keys(_FRACTIONAL, data.view(np.int64)))
    elif data.dtype == np.uint64:
        hashes = np.where(data.view(np.int64) < 0, derive_keys(_HUGE, data), derive_keys(WHOLE, data))
    else:
        hashes = derive_keys(WHOLE, data)
    if (codes := nulls_of(tensor)[-1]) is not None:
        hashes[codes > 0] = 0
    return hashes.view(np.uint64)


def _nanoseconds(times: np.ndarray) -> np.ndarray:
    """Count in one unit. A count that overflows does so alike from every unit, which is all that a hash needs."""
    if np.datetime_data(times.dtype)[0] in "YM":
        times = times.astype(f"{times.dtype.kind}8[D]")
    tick = np.ones(1, times.dtype.str.replace("M8", "m8")).astype("m8[ns]").astype(np.int64)
    return times.view(np.int64) * np.maximum(tick, 1)
