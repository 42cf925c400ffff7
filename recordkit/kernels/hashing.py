"""These kernels hash values. Grouped splits and trained embeddings rely on their results never changing."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from recordkit.kernels import compiled
from recordkit.kernels.order import derive_key, derive_keys

WHOLE = 1
"""The hash of a whole number is `derive_key(WHOLE, number)`."""


@compiled
def derive_blob_keys(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return for each blob the `derive_key` of its size and then of its bytes, as little-endian words (uint64)."""
    keys = []
    for start, stop in pairwise(offsets.tolist()):
        blob = data[start:stop].tobytes()
        keys.append(derive_key(len(blob), *np.frombuffer(blob + bytes(-len(blob) % 8), "<u8").tolist()))
    return np.array(keys, np.uint64)


@compiled
def blob_buckets(data: np.ndarray, offsets: np.ndarray, nulls: np.ndarray | None, buckets: int) -> np.ndarray:
    """Return for each blob its hash times `buckets`, over 2**64 (int64). Where `nulls` (uint8) is not 0, it is 0."""
    return _buckets(derive_blob_keys(data, offsets), nulls, buckets)


@compiled
def number_buckets(numbers: np.ndarray, nulls: np.ndarray | None, buckets: int) -> np.ndarray:
    """Work like `blob_buckets`, on int64 numbers."""
    return _buckets(derive_keys(WHOLE, numbers).view(np.uint64), nulls, buckets)


def _buckets(hashes: np.ndarray, nulls: np.ndarray | None, buckets: int) -> np.ndarray:
    found = (hashes.astype(object) * buckets >> 64).astype(np.int64)
    return found if nulls is None else np.where(nulls, 0, found)
