"""A conversion spread over a Ray cluster. Each input file is a task, and its worker writes the shards itself."""

from __future__ import annotations

import dataclasses
import itertools
import os
from typing import NamedTuple

from recordkit.conversion.bad_rows import BadRows
from recordkit.conversion.compression import uncounted
from recordkit.conversion.inputs import Sides
from recordkit.conversion.reading import Findings, Surveys, read_inputs, survey_inputs
from recordkit.conversion.shard_folder import ShardTarget
from recordkit.conversion.shard_writer import ShardWriter, after
from recordkit.conversion.sources.base import Source
from recordkit.dataset.shards import Shard
from recordkit.errors import UsageError
from recordkit.formats.base import Progress
from recordkit.storage import is_url


class _ConvertedFile(NamedTuple):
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
    address: str, sides: Sides, findings: Findings, bad_rows: BadRows | None, advance: Progress, target: ShardTarget
) -> None:
    """Have the cluster fill `target`, and add what its workers find to `findings` and `bad_rows`, in input order."""
    ((name, sources),) = sides.items()
    # The tasks start from blank findings, since a task may be sent after others have been merged into `findings`.
    blank = Findings(findings.fields, findings.options, findings.given_metadata, findings.base)
    surveys = survey_inputs(sides, bad_rows, findings.base)
    shared = (surveys, blank, bad_rows is not None, target.writer({}), target.folder.is_resumed)

    from recordkit.ray import cluster_executor

    with cluster_executor(address) as executor:
        tasks = [executor.submit(_convert, {name: [_portable(s)]}, unit, *shared) for unit, s in enumerate(sources)]
        for source, task in zip(sources, tasks, strict=True):
            result: _ConvertedFile = task.result()
            findings.merge(result.findings, source.name)
            target.shards += result.shards
            target.kept_shards += result.kept_shards
            if bad_rows is not None:
                bad_rows.add(result.bad_rows)
            advance(source.size or 0)


def _convert(
    sides: Sides, unit: int, surveys: Surveys, findings: Findings, skips_bad: bool, writer: ShardWriter, resumes: bool
) -> _ConvertedFile:
    """Convert one input on a worker, which has its own copy of each argument."""
    lines: list[bytes] = []
    read = read_inputs(sides, surveys, findings, BadRows(lines.append) if skips_bad else None, uncounted, is_all=False)
    first = list(itertools.islice(read, 1))  # The first rows bring the metadata, with which a shard starts.
    writer = dataclasses.replace(writer, metadata=findings.output_metadata())
    kept = writer.finished(unit) if resumes else []
    rows = after(itertools.chain(first, read), sum(shard.records for shard in kept))
    shards = writer.write(map(findings.fields.finish, rows), unit, len(kept))
    return _ConvertedFile(kept + shards, len(kept), findings, lines)


def _portable(source: Source) -> Source:
    """Make the paths independent of the working directory, and ask for one thread, as a task is given one core."""

    def absolute(path: str) -> str:
        return path if is_url(path) else os.path.join(os.getcwd(), path)

    files, options = tuple(map(absolute, source.files)), dataclasses.replace(source.options, jobs=1)
    return dataclasses.replace(source, path=absolute(source.path), files=files, options=options)
