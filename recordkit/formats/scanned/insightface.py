"""InsightFace's use of MXNet's keys: key 0 gives the range of the identities, and each of those one of pictures."""

from __future__ import annotations

import re
import warnings

import numpy as np

from recordkit.errors import RecordKitWarning
from recordkit.formats.containers.base import Run
from recordkit.formats.containers.framed import MAGIC
from recordkit.formats.payloads.images import (
    EXACT_LABELS,
    RANGE_BYTES,
    are_key_ranges,
    are_ranges,
    classes_of,
    headers_of,
    ranges_of,
)
from recordkit.formats.scanned.mxnet_index import index_of
from recordkit.formats.scanned.walk import Walk
from recordkit.kernels.spans import Spans
from recordkit.storage.files import InputFile

_RANGE_HEADER = MAGIC + RANGE_BYTES.to_bytes(4, "little")
_RANGE_FRAME_BYTES = len(_RANGE_HEADER) + RANGE_BYTES
_MOST_IDENTITIES = 4 << 20
_MOST_NAMED = 3


def is_insightface(file: InputFile) -> bool:
    """Whether key 0 is a range of keys. It is found by the index, or else as id 0, first or among the last records."""
    index = index_of(file)
    if index is not None and index.size <= 8 * file.size + (1 << 20):
        line = re.search(rb"\n(?:\xef\xbb\xbf)?0[ \t]+(\d{1,18})", b"\n" + index.read(0, index.size))
        if line and are_key_ranges(_ranges_at(file, int(line[1]), 1)).any():
            return True
    tail = _ranges_at(file, file.size - _RANGE_FRAME_BYTES, 1)
    if len(tail):
        most = min(file.size // _RANGE_FRAME_BYTES, _MOST_IDENTITIES)
        tail = _ranges_at(file, file.size - most * _RANGE_FRAME_BYTES, most)
    has_pictures = len(tail) * _RANGE_FRAME_BYTES < file.size
    places = (_ranges_at(file, 0, 1), tail)
    return has_pictures and any((are_key_ranges(each) & (headers_of(each)["id"] == 0)).any() for each in places)


def _ranges_at(file: InputFile, offset: int, count: int) -> Spans:
    """Of `count` frames of a bookkeeping record's size from `offset` on, those at the end that really are such."""
    count *= 0 <= offset <= file.size - count * _RANGE_FRAME_BYTES
    data = np.frombuffer(file.read(offset, count * _RANGE_FRAME_BYTES) if count else b"", np.uint8)
    starts = np.arange(count) * _RANGE_FRAME_BYTES + len(_RANGE_HEADER)
    records = Spans(data, starts, starts + RANGE_BYTES)
    is_framed = data.view(np.uint64)[:: _RANGE_FRAME_BYTES // 8] == int.from_bytes(_RANGE_HEADER, "little")
    others = np.flatnonzero(~(is_framed & are_ranges(records)))
    return records[others[-1] + 1 :] if len(others) else records


class Identities:
    """The identities' ranges of keys and the pictures' labels, which should tell the same story."""

    def __init__(self) -> None:
        self._parts: list[tuple[np.ndarray, ...]] = []
        self._are_faces = True

    def noting(self, walk: Walk) -> Walk:
        """Pass a walk on, and take note of its records."""
        for offset, found in walk:
            if isinstance(found, Run) and self._are_faces:
                try:
                    records, is_range = found.records, are_ranges(found.records)
                    ids = headers_of(records)["id"].astype(np.int64)
                    self._parts.append((ids, is_range, classes_of(records[~is_range]), ranges_of(records[is_range])))
                except ValueError:
                    self._are_faces = False
            yield offset, found

    def check(self, name: str, listed_keys: np.ndarray | None) -> None:
        """Warn of ranges that are not just one run of a label. Without an index, the ids are the keys."""
        if not (self._parts and self._are_faces):
            return
        ids, is_range, labels, ranges = map(np.concatenate, zip(*self._parts, strict=True))
        keys = ids if listed_keys is None else listed_keys
        if len(np.unique(keys)) < len(keys):
            return
        is_identity = (keys[is_range] != 0) & (ranges[:, 0] != ranges[:, 1])
        identities, ranges = keys[is_range][is_identity], ranges[is_identity].astype(np.float64)
        order = keys[~is_range].argsort()
        pictures, labels = keys[~is_range][order], labels[order]
        runs = np.flatnonzero(np.concatenate([[True], labels[1:] != labels[:-1], [True]]))
        starts, stops = np.searchsorted(pictures, ranges).T
        run = np.minimum(np.searchsorted(runs, starts), len(runs) - 2)
        wrong = np.flatnonzero((runs[run] != starts) | (runs[run + 1] != stops))
        if not len(wrong):
            return

        def described(number: int) -> str:
            (first, end), start, stop = ranges[number], starts[number], stops[number]
            claim = f"key {identities[number]} gives [{first:.0f}, {end:.0f})"
            if start >= stop:
                return f"{claim}, which holds no picture"
            after = np.searchsorted(runs, stop - 1, "right")
            low, high = pictures[runs[after - 1]], pictures[runs[after] - 1] + 1
            return f"{claim}, but label {labels[stop - 1]:.0f} has the keys [{low}, {high})"

        cause = " They are stored as float32, which rounds keys over 2**24." * bool(ranges[wrong].max() >= EXACT_LABELS)
        warnings.warn(
            f"{name}: the identity ranges disagree with the pictures' labels, in {len(wrong):,} of {len(ranges):,}: "
            f"{'; '.join(map(described, wrong[:_MOST_NAMED]))}.{cause} recordkit goes by the labels, but a loader "
            "that samples by these ranges mixes people up.",
            RecordKitWarning,
            stacklevel=2,
        )
