"""Whole copies of files whose server ignores ranges, so that each is fetched once and not once per chunk."""

from __future__ import annotations

import asyncio
import hashlib
import os
import tempfile
from collections.abc import AsyncIterator

from recordkit.storage import network
from recordkit.storage.failures import explained
from recordkit.storage.remote_input import Reply, Request


def version_of_range(sent: str, expected: str | None) -> str:
    """A file that was opened by a download has a digest in its version too, which a range cannot be held to."""
    return expected if expected and expected.partition("\n")[0] == sent else sent


class Downloads:
    """Keeps them end to end in one nameless temporary file, which goes when the process ends, however it ends."""

    def __init__(self) -> None:
        self._end = 0
        self._places: dict[tuple[str, str], tuple[int, int]] = {}
        self._renewed: set[tuple[str, str]] = set()
        """A copy is fetched again only once, or a file with many damaged chunks would be fetched for each."""
        self._appending = asyncio.Lock()

    def read(self, request: Request) -> Reply | None:
        """Answer from a copy, if there is one that will do."""
        url, start, stop, version, _, afresh = request
        if version is None or (url, version) not in self._places or (afresh and (url, version) not in self._renewed):
            return None
        offset, size = self._places[url, version]
        start, stop, _ = slice(start, stop).indices(size)
        return Reply(os.pread(_spool(), stop - start, offset + start), start, size, version)

    async def fetch(self, request: Request, sent: str, body: AsyncIterator[bytes]) -> Reply:
        """Keep `body`, and answer from it. `sent` is the server's word for its version, if it has one."""
        url, expected = request.url, request.version
        async with self._appending:
            if reply := self.read(request):  # Another request has just fetched it.
                return reply
            size, digest = 0, hashlib.sha256()
            async for data in body:
                self._write(url, data, self._end + size)
                digest.update(data)
                size += len(data)
            if request.file_size not in (None, size):  # It may be an error page, which must not pass for the file.
                return Reply(b"", 0, size, sent)
            # A server that honours ranges only at times must keep the version that it gave then.
            version = sent if sent == expected else f"{sent}\n{digest.hexdigest()}"
            if request.afresh and version_of_range(sent, expected) == expected:
                version = expected  # Its digest may be that of the spoiled copy.
                self._renewed.add((url, version))
            if request.afresh or (url, version) not in self._places:
                self._places[url, version] = self._end, size
                self._end += size
        reply = self.read(request._replace(version=version, afresh=False))
        assert reply
        return reply

    def _write(self, url: str, data: bytes, offset: int) -> None:
        with explained(url, f"downloaded to {tempfile.gettempdir()} (TMPDIR)"):
            while data:
                written = os.pwrite(_spool(), data, offset)
                data, offset = data[written:], offset + written


def _spool() -> int:
    return network.per_process("spool", _nameless_file)


def _nameless_file() -> int:
    descriptor, path = tempfile.mkstemp()
    os.unlink(path)
    return descriptor
