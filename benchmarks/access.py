"""Reading that is unlike the headline: from a cold disk, a few of many columns, and at random."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import recordkit as rk
from benchmarks.fresh import evict, race, warm
from benchmarks.harness import Row, Settings, cached, rates
from benchmarks.peers import MEMMAP, PEERS, gather, lance_take, shuffled_indices, vortex_take, write_parquet
from benchmarks.workloads import Workload, workload

RANDOM_RECORDS = 4096
TAKES = {"Lance": lance_take, "Vortex": vortex_take}


def cold(settings: Settings) -> Iterator[Row]:
    work = workload("tokens", settings)
    contenders = {"ours": work.contender(work.native()), "theirs": PEERS[MEMMAP].contender(work)}
    took = race(contenders, min(settings.rounds, 3), evict)
    yield Row.of_epochs("Cold page cache, tokens", MEMMAP, took["ours"], took["theirs"])


def columns(settings: Settings) -> Iterator[Row]:
    import pyarrow.parquet

    count, chosen = settings.scaled(50_000), ["c7", "c500"]
    values = np.random.default_rng(0).standard_normal((1000, count), np.float32)
    batch = rk.Batch({f"c{n}": column for n, column in enumerate(values)})
    parquet = cached(settings.folder / "columns.parquet", partial(write_parquet, batch))
    with rk.Writer(settings.folder / "columns.rio", overwrite=True) as writer:
        writer.write_batch(batch)

    def ours() -> int:
        dataset = rk.open(settings.folder / "columns.rio", columns=chosen)
        return sum(map(len, dataset.stream(batch_size=256, shuffle=True)))

    def theirs() -> int:
        table = pyarrow.parquet.read_table(parquet, columns=chosen).combine_chunks()
        return sum(len(table.take(rows)) for rows in shuffled_indices(count, 256))

    rate = rates({"ours": ours, "theirs": theirs}, settings.rounds)
    yield Row(f"Two of a thousand columns, {count:,} records", "Parquet", rate["ours"], rate["theirs"])


def random_access(settings: Settings) -> Iterator[Row]:
    for name in settings.chosen(["tokens", "documents"]):
        yield from _at_random(name, workload(name, settings), settings.rounds)


def _at_random(name: str, work: Workload, rounds: int) -> Iterator[Row]:
    dataset, arrays = rk.open(work.native()), work.mapped_columns()
    peers = {MEMMAP: lambda rows: [gather(values, offsets, rows) for values, offsets in arrays.values()]}
    peers |= {peer: take(PEERS[peer].path(work)) for peer, take in TAKES.items() if PEERS[peer].is_installed}
    for path in [work.native(), *(PEERS[peer].path(work) for peer in peers)]:
        warm(path)
    for values, _ in arrays.values():
        values.max()  # A long job has every page mapped already, so the peer is spared the faults.

    def read_some(read: Callable[[Any], object], random: np.random.Generator) -> int:
        # Each round draws new records, or it would measure a cache of the last round's.
        for rows in random.integers(0, work.count, (RANDOM_RECORDS // work.batch_size, work.batch_size)):
            read(rows)
        return RANDOM_RECORDS

    readers = {"take": dataset.take, "one by one": lambda rows: [dataset[row] for row in rows.tolist()], **peers}
    rate = rates(
        {
            label: partial(read_some, read, np.random.default_rng(seed))
            for seed, (label, read) in enumerate(readers.items())
        },
        rounds,
    )
    for peer in (MEMMAP, *TAKES):
        target = 4 if peer in TAKES else None
        yield Row(f"take() of {work.batch_size} at random, {name}", peer, rate["take"], rate.get(peer), target=target)
    yield Row(
        f"dataset[i] at random, {name}", "Lance's batched take", rate["one by one"], rate.get("Lance"), target=0.6
    )
