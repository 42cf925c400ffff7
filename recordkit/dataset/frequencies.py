"""How many distinct values a field has, which are commonest, and whether they are stored sorted."""

from __future__ import annotations

from typing import Any

import numpy as np

from recordkit.dataset.display import shortened
from recordkit.tensor.hashing import value_hashes
from recordkit.tensor.lod import LoDTensor, assemble, nulls_of
from recordkit.tensor.types import FieldType

_COMMONEST, _CHARACTERS = 10, 200


def is_countable(type: FieldType) -> bool:
    """Pixels and lists of floats are measurements, of which nobody asks how many differ."""
    kinds = "biu" if type.levels else "biuf"
    return type.is_blob or (type.is_number and not type.shape and type.dtype.kind in kinds)


class Frequencies:
    """Counts by hash, which are exact for up to `capacity` distinct values.

    Beyond that, the counts are lower bounds (Misra and Gries), and the smallest hashes tell how many values there are.
    """

    def __init__(self, type: FieldType, capacity: int) -> None:
        self._type, self._capacity = type, capacity
        self._hashes, self._counts = np.empty(0, np.uint64), np.empty(0, np.int64)
        self._smallest: np.ndarray | None = None
        self._commonest: dict[int, Any] = {}
        self._total = self._changes = 0
        self._last = self._hashes

    def add(self, tensor: LoDTensor) -> None:
        codes = nulls_of(tensor)[-1]
        if self._type.is_blob:
            places = np.arange(len(tensor.lod[-1]) - 1) if codes is None else np.flatnonzero(codes == 0)
            in_order = each = value_hashes(tensor)[places]
            hashes, counts = np.unique(in_order, return_counts=True)
            values = assemble(tensor.data, tensor.lod[-1:], self._type.with_levels(0))
        else:
            in_order = tensor.data if codes is None else tensor.data[codes == 0]
            in_order = in_order[np.isfinite(in_order)] if in_order.dtype.kind == "f" else in_order
            distinct, counts = np.unique(in_order, return_counts=True)
            each = value_hashes(values := assemble(distinct, []))
            places, order = np.arange(len(each)), each.argsort()
            hashes, counts = each[order], counts[order]
        if not len(in_order):
            return
        self._total += len(in_order)
        if not self._type.levels:
            self._changes += int(np.count_nonzero(in_order[1:] != in_order[:-1]) + np.sum(self._last != in_order[:1]))
            self._last = in_order[-1:].copy()
        self._merge(hashes, counts)
        if self._type.element != "bytes":
            # A value rises among the commonest only in a batch that has it, so this is the time to keep it.
            known = self._commonest
            self._commonest = {
                key: known[key] if key in known else _value(values, places[(each == np.uint64(key)).argmax()])
                for key in self._top()
            }

    def to_json(self) -> dict[str, Any]:
        counts = self._counts[self._hashes.searchsorted(np.array(list(self._commonest), np.uint64))].tolist()
        commonest = sorted(zip(self._commonest.values(), counts, strict=True), key=lambda pair: (-pair[1], pair[0]))
        distinct = len(self._hashes)
        if self._smallest is not None:
            distinct = round((len(self._smallest) - 1) * 2**64 / int(self._smallest[-1]))
            distinct = min(max(distinct, self._capacity + 1), self._total)
        return {
            "distinct": distinct,
            "commonest": [{"value": value, "count": count} for value, count in commonest],
            "is_estimate": self._smallest is not None,
            "is_sorted": self._is_sorted(),
        }

    def _merge(self, hashes: np.ndarray, counts: np.ndarray) -> None:
        places = self._hashes.searchsorted(hashes)
        is_new = self._hashes.take(places, mode="clip") != hashes if len(self._hashes) else np.ones(len(hashes), bool)
        self._counts[places[~is_new]] += counts[~is_new]
        self._hashes = np.insert(self._hashes, places[is_new], hashes[is_new])
        self._counts = np.insert(self._counts, places[is_new], counts[is_new])
        if self._smallest is not None:
            if len(smaller := hashes[: hashes.searchsorted(self._smallest[-1])]):
                merged = np.sort(np.concatenate([self._smallest, smaller]))
                self._smallest = merged[np.append(True, merged[1:] != merged[:-1])][: len(self._smallest)]
        elif len(self._hashes) > self._capacity:
            self._smallest = self._hashes[: self._capacity].copy()
        if len(self._hashes) > self._capacity:
            self._counts -= np.sort(self._counts)[-self._capacity - 1]
            self._hashes, self._counts = self._hashes[self._counts > 0], self._counts[self._counts > 0]

    def _top(self) -> list[int]:
        """Return the hashes with the highest counts. Ties go to the lowest, so that none comes or goes by chance."""
        if len(self._counts) <= _COMMONEST:
            return self._hashes.tolist()
        least = np.sort(self._counts)[-_COMMONEST]
        above = self._hashes[self._counts > least].tolist()
        return above + self._hashes[self._counts == least][: _COMMONEST - len(above)].tolist()

    def _is_sorted(self) -> bool:
        """Tell whether equal values lie together, as they also do in shards that were sorted one by one."""
        distinct = len(self._counts)
        if self._type.levels or self._smallest is not None or not 2 <= distinct <= self._total / 2:
            return False
        by_chance = self._total * (1 - float(np.square(self._counts / self._total).sum()))
        return 4 * self._changes <= by_chance or (self._changes == distinct - 1 and 1.5 * self._changes <= by_chance)


def _value(values: LoDTensor, index: int) -> Any:
    if not values.lod:
        return values.data[index].item()
    start, stop = values.offsets[index : index + 2]
    return shortened(values.data[start:stop][: 4 * _CHARACTERS + 4].tobytes().decode(errors="replace"), _CHARACTERS)
