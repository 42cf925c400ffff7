"""The folder under which the files must lie that a table names. A table may come from anyone, so no path leaves it."""

from __future__ import annotations

import os
import posixpath
from urllib.parse import unquote

from recordkit.conversion.blobs import BadFileError
from recordkit.storage import is_url, join
from recordkit.storage.paths import is_web


class Root:
    """Messages call it by its `title`, as the folder itself may be a temporary copy."""

    def __init__(self, folder: str, title: str | None = None) -> None:
        self.title = title or folder or "."
        self.folder = folder if is_url(folder) else os.path.realpath(folder)

    def resolved(self, path: str, start: str | None = None) -> str:
        """Return where a path leads from `start`, which is by default the root. A local file is known to be there."""
        if not path or "\0" in path:
            raise BadFileError(f"{path!r} is no path. Mend it.")
        return self._url(path, start or self.folder) if is_url(self.folder) else self._local(path, start or self.folder)

    def missing(self, path: str) -> BadFileError:
        return BadFileError(
            f"there is no file {path!r:.200} under {self.title}. Mend the path, give --root if the paths start from "
            "another folder, or go on past such rows with --bad-rows FILE."
        )

    def _local(self, path: str, start: str) -> str:
        if is_url(path):
            raise self._outside(path)
        for spelling in dict.fromkeys([path, path.replace("\\", "/")]):  # The table may have been made on Windows.
            real = os.path.realpath(os.path.join(start, spelling))
            if not real.startswith(os.path.join(self.folder, "")) and real != self.folder:
                raise self._outside(path)
            if os.path.isfile(real):
                return real
        raise self.missing(path)

    def _url(self, path: str, start: str) -> str:
        top = _address(self.folder)
        inner = _address(path)[:-1] if is_url(path) else _address(start) + path.replace("\\", "/")
        below = posixpath.normpath(inner.removeprefix(top))
        if path.startswith("/") or not inner.startswith(top) or below.split("/")[0] in ("", ".", ".."):
            raise self._outside(path)
        return join(self.folder, below)

    def _outside(self, path: str) -> BadFileError:
        return BadFileError(
            f"{path!r:.200} leads out of {self.title}. If it may, give a --root that holds the file it leads to."
        )


def _address(url: str) -> str:
    """Return a URL as a folder's, with the names in it spelt as a table spells them."""
    return (unquote(url.partition("?")[0]) if is_web(url) else url).rstrip("/") + "/"
