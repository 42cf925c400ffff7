"""What the rest of the package sees of a file, wherever it lives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from types import TracebackType
from typing import Any, BinaryIO

import numpy as np

ByteRange = tuple[int, int]
"""An offset and a size, in bytes."""
Allocate = Callable[[int], np.ndarray]
"""Gives a uint8 array of that size, so that a caller can reuse its memory."""


def new_block(size: int) -> np.ndarray:
    """The `Allocate` that reuses nothing."""
    return np.empty(size, np.uint8)


def bytes_of(data: Any) -> memoryview:
    """Any contiguous buffer as a flat row of bytes."""
    if isinstance(data, np.ndarray):
        data = np.ascontiguousarray(data).reshape(-1).view(np.uint8)  # times and empty shapes cannot be cast
    return memoryview(data).cast("B")


class InputFile(ABC):
    """A file as it was when opened. It holds no descriptor and no position, so it pickles, forks and is
    shared between threads freely. Every failure, a file since replaced or cut among them, is a StorageError."""

    name: str
    """The path or URL as the user gave it, for messages."""
    size: int
    is_remote: bool
    """Whether a request takes so long that it pays to make few, and many at a time."""

    @abstractmethod
    def read_ranges(self, ranges: Sequence[ByteRange], allocate: Allocate | None = None) -> list[np.ndarray]:
        """Exactly those bytes, as a uint8 array for each range. They may be read-only."""

    @abstractmethod
    def stream(self) -> BinaryIO:
        """A new buffered, seekable reader, for libraries that want a file object. The caller closes it."""

    @abstractmethod
    def sibling(self, extension: str) -> InputFile | None:
        """The file beside this one whose name has that extension instead, if there is one."""

    def read(self, offset: int, size: int) -> bytes:
        return self.read_ranges([(offset, size)])[0].tobytes()


class OutputFile(ABC):
    """A file that appears whole, on `commit`, or not at all. A `with` block commits unless it raises."""

    name: str
    size: int
    """The bytes written so far."""

    @abstractmethod
    def write(self, data: Any) -> int:
        """Append any contiguous buffer."""

    @abstractmethod
    def commit(self) -> None:
        """Make the file durable, and give it its name."""

    @abstractmethod
    def discard(self) -> None:
        """Remove all that was written. Does nothing after `commit`."""

    @abstractmethod
    def sibling(self, extension: str) -> OutputFile:
        """Start a file beside this one, whose name has that extension instead. It is committed just before this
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
    """One kind of place that files live in. `Storage` chooses one for each path, and documents the methods."""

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
