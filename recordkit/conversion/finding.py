"""From a path, a glob or a pipe to the Sources in it, each with its kind."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import itertools
import os
import re
import sys
from collections.abc import Iterator
from typing import BinaryIO

from recordkit.conversion import archives, folders
from recordkit.conversion.compression import Counted, compression_of, split_ending
from recordkit.conversion.lakehouse import TableError, doubts_about_table
from recordkit.conversion.remarks import Remarks
from recordkit.conversion.sources import megatron
from recordkit.conversion.sources.base import Source
from recordkit.conversion.sources.kinds import KINDS, NAMES, kind_by_name
from recordkit.conversion.spool import temporary_copy
from recordkit.dataset.shards import MANIFEST, is_data
from recordkit.errors import CorruptionError, RecordKitError, UsageError
from recordkit.formats.foreign import HEAD_BYTES, WORKBOOK, ForeignFormat, foreign_format
from recordkit.formats.native import MAGIC
from recordkit.formats.registry import detect, is_recordio
from recordkit.storage import Storage, base_name
from recordkit.storage.failures import explained
from recordkit.storage.files import InputFile
from recordkit.storage.paths import has_wildcards, split_query

_PIPE_HEAD_BYTES = 1 << 20  # This much is needed, as bzip2 gives nothing before its first block ends.
_ARCHIVES = ("zip", "tar")
_MOST_NESTED_ARCHIVES = 3


@dataclasses.dataclass(frozen=True)
class Finder:
    """It finds the inputs of one conversion. Pipes and temporary copies last as long as `stack`."""

    storage: Storage
    output: str
    stack: contextlib.ExitStack
    kind: str | None
    """The user named this kind, and perhaps a RecordIO dialect."""
    dialect: str | None
    implied: str | None
    """The user's flags are for this kind, which therefore goes for files that tell nothing themselves."""
    loads_files: bool = False
    """The inputs name other files, so all of an archive is needed."""
    remarks: Remarks = dataclasses.field(default_factory=Remarks)
    depth: int = 0
    """This many archives enclose what is being searched."""

    def at_path(self, pattern: str) -> list[Source]:
        if pattern == "-":
            return self.in_pipe("standard input", sys.stdin.buffer)
        if os.path.exists(pattern) and not (os.path.isfile(pattern) or os.path.isdir(pattern)):
            with explained(pattern, "read"):
                pipe = self.stack.enter_context(open(pattern, "rb"))  # noqa: SIM115
            return self.in_pipe(pattern, pipe)
        if inside := archives.split_inner_path(self.storage, pattern):
            return self._in_file(*inside)
        return list(self._matches(pattern))

    def in_pipe(self, name: str, pipe: BinaryIO) -> list[Source]:
        with explained(name, "read"):
            head = pipe.read(_PIPE_HEAD_BYTES)
        source = Source(name, "", "", storage=self.storage, dialect=self.dialect)
        with contextlib.suppress(OSError):
            source = dataclasses.replace(source, descriptor=pipe.fileno())
        whole, kind = io.BufferedReader(Counted(pipe, name, head)), None
        with contextlib.suppress(RecordKitError):  # The head may be too little to go by. The copy will tell.
            kind = self._kind_of(dataclasses.replace(source, pipe=io.BytesIO(head)), head[:HEAD_BYTES])
        if kind == "tar":
            return self._in_archive(dataclasses.replace(source, kind=kind, pipe=whole))
        if kind in KINDS and not KINDS[kind].seeks and not (kind == "text" and self.implied):
            return [dataclasses.replace(source, kind=kind, pipe=whole)]
        copy = self.storage.open(self.stack.enter_context(temporary_copy(whole, name)).name)
        return self._identified(dataclasses.replace(source, path=copy.name, is_copy=True, size=copy.size), copy)

    def _matches(self, pattern: str) -> Iterator[Source]:
        paths = self.storage.glob(pattern)
        # A pattern that ends in a star asks for no kind of file in particular.
        if pattern.endswith("*") and (inputs := [path for path in paths if _may_be_input(base_name(path))]):
            self.remarks.note_left_out(_start_of(pattern, paths[0]), paths, inputs)
            paths = inputs
        for path in paths:
            if is_folder := self.storage.is_folder(path):
                found = folders.sources_in(self.storage, path, self.kind, self.output, self._in_file, self.remarks)
            else:
                found = self._in_file(path)
            if is_folder or path != pattern:
                found = [dataclasses.replace(source, folder=_start_of(pattern, path)) for source in found]
            yield from found

    def _in_file(self, path: str, inner: str = "") -> list[Source]:
        file = self.storage.open(path)
        remote = file if file.is_remote else None
        source = Source(path, path, "", storage=self.storage, size=file.size, remote=remote, dialect=self.dialect)
        if inner:
            return self._in_archive(dataclasses.replace(source, kind="zip" if _is_zip(path) else "tar"), inner)
        return self._identified(source, file)

    def _identified(self, source: Source, file: InputFile) -> list[Source]:
        head = file.read(0, min(file.size, HEAD_BYTES))
        if self.kind in (None, "megatron") and not head.startswith(MAGIC) and (pair := megatron.paired(source, head)):
            return [pair]
        # Native files may have any name, and the other dialects any that is not taken.
        if self.kind is None and (
            head.startswith(MAGIC) or (not kind_by_name(base_name(source.name)) and is_recordio(file))
        ):
            return [dataclasses.replace(source, kind="recordio")]
        source = dataclasses.replace(source, kind=self._kind_of(source, head) or self._last_resort(source, file))
        return self._in_archive(source) if source.kind in _ARCHIVES else [source]

    def _kind_of(self, source: Source, head: bytes) -> str | None:
        """Return the kind of an input that starts with these stored bytes, or "zip" or "tar" for an archive."""
        by_name = kind_by_name(base_name(source.name))
        found = _format_inside(source) if by_name is None and compression_of(head) else foreign_format(head)
        by_content = found.kind if found else None
        if found is WORKBOOK:
            raise _unreadable(source, WORKBOOK)
        if by_name != "npz" and (by_content == "zip" or (by_content == "npz" and self.kind not in (None, "npz"))):
            return "zip"
        if by_content in ("parquet", "arrow", "npy") and b"\0" in head:  # Text may start with PAR1, but has no zeros.
            return self.kind or by_content
        if by_name == "webdataset" and found and found.title == "text":
            # pandas gives the file within `train.csv.tar.gz` that same name.
            return self.kind or kind_by_name(archives.without_archive_ending(source.name))
        if by_content == "tar" or by_name == "webdataset":
            if self.kind is not None:
                return "webdataset" if self.kind == "webdataset" else "tar"
            return "tar" if archives.tar_holds_data_files(_rewound(source), bool(self.implied)) else "webdataset"
        return self.kind or by_name or by_content

    def _last_resort(self, source: Source, file: InputFile) -> str:
        """Return the kind of a file whose name and first bytes tell none, or raise."""
        found = _format_inside(source)
        if self.implied and not (found and found.remedy):
            return self.implied
        with contextlib.suppress(CorruptionError):
            detect(file)  # This also knows a RecordIO file that has lost its head.
            return "recordio"
        if found and found.remedy:
            raise _unreadable(source, found)
        if _is_zip(source.name):
            return "zip"  # Unpacking it tells what is wrong.
        with source.open() as content:
            if content.read(len(MAGIC)) == MAGIC:
                raise RecordKitError(f"{source.name} is RecordIO that was compressed as a whole. Decompress it first.")
        if source.size and source.name.endswith(".bin"):
            raise RecordKitError(
                f"{source.name}: neither its name nor its content tells its format. If it is Megatron's, put an intact "
                f"{source.name[:-4]}.idx beside it. If it holds only token ids, give --input-format tokens and their "
                "type, as in --type tokens:uint16. Or else say what it is with --input-format."
            )
        cause = "neither its name nor its content tells its format" if source.size else "it is empty"
        raise RecordKitError(
            f"{source.name}: {cause}. Say what it is with --input-format: {', '.join(NAMES)}, or a dialect."
        )

    def _in_archive(self, archive: Source, inner: str = "") -> list[Source]:
        """Return the inputs at a path or glob in an archive. They are named as if the archive were a folder."""
        if self.depth == _MOST_NESTED_ARCHIVES:
            raise RecordKitError(f"{archive.name} lies within {self.depth} other archives. Unpack them first.")
        if ".." in inner.split("/"):
            raise UsageError(f"{inner!r} leads out of {archive.name}. Give a path within it.")
        # The extension is cut off too, so that `train.rec` brings its `train.idx`.
        prefix = "" if self.loads_files else re.split(r"[*?\[.]", inner)[0]
        folder = self.stack.enter_context(archives.unpacked(archive, prefix))
        name = split_query(archive.name)[0]
        finder = dataclasses.replace(self, remarks=Remarks(), depth=self.depth + 1)
        start = os.path.join(folder, inner) if inner else archives.innermost(folder)
        if not inner and start != folder:
            around = [path for path in self.storage.list(folder, recursive=True) if not path.startswith(f"{start}/")]
            finder.remarks.note_left_out(folder, around, [])
        try:
            found = finder.at_path(start)
        except RecordKitError as error:
            message = str(error).replace(folder, name)
            if isinstance(error, TableError):
                message = f"Unpack {name} first, and use the table's new path in what follows. {message}"
            elif f"'{folder}/" in str(error) and not (archive.is_stored and archives.has_archive_name(name)):
                message += " Such a path needs the archive unpacked."
            error.args = (message,)
            raise
        finder.remarks.doubts += doubts_about_table(self.storage, found)
        self.remarks.add_renamed(finder.remarks, folder, name)
        return [
            dataclasses.replace(
                source,
                name=source.name.replace(folder, name),
                folder=source.folder and source.folder.replace(folder, name),
                is_copy=True,
                archive=archive.path if archive.is_stored else None,
                descriptor=archive.descriptor,
            )
            for source in folders.with_media_together(found)
        ]


def _is_zip(path: str) -> bool:
    return split_ending(base_name(path))[0] == ".zip"


def _format_inside(source: Source) -> ForeignFormat | None:
    """Return the format of the content, once any compression is undone."""
    with _rewound(source).open() as content:
        return foreign_format(content.read(HEAD_BYTES))


def _rewound(source: Source) -> Source:
    """Let the head of a pipe, which is kept in memory, be read once more."""
    if source.pipe is not None:
        source.pipe.seek(0)
    return source


def _unreadable(source: Source, found: ForeignFormat) -> RecordKitError:
    return RecordKitError(f"{source.name} is {found.title}, which cannot be converted as it is. {found.remedy}")


def _may_be_input(name: str) -> bool:
    return is_data(name) and name != MANIFEST


def _start_of(pattern: str, path: str) -> str:
    """Return the part before the first wildcard of a glob that has matched `path`."""
    start = "/".join(itertools.takewhile(lambda part: not has_wildcards(part), pattern.split("/")))
    return start if path != pattern and path.startswith(start) else path
