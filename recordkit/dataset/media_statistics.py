"""The sizes of a field's images, or the length of its sounds, from the files' headers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from recordkit.dataset.histogram import Lengths
from recordkit.formats.media import BrokenMediaError, MissingExtraError, media_held
from recordkit.tensor.lod import LoDTensor, nulls_of

_LONGEST = 1 << 31  # A header may state anything.


class MediaStatistics:
    def __init__(self) -> None:
        self._kind: str | None = None
        self._others, self._has_extra = 0, True
        self._formats, self._rates, self._channels = Counter[str](), Counter[str](), Counter[str]()
        self._widths, self._heights, self._hundredths = Lengths(), Lengths(), Lengths()
        self._seconds = 0.0

    def add(self, tensor: LoDTensor) -> None:
        self._kind, codes = self._kind or media_held(tensor), nulls_of(tensor)[-1]
        count = len(tensor.lod[-1]) - 1 if codes is None else int(np.count_nonzero(codes == 0))
        read = self._formats.total()
        if self._kind and self._has_extra:
            files = (tensor.data[start:stop].tobytes() for start, stop in pairwise(tensor.lod[-1].tolist()))
            try:
                (self._add_images if self._kind == "image" else self._add_sounds)(files)
            except MissingExtraError:
                self._has_extra = False
        self._others += count - (self._formats.total() - read)

    def to_json(self) -> dict[str, Any] | None:
        """Without the extra `media`, it has only the `kind`."""
        if not (self._kind and self._has_extra):
            return {"kind": self._kind} if self._kind else None
        facts = {"kind": self._kind, "formats": dict(self._formats.most_common()), "unreadable": self._others}
        if not self._formats:
            return facts
        if self._kind == "image":
            return facts | {"width": _spread(self._widths), "height": _spread(self._heights)}
        return facts | {
            "hours": self._seconds / 3600,
            "seconds": {key: value / 100 for key, value in _spread(self._hundredths).items()},
            "rates": dict(self._rates.most_common()),
            "channels": dict(self._channels.most_common()),
        }

    def _add_images(self, files: Iterable[bytes]) -> None:
        from recordkit.formats.media.images import Picture

        sizes = []
        for content in files:
            try:
                picture = Picture(content)
            except BrokenMediaError:
                continue
            sizes.append((picture.width, picture.height))
            self._formats[_format(picture.type)] += 1
        widths, heights = np.array(sizes, np.int64).reshape(-1, 2).T
        self._widths.add(widths)
        self._heights.add(heights)

    def _add_sounds(self, files: Iterable[bytes]) -> None:
        from recordkit.formats.media.sounds import Sound

        seconds = []
        for content in files:
            try:
                seconds.append((sound := Sound(content)).seconds())
            except BrokenMediaError:
                continue
            self._formats[_format(sound.type)] += 1
            self._rates[str(sound.rate)] += 1
            self._channels[str(sound.channels)] += 1
        self._seconds += sum(seconds)
        self._hundredths.add(np.minimum(np.round(np.multiply(seconds, 100)), _LONGEST).astype(np.int64))


def _format(type: str) -> str:
    name = type.partition("/")[2]
    return {"mpeg": "mp3", "x-portable-anymap": "ppm", "x-nist": "sphere"}.get(name, name)


def _spread(lengths: Lengths) -> dict[str, int]:
    return {"min": lengths.percentile(0), "p50": lengths.percentile(50), "max": lengths.percentile(100)}
