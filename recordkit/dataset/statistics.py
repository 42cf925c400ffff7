"""Each field's statistics, as JSON, from one pass over a dataset."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from recordkit.dataset.frequencies import Frequencies, is_countable
from recordkit.dataset.histogram import Histogram, Lengths
from recordkit.dataset.media_statistics import MediaStatistics
from recordkit.dataset.metadata import class_names_of
from recordkit.dataset.overview import overview
from recordkit.tensor.lod import LoDTensor, nulls_of
from recordkit.tensor.types import FieldType
from recordkit.views.base import View
from recordkit.views.reading import batches_in_order

PERCENTILES = (50, 90, 99)
_MOST_COUNTED, _MOST_COUNTED_EACH = 1 << 22, 1 << 16  # distinct values, in all fields and in one
_STEP = 1 << 18  # values at a time, so that the temporaries stay in the cache


def statistics(
    view: View, metadata: Mapping[str, Any], batch_size: int, progress: Callable[[int, int], None]
) -> dict[str, dict[str, Any]]:
    """By field. `batch_size` is that of the padded batches, and `progress` takes the records done and their total."""
    capacity = min(max(_MOST_COUNTED // max(len(view.schema), 1), 256), _MOST_COUNTED_EACH)
    fields = {
        name: _FieldStatistics(type, class_names_of(metadata, name), capacity) for name, type in view.schema.items()
    }
    done, total = 0, len(view)
    for batch in batches_in_order(view):
        for name, tensor in batch.items():
            fields[name].add(tensor)
        done += len(batch)
        progress(done, total)
    sizes = overview(view)["field_bytes"] or {}
    return {name: {"bytes": sizes.get(name), **field.to_json(batch_size)} for name, field in fields.items()}


class _FieldStatistics:
    def __init__(self, type: FieldType, class_names: list[Any] | None, capacity: int) -> None:
        self._frequencies = Frequencies(type, capacity) if is_countable(type) else None
        self._media = MediaStatistics() if type.element == "bytes" else None
        self._class_names = (class_names or []) if type.is_number and type.dtype.kind in "biuf" else []
        self._class_counts = np.zeros(len(self._class_names), np.int64)
        self._type, self._lengths, self._values = type, Lengths(), Histogram()
        self._nulls = self._null_items = self._not_finite = self._count = 0
        self._mean = 0.0

    def add(self, tensor: LoDTensor) -> None:
        records, *items = nulls = nulls_of(tensor)
        self._nulls += 0 if records is None else int(np.count_nonzero(records))
        self._null_items += sum(int(np.count_nonzero(codes)) for codes in items if codes is not None)
        if self._frequencies:
            self._frequencies.add(tensor)
        if self._media:
            self._media.add(tensor)
        if tensor.lod:
            self._lengths.add(tensor.lengths if records is None else tensor.lengths[records == 0])
        if self._type.is_number and tensor.dtype.kind != "c":
            values = (tensor.data if nulls[-1] is None else tensor.data[nulls[-1] == 0]).reshape(-1)
            for start in range(0, len(values), _STEP):
                self._add_values(values[start : start + _STEP])

    def _add_values(self, values: np.ndarray) -> None:
        kind, count = values.dtype.kind, len(values)
        if kind in "fmM":
            values = values[np.isfinite(values)].astype(np.float64 if kind == "f" else np.int64)
        self._not_finite += count - len(values)
        if self._class_names:
            named = values[(values >= 0) & (values < len(self._class_names))].astype(np.float64)
            self._class_counts += np.bincount(named[named % 1 == 0].astype(np.int64), minlength=len(self._class_names))
        if len(values):
            self._values.add(values.view(np.uint8) if kind == "b" else values)
            self._count += len(values)
            # Divided first, as the sum of large floats may overflow.
            added = (values / self._count).sum() if kind == "f" else values.sum(dtype=np.float64) / self._count
            self._mean = self._mean * (1 - len(values) / self._count) + float(added)

    def to_json(self, batch_size: int) -> dict[str, Any]:
        return {
            "nulls": self._nulls,
            "null_items": self._null_items,
            "not_finite": self._not_finite,
            "values": self._values_json() if self._count else None,
            "lengths": self._lengths_json(batch_size) if len(self._lengths) else None,
            "frequencies": self._frequencies.to_json() if self._frequencies else None,
            "classes": self._classes_json() if self._class_names else None,
            "media": self._media.to_json() if self._media else None,
        }

    def _classes_json(self) -> dict[str, Any]:
        counts = zip(self._class_names, self._class_counts.tolist(), strict=True)
        return {
            "counts": [{"name": str(name), "count": count} for name, count in counts],
            "unnamed": self._count - int(self._class_counts.sum()),
        }

    def _values_json(self) -> dict[str, Any]:
        low, high, histogram = self._values.low, self._values.high, self._values.to_json()
        mean = min(max(self._mean, low), high) if math.isfinite(self._mean) else None
        if self._type.dtype.kind in "mM":
            edges = [low, *histogram["edges"][1:-1], high]  # the outer two may lie beyond the range of time
            histogram["edges"] = [str(time) for time in np.array(edges, np.int64).view(self._type.dtype)]
            low, high, mean = histogram["edges"][0], histogram["edges"][-1], None
        return {"count": self._count, "min": low, "max": high, "mean": mean, "histogram": histogram}

    def _lengths_json(self, batch_size: int) -> dict[str, Any]:
        histogram = self._lengths.histogram()
        return {
            "unit": "items" if self._type.levels else "bytes",
            "min": histogram.low,
            **{f"p{percent}": self._lengths.percentile(percent) for percent in PERCENTILES},
            "max": histogram.high,
            "mean": self._lengths.mean,
            "histogram": histogram.to_json(),
            "batch_size": batch_size,
            "padding_share": None if self._media else self._lengths.padding_share(batch_size),
        }
