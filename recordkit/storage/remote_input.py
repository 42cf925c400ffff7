"""Reading ranges of a remote file in few requests, all at once, and from one version of it."""

from __future__ import annotations

import asyncio
import bisect
import copy
import errno
import hashlib
import io
import os
import re
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from recordkit.kernels.pread import ALIGNMENT
from recordkit.storage import failures, network, refusals
from recordkit.storage.cache import BLOCK_BYTES, DiskCache
from recordkit.storage.files import Allocate, ByteRange, InputFile, new_block
from recordkit.storage.paths import with_extension

EDGE_BYTES = 64 << 10
"""How much of each end is fetched on opening: enough for most headers and footers."""
GAP_BYTES = 64 << 10
"""Ranges this close are fetched as one, since the bytes between cost less than another request."""
REQUEST_BYTES = 16 * BLOCK_BYTES
"""Anything longer is split, because a server gives each connection only so much speed."""
READ_AHEAD_BYTES = 4 * REQUEST_BYTES

Span = tuple[int, int]
"""A start and a stop."""
Piece = tuple[int, memoryview]
"""Bytes of the file, and where they start."""

# Of the files opened last only, so that ten thousand open shards take no more memory than a few.
_edges: deque[tuple[str, list[Piece]]] = deque(maxlen=128)


class Reply(NamedTuple):
    """What a server sent for a range, which may be less than was asked for."""

    data: bytes
    start: int
    file_size: int
    version: str


class Request(NamedTuple):
    """The bytes `[start:stop]` of a URL. A negative start, with no stop, counts from the end."""

    url: str
    start: int
    stop: int | None
    version: str | None = None
    """The version that the caller expects, if it has seen one."""
    file_size: int | None = None
    """The size of that version."""
    afresh: bool = False
    """Whether a copy that was kept must not be used."""

    def is_met_by(self, reply: Reply) -> bool:
        return self.version is None or (reply.file_size, reply.version) == (self.file_size, self.version)


GetRange = Callable[[Request], Awaitable[Reply]]


class RemoteInput(InputFile):
    is_remote = True
    _is_afresh = False

    def __init__(self, url: str, get: GetRange, cache: DiskCache | None) -> None:
        self.name, self._get, self._cache = url, get, cache
        edges = network.run(self._fetch_edges())
        digest = hashlib.blake2b(repr((url, self.size, self._version)).encode(), digest_size=16)
        digest.update(edges[0][1])  # for servers that give no version, or only a time in seconds
        self.key = digest.hexdigest()
        _edges.append((self.key, edges))

    def afresh(self) -> InputFile:
        _edges.append((self.key, []))  # The last entry for a key is the one that counts.
        file = copy.copy(self)
        file._is_afresh = True
        return file

    def read(self, offset: int, size: int) -> bytes:
        return self._read_between_edges(offset, size, super().read)

    def read_unsplit(self, offset: int, size: int) -> bytes:
        return self._read_between_edges(offset, size, super().read if self._cache else self._read_at_once)

    def read_ranges(self, ranges: Sequence[ByteRange], allocate: Allocate | None = None) -> list[np.ndarray]:
        spans = [(int(offset), int(offset) + int(size)) for offset, size in ranges]
        if any(not 0 <= start <= stop <= self.size for start, stop in spans):
            raise failures.outside(self.name, self.size, ranges)
        pieces = self._through(self._cache, spans) if self._cache else self._fetch(merged(spans, GAP_BYTES))
        return _copy_out(pieces, spans, allocate or new_block)

    def stream(self) -> BinaryIO:
        return io.BufferedReader(_ReadAhead(self), 1 << 16)

    def sibling(self, extension: str) -> InputFile | None:
        try:
            return RemoteInput(with_extension(self.name, extension), self._get, self._cache)
        except (failures.MissingFileError, failures.ForbiddenError):
            return None

    def _read_between_edges(self, offset: int, size: int, read: Callable[[int, int], bytes]) -> bytes:
        """Take from the two ends of the file what they hold of a range, and `read` only the rest."""
        start, stop, before, after = offset, offset + size, b"", b""
        if not 0 <= start <= stop <= self.size:
            raise failures.outside(self.name, self.size, [(offset, size)])
        for first, data in () if self._is_afresh else dict(_edges.copy()).get(self.key, ()):
            if first <= start:
                before += data[start - first : stop - first]
                start = offset + len(before)
            elif first < stop <= first + len(data):
                after, stop = data[: stop - first].tobytes(), first
        return b"".join((before, read(start, stop - start) if start < stop else b"", after))

    def _read_at_once(self, offset: int, size: int) -> bytes:
        return network.run(self._fetch_span(offset, offset + size))[1].tobytes()

    def _through(self, cache: DiskCache, spans: list[Span]) -> list[Piece]:
        """Whole blocks, which are the same in every epoch however the chunks are grouped."""
        numbers = {
            n for start, stop in spans if start < stop for n in range(start // BLOCK_BYTES, -(-stop // BLOCK_BYTES))
        }
        kept = {n: block for n in numbers if not self._is_afresh and (block := cache.get(self.key, n)) is not None}
        absent = [(n * BLOCK_BYTES, min((n + 1) * BLOCK_BYTES, self.size)) for n in numbers - kept.keys()]
        fetched = {
            (start + at) // BLOCK_BYTES: data[at : at + BLOCK_BYTES]
            for start, data in self._fetch(merged(absent, 0))
            for at in range(0, len(data), BLOCK_BYTES)
        }
        if fetched:
            cache.put(self.key, fetched)
        return [(n * BLOCK_BYTES, block) for n, block in sorted((kept | fetched).items())]

    def _fetch(self, spans: list[Span]) -> list[Piece]:
        if not spans:
            return []
        return network.run(network.all_of(self._fetch_span(start, stop) for start, stop in spans))

    async def _fetch_span(self, start: int, stop: int) -> Piece:
        parts: list[bytes] = []
        at = start
        while at < stop:  # a server may cap its replies
            parts.append(await network.retried(self.name, "read", partial(self._attempt, at, stop), patient=True))
            at += len(parts[-1])
        return start, memoryview(b"".join(parts))

    async def _attempt(self, start: int, stop: int) -> bytes:
        request = Request(self.name, start, stop, self._version, self.size, self._is_afresh)
        try:
            reply = await self._get(request)
        except Exception as error:
            if refusals.is_missing(error):
                raise refusals.StrayReplyError(is_other_version=False) from None
            raise
        if not request.is_met_by(reply):
            # An error page seldom has a version.
            raise refusals.StrayReplyError(is_other_version=bool(reply.version) or not self._version)
        return _wanted(reply, start, stop)

    async def _fetch_edges(self) -> list[Piece]:
        """Learn the size and version, and fetch both ends, in one round trip."""

        async def head() -> Reply:
            reply = await self._get(Request(self.name, 0, EDGE_BYTES))
            return reply._replace(data=_wanted(reply, 0, EDGE_BYTES)) if reply.file_size else reply

        async def tail() -> Reply | None:
            try:
                return await self._get(Request(self.name, -EDGE_BYTES, None))
            except Exception:  # not every server counts from the end, and `read` can ask again
                return None

        ending, first = asyncio.ensure_future(tail()), None
        try:
            first = await network.retried(self.name, "read", head)
            await ending
        except failures.MissingFileError:
            if not await ending:
                raise
        finally:
            ending.cancel()
        last = ending.result()
        if not first or (last and last.file_size != first.file_size):  # One of the two replies was a stray.
            first = await network.retried(self.name, "read", head)
        self.size, self._version = first.file_size, first.version
        data = first.data
        if len(data) < min(EDGE_BYTES, self.size):
            data += (await self._fetch_span(len(data), min(EDGE_BYTES, self.size)))[1]
        edges = [(0, memoryview(data))]
        if last and (last.file_size, last.version) == (self.size, self._version):
            data = last.data[-EDGE_BYTES:]
            edges.append((last.start + len(last.data) - len(data), memoryview(data)))
        return edges


class _ReadAhead(io.RawIOBase):
    """Fetches twice as much each time that reading goes straight on, and little after a seek."""

    def __init__(self, file: RemoteInput) -> None:
        self._file, self._position = file, 0
        self._start, self._data = 0, memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))  # as a local file does, which zipfile counts on
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        out, at = memoryview(buffer).cast("B"), self._position - self._start
        if self._position >= self._file.size:
            return 0
        if not 0 <= at < len(self._data):
            ahead = min(2 * at, READ_AHEAD_BYTES) if at == len(self._data) else 0
            size = min(max(len(out), ahead), self._file.size - self._position)
            self._start, self._data, at = self._position, memoryview(self._file.read(self._position, size)), 0
        data = self._data[at : at + len(out)]
        out[: len(data)] = data
        self._position += len(data)
        return len(data)


