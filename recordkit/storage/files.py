"""The rest of the package sees every file, local or remote, through these interfaces."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from types import TracebackType
from typing import Any, BinaryIO

import numpy as np

ByteRange = tuple[int, int]
"""A byte range is an offset and a size."""
LocalFile = tuple[bytes, int, int]
"""A local file is known by its path, its inode and its size."""
Allocate = Callable[[int], np.ndarray]
"""An allocator returns a uint8 array of the given size. Passing one lets a caller choose the memory to fill."""


def new_block(size: int) -> np.ndarray:
    """Allocate fresh memory. This is the default `Allocate`."""
    return np.empty(size, np.uint8)


def bytes_of(data: Any) -> memoryview:
    """View any contiguous buffer as flat bytes."""
    if isinstance(data, np.ndarray):
        data = np.ascontiguousarray(data).reshape(-1).view(np.uint8)  # A memoryview cannot cast times or empty shapes.
    return memoryview(data).cast("B")


class InputFile(ABC):
    """An input file reads the version that was opened. It holds no descriptor and no position, so it can be pickled,
    forked and shared between threads. Every failure is a StorageError, as is finding the file replaced or cut."""

    name: str
    """Messages use this path or URL, which is spelled as the user gave it."""
    size: int
    is_remote: bool
    """Requests for a remote file are slow, so it pays to make few of them and to run them at the same time."""
    key: str
    """Only a remote file has this. It is what `Storage.version` gives for the version that was opened."""

    @abstractmethod
    def read_ranges(self, ranges: Sequence[ByteRange], allocate: Allocate | None = None) -> list[np.ndarray]:
        """Return exactly the bytes of each range, as uint8 arrays that may be read-only."""

    @abstractmethod
    def stream(self) -> BinaryIO:
        """Open a buffered, seekable reader for libraries that want a file object. The caller closes it."""

    @abstractmethod
    def sibling(self, extension: str) -> InputFile | None:
        """Open the file that has the same name but the given extension, or return None if there is none."""

    def afresh(self) -> InputFile:
        """Return the same version of this file, whose reads go past every cache and replace what it holds.

        Bytes that fail a checksum may have been spoiled on their way, and are worth reading once more like this.
        """
        return self

    @property
    def local(self) -> LocalFile | None:
        """What a kernel needs to read the file by itself, if it can."""
        return None

    def read(self, offset: int, size: int) -> bytes:
        return self.read_ranges([(offset, size)])[0].tobytes()

    def read_unsplit(self, offset: int, size: int) -> bytes:
        """Like `read`, but in one request however long the range, for a caller that plans its own requests."""
        return self.read(offset, size)


class OutputFile(ABC):
    """An output file appears whole, on `commit`, or not at all. A `with` block commits unless it raises."""

    name: str
    size: int
    """This counts the bytes written so far."""
    names: list[str]
    """These are the names of this file and of its siblings."""

    @abstractmethod
    def write(self, data: Any) -> int:
        """Append any contiguous buffer."""

    @abstractmethod
    def commit(self) -> None:
        """Make the file durable, and give it its name."""

    @abstractmethod
    def discard(self) -> None:
        """Remove all that was written. After `commit`, this does nothing."""

    @abstractmethod
    def sibling(self, extension: str) -> OutputFile:
        """Start a file that has the same name but the given extension. It is committed just before this
        one, or discarded with it."""

    def __enter__(self) -> OutputFile:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            if kind is None:
                self.commit()
        finally:
            self.discard()


class Store(ABC):
    """A store is one kind of place for files. `Storage` chooses one for each path, and documents the methods."""

    @abstractmethod
    def open(self, path: str) -> InputFile: ...
    @abstractmethod
    def create(self, path: str, overwrite: bool) -> OutputFile: ...
    @abstractmethod
    def exists(self, path: str) -> bool: ...
    @abstractmethod
    def is_folder(self, path: str) -> bool: ...
    @abstractmethod
    def files_in(self, folder: str, recursive: bool) -> list[str]: ...
    @abstractmethod
    def matches(self, pattern: str) -> list[str]: ...
    @abstractmethod
    def make_folder(self, path: str) -> None: ...
    @abstractmethod
    def remove(self, path: str) -> None: ...
    @abstractmethod
    def rename(self, old: str, new: str) -> None: ...
    @abstractmethod
    def identity(self, path: str) -> Hashable: ...
    @abstractmethod
    def version(self, path: str) -> str: ...
