"""The steps of a conversion: read, shuffle, tokenize and write."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any

from recordkit.conversion import cluster
from recordkit.conversion.bad_rows import BadRows
from recordkit.conversion.convert import Summary
from recordkit.conversion.exporting import ExportFile, ExportFolder
from recordkit.conversion.fields import Fields
from recordkit.conversion.handover import consume_behind
from recordkit.conversion.inputs import Inputs, Sides
from recordkit.conversion.plan import Plan
from recordkit.conversion.protection import protect_inputs
from recordkit.conversion.reading import Findings, Reader, surveyed
from recordkit.conversion.shard_folder import ShardFolder, ShardTarget
from recordkit.conversion.shard_writer import after
from recordkit.conversion.shuffle import shuffled
from recordkit.conversion.sources.base import Rows, Source, numbered
from recordkit.conversion.spool import Spool, scratch_folder
from recordkit.conversion.targets import RecordFile, Target, choose_format
from recordkit.dataset.shards import MANIFEST
from recordkit.storage import is_url, join
from recordkit.storage.failures import existing
from recordkit.storage.files import OutputFile

Report = Callable[[int, int | None], None] | None


def run(plan: Plan, inputs: Any, progress: Report) -> Summary:
    with contextlib.ExitStack() as stack:
        sides = Inputs(plan.storage, plan.input_format, plan.output, stack).sides(inputs, plan.options)
        protect_inputs(plan, [source for side in sides.values() for source in side])
        if plan.ray is not None:
            cluster.check_spreadable(sides)
            if plan.shard_size is None or plan.shuffle is not None:
                return _in_two_passes(plan, sides, progress)
        return _in_one_pass(plan, sides, progress)


def _in_one_pass(plan: Plan, sides: Sides, progress: Report) -> Summary:
    sources = [source for side in sides.values() for source in side]
    with contextlib.ExitStack() as stack:
        meter = _Meter(sources, progress)
        target = _open_target(plan, sides, stack)
        bad_file = _open_bad_rows(plan, target, stack)
        bad_rows = None if bad_file is None else BadRows(bad_file.write)
        findings = Findings(plan.fields, plan.options)
        sides = surveyed(sides, bad_rows is not None)

        if plan.ray is None:
            reader = Reader(findings, plan.options, bad_rows, meter.advance)
            _write(plan, stack.enter_context(contextlib.closing(reader.rows(sides))), findings, target)
        else:
            assert isinstance(target, ShardTarget)
            cluster.write_shards(plan, sides, findings, bad_rows, meter.advance, target)

        schema, metadata = findings.final_schema(), plan.output_metadata(findings.metadata)
        target.finish(schema, metadata)
        if bad_file is not None:
            bad_file.commit()
        files, size = target.commit()
    return Summary(
        output=plan.output,
        format=plan.format.name,
        schema=schema,
        metadata=metadata,
        records=findings.records,
        input_bytes=None if any(source.kind == "python" for source in sources) else meter.done,
        output_bytes=size,
        files=files,
        bad_rows=0 if bad_rows is None else bad_rows.count,
        kept_shards=target.kept_shards,
    )


def _in_two_passes(plan: Plan, sides: Sides, progress: Report) -> Summary:
    """The cluster converts to shards beside the output, and this process makes the output from those."""
    storage, folder = plan.storage, f"{plan.output.rstrip('/')}.ray-parts"
    if plan.shard_size is None and not plan.overwrite and storage.exists(plan.output):
        raise existing(plan.output)
    native = choose_format(folder, "native", None, is_sharded=True)
    spread = dataclasses.replace(plan, output=folder, format=native, shard_size=1 << 30, shuffle=None)
    first = _in_one_pass(spread, sides, progress)
    try:
        options = dataclasses.replace(plan.options, types={}, columns=None, payload=None)
        local = dataclasses.replace(plan, fields=Fields({}, None, {}), options=options, input_format=None)
        second = run(dataclasses.replace(local, ray=None, bad_rows=None), folder, None)
    finally:
        for path in (join(folder, MANIFEST), *first.files, *([] if is_url(folder) else [folder])):
            storage.remove(path)
    return dataclasses.replace(second, input_bytes=first.input_bytes, bad_rows=first.bad_rows)


def _write(plan: Plan, read: Iterator[Rows], findings: Findings, target: Target) -> None:
    first = list(itertools.islice(read, 1))  # which brings the metadata, and a file starts with that
    metadata = plan.output_metadata(findings.metadata)
    rows: Iterator[Rows] = itertools.chain(first, read)
    if plan.shuffle is not None:
        rows = numbered(shuffled((each.batch for each in rows), plan.shuffle, scratch_folder(plan.output)), plan.output)
    finished = map(plan.fields.finish, after(rows, target.kept_records))
    consume_behind(lambda rows: target.write(rows, metadata), finished)


def _open_target(plan: Plan, sides: Sides, stack: contextlib.ExitStack) -> Target:
    storage, path, format = plan.storage, plan.output, plan.format
    if plan.shard_size is not None:
        folder = stack.enter_context(ShardFolder(storage, path, plan.overwrite, plan.job(sides)))
        return ShardTarget(folder, path, format, plan.shard_size, plan.options.jobs)
    if format.dialect is not None:
        return RecordFile(
            _create(plan, path, plan.overwrite, stack), format.dialect, str(format.codec), plan.options.jobs
        )
    has_schema = all(len(side) == 1 and side[0].kind == "recordio" for side in sides.values())
    spool = None if has_schema else stack.enter_context(contextlib.closing(Spool(scratch_folder(path))))
    if format.name == "files":
        return ExportFolder(storage, path, plan.overwrite, spool, stack)
    return ExportFile(_create(plan, path, plan.overwrite, stack), format, plan.options, spool)


def _open_bad_rows(plan: Plan, target: Target, stack: contextlib.ExitStack) -> OutputFile | None:
    if plan.bad_rows is None:
        return None
    is_resumed = isinstance(target, ShardTarget) and target.folder.is_resumed  # perhaps after writing this file
    return _create(plan, plan.bad_rows, plan.overwrite or is_resumed, stack)


def _create(plan: Plan, path: str, overwrite: bool, stack: contextlib.ExitStack) -> OutputFile:
    output = plan.storage.create(path, overwrite)
    stack.callback(output.discard)
    return output


class _Meter:
    def __init__(self, sources: list[Source], progress: Report) -> None:
        sizes = [source.size for source in sources if source.size is not None]
        self.done, self._total = 0, sum(sizes) if len(sizes) == len(sources) else None
        self._progress, self._lock = progress, threading.Lock()
        self.advance(0)

    def advance(self, size: int) -> None:
        with self._lock:
            self.done += size
            if self._progress is not None:
                self._progress(self.done, self._total)
