"""Exports as targets. An export starts with the final schema, so the records wait on disk until that is known."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import os
import tempfile
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from recordkit.conversion.compression import split_ending
from recordkit.conversion.exports import files
from recordkit.conversion.exports.base import EXPORTS, Export
from recordkit.conversion.options import Options
from recordkit.conversion.ownership import Ownership
from recordkit.conversion.sources.base import Rows, numbered, parts_below
from recordkit.conversion.spool import Spool, Ticket, scratch_folder
from recordkit.conversion.targets import Format, Target, Written
from recordkit.errors import BadValueError, UsageError
from recordkit.formats.codecs import CODECS, compress
from recordkit.storage import Storage, base_name, is_url, join
from recordkit.storage.failures import existing, explained
from recordkit.storage.files import OutputFile
from recordkit.tensor.batch import Batch
from recordkit.tensor.schema import Schema
from recordkit.tensor.values.conform import conform


class _Exported(Target):
    def __init__(self, name: str, spool: Spool | None) -> None:
        """With no `spool`, the first batch's schema is final."""
        self._name, self._spool = name, spool
        self._tickets: list[Ticket] = []
        self._is_written = False

    def write(self, rows: Iterator[Rows], metadata: Mapping[str, Any]) -> None:
        if self._spool is not None:
            self._tickets = [self._spool.put(each.batch) for each in rows]
        elif first := next(rows, None):
            self._export(itertools.chain([first], rows), first.batch.schema, metadata)

    def finish(self, schema: Schema, metadata: Mapping[str, Any]) -> None:
        if not self._is_written:
            batches = map(self._spool.get, self._tickets) if self._spool else ()
            self._export(numbered(batches, self._name), schema, metadata)

    def _export(self, rows: Iterable[Rows], schema: Schema, metadata: Mapping[str, Any]) -> None:
        latest: Rows | None = None

        def batches() -> Iterator[Batch]:
            nonlocal latest
            for latest in rows:
                yield conform(latest.batch, schema)

        try:
            self._run(batches(), schema, dict(metadata))
        except BadValueError as error:
            raise error.at(latest.place if latest else lambda row: self._name) from None
        self._is_written = True

    @abstractmethod
    def _run(self, batches: Iterator[Batch], schema: Schema, metadata: dict[str, Any]) -> None: ...


class ExportFile(_Exported):
    def __init__(self, output: OutputFile, format: Format, options: Options, spool: Spool | None) -> None:
        super().__init__(output.name, spool)
        self._output, self._format, self._options = output, format, options
        self._compression = split_ending(base_name(output.name))[1] or "none"
        if self._compression not in CODECS:
            raise UsageError(f"{output.name}: {self._compression} can be read but not written. Use .gz or .zst.")

    def commit(self) -> Written:
        if not self._output.size:
            self._append(b"")
        self._output.commit()
        return Written([self._name], self._output.size)

    def _run(self, batches: Iterator[Batch], schema: Schema, metadata: dict[str, Any]) -> None:
        format, codec, _ = self._format
        export = Export(self._name, format, self._append, schema, metadata, codec, self._options)
        importlib.import_module(f"{files.__package__}.{EXPORTS[format].module}").write(export, batches)

    def _append(self, data: bytes) -> None:
        self._output.write(compress(self._compression, data))  # gzip members and zstd frames may follow one another


class ExportFolder(_Exported):
    """The files are made in a hidden folder and then moved. Only files with their names are ever replaced."""

    def __init__(
        self, storage: Storage, folder: str, overwrite: bool, spool: Spool | None, stack: contextlib.ExitStack
    ) -> None:
        super().__init__(folder, spool)
        if storage.exists(folder) and not storage.is_folder(folder):
            raise UsageError(f"{folder} is a file, and the output is a folder. Choose another name.")
        self._storage, self._overwrite = storage, overwrite
        self._check_free()
        with explained(folder, "written"):
            hidden = stack.enter_context(tempfile.TemporaryDirectory(".tmp", ".recordkit-", scratch_folder(folder)))
            self._staged = os.path.join(hidden, "files")  # with the user's permissions, unlike `hidden`
            storage.create(self._staged).discard()  # A disk that cannot rename is refused now, and not at the end.
            os.mkdir(self._staged)

    def commit(self) -> Written:
        storage, folder = self._storage, self._name
        staged = [storage.open(path) for path in storage.list(self._staged, recursive=True)]
        paths = [join(folder, "/".join(parts_below(self._staged, file.name))) for file in staged]
        if not is_url(folder) and not storage.exists(folder):
            storage.make_folder(os.path.dirname(os.path.abspath(folder)))
            storage.rename(self._staged, folder)  # This fails if another run has filled the folder since.
        else:
            with Ownership(storage, folder) as ownership:
                self._check_free()
                for file, path in zip(staged, paths, strict=True):
                    with storage.create(path, overwrite=True) as output:
                        output.write(file.read(0, file.size))
                        ownership.claim.check()
        return Written(paths, sum(file.size for file in staged))

    def _check_free(self) -> None:
        storage, folder = self._storage, self._name
        paths = storage.list(folder, recursive=True) if not self._overwrite and storage.exists(folder) else []
        # Claims, leases and the folders in which files are made all have such names.
        if not all(parts_below(folder, path)[0].startswith((".recordkit-", "..recordkit-")) for path in paths):
            raise existing(folder)

    def _run(self, batches: Iterator[Batch], schema: Schema, metadata: dict[str, Any]) -> None:
        with explained(self._name, "written"):
            files.write_files(self._staged, batches, schema, metadata)
