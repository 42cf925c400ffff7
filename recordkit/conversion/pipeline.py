"""A conversion from start to end: find the inputs, read, shuffle, tokenize and write."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from recordkit.conversion import cluster
from recordkit.conversion.appending import AppendedFolder, AppendTarget, check_is_no_file, find_base
from recordkit.conversion.bad_rows import BadRows
from recordkit.conversion.base_dataset import BaseDataset
from recordkit.conversion.classes import in_sorted_classes
from recordkit.conversion.descriptions import is_described
from recordkit.conversion.exporting import ExportFile, ExportFolder
from recordkit.conversion.fields import Fields
from recordkit.conversion.handover import consume_behind
from recordkit.conversion.inputs import Inputs, Sides, with_default_types
from recordkit.conversion.options import Options
from recordkit.conversion.ownership import Ownership
from recordkit.conversion.protection import protect_inputs, refuse_own_shards
from recordkit.conversion.reading import Findings, read_inputs, survey_inputs
from recordkit.conversion.shard_folder import ShardFolder, ShardTarget
from recordkit.conversion.shard_writer import after
from recordkit.conversion.shuffle import shuffled
from recordkit.conversion.sources.base import Rows, Source, numbered, parts_below, warn
from recordkit.conversion.spool import Spool, scratch_folder
from recordkit.conversion.targets import Format, RecordFile, Target, choose_format
from recordkit.conversion.unlisted_folder import UnlistedFolder
from recordkit.dataset.metadata import class_names_key, shown
from recordkit.dataset.shards import MANIFEST
from recordkit.errors import UsageError
from recordkit.storage import Storage, base_name, join
from recordkit.storage.failures import ExistingFileError, existing
from recordkit.storage.files import OutputFile
from recordkit.tensor.schema import Schema


@dataclasses.dataclass(frozen=True)
class Summary:
    """What a conversion has written. After an append, `schema` and `metadata` are those of the whole folder."""

    output: str
    format: str
    schema: Schema
    metadata: dict[str, Any]
    records: int
    input_bytes: int | None
    """The inputs took this many bytes as they were stored. It is None if an input is a Python object."""
    output_bytes: int
    files: list[str]
    bad_rows: int
    kept_shards: int
    """An earlier run had finished this many of the shards."""
    total_records: int = 0
    """The output has this many records, with those from before an append."""


class Append(NamedTuple):
    """The format and codec that an append was given. Where it has None, the folder's carry on."""

    format: str | None
    codec: str | None


