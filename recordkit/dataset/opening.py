"""From paths to the files of a dataset."""

from __future__ import annotations

import contextlib
import functools
import glob
import io
import itertools
import os
import shlex
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from recordkit.dataset.dataset import Dataset
from recordkit.dataset.display import counted
from recordkit.dataset.metadata import merged_metadata
from recordkit.dataset.shards import MANIFEST, UNFINISHED, Listing, is_data, list_folder
from recordkit.errors import (
    CorruptionError,
    NotRecordIOError,
    RecordKitError,
    RecordKitWarning,
    UnknownFieldError,
    UsageError,
)
from recordkit.formats.base import ChunkFile, Dialect, Progress
from recordkit.formats.registry import detect, has_recordio_name, is_recordio, not_recordio, other_format
from recordkit.storage import Storage
from recordkit.storage.cache import CacheOption
from recordkit.storage.files import InputFile
from recordkit.storage.paths import AnyPath, base_name, folder_of, is_url, join
from recordkit.tensor.batch import Batch
from recordkit.tensor.schema import Schema
from recordkit.tensor.values.conform import checked_types, conform, declare, with_types
from recordkit.tensor.values.growth import unify
from recordkit.threads import REMOTE_THREADS, ThreadPool
from recordkit.views.stored import Stored

Paths = AnyPath | Iterable[AnyPath]
Result = TypeVar("Result")

_MOST_SEARCHED = 10_000
_MOST_SNIFFED = 16


def open(
    path: Paths,
    *,
    columns: str | Sequence[str] | None = None,
    types: Mapping[str, Any] | None = None,
    format: str | None = None,
    payload: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    cache: CacheOption = None,
    progress: Progress | None = None,
) -> Dataset:
    """Open RecordIO of any dialect. Nothing stays open, so there is nothing to close.

    Args:
        path: A file, a folder, a glob or a URL, or a list of those.
        columns: The fields to read. The others are never touched.
        types: The types to read some or all fields as, such as `{"tokens": "int32[*]"}`.
        format: The dialect, where its content should not decide.
        payload: What a dialect's records hold, where the guess is wrong. "bytes" always works.
        storage_options: For the fsspec file system of a URL.
        cache: A folder in which to keep what is read from URLs, or a folder and its limit in bytes.
        progress: Told how many more bytes are done, while a dialect with no index is scanned.
    """
    storage = Storage(storage_options, cache)
    listing = find_files(path, storage)

    def open_one(number: int, path: str) -> ChunkFile:
        file = storage.open(path)
        opened = dialect_of(file, format).open(file, payload, progress)
        check_listed(opened, listing, number)
        return opened

    files = _for_each(listing.paths, open_one)
    stored = _common_schema(files, types) if listing.schema is None or payload else listing.schema
    schema = declare(stored, types or {})
    selected, metadata = schema if columns is None else schema.select(columns), listing.metadata
    if metadata is None:
        metadata = merged_metadata(((file.file.name, file.metadata) for file in files), set(schema) - set(selected))
    return Dataset(Stored(files, selected, schema, listing.before_appends), metadata)


def read_in_order(
    paths: Paths,
    *,
    columns: str | Sequence[str] | None = None,
    format: str | None = None,
    payload: str | None = None,
    storage: Storage | None = None,
    progress: Progress | None = None,
) -> Iterator[Batch]:
    """The records from the first on, with no scan beforehand. So the schema may differ from batch to batch."""
    storage = storage or Storage()
    listing = find_files(paths, storage)

    @functools.cache
    def selected(schema: Schema) -> Schema:
        try:
            return schema if columns is None else schema.select(columns)
        except UnknownFieldError:  # it may come later, and only a scan can tell
            return open(paths, columns=columns, format=format, payload=payload, storage_options=storage.options).schema

    for number, path in enumerate(listing.paths):
        file = storage.open(path)
        dialect = dialect_of(file, format)
        if listing.fingerprints and dialect.name == "native":  # for the others this would take a scan
            check_listed(dialect.open(file, payload), listing, number)
        for batch in dialect.batches(file, payload, progress):
            yield conform(batch, selected(batch.schema if listing.schema is None or payload else listing.schema))


def find_files(paths: Paths, storage: Storage) -> Listing:
    given = _listed(paths)
    if not given:
        raise UsageError("The list of paths is empty. Name at least one file, folder or glob.")

    def listing_of(_: int, match: str) -> Listing:
        if base_name(match) in (MANIFEST, UNFINISHED):
            raise UsageError(f"{match} describes a folder of shards, and holds no records. Name that folder itself.")
        if not storage.is_folder(match):
            return Listing([match])
        listing = list_folder(storage, match)
        if listing.metadata is not None:
            return listing
        paths = listing.paths or storage.list(match, recursive=True)
        _refuse_other_data(storage, match, paths)
        if not listing.paths and (deep := list(filter(has_recordio_name, paths))):
            raise RecordKitError(_about_subfolders(match, deep))
        if not listing.paths:
            raise RecordKitError(f"{match} holds no data files. Name the folder that does, or the files themselves.")
        loose_folders.append(match)
        return listing

    loose_folders: list[str] = []
    listings = _for_each([match for path in given for match in storage.glob(path)], listing_of)
    read = [path for listing in listings for path in listing.paths]
    _warn_of_subfolders(loose_folders, read)
    for listing in listings:
        _warn_of_unlisted(storage, listing.unlisted, read)
    if len(listings) == 1:
        return listings[0]
    fingerprints = [mark for listing in listings for mark in listing.fingerprints or [b""] * len(listing.paths)]
    before_appends = [earlier for listing in listings for earlier in listing.before_appends]
    return Listing(read, fingerprints=fingerprints, before_appends=before_appends)


