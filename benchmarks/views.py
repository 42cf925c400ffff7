"""Filters, joins and packings of the documents, beside a plain stream and beside TRL's packing."""

from __future__ import annotations

import re
import statistics
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import recordkit as rk
from benchmarks.fresh import race
from benchmarks.harness import Row, Settings, is_installed
from benchmarks.processes import seconds_and_megabytes
from benchmarks.workloads import Workload, workload

LENGTH, ROWS_PER_BATCH = 4096, 8  # A batch then has about as many tokens as one of the plain stream.
TRILLION = 10**12
# By our strategy: TRL's name for it, the share of the documents that it is timed on, and our target beside it.
TRL = {"best_fit": ("bfd", 0.1, 30), "concat": ("wrapped", 1, 1.5)}


def packing(settings: Settings) -> Iterator[Row]:
    work = workload("documents", settings)
    path, lengths = work.native(), work.load()["tokens"].lengths
    tokens = {"best_fit": int(np.minimum(lengths, LENGTH).sum()), "concat": int(lengths.sum())}
    fill = 100 * tokens["best_fit"] / (len(_packed(path, "best_fit")) * LENGTH)
    yield Row(f'Fill of pack({LENGTH}, too_long="truncate"), documents', "the target", fill, 99, "%", 1)

    contenders = {
        strategy: work.contender(
            path, _read_packed, "recordkit.views.packing", strategy=strategy, batch_size=ROWS_PER_BATCH
        )._replace(records=count)
        for strategy, count in tokens.items()
    }
    took = race({"plain": work.contender(path), **contenders}, settings.rounds)
    plain = took["plain"]._replace(records=tokens["concat"])
    for strategy, (name, share, target) in TRL.items():
        title = f'Packing by "{strategy}" and a shuffled epoch, documents'
        yield Row.of_epochs(title, "stream()", took[strategy], plain, 0.6)._replace(unit="tokens/s")
        theirs = _trl_rate(work, name, round(share * work.count), settings) if is_installed("trl") else None
        yield Row(title, f'TRL\'s pack_dataset, "{name}", in memory', took[strategy].rate, theirs, "tokens/s", target)

    # Every copy has an index of its own in memory, and the first batch is really read.
    copies = -(-settings.scaled(TRILLION) * settings.scale // tokens["concat"])
    first_batch = (
        f"next(iter(rk.open([sys.argv[1]] * {copies:.0f}).pack({LENGTH}, strategy='concat')"
        f".stream(batch_size={ROWS_PER_BATCH}, shuffle=True, rank=7, world_size=64)))"
    )
    seconds, megabytes = seconds_and_megabytes(first_batch, path)
    title = f'The first batch of "concat" on {copies * tokens["concat"]:.2g} tokens'
    yield Row(f"{title}, time", "the limit", seconds, 10, "s", at_most=1)
    yield Row(f"{title}, memory", "the limit", megabytes, 2000, "MB", at_most=1)


def _packed(path: Path, strategy: str) -> rk.Dataset:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rk.RecordKitWarning)
        return rk.open(path).pack(LENGTH, strategy=strategy, too_long="truncate")


def _read_packed(path: Path, strategy: str, **options: Any) -> Iterator[dict[str, np.ndarray]]:
    """An epoch is counted by its labels, so the tokens stand in for those."""
    return ({"label": batch["tokens"].data} for batch in _packed(path, strategy).stream(**options))


def _trl_rate(work: Workload, strategy: str, records: int, settings: Settings) -> float:
    """Return the tokens a second at which TRL packs, with the better of two sizes of batch. It reads no row back."""
    setup = (
        "import datasets, numpy, pyarrow, trl.data_utils; datasets.disable_progress_bars()\n"
        f"tokens = rk.open(sys.argv[1]).take(range({records}))['tokens']\n"
        "column = pyarrow.ListArray.from_arrays(tokens.offsets.astype('int32'), tokens.data)\n"
        "data = datasets.Dataset(pyarrow.table({'input_ids': column}), fingerprint='given')"
    )
    code = f"trl.data_utils.pack_dataset(data, {LENGTH}, {strategy!r}, {{'batch_size': int(sys.argv[2])}})"
    seconds = [
        statistics.median(
            seconds_and_megabytes(code, work.native(), size, setup=setup)[0] for _ in range(min(settings.rounds, 3))
        )
        for size in (1000, 30_000)
    ]
    return work.load()["tokens"].offsets[records] / min(seconds)


def curating(settings: Settings) -> Iterator[Row]:
    work = workload("documents", settings)
    path, scores = work.native(), work.folder / "scores.rio"
    with rk.Writer(scores, overwrite=True) as writer:
        writer.write_batch({"score": _scores(work.count)})

    stream = rk.open(path).filter(_scores(work.count) < 0.01).stream(batch_size=work.batch_size, shuffle=True)
    before = _bytes_read()
    sum(map(len, stream))
    read, size = (_bytes_read() - before) / 1e6, path.stat().st_size / 1e6
    yield Row("Bytes read by a stream over a random 1% filter, documents", "the file", read, size, "MB", at_most=0.1)

    half = int((_scores(work.count) < 0.5).sum())
    contenders = {
        "A 50% filter": work.contender(path, _read_half, "numpy.random", "recordkit.views.filtering")._replace(
            records=half
        ),
        "A join": work.contender(path, _read_joined, "recordkit.views.joining", scores=scores),
    }
    took = race({"plain": work.contender(path), **contenders}, settings.rounds)
    for name, target in zip(contenders, (0.5, 0.8), strict=True):
        yield Row.of_epochs(f"{name}, documents", "stream()", took[name], took["plain"], target)


def _scores(count: int) -> np.ndarray:
    return np.random.default_rng(0).random(count, np.float32)


def _read_half(path: Path, **options: Any) -> rk.Stream:
    dataset = rk.open(path)
    return dataset.filter(_scores(len(dataset)) < 0.5).stream(**options)


def _read_joined(path: Path, scores: Path, **options: Any) -> rk.Stream:
    return rk.open(path).join(rk.open(scores)).stream(**options)


def _bytes_read() -> int:
    return int(re.findall(r"rchar: (\d+)", Path("/proc/self/io").read_text())[0])
