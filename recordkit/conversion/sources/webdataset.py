"""WebDataset tars, where neighbouring files such as `7.jpg` and `7.cls` are the fields of one record."""

from __future__ import annotations

import json
import re
import tarfile
from collections.abc import Iterator, Mapping
from typing import Any

from recordkit.conversion.compression import split_ending
from recordkit.conversion.repeats import Repeats
from recordkit.conversion.sources.base import Reading, Rows, Source, batch_from_columns
from recordkit.conversion.sources.json.layout import LIST_OF_OBJECTS
from recordkit.conversion.sources.kinds import MEDIA_FIELDS, TABLE_KINDS, kind_by_extension
from recordkit.conversion.sources.python import Record, rows_of_records
from recordkit.conversion.tars import bytes_in, files_in_tar
from recordkit.dataset.display import counted
from recordkit.dataset.shards import is_data
from recordkit.errors import BadValueError, RecordKitError
from recordkit.limits import MAX_RECORD_BYTES
from recordkit.tensor.batch import columns_of
from recordkit.tensor.lod import LoDTensor, assemble, nulls_of
from recordkit.tensor.nesting import Column
from recordkit.tensor.schema import Field
from recordkit.tensor.types import FieldType
from recordkit.tensor.wildcards import expanded_keys

KEY = "__key__"
_TYPES = {"cls": "int64", "txt": "string", "text": "string", "json": "json"}
_WATCHED_SAMPLES = 1 << 16
# These two rules are those of the webdataset library, which also puts the suffix in lower case.
_MEMBER = re.compile(r"((?:.*/)?[^./]+)\.([^/]+)", re.S)
_META = re.compile(r"__[^/]*__(?:\Z|/)")
_TABLES = set(TABLE_KINDS) - {"json"}
_SERIAL_NUMBER = re.compile(r"\A\d+\Z|(?<!\d)0\d*\Z")


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    records = (
        (f"{source.name}, sample {key!r}", _record(source, key, files)) for key, files in _samples(source, reading)
    )
    for rows in rows_of_records(source, reading, records):
        types = source.options.among(rows.batch.schema).types
        columns = [
            _as_json(*column) if _is_json(column[0].name, types) else column for column in columns_of(rows.batch)
        ]
        yield rows._replace(batch=batch_from_columns(columns, len(rows.batch)))


def _record(source: Source, key: str, files: list[tuple[str, bytes]]) -> Record:
    types = expanded_keys(source.options.types, [name for name, _ in files])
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
            lines = " If the tar holds files of JSON Lines, give --input-format json." * ("Extra data" in str(error))
            problem = (
                f"it is not {type} ({error!s:.100}).{lines} Keep it as it is: --type {source.field_name(name)}:bytes"
            )
            return BadValueError(name, 0, problem)
    return record


def _natural_type(name: str) -> str:
    return _TYPES.get(name.rpartition(".")[2], "bytes")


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
    key, size, doubts = None, 0, _Doubts(source)
    openers: dict[str, str] = {}  # This holds the first file of each early sample.
    with source.open(reading.advance) as stream:
        try:
            for tar, member in files_in_tar(stream):
                if _META.match(member.name):
                    continue
                if not (match := _MEMBER.fullmatch(member.name)):
                    doubts.note_skipped(member.name)
                    continue
                suffix = match[2].lower()
                if match[1] != key:
                    if key is not None:
                        yield key, files
                    key, files, size = match[1], [], 0
                    _check_together(source, openers, key, member.name)
                doubts.note(match[1], suffix)
                _check_size(member.name, size := size + member.size)
                if source.options.wants(suffix) or not files:
                    files.append((suffix, bytes_in(tar, member)))
                    doubts.note_content(*files[-1])
        except tarfile.TarError as error:
            place = source.name if key is None else f"{source.name}, after sample {key!r}"
            raise RecordKitError(f"{place}: the tar cannot be read: {error}. Copy it or pack it again.") from None
    doubts.report(reading.repeats)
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


