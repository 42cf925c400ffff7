"""What a source module receives, and what it gives.

A module offers `read(source: Source) -> Iterator[Rows]`, and has a line in `sources/kinds.py`. It may also offer
`survey(sources: Sequence[Source]) -> Any`, which sees all the inputs of its kind before the first is read. Each
`read` then finds the result, which must pickle, in `source.survey`.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from recordkit.conversion.compression import MAGIC_BYTES, compression_of, decompressed, uncounted
from recordkit.conversion.options import Options
from recordkit.conversion.spool import temporary_copy
from recordkit.errors import BadValueError, Place, RecordKitError
from recordkit.formats.base import Progress
from recordkit.storage import Storage
from recordkit.tensor.batch import Batch, record_sizes
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.schema import Schema

BATCH_BYTES = 4 << 20
"""How much input a batch should stand for: enough to hide Python's overhead, and little enough to keep many at once."""


class Rows(NamedTuple):
    """Consecutive records of an input. Their schema is their own: the pipeline widens it to that of the whole.

    The batch holds no field that the input has not shown, so that a misspelt `--type` is noticed. It owns its arrays.
    """

    batch: Batch
    place: Place
    text: Callable[[int], str] | None = None
    """A row as the input spelt it, for `--bad-rows`. Without this, the row's values are written there."""

    def part(self, start: int, stop: int) -> Rows:
        batch, place, text = self
        if (start, stop) == (0, len(batch)):
            return self
        return Rows(batch[start:stop], lambda row: place(start + row), text and (lambda row: text(start + row)))


Reject = Callable[[BadValueError, "str | bytes | None"], None]


def stop_at(error: BadValueError, text: str | bytes | None = None) -> None:
    """What becomes of a bad row unless `--bad-rows` is given."""
    raise error from None


@dataclasses.dataclass
class Source:
    """One input, while it is being read. Use it only from the thread that runs `read`."""

    name: str
    """For messages."""
    path: str
    """A file or folder in `storage`."""
    kind: str
    """Its key in `kinds.KINDS`, which tells "csv" from "tsv"."""
    options: Options = dataclasses.field(default_factory=Options)
    storage: Storage = dataclasses.field(default_factory=Storage)
    pipe: BinaryIO | None = None
    """Stands in for `path`, and can be read only once. Never so for a kind that `seeks`."""
    descriptor: int | None = None
    """That of the open file which the input came as, as with `- < FILE`."""
    is_copy: bool = False
    """Whether `path` is only a temporary copy of a pipe."""
    data: Any = None
    """Stands in for `path`, if the input is a Python object."""
    size: int | None = None
    """Its stored bytes, if they are known beforehand."""
    folder: str | None = None
    """The path that the user gave, up to any wildcard."""
    partition: dict[str, int | str | None] = dataclasses.field(default_factory=dict)
    """The columns in the names of the folders from there down. The pipeline adds them."""
    files: tuple[str, ...] = ()
    """What it holds, if `path` is a folder."""
    dialect: str | None = None
    """The RecordIO dialect, if the user named one."""
    is_named: bool = False
    """Whether it came as `NAME=PATH`, or in a dict."""
    survey: Any = None
    metadata: dict[str, Any] = dataclasses.field(default_factory=dict)
    """For the output. Fill it in before giving the first rows."""
    reject: Reject = stop_at
    """Takes a located error and the row's text. It raises the error, or else notes the row, and reading goes on."""
    skips_bad_rows: bool = False
    """Whether `reject` returns."""
    schema_so_far: Callable[[], Schema] = Schema
    """Of all rows given until now, from earlier inputs too. It tells which of two conflicting rows is the bad one."""
    advance: Progress = uncounted
    """Takes how many more of the input's stored bytes are done. `open` calls it by itself."""

    @property
    def is_stored(self) -> bool:
        """Whether another process, or a later one, can read it too."""
        return self.pipe is None and self.data is None and not self.is_copy

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """The input from its start, decompressed. `read(n)` gives n bytes unless the input ends first."""
        stored = contextlib.nullcontext(self.pipe) if self.pipe else self.storage.open(self.path).stream()
        with stored as stream, decompressed(stream, self.name, self.advance) as content:
            yield content

    @contextlib.contextmanager
    def open_seekable(self) -> Iterator[BinaryIO]:
        """Like `open`, but it does not call `advance`, and a compressed input takes a temporary copy."""
        file = self.storage.open(self.path)
        if compression_of(file.read(0, min(file.size, MAGIC_BYTES))) is None:
            with file.stream() as stream:
                yield stream
        else:
            with self.open() as content, temporary_copy(content, self.name) as copy:
                yield copy

    @contextlib.contextmanager
    def blamed(self, first: int) -> Iterator[None]:
        """Around code that makes a batch, from record `first` on, and does not know of which input."""
        try:
            yield
        except BadValueError as error:
            raise error.at(self.records_from(first)) from None
        except RecordKitError as error:
            raise RecordKitError(f"{self.name}: {error}") from None

    def lines_from(self, first: int) -> Place:
        """The place of rows that take one line each."""
        return lambda row: f"{self.name}, line {first + row}"

    def records_from(self, first: int) -> Place:
        return functools.partial(_record, self.name, first)


def numbered(batches: Iterable[Batch], name: str) -> Iterator[Rows]:
    """Batches whose only place is their position in `name`."""
    first = 0
    for batch in batches:
        yield Rows(batch, functools.partial(_record, name, first))
        first += len(batch)


def in_pieces(batch: Batch) -> Iterator[Batch]:
    """A batch of any size as at least one of about `BATCH_BYTES`."""
    ends, start = offsets_from_lengths(record_sizes(batch)), 0
    while ends[-1] - ends[start] > 2 * BATCH_BYTES and start + 1 < len(batch):
        stop = min(int(np.searchsorted(ends, ends[start] + BATCH_BYTES)), len(batch) - 1)
        yield batch[start:stop]
        start = stop
    yield batch[start:] if start else batch


def _record(name: str, first: int, row: int) -> str:
    return f"{name}, record {first + row}"


def class_names_key(field: str) -> str:
    """The key in a dataset's metadata for the names of the classes that `field` numbers."""
    return "class_names" if field == "label" else f"{field}_class_names"


def parts_below(folder: str, path: str) -> list[str]:
    """The names that lead from a folder down to a file in it."""
    return path[len(folder.rstrip("/")) :].strip("/").split("/")
