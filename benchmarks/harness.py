"""Timing side by side. A benchmark is a function of `Settings` that yields `Row`s."""

from __future__ import annotations

import functools
import gc
import importlib.util
import pkgutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from benchmarks.fresh import Timing


class Settings(NamedTuple):
    scale: float
    """The size of the data, where 1 is the size that the targets are set for."""
    rounds: int
    folder: Path
    """Where data of this scale is kept between runs."""
    workloads: tuple[str, ...] = ()
    """Those that a benchmark with several should keep to. Empty means all."""
    memmap_only: bool = False
    baseline: Path | None = None
    """Another checkout of recordkit, to run as one more peer."""

    def chosen(self, workloads: Iterable[str]) -> list[str]:
        return [name for name in workloads if name in self.workloads or not self.workloads]

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))


class Row(NamedTuple):
    """One comparison. `theirs` is None for a peer that is not installed, or where `peer` is empty."""

    work: str
    peer: str
    ours: float
    theirs: float | None
    unit: str = "records/s"
    target: float | None = None
    """The least that `ours / theirs` should be."""
    at_most: float | None = None
    """The most that it should be, where less is better."""
    note: str = ""
    timings: tuple[Timing | None, Timing | None] = (None, None)
    """Ours and theirs, where the figures are those of an epoch in a fresh process."""

    @classmethod
    def of_epochs(cls, work: str, peer: str, ours: Timing, theirs: Timing | None, target: float | None = None) -> Row:
        notes = ["recordkit stopped early, and the rest of its epoch reckoned"] if ours.is_reckoned else []
        if theirs and theirs.is_reckoned:
            notes.append("peer stopped early, and the rest of its epoch reckoned")
        if theirs and theirs.rounds < ours.rounds:
            notes.append(f"peer ran in {theirs.rounds} of {ours.rounds} rounds")
        rate = theirs.rate if theirs else None
        return cls(work, peer, ours.rate, rate, target=target, note="; ".join(notes), timings=(ours, theirs))

    @property
    def ratio(self) -> float | None:
        return self.ours / self.theirs if self.theirs else None

    @property
    def is_missed(self) -> bool:
        ratio = self.ratio
        return ratio is not None and not (self.target or 0) <= ratio <= (self.at_most or ratio)


def medians(contenders: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Return the median of the figure that each contender returns, for work that is repeated in this process.

    They take turns, so that a busy spell of the machine falls on all alike. A first round warms up and is not counted.
    """
    figures: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + rounds):
        for name, run in contenders.items():
            gc.collect()
            figures[name].append(run())
    return {name: statistics.median(values[1:]) for name, values in figures.items()}


def rates(contenders: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Each contender's median work per second. A contender does its work, and returns how much that was."""
    return medians({name: functools.partial(_rate_of, run) for name, run in contenders.items()}, rounds)


def _rate_of(run: Callable[[], float]) -> float:
    start = time.perf_counter()
    return run() / (time.perf_counter() - start)


def cached(path: Path, write: Callable[[Path], object]) -> Path:
    """A file or folder that `write` makes on the first run, and that appears only when it is whole."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            write(Path(scratch, path.name))
            Path(scratch, path.name).rename(path)
    return path


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def rows_of(benchmark: str, settings: Settings) -> list[Row]:
    """Run the benchmark named `module:function`."""
    return list(pkgutil.resolve_name(benchmark)(settings))
