"""This store reads and writes files on the machine's own disks."""

from __future__ import annotations

import contextlib
import difflib
import errno
import glob
import io
import os
import stat
import zlib
from collections.abc import Hashable, Sequence
from typing import Any, BinaryIO

import numpy as np

from recordkit.errors import StorageError
from recordkit.kernels.pread import pread_ranges
from recordkit.storage import failures
from recordkit.storage.atomic import AtomicOutput
from recordkit.storage.failures import explained
from recordkit.storage.files import Allocate, ByteRange, InputFile, LocalFile, OutputFile, Store, new_block
from recordkit.storage.local_draft import LocalDraft, make_folder
from recordkit.storage.paths import with_extension

_END_BYTES = 4096


class LocalStore(Store):
    def open(self, path: str) -> InputFile:
        return LocalInput(path)

    def create(self, path: str, overwrite: bool) -> OutputFile:
        with explained(path, "written"):
            return AtomicOutput(self, path, overwrite, LocalDraft(path, overwrite))

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def files_in(self, folder: str, recursive: bool) -> list[str]:
        with explained(folder, "listed"), os.scandir(folder) as entries:
            # A broken link is listed, so that it fails when opened instead of being left out in silence.
            found = [(entry.path, entry.is_dir()) for entry in entries]
        files = [path for path, is_folder in found if not is_folder]
        for path, is_folder in found:
            if recursive and is_folder and not _is_within(folder, path):
                files += self.files_in(path, recursive)
        return files

    def matches(self, pattern: str) -> list[str]:
        return glob.glob(pattern, recursive=True)

    def make_folder(self, path: str) -> None:
        with explained(path, "made"):
            make_folder(path)

    def remove(self, path: str) -> None:
        with explained(path, "removed"), contextlib.suppress(FileNotFoundError):
            (os.rmdir if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)

    def rename(self, old: str, new: str) -> None:
        with explained(old, f"renamed to {new}"):
            os.replace(old, new)

    def identity(self, path: str) -> Hashable:
        try:
            status = os.stat(path)
        except OSError:
            return os.path.realpath(path)
        return status.st_dev, status.st_ino

    def version(self, path: str) -> str:
        with explained(path, "read"):
            status = os.stat(path)
        # `cp -p` can preserve the modification time, but not the change time.
        return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


class LocalInput(InputFile):
    is_remote = False

    def __init__(self, name: str) -> None:
        self.name = name
        with explained(name, "read"):
            try:
                status = os.stat(name)
            except FileNotFoundError:
                raise failures.missing(name, _nearest_name(name)) from None
            self._path = os.fsencode(name if os.path.isabs(name) else os.path.join(os.getcwd(), name))
        if stat.S_ISDIR(status.st_mode):
            raise failures.not_a_file(name)
        if not stat.S_ISREG(status.st_mode):
            raise StorageError(f"{name} is a pipe or a device, which cannot be read twice. Save it as a file first.")
        # The modification time is left out, because a backup or `touch` may change it during a job that runs for days.
        self._inode, self.size = status.st_ino, status.st_size
        with explained(name, "read"), io.FileIO(self._path) as file:
            self._likeness = _likeness_of(file)

    @property
    def local(self) -> LocalFile:
        return self._path, self._inode, self.size

    def read_ranges(self, ranges: Sequence[ByteRange], allocate: Allocate | None = None) -> list[np.ndarray]:
        try:
            try:
                return pread_ranges(self._path, self._inode, self.size, ranges, allocate or new_block)
            except OSError as error:
                if error.errno != errno.ESTALE:
                    raise
            with self.stream():  # This learns the file's new number, which the disk keeps while the file is open.
                return pread_ranges(self._path, self._inode, self.size, ranges, allocate or new_block)
        except IndexError:
            raise failures.outside(self.name, self.size, ranges) from None
        except OSError as error:
            raise self._failure(error) from None

    def stream(self) -> BinaryIO:
        try:
            raw = _ExplainedFile(self._path, self.name)
        except OSError as error:
            raise self._failure(error) from None
        try:
            with explained(self.name, "read"):
                self._recognize(raw)
        except BaseException:
            raw.close()
            raise
        return io.BufferedReader(raw, 1 << 16)

    def sibling(self, extension: str) -> InputFile | None:
        path = with_extension(os.fsdecode(self._path), extension)
        if not os.path.isfile(path):
            return None
        file = LocalInput(path)
        file.name = with_extension(self.name, extension)
        return file

    def _recognize(self, file: io.FileIO) -> None:
        """Make sure that `file` is the one that was opened, though a FUSE mount may have given it a new number."""
        status = os.fstat(file.fileno())
        if status.st_size != self.size or (status.st_ino != self._inode and _likeness_of(file) != self._likeness):
            raise failures.changed(self.name)
        self._inode = status.st_ino

    def _failure(self, error: OSError) -> StorageError:
        if error.errno in (errno.ESTALE, errno.ENOENT):
            return failures.changed(self.name)
        return failures.failure(self.name, "read", error)


class _ExplainedFile(io.FileIO):
    """A failing disk or a shrinking file raises StorageError here, so neither passes for bad data or a clean end."""

    def __init__(self, path: bytes, name: str) -> None:
        # Without O_NONBLOCK, a pipe that had taken the file's place would hang the call.
        super().__init__(path, opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK))
        self.name, self._size = name, os.fstat(self.fileno()).st_size

    def readinto(self, buffer: Any) -> int | None:
        with explained(self.name, "read"):
            count = super().readinto(buffer)
        if not count and len(buffer):
            self._check_end()
        return count

    def readall(self) -> bytes:
        with explained(self.name, "read"):
            data = super().readall()
        self._check_end()
        return data

    def _check_end(self) -> None:
        if self.tell() < self._size:
            raise failures.changed(self.name)


def _likeness_of(file: io.FileIO) -> tuple[int, int, int]:
    """Return the time and the two ends of a file. Clocks tick too coarsely for the time alone to tell two apart."""
    status = os.fstat(file.fileno())
    head = os.pread(file.fileno(), _END_BYTES, 0)
    tail = os.pread(file.fileno(), _END_BYTES, status.st_size - _END_BYTES) if status.st_size > _END_BYTES else b""
    return status.st_mtime_ns, zlib.crc32(head), zlib.crc32(tail)


def _is_within(path: str, folder: str) -> bool:
    """Return whether `path` lies in `folder`. A link to an enclosing folder would be listed without end."""
    folder = os.path.realpath(folder)
    return os.path.commonpath([os.path.realpath(path), folder]) == folder


def _nearest_name(path: str) -> str:
    folder, name = os.path.split(path)
    with contextlib.suppress(OSError):
        for close in difflib.get_close_matches(name, os.listdir(folder or ".")[:1000], n=1, cutoff=0.8):
            return f"Did you mean {os.path.join(folder, close)}?" if close != name else "It is a broken link."
    return "Check the path."
