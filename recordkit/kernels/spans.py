"""Many byte strings held as ranges of one buffer, and copying them into a new one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from recordkit.kernels import compiled


class Spans:
    """The byte strings `data[starts[i]:stops[i]]`, which may overlap or leave gaps.

    >>> words = Spans.between(np.frombuffer(b"onetwo", np.uint8), np.array([0, 3, 3, 6]))
    >>> words.tolist(), words[1:].tolist()
    ([b'one', b'', b'two'], [b'', b'two'])
    """

    __slots__ = ("data", "starts", "stops")

    def __init__(self, data: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> None:
        self.data, self.starts, self.stops = data, starts, stops

    @staticmethod
    def between(data: np.ndarray, offsets: np.ndarray) -> Spans:
        return Spans(data, offsets[:-1], offsets[1:])

    @staticmethod
    def of_rows(array: np.ndarray, offsets: np.ndarray | None = None) -> Spans:
        """The bytes of each row of an array, or of the rows between each two offsets."""
        offsets = np.arange(len(array) + 1) if offsets is None else offsets
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        return Spans.between(data, offsets * (len(data) // max(len(array), 1)))

    @staticmethod
    def repeated(text: bytes, count: int) -> Spans:
        starts, stops = (np.broadcast_to(np.int64(at), count) for at in (0, len(text)))
        return Spans(np.frombuffer(text, np.uint8), starts, stops)

    @property
    def sizes(self) -> np.ndarray:
        return self.stops - self.starts

    @property
    def offsets(self) -> np.ndarray:
        """Of strings that lie end to end, as the kernels' results do."""
        return np.concatenate([self.starts[:1] if len(self) else [0], self.stops])

    def grouped(self, offsets: np.ndarray) -> Spans:
        """Strings that lie end to end, joined into one for each two offsets."""
        return Spans.between(self.data, self.offsets[offsets])

    def only(self, wanted: np.ndarray) -> Spans:
        """The same, but empty where they are not wanted."""
        return Spans(self.data, self.starts, np.where(wanted, self.stops, self.starts))

    def tolist(self) -> list[bytes]:
        return [self.data[start:stop].tobytes() for start, stop in zip(self.starts, self.stops, strict=True)]

    def __getitem__(self, index: Any) -> Spans:
        return Spans(self.data, self.starts[index], self.stops[index])

    def __len__(self) -> int:
        return len(self.starts)


def joined(*parts: Spans | bytes) -> Spans:
    """For each `i`, string `i` of every part, joined. Plain bytes are the same for all. The results lie end to end.

    >>> joined(b"<", Spans.of_rows(np.array([65, 66], np.uint8)), b">").tolist()
    [b'<A>', b'<B>']
    """
    count = next(len(part) for part in parts if isinstance(part, Spans))
    return interleave([part if isinstance(part, Spans) else Spans.repeated(part, count) for part in parts])


@compiled
def interleave(parts: Sequence[Spans]) -> Spans:
    """`joined`, for one or more parts of one length."""
    strings = [b"".join(pieces) for pieces in zip(*(part.tolist() for part in parts), strict=True)]
    offsets = np.cumsum([0, *map(len, strings)], dtype=np.int64)
    return Spans.between(np.frombuffer(bytearray().join(strings), np.uint8), offsets)
