"""Timing an epoch in a process that has done nothing else, so that no pool or cache of an earlier one can help it."""

from __future__ import annotations

import math
import os
import pickle
import pkgutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

ROOT = Path(__file__).parent.parent
PATIENCE = 2.0
"""Seconds after its first batch at which a slow peer is stopped."""
FAR_BEHIND = 20
"""A slow peer that takes this many times as long as the first contender is not timed again."""
SLOW_ROUNDS = 3


class Contender(NamedTuple):
    read: Callable[[], Iterable[Any]]
    """Opens the data, and gives batches that have a label. It is pickled, so it holds paths and never data."""
    path: Path
    """The file or folder that it reads."""
    records: int
    imports: Sequence[str]
    """Each `module` or `module:name` to load before the clock starts."""
    is_slow: bool = False
    """Whether it may be stopped early, and given fewer rounds."""
    checkout: Path = ROOT
    """Where recordkit is imported from."""


class Timing(NamedTuple):
    records: int
    wall: float
    cpu: float
    """Seconds of all threads together, in the process and in the system on its behalf."""
    is_reckoned: bool = False
    rounds: int = 1

    @property
    def rate(self) -> float:
        return self.records / self.wall


def warm(path: Path) -> None:
    """Bring a file or folder into the page cache, with nothing left to write back."""
    buffer = bytearray(1 << 20)
    for name in _files(path):
        with name.open("rb", buffering=0) as file:
            os.fsync(file)
            while file.readinto(buffer):
                pass


def evict(path: Path) -> None:
    """Drop a file or folder from the page cache. Pages that a process has mapped would stay."""
    for name in _files(path):
        with name.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _files(path: Path) -> list[Path]:
    return [name for name in [path, *path.rglob("*")] if name.is_file()]


def race(contenders: Mapping[str, Contender], rounds: int, prepare: Callable[[Path], None] = warm) -> dict[str, Timing]:
    """Return each contender's median timing. They take turns, so that a busy spell of the machine falls on all."""
    timings: dict[str, list[Timing]] = {name: [] for name in contenders}
    pacemaker = next(iter(timings.values()))

    def has_had_enough(name: str) -> bool:
        past = timings[name]
        if not (past and contenders[name].is_slow):
            return False
        return len(past) >= SLOW_ROUNDS or past[0].wall > FAR_BEHIND * pacemaker[0].wall

    for number in range(rounds):
        # Every other round runs backwards, so that nobody always follows the same neighbour.
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            if not has_had_enough(name):
                prepare(contenders[name].path)
                timings[name].append(_in_fresh_process(contenders[name]))
    return {name: _median(past) for name, past in timings.items()}


def _median(timings: list[Timing]) -> Timing:
    records, walls, cpus, reckoned, _ = zip(*timings, strict=True)
    return Timing(records[0], statistics.median(walls), statistics.median(cpus), any(reckoned), len(timings))


def _in_fresh_process(contender: Contender) -> Timing:
    command = [sys.executable, "-c", "from benchmarks.fresh import child; child()", str(contender.checkout)]
    done = subprocess.run(command, cwd=ROOT, input=pickle.dumps(contender), stdout=subprocess.PIPE, check=True)
    return pickle.loads(done.stdout)


def child() -> None:
    """Time the contender that is on standard input, and put its timing on standard output."""
    # This package is loaded already and recordkit is not, so only recordkit comes from the other checkout.
    sys.path.insert(0, sys.argv[1])
    reply, sys.stdout = sys.stdout.buffer, sys.stderr
    contender = pickle.load(sys.stdin.buffer)
    for name in contender.imports:
        pkgutil.resolve_name(name)
    reply.write(pickle.dumps(time_epoch(contender)))
    reply.flush()
    os._exit(0)  # Some peers take seconds to shut down.


def time_epoch(
    contender: Contender, wall: Callable[[], float] = time.perf_counter, cpu: Callable[[], float] = time.process_time
) -> Timing:
    """Time from opening the data to the last batch.

    The rest of a stopped peer's epoch is reckoned at its pace in the second half of `PATIENCE`, because the first
    half is slowed by page faults and by buffers that are filling.
    """
    start, marks, done = np.array([0, wall(), cpu()]), [], 0
    next_mark = 0 if contender.is_slow else math.inf
    for batch in contender.read():
        done += len(batch["label"])
        if done >= contender.records:
            return Timing(done, wall() - start[1], cpu() - start[2])
        if wall() >= next_mark:
            marks.append(np.array([done, wall(), cpu()]) - start)
            next_mark = wall() + PATIENCE / 2
            if len(marks) == 3:
                pace = marks[2] - marks[1]
                _, *seconds = marks[2] + pace * (contender.records - done) / pace[0]
                return Timing(contender.records, *seconds, is_reckoned=True)
    raise RuntimeError(f"{contender.path} gave {done:,} of its {contender.records:,} records.")
