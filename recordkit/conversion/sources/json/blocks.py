"""Blocks of JSON text that hold whole records, and say where each came from."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from recordkit.kernels.json_spans import line_spans
from recordkit.kernels.spans import Spans, joined
from recordkit.threads import computed_once

DATA = "data"
"""A record that is not an object becomes the one field of this name."""


class JsonBlock:
    """Text that holds whole records, one to a line unless their `spans` are given."""

    def __init__(self, name: str, text: bytes, line: int, spans: np.ndarray | None = None, before: int = 0) -> None:
        self.text, self.is_by_line = text, spans is None
        self.is_listed = False
        """The records are items of a list or a table, so that a lone one is not a whole document."""
        self._name, self._first_line, self._spans, self._before = name, line, spans, before

    @property
    def spans(self) -> np.ndarray:
        if self._spans is None:
            self._spans = line_spans(self.text)
        return self._spans

    def texts(self, column: int = 0) -> Spans:
        """Return the texts that start at this column of the spans. An object's members have their values at 2."""
        return Spans(np.frombuffer(self.text, np.uint8), self.spans[:, column], self.spans[:, column + 1])

    def record(self, index: int) -> bytes:
        return self.text[self.spans[index, 0] : self.spans[index, 1]]

    def as_object(self, parsed: Any) -> Any:
        """Return what the kernel sees of a record, given what `record` parses to."""
        return parsed

    def place(self, index: int, further_lines: int = 0) -> str:
        line = self._first_line + int(self._line_feeds.searchsorted(self.spans[index, 0])) + further_lines
        # A whole array may be on one line.
        return f"{self._name}, line {line}" + ("" if self.is_by_line else f" (item {self._before + index + 1})")

    def extend(self, later: list[JsonBlock]) -> None:
        """Take over the records that follow in the same text."""
        self._spans = np.concatenate([self.spans, *(block.spans for block in later)])

    @computed_once
    def _line_feeds(self) -> np.ndarray:
        return np.flatnonzero(np.frombuffer(self.text, np.uint8) == ord("\n"))


class MadeBlock(JsonBlock):
    """Objects that were put together from pieces of the input, so that one parser serves every layout."""

    def __init__(self, objects: Spans, place: Callable[[int, int], str]) -> None:
        super().__init__("", objects.data.tobytes(), 0, np.column_stack([objects.starts, objects.stops]))
        self.is_listed, self._place = True, place

    def place(self, index: int, further_lines: int = 0) -> str:
        return self._place(index, further_lines)


class WrappedBlock(MadeBlock):
    """Lists or single values, each put in an object. Messages and the log of bad rows show them as they were."""

    def __init__(self, values: JsonBlock) -> None:
        super().__init__(joined(b'{"%s":' % DATA.encode(), values.texts(), b"}"), values.place)
        self._values = values

    def record(self, index: int) -> bytes:
        return self._values.record(index)

    def as_object(self, parsed: Any) -> Any:
        return {DATA: parsed}


def first_bytes(texts: Spans) -> np.ndarray:
    """Return the first byte of each JSON value, which tells its kind."""
    return np.where(texts.sizes > 0, texts.data.take(texts.starts, mode="clip"), 0) if len(texts.data) else texts.sizes
