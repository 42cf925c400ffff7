"""From what a user gives as inputs to the Sources that are read."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO

from recordkit.conversion import folders
from recordkit.conversion.compression import Counted, split_ending
from recordkit.conversion.flags import input_flags, kind_asked_for, warn_of_unused
from recordkit.conversion.options import Options
from recordkit.conversion.partitions import with_partitions
from recordkit.conversion.sources import kinds
from recordkit.conversion.sources.base import Source
from recordkit.conversion.sources.kinds import KINDS
from recordkit.conversion.spool import temporary_copy
from recordkit.dataset.shards import MANIFEST, is_data
from recordkit.errors import RecordKitError, UsageError, suggest
from recordkit.formats.native import MAGIC
from recordkit.formats.registry import detect, dialect_named, is_recordio
from recordkit.storage import Storage, base_name, is_url
from recordkit.storage.failures import explained
from recordkit.storage.paths import has_wildcards, path_text

Sides = dict[str, list[Source]]
"""Inputs are kept under their NAME, or under "". Those of one name go end to end, and the names side by side."""

_PIPE_HEAD_BYTES = 1 << 20  # This much is needed, as bzip2 gives nothing before its first block ends.


class Inputs:
    def __init__(self, storage: Storage, input_format: str | None, output: str, stack: contextlib.ExitStack) -> None:
        """Pipes, and any copies of them, stay open as long as `stack`."""
        self._storage, self._output, self._stack = storage, output, stack
        self._kind, self._dialect = _kind_named(input_format)
        self._implied: str | None = None

    def sides(self, inputs: Any, options: Options, output_format: str | None = None) -> Sides:
        flags = input_flags(options, output_format or split_ending(self._output)[0][1:])
        self._implied = kind_asked_for(flags)
        sides: Sides = {}
        for name, given in _by_name(inputs):
            found = self._expand(path_text(given)) if _is_path(given) else [self._object(name, given)]
            own = _within(name, options)
            sides.setdefault(name, []).extend(
                dataclasses.replace(source, options=own, is_named=bool(name)) for source in found
            )
        if not sides:
            raise UsageError("There are no inputs. Give at least one file, or some records.")
        if self._kind is None and self._implied:
            sides = _with_text_as(self._implied, sides)
        warn_of_unused(flags, [source for side in sides.values() for source in side])
        if len(sides) > 1:
            sides = {name: [dataclasses.replace(each, is_joined=True) for each in side] for name, side in sides.items()}
        return {name: with_partitions(folders.with_images_together(sources)) for name, sources in sides.items()}

    def _object(self, name: str, data: Any) -> Source:
        if isinstance(data, io.TextIOBase):
            raise UsageError("An input is a file that was opened as text. Give its path, or open it with 'rb'.")
        if isinstance(data, io.IOBase):
            return self._pipe(str(getattr(data, "name", "the input")), data)  # type: ignore[arg-type]
        return Source(name or "the input", "", "python", data=data)

    def _expand(self, pattern: str) -> Iterator[Source]:
        if pattern == "-":
            yield self._pipe("standard input", sys.stdin.buffer)
        elif os.path.exists(pattern) and not (os.path.isfile(pattern) or os.path.isdir(pattern)):
            with explained(pattern, "read"):
                pipe = self._stack.enter_context(open(pattern, "rb"))  # noqa: SIM115
            yield self._pipe(pattern, pipe)
        else:
            paths = self._storage.glob(pattern)
            if pattern.endswith("*"):  # Such a pattern asks for no kind of file in particular.
                paths = [path for path in paths if _may_be_input(base_name(path))] or paths
            for path in paths:
                if self._storage.is_folder(path):
                    found = folders.sources_in(self._storage, path, self._kind, self._output, self._file)
                else:
                    found = [self._file(path)]
                yield from (dataclasses.replace(source, folder=_start_of(pattern, path)) for source in found)

    def _file(self, path: str) -> Source:
        file = self._storage.open(path)
        source = Source(path, path, "", storage=self._storage, size=file.size, dialect=self._dialect)
        extension, _ = split_ending(base_name(path))
        is_native = file.read(0, min(file.size, len(MAGIC))) == MAGIC  # Native files may have any name.
        kind = self._kind or (None if is_native else kinds.kind_by_extension(extension))
        kind = kind or ("recordio" if is_recordio(file) else None)
        if kind is None:
            with source.open() as content:
                kind = kinds.kind_by_content(content.read(kinds.HEAD_BYTES))
        kind = kind or self._implied
        if kind is None:
            try:
                detect(file)  # This also knows a RecordIO file that has lost its head.
            except RecordKitError:
                raise _unknown_kind(path, file.size) from None
        return dataclasses.replace(source, kind=kind or "recordio")

    def _pipe(self, name: str, pipe: BinaryIO) -> Source:
        with explained(name, "read"):
            head = pipe.read(_PIPE_HEAD_BYTES)
        source = Source(name, "", "", dialect=self._dialect)
        with contextlib.suppress(OSError):
            source = dataclasses.replace(source, descriptor=pipe.fileno())
        whole = io.BufferedReader(Counted(pipe, name, head))
        kind = self._kind or kinds.kind_by_extension(split_ending(name)[0]) or _kind_of_pipe(name, head)
        if kind is not None and not KINDS[kind].seeks and not (kind == "text" and self._implied):
            return dataclasses.replace(source, kind=kind, pipe=whole)
        copy = self._storage.open(self._stack.enter_context(temporary_copy(whole, name)).name)
        if kind is None and not is_recordio(copy):
            if not self._implied:
                raise _unknown_kind(name, copy.size)
            kind = self._implied
        return dataclasses.replace(source, path=copy.name, kind=kind or "recordio", is_copy=True, size=copy.size)


def _with_text_as(kind: str, sides: Sides) -> Sides:
    """Read plain text as the kind that the flags are for, unless they serve an input that it is joined to."""
    served = {name for name, side in sides.items() if any(KINDS[each.kind].module == kind for each in side)}
    return {
        name: [dataclasses.replace(source, kind=kind) if source.kind == "text" else source for source in side]
        if name in served or not served
        else side
        for name, side in sides.items()
    }


def _start_of(pattern: str, path: str) -> str:
    """Return the part before the first wildcard of a glob that has matched `path`."""
    start = "/".join(itertools.takewhile(lambda part: not has_wildcards(part), pattern.split("/")))
    return start if path != pattern and path.startswith(start) else path


def _kind_of_pipe(name: str, head: bytes) -> str | None:
    with contextlib.suppress(RecordKitError), Source(name, "", "", pipe=io.BytesIO(head)).open() as content:
        return kinds.kind_by_content(content.read(kinds.HEAD_BYTES))
    return None


def _by_name(inputs: Any) -> Iterator[tuple[str, Any]]:
    """Yield the NAME of each input, and its path or the Python object that holds its records."""
    if isinstance(inputs, Mapping):
        for name, given in inputs.items():
            if not isinstance(name, str) or not name:
                raise UsageError(f"A dict of inputs has field names for its keys, not {name!r}.")
            is_column = isinstance(given, list | tuple) and not (given and _names_a_data_file(given[0]))
            yield from ((name, each) for each in ([given] if is_column else _paths_or_data(given)))
        return
    for given in _paths_or_data(inputs):
        name, _, path = given.partition("=") if isinstance(given, str) else ("", "", "")
        is_named = name and path and not (is_url(given) or os.path.exists(given) or "/" in name or has_wildcards(name))
        yield (name, path) if is_named else ("", given)


def _paths_or_data(given: Any) -> Iterable[Any]:
    if not isinstance(given, list | tuple | Iterator) or isinstance(given, io.IOBase) or hasattr(given, "schema"):
        return [given]
    items = iter(given)
    first = list(itertools.islice(items, 1))
    if first and _is_path(first[0]):
        return [*first, *items]
    if isinstance(given, Iterator):
        return [itertools.chain(first, items)]
    return [given] if first else []  # An empty list most likely comes from a search that found no files.


def _may_be_input(name: str) -> bool:
    return is_data(name) and name != MANIFEST


def _is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def _names_a_data_file(given: Any) -> bool:
    """In a dict, this tells a list of inputs from a column of text. The names of images are more often a column."""
    if not isinstance(given, str):
        return _is_path(given)
    kind = kinds.kind_by_extension(split_ending(given)[0])
    return kind != "images" and (kind is not None or os.path.isfile(given))


def _within(name: str, options: Options) -> Options:
    """Return the options as the input with this NAME sees them."""
    if not name:
        return options
    types = {key.removeprefix(f"{name}."): type for key, type in options.types.items() if key.startswith(f"{name}.")}
    return dataclasses.replace(options, types=types, columns=None)


def _kind_named(input_format: str | None) -> tuple[str | None, str | None]:
    """Return the kind and the RecordIO dialect that `--input-format` names."""
    kind = kinds.ALIASES.get(input_format or "", input_format)
    if kind is None or (kind in KINDS and kind != "python"):
        return kind, None
    try:
        return "recordio", dialect_named(kind).name
    except UsageError:
        raise UsageError(f"There is no input format {kind!r}. {suggest(kind, kinds.NAMES)}") from None


def _unknown_kind(name: str, size: int) -> RecordKitError:
    cause = "neither its name nor its content tells its format" if size else "it is empty"
    return RecordKitError(
        f"{name}: {cause}. Say what it is with --input-format: {', '.join(kinds.NAMES)}, or a dialect."
    )
