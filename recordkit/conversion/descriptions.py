"""A folder of images or sounds that has a `metadata.jsonl` or `.csv`: each file with its row, by `file_name`."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator

import numpy as np

from recordkit.conversion.bad_rows import admit_good_rows, reject_row
from recordkit.conversion.blobs import BadFileError
from recordkit.conversion.root import Root
from recordkit.conversion.sources.base import Reading, Rows, Source, batch_from_columns, parts_below, warn
from recordkit.conversion.sources.kinds import MEDIA_FIELDS, is_metadata_table, kind_by_name, module_of
from recordkit.conversion.sources.media_folders import rows_of_files
from recordkit.dataset.display import counted
from recordkit.errors import RecordKitError
from recordkit.storage import is_url, join
from recordkit.storage.paths import folder_of
from recordkit.tensor.batch import Batch, columns_of, concat_batches
from recordkit.tensor.schema import Schema
from recordkit.tensor.types import FieldType
from recordkit.tensor.values.conform import conform
from recordkit.tensor.values.growth import GrowingSchema

KEY = "file_name"
_INDEX = "index"


def is_described(source: Source) -> bool:
    return source.kind in MEDIA_FIELDS and any(map(is_metadata_table, source.files))


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    """Yield a record for each row, and one for each file that has none. The rows are held in memory meanwhile."""
    files, tables = [path for path in source.files if not is_metadata_table(path)], _Tables(source, reading)
    table, noun = tables.read(), MEDIA_FIELDS[source.kind]
    keys = {field.path[0] for field in table.schema.fields}
    if noun in keys:
        raise RecordKitError(f"{tables.name} has a column {noun!r}, which is the field of the files. Rename it.")
    if (others := [path for path in files if path not in tables.named]) and keys:
        warn(
            f"{source.name}: {tables.name} has no good row for {counted(len(others), 'file')}, such as "
            f"{'/'.join(parts_below(source.path, others[0]))!r}, so their fields are null. Add rows, or move them away."
        )
    places = {path: place for place, path in enumerate(files)}
    entries = [*zip(tables.paths, range(len(table)), strict=True), *((path, len(table)) for path in others)]
    entries.sort(key=lambda entry: places.get(entry[0], len(places)))
    rows_in_table = np.array([row for _, row in entries], np.int64)
    if others:
        table = concat_batches([table, conform(batch_from_columns([], 1), table.schema)])
    classes = [] if "label" in keys else reading.survey
    plain = dataclasses.replace(source, options=dataclasses.replace(source.options, types={}, columns=None))
    for rows in rows_of_files(plain, reading, [path for path, _ in entries], classes, _INDEX):
        own = [column for column in columns_of(rows.batch) if column[0].name not in (_INDEX, *keys)]
        described = table.take(rows_in_table[rows.batch[_INDEX].data])
        yield rows._replace(batch=batch_from_columns([*own, *columns_of(described)], len(described)))


class _Tables:
    """A folder's tables, and the files that their rows name."""

    def __init__(self, source: Source, reading: Reading) -> None:
        self._source, self._reading, self._files = source, reading, set(source.files)
        self._root = Root(source.options.root) if source.options.root else Root(source.path, source.name)
        options = dataclasses.replace(source.options, types={**source.options.types, KEY: FieldType("string")})
        wanted = options.columns and (*options.columns, KEY, "label")
        self._tables = [
            Source(
                join(source.name, "/".join(parts_below(source.path, path))),
                path,
                str(kind_by_name(path)),
                dataclasses.replace(options, columns=wanted),
                source.storage,
            )
            for path in filter(is_metadata_table, source.files)
        ]
        self.name = self._tables[0].name + " or another table" * (len(self._tables) > 1)
        self.paths: list[str] = []
        """The file of each good row."""
        self.named: set[str] = set()
        """This has the files that may not be read, too."""

    def read(self) -> Batch:
        """Return the good rows of all the tables."""
        folders: dict[str, Source] = {}
        for table in self._tables:
            if (first := folders.setdefault(folder_of(table.path), table)) is not table:
                raise RecordKitError(f"{first.name} and {table.name} describe the same files. Remove one of the two.")
        growing, batches = GrowingSchema(self._tables[0].options.types), list[Batch]()
        for module in dict.fromkeys(module_of(table.kind) for table in self._tables):
            tables = [table for table in self._tables if module_of(table.kind) is module]
            quiet = Reading(reject=(lambda error, text: None) if self._reading.skips_bad_rows else self._reading.reject)
            survey = module.survey(tables, quiet) if hasattr(module, "survey") else None
            for table in tables:
                read = module.read(table, dataclasses.replace(self._reading, survey=survey, schema_so_far=Schema))
                batches += self._good_rows(table, read, growing)
        schema = batches[-1].schema if batches else Schema()
        return concat_batches([conform(batch, schema) for batch in batches]) if batches else Batch({})

    def _good_rows(self, table: Source, read: Iterator[Rows], growing: GrowingSchema) -> Iterator[Batch]:
        for number, given in enumerate(read):
            if not number and KEY not in given.batch:
                warn(f"{table.name} is left out, as it has no column {KEY!r} to match its rows to the files. Add one.")
                return
            for rows in admit_good_rows(given, growing, self._reading.reject):
                kept = []
                for row, name in enumerate(rows.batch[KEY].tolist()):
                    try:
                        self.paths.append(self._file_named(name or "", folder_of(table.path)))
                        kept.append(row)
                    except BadFileError as error:
                        reject_row(rows, row, KEY, str(error), self._reading.reject)
                yield rows.only(kept).batch

    def _file_named(self, name: str, start: str) -> str:
        """Return a file as the folder's listing spells it."""
        source = self._source
        if is_url(start):
            self.named.add(path := self._root.resolved(name, start))
            if path not in self._files and not source.storage.exists(path):
                raise self._root.missing(name)
            return path
        spellings = (os.path.join(start, spelling) for spelling in (name, name.replace("\\", "/")))
        paths = [join(source.path, os.path.relpath(path, source.path)) for path in spellings]
        self.named.add(path := next((path for path in paths if os.path.lexists(path)), paths[0]))
        self._root.resolved(name, start)
        return path