@dataclasses.dataclass(frozen=True)
class Conversion:
    """The checked arguments of `convert`, but for the inputs, and the steps that carry them out."""

    storage: Storage
    output: str
    format: Format
    overwrite: bool
    fields: Fields
    options: Options
    metadata: dict[str, Any]
    input_format: str | None
    bad_rows: str | None
    shard_size: int | None
    shuffle: int | None
    ray: str | None
    progress: Callable[[int, int | None], None] | None
    append: Append | None
    ownership: Ownership | None = None
    """The caller owns the output's folder already, and keeps it after this conversion."""
    base: BaseDataset = dataclasses.field(default_factory=BaseDataset)
    """The records will follow those of this dataset."""

    def run(self, inputs: Any) -> Summary:
        with contextlib.ExitStack() as stack:
            finder = Inputs(self.storage, self.input_format, self.output, stack)
            sides = finder.sides(inputs, self.options, self.format.name, bool(self.fields.loads))
            sources = [source for side in sides.values() for source in side]
            is_files, is_sharded = self.format.name == "files", self.shard_size is not None
            if self.append:
                check_is_no_file(self.storage, self.output)
                refuse_own_shards(sources, self.storage, self.output)
            protect_inputs(sources, self.storage, self.output, self.bad_rows, is_files=is_files, is_sharded=is_sharded)
            if self.ray is not None:
                cluster.check_spreadable(sides)
            if self.options.root and not (self.fields.loads or any(map(is_described, sources))):
                warn("--root is ignored without --load or a folder's metadata file. Leave it out, or give --load too.")
            conversion = dataclasses.replace(self, fields=self.fields.without_classes_of_folders(sources))
            if self.fields.chats or self.fields.classes:
                sides = with_default_types(sides, self.fields.types_to_parse)
            if self.append:
                conversion = conversion._following_folder(self.append, stack)
                sides = with_default_types(sides, functools.cache(conversion.base.types_to_parse))
            if self.ray is not None and (not is_sharded or self.shuffle is not None or conversion.fields.open_classes):
                return conversion._in_two_passes(sides, sources)
            return conversion._in_one_pass(sides, sources)

    def _following_folder(self, append: Append, stack: contextlib.ExitStack) -> Conversion:
        """Own the output's folder before its manifest is read, so that no other append can come between."""
        ownership = self.ownership or stack.enter_context(Ownership(self.storage, self.output))
        base, format = find_base(ownership, *append)
        base.check_metadata(self.fields.metadata(), "--chat" if self.fields.chats else "--tokenize")
        base.check_metadata(self.metadata, "--metadata")
        given = {class_names_key(each.field): list(each.names) for each in self.fields.classes if each.giver}
        base.check_metadata(given, "--classes")
        fields = self.fields.following(base.schema, base.manifest.metadata)
        if self.ray is not None and base.manifest.shards and (classes := fields.open_classes):
            raise UsageError(
                f"With --ray, an append cannot add classes. Give --classes {classes[0].field}={self.output}."
            )
        return dataclasses.replace(self, ownership=ownership, base=base, format=format, fields=fields)

    def _in_one_pass(self, sides: Sides, sources: list[Source]) -> Summary:
        with contextlib.ExitStack() as stack:
            meter = _Meter(sources, self.progress)
            target = self._open_target(sides, stack)
            bad_file = None if self.bad_rows is None else self._create(self.bad_rows, stack, target.follows_stopped_run)
            bad_rows = None if bad_file is None else BadRows(bad_file.write)
            findings = Findings(self.fields, self.options, self.metadata, self.base)

            if self.ray is None:
                rows = read_inputs(sides, survey_inputs(sides, bad_rows, self.base), findings, bad_rows, meter.advance)
                stack.enter_context(contextlib.closing(rows))
                if unsorted := [each for each in findings.numberings if not each.classes.giver]:
                    rows = in_sorted_classes(rows, unsorted, scratch_folder(self.output), self.output)
                self._write(stack.enter_context(contextlib.closing(rows)), findings, target)
            else:
                assert isinstance(target, ShardTarget)
                cluster.write_shards(self.ray, sides, findings, bad_rows, meter.advance, target)

            schema, metadata = findings.output_schema(), findings.output_metadata()
            target.finish(schema, metadata)
            findings.warn_of_differences(schema)
            findings.warn_of_doubts()
            if bad_file is not None:
                bad_file.commit()
            files, size = target.commit()
        return Summary(
            output=self.output,
            format=self.format.name,
            schema=schema,
            metadata=shown(metadata),
            records=findings.records,
            input_bytes=None if any(source.kind == "python" for source in sources) else meter.done,
            output_bytes=size,
            files=files,
            bad_rows=0 if bad_rows is None else bad_rows.count,
            kept_shards=target.kept_shards,
            total_records=findings.records if target.total_records is None else target.total_records,
        )

    def _in_two_passes(self, sides: Sides, sources: list[Source]) -> Summary:
        """Have the cluster write shards beside the output, and then make the output from those in this process."""
        folder = f"{self.output.rstrip('/')}.ray-parts"
        if self.shard_size is None and not self.overwrite and self.storage.is_known_to_exist(self.output):
            raise existing(self.output)
        native = choose_format(folder, "native", None, is_sharded=True)
        spread = dataclasses.replace(self, output=folder, format=native, shard_size=1 << 30, shuffle=None, append=None)
        fields, last_fields = self.fields.before_and_after_sorting_classes()
        spread = dataclasses.replace(spread, fields=fields)
        delimiter = self.options.delimiter if self.format.name == "csv" else None
        options = Options(jobs=self.options.jobs, delimiter=delimiter)
        local = dataclasses.replace(self, fields=last_fields, options=options, input_format=None)
        with contextlib.ExitStack() as stack:
            # A folder that is taken is refused before the cluster does any work.
            if self.shard_size is not None and self.ownership is None:
                local = dataclasses.replace(local, ownership=stack.enter_context(Ownership(self.storage, self.output)))
            ownership = stack.enter_context(Ownership(self.storage, folder, is_temporary=True))
            first = dataclasses.replace(spread, ownership=ownership)._in_one_pass(sides, sources)
            if self.append:  # The first pass has settled the types, with those that were declared.
                types = {name: type for name, type in first.schema.items() if not type.is_placeholder}
                types = {name: type for name, type in types.items() if name not in last_fields.class_fields}
                local = dataclasses.replace(local, options=dataclasses.replace(options, types=types))
            try:
                second = dataclasses.replace(local, ray=None, bad_rows=None, progress=None).run(folder)
            finally:
                for path in (join(folder, MANIFEST), *first.files):
                    ownership.claim.check()
                    self.storage.remove(path)
        return dataclasses.replace(second, input_bytes=first.input_bytes, bad_rows=first.bad_rows)

    def _write(self, rows: Iterator[Rows], findings: Findings, target: Target) -> None:
        first = list(itertools.islice(rows, 1))  # The first rows bring the metadata, with which a file starts.
        rows, metadata = itertools.chain(first, rows), findings.output_metadata()
        if self.shuffle is not None:
            batches = shuffled((each.batch for each in rows), self.shuffle, scratch_folder(self.output))
            rows = numbered(batches, self.output)
        # Reading runs ahead of writing, so each batch takes along the metadata as it stands with that batch.
        finished = ((self.fields.finish(each), findings.output_metadata()) for each in after(rows, target.kept_records))

        def updating_metadata(handed: Iterator[tuple[Rows, dict[str, Any]]]) -> Iterator[Rows]:
            for each, latest in handed:
                metadata.clear()
                metadata.update(latest)
                yield each

        consume_behind(lambda handed: target.write(updating_metadata(handed), metadata), finished)

    def _open_target(self, sides: Sides, stack: contextlib.ExitStack) -> Target:
        path, format = self.output, self.format
        if self.shard_size is not None:
            must_list = self.ray is not None
            ownership = self.ownership or stack.enter_context(Ownership(self.storage, path, must_list=must_list))
            if self.append:
                appended = stack.enter_context(AppendedFolder(ownership, self._job(sides), self.base.manifest))
                return AppendTarget(appended, format, self.shard_size, self.options.jobs, self.base)
            if ownership.can_list:
                # The first of an append's two passes replaces what a stopped one has left, as no flag could ask for it.
                folder = ShardFolder(ownership, self.overwrite or bool(self.base.path), self._job(sides))
            else:
                folder = UnlistedFolder(ownership)
            return ShardTarget(stack.enter_context(folder), format, self.shard_size, self.options.jobs)
        if format.dialect is not None:
            return RecordFile(self._create(path, stack), format.dialect, str(format.codec), self.options.jobs)
        # The file comes before the spool, as it says best why a disk cannot be written.
        output = None if format.name == "files" else self._create(path, stack)
        has_schema = all(len(side) == 1 and side[0].kind == "recordio" for side in sides.values())
        spool = None if has_schema else stack.enter_context(contextlib.closing(Spool(scratch_folder(path))))
        if output is None:
            return ExportFolder(self.storage, path, self.overwrite, spool, stack)
        return ExportFile(output, format, self.options, spool)

    def _create(self, path: str, stack: contextlib.ExitStack, is_resumed: bool = False) -> OutputFile:
        if self.base.path and not is_resumed and self.storage.is_known_to_exist(path):  # An append has no --overwrite.
            raise ExistingFileError(f"{path} already exists. Remove it, or choose another name for the bad rows.")
        output = self.storage.create(path, self.overwrite or is_resumed)
        stack.callback(output.discard)
        return output

    def _job(self, sides: Sides) -> dict[str, str] | None:
        """Return digests of all that decides the shards, or None if there is no telling whether an input has changed.

        An unfinished folder of shards stores them, and resumes only if they are equal. So what goes into them must
        not change between releases.
        """
        sources = [(name, source) for name, side in sides.items() for source in side]
        if self.fields.loads or not all(source.is_stored or source.archive for _, source in sources):
            return None
        found = {source.path: source.remote.key for _, source in sources if source.remote}

        @functools.cache  # Many sources may come from one archive.
        def version(path: str) -> str:
            return found.get(path) or self.storage.version(path)

        inputs = (
            (name, source.partition, source.name, version(source.archive))
            if source.archive
            else (name, source.partition, parts_below(os.path.dirname(source.path), path), version(path))
            for name, source in sources
            for path in source.files or [source.path]
        )
        settings = [self.format.name, self.format.codec, self.shard_size, self.shuffle, self.input_format]
        choices = [self.bad_rows and base_name(self.bad_rows), self.ray is None]
        parts = [*self.options.description(), self.fields.description(), self.metadata, *settings, *choices]
        if any(source.is_joined and source.kind == "images" for _, source in sources):
            parts.append("natural order")  # Release 1.0 shuffled such a folder, so its shards must not be kept.
        if self.base.manifest.shards:
            parts.append(self.base.manifest)
        return {"inputs": _digest(inputs), "options": _digest(parts)}


class _Meter:
    """The count of the input bytes that are done, which any thread may add to and `progress` is told."""

    def __init__(self, sources: list[Source], progress: Callable[[int, int | None], None] | None) -> None:
        sizes = [source.size for source in sources if source.size is not None]
        self.done, self._total = 0, sum(sizes) if len(sizes) == len(sources) else None
        self._progress, self._lock = progress, threading.Lock()
        self.advance(0)

    def advance(self, size: int) -> None:
        with self._lock:
            self.done += size
            if self._progress is not None:
                self._progress(self.done, self._total)


def _digest(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(ascii(part).encode() + b"\n")
    return digest.hexdigest()
