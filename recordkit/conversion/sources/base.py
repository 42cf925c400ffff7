"""What a source module receives, and what it gives.

A module offers `read(source: Source, reading: Reading) -> Iterator[Rows]`, and has a line in `sources/kinds.py`. It
may also offer `survey(sources: Sequence[Source], reading: Reading) -> Any`, which sees all the inputs of its kind
before the first is read. Each `read` then finds the result, which must pickle, in `reading.survey`.
"""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from recordkit.conversion.compression import MAGIC_BYTES, compression_of, decompressed, uncounted
from recordkit.conversion.options import Options
from recordkit.conversion.repeats import Repeats
from recordkit.conversion.spool import temporary_copy
from recordkit.errors import BadValueError, Place, RecordKitError, RecordKitWarning
from recordkit.formats.base import Progress
from recordkit.storage import Storage
from recordkit.storage.files import InputFile
from recordkit.tensor.batch import Batch, assemble_batch, record_sizes
from recordkit.tensor.nesting import Column
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.schema import Schema
from recordkit.tensor.types import FieldType

BATCH_BYTES = 4 << 20
"""A batch stands for about this much input: enough to hide Python's overhead, and little enough to keep many."""


class Rows(NamedTuple):
    """Consecutive records of an input. Their schema is their own: the pipeline widens it to that of the whole.

    The batch holds no field that the input has not shown, so that a misspelt `--type` is noticed. It owns its arrays.
    """

    batch: Batch
    place: Place
    text: Callable[[int], str] | None = None
    """This returns a row as the input spelt it, for `--bad-rows`. Without it, the row's values are written there."""

    def part(self, start: int, stop: int) -> Rows:
        batch, place, text = self
        if (start, stop) == (0, len(batch)):
            return self
        return Rows(batch[start:stop], lambda row: place(start + row), text and (lambda row: text(start + row)))

    def only(self, kept: Sequence[int]) -> Rows:
        """Return those rows, which ascend."""
        batch, place, text = self
        start, stop = (kept[0], kept[-1] + 1) if kept else (0, 0)
        if stop - start == len(kept):
            return self.part(start, stop)
        return Rows(batch.take(kept), lambda row: place(kept[row]), text and (lambda row: text(kept[row])))


Reject = Callable[[BadValueError, "str | bytes | None"], None]
Doubts = Counter[tuple[str, str]]
"""How often a thing is true that a warning will tell at the end, as in `("images in 'a'", "had transparency")`."""


def stop_at(error: BadValueError, text: str | bytes | None = None) -> None:
    """Stop the conversion at a bad row, which is what happens unless `--bad-rows` is given."""
    raise error from None


def warn(message: str) -> None:
    """Tell the user of something in an input that was guessed or left out."""
    warnings.warn(message, RecordKitWarning, stacklevel=2)


@dataclasses.dataclass
class Reading:
    """The state of one pass over an input. Use it only from the thread that runs `read`."""

    survey: Any = None
    """This is what the module's `survey` returned, if it has one."""
    metadata: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The module adds the input's metadata to this before it yields its first rows. In a `survey`, it holds that of
    the folder that is appended to."""
    reject: Reject = stop_at
    """Call this with a bad row's located error and its text. It raises the error, or notes the row and returns."""
    advance: Progress = uncounted
    """Call this with the number of stored bytes that were read since the last call."""
    schema_so_far: Callable[[], Schema] = Schema
    """This returns the schema of all earlier rows of any input, which tells which of two conflicting rows is bad."""
    repeats: Repeats = dataclasses.field(default_factory=Repeats)
    """Warn through this of what many inputs may have in common."""

    @property
    def skips_bad_rows(self) -> bool:
        return self.reject is not stop_at


