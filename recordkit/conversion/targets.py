"""Where a conversion's records go. Nothing shows under the output's name before `commit`."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from recordkit.conversion.compression import split_ending
from recordkit.conversion.exports.base import EXPORTS
from recordkit.conversion.sources.base import Rows
from recordkit.conversion.sources.kinds import kind_by_extension
from recordkit.errors import BadValueError, RecordKitWarning, UsageError, suggest
from recordkit.formats.base import Dialect, Sink
from recordkit.formats.native.sink import NativeSink
from recordkit.formats.registry import dialect_for_output
from recordkit.storage import base_name
from recordkit.storage.files import OutputFile
from recordkit.tensor.schema import Schema


class Format(NamedTuple):
    name: str
    codec: str | None
    dialect: Dialect | None = None
    """None for an export."""


class Written(NamedTuple):
    files: list[str]
    size: int


class Target(ABC):
    kept_shards = kept_records = 0
    """How many of the first shards, and of the first records, an earlier run has written."""
    follows_stopped_run = False
    """An earlier run of this conversion was stopped, and may have written the file of bad rows."""
    total_records: int | None = None
    """After the commit of an append, the output has this many records."""

    @abstractmethod
    def write(self, rows: Iterator[Rows], metadata: Mapping[str, Any]) -> None:
        """Take all the records but the kept ones, in a schema that only ever grows.

        `metadata` changes as the rows are drawn, so that it is true of all that have come so far.
        """

    @abstractmethod
    def finish(self, schema: Schema, metadata: Mapping[str, Any]) -> None:
        """Write what needs the final schema."""

    @abstractmethod
    def commit(self) -> Written: ...


def choose_format(output: str, format: str | None, codec: str | None, is_sharded: bool, append: bool = False) -> Format:
    """The one that is named, or else the one that the output's extension chooses."""
    if output == "-":
        raise UsageError("The output must be a file or a folder. To write to standard output, use recordkit cat.")
    if output.endswith("/") and not (is_sharded or format == "files"):
        raise UsageError(f"{output} is a folder. Name a file, or fill the folder with --shard-size or --format files.")
    extension, compression = split_ending(base_name(output))
    name = format or next((name for name, export in EXPORTS.items() if extension in export.extensions), None)
    if name in EXPORTS and append:
        raise UsageError(
            f"{output} would be {name}, and only a folder of RecordIO shards can be appended to. Append to such a "
            f"folder, and convert that to {name}."
        )
    if name in EXPORTS and is_sharded:
        raise UsageError(f"Shards are RecordIO, and cannot be {name}. Leave out --shard-size.")
    if name in EXPORTS:
        dialect, codecs = None, EXPORTS[name].codecs
    else:
        try:
            dialect = dialect_for_output(output, name)
        except UsageError as error:
            raise UsageError(f"{error} Besides RecordIO, these can be written: {', '.join(EXPORTS)}.") from None
        name, codecs = dialect.name, dialect.codecs
        if format is None and not is_sharded and name == "native" and (compression or kind_by_extension(extension)):
            message = f"{output} will be native RecordIO, despite its name. Also written are: {', '.join(EXPORTS)}."
            warnings.warn(message, RecordKitWarning, stacklevel=3)
    if codec is not None and codec not in codecs:
        remedy = suggest(codec, codecs) if codecs else "Leave it out; a name that ends in .gz or .zst is compressed."
        raise UsageError(f"The format {name} has no codec {codec!r}. {remedy}")
    return Format(name, codec or next(iter(codecs), None), dialect)


def _describe(sink: Sink, metadata: Mapping[str, Any]) -> None:
    if isinstance(sink, NativeSink):  # No other dialect has room for metadata.
        sink.replace_metadata(metadata)


def write_rows(sink: Sink, rows: Rows, metadata: Mapping[str, Any]) -> None:
    _describe(sink, metadata)
    try:
        sink.write(rows.batch)
    except BadValueError as error:
        raise error.at(rows.place) from None


class RecordFile(Target):
    def __init__(self, output: OutputFile, dialect: Dialect, codec: str, threads: int) -> None:
        self._output, self._dialect, self._codec, self._jobs = output, dialect, codec, threads

    def write(self, rows: Iterator[Rows], metadata: Mapping[str, Any]) -> None:
        self._sink = self._dialect.create(self._output, self._codec, metadata)
        self._sink.threads = self._jobs
        for each in rows:
            if len(each.batch):
                write_rows(self._sink, each, metadata)

    def finish(self, schema: Schema, metadata: Mapping[str, Any]) -> None:
        _describe(self._sink, metadata)
        self._sink.finish(schema)

    def commit(self) -> Written:
        self._output.commit()
        return Written([self._output.name], self._output.size)
