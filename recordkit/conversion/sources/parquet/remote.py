"""Fetching the selected column chunks of a remote Parquet file: each once, in few requests, ahead of their turn.

Arrow reads a little of each column in turn. Sent to the server as they come, those reads would be countless.
"""

from __future__ import annotations

import bisect
import contextlib
import io
import itertools
import tempfile
from collections.abc import Generator, Iterable, Iterator

from recordkit.conversion.sources.parquet.groups import RowGroup, Span
from recordkit.storage.failures import explained
from recordkit.storage.files import InputFile
from recordkit.threads import ordered_map

_RUN_BYTES = 16 << 20
"""Small row groups are fetched together, until they have this much."""
_REQUEST_BYTES = 32 << 20
_AHEAD_BYTES = 4 * _REQUEST_BYTES
_MOST_REQUESTS = 32
_MEMORY_BYTES = 128 << 20
"""A larger row group waits in a temporary file."""
_WASTE = 0.1
"""A request may pass over this share of bytes that are not needed, to join chunks that lie close together."""


class RemoteChunks(io.RawIOBase):
    """A file for Arrow that reads from what has been fetched for it. The footer comes straight from the server."""

    def __init__(self, file: InputFile) -> None:
        self._file, self._position, self._kept_spans = file, 0, set[Span]()
        self._kept, self._current = _Fetched(file.name), _Fetched(file.name)

    def keep(self, spans: list[Span]) -> None:
        """Fetch chunks that are read twice, and hold them to the end."""
        self._kept_spans, requests = set(spans), requests_for(spans)
        with contextlib.closing(self._replies(requests)) as replies:
            self._kept.hold(replies)

    def fetching(self, groups: list[RowGroup]) -> Generator[RowGroup, None, None]:
        """Yield each group once its chunks are here."""
        runs = list(_runs(groups))
        plans = [
            requests_for({span for group in run for span in group.spans.values()} - self._kept_spans) for run in runs
        ]
        with contextlib.closing(self._replies([span for plan in plans for span in plan])) as replies:
            for run, plan in zip(runs, plans, strict=True):
                self._current.close()
                self._current = _Fetched(self._file.name)
                self._current.hold(itertools.islice(replies, len(plan)))
                yield from run

    def _replies(self, requests: list[Span]) -> Generator[tuple[int, bytes], None, None]:
        def fetch(span: Span) -> tuple[int, bytes]:
            return span[0], self._file.read_unsplit(span[0], span[1] - span[0])

        longest = max((stop - start for start, stop in requests), default=1)
        return ordered_map(fetch, requests, min(_AHEAD_BYTES // longest, _MOST_REQUESTS))

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, size = self._position, min(size, self._file.size - self._position)
        if size <= 0:
            return b""
        self._position += size
        return self._current.read(start, size) or self._kept.read(start, size) or self._file.read(start, size)

    def close(self) -> None:
        self._kept.close()
        self._current.close()
        super().close()


def requests_for(spans: Iterable[Span]) -> list[Span]:
    """Return the requests that cover the spans, in ascending order.

    >>> requests_for([(105, 200), (0, 100), (300, 400)])
    [(0, 200), (300, 400)]
    """
    requests: list[Span] = []
    spare = 0.0
    for start, stop in sorted(spans):
        spare += _WASTE * (stop - start)
        first, last = requests[-1] if requests else (0, 0)
        start = max(start, last)
        if requests and start - last <= spare and stop - first <= _REQUEST_BYTES:
            requests[-1], spare = (first, max(last, stop)), spare - (start - last)
        else:
            requests += [(at, min(at + _REQUEST_BYTES, stop)) for at in range(start, stop, _REQUEST_BYTES)]
    return requests


def _runs(groups: list[RowGroup]) -> Iterator[list[RowGroup]]:
    run, size = [], 0
    for group in groups:
        run.append(group)
        size += sum(stop - start for start, stop in group.spans.values())
        if size >= _RUN_BYTES:
            yield run
            run, size = [], 0
    yield run


class _Fetched:
    """Some spans of a file, in ascending order."""

    def __init__(self, name: str) -> None:
        self._name = f"A temporary copy of a part of {name} in {tempfile.gettempdir()} (TMPDIR)"
        self._bytes = tempfile.SpooledTemporaryFile(_MEMORY_BYTES, prefix="recordkit-")  # noqa: SIM115
        self._spans: list[tuple[int, int, int]] = []
        """Each has its start, its stop, and its place in `_bytes`."""

    def hold(self, pieces: Iterable[tuple[int, bytes]]) -> None:
        for start, data in pieces:
            continues = self._spans and self._spans[-1][1] == start
            first, _, place = self._spans.pop() if continues else (start, start, self._bytes.tell())
            self._spans.append((first, start + len(data), place))
            with explained(self._name, "written"):
                self._bytes.write(data)
                self._bytes.flush()

    def read(self, start: int, size: int) -> bytes | None:
        """Return those bytes, or None unless all of them are held."""
        before = bisect.bisect_right(self._spans, start, key=lambda span: span[0])
        first, stop, place = self._spans[before - 1] if before else (0, 0, 0)
        if start + size > stop:
            return None
        with explained(self._name, "read"):
            self._bytes.seek(place + start - first)
            return self._bytes.read(size)

    def close(self) -> None:
        with contextlib.suppress(OSError):  # A full disk has been reported by the write that it stopped.
            self._bytes.close()
