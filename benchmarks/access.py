"""Reading that is unlike the headline: from a cold disk, large records, a few of many columns, and at random."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import recordkit as rk
from benchmarks.harness import Row, Settings, cached, installed, medians, rate_of, rates
from benchmarks.peers import MEMMAP, PEERS, drain_peer, gather, shuffled_indices, write_parquet
from benchmarks.workloads import drain, mapped_columns, workload


def cold(settings: Settings) -> Iterator[Row]:
    work = workload("tokens", settings)
    # Copied, because the workload's own arrays are mapped, and the system does not drop mapped pages.
    arrays = cached(work.folder / "cold", partial(shutil.copytree, work.arrays))

    def from_disk(paths: list[Path], epoch: Callable[[], int]) -> float:
        for path in paths:
            with path.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return rate_of(epoch)

    contenders = {
        "ours": lambda: from_disk([work.native()], work.epoch),
        "theirs": lambda: from_disk(list(arrays.iterdir()), lambda: drain_peer(PEERS[MEMMAP].read(arrays, work))),
    }
    rate = medians(contenders, settings.rounds)
    yield Row("Cold page cache, tokens", MEMMAP, rate["ours"], rate["theirs"])


def large(settings: Settings) -> Iterator[Row]:
    work = workload("large", settings)
    rate = rates({"ours": work.epoch, "theirs": lambda: drain_peer(PEERS[MEMMAP].epoch(work))}, settings.rounds)
    yield Row("Records of 100 KB", MEMMAP, rate["ours"], rate["theirs"])


def columns(settings: Settings) -> Iterator[Row]:
    import pyarrow.parquet

    count, chosen = settings.scaled(50_000), ["c7", "c500"]
    values = np.random.default_rng(0).standard_normal((1000, count), np.float32)
    batch = rk.Batch({f"c{n}": column for n, column in enumerate(values)})
    parquet = cached(settings.folder / "columns.parquet", partial(write_parquet, batch))
    with rk.Writer(settings.folder / "columns.rio", overwrite=True) as writer:
        writer.write_batch(batch)

    def ours() -> int:
        return drain(rk.open(settings.folder / "columns.rio", columns=chosen).stream(batch_size=256, shuffle=True))

    def theirs() -> int:
        table = pyarrow.parquet.read_table(parquet, columns=chosen).combine_chunks()
        return sum(len(table.take(rows)) for rows in shuffled_indices(count, 256))

    rate = rates({"ours": ours, "theirs": theirs}, settings.rounds)
    yield Row("Two of a thousand columns", "Parquet", rate["ours"], rate["theirs"])


def random_access(settings: Settings) -> Iterator[Row]:
    work = workload("tokens", settings)
    dataset, arrays = rk.open(work.native()), mapped_columns(work.arrays)
    groups = np.random.default_rng(0).integers(0, len(dataset), (4, work.batch_size))
    singles = groups.reshape(-1, 1)

    def rate_over(picks: np.ndarray, readers: dict[str, Callable[[np.ndarray], object]]) -> dict[str, float]:
        def read_all(read: Callable[[np.ndarray], object]) -> int:
            for rows in picks:
                read(rows)
            return picks.size

        return rates({name: partial(read_all, read) for name, read in readers.items()}, settings.rounds)

    peers = {MEMMAP: lambda rows: [gather(values, offsets, rows) for values, offsets in arrays.values()]}
    if lance := installed("lance"):
        peers["Lance"] = lance.dataset(PEERS["Lance"].path(work)).take
    for name, picks, ours in [("dataset[i]", singles, lambda rows: dataset[rows[0]]), ("take()", groups, dataset.take)]:
        rate = rate_over(picks, {"ours": ours, **peers})
        for peer in (MEMMAP, "Lance"):
            yield Row(f"{name} at random, tokens", peer, rate["ours"], rate.get(peer))
