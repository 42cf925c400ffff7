"""The headline: one shuffled epoch, from `open` to the last batch, beside other loaders."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from functools import partial

import recordkit as rk
from benchmarks.harness import Row, Settings, installed, medians, rate_of, rates
from benchmarks.peers import MEMMAP, PEERS, Peer, drain_peer, read_tf_data
from benchmarks.workloads import Workload, drain, workload

EPOCH = "Shuffled epoch"
PATIENCE = 1.0
"""Seconds after its first batch at which a peer is stopped, and the rest of its epoch reckoned at the same pace."""
OVER_MEMMAP = {"tokens": 4, "clicks": 3, "images": 0.6}
OVER_FRAMEWORKS = dict.fromkeys(["tf.data", "Hugging Face datasets", "Lance", "Grain + ArrayRecord"], 10)


def epochs(settings: Settings) -> Iterator[Row]:
    present = {name: peer for name, peer in PEERS.items() if installed(peer.module)}
    for name, over_memmap in OVER_MEMMAP.items():
        work, stopped = workload(name, settings), set[Peer]()
        ours = {"default": partial(rate_of, work.epoch), "none": partial(rate_of, partial(work.epoch, "none"))}
        theirs = {label: partial(_peer_rate, peer, work, stopped) for label, peer in present.items()}
        contenders = {label: partial(_warmed, run, len(work.batch)) for label, run in (ours | theirs).items()}
        rate = medians(contenders, settings.rounds)
        for label, peer in PEERS.items():
            target = over_memmap if label == MEMMAP else OVER_FRAMEWORKS.get(label)
            note = f"peer's epoch reckoned from {PATIENCE:g} s of batches" if peer in stopped else ""
            yield Row(f"{EPOCH}, {name}", label, rate["default"], rate.get(label), target=target, note=note)
        target = 1 if name == "images" else None
        yield Row(f'The same with codec="none", {name}', MEMMAP, rate["none"], rate[MEMMAP], target=target)


def _warmed(run: Callable[[], float], records: int) -> float:
    """A quick epoch is timed on its second go, or whichever came after a slow peer would pay for the cold caches."""
    rate = run()
    return run() if records / rate < PATIENCE else rate


def _peer_rate(peer: Peer, work: Workload, stopped: set[Peer]) -> float:
    with contextlib.closing(peer.epoch(work)) as batches:
        start = time.perf_counter()
        left = len(work.batch) - len(next(batches)["label"])
        first, done = time.perf_counter(), 0
        for batch in batches:
            done += len(batch["label"])
            if time.perf_counter() - first > PATIENCE:
                stopped.add(peer)
                break
        rest = time.perf_counter() - first
    return len(work.batch) / (first - start + rest * left / max(done, 1))


def sizes(settings: Settings) -> Iterator[Row]:
    for name in OVER_MEMMAP:
        work = workload(name, settings)
        ours, theirs = (path.stat().st_size / 1e6 for path in (work.native(), PEERS["Parquet"].path(work)))
        yield Row(f"File size, {name}", "Parquet", ours, theirs, "MB", at_most=1 if name == "tokens" else None)


def tfrecord(settings: Settings) -> Iterator[Row]:
    """Both read the same plain TFRecord. Our time includes the scan that indexes it."""
    work = workload("tokens", settings)
    path = PEERS["tf.data"].path(work)

    def ours(shuffle: bool) -> int:
        return drain(rk.open(path).stream(batch_size=work.batch_size, shuffle=shuffle))

    for shuffle, order in [(False, "in order"), (True, "shuffled")]:
        contenders = {"ours": partial(ours, shuffle)}
        if installed("tensorflow"):
            contenders["theirs"] = partial(lambda shuffle: drain_peer(read_tf_data(path, work, shuffle)), shuffle)
        rate = rates(contenders, min(settings.rounds, 3))
        yield Row(f"TFRecord of tokens, {order}", "tf.data", rate["ours"], rate.get("theirs"), target=3)
