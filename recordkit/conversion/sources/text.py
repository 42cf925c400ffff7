"""Plain text: each line is a record. So is an empty one before the end, which keeps parallel files in step."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from recordkit.conversion.sources.base import BATCH_BYTES, Reading, Rows, Source
from recordkit.conversion.sources.lines import line_blocks
from recordkit.dataset.display import counted
from recordkit.errors import Place
from recordkit.tensor.batch import Batch, empty_batch
from recordkit.tensor.lod import assemble
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.schema import Schema

SCHEMA = Schema({"text": "string"})


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    yield Rows(empty_batch(SCHEMA), source.lines_from(1))
    held = 0  # Empty lines are held back until text shows that they are not the last.
    for data, first_line in line_blocks(source, reading):
        text, offsets = split_lines(data)
        count = len(offsets) - 1 if source.options.verbatim else int(offsets.searchsorted(len(text)))
        while count and held:
            some = min(held, BATCH_BYTES)
            yield _rows(text[:0], np.zeros(some + 1, np.int64), source.lines_from(first_line - held))
            held -= some
        if count:
            yield _rows(text, offsets[: count + 1], source.lines_from(first_line))
        held += len(offsets) - 1 - count
    if held:
        message = f"{source.name}: left out {counted(held, 'empty line')} at its end. To keep each, give --verbatim."
        reading.repeats.warn(source.name, "empty lines at the end are left out", message, held)


def _rows(text: np.ndarray, offsets: np.ndarray, place: Place) -> Rows:
    return Rows(Batch({"text": assemble(text, [offsets], SCHEMA["text"])}), place)


def split_lines(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    r"""Return the lines without their endings, end to end, and their offsets. A lone CR ends a line only if no LF does.

    >>> text, offsets = split_lines(b"a\r\n\nb\rc")
    >>> text.tobytes(), offsets.tolist()
    (b'ab\rc', [0, 1, 1, 4])
    """
    ending = b"\n" if b"\n" in data else b"\r"
    data = data.replace(b"\r\n", b"\n") if b"\r" in data else data
    text = np.frombuffer(data if data.endswith(ending) else data + ending, np.uint8)
    ends = text == ord(ending)
    return text[~ends], offsets_from_lengths(np.diff(np.flatnonzero(ends), prepend=-1) - 1)
