"""The exceptions. A message names the file, the place in it, the cause and the remedy."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable
from typing import Any

Place = Callable[[int], str]
"""Says where a batch's row came from, such as `reviews.jsonl, line 7`."""


class RecordKitError(Exception):
    """Any failure that a user can cause."""


class RecordKitWarning(UserWarning):
    """Work goes on, but not quite as the user may expect."""


class UsageError(RecordKitError, ValueError):
    """An argument is wrong, whatever the data."""


class OutOfRangeError(RecordKitError, IndexError):
    """An index lies outside its sequence."""


class StorageError(RecordKitError):
    """A file cannot be reached, read or written. Unlike damage, this is never skipped."""


class EndOfData(RecordKitError):
    """A reader op has given the last batch of its epoch."""


class UnknownFieldError(UsageError, KeyError):
    """A name is not among the fields."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes


class CorruptionError(RecordKitError):
    """The bytes of `path` from `offset` on are not what was written."""

    def __init__(self, path: str, offset: int, cause: str, remedy: str | None = None) -> None:
        self.path, self.offset, self.cause = path, int(offset), cause
        self.remedy = remedy or f"Copy the file again, or keep what is intact: recordkit repair {path} -o FIXED"
        super().__init__(f"{path}, byte {offset}: {cause}. {self.remedy}")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.offset, self.cause, self.remedy)


class NotRecordIOError(CorruptionError):
    """`path` holds other data, such as Parquet, and nothing suggests damage.

    It is a CorruptionError only so that one handler serves for every file that cannot be opened as RecordIO.
    """

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}. {self.remedy}"


class BadValueError(RecordKitError, ValueError):
    """The value of `field` in a batch's `row` cannot be kept exactly. `problem` gives cause and remedy."""

    def __init__(self, field: str | None, row: int, problem: str, place: str | None = None) -> None:
        self.field, self.row, self.problem, self.place = field, int(row), problem, place
        where = place or f"record {row}"
        super().__init__(f"{where}: {problem}" if field is None else f"{where}, field {field!r}: {problem}")

    def at(self, place: Place) -> BadValueError:
        """The same error, located by a caller that knows where the batch came from."""
        return self if self.place else BadValueError(self.field, self.row, self.problem, place(self.row))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.field, self.row, self.problem, self.place)


def suggest(name: object, choices: Iterable[str]) -> str:
    """The remedy for a name that is not among `choices`.

    >>> suggest("lable", ["tokens", "label"])
    "Did you mean 'label'?"
    """
    choices = list(choices)
    if close := difflib.get_close_matches(str(name), choices, n=1):
        return f"Did you mean {close[0]!r}?"
    if not choices:
        return "There are none to choose from."
    return f"Choose from {', '.join(map(repr, choices[:20]))}{', ...' if len(choices) > 20 else ''}."
