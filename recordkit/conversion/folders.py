"""What a folder holds: shards, a Hugging Face dataset, images or sounds, or files of one kind."""

from __future__ import annotations

import collections
import dataclasses
import os
import re
from collections.abc import Callable, Sequence

from recordkit.conversion.compression import split_ending
from recordkit.conversion.lakehouse import refuse_table
from recordkit.conversion.remarks import Remarks
from recordkit.conversion.sources import huggingface
from recordkit.conversion.sources.base import Source, parts_below, warn
from recordkit.conversion.sources.kinds import MEDIA_FIELDS, is_metadata_table, kind_by_name
from recordkit.dataset.opening import recordio_among
from recordkit.dataset.shards import is_data, is_own, list_folder
from recordkit.errors import RecordKitError, UsageError
from recordkit.storage import Storage, base_name, is_url, join
from recordkit.storage.paths import folder_of, is_web

_SPLIT = re.compile(r"(?<![a-z])(?:train(?:ing)?|val(?:id(?:ation)?)?|dev|test(?:ing)?)(?![a-z])", re.I)


def sources_in(
    storage: Storage,
    folder: str,
    kind: str | None,
    output: str,
    sources_of: Callable[[str], list[Source]],
    remarks: Remarks,
) -> list[Source]:
    """Return the inputs in a folder. The user said that it holds `kind`, and `sources_of` finds those in a file."""
    if storage.same_file(folder, output):
        raise UsageError(f"{output} is both an input and the output. Leave it out, or write to another path.")
    listed = [] if is_web(folder) else storage.list(folder)
    if is_web(folder) or any(is_own(base_name(path)) for path in listed):
        listing = list_folder(storage, folder)
        # Opening the folder warns of the RecordIO files that its manifest does not list.
        remarks.note_left_out(folder, listed, [*listing.paths, *recordio_among(storage, listing.unlisted)])
        return [_whole(storage, folder, "recordio", listing.paths)]
    if saved := huggingface.saved_dataset(storage, folder):
        if not saved.paths:
            raise RecordKitError(f"{folder} is a dataset that was saved with no records. Check what saved it.")
        remarks.note_left_out(folder, listed, [*saved.paths, join(folder, "state.json")])
        return [dataclasses.replace(each, metadata=saved.metadata) for path in saved.paths for each in sources_of(path)]

    listed = storage.list(folder, recursive=True)
    refuse_table(folder, listed)
    # An output folder may lie in this one, with the shards of an earlier run.
    own = {os.path.dirname(path) for path in listed if is_own(base_name(path))}
    outputs = {inner for inner in own if storage.same_file(inner, output)}
    listed = [path for path in listed if os.path.dirname(path) not in outputs]
    paths = [path for path in listed if is_input(parts_below(folder, path))]
    sharded = dict.fromkeys(os.path.dirname(path) for path in paths if is_own(base_name(path)))
    paths = [path for path in paths if os.path.dirname(path) not in sharded]
    if media := _media_among(paths, kind):
        kind, files = media
        if all(_SPLIT.fullmatch(parts_below(folder, path)[0]) for path in files):  # One class may be named "train".
            _check_splits(folder, files, remarks)
        files += filter(is_metadata_table, paths)
        remarks.note_left_out(folder, listed, files)
        return [_whole(storage, folder, kind, files)]

    _check_splits(folder, paths, remarks)
    sources = [source for path in paths for source in sources_of(path)]
    sources += [_sharded(storage, inner) for inner in sharded]
    if not sources:
        raise RecordKitError(f"{folder} holds no data files. Check the path, or name the files themselves.")
    if other := next((source for source in sources if source.kind != sources[0].kind), None):
        raise RecordKitError(
            f"{folder} holds files of several kinds, such as {sources[0].name} and {other.name}. Name those that you "
            f"want, as in {_like(sources[0], folder, paths)!r} or {_like(other, folder, paths)!r}."
        )
    remarks.note_left_out(folder, listed, [*paths, *(path for source in sources for path in source.files)])
    return sources


