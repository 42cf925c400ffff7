"""From what a user gives as inputs to the Sources that are read."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from recordkit.conversion import folders
from recordkit.conversion.finding import Finder
from recordkit.conversion.flags import input_flags, kind_asked_for, warn_of_unused
from recordkit.conversion.lakehouse import doubts_about_table
from recordkit.conversion.options import Options
from recordkit.conversion.partitions import with_partitions
from recordkit.conversion.sources import kinds, megatron
from recordkit.conversion.sources.base import Source
from recordkit.conversion.sources.kinds import KINDS
from recordkit.errors import UsageError, suggest
from recordkit.formats.registry import dialect_named
from recordkit.storage import Storage, is_url
from recordkit.storage.paths import has_wildcards, path_text
from recordkit.tensor.types import FieldType

Sides = dict[str, list[Source]]
"""Inputs are kept under their NAME, or under "". Those of one name go end to end, and the names side by side."""


class Inputs:
    def __init__(self, storage: Storage, input_format: str | None, output: str, stack: contextlib.ExitStack) -> None:
        """Pipes, and any copies of them, stay open as long as `stack`."""
        self._storage, self._output, self._stack = storage, output, stack
        self._kind, self._dialect = _kind_named(input_format)

    def sides(self, inputs: Any, options: Options, output_format: str, loads_files: bool = False) -> Sides:
        flags = input_flags(options, output_format)
        implied = kind_asked_for(flags)
        finder = Finder(self._storage, self._output, self._stack, self._kind, self._dialect, implied, loads_files)
        sides: Sides = {}
        for name, given in _by_name(inputs):
            own: dict[str, Any] = {
                "options": _within(name, options),
                "side": name,
                "side_type": options.types.get(name) if name else None,
                "is_kind_named": bool(self._kind),
            }
            sides.setdefault(name, []).extend(
                dataclasses.replace(source, **own) for source in _sources_of(finder, name, given)
            )
        if not sides:
            raise UsageError("There are no inputs. Give at least one file, or some records.")
        sides = {name: megatron.without_twins(side) for name, side in sides.items()}
        if self._kind is None and implied:
            sides = _with_text_as(implied, sides)
        if len(sides) > 1:
            sides = {name: [dataclasses.replace(each, is_joined=True) for each in side] for name, side in sides.items()}

        sources = [source for side in sides.values() for source in side]
        warn_of_unused(flags, self._kind, sources)
        finder.remarks.doubts += doubts_about_table(self._storage, [each for each in sources if not each.is_copy])
        finder.remarks.report(sources)
        return {name: with_partitions(folders.with_media_together(side)) for name, side in sides.items()}


def with_default_types(sides: Sides, types_for: Callable[[str], Mapping[str, FieldType]]) -> Sides:
    """Have each input parsed in the types for its kind, as far as the user has declared none."""

    def typed(source: Source) -> Source:
        types = types_for(source.kind)
        own = {**_within(source.side, Options(types)).types, **source.options.types}
        side_type = source.side_type or types.get(source.side)
        return dataclasses.replace(source, options=dataclasses.replace(source.options, types=own), side_type=side_type)

    return {name: list(map(typed, side)) for name, side in sides.items()}


def _sources_of(finder: Finder, name: str, given: Any) -> list[Source]:
    if _is_path(given):
        return finder.at_path(path_text(given))
    if isinstance(given, io.TextIOBase):
        raise UsageError("An input is a file that was opened as text. Give its path, or open it with 'rb'.")
    if isinstance(given, io.IOBase):
        return finder.in_pipe(str(getattr(given, "name", "the input")), given)  # type: ignore[arg-type]
    return [Source(name or "the input", "", "python", storage=finder.storage, data=given)]


def _with_text_as(kind: str, sides: Sides) -> Sides:
    """Read plain text as the kind that the flags are for, unless they serve an input that it is joined to."""
    served = {name for name, side in sides.items() if any(KINDS[each.kind].module == kind for each in side)}
    return {
        name: [dataclasses.replace(source, kind=kind) if source.kind == "text" else source for source in side]
        if name in served or not served
        else side
        for name, side in sides.items()
    }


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


def _is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def _names_a_data_file(given: Any) -> bool:
    """In a dict, this tells a list of inputs from a column of text. The names of media are more often a column."""
    if not isinstance(given, str):
        return _is_path(given)
    kind = kinds.kind_by_name(given)
    return kind not in kinds.MEDIA_FIELDS and (kind is not None or os.path.isfile(given))


def _within(name: str, options: Options) -> Options:
    """Return the options as the input with this NAME sees them."""
    if not name:
        return options
    own = (f"{name}.", "*")
    types = {key.removeprefix(f"{name}."): type for key, type in options.types.items() if key.startswith(own)}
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