class _Doubts:
    """It gathers the signs that a tar was not packed as samples, to be reported once the tar is read."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._skipped, self._first_skipped = 0, ""
        self._samples: dict[str, list[str]] = {}  # This holds the suffixes of each early sample.
        self._has_records = False  # Some JSON file is a list of objects.

    def note(self, key: str, suffix: str) -> None:
        if len(self._samples) < _WATCHED_SAMPLES or key in self._samples:
            self._samples.setdefault(key, []).append(suffix)

    def note_content(self, suffix: str, content: bytes) -> None:
        self._has_records = self._has_records or (suffix == "json" and bool(LIST_OF_OBJECTS.match(content)))

    def note_skipped(self, name: str) -> None:
        if is_data(name.rpartition("/")[2]):  # A README or a hidden file is not missed.
            self._skipped, self._first_skipped = self._skipped + 1, self._first_skipped or name

    def report(self, repeats: Repeats) -> None:
        name = self._source.name
        if self._skipped:
            repeats.warn(
                name,
                "files with no extension are left out",
                f"{name}: files with no extension belong to no sample and are left out, "
                f"{self._skipped:,} in all, such as {self._first_skipped!r}. To keep one, pack it with an extension.",
                self._skipped,
            )
        if doubt := self._about_dots():
            repeats.warn(name, "dots merge samples", f"{name}: {doubt}")
        elif not self._source.is_kind_named and (doubt := self._about_whole_files() or self._about_data_sets()):
            repeats.warn(name, "whole files are read as values", f"{name}: {doubt}")

    def _about_dots(self) -> str | None:
        """`1.left.png` and `1.right.png` in every sample are meant so, and `v1.5.txt` and `v1.7.txt` seldom are."""
        dotted = {key: suffixes for key, suffixes in self._samples.items() if all("." in each for each in suffixes)}
        merged = [key for key, suffixes in dotted.items() if len(set(suffixes)) > len(set(map(_ending, suffixes)))]
        if not merged:
            return None
        are_alike = len({frozenset(suffixes) for suffixes in dotted.values()}) == 1
        if are_alike and (len(dotted) > 1 or merged[0][-1].isdigit()) and not dotted[merged[0]][0][0].isdigit():
            return None
        return (
            f"a sample's name ends at the first dot, so files are merged, {len(merged):,} in all, such as the sample "
            f"{merged[0]!r} with the fields {', '.join(dotted[merged[0]][:3])}. If they are separate samples, "
            "pack them with no dot but the extension's."
        )

    def _about_whole_files(self) -> str | None:
        kinds = {_kind(suffix) for suffixes in self._samples.values() for suffix in suffixes}
        are_alone = all(len(suffixes) == 1 for suffixes in self._samples.values())
        are_numbered = any(key[-1].isdigit() for key in self._samples)
        in_folders = len({key.rpartition("/")[0] for key in self._samples}) > 1
        if not are_alone:
            return None
        if (media := kinds & MEDIA_FIELDS.keys()) and (kinds & _TABLES or (in_folders and len(kinds) == 1)):
            kind = min(map(str, media))
        elif len(kinds) == 1 and not kinds & {None, *MEDIA_FIELDS} and (self._has_records or not are_numbered):
            kind = str(kinds.pop())
        else:
            return None
        count = counted(len(self._samples), "record") + " or more" * (len(self._samples) == _WATCHED_SAMPLES)
        return (
            f"it is read as WebDataset, with whole files for values, and gives {count}. "
            f"To read it as a folder is read, give --input-format {kind}; if it is meant so, --input-format webdataset."
        )

    def _about_data_sets(self) -> str | None:
        key = next(filter(self._is_data_set, self._samples), None)
        if key is None:
            return None
        suffix = min(self._samples[key], key=lambda suffix: _kind(suffix) not in _TABLES)
        example = f"{self._source.name}/{key.removeprefix('./')}.{suffix}"
        has_inner_paths = self._source.is_stored and split_ending(self._source.name)[0] in (".tar", ".tgz")
        remedy = f"give its path, as in {example!r}" if has_inner_paths else "unpack it"
        return (
            f"it is read as WebDataset, so all of {key}.* is one record. To read what a file holds, {remedy}; "
            "if it is meant so, give --input-format webdataset."
        )

    def _is_data_set(self, key: str) -> bool:
        """`train.en` and `train.de` look like one sample, as do `iris.data` and `iris.names`, but each holds many."""
        name, suffixes = key.rpartition("/")[2], self._samples[key]
        kinds = set(map(_kind, suffixes))
        if kinds & MEDIA_FIELDS.keys() or _SERIAL_NUMBER.search(name):
            return False
        has_table = kinds & _TABLES and None not in kinds and not name[-1].isdigit()
        has_label = "cls" in suffixes or (len(suffixes) > 1 and not _TYPES.keys().isdisjoint(suffixes))
        return bool(name == "train" or has_table or (len(self._samples) == 1 and not has_label))


def _kind(suffix: str) -> str | None:
    return kind_by_extension(_ending(suffix))


def _ending(suffix: str) -> str:
    return "." + suffix.rpartition(".")[2]