def merged(spans: Iterable[Span], gap: int) -> list[Span]:
    """The requests that cover `spans`, in order.

    >>> merged([(30, 40), (0, 10), (12, 20), (50, 50)], gap=5)
    [(0, 20), (30, 40)]
    """
    runs: list[list[int]] = []
    for start, stop in sorted(span for span in spans if span[0] < span[1]):
        if runs and start <= runs[-1][1] + gap:
            runs[-1][1] = max(runs[-1][1], stop)
        else:
            runs.append([start, stop])
    return [(at, min(at + REQUEST_BYTES, stop)) for start, stop in runs for at in range(start, stop, REQUEST_BYTES)]


def range_header(start: int, stop: int | None) -> str:
    """HTTP's spelling of `[start:stop]`, or of `[-n:]`."""
    return f"bytes={start}" if stop is None else f"bytes={start}-{stop - 1}"


def parse_content_range(header: str) -> tuple[int, int]:
    """Where a reply starts, and the size of the file."""
    match = re.fullmatch(r"bytes (?:(\d+)-\d+|\*)/(\d+)", header.strip())
    if not match:
        raise ValueError(f"the server's Content-Range, {header!r}, does not give the file's size")
    return int(match[1] or 0), int(match[2])


def _wanted(reply: Reply, start: int, stop: int) -> bytes:
    if not reply.start <= start < reply.start + len(reply.data):
        raise ConnectionError(f"the server did not send byte {start}, which was asked for")
    return reply.data[start - reply.start : stop - reply.start]


def _copy_out(pieces: list[Piece], spans: list[Span], allocate: Allocate) -> list[np.ndarray]:
    """Each span from the sorted pieces that cover it, laid out as a local read would be."""
    places = np.cumsum([0, *(stop - start + (start - stop) % ALIGNMENT for start, stop in spans)]).tolist()
    block, starts = allocate(places[-1]), [start for start, _ in pieces]
    parts = [block[place : place + stop - start] for place, (start, stop) in zip(places, spans, strict=False)]
    for part, (start, stop) in zip(parts, spans, strict=True):
        at = start
        while at < stop:
            first, data = pieces[bisect.bisect_right(starts, at) - 1]
            data = data[at - first : stop - first]
            part[at - start : at - start + len(data)] = np.frombuffer(data, np.uint8)
            at += len(data)
    return parts
