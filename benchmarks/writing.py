"""Making files: from JSON Lines, and record by record."""

from __future__ import annotations

import json
from collections.abc import Iterator

import recordkit as rk
from benchmarks.harness import Row, Settings, rates
from benchmarks.workloads import workload


def json_lines(settings: Settings) -> Iterator[Row]:
    import pyarrow.json
    import pyarrow.parquet

    work = workload("sample", settings)
    path = work.json_lines(work.count)

    def ours() -> int:
        rk.convert(path, work.folder / "converted.rio", overwrite=True)
        return work.count

    def theirs() -> int:
        pyarrow.parquet.write_table(pyarrow.json.read_json(path), work.folder / "converted.parquet")
        return work.count

    rate = rates({"ours": ours, "theirs": theirs}, min(settings.rounds, 3))
    title = f"JSON Lines to a finished file, {work.count:,} records of tokens"
    yield Row(title, "pyarrow.json + Parquet", *rate.values(), target=2)


def writer(settings: Settings) -> Iterator[Row]:
    work = workload("sample", settings)
    records = work.load()[: settings.scaled(50_000)].tolist()

    def ours() -> int:
        with rk.Writer(work.folder / "written.rio", overwrite=True) as writer:
            for record in records:
                writer.write(record)
        return len(records)

    def theirs() -> int:
        with (work.folder / "written.jsonl").open("w") as file:
            for record in records:
                file.write(json.dumps(record) + "\n")
        return len(records)

    rate = rates({"ours": ours, "theirs": theirs}, settings.rounds)
    yield Row(f"Writer.write, one by one, {len(records):,} records of tokens", "json.dumps to a file", *rate.values())
