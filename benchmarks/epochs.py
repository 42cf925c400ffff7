"""The headline: one shuffled epoch, from `open` to the last batch, beside other loaders."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks.fresh import race
from benchmarks.harness import Row, Settings
from benchmarks.peers import MEMMAP, PEERS, Peer
from benchmarks.workloads import HEADLINE, workload

EPOCH = "Shuffled epoch"
FRAMEWORKS = dict.fromkeys(["tf.data", "Hugging Face datasets", "Lance", "Grain + ArrayRecord"], 10)
TARGETS = {
    "tokens": {MEMMAP: 4, **FRAMEWORKS},
    "clicks": {MEMMAP: 3, **FRAMEWORKS},
    "images": {MEMMAP: 0.6, **FRAMEWORKS},
    "documents": {MEMMAP: 1},
    "photos": {},
}
GLOBAL_TARGETS = {"tokens": {"Lance": 4, "Vortex": 4}, "documents": {"Lance": 4, "Vortex": 4}, "photos": {MEMMAP: 1}}
SIZE_TARGETS = {"tokens": 1.03, "documents": 1.15}


def epochs(settings: Settings) -> Iterator[Row]:
    peers = _chosen_peers(settings)
    for name in settings.chosen(HEADLINE):
        work = workload(name, settings)
        contenders = {"default": work.contender(work.native()), "none": work.contender(work.native("none"))}
        contenders["global"] = work.contender(work.native(), window=None)
        if settings.baseline:
            contenders["baseline"] = work.contender(work.written_by(settings.baseline))._replace(
                checkout=settings.baseline
            )
        contenders |= {label: peer.contender(work) for label, peer in peers.items() if peer.is_installed}
        took = race(contenders, settings.rounds)
        for label in peers:
            yield Row.of_epochs(f"{EPOCH}, {name}", label, took["default"], took.get(label), TARGETS[name].get(label))
        target = 1 if name == "images" else None
        yield Row.of_epochs(f'The same with codec="none", {name}', MEMMAP, took["none"], took[MEMMAP], target)
        for label in (label for label in (MEMMAP, "Lance", "Vortex") if label in peers):
            target = GLOBAL_TARGETS.get(name, {}).get(label)
            yield Row.of_epochs(f"The same with window=None, {name}", label, took["global"], took.get(label), target)
        if settings.baseline:
            yield Row.of_epochs(f"Against the baseline, {name}", "recordkit", took["default"], took["baseline"])


def make_files(settings: Settings) -> None:
    """Make the workloads and the peers' files, and time nothing."""
    for name in settings.chosen(HEADLINE):
        for peer in _chosen_peers(settings).values():
            if peer.is_installed:
                peer.path(workload(name, settings))


def _chosen_peers(settings: Settings) -> dict[str, Peer]:
    return {MEMMAP: PEERS[MEMMAP]} if settings.memmap_only else PEERS


def sizes(settings: Settings) -> Iterator[Row]:
    for name in settings.chosen(HEADLINE):
        work = workload(name, settings)
        ours, theirs = (path.stat().st_size / 1e6 for path in (work.native(), PEERS["Parquet"].path(work)))
        yield Row(f"File size, {name}", "Parquet", ours, theirs, "MB", at_most=SIZE_TARGETS.get(name))


def tfrecord(settings: Settings) -> Iterator[Row]:
    """Both read the same plain TFRecord. Our time includes the scan that indexes it."""
    work, peer = workload("sample", settings), PEERS["tf.data"]
    for shuffle, order in [(False, "in order"), (True, "shuffled")]:
        contenders = {"ours": work.contender(peer.path(work), shuffle=shuffle)}
        if peer.is_installed:
            contenders["theirs"] = peer.contender(work, shuffle=shuffle)
        took = race(contenders, min(settings.rounds, 3))
        title = f"TFRecord of {work.count:,} records of tokens, {order}"
        yield Row.of_epochs(title, "tf.data", took["ours"], took.get("theirs"), target=3)
