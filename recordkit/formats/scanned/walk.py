"""One pass over a file: its sound stretches and its damaged ones, in order."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from recordkit.errors import CorruptionError
from recordkit.formats.base import CHUNK_BYTES, Progress
from recordkit.formats.containers.base import Container, OverLimit, Run, Short
from recordkit.formats.containers.cursors import Cursor, InflatingCursor

_WINDOW_BYTES = CHUNK_BYTES + (64 << 10)
_SEARCH_BYTES = 8 << 20  # how far ahead the end of damage is looked for at a time
_FULL_SEARCHES = 64


class Loss(NamedTuple):
    """A stretch that cannot be read. `records` is how many it held, if that is known."""

    size: int
    records: int | None
    error: CorruptionError


Stretches = Iterator[tuple[int, Run | Loss]]


def walk(container: Container, cursor: Cursor, progress: Progress | None = None) -> Stretches:
    """Each stretch with its offset in the content. Long damage comes in pieces, so a caller can stop early."""
    offset = reported = searches = 0
    while (found := _stretch_at(container, cursor, offset, _search_bytes(offset, searches))) is not None:
        yield offset, found
        offset += found.size
        searches += isinstance(found, Loss) and found.records is None
        if not found.size:  # what failed is the compression around the content
            cursor.pass_failure()
        if progress and (position := cursor.extent(offset, offset)[0]) > reported:
            progress(position - reported)
            reported = position
    if progress and reported < cursor.file.size:
        progress(cursor.file.size - reported)


def corruption(container: Container, cursor: Cursor, offset: int, fault: Exception | str) -> CorruptionError:
    """The error for a fault at an offset in the content."""
    cause = f"the file ends inside a {container.unit}, so it is cut off" if isinstance(fault, Short) else str(fault)
    remedy = None
    if isinstance(fault, OverLimit):
        remedy = f"Write smaller ones or, if this is damage, run: recordkit repair {cursor.file.name} -o FIXED"
    elif not offset:
        remedy = (
            f"If it is not {container.name}, name the right dialect with format= or --format, or name none. "
            f"Otherwise copy it again, or keep what is intact: recordkit repair {cursor.file.name} -o FIXED"
        )
    if cursor.codec:
        cause += f", {offset:,} bytes into the inflated data"
    return CorruptionError(cursor.file.name, cursor.extent(offset, offset)[0], cause, remedy)


def _search_bytes(offset: int, searches: int) -> int:
    """Where damage is everywhere, as after a transfer in text mode, a full search for each piece would take hours."""
    return _SEARCH_BYTES if searches < _FULL_SEARCHES else min(4096 + 16 * offset // searches, _SEARCH_BYTES)


def _stretch_at(container: Container, cursor: Cursor, offset: int, search: int) -> Run | Loss | None:
    size = _WINDOW_BYTES
    while True:
        data = cursor.window(offset, size)
        is_last = len(data) < size
        if not len(data):
            return (
                None if cursor.failure is None else Loss(0, None, corruption(container, cursor, offset, cursor.failure))
            )
        try:
            return container.take(data, CHUNK_BYTES, is_last)
        except Short as short:
            if is_last:
                return _loss(container, cursor, offset, search, cursor.failure or short)
            size = short.size + 64  # with the next header, which some dialects look at
            search = max(search, size)
        except ValueError as fault:
            return _loss(container, cursor, offset, search, fault)


def _loss(container: Container, cursor: Cursor, offset: int, size: int, fault: Exception | str) -> Loss:
    error = corruption(container, cursor, offset, fault)
    if isinstance(fault, OverLimit) and isinstance(cursor, InflatingCursor):
        return Loss(cursor.give_up() - offset, None, error)  # to get past it, all of it would have to be inflated
    data = cursor.window(offset, size)
    skip = container.skip(data, len(data) < size)
    return Loss(skip.size, skip.records, error)
