"""`NAME=PATH` inputs, joined side by side."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from recordkit.conversion.sources.base import Rows, Source, batch_from_columns, warn
from recordkit.conversion.sources.kinds import KINDS
from recordkit.errors import RecordKitError, UsageError
from recordkit.tensor.batch import columns_of
from recordkit.tensor.schema import Field

_MOST_NAMES = 1 << 18
_IMAGE_NAME = re.compile(f".{{1,1000}}(?:{'|'.join(map(re.escape, KINDS['images'].extensions))})", re.IGNORECASE)


def named(side: Iterable[Rows], source: Source) -> Iterator[Rows]:
    """A lone key takes the input's NAME. Several become an object of that name, as does one typed as `NAME.key`."""
    name, is_lone = source.side, False
    first_keys: set[str] = set()
    for rows in side:
        keys = {field.path[0] for field in rows.batch.schema.fields}
        if not first_keys:
            first_keys = keys
            is_lone = len(keys) == 1 and not any(field in rows.batch.schema for field in source.options.types)
        if is_lone and keys - first_keys:
            raise RecordKitError(
                f"{rows.place(0)}: from about here the input has the key {min(keys - first_keys)!r} too, so it cannot "
                f"be the one field {name!r}. Convert it by itself first."
            )
        rename = _renamed if is_lone else _nested
        columns = [(rename(field, name), tensor) for field, tensor in columns_of(rows.batch)]
        yield rows._replace(batch=batch_from_columns(columns, len(rows.batch)))


def side_by_side(sides: Mapping[str, Iterable[Rows]]) -> Iterator[Rows]:
    """Join record i of every side into one record. Messages call the sides by their keys."""
    streams = {label: (rows for rows in side if len(rows.batch)) for label, side in sides.items()}
    waiting: dict[str, tuple[Rows, int]] = {}  # Each side has its current rows here, and how many are used.
    done, partners = 0, _ImagePartners()
    while True:
        for label, stream in streams.items():
            if label not in waiting and (rows := next(stream, None)):
                waiting[label] = rows, 0
        if len(waiting) < len(streams):
            break
        current = {label: waiting[label] for label in streams}
        count = min(len(rows.batch) - used for rows, used in current.values())
        parts = [rows.part(used, used + count) for rows, used in current.values()]
        partners.compare(parts)
        yield _joined(parts)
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
    partners.report()


class _ImagePartners:
    """Where two sides both name images, as a folder and its table of labels do, it notices if their orders differ."""

    def __init__(self) -> None:
        self._left: set[str] = set()  # These are the names on each side, in the records where they disagree.
        self._right: set[str] = set()
        self._count, self._example = 0, ""

    def compare(self, parts: Sequence[Rows]) -> None:
        naming = [(rows, field) for rows in parts if (field := _field_of_image_names(rows))]
        if not any(f"{field.removesuffix('path')}image" in rows.batch.schema for rows, field in naming):
            return  # Without the images themselves, the comparison would take longer than the join.
        for (first, first_field), (second, second_field) in itertools.pairwise(naming):
            pairs = zip(first.batch[first_field].tolist(), second.batch[second_field].tolist(), strict=True)
            for row, (left, right) in enumerate(pairs):
                if left and right and _stem(left) != _stem(right):
                    self._count += 1
                    if self._count <= _MOST_NAMES:
                        self._left.add(_stem(left))
                        self._right.add(_stem(right))
                    self._example = self._example or f"{second.place(row)}: {right!r} is joined to {left!r}"

    def report(self) -> None:
        if self._left & self._right:  # Names that never meet, such as `7.png` and `7_mask.png`, tell nothing.
            warn(
                f"{self._example}. The inputs name the same images in different orders, so {self._count:,} records "
                "have the wrong partner. Sort the rows as a folder is read: by path, with 2.png before 10.png."
            )


def _field_of_image_names(rows: Rows) -> str | None:
    texts = (name for name, type in rows.batch.schema.items() if type == "string")
    return next((name for name in texts if _IMAGE_NAME.fullmatch(rows.batch[name][:1].tolist()[0] or "")), None)


def _stem(path: str) -> str:
    return re.split(r"[/\\]", path)[-1].rpartition(".")[0]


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