def recordio_among(storage: Storage, paths: Sequence[str]) -> list[str]:
    """Return the files that are RecordIO by their name. Of the others only a few are read, as there may be millions."""
    found = list(filter(has_recordio_name, paths))
    for path in itertools.islice(itertools.filterfalse(has_recordio_name, paths), _MOST_SNIFFED):
        with contextlib.suppress(RecordKitError):  # A file that is no part of the dataset need not be readable.
            found += [path] if is_recordio(storage.open(path)) else []
    return found


def dialect_of(file: InputFile, format: str | None) -> Dialect:
    if not file.size and format is None:
        remedy = "Copy it again or, if it is meant to have no records, name its dialect with format= or --format."
        raise CorruptionError(file.name, 0, "the file is empty", remedy)
    return detect(file, format)


def check_listed(file: ChunkFile, listing: Listing, number: int) -> None:
    if listing.fingerprints and listing.fingerprints[number] not in (b"", file.fingerprint):
        cause = "this is not the shard that the folder's manifest lists"
        remedy = (
            "Copy the folder again, or open its shards by a glob. After a repair, make a new folder of them: "
            f"recordkit convert {shlex.quote(join(folder_of(file.file.name), 'part-*'))} -o NEW --shard-size 256MB"
        )
        raise CorruptionError(file.file.name, 0, cause, remedy)


def _refuse_other_data(storage: Storage, folder: str, paths: Sequence[str]) -> None:
    """Raise if these files of a folder are in another format, so that the advice is for the whole folder."""
    if any(map(has_recordio_name, paths)):
        return
    files = (storage.open(path) for path in paths if is_data(base_name(path)))
    file = next((file for file in files if file.size), None)
    if file and (other := other_format(file)):
        try:
            detect(file)
        except NotRecordIOError:
            raise not_recordio(folder, other, file.name) from None


def _warn_of_unlisted(storage: Storage, unlisted: Sequence[str], read: Sequence[str]) -> None:
    known = set(map(os.path.normpath, read)) if unlisted else set()
    if found := recordio_among(storage, [path for path in unlisted if os.path.normpath(path) not in known]):
        folder = os.path.dirname(found[0])
        message = (
            f"{folder}: only the shards that its manifest lists are read, which leaves out "
            f"{counted(len(found), 'RecordIO file')}, such as {base_name(found[0])}. Move such a file out of the "
            f"folder and, to add its records, run: recordkit convert FILE -o {folder} --append"
        )
        warnings.warn(message, RecordKitWarning, stacklevel=4)


def _warn_of_subfolders(folders: Sequence[str], read: Sequence[str]) -> None:
    """The search is bounded, and spares URLs, since a million raw files may lie below a folder of RecordIO."""
    known = set(map(os.path.normpath, read))
    for folder in itertools.filterfalse(is_url, folders):
        below = itertools.islice(glob.iglob(join(glob.escape(folder), "*/**/*"), recursive=True), _MOST_SEARCHED)
        if deep := [path for path in below if has_recordio_name(path) and os.path.normpath(path) not in known]:
            warnings.warn(_about_subfolders(folder, sorted(deep)), RecordKitWarning, stacklevel=4)
            return


def _about_subfolders(folder: str, paths: Sequence[str]) -> str:
    pattern = join(folder, f"**/*{os.path.splitext(paths[0])[1]}")
    return (
        f"{folder}: subfolders are not read, which leaves out {counted(len(paths), 'RecordIO file')}, such as "
        f"{paths[0]}. To read them too, give {pattern!r}. Otherwise name the files that you want."
    )


def _listed(paths: Any) -> list[Any]:
    if isinstance(paths, Dataset):
        raise UsageError("This takes paths, not a dataset. A view has the fields that its files were opened with.")
    if isinstance(paths, str | bytes | os.PathLike | io.IOBase | Mapping) or not isinstance(paths, Iterable):
        return [paths]  # if it is no path, the storage says so
    # A set has another order in each process, so ranks would follow different orders, and lose and repeat records.
    return sorted(paths, key=str) if isinstance(paths, set | frozenset) else list(paths)


def _for_each(paths: Sequence[str], function: Callable[[int, str], Result]) -> list[Result]:
    """For URLs, many at a time, since each costs a round trip."""
    if len(paths) < 2 or not any(map(is_url, paths)):
        return [function(*numbered) for numbered in enumerate(paths)]
    with ThreadPool(REMOTE_THREADS) as workers:
        return list(workers.map(function, range(len(paths)), paths))


def _common_schema(files: Sequence[ChunkFile], types: Mapping[str, Any] | None) -> Schema:
    declared = checked_types(types)  # applied first, since a declared type can settle a conflict
    schemas = [with_types(file.schema, declared) if declared else file.schema for file in files]
    return unify(schemas, [file.file.name for file in files])