@dataclasses.dataclass(frozen=True)
class Source:
    """The description of one input. It pickles if the input `is_stored`."""

    name: str
    """Messages call the input by this name."""
    path: str
    """The input is this file or folder in `storage`, unless it is a `pipe` or `data`."""
    kind: str
    """This is a key of `kinds.KINDS`. A module that reads several kinds, such as "csv" and "tsv", looks at it."""
    options: Options = dataclasses.field(default_factory=Options)
    storage: Storage = dataclasses.field(default_factory=Storage)
    size: int | None = None
    """The input takes this many bytes as it is stored, if that is known beforehand."""
    remote: InputFile | None = None
    """If `path` is the URL of a file, this is the version that was found there. Opening it again would cost requests,
    and might give another."""
    files: tuple[str, ...] = ()
    """If `path` is a folder, these are the files to read in it."""
    is_kind_named: bool = False
    """The user named the kind, so no other is suggested."""
    dialect: str | None = None
    """The user named this RecordIO dialect."""
    side: str = ""
    """The user gave the input this NAME, as `NAME=PATH` or in a dict."""
    side_type: FieldType | None = None
    """The user declared this type for that NAME, as suits an input with one key."""
    is_joined: bool = False
    """Other inputs lie beside this one, so its records must come in their natural order."""

    folder: str | None = None
    """The user gave this path, up to any wildcard, and the input's `name` is at or below it."""
    partition: Mapping[str, int | str | None] = dataclasses.field(default_factory=dict)
    """The names of the folders below `folder` state these columns. They are added after the module has read."""
    metadata: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Files beside the input state this metadata. Each reading starts with a copy of it."""

    data: Any = None
    """The input is this Python object."""
    pipe: BinaryIO | None = None
    """The input is this stream, which can be read only once. A kind that `seeks` gets a copy in a file instead."""
    is_copy: bool = False
    """What is at `path` is only a temporary copy, from a pipe or an archive."""
    archive: str | None = None
    """The copy was unpacked from the archive at this path."""
    descriptor: int | None = None
    """The input came as the open file with this descriptor, as with `- < FILE`."""

    def field_name(self, key: str) -> str:
        """Return the name by which the user's flags know one of the input's several keys."""
        return f"{self.side}.{key}" if self.side else key

    @property
    def is_stored(self) -> bool:
        """Tell whether another process, or a later one, can read the input too."""
        return self.pipe is None and self.data is None and not self.is_copy

    def file(self) -> InputFile:
        """Return the input as it is stored."""
        return self.remote or self.storage.open(self.path)

    @contextlib.contextmanager
    def open(self, advance: Progress = uncounted) -> Iterator[BinaryIO]:
        """Open the input at its start, decompressed. `read(n)` returns n bytes unless the input ends first."""
        stored = contextlib.nullcontext(self.pipe) if self.pipe else self.file().stream()
        with stored as stream, decompressed(stream, self.name, advance) as content:
            yield content

    @contextlib.contextmanager
    def open_seekable(self, advance: Progress) -> Iterator[BinaryIO]:
        """Open the input for random access. A compressed one is copied first, and only that copying calls `advance`."""
        file = self.file()
        if compression_of(file.read(0, min(file.size, MAGIC_BYTES))) is None:
            with file.stream() as stream:
                yield stream
        else:
            with self.open(advance) as content, temporary_copy(content, self.name) as copy:
                yield copy

    @contextlib.contextmanager
    def blamed(self, first: int) -> Iterator[None]:
        """Add the input's name to errors from code that makes a batch of its records, from number `first` on."""
        try:
            yield
        except BadValueError as error:
            raise error.at(self.records_from(first)) from None
        except RecordKitError as error:
            raise RecordKitError(f"{self.name}: {error}") from None

    def lines_from(self, first: int) -> Place:
        """Return the place of rows that take one line each."""
        return lambda row: f"{self.name}, line {first + row}"

    def on_lines(self, lines: np.ndarray) -> Place:
        """Return the place of rows that start on these lines."""
        return lambda row: f"{self.name}, line {lines[row]}"

    def records_from(self, first: int) -> Place:
        return _records_from(self.name, first)


def numbered(batches: Iterable[Batch], name: str) -> Iterator[Rows]:
    """Yield the batches as rows whose place is their record number in `name`."""
    first = 0
    for batch in batches:
        yield Rows(batch, _records_from(name, first))
        first += len(batch)


def in_pieces(batch: Batch) -> Iterator[Batch]:
    """Cut a batch of any size into one or more of about `BATCH_BYTES`."""
    ends, start = offsets_from_lengths(record_sizes(batch)), 0
    while ends[-1] - ends[start] > 2 * BATCH_BYTES and start + 1 < len(batch):
        stop = min(int(np.searchsorted(ends, ends[start] + BATCH_BYTES)), len(batch) - 1)
        yield batch[start:stop]
        start = stop
    yield batch[start:] if start else batch


def batch_from_columns(columns: Sequence[Column], length: int) -> Batch:
    return assemble_batch(Schema(field for field, _ in columns), [tensor for _, tensor in columns], length)


def _records_from(name: str, first: int) -> Place:
    return lambda row: f"{name}, record {first + row}"


def parts_below(folder: str, path: str) -> list[str]:
    """Return the names that lead from a folder down to a file in it."""
    return path[len(folder.rstrip("/")) :].strip("/").split("/")
