"""WebDataset tars, where neighbouring files such as `7.jpg` and `7.cls` are the fields of one record."""

from __future__ import annotations

import json
import re
import tarfile
from collections.abc import Iterator, Mapping
from typing import Any

from recordkit.conversion.sources.base import Reading, Rows, Source, batch_from_columns
from recordkit.conversion.sources.python import Record, rows_of_records
from recordkit.errors import BadValueError, RecordKitError
from recordkit.limits import MAX_RECORD_BYTES
from recordkit.tensor.batch import columns_of
from recordkit.tensor.lod import LoDTensor, assemble, nulls_of
from recordkit.tensor.nesting import Column
from recordkit.tensor.schema import Field
from recordkit.tensor.types import FieldType

KEY = "__key__"
_TYPES = {"cls": "int64", "txt": "string", "text": "string", "json": "json"}
_WATCHED_SAMPLES = 1 << 16
_MEMBER = re.compile(r"((?:.*/)?[^./][^./]*)(?:\.([^/]*))?", re.S)


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    types = source.options.types
    records = (
        (f"{source.name}, sample {key!r}", _record(key, files, types)) for key, files in _samples(source, reading)
    )
    for rows in rows_of_records(source, reading, records):
        columns = [
            _as_json(*column) if _is_json(column[0].name, types) else column for column in columns_of(rows.batch)
        ]
        yield rows._replace(batch=batch_from_columns(columns, len(rows.batch)))


def _record(key: str, files: list[tuple[str, bytes]], types: Mapping[str, FieldType]) -> Record:
    record: dict[str, Any] = {KEY: key}
    for name, content in files:
        if name in record:
            return BadValueError(name, 0, "the sample has this file twice. Give each sample a name of its own.")
        type = types.get(name) or _natural_type(name)
        try:
            record[name] = content if type == "bytes" else content.decode("utf-8-sig")
            if _is_json(name, types):
                json.loads(record[name])
            elif type not in ("bytes", "string"):
                record[name] = int(record[name]) if type == "int64" else json.loads(record[name])
        except (ValueError, RecursionError) as error:
            return BadValueError(name, 0, f"it is not {type} ({error!s:.100}). Keep it as it is: --type {name}:bytes")
    return record


def _natural_type(name: str) -> str:
    return _TYPES.get(name.rpartition(".")[2].lower(), "bytes")


def _is_json(name: str, types: Mapping[str, FieldType]) -> bool:
    """Tell whether the file is JSON that keeps its own spelling, and so passes for a string until it is in a batch."""
    return name not in types and _natural_type(name) == "json"


def _as_json(field: Field, text: LoDTensor) -> Column:
    type = FieldType("json")
    return (
        (field._replace(type=type), assemble(text.data, text.lod, type, nulls_of(text))) if text.lod else (field, text)
    )


def _samples(source: Source, reading: Reading) -> Iterator[tuple[str, list[tuple[str, bytes]]]]:
    files: list[tuple[str, bytes]] = []
    key, size = None, 0
    openers: dict[str, str] = {}  # This holds the first file of each early sample.
    with source.open(reading.advance) as stream:
        try:
            with tarfile.open(
                fileobj=stream, mode="r|", tarinfo=_StrictTarInfo, ignore_zeros=True, encoding="utf-8"
            ) as tar:
                while member := tar.next():
                    tar.members.clear()  # type: ignore[attr-defined]  # The list would grow with the archive.
                    if member.isdir() or not (match := _MEMBER.fullmatch(member.name)):
                        continue  # Skip folders, and hidden files such as those that macOS adds.
                    if not member.isfile():
                        raise tarfile.ReadError(f"{member.name!r} is a link or a device; tar -h stores what links name")
                    if match[1] != key:
                        if key is not None:
                            yield key, files
                        key, files, size = match[1], [], 0
                        _check_together(source, openers, key, member.name)
                    _check_size(member.name, size := size + member.size)
                    if source.options.wants(name := match[2] or "data") or not files:
                        files.append((name, tar.extractfile(member).read()))  # type: ignore[union-attr]
        except tarfile.TarError as error:
            place = source.name if key is None else f"{source.name}, after sample {key!r}"
            raise RecordKitError(f"{place}: the tar cannot be read: {error}. Copy it or pack it again.") from None
    if key is not None:
        yield key, files


def _check_together(source: Source, openers: dict[str, str], key: str, name: str) -> None:
    """Plain `tar c FOLDER` packs in no order, which would make a record of each file. A whole sample may come again."""
    if openers.get(key, name) != name:
        raise RecordKitError(
            f"{source.name}: {openers[key]!r} and {name!r} are one sample, but other files lie between them. "
            "Pack it again with tar --sort=name."
        )
    if len(openers) < _WATCHED_SAMPLES:
        openers[key] = name


def _check_size(name: str, size: int) -> None:
    if not 0 <= size <= MAX_RECORD_BYTES:
        raise tarfile.ReadError(f"{name!r} takes its record beyond the limit of {MAX_RECORD_BYTES >> 20} MiB")


class _StrictTarInfo(tarfile.TarInfo):
    """tarfile takes a damaged or cut-off header for the archive's end, unless it is told otherwise."""

    @classmethod
    def fromtarfile(cls, tar: Any) -> _StrictTarInfo:
        try:
            header = super().fromtarfile(tar)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            tar.is_at_end_mark = True
            raise
        except tarfile.HeaderError as error:
            is_end = isinstance(error, tarfile.EmptyHeaderError)  # type: ignore[attr-defined]
            if is_end and getattr(tar, "is_at_end_mark", False):
                raise
            raise tarfile.ReadError("it is cut short" if is_end else str(error)) from None
        tar.is_at_end_mark = False
        return header

    def _proc_member(self, tar: Any) -> Any:
        _check_size(self.name, self.size)  # A long name or other extended header is about to be read whole.
        return super()._proc_member(tar)  # type: ignore[misc]
