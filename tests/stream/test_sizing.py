"""Windows that would take too much memory are made smaller, and states that were saved before keep their order."""

import itertools
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import recordkit as rk
from recordkit.formats.base import ChunkFile
from recordkit.stream import sizing
from recordkit.tensor.buffers import buffers_of
from recordkit.views.stored import Stored
from tests.builders import flat, small_chunks
from tests.formats.dialects.files import write_records

GOLDEN = json.loads((Path(__file__).parents[1] / "golden" / "streams-v2.json").read_text())
MIB = 1 << 20


class Claiming(ChunkFile):
    """Chunks of two numbered records, which claim to be as large as a test needs."""

    def __init__(self, first, chunks, stored, decoded):
        self.file, self.first = SimpleNamespace(name="claiming", is_remote=False), first
        self.schema, self.fingerprint = rk.Schema({"id": "int64"}), first.to_bytes(16, "little")
        self.records, self.sizes, self.decoded_sizes = (np.full(chunks, each) for each in (2, stored, decoded))

    def load(self, chunks, schema, allocate):
        return [buffers_of(rk.Batch({"id": self.first + 2 * chunk + np.arange(2)})) for chunk in chunks]


def claiming(sources, chunks, stored, decoded):
    files = [Claiming(2 * chunks * number, chunks, stored, decoded) for number in range(sources)]
    datasets = [rk.Dataset(Stored([file], file.schema, file.schema), {}) for file in files]
    return rk.mix(datasets) if sources > 1 else datasets[0]


def numbers(batches):
    return [batch["id"].tolist() for batch in batches]


@pytest.mark.parametrize("case", GOLDEN, ids=lambda case: case["name"])
def test_golden_orders_and_states_hold(case):
    """Each case has a state of either version, with the batches that followed it."""
    data = claiming(**case["data"])
    assert numbers(itertools.islice(data.stream(**case["options"]), len(case["batches"]))) == case["batches"]
    for state, following in case["states"]:
        resumed = data.stream(**case["options"])
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        assert numbers(itertools.islice(resumed, len(following))) == following


@pytest.mark.parametrize(
    ("data", "version"),
    [
        ((1, 64, MIB // 8, 4 * MIB), 1),  # One window of 256 MiB.
        ((1, 65, MIB // 8, 4 * MIB), 2),
        ((1, 8, 300 * MIB, 300 * MIB), 1),  # A window cannot be less than a chunk.
        ((8, 500, MIB, MIB), 1),
        ((9, 20, MIB, MIB), 1),  # This mix is small enough as it is.
        ((20, 500, MIB, MIB), 2),
    ],
)
def test_the_order_changes_only_where_memory_demands_it(data, version):
    assert claiming(*data).stream(batch_size=4, shuffle=True).state_dict()["version"] == version


@pytest.mark.parametrize("sources", [9, 20, 200])
def test_a_mix_of_any_size_has_windows_that_fit_a_gigabyte(sources):
    passes = claiming(sources, 500, MIB // 2, MIB // 2).stream(batch_size=4, shuffle=True)._cursor.planner.order.passes
    assert 2 * sum(each.mean_window_bytes for each in passes) < 768 * MIB


@pytest.mark.parametrize("world_size", [1, 3])
def test_a_compressed_file_resumes_in_the_order_that_its_state_was_saved_in(tmp_path, monkeypatch, world_size):
    monkeypatch.setattr("recordkit.formats.scanned.sink.CHUNK_BYTES", 2000)
    monkeypatch.setattr("recordkit.formats.scanned.walk.CHUNK_BYTES", 50)
    records = [b"%d" % number + bytes(500) for number in range(200)]
    dataset = rk.open(write_records(tmp_path / "a.recordio", records, "paddle-go", "gzip"))
    options = {"batch_size": 7, "shuffle": True, "window": 4000, "epochs": 2}
    earlier = dataset.stream(**options)
    loop = (batch["record"].tolist() for batch in earlier)
    head, state, tail = flat(itertools.islice(loop, 5)), earlier.state_dict(), flat(loop)

    monkeypatch.setattr(sizing, "_LARGEST_WINDOW", 10_000)
    fresh = dataset.stream(**options)
    assert (state["version"], fresh.state_dict()["version"]) == (1, 2)
    assert flat(batch["record"].tolist() for batch in fresh) != head + tail

    resumed = [dataset.stream(**options, rank=rank, world_size=world_size) for rank in range(world_size)]
    for stream in resumed:
        stream.load_state_dict(state)
    rest = flat(batch["record"].tolist() for stream in resumed for batch in stream)
    assert rest == tail if world_size == 1 else sorted(rest) == sorted(tail)


def test_a_field_that_came_late_counts_in_the_chunks_that_lack_it(tmp_path):
    with small_chunks(), rk.Writer(tmp_path / "a.rio") as writer:
        writer.write_batch({"id": np.arange(1000)})
    with rk.Writer(tmp_path / "b.rio") as writer:
        writer.write_batch({"id": np.arange(1), "wide": np.ones((1, 100_000), np.float32)})
    (passes,) = rk.open(tmp_path).stream(batch_size=4, shuffle=True)._cursor.planner.order.passes
    assert len(passes.window_at(0).chunks) * 32 * 400_000 < 64 * MIB
