"""One pass over a file: its sound ranges and its damaged ones, in order."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from recordkit.errors import CorruptionError
from recordkit.formats.base import CHUNK_BYTES, Progress
from recordkit.formats.containers.base import Container, OverLimit, Run, Short
from recordkit.formats.containers.content import FileContent, InflatedContent

_WINDOW_BYTES = CHUNK_BYTES + (64 << 10)
_SEARCH_BYTES = 8 << 20  # how far ahead the end of damage is looked for at a time
_FULL_SEARCHES = 64


class Loss(NamedTuple):
    """A range that cannot be read. `records` is how many it held, if that is known."""

    size: int
    records: int | None
    error: CorruptionError


Walk = Iterator[tuple[int, Run | Loss]]
"""A walk yields each sound or damaged range of a file in order, with its offset in the content."""


def walk(container: Container, content: FileContent, progress: Progress | None = None) -> Walk:
    """Go through the content once. Long damage comes in pieces, so a caller can stop early."""
    offset = reported = searches = 0
    doubted, trusted_until = -1, 0.0
    while (found := _range_at(container, content, offset, _search_bytes(offset, searches))) is not None:
        if isinstance(found, Loss) and offset >= trusted_until:
            if offset != doubted:  # Only the reply may have been bad.
                doubted = offset
                content.forget()
                continue
            # The damage is real. Inflating again from the start, or reading again for each piece, would take too long.
            trusted_until = math.inf if content.codec else offset + _WINDOW_BYTES
        yield offset, found
        offset += found.size
        searches += isinstance(found, Loss) and found.records is None
        if not found.size:  # what failed is the compression around the content
            content.pass_failure()
        if progress and (position := content.extent(offset, offset)[0]) > reported:
            progress(position - reported)
            reported = position
    if progress and reported < content.file.size:
        progress(content.file.size - reported)


def corruption(container: Container, content: FileContent, offset: int, fault: Exception | str) -> CorruptionError:
    """The error for a fault at an offset in the content."""
    cause = f"the file ends inside a {container.unit}, so it is cut off" if isinstance(fault, Short) else str(fault)
    remedy = None
    if isinstance(fault, OverLimit):
        remedy = f"Write smaller ones or, if this is damage, run: recordkit repair {content.file.name} -o FIXED"
    elif not offset:
        remedy = (
            f"If it is not {container.name}, name the right dialect with format= or --format, or name none. "
            f"Otherwise copy it again, or keep what is intact: recordkit repair {content.file.name} -o FIXED"
        )
    if content.codec:
        cause += f", {offset:,} bytes into the inflated data"
    return CorruptionError(content.file.name, content.extent(offset, offset)[0], cause, remedy)


def _search_bytes(offset: int, searches: int) -> int:
    """Where damage is everywhere, as after a transfer in text mode, a full search for each piece would take hours."""
    return _SEARCH_BYTES if searches < _FULL_SEARCHES else min(4096 + 16 * offset // searches, _SEARCH_BYTES)


def _range_at(container: Container, content: FileContent, offset: int, search: int) -> Run | Loss | None:
    size = _WINDOW_BYTES
    while True:
        data = content.window(offset, size)
        is_last = len(data) < size
        if not len(data):
            failure = content.failure
            return None if failure is None else Loss(0, None, corruption(container, content, offset, failure))
        try:
            return container.take(data, CHUNK_BYTES, is_last)
        except Short as short:
            if is_last:
                return _loss(container, content, offset, search, content.failure or short)
            size = short.size + 64  # with the next header, which some dialects look at
            search = max(search, size)
        except ValueError as fault:
            return _loss(container, content, offset, search, fault)


def _loss(container: Container, content: FileContent, offset: int, size: int, fault: Exception | str) -> Loss:
    error = corruption(container, content, offset, fault)
    if isinstance(fault, OverLimit) and isinstance(content, InflatedContent):
        return Loss(content.give_up() - offset, None, error)  # to get past it, all of it would have to be inflated
    data = content.window(offset, size)
    skip = container.skip(data, len(data) < size)
    return Loss(skip.size, skip.records, error)
