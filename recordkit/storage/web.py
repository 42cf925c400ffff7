"""Files on web servers, to be read only."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

from recordkit.errors import StorageError
from recordkit.storage import failures, network
from recordkit.storage.paths import split_query
from recordkit.storage.remote import RemoteStore
from recordkit.storage.remote_input import Reply, Request
from recordkit.storage.web_client import WebClient


class WebStore(RemoteStore):
    def connect(self) -> WebClient:
        return WebClient.of(self.options)

    async def get(self, request: Request) -> Reply:
        return await self.system.get(request)

    def kind_of(self, path: str) -> str | None:
        """A server does not say what is a folder, except by the slash that its address ends in."""
        if split_query(path)[0].endswith("/"):
            return "directory"
        try:
            found = network.run(network.retried(path, "read", lambda: self.system.locate(path)))
        except failures.MissingFileError:
            return None
        return "directory" if found.path.endswith("/") else "file"

    def entries(self, folder: str) -> Iterator[tuple[str, bool]]:
        """The links on the folder's index page that lead into it."""
        folder = folder.rstrip("/") + "/"
        for link in self.call(folder, "listed", self.system.links, folder):
            name = link.removeprefix(folder).removeprefix("./").rstrip("/")
            if name.strip(".") and not any(character in name for character in "/?#"):
                yield folder + name, link.endswith("/")

    def _refuse(self, *arguments: Any, **_: Any) -> NoReturn:
        raise StorageError(f"{arguments[0]}: a web address can only be read. Write to a local path or to s3://.")

    create = make_folder = remove = rename = _refuse
