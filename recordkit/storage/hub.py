"""Files on the Hugging Face Hub.

Its file system lists folders, and knows each file's address and the user's token. The bytes come by plain range
requests, because that file system would fetch megabytes beyond each range, and not say which version they are from.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from typing import Any

import fsspec

from recordkit.storage import network
from recordkit.storage.cache import DiskCache
from recordkit.storage.remote import RemoteStore
from recordkit.storage.remote_input import Reply, Request
from recordkit.storage.web_client import WebClient


class HubStore(RemoteStore):
    def __init__(self, scheme: str, options: dict[str, Any], cache: DiskCache | None) -> None:
        super().__init__(scheme, options, cache)
        self._system: Any = None
        self._addresses: dict[str, str] = {}  # They travel to workers, which so need none of the Hub's rationed API.

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_system": None}

    def connect(self) -> Any:
        # It remembers every listing, whatever it is told. One of our own starts with none, and lasts for one job.
        self._system = self._system or fsspec.filesystem("hf", **{**self.options, "skip_instance_cache": True})
        return self._system

    async def get(self, request: Request) -> Reply:
        url, system = request.url, self.system
        listing = network.per_process("hub listing", asyncio.Lock)  # The file system's memory is not safe for threads.
        if url not in self._addresses:
            async with listing:
                self._addresses[url] = await asyncio.to_thread(_address_of, system, url)
        headers = await asyncio.to_thread(_headers_of, system)
        reply = await WebClient.of({}).get(request._replace(url=self._addresses[url]), headers)
        if reply.version:
            return reply
        async with listing:
            return reply._replace(version=await asyncio.to_thread(_listed_version, system, url))

    def entries(self, folder: str) -> Iterator[tuple[str, bool]]:
        self.call(folder, "listed", self.system.invalidate_cache, folder)
        return super().entries(folder)

    def check_target(self, path: str, overwrite: bool) -> None:
        self.call(path, "written", self.system.invalidate_cache, path)
        super().check_target(path, overwrite)


def _address_of(system: Any, url: str) -> str:
    if system.info(url)["type"] != "file":
        raise FileNotFoundError(url)
    return system.url(url)


def _headers_of(system: Any) -> dict[str, str]:
    from huggingface_hub.utils import build_hf_headers

    return build_hf_headers(token=system.token)


def _listed_version(system: Any, url: str) -> str:
    """Ask for the version that a mirror has left out of its reply. This comes second, so a change in between shows."""
    system.invalidate_cache(url)
    return str(system.info(url).get("blob_id"))
