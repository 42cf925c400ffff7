"""`NAME=PATH` inputs, joined side by side."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from recordkit.conversion.sources.base import Rows, batch_from_columns
from recordkit.errors import RecordKitError, UsageError
from recordkit.tensor.batch import columns_of
from recordkit.tensor.schema import Field


def named(side: Iterable[Rows], name: str) -> Iterator[Rows]:
    """An input with one key takes `name` for it. One with several becomes an object of that name."""
    first_keys: set[str] = set()
    for rows in side:
        keys = {field.path[0] for field in rows.batch.schema.fields}
        first_keys = first_keys or keys
        if len(first_keys) == 1 and keys - first_keys:
            raise RecordKitError(
                f"{rows.place(0)}: from about here the input has the key {min(keys - first_keys)!r} too, so it cannot "
                f"be the one field {name!r}. Convert it by itself first."
            )
        rename = _renamed if len(first_keys) == 1 else _nested
        columns = [(rename(field, name), tensor) for field, tensor in columns_of(rows.batch)]
        yield rows._replace(batch=batch_from_columns(columns, len(rows.batch)))


def side_by_side(sides: Mapping[str, Iterable[Rows]]) -> Iterator[Rows]:
    """Join record i of every side into one record. Messages call the sides by their keys."""
    streams = {label: (rows for rows in side if len(rows.batch)) for label, side in sides.items()}
    waiting: dict[str, tuple[Rows, int]] = {}  # Each side has its current rows here, and how many are used.
    done = 0
    while True:
        for label, stream in streams.items():
            if label not in waiting and (rows := next(stream, None)):
                waiting[label] = rows, 0
        if len(waiting) < len(streams):
            break
        current = {label: waiting[label] for label in streams}
        count = min(len(rows.batch) - used for rows, used in current.values())
        yield _joined([rows.part(used, used + count) for rows, used in current.values()])
        done += count
        waiting = {
            label: (rows, used + count) for label, (rows, used) in current.items() if used + count < len(rows.batch)
        }
    for longer, (rows, used) in waiting.items():
        shorter = next(label for label in streams if label not in waiting)
        total = done + len(rows.batch) - used + sum(len(more.batch) for more in streams[longer])
        raise RecordKitError(
            f"{shorter} has {done:,} records, but {longer} has {total:,}. "
            "Inputs that are joined side by side must be equally long."
        )


def _joined(parts: Sequence[Rows]) -> Rows:
    columns = [column for rows in parts for column in columns_of(rows.batch)]
    keys = [key for rows in parts for key in {field.path[0] for field in rows.batch.schema.fields}]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise UsageError(f"Two of the joined inputs give the field {twice[0]!r}. Choose another NAME in NAME=PATH.")
    batch = batch_from_columns(columns, len(parts[0].batch))
    return Rows(batch, lambda row: " and ".join(rows.place(row) for rows in parts))


def _renamed(field: Field, name: str) -> Field:
    return field._replace(path=(name, *field.path[1:]))


def _nested(field: Field, name: str) -> Field:
    return field._replace(path=(name, *field.path), lists=(0, *field.lists))
