"""Folders of images, with a folder for each class. The images stay as their files' bytes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from recordkit.conversion.sources.base import Reading, Rows, Source, class_names_key, parts_below, warn
from recordkit.conversion.sources.python import Record, rows_of_records
from recordkit.errors import BadValueError
from recordkit.kernels.order import derive_key, shuffle
from recordkit.limits import MAX_RECORD_BYTES
from recordkit.storage import is_url, join
from recordkit.threads import ordered_map

_REQUESTS_AT_ONCE = 16


def survey(sources: Sequence[Source], reading: Reading) -> list[str]:
    """Return the classes, sorted as torchvision sorts them, so that their numbers agree with its.

    The classes of a folder that is appended to keep their numbers, and any new ones follow.
    """
    folders = {tuple(parts_below(source.path, path)[:-1]) for source in sources for path in source.files}
    classes = sorted({parts[0] for parts in folders if parts})
    if classes and isinstance(known := reading.metadata.get(class_names_key("label")), list):
        return [*known, *(name for name in classes if name not in known)]
    if len(classes) == 1 and len(folders) > 1 and () not in folders:
        inner = join(sources[0].name, classes[0])
        warn(f"The only class is {classes[0]!r}. If the folders inside it are the classes, convert {inner}.")
    return classes


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    numbers = {name: number for number, name in enumerate(reading.survey)}
    if numbers:
        reading.metadata[class_names_key("label")] = reading.survey

    def record(path: str) -> tuple[str, Record]:
        file, parts = source.storage.open(path), parts_below(source.path, path)
        place = join(source.name, "/".join(parts)) if source.is_copy else path
        if not 0 < file.size <= MAX_RECORD_BYTES:
            cause = f"beyond the limit of {MAX_RECORD_BYTES >> 20} MiB" if file.size else "empty"
            return place, BadValueError(None, 0, f"the file is {cause}. Replace it, or move it away.")
        reading.advance(file.size)
        label = {"label": numbers[parts[0]] if parts[1:] else None} if numbers else {}
        return place, {"image": file.read(0, file.size), **label, "path": "/".join(parts)}

    order = np.arange(len(source.files))
    if not source.is_joined:  # Folders are sorted by class, and a stream's window holds too few images to undo that.
        shuffle(order, derive_key(0))
    paths = (source.files[index] for index in order.tolist())
    records = ordered_map(record, paths, _REQUESTS_AT_ONCE) if is_url(source.path) else map(record, paths)
    return rows_of_records(source, reading, records)
