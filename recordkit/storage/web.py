"""Files on web servers, to be read only."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn
from urllib.parse import quote

import fsspec

from recordkit.errors import StorageError
from recordkit.storage import failures, network
from recordkit.storage.downloads import Downloads, version_of_range
from recordkit.storage.remote import RemoteStore
from recordkit.storage.remote_input import Reply, Request, parse_content_range, range_header


class WebStore(RemoteStore):
    def connect(self) -> Any:
        return network.per_process(("web", repr(self.options)), self._new_system)

    def _new_system(self) -> Any:
        import aiohttp

        timeout = aiohttp.ClientTimeout(sock_connect=10, sock_read=30)  # the default ends a download at five minutes
        options = self.options | {"client_kwargs": {"timeout": timeout} | self.options.get("client_kwargs", {})}
        return fsspec.filesystem("https", loop=network.event_loop(), skip_instance_cache=True, **options)

    async def get(self, request: Request) -> Reply:
        url, start, stop, version, _ = request
        downloads = network.per_process("downloads", Downloads)
        if reply := downloads.read(request):
            return reply
        async with await self._request(url, start, stop) as response:
            sent = response.headers.get("ETag") or response.headers.get("Last-Modified", "")
            span = response.headers.get("Content-Range", "bytes */0")
            if response.status == 416:  # it is empty, or shorter than it was
                return Reply(b"", *parse_content_range(span), sent)
            response.raise_for_status()
            if response.status == 206:
                return Reply(await response.read(), *parse_content_range(span), version_of_range(sent, version))
            if stop is None:
                raise NotImplementedError("the end of a file is not worth a second download")
            return await downloads.fetch(request, sent, response.content.iter_any())

    def kind_of(self, path: str) -> str | None:
        """A server does not say what is a folder, except by the slash that its address ends in."""

        async def probe() -> str:
            async with await self._request(path, 0, 1) as response:
                if response.status != 416:
                    response.raise_for_status()
                return "directory" if response.url.path.endswith("/") else "file"

        if path.partition("?")[0].endswith("/"):
            return "directory"
        try:
            return network.run(network.retried(path, "read", probe))
        except failures.MissingFileError:
            return None

    def entries(self, folder: str) -> Iterator[tuple[str, bool]]:
        """The links on the folder's index page that lead into it."""
        folder = folder.rstrip("/") + "/"
        for link in self.call(folder, "listed", self.system.ls, folder, False):
            name = link.removeprefix(folder).removeprefix("./").rstrip("/")
            if name.strip(".") and not any(character in name for character in "/?#"):
                yield folder + name, link.endswith("/")

    def _refuse(self, *arguments: Any, **_: Any) -> NoReturn:
        raise StorageError(f"{arguments[0]}: a web address can only be read. Write to a local path or to s3://.")

    create = make_folder = remove = rename = _refuse

    async def _request(self, url: str, start: int, stop: int | None) -> Any:
        """Through fsspec's session, since its own `cat_file` keeps the status and the headers to itself."""
        from yarl import URL

        options = dict(self.system.kwargs)
        headers = {**options.pop("headers", {}), "Range": range_header(start, stop), "Accept-Encoding": "identity"}
        # Escapes stay as they were typed, or a signed URL would no longer match its signature.
        address = URL(quote(url.partition("#")[0], safe="%/:=&?~+!$,;'@()*[]"), encoded=True)
        session = await self.system.set_session()
        return await session.get(address, headers=headers, auto_decompress=False, **options)
