"""Whole copies of files whose server ignores ranges, so that each is fetched once and not once per chunk."""

from __future__ import annotations

import asyncio
import functools
import hashlib
import os
import tempfile
from collections.abc import AsyncIterator

from recordkit.storage.failures import explained
from recordkit.storage.remote_input import Reply


def version_of_range(sent: str, expected: str | None) -> str:
    """A file that was opened by a download has a digest in its version too, which a range cannot be held to."""
    return expected if expected and expected.partition("\n")[0] == sent else sent


class Downloads:
    """Keeps them end to end in one nameless temporary file, which goes when the process ends, however it ends."""

    def __init__(self) -> None:
        self._end = 0
        self._places: dict[tuple[str, str], tuple[int, int]] = {}
        self._appending = asyncio.Lock()

    @functools.cached_property
    def _spool(self) -> int:
        descriptor, path = tempfile.mkstemp()
        os.unlink(path)
        return descriptor

    def read(self, url: str, version: str, start: int, stop: int | None) -> Reply | None:
        if (url, version) not in self._places:
            return None
        offset, size = self._places[url, version]
        start, stop, _ = slice(start, stop).indices(size)
        return Reply(os.pread(self._spool, stop - start, offset + start), start, size, version)

    async def fetch(
        self, url: str, expected: str | None, sent: str, body: AsyncIterator[bytes], start: int, stop: int
    ) -> Reply:
        """Keep `body`, and give that part of it. `sent` is the server's word for its version, if it has one."""
        async with self._appending:
            version = expected
            if version is None or (url, version) not in self._places:  # or else another request has just fetched it
                size, digest = 0, hashlib.sha256()
                async for data in body:
                    self._write(url, data, self._end + size)
                    digest.update(data)
                    size += len(data)
                # A server that honours ranges only at times must keep the version that it gave then.
                version = sent if sent == expected else f"{sent}\n{digest.hexdigest()}"
                if (url, version) not in self._places:
                    self._places[url, version] = self._end, size
                    self._end += size
        reply = self.read(url, version, start, stop)
        assert reply
        return reply

    def _write(self, url: str, data: bytes, offset: int) -> None:
        with explained(url, f"downloaded to {tempfile.gettempdir()} (TMPDIR)"):
            while data:
                written = os.pwrite(self._spool, data, offset)
                data, offset = data[written:], offset + written
