"""What the features of a training job cost, beside a plain stream."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import recordkit as rk
from benchmarks.fresh import race
from benchmarks.harness import Row, Settings, is_installed
from benchmarks.peers import shuffled_indices
from benchmarks.s3_server import serving
from benchmarks.workloads import read_stream, workload

DELAY = 0.03


def features(settings: Settings) -> Iterator[Row]:
    work = workload("tokens", settings)
    path = work.native()
    budget = round(work.batch_size * work.load()["tokens"].lengths.mean())  # This makes about as many batches.
    contenders = {
        "Token budget": work.contender(path, batch_size=None, max_tokens=budget, too_long="truncate"),
        "Mix of two sources": work.contender(path, _read_mix, "recordkit:mix"),
    }
    if is_installed("torch"):
        contenders["to_torch()"] = work.contender(path, _read_through_torch, "recordkit.torch")
    took = race({"plain": work.contender(path), **contenders}, settings.rounds)
    for name in contenders:
        yield Row.of_epochs(f"{name}, tokens", "stream()", took[name], took["plain"], target=0.75)


def by_length(settings: Settings) -> Iterator[Row]:
    work = workload("documents", settings)
    path, options = (
        work.native(),
        {"batch_size": None, "max_tokens": 1 << 15, "too_long": "truncate", "by_length": True},
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rk.RecordKitWarning)
        for title, own, limit in [("by_length", options, 1), ("a plain stream", {"batch_size": work.batch_size}, None)]:
            lengths = [batch["tokens"].lengths for batch in read_stream(path, shuffle=True, **own)]
            padding = 1 - sum(each.sum() for each in lengths) / sum(len(each) * each.max() for each in lengths)
            yield Row(f"Padding of {title}, documents", "the limit", 100 * padding, 10, "%", at_most=limit)
    took = race({"plain": work.contender(path), "sorted": work.contender(path, **options)}, settings.rounds)
    yield Row.of_epochs("by_length, documents", "stream()", took["sorted"], took["plain"], target=0.5)


def _read_mix(path: Path, **options: Any) -> rk.Stream:
    return rk.mix([rk.open(path), rk.open(path)], weights=[0.7, 0.3]).stream(**options)


def _read_through_torch(path: Path, **options: Any) -> Iterable[Any]:
    return read_stream(path, **options).to_torch()


def s3(settings: Settings) -> Iterator[Row]:
    if not is_installed("s3fs"):
        return
    work = workload("tokens", settings)
    path = work.native()
    with serving(path.parent, 0) as near, serving(path.parent, DELAY) as far:
        contenders = {endpoint: work.contender(path, _read_s3, "s3fs", endpoint=endpoint) for endpoint in (near, far)}
        took = race(contenders, min(settings.rounds, 3))
    title = f"From S3 with {DELAY * 1000:g} ms a request, tokens"
    yield Row.of_epochs(title, "the same server, no delay", took[far], took[near], target=0.5)


def _read_s3(path: Path, endpoint: str, **options: Any) -> rk.Stream:
    dataset = rk.open(f"s3://bucket/{path.name}", storage_options={"anon": True, "endpoint_url": endpoint})
    return dataset.stream(**options)


def mixing(settings: Settings) -> Iterator[Row]:
    """The worst case for a shuffle by windows: the images, in classes of equal size, stored class by class."""
    work = workload("images", settings)
    count, path = work.count, work.folder / "sorted.rio"
    with rk.Writer(path, overwrite=True) as writer:
        writer.write_batch({"image": work.load()["image"], "position": np.arange(count)})
    dataset, truly = rk.open(path, columns=["position"]), list(shuffled_indices(count, work.batch_size))
    for title, options in [("", {}), (", window=None", {"window": None})]:
        stream = dataset.stream(batch_size=work.batch_size, shuffle=True, **options)
        orders = [batch["position"].data for batch in itertools.islice(stream, 1000)], truly
        for classes in (10, 100, 1000):
            ours, theirs = (np.mean([len(np.unique(rows * classes // count)) for rows in order]) for order in orders)
            work_title, target = f"Mixing of {classes:,} sorted classes{title}", 0.99 if options else None
            yield Row(work_title, "a global shuffle", ours, theirs, "classes/batch", target)
