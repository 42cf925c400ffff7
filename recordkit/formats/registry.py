"""The dialects: by name, by an output's extension, and by a file's content."""

from __future__ import annotations

import os
import shlex
import zlib
from collections.abc import Sequence

from recordkit.errors import CorruptionError, NotRecordIOError, UsageError, suggest
from recordkit.formats.base import Dialect
from recordkit.formats.foreign import HEAD_BYTES, ForeignFormat, foreign_format
from recordkit.formats.native import MAGIC, NATIVE, looks_native
from recordkit.storage.files import InputFile


def dialect_named(name: str) -> Dialect:
    if name == NATIVE.name:
        return NATIVE
    for dialect in _others():
        if dialect.name == name:
            return dialect
    names = dict.fromkeys(dialect.name for dialect in (NATIVE, *_others()))
    raise UsageError(f"There is no format {name!r}. {suggest(name, names)}")


def dialect_for_output(path: str | os.PathLike[str], format: str | None) -> Dialect:
    """The dialect that `format` names, or else the one that the path's extension chooses.

    A name that ends in .gz or .zz also makes that a TFRecord's default codec:

    >>> dialect_for_output("train.tfrecord.gz", None).codecs[0], dialect_for_output("train.data", None).name
    ('gzip', 'native')
    """
    name = os.fspath(path).lower()
    if format is None:
        others = () if name.endswith(NATIVE.extensions) else _others()
        return next((dialect for dialect in others if name.endswith(dialect.extensions)), NATIVE)
    if format == "tfrecord" and name.endswith((".gz", ".zz")):
        return dialect_for_output(f".tfrecord{name[-3:]}", None)
    return dialect_named(format)


def is_recordio(file: InputFile) -> bool:
    """Whether the file starts as one of the dialects does."""
    if _starts_native(file):
        return True
    from recordkit.formats.scanned.detection import by_first_bytes

    return by_first_bytes(file) is not None


def detect(file: InputFile, format: str | None = None) -> Dialect:
    """The dialect that `format` names, or else the one that the file's content shows, even after a lost head."""
    if format is not None or _starts_native(file):
        return dialect_named(format or NATIVE.name)
    from recordkit.formats.scanned.detection import by_first_bytes, by_what_is_intact

    if name := by_first_bytes(file):
        return dialect_named(name)
    if (fresh := file.afresh()) is not file:  # Only the reply may have been bad, and not the file.
        if is_recordio(fresh):
            return detect(fresh)
        file = fresh
    other = other_format(file)
    if other and other.encloses:
        raise not_recordio(file.name, other)
    # Either kind of file may hold the other in a record. Only the outer one goes on without a break.
    name, is_unbroken = by_what_is_intact(file)
    if not is_unbroken and looks_native(file):
        return NATIVE
    if name:
        return dialect_named(name)
    if other and not has_recordio_name(file.name):
        raise not_recordio(file.name, other)
    remedy = (
        f"If it holds other data, convert it first: recordkit convert {file.name} -o OUTPUT.rio. "
        "If it is damaged RecordIO, copy it again, or name its dialect with format= or --format."
    )
    raise CorruptionError(file.name, 0, "this is not RecordIO in any known dialect", remedy)


def other_format(file: InputFile) -> ForeignFormat | None:
    """Return the well-known format that a file starts as, unless damaged RecordIO could easily look the same."""
    head = file.read(0, min(file.size, HEAD_BYTES))
    found = foreign_format(head) if len(head) >= 4 else None  # The first bytes of anything may pass for text.
    if found is None or not head.startswith(b"\x1f\x8b"):
        return found
    try:  # A TFRecord may be gzip too, so the content decides.
        content = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(head, HEAD_BYTES)
    except zlib.error:
        return None
    if content.startswith(MAGIC):
        return found._replace(encloses=True)
    inner = foreign_format(content)
    return inner and inner._replace(title=f"{inner.title}, compressed with gzip")


def has_recordio_name(path: str) -> bool:
    name = path.lower()
    return name.endswith(NATIVE.extensions) or any(name.endswith(dialect.extensions) for dialect in _others())


def not_recordio(path: str, found: ForeignFormat, example: str | None = None) -> NotRecordIOError:
    """Return the error for a file in another format, or for a folder in which `example` is such a file."""
    cause = f"this is not RecordIO{f': {example} is' if example else ' but'} {found.title}"
    remedy = found.remedy or f"Convert it first: recordkit convert {shlex.quote(path)} -o OUTPUT.rio"
    return NotRecordIOError(path, 0, cause, remedy)


def _starts_native(file: InputFile) -> bool:
    return file.read(0, min(file.size, len(MAGIC))) == MAGIC


def _others() -> Sequence[Dialect]:
    from recordkit.formats.scanned.table import DIALECTS  # which those who use only native files never load

    return DIALECTS
