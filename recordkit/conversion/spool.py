"""Data set aside on disk for a second pass."""

from __future__ import annotations

import contextlib
import os
import pickle
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from recordkit.formats.codecs import compress, decompress_into
from recordkit.storage import is_url
from recordkit.storage.failures import explained


class Ticket(NamedTuple):
    offset: int
    stored_size: int
    size: int


class Spool:
    """A file with no name, so that not even a killed process leaves it behind, and no other can write to it."""

    def __init__(self, folder: str) -> None:
        self._name = f"A temporary file in {folder}"
        with explained(self._name, "made"):
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - closed by close()

    def put(self, value: Any) -> Ticket:
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        with explained(self._name, "written"):
            ticket = Ticket(self._file.seek(0, os.SEEK_END), self._file.write(compress("snappy", data)), len(data))
            self._file.flush()
        return ticket

    def get(self, ticket: Ticket) -> Any:
        data = np.empty(ticket.size, np.uint8)
        with explained(self._name, "read"):
            self._file.seek(ticket.offset)
            decompress_into("snappy", self._file.read(ticket.stored_size), data)
        return pickle.loads(data.data)

    def close(self) -> None:
        self._file.raw.close()  # and not the buffer, which would try again to write to a full disk


@contextlib.contextmanager
def temporary_copy(stream: BinaryIO, name: str) -> Iterator[Any]:
    """The rest of a stream in a file that has a `.name`, and is read from its start."""
    with contextlib.ExitStack() as stack:
        with explained(f"A temporary copy of {name} in {tempfile.gettempdir()} (TMPDIR)", "written"):
            copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="recordkit-"))
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
        yield copy


def scratch_folder(output: str) -> str:
    """Where temporary files go: on the output's disk, which has room for the data, while /tmp may be memory."""
    if is_url(output):
        return tempfile.gettempdir()
    folder = os.path.abspath(output)
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    return folder
