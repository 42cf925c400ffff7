"""Rows that cannot be read, set aside with their place and reason."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any

from recordkit.conversion.exports.jsonl import json_texts
from recordkit.conversion.sources.base import Reject, Rows, batch_from_columns
from recordkit.errors import BadValueError
from recordkit.tensor.batch import columns_of
from recordkit.tensor.values.growth import GrowingSchema


class BadRows:
    """The log of bad rows, which has a line of JSON for each."""

    def __init__(self, write: Callable[[bytes], Any]) -> None:
        self._write, self.count = write, 0

    def reject(self, error: BadValueError, text: str | bytes | None = None) -> None:
        if isinstance(text, bytes):
            text = text.decode(errors="backslashreplace")
        entry = {"place": error.place, "field": error.field, "reason": error.problem, "text": text}
        self.add([json.dumps(entry).encode() + b"\n"])

    def add(self, lines: list[bytes]) -> None:
        self._write(b"".join(lines))
        self.count += len(lines)


def reject_row(rows: Rows, row: int, field: str, problem: str, reject: Reject) -> None:
    """Reject a row for a value that was read well, but turns out to be of no use. The log leaves out its files."""
    columns = [column for column in columns_of(rows.batch[row : row + 1]) if column[0].type.element != "bytes"]
    text = rows.text(row) if rows.text else json_texts(batch_from_columns(columns, 1))[0] if columns else None
    reject(BadValueError(field, row, problem, rows.place(row)), text)


def admit_good_rows(rows: Rows, schema: GrowingSchema, reject: Reject) -> Iterator[Rows]:
    """Yield the runs of `rows` that `schema` admits, in order. Each row between them is rejected."""
    ranges = [(0, len(rows.batch))]
    while ranges:
        start, stop = ranges.pop()
        part = rows.part(start, stop)
        try:
            batch = schema.admit(part.batch, part.place)
        except BadValueError as error:
            if stop == start:
                raise error.at(part.place) from None
            if stop == start + 1:
                reject(error.at(part.place), part.text(0) if part.text else json_texts(part.batch)[0])
                continue
            # The rest is halved, or else a batch of bad rows would take time by the square of its length.
            bad = start + error.row
            middle = (bad + 1 + stop) // 2
            ranges += [(a, b) for a, b in ((middle, stop), (bad + 1, middle), (bad, bad + 1), (start, bad)) if a < b]
        else:
            yield Rows(batch, part.place)
