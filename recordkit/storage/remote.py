"""Files behind any fsspec file system. `s3.py`, `web.py` and `hub.py` do better for their own kinds."""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import re
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import fsspec
import fsspec.asyn

from recordkit.errors import StorageError, UsageError
from recordkit.storage import failures, network
from recordkit.storage.atomic import AtomicOutput, Draft, temporary_name
from recordkit.storage.cache import DiskCache
from recordkit.storage.files import InputFile, OutputFile, Store
from recordkit.storage.paths import base_name, join
from recordkit.storage.remote_input import RemoteInput, Reply, Request

T = TypeVar("T")

# Before fsspec 2025.3.2, a forked child waits for ever on its parent's event loop, whose thread it does not have.
os.register_at_fork(after_in_child=fsspec.asyn.reset_lock)


class RemoteStore(Store):
    """Holds only settings, so it pickles and forks. Each process makes its own connections."""

    def __init__(self, scheme: str, options: dict[str, Any], cache: DiskCache | None) -> None:
        self.scheme, self.options, self.cache = scheme, options, cache
        self._just_matched: dict[str, bool] = {}  # spares a request for each of a pattern's ten thousand shards

    @property
    def system(self) -> Any:
        """The fsspec file system."""
        try:
            return self.connect()
        except ImportError as error:
            remedy = "pip install s3fs" if self.scheme.startswith("s3") else str(error)
            raise StorageError(f"{self.scheme}:// needs a package that is not installed: {remedy}") from None
        except (ValueError, TypeError, KeyError) as error:
            raise UsageError(f"{self.scheme}:// cannot be used: {error}. Check the URL and storage_options.") from None

    def connect(self) -> Any:
        # A remembered listing would hide shards that were written or removed since.
        return fsspec.filesystem(self.scheme, **{"use_listings_cache": False, **self.options})

    async def get(self, request: Request) -> Reply:
        """Make one attempt at a range."""
        url, start, stop = request[:3]
        data = await asyncio.to_thread(self.system.cat_file, url, start, stop)
        info = await asyncio.to_thread(self.system.info, url)  # afterwards, so that a change in between shows
        size = info["size"]
        return Reply(data, start if start >= 0 else max(0, size + start), size, repr(sorted(_marks(info))))

    def open(self, path: str) -> InputFile:
        try:
            return RemoteInput(path, self.get, self.cache)
        except failures.MissingFileError:
            if self.is_folder(path):
                raise failures.not_a_file(path) from None
            raise

    def create(self, path: str, overwrite: bool) -> OutputFile:
        self.check_target(path, overwrite)
        return AtomicOutput(self, path, overwrite, _HiddenFile(self, path, overwrite))

    def check_target(self, path: str, overwrite: bool) -> None:
        kind = "directory" if path.endswith("/") else self.kind_of(path)
        if kind == "directory":
            raise failures.not_a_file(path)
        if kind and not overwrite:
            raise failures.existing(path)

    def kind_of(self, path: str) -> str | None:
        """Either "file", "directory" or None."""
        try:
            return self.call(path, "read", self.system.info, path.rstrip("/"))["type"]
        except failures.MissingFileError:
            return None

    def exists(self, path: str) -> bool:
        return self.kind_of(path) is not None

    def is_folder(self, path: str) -> bool:
        is_folder = self._just_matched.pop(path, None)
        return self.kind_of(path) == "directory" if is_folder is None else is_folder

    def entries(self, folder: str) -> Iterator[tuple[str, bool]]:
        """The URL of each thing in a folder, and whether it is a folder."""
        itself = self.system._strip_protocol(folder).strip("/")
        for entry in self.call(folder, "listed", self.system.ls, folder, True):
            if entry["name"].strip("/") != itself:  # consoles mark a folder by an empty object of its name
                yield join(folder, base_name(entry["name"])), entry["type"] == "directory"

    def files_in(self, folder: str, recursive: bool) -> list[str]:
        return [path for path, is_folder in self._walk(folder, math.inf if recursive else 1) if not is_folder]

    def matches(self, pattern: str) -> list[str]:
        root = re.split(r"[*?[]", pattern)[0].rpartition("/")[0] + "/"
        rest = pattern.removeprefix(root).rstrip("/")
        wanted = re.compile(fsspec.utils.glob_translate(rest))
        found = self._walk(root, math.inf if "**" in rest else rest.count("/") + 1)
        self._just_matched = {
            path: is_folder
            for path, is_folder in found
            if wanted.match(path.removeprefix(root)) and not base_name(path).startswith(".")
        }
        return list(self._just_matched)

    def make_folder(self, path: str) -> None:
        self.call(path, "made", lambda: self.system.makedirs(path, exist_ok=True))

    def remove(self, path: str) -> None:
        if kind := self.kind_of(path):
            self.call(path, "removed", self.system.rmdir if kind == "directory" else self.system.rm_file, path)

    def rename(self, old: str, new: str) -> None:
        self.call(old, f"renamed to {new}", self.system.cp_file, old, new)
        self.call(old, "removed", self.system.rm_file, old)

    def identity(self, path: str) -> Hashable:
        return os.path.normpath(path)

    def version(self, path: str) -> str:
        return RemoteInput(path, self.get, self.cache).key

    def call(self, url: str, action: str, method: Callable[..., T], *arguments: Any) -> T:
        """The result of a blocking method of the file system, tried again as need be."""
        return network.run(network.retried(url, action, lambda: asyncio.to_thread(method, *arguments)))

    def _walk(self, folder: str, depth: float) -> Iterator[tuple[str, bool]]:
        """fsspec's own `find` and `glob` leave out a folder that fails to list, and so would lose records."""
        for path, is_folder in self.entries(folder):
            yield path, is_folder
            if is_folder and depth > 1:
                yield from self._walk(path, depth - 1)


class _HiddenFile(Draft):
    """For a file system that may show a file while it is being written."""

    def __init__(self, store: RemoteStore, url: str, overwrite: bool) -> None:
        self._store, self._url, self._overwrite = store, url, overwrite
        folder, _, name = url.rpartition("/")
        self._temporary = f"{folder}/{temporary_name(name)}"
        self._file = store.call(url, "written", store.system.open, self._temporary, "wb")

    def append(self, data: memoryview) -> None:
        self._file.write(data)

    def publish(self) -> None:
        self._file.close()
        self._store.check_target(self._url, self._overwrite)
        self._store.rename(self._temporary, self._url)

    def clean_up(self) -> None:
        with contextlib.suppress(Exception):
            self._file.close()
            self._store.system.rm_file(self._temporary)


def _marks(info: dict[str, Any]) -> list[tuple[str, str]]:
    """Whatever a file system says of a file that changes when it is written."""
    names = ("etag", "generation", "mtime", "created", "updated", "last_modified", "lastmodified")
    return [(name, str(value)) for name, value in info.items() if name.lower() in names]
