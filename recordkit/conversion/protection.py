"""No output may replace an input, even with `overwrite`: a conversion may leave out columns or rows."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from recordkit.conversion.plan import Plan
from recordkit.conversion.sources.base import Source
from recordkit.dataset.dataset import Dataset, view_of
from recordkit.dataset.shards import is_own
from recordkit.errors import UsageError
from recordkit.storage import base_name, is_url


def protect_inputs(plan: Plan, sources: Sequence[Source]) -> None:
    storage = plan.storage
    if plan.bad_rows is not None and storage.same_file(plan.bad_rows, plan.output):
        raise UsageError(f"{plan.output} is both the output and the file for bad rows. Give each a path of its own.")
    outputs = [path for path in (plan.output, plan.bad_rows) if path is not None and storage.exists(path)]
    if not outputs:
        return
    for name, path in (file for source in sources for file in _files_of(source)):
        is_replaced = plan.format.name == "files" or (plan.shard_size is not None and is_own(base_name(path)))
        places = [path, *(_folders_above(path) if is_replaced else ())]
        if clash := next((output for output in outputs for place in places if storage.same_file(place, output)), None):
            raise UsageError(f"{name} is an input, and writing {clash} could replace it. Write to another path.")


def _files_of(source: Source) -> Iterator[tuple[str, str]]:
    """Each file's name for messages, and a path to it."""
    if source.descriptor is not None:
        yield source.name, f"/dev/fd/{source.descriptor}"
    elif isinstance(source.data, Dataset):
        yield from ((file.file.name, file.file.name) for file in view_of(source.data).files)
    else:
        yield from ((path, path) for path in source.files or [source.path] if path)


def _folders_above(path: str) -> list[str]:
    """The two in which an output folder holds its files."""
    folder = os.path.dirname(path if is_url(path) else os.path.realpath(path))
    return [folder, os.path.dirname(folder)]
