"""Planning and resuming over a billion records. The index is made up, and every chunk holds the same records."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

import recordkit as rk
from benchmarks.harness import Row, Settings
from benchmarks.processes import seconds_and_megabytes
from recordkit.formats.base import CHUNK_BYTES, ChunkFile
from recordkit.kernels.gather import Buffers
from recordkit.storage.files import Allocate
from recordkit.tensor.buffers import buffers_of
from recordkit.views.stored import Stored

CHUNKS_PER_SHARD, RECORDS_PER_CHUNK = 100, 1000
CHUNK = rk.Batch({"id": np.arange(RECORDS_PER_CHUNK)})


class SimulatedShard(ChunkFile):
    has_pages = True

    def __init__(self, number: int) -> None:
        self.file = SimpleNamespace(name=f"shard {number}", is_remote=False)
        self.schema, self.fingerprint = CHUNK.schema, number.to_bytes(16, "little")
        self.records = np.full(CHUNKS_PER_SHARD, RECORDS_PER_CHUNK)
        self.sizes = self.decoded_sizes = np.full(CHUNKS_PER_SHARD, CHUNK_BYTES)

    def read(self, chunks: Sequence[int], schema: rk.Schema) -> list[rk.Batch]:
        return [CHUNK] * len(chunks)

    def load(self, chunks: Sequence[int], schema: rk.Schema, allocate: Allocate) -> list[Buffers]:
        return [buffers_of(CHUNK)] * len(chunks)


def simulated_dataset(shards: int) -> rk.Dataset:
    return rk.Dataset(Stored([SimulatedShard(number) for number in range(shards)], CHUNK.schema, CHUNK.schema), {})


def start_and_resume(shards: int, **options: Any) -> None:
    """A first batch on 64 ranks; then one from the middle of the epoch, on 48."""
    stream = simulated_dataset(shards).stream(batch_size=256, shuffle=True, rank=7, world_size=64, **options)
    next(iter(stream))
    resumed = simulated_dataset(shards).stream(batch_size=256, shuffle=True, rank=40, world_size=48, **options)
    resumed.load_state_dict(stream.state_dict() | {"step": len(stream) // 2})
    next(iter(resumed))


def planning(settings: Settings) -> Iterator[Row]:
    shards = settings.scaled(10_000)
    setup = "from benchmarks.planning import start_and_resume"
    for options in ("", ", window=None"):
        seconds, megabytes = seconds_and_megabytes(f"start_and_resume({shards}{options})", setup=setup)
        work = (
            f"Start and resume, {shards * CHUNKS_PER_SHARD * RECORDS_PER_CHUNK:,} records in {shards:,} shards{options}"
        )
        yield Row(f"{work}, time", "the limit", seconds, 5, "s", at_most=1)
        yield Row(f"{work}, memory", "the limit", megabytes, 1000, "MB", at_most=1)
