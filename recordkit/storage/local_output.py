"""Local files that appear whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import weakref
from collections.abc import Iterator
from typing import Any

from recordkit.errors import StorageError
from recordkit.storage import failures
from recordkit.storage.failures import explained
from recordkit.storage.files import OutputFile, bytes_of


class LocalOutput(OutputFile):
    """Writes `.NAME.RANDOM.tmp` beside the target. Nothing is buffered, so a killed process leaves there all
    that it wrote, for `recordkit repair`."""

    def __init__(self, name: str, overwrite: bool) -> None:
        self.name, self.size = name, 0
        self._overwrite, self._owner, self._is_committed = overwrite, os.getpid(), False
        with explained(name, "written"):
            _check_target(name, overwrite)
            self._target = os.path.realpath(name)  # so that a link is written through, not replaced
            folder, base = os.path.split(self._target)
            make_folder(folder)
            self._temporary = os.path.join(folder, f".{base[:56]}.{os.urandom(6).hex()}.tmp")
            self._file = io.FileIO(self._temporary, "x")
        self._clean_up = weakref.finalize(self, _clean_up, self._file, self._temporary, self._owner)

    def write(self, data: Any) -> int:
        rest = whole = bytes_of(data)
        with self._writing():
            while rest:
                rest = rest[self._file.write(rest) :]
            self.size += len(whole)
        return len(whole)

    def commit(self) -> None:
        if self._is_committed:
            return
        with self._writing():
            os.fsync(self._file.fileno())
            self._file.close()
            if self._overwrite:
                os.replace(self._temporary, self._target)
            else:
                self._take_free_name()
            self._is_committed = True
        self._clean_up()
        _sync_folder(os.path.dirname(self._target))

    def discard(self) -> None:
        self._clean_up()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """After any failure the file may have a hole, so it can never be committed."""
        if os.getpid() != self._owner:
            raise failures.forked(self.name)
        if self._file.closed:
            raise failures.abandoned(self.name)
        try:
            with explained(self.name, "written"):
                yield
        except BaseException:
            self.discard()
            raise

    def _take_free_name(self) -> None:
        try:
            os.link(self._temporary, self._target)  # unlike a rename, fails if another writer came first
        except OSError:
            if os.path.lexists(self._target):
                raise failures.existing(self.name) from None
            os.rename(self._temporary, self._target)  # the disk has no hard links


def make_folder(path: str) -> None:
    try:
        os.makedirs(path, exist_ok=True)
    except FileExistsError:
        raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR)) from None


def _check_target(name: str, overwrite: bool) -> None:
    if name.endswith("/") or os.path.isdir(name):
        raise failures.not_a_file(name)
    with contextlib.suppress(FileNotFoundError):
        os.stat(name)  # a name that is too long fails here, and not after hours of writing
        if not os.path.isfile(name):
            raise StorageError(f"{name} is a pipe or a device, which cannot be replaced whole. Write to a file.")
        if not overwrite:
            raise failures.existing(name)


def _clean_up(file: io.FileIO, temporary: str, owner: int) -> None:
    with contextlib.suppress(OSError):
        file.close()
    if os.getpid() == owner:  # a forked child leaves its parent's file alone
        with contextlib.suppress(OSError):
            os.unlink(temporary)


def _sync_folder(folder: str) -> None:
    """Make the new name survive a power cut. Some network disks refuse this, and have no need of it."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
