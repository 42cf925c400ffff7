"""Folders of images or of sounds, with a folder for each class. Each stays as its file's bytes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from recordkit.conversion.sources.base import Reading, Rows, Source, parts_below, warn
from recordkit.conversion.sources.kinds import MEDIA_FIELDS, is_metadata_table
from recordkit.conversion.sources.python import Record, rows_of_records
from recordkit.dataset.metadata import class_names_key
from recordkit.errors import BadValueError
from recordkit.kernels.order import derive_key, shuffle
from recordkit.limits import MAX_RECORD_BYTES
from recordkit.storage import is_url, join
from recordkit.threads import ordered_map

REQUESTS_AT_ONCE = 16


def survey(sources: Sequence[Source], reading: Reading) -> list[str]:
    """Return the classes, sorted as torchvision sorts them, so that their numbers agree with its.

    The classes of a folder that is appended to keep their numbers, and any new ones follow.
    """
    files = [(source.path, path) for source in sources for path in source.files]
    folders = {tuple(parts_below(folder, path)[:-1]) for folder, path in files if not is_metadata_table(path)}
    classes = sorted({parts[0] for parts in folders if parts})
    if classes and isinstance(known := reading.metadata.get(class_names_key("label")), list):
        return [*known, *(name for name in classes if name not in known)]
    if len(classes) == 1 and len(folders) > 1 and () not in folders:
        inner = join(sources[0].name, classes[0])
        warn(f"The only class is {classes[0]!r}. If the folders inside it are the classes, convert {inner}.")
    return classes


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    return rows_of_files(source, reading, source.files, reading.survey)


def rows_of_files(
    source: Source, reading: Reading, paths: Sequence[str], classes: list[str], index_field: str | None = None
) -> Iterator[Rows]:
    """Yield a record for each path. An `index_field` says which of the paths that is."""
    numbers = {name: number for number, name in enumerate(classes)}
    if numbers:
        reading.metadata[class_names_key("label")] = classes

    def record(index: int) -> tuple[str, Record]:
        file, parts = source.storage.open(paths[index]), parts_below(source.path, paths[index])
        place = join(source.name, "/".join(parts)) if source.is_copy else paths[index]
        if not 0 < file.size <= MAX_RECORD_BYTES:
            cause = f"beyond the limit of {MAX_RECORD_BYTES >> 20} MiB" if file.size else "empty"
            return place, BadValueError(None, 0, f"the file is {cause}. Replace it, or move it away.")
        reading.advance(file.size)
        label = {"label": numbers.get(parts[0]) if parts[1:] else None} if numbers else {}
        own = {MEDIA_FIELDS[source.kind]: file.read(0, file.size), **label, "path": "/".join(parts)}
        return place, own | ({index_field: index} if index_field else {})

    order = np.arange(len(paths))
    if not source.is_joined:  # Folders are sorted by class, and a stream's window holds too few files to undo that.
        shuffle(order, derive_key(0))
    indices = order.tolist()
    records = ordered_map(record, indices, REQUESTS_AT_ONCE) if is_url(source.path) else map(record, indices)
    return rows_of_records(source, reading, records)
