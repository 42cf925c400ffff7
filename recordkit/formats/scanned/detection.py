"""Telling the containers apart by a file's content."""

from __future__ import annotations

from collections.abc import Iterator

from recordkit.formats.containers.base import Container, Run
from recordkit.formats.containers.chunked import CHUNK_MAGIC, ELASTICDL, FLUID, PADDLE_GO
from recordkit.formats.containers.framed import MAGIC, MXNET, SAGEMAKER
from recordkit.formats.containers.tfrecord import TFRECORD
from recordkit.formats.payloads.sagemaker import is_sagemaker_record
from recordkit.formats.scanned.walk import Loss, walk
from recordkit.storage.files import InputFile

_CHUNKED = (FLUID, PADDLE_GO, ELASTICDL)
_SEARCH_BYTES = 8 << 20
_MOST_RANGES = 64


def by_first_bytes(file: InputFile) -> str | None:
    """The dialect that the file starts as."""
    head = file.read(0, min(file.size, 4))
    if TFRECORD.starts(file):  # first, since its first length can imitate any magic
        return TFRECORD.name
    if head == MAGIC:
        return _framed(file)
    if head != CHUNK_MAGIC.to_bytes(4, "little"):
        return None
    fits = {}
    for container in _CHUNKED:
        fits[container] = container.fit(file)
        if fits[container] == 2:
            return container.name
    # The first chunk is damaged or empty, so those after it decide.
    return max(_CHUNKED, key=lambda container: (_intact(container, file)[0], fits[container])).name


def by_what_is_intact(file: InputFile) -> tuple[str | None, bool]:
    """The dialect that reads most of a file with a damaged head, and whether it reads on from there without a break."""
    found = {container: _intact(container, file) for container in (TFRECORD, *_CHUNKED, MXNET)}
    best = max(found, key=found.__getitem__)
    size, is_unbroken = found[best]
    return (_framed(file) if best is MXNET else best.name) if size else None, is_unbroken


def _framed(file: InputFile) -> str:
    for found in _first_ranges(SAGEMAKER, file):
        if isinstance(found, Run) and len(filled := found.records[found.records.sizes > 0]):
            return SAGEMAKER.name if is_sagemaker_record(filled[:1]) else MXNET.name
    return MXNET.name


def _intact(container: Container, file: InputFile) -> tuple[int, bool]:
    """How many of the first bytes are sound in this container, and whether no damage comes after any."""
    size, is_broken = 0, False
    for found in _first_ranges(container, file):
        if isinstance(found, Loss):
            is_broken = is_broken or size > 0
        elif len(found.records):
            size += found.size
    return size, size > 0 and not is_broken


def _first_ranges(container: Container, file: InputFile) -> Iterator[Run | Loss]:
    for number, (offset, found) in enumerate(walk(container, container.content(file))):
        yield found
        if offset + found.size >= _SEARCH_BYTES - 64 or number == _MOST_RANGES:
            return
