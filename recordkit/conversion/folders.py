"""What a folder holds: shards, a Hugging Face dataset, images, or files of one kind."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Callable, Sequence

from recordkit.conversion.compression import split_ending
from recordkit.conversion.sources import huggingface
from recordkit.conversion.sources.base import Source, parts_below, warn
from recordkit.conversion.sources.kinds import kind_by_extension
from recordkit.dataset.shards import is_data, is_own, list_folder
from recordkit.errors import RecordKitError, UsageError
from recordkit.storage import Storage, base_name, is_url, join
from recordkit.storage.paths import is_web

_SPLIT = re.compile(r"(?<![a-z])(?:train(?:ing)?|val(?:id(?:ation)?)?|dev|test(?:ing)?)(?![a-z])", re.I)


def sources_in(
    storage: Storage, folder: str, kind: str | None, output: str, source_of: Callable[[str], Source]
) -> list[Source]:
    """Return the inputs in a folder. `kind` is what the user said that it holds, and `source_of` describes a file."""
    if storage.same_file(folder, output):
        raise UsageError(f"{output} is both an input and the output. Write to another path.")
    if is_web(folder) or any(is_own(base_name(path)) for path in storage.list(folder)):
        return [_sharded(storage, folder)]
    if saved := huggingface.saved_dataset(storage, folder):
        if not saved.paths:
            raise RecordKitError(f"{folder} is a dataset that was saved with no records. Check what saved it.")
        return [dataclasses.replace(source_of(path), metadata=saved.metadata) for path in saved.paths]

    paths = [path for path in storage.list(folder, recursive=True) if _is_input(parts_below(folder, path))]
    sharded = dict.fromkeys(os.path.dirname(path) for path in paths if is_own(base_name(path)))
    paths = [path for path in paths if os.path.dirname(path) not in sharded]
    images = [path for path in paths if kind_by_extension(split_ending(path)[0]) == "images"]
    if images and (kind == "images" or (kind is None and 2 * len(images) >= len(paths))):
        if all(_SPLIT.fullmatch(parts_below(folder, path)[0]) for path in images):  # One class may be named "train".
            _refuse_splits(folder, images)
        if others := sorted(set(paths) - set(images)):
            warn(f"{folder}: files that are not images are left out, {len(others):,} in all, such as {others[0]}.")
        return [_whole(storage, folder, "images", images)]

    _refuse_splits(folder, paths)
    sources = [source_of(path) for path in paths]
    sources += [_sharded(storage, inner) for inner in sharded if not storage.same_file(inner, output)]
    if not sources:
        raise RecordKitError(f"{folder} holds no data files. Check the path.")
    if other := next((source for source in sources if source.kind != sources[0].kind), None):
        raise RecordKitError(
            f"{folder} holds files of several kinds, such as {sources[0].name} and {other.name}. Name those that you "
            f"want, as in {join(folder, '*' + os.path.splitext(other.name)[1])!r}."
        )
    return sources


def with_images_together(sources: Sequence[Source]) -> list[Source]:
    """Images that were named one by one, as by a glob, become one input, like the folder that holds them all."""
    loose = [source for source in sources if source.kind == "images" and not source.files]
    if not loose:
        return list(sources)
    paths = [source.path for source in loose]
    folder = "/".join(os.path.commonprefix([path.split("/")[:-1] for path in paths]))  # noqa: RUF071 - by whole parts
    size = sum(source.size or 0 for source in loose)
    images = dataclasses.replace(loose[0], name=folder or ".", path=folder, files=tuple(paths), size=size)
    return [*(source for source in sources if source.kind != "images" or source.files), images]


def _is_input(parts: list[str]) -> bool:
    *folders, name = parts
    is_hidden = any(folder.startswith(".") or folder in ("__MACOSX", "_temporary") for folder in folders)
    return not is_hidden and is_data(name) and name not in huggingface.SIDE_FILES


def _refuse_splits(folder: str, paths: Sequence[str]) -> None:
    """Raise if each file, or a folder above it, is named after a split, and not all after the same."""
    globs = {}
    for path in paths:
        name = "/".join(parts_below(folder, path))
        if not (split := _SPLIT.search(name)):
            return
        end = name.find("/", split.end())
        globs[split[0]] = name[: split.end()] + "*" if end < 0 else name[:end]
    if len(globs) > 1:
        example = join(folder, globs[max(globs, key=lambda split: split.lower().startswith("train"))])
        raise RecordKitError(
            f"{folder} holds the splits {', '.join(sorted(globs))}, which should not be mixed. "
            f"Convert one at a time, as in {example!r}, or all together as {join(os.path.dirname(example), '*')!r}."
        )


def _sharded(storage: Storage, folder: str) -> Source:
    return _whole(storage, folder, "recordio", list_folder(storage, folder).paths)


def _whole(storage: Storage, folder: str, kind: str, paths: Sequence[str]) -> Source:
    # The size of a remote folder stays unknown, as it would take a request for each file.
    size = None if is_url(folder) else sum(storage.open(path).size for path in paths)
    return Source(folder, folder, kind, storage=storage, size=size, files=tuple(paths))
