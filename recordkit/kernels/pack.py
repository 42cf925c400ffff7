"""This kernel narrows the buffers of a native chunk, cuts them into pages, and compresses each. See docs/format.md."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from recordkit.kernels import compiled, lzi
from recordkit.kernels.checksum import crc32c
from recordkit.kernels.unpack import ENTRY, LENGTHS, LZ4, LZI, NARROW_TYPES, NULLS, RAW, VALUES

LEAST_COMPRESSIBLE = 13
"""No codec makes fewer bytes than this any smaller."""
LEAST_SAVING = 32
"""A page that would lose less than one byte in this many stays raw, and so can be read straight into a batch."""
LEAST_MATCHED = 256
"""In fewer items than this, looking for LZI matches costs more than it finds."""
SNAPPY = 3
SHORT_BYTES = 4096
"""Buffers of at most this size come first in a chunk, so that one read gets all that locates a record."""


class Strand(NamedTuple):
    """One buffer of several chunks, end to end."""

    column: int
    role: int
    level: int
    array: np.ndarray
    """It is flat, contiguous and aligned."""
    bounds: Sequence[int]
    """Chunk `i` has `array[bounds[i]:bounds[i + 1]]`."""
    record_bounds: np.ndarray | int = 0
    """For values: where in the array each record starts and the last ends (int64), or the one size that all have."""


@compiled
def pack_chunk(
    strands: Sequence[Strand], chunk: int, codec: int, compress: Callable[[Any], Any], page_bytes: int
) -> tuple[bytes, list[Any]]:
    """Return the table and the stored pages of one chunk. Null codes that are all 0 are left out."""
    buffers = []
    for column, role, level, array, bounds, record_bounds in strands:
        start, stop = bounds[chunk], bounds[chunk + 1]
        if role == NULLS and not array[start:stop].any():
            continue
        narrow_type, items = _narrowed(array[start:stop])
        is_lzi = role == VALUES and items.dtype.kind in "iu" and items.itemsize in (2, 4)
        aim = max(page_bytes // (min(items.itemsize, 3) if is_lzi else items.itemsize), 1)
        ends = _page_ends(start, stop, aim, record_bounds) if role == VALUES else [stop]
        pages = []
        for page in np.split(items, [end - start for end in ends][:-1]):
            used, stored = _stored(page, is_lzi, codec, compress)
            # Picking one record decodes all of its chunk's lengths, which LZ4 makes slow and seldom much smaller.
            if role == LENGTHS and codec == LZ4 and 2 * len(stored) > page.nbytes:
                used, stored = RAW, page.tobytes()
            entry = ENTRY.pack(column, role, level, narrow_type, used, page.nbytes, len(stored), crc32c(stored))
            pages.append((entry, stored))
        buffers.append(pages)
    buffers.sort(key=lambda pages: sum(len(stored) for _, stored in pages) > SHORT_BYTES)
    listed = [page for pages in buffers for page in pages]
    return b"".join(entry for entry, _ in listed), [stored for _, stored in listed]


def _narrowed(array: np.ndarray) -> tuple[int, np.ndarray]:
    if array.dtype.kind in "iu":
        lowest, highest = int(array.min(initial=0)), int(array.max(initial=0))
        for number, dtype in NARROW_TYPES.items():
            if dtype.itemsize < array.itemsize and np.iinfo(dtype).min <= lowest and highest <= np.iinfo(dtype).max:
                return number, array.astype(dtype)
    return 0, array


def _page_ends(start: int, stop: int, aim: int, record_bounds: np.ndarray | int) -> Iterator[int]:
    """End each page between the two records nearest to `aim` items. One of over twice that has pages of its own."""
    while 2 * (stop - start) > 3 * aim:
        mark = start + aim
        if isinstance(record_bounds, int):
            before = mark - mark % record_bounds
            after = before + record_bounds
        else:
            before, after = record_bounds[record_bounds.searchsorted(mark, "right") - 1 :][:2].tolist()
        if before > start and mark - before <= after - mark:
            start = before
        else:
            start += (after - start) // -((start - after) // (2 * aim))
        if start < stop:
            yield start
    yield stop


def _stored(page: np.ndarray, is_lzi: bool, codec: int, compress: Callable[[Any], Any]) -> tuple[int, bytes]:
    """Return a page's codec and stored bytes."""
    used, header, body = RAW, b"", page.tobytes()
    # zstd and gzip do better without matches, and then two bytes are already as few as LZI takes.
    finds_matches = codec in (LZ4, SNAPPY) and len(page) >= LEAST_MATCHED
    is_worth_trying = is_lzi and 0 < len(page) <= lzi.MOST_ITEMS and (finds_matches or page.itemsize == 4)
    if is_worth_trying and (coded := lzi.encode(page, finds_matches)) and _saves(len(coded), len(body)):
        used, header, body = LZI, coded[: lzi.HEADER.size], coded[lzi.HEADER.size :]
    # After LZI's matches, only very long repeats are left for the codec to find.
    has_room_left = not (used and finds_matches) or 2 * len(body) < len(page)
    if codec != RAW and has_room_left and len(body) >= LEAST_COMPRESSIBLE:
        smaller = bytes(compress(body))
        if _saves(len(smaller), len(body)):
            used, body = used + codec, smaller
    return used, header + body


def _saves(size: int, before: int) -> bool:
    return size < before - before // LEAST_SAVING
