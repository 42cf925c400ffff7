"""The dialects: by name, by an output's extension, and by a file's content."""

from __future__ import annotations

import os

from recordkit.errors import CorruptionError, UsageError, suggest
from recordkit.formats.base import Dialect
from recordkit.storage.files import InputFile


def dialect_named(name: str) -> Dialect:
    from recordkit.formats.native import NATIVE

    if name != NATIVE.name:
        raise UsageError(f"There is no format {name!r}. {suggest(name, [NATIVE.name])}")
    return NATIVE


def dialect_for_output(path: str | os.PathLike[str], format: str | None) -> Dialect:
    """The dialect that `format` names, or else the one that the path's extension chooses."""
    return dialect_named(format or "native")


def is_recordio(file: InputFile) -> bool:
    """Whether the file starts as one of the dialects does."""
    from recordkit.formats.native import MAGIC

    return file.read(0, min(file.size, len(MAGIC))) == MAGIC


def detect(file: InputFile, format: str | None = None) -> Dialect:
    """The dialect that `format` names, or else the one that the file's content shows."""
    from recordkit.formats.native import looks_native

    if format is not None or is_recordio(file) or looks_native(file):
        return dialect_named(format or "native")
    remedy = f"Convert it first: recordkit convert {file.name} -o OUTPUT.rio"
    raise CorruptionError(file.name, 0, "this is not RecordIO in any known dialect", remedy)
