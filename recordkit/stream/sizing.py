"""How many windows each view is cut into. A shuffled order follows from that, so each version's rule stays."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import numpy as np

from recordkit.errors import RecordKitWarning
from recordkit.views.base import View

DEFAULT_WINDOW = 32 << 20

_LARGEST_WINDOW = 256 << 20
_SMALL_MIX = 8
_MANY_RECORDS = 16
_MOST_MIX_BYTES = 768 << 20
_MIX_WINDOW = 256 << 20  # The views of a large mix share this, and it is in memory two to four times over.


def window_counts(views: Sequence[View], weights: Sequence[int], window: int, version: int) -> list[int]:
    """Return each view's number of windows.

    Version 1 goes by the sizes in the index. Version 2 departs from that only where it would take too much memory.
    """
    counts = [_count(view, view.indexed_sizes, window) for view in views]
    if version == 1:
        return counts
    for number, view in enumerate(views):
        if _total(view, view.sizes) > max(_LARGEST_WINDOW * counts[number], 2 * _total(view, view.indexed_sizes)):
            counts[number] = _count(view, view.sizes, window)
    if len(views) <= _SMALL_MIX or window > DEFAULT_WINDOW or sum(map(_memory, views, counts)) <= _MOST_MIX_BYTES:
        return counts
    shares = [max(_MIX_WINDOW * weight // sum(weights), 1) for weight in weights]
    return [
        max(count, _count(view, view.sizes, share)) for view, count, share in zip(views, counts, shares, strict=True)
    ]


def fits_one_window(view: View, views: int) -> bool:
    """Return whether a global shuffle may hold all of one of its views, which may take what two usual windows would."""
    return _total(view, view.sizes) * views <= 2 * DEFAULT_WINDOW


def warn_of_unpaged(views: Sequence[View]) -> None:
    """Say so if a global shuffle will have to read a whole chunk for each of many short records."""
    for view in views:
        for file in () if fits_one_window(view, len(views)) else view.files:
            if not file.has_pages and file.records.sum() > _MANY_RECORDS * len(file.records):
                warnings.warn(
                    f"{file.file.name} has no pages, so with window=None each record costs the reading of about "
                    f"{int(file.records.mean()):,}. Convert it first: recordkit convert {file.file.name} -o OUTPUT.rio",
                    RecordKitWarning,
                    stacklevel=3,
                )
                return


def _total(view: View, sizes: np.ndarray) -> int:
    return int(sizes[view.counts > 0].sum())


def _count(view: View, sizes: np.ndarray, window: int) -> int:
    return max(1, min(_total(view, sizes) // window, int(np.count_nonzero(view.counts))))


def _memory(view: View, windows: int) -> int:
    """Return the bytes of the window that is being read, of its references, and of the next window."""
    return (_total(view, view.sizes) * min(windows, 2) + 8 * len(view)) // windows
