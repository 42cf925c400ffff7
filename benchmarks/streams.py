"""What the features of a training job cost, beside a plain stream."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

import recordkit as rk
from benchmarks.harness import Row, Settings, installed, rates
from benchmarks.peers import drain_peer, shuffled_indices
from benchmarks.s3_server import serving
from benchmarks.workloads import drain, workload

DELAY = 0.03


def features(settings: Settings) -> Iterator[Row]:
    work = workload("tokens", settings)
    path, size = work.native(), work.batch_size
    budget = round(size * work.batch["tokens"].lengths.mean())  # so that there are about as many batches

    def by_budget() -> int:
        return drain(rk.open(path).stream(max_tokens=budget, too_long="truncate", shuffle=True))

    def mixed() -> int:
        return drain(rk.mix([rk.open(path), rk.open(path)], weights=[0.7, 0.3]).stream(batch_size=size, shuffle=True))

    def through_torch() -> int:
        return drain_peer(iter(rk.open(path).stream(batch_size=size, shuffle=True).to_torch()))

    contenders = {"Token budget": by_budget, "Mix of two sources": mixed}
    if installed("torch"):
        contenders["to_torch()"] = through_torch
    rate = rates({"plain": work.epoch, **contenders}, settings.rounds)
    for name in contenders:
        yield Row(f"{name}, tokens", "stream()", rate[name], rate["plain"], target=0.75)


def s3(settings: Settings) -> Iterator[Row]:
    if not installed("s3fs"):
        return
    work = workload("tokens", settings)
    path = work.native()

    def epoch(endpoint: str) -> int:
        dataset = rk.open(f"s3://bucket/{path.name}", storage_options={"anon": True, "endpoint_url": endpoint})
        return drain(dataset.stream(batch_size=work.batch_size, shuffle=True))

    with serving(path.parent, 0) as near, serving(path.parent, DELAY) as far:
        rate = rates({"near": lambda: epoch(near), "far": lambda: epoch(far)}, min(settings.rounds, 3))
    work_done = f"From S3 with {DELAY * 1000:g} ms a request, tokens"
    yield Row(work_done, "the same server, no delay", rate["far"], rate["near"], target=0.5)


def mixing(settings: Settings) -> Iterator[Row]:
    """The worst case for a shuffle by windows: the images, in classes of equal size, stored class by class."""
    work = workload("images", settings)
    count, path = len(work.batch), work.folder / "sorted.rio"
    with rk.Writer(path, overwrite=True) as writer:
        writer.write_batch({"image": work.batch["image"], "position": np.arange(count)})
    stream = rk.open(path, columns=["position"]).stream(batch_size=work.batch_size, shuffle=True)
    orders = [batch["position"].data for batch in stream], list(shuffled_indices(count, work.batch_size))
    for classes in (10, 100, 1000):
        ours, theirs = (np.mean([len(np.unique(rows * classes // count)) for rows in order]) for order in orders)
        yield Row(f"Mixing of {classes:,} sorted classes", "a global shuffle", ours, theirs, "classes/batch")
