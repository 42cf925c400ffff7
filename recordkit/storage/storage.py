"""The one door to files, local or remote."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from recordkit.errors import UsageError
from recordkit.storage.cache import CacheOption, DiskCache
from recordkit.storage.failures import ForbiddenError, MissingFileError
from recordkit.storage.files import InputFile, OutputFile, Store
from recordkit.storage.local import LocalStore
from recordkit.storage.paths import AnyPath, has_wildcards, in_natural_order, is_url, path_text, scheme_of


class Storage:
    """Takes paths and URLs alike. It pickles, and every failure is a StorageError.

    `options` go to the fsspec file system of each URL. `cache` keeps what is read from URLs on local disk.
    """

    def __init__(self, options: Mapping[str, Any] | None = None, cache: CacheOption = None) -> None:
        if not isinstance(options, Mapping | None):
            raise UsageError(f"storage_options is a dict such as {{'anon': True}}, not a {type(options).__name__}.")
        self.options = dict(options or {})
        self._cache = None if cache is None else DiskCache(cache)
        self._stores: dict[str | None, Store] = {None: LocalStore()}

    def open(self, path: AnyPath) -> InputFile:
        store, path = self._locate(path)
        return store.open(path)

    def create(self, path: AnyPath, overwrite: bool = False) -> OutputFile:
        """Start a file, and any folders above it. What has that name now is untouched until the commit."""
        store, path = self._locate(path)
        return store.create(path, overwrite)

    def exists(self, path: AnyPath) -> bool:
        store, path = self._locate(path)
        return store.exists(path)

    def is_known_to_exist(self, path: AnyPath) -> bool:
        """Like `exists`, but False if the store will not say, as S3 will not without the right to list.

        This is for an early check of an output, whose name `create` guards in any case.
        """
        try:
            return self.exists(path)
        except ForbiddenError:
            return False

    def is_folder(self, path: AnyPath) -> bool:
        store, path = self._locate(path)
        return store.is_folder(path)

    def glob(self, pattern: AnyPath) -> list[str]:
        """The files and folders that match, in natural order. An existing path stands for itself."""
        store, pattern = self._locate(pattern)
        if is_url(pattern) and not has_wildcards(pattern):
            return [pattern]  # opening it will tell whether it is there, with no extra request
        if store.exists(pattern):
            return [pattern]
        if not has_wildcards(pattern):
            return [store.open(pattern).name]  # raises, and says best what is wrong
        if matches := store.matches(pattern):
            return in_natural_order(matches)
        raise MissingFileError(f"{pattern}: no file matches. Check the pattern.")

    def list(self, folder: AnyPath, recursive: bool = False) -> list[str]:
        """The full paths of a folder's files, hidden ones too, in natural order: part-2 comes before part-10."""
        store, folder = self._locate(folder)
        return in_natural_order(store.files_in(folder, recursive))

    def make_folder(self, path: AnyPath) -> None:
        """Make a folder and those above it, unless it is there."""
        store, path = self._locate(path)
        store.make_folder(path)

    def remove(self, path: AnyPath) -> None:
        """Remove a file or an empty folder, if it is there."""
        store, path = self._locate(path)
        store.remove(path)

    def rename(self, old: AnyPath, new: AnyPath) -> None:
        """Move a file within one store, replacing any file at `new`."""
        store, old = self._locate(old)
        store.rename(old, path_text(new))

    def same_file(self, first: AnyPath, second: AnyPath) -> bool:
        """Whether two paths lead to one place, however they are spelled."""
        (store, first), (other_store, second) = self._locate(first), self._locate(second)
        return store.identity(first) == other_store.identity(second)

    def version(self, path: AnyPath) -> str:
        """Text that changes when the file's content does."""
        store, path = self._locate(path)
        return store.version(path)

    def _locate(self, path: AnyPath) -> tuple[Store, str]:
        path = path_text(path)
        scheme = scheme_of(path)
        if scheme is not None and scheme not in self._stores:
            self._stores[scheme] = _remote_store(scheme, self.options, self._cache)
        return self._stores[scheme], path


def _remote_store(scheme: str, options: dict[str, Any], cache: DiskCache | None) -> Store:
    # Imported here, because asyncio and fsspec take longer to load than the rest of the package.
    from recordkit.storage.hub import HubStore
    from recordkit.storage.remote import RemoteStore
    from recordkit.storage.s3 import S3Store
    from recordkit.storage.web import WebStore

    kinds = {"s3": S3Store, "s3a": S3Store, "http": WebStore, "https": WebStore, "hf": HubStore}
    return kinds.get(scheme, RemoteStore)(scheme, options, cache)
