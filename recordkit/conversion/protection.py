"""No output may replace an input, even with `overwrite`: a conversion may leave out columns or rows."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from recordkit.conversion.sources.base import Source
from recordkit.dataset.dataset import Dataset, view_of
from recordkit.dataset.shards import is_own
from recordkit.errors import UsageError
from recordkit.storage import Storage, base_name, is_url


def protect_inputs(
    sources: Sequence[Source], storage: Storage, output: str, bad_rows: str | None, *, is_files: bool, is_sharded: bool
) -> None:
    """Refuse outputs that could replace an input. A folder of files may replace any file in it, and one of shards
    only the files that belong to a sharded dataset."""
    if bad_rows is not None and storage.same_file(bad_rows, output):
        raise UsageError(f"{output} is both the output and the file for bad rows. Give each a path of its own.")
    outputs = [path for path in (output, bad_rows) if path is not None and storage.is_known_to_exist(path)]
    if not outputs:
        return
    for name, path in (file for source in sources for file in _files_of(source)):
        is_replaced = is_files or (is_sharded and is_own(base_name(path)))
        places = [path, *(_folders_above(path) if is_replaced else ())]
        if clash := next((output for output in outputs for place in places if storage.same_file(place, output)), None):
            raise UsageError(f"{name} is an input, and writing {clash} could replace it. Write to another path.")


def refuse_own_shards(sources: Sequence[Source], storage: Storage, folder: str) -> None:
    """Refuse to append a folder to itself, which a glob may do unasked, and which no second run could finish."""
    for name, path in (file for source in sources for file in _files_of(source)):
        if is_own(base_name(path)) and storage.same_file(_folders_above(path)[0], folder):
            raise UsageError(
                f"{name} is an input, but lies among the shards of {folder}, which is appended to. Leave it out or, "
                "if its records are meant to be added, convert them to a file elsewhere and append that."
            )


def _files_of(source: Source) -> Iterator[tuple[str, str]]:
    """Yield the name by which messages call each of the input's files, and a path to it."""
    if source.descriptor is not None:
        yield source.name, f"/dev/fd/{source.descriptor}"
    elif source.archive is not None:
        yield source.archive, source.archive
    elif isinstance(source.data, Dataset):
        yield from ((file.file.name, file.file.name) for file in view_of(source.data).files)
    else:
        yield from ((path, path) for path in source.files or [source.path] if path)


def _folders_above(path: str) -> list[str]:
    """Return the two folders above a file, as an output folder holds its files at most that deep."""
    folder = os.path.dirname(path if is_url(path) else os.path.realpath(path))
    return [folder, os.path.dirname(folder)]
