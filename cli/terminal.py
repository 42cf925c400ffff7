"""All that the commands print. Names and values come from the data, so no control character gets through."""

from __future__ import annotations

import contextlib
import json
import math
import os
import sys
import unicodedata
import warnings
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from recordkit.dataset.display import visible
from recordkit.errors import RecordKitWarning


def show(*lines: str) -> None:
    """Print a result."""
    print(*map(visible, lines), sep="\n")


def tell(*lines: str) -> None:
    """Print a message."""
    print(*map(visible, lines), sep="\n", file=sys.stderr, flush=True)


def show_json(value: Any) -> None:
    """Print strict JSON, in which NaN and the infinities can only be null."""
    print(json.dumps(_finite(value), indent=2, allow_nan=False).replace("\x7f", r"\u007f"))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def table(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """Indented lines with the cells in columns, of which those numbered in `right` align to the right."""
    cells = [[visible(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def padded(column: int, cell: str) -> str:
        space = " " * (widths[column] - _width(cell))
        return space + cell if column in right else cell + space

    return ["".join(f"  {padded(column, cell)}" for column, cell in enumerate(row)).rstrip() for row in cells]


def _width(text: str) -> int:
    return sum((unicodedata.east_asian_width(char) in "WF") + (not unicodedata.combining(char)) for char in text)


def sparkline(counts: Sequence[int]) -> str:
    """A bar for each count. Only 0 is blank."""
    bars = " ▁▂▃▄▅▆▇█" if "utf" in (sys.stdout.encoding or "").lower() else " .:-=+*#@"
    return "".join(bars[math.ceil(8 * count / max(counts))] for count in counts)


@contextlib.contextmanager
def warnings_as_lines() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("default", RecordKitWarning)
        warnings.showwarning = lambda message, *_, **__: tell(f"Warning: {message}")
        yield


def drop_output() -> None:
    """Give up standard output, so that Python does not fail on it again as it exits."""
    with contextlib.suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
