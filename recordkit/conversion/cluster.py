"""A conversion spread over a Ray cluster. Each input file is a task, and its worker writes the shards itself."""

from __future__ import annotations

import dataclasses
import itertools
import os
from typing import NamedTuple

from recordkit.conversion.bad_rows import BadRows
from recordkit.conversion.compression import uncounted
from recordkit.conversion.inputs import Sides
from recordkit.conversion.plan import Plan
from recordkit.conversion.reading import Findings, Reader
from recordkit.conversion.shard_folder import ShardTarget
from recordkit.conversion.shard_writer import ShardWriter, after
from recordkit.conversion.sources.base import Source
from recordkit.dataset.shards import Shard
from recordkit.errors import UsageError
from recordkit.formats.base import Progress
from recordkit.storage import is_url


class _Done(NamedTuple):
    shards: list[Shard]
    kept_shards: int
    findings: Findings
    bad_rows: list[bytes]


def check_spreadable(sides: Sides) -> None:
    if len(sides) > 1:
        raise UsageError("Inputs that are joined side by side must be read in step. Convert them without --ray.")
    for source in itertools.chain(*sides.values()):
        if not source.is_stored:
            raise UsageError(f"Only this process can read {source.name}. Save it as files, or convert without --ray.")


def write_shards(
    plan: Plan, sides: Sides, findings: Findings, bad_rows: BadRows | None, advance: Progress, target: ShardTarget
) -> None:
    from recordkit.ray import cluster_executor

    ((name, sources),) = sides.items()
    writer = target.writer({})
    with cluster_executor(plan.ray) as executor:
        tasks = [
            executor.submit(_convert, plan, name, _anywhere(source), writer, unit, target.folder.is_resumed)
            for unit, source in enumerate(sources)
        ]
        for source, task in zip(sources, tasks, strict=True):
            done: _Done = task.result()
            findings.merge(done.findings, source.name)
            target.shards += done.shards
            target.kept_shards += done.kept_shards
            if bad_rows is not None:
                bad_rows.add(done.bad_rows)
            advance(source.size or 0)


def _convert(plan: Plan, name: str, source: Source, writer: ShardWriter, unit: int, is_resumed: bool) -> _Done:
    findings = Findings(plan.fields, plan.options)
    lines: list[bytes] = []
    bad_rows = None if plan.bad_rows is None else BadRows(lines.append)
    read = Reader(findings, plan.options, bad_rows, uncounted).rows({name: [source]}, is_whole=False)
    first = list(itertools.islice(read, 1))
    writer = dataclasses.replace(writer, metadata=plan.output_metadata(findings.metadata))
    kept = writer.finished(unit) if is_resumed else []
    rows = after(itertools.chain(first, read), sum(shard.records for shard in kept))
    shards = writer.write(map(plan.fields.finish, rows), unit, len(kept))
    return _Done(kept + shards, len(kept), findings, lines)


def _anywhere(source: Source) -> Source:
    """With paths that do not depend on the working directory, and one thread, as each task is given one core."""

    def absolute(path: str) -> str:
        return path if is_url(path) else os.path.join(os.getcwd(), path)

    return dataclasses.replace(
        source,
        path=absolute(source.path),
        files=tuple(map(absolute, source.files)),
        options=dataclasses.replace(source.options, jobs=1),
    )
