"""Local files that appear whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import io
import os

from recordkit.errors import StorageError
from recordkit.storage import failures
from recordkit.storage.atomic import Draft, temporary_name


class LocalDraft(Draft):
    """The file `.NAME.RANDOM.tmp` beside the target. Nothing is buffered, so a killed process leaves there all
    that it wrote, for `recordkit repair`."""

    def __init__(self, name: str, overwrite: bool) -> None:
        _check_target(name, overwrite)
        self._name, self._overwrite = name, overwrite
        self._target = os.path.realpath(name)  # so that a link is written through, not replaced
        folder, base = os.path.split(self._target)
        make_folder(folder)
        _check_renaming(name, folder, base)
        self._temporary = os.path.join(folder, temporary_name(base))
        self._file = io.FileIO(self._temporary, "x")

    def append(self, data: memoryview) -> None:
        while data:
            data = data[self._file.write(data) :]

    def publish(self) -> None:
        os.fsync(self._file.fileno())
        self._file.close()
        if self._overwrite:
            os.replace(self._temporary, self._target)
        else:
            self._take_free_name()
        _sync_folder(os.path.dirname(self._target))

    def clean_up(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
        with contextlib.suppress(OSError):
            os.unlink(self._temporary)

    def _take_free_name(self) -> None:
        try:
            os.link(self._temporary, self._target)  # unlike a rename, fails if another writer came first
        except OSError:
            if os.path.lexists(self._target):
                raise failures.existing(self._name) from None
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


def _check_renaming(name: str, folder: str, base: str) -> None:
    """Refuse a disk on which the file could not be given its name, before hours are spent on writing it."""
    probe, renamed = (os.path.join(folder, temporary_name(base)) for _ in range(2))
    try:
        with io.FileIO(probe, "x") as file:
            file.write(b"\0")  # Some mounts are slow to store an empty file, and cannot remove it meanwhile.
        try:
            os.rename(probe, renamed)
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM):
                raise
            raise StorageError(
                f"{name}: cannot be written, since this disk cannot rename a file, which is how one appears whole. "
                "If it is a mounted bucket, such as Mountpoint for S3, write to its URL: s3://BUCKET/KEY."
            ) from None
    finally:
        for path in (probe, renamed):
            with contextlib.suppress(OSError):
                os.unlink(path)


def _sync_folder(folder: str) -> None:
    """Make the new name survive a power cut. Some network disks refuse this, and have no need of it."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
