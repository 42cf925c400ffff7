"""What keeps every kind of output whole: it has one owner, and any failure is its end."""

from __future__ import annotations

import contextlib
import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from recordkit.errors import StorageError
from recordkit.storage.failures import explained
from recordkit.storage.files import OutputFile, Store, bytes_of
from recordkit.storage.paths import with_extension


class Draft(ABC):
    """Bytes on their way to a name, where no reader finds them yet."""

    @abstractmethod
    def append(self, data: memoryview) -> None:
        """Keeps no reference to `data`."""

    @abstractmethod
    def publish(self) -> None: ...

    @abstractmethod
    def clean_up(self) -> None:
        """Remove all but what was published. Called once, and never raises."""


class AtomicOutput(OutputFile):
    def __init__(self, store: Store, name: str, overwrite: bool, draft: Draft) -> None:
        self.name, self.names, self.size = name, [name], 0
        self._store, self._overwrite = store, overwrite
        self._siblings: list[OutputFile] = []
        self._draft, self._owner, self._is_committed = draft, os.getpid(), False
        self._clean_up = weakref.finalize(self, _clean_up, draft, self._owner)

    def write(self, data: Any) -> int:
        view = bytes_of(data)
        with self._writing():
            self._draft.append(view)
            self.size += len(view)
        return len(view)

    def commit(self) -> None:
        if not self._is_committed:
            with self._writing():
                for sibling in self._siblings:
                    sibling.commit()
                self._draft.publish()
                self._is_committed = True
            self._clean_up()

    def discard(self) -> None:
        for sibling in self._siblings:
            sibling.discard()
        self._clean_up()

    def sibling(self, extension: str) -> OutputFile:
        with self._writing():
            self._siblings.append(self._store.create(with_extension(self.name, extension), self._overwrite))
        self.names.append(self._siblings[-1].name)
        return self._siblings[-1]

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        if os.getpid() != self._owner:
            raise StorageError(f"{self.name} is being written by the parent process. Give each process its own file.")
        if not self._clean_up.alive:
            raise StorageError(f"{self.name} is closed, or was given up after an error. Write it again from the start.")
        try:
            with explained(self.name, "written"):
                yield
        except BaseException:
            self.discard()  # it may now have a hole, so it must never be committed
            raise


def temporary_name(name: str) -> str:
    """Hidden, unique, and short enough for any disk."""
    return f".{name[:56]}.{os.urandom(6).hex()}.tmp"


def _clean_up(draft: Draft, owner: int) -> None:
    if os.getpid() == owner:  # a forked child leaves its parent's file alone
        draft.clean_up()
