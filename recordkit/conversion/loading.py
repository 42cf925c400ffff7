"""`--load`: beside a field of paths, the bytes of the files that it names."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from recordkit.conversion.blobs import TOO_LARGE, BadFileError, with_blobs
from recordkit.conversion.root import Root
from recordkit.conversion.sources.base import Doubts, Reject, Rows, Source, batch_from_columns
from recordkit.conversion.sources.media_folders import REQUESTS_AT_ONCE
from recordkit.errors import UsageError
from recordkit.limits import MAX_RECORD_BYTES
from recordkit.storage import Storage, is_url
from recordkit.storage.failures import MissingFileError
from recordkit.storage.paths import folder_of
from recordkit.tensor.batch import columns_of
from recordkit.tensor.lod import nulls_of
from recordkit.tensor.types import FieldType

SUFFIX = "_bytes"


def with_files(
    read: Iterable[Rows], name: str, source_now: Callable[[], Source], reject: Reject, doubts: Doubts
) -> Iterator[Rows]:
    """Yield the rows whose files are all there. `source_now` returns the input that the latest rows came from."""
    for rows in read:
        if name + SUFFIX in rows.batch:
            raise UsageError(f"The input already has a field {name + SUFFIX!r}. Convert it without that first.")
        if name not in rows.batch or rows.batch.schema[name].element == "null":
            doubts[f"paths in {name!r}", "are null, and so are their bytes"] += len(rows.batch)
            yield _with_nulls(rows, name) if name in rows.batch else rows
            continue
        field = rows.batch.schema.field(name)
        if field.type.element != "string":
            raise UsageError(f"--load takes a field of paths, but {name!r} is {field.type}. Declare it as string.")
        if (codes := nulls_of(rows.batch[name])[-1]) is not None:
            doubts[f"paths in {name!r}", "are null, and so are their bytes"] += int(np.count_nonzero(codes))
        path, type = (*field.path[:-1], field.path[-1] + SUFFIX), FieldType.of("bytes", field.type.levels)
        root = _root_of(source := source_now())
        content_of = functools.partial(_content_of, source.storage, root)
        threads = REQUESTS_AT_ONCE if is_url(root.folder) else 1
        yield from with_blobs(rows, name, field._replace(path=path, type=type), content_of, threads, reject)


def _with_nulls(rows: Rows, name: str) -> Rows:
    field = rows.batch.schema.field(name)
    made = field._replace(path=(*field.path[:-1], field.path[-1] + SUFFIX)), rows.batch[name].copy()
    return rows._replace(batch=batch_from_columns([*columns_of(rows.batch), made], len(rows.batch)))


def _root_of(source: Source) -> Root:
    if source.options.root:
        return Root(source.options.root)
    if not (source.is_stored or source.archive):
        raise UsageError(f"--load looks for files in the input's folder, and {source.name} has none. Give --root.")
    return Root(source.path, source.name) if source.files else Root(folder_of(source.path), folder_of(source.name))


def _content_of(storage: Storage, root: Root, path: bytes) -> bytes:
    name = path.decode()
    try:
        file = storage.open(root.resolved(name))
    except MissingFileError:
        raise root.missing(name) from None
    if file.size > MAX_RECORD_BYTES:
        raise BadFileError(f"{name!r:.200} is {TOO_LARGE}")
    return file.read(0, file.size)
