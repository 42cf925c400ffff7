"""The Writer: records in, one whole file out."""

from __future__ import annotations

import contextlib
import difflib
import json
import os
import threading
import warnings
import weakref
from collections.abc import Iterator, Mapping
from types import TracebackType
from typing import Any, NoReturn

from recordkit.errors import BadValueError, Place, RecordKitError, RecordKitWarning, UsageError, suggest
from recordkit.formats.base import CHUNK_BYTES, Dialect
from recordkit.formats.registry import dialect_for_output
from recordkit.storage import Storage
from recordkit.storage.paths import AnyPath, path_text
from recordkit.tensor.batch import Batch, batch_with_types
from recordkit.tensor.checking import checked_batch
from recordkit.tensor.schema import Schema
from recordkit.tensor.values.conform import checked_types
from recordkit.tensor.values.from_python import RecordBuilder
from recordkit.tensor.values.growth import GrowingSchema


class Writer:
    """Writes one file, which appears whole when the `with` block ends, or not at all if that raises.

    A record that is refused leaves no trace, so a caller may catch the error and go on. Threads may share a writer,
    but other processes may not.

    Args:
        path: A file or an s3:// URL. Its extension chooses the dialect, unless `format` does.
        types: The types of some or all fields, such as `{"tokens": "int32[*]"}`. The rest follow from the values.
        codec: "lz4", "zstd", "snappy", "gzip" or "none", as far as the dialect has them. None is its default.
        metadata: JSON to keep with the records, such as class names.
        overwrite: Whether to replace a file that is there. It is untouched until the new one is whole.
    """

    def __init__(
        self,
        path: AnyPath,
        *,
        types: Mapping[str, Any] | None = None,
        codec: str | None = None,
        format: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        dialect = dialect_for_output(path_text(path), format)
        codec, metadata, self._types = checked_codec(dialect, codec), checked_metadata(metadata), checked_types(types)
        self._builder, self._schema = RecordBuilder(self._types), GrowingSchema(self._types)
        self._records = 0  # that have left the builder
        self._failure: BaseException | None = None
        self._is_open = True
        self._lock = threading.RLock()
        self._output = Storage(storage_options).create(path, overwrite)
        try:
            self._sink = dialect.create(self._output, codec, metadata)
        except BaseException:
            self.abort()
            raise
        _writers.add(self)

    @property
    def schema(self) -> Schema:
        """That of the records so far."""
        with self._lock:
            if self._is_open:
                self._flush()
            return self._schema.schema

    def write(self, record: Mapping[str, Any]) -> None:
        """Add a dict of numbers, text, bytes, None, arrays, lists and further dicts. Its values are copied at once."""
        with self._lock:
            if not self._is_open:
                raise self._closed()
            self._builder.append(record, self._next_place)
            if self._builder.is_full(CHUNK_BYTES):
                self._flush()

    def write_batch(self, batch: Batch | Mapping[str, Any]) -> None:
        """Add a Batch, or a dict with a tensor, an array or a list of values for each field."""
        try:
            batch = batch if isinstance(batch, Batch) else batch_with_types(batch, self._types)
        except BadValueError as error:
            raise error.at(lambda row: self._place(len(self._builder) + row)) from None
        self._write_batch(checked_batch(batch), self._place)

    def close(self) -> None:
        """Finish the file, and give it its name."""
        with self._lock:
            if self._failure is not None:
                raise self._closed()
            if self._is_open:
                with self._all_or_nothing(self._place):
                    self._flush()
                    self._sink.finish(self._schema.schema)
                    self._output.commit()
                self._is_open = False
                self._warn_of_slips()

    def abort(self) -> None:
        """Leave nothing behind, unless the file is already closed."""
        self._is_open = False
        self._output.discard()

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()

    def __reduce__(self) -> NoReturn:
        raise self._not_shared()

    def _write_batch(self, batch: Batch, place: Place) -> None:
        with self._lock:
            if not self._is_open:
                raise self._closed()
            self._flush()
            batch = self._schema.admit(batch, place)
            self._builder.earlier = self._schema.tree
            with self._all_or_nothing(place):
                self._sink.write(batch)
            self._records += len(batch)

    def _flush(self) -> None:
        if len(self._builder):
            with self._all_or_nothing(self._place):
                for batch in self._builder.take_batches():
                    self._sink.write(self._schema.admit(batch, self._place))
                    self._records += len(batch)

    @contextlib.contextmanager
    def _all_or_nothing(self, place: Place) -> Iterator[None]:
        """Around a step whose failure takes accepted records with it, after which no file may appear."""
        try:
            yield
        except BaseException as error:
            self._failure = error.at(place) if isinstance(error, BadValueError) else error
            self.abort()
            raise self._failure from error.__cause__

    def _place(self, row: int) -> str:
        return f"{self._output.name}, record {self._records + row}"

    def _next_place(self, _: int) -> str:
        return self._place(len(self._builder))

    def _warn_of_slips(self) -> None:
        undeclared = [name for name in self._schema.schema if name not in self._types]
        for name in self._schema.never_seen():
            if close := difflib.get_close_matches(name, undeclared, n=1):
                message = f"{self._output.name}: no record has the declared field {name!r}, so it is all null."
                warnings.warn(f"{message} Did you mean {close[0]!r}?", RecordKitWarning, stacklevel=3)

    def _leave_to_parent(self) -> None:
        """In a forked child, where records would be accepted and never reach the file."""
        self._lock = threading.RLock()
        if self._is_open:
            self._is_open, self._failure = False, self._not_shared()

    def _not_shared(self) -> UsageError:
        return UsageError(f"The writer of {self._output.name} belongs to one process. Give each process its own file.")

    def _closed(self) -> RecordKitError:
        if self._failure is None:
            return UsageError(f"The writer of {self._output.name} is closed. Write inside its with block.")
        return RecordKitError(f"{self._output.name} was not written, because of an earlier failure: {self._failure}")


_writers: weakref.WeakSet[Writer] = weakref.WeakSet()


def _leave_writers_to_parent() -> None:
    for writer in _writers:
        writer._leave_to_parent()


os.register_at_fork(after_in_child=_leave_writers_to_parent)


def checked_codec(dialect: Dialect, codec: str | None) -> str:
    if codec is not None and codec not in dialect.codecs:
        raise UsageError(f"The {dialect.name} format has no codec {codec!r}. {suggest(codec, dialect.codecs)}")
    return codec or dialect.codecs[0]


def checked_metadata(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    """A copy, as it will read back."""
    try:
        return json.loads(json.dumps({**(metadata or {})}))
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"metadata must be a dict of JSON values ({error}). Use .tolist() for arrays.") from None