def _media_among(paths: Sequence[str], kind: str | None) -> tuple[str, list[str]] | None:
    """If a folder is one of images or of sounds, return which, and those files. The user said that it holds `kind`."""
    by_kind = collections.defaultdict(list)
    for path in paths:
        by_kind[kind_by_name(path)].append(path)
    commonest = kind or max(MEDIA_FIELDS, key=lambda each: len(by_kind[each]))
    files = by_kind[commonest] if commonest in MEDIA_FIELDS else []
    return (commonest, files) if files and (kind or 2 * len(files) >= len(paths)) else None


def with_media_together(sources: Sequence[Source]) -> list[Source]:
    """Images or sounds that were named one by one, as by a glob, become one input, like the folder that holds them."""
    if any(source.kind in MEDIA_FIELDS for source in sources):
        for table in (source for source in sources if is_metadata_table(source.name)):
            warn(
                f"The rows of {table.name} become records of their own, as it is named apart from the files. "
                f"To match the two, convert the folder: {folder_of(table.name)}"
            )
    together = [source for source in sources if source.kind not in MEDIA_FIELDS or source.files]
    for kind in MEDIA_FIELDS:
        if loose := [source for source in sources if source.kind == kind and not source.files]:
            paths = tuple(source.path for source in loose)
            parts = os.path.commonprefix([path.split("/")[:-1] for path in paths])  # noqa: RUF071 - by whole parts
            folder, size = "/".join(parts), sum(source.size or 0 for source in loose)
            together.append(dataclasses.replace(loose[0], name=folder or ".", path=folder, files=paths, size=size))
    return together


def is_input(parts: Sequence[str]) -> bool:
    """Tell whether the file at this path below a folder is read with it."""
    *folders, name = parts
    is_hidden = any(folder.startswith(".") or folder in ("__MACOSX", "_temporary") for folder in folders)
    return not is_hidden and is_data(name) and name not in huggingface.SIDE_FILES


def _like(source: Source, folder: str, paths: Sequence[str]) -> str:
    """Return a glob for those of a folder's files that have the extension of this one."""
    path = source.archive or source.path
    ending = "".join(re.findall(r"\.[^.]*", base_name(path))[-2 if split_ending(path)[1] else -1 :])
    is_deep = any(len(parts_below(folder, each)) > 1 for each in paths if each.endswith(ending))
    return join(folder, f"{'**/' * is_deep}*{ending}") if ending else path


def _check_splits(folder: str, paths: Sequence[str], remarks: Remarks) -> None:
    """Raise if the names of the files, or of folders above them, tell of several splits. If some tell of none, warn."""
    globs, others = {}, 0
    for path in paths:
        name = "/".join(parts_below(folder, path))
        if split := _SPLIT.search(name):
            end = name.find("/", split.end())
            globs[split[0]] = name[: split.end()] + "*" if end < 0 else name[:end]
        else:
            others += 1
    if len(globs) < 2:
        return
    example = join(folder, globs[max(globs, key=lambda split: split.lower().startswith("train"))])
    message = (
        f"{folder} holds the splits {', '.join(sorted(globs))}, which {'are' if others else 'should not be'} mixed. "
        f"Convert one at a time, as in {example!r}, or all together as {join(os.path.dirname(example), '*')!r}."
    )
    if not others:
        raise RecordKitError(message)
    remarks.doubts.append(message)


def _sharded(storage: Storage, folder: str) -> Source:
    return _whole(storage, folder, "recordio", list_folder(storage, folder).paths)


def _whole(storage: Storage, folder: str, kind: str, paths: Sequence[str]) -> Source:
    # The size of a remote folder stays unknown, as it would take a request for each file.
    size = None if is_url(folder) else sum(storage.open(path).size for path in paths)
    return Source(folder, folder, kind, storage=storage, size=size, files=tuple(paths))
