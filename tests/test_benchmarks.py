"""The comparisons are fair and still run. Nothing here is timed."""

import itertools
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import recordkit as rk
from benchmarks import fresh
from benchmarks.fresh import Contender, Timing, race, time_epoch
from benchmarks.harness import Row
from benchmarks.model_inputs import read_folder, read_photos
from benchmarks.peers import LONG_RECORD, MEMMAP, PEERS
from benchmarks.sequence_models import attention_passes, recurrent_passes
from benchmarks.workloads import Workload, save
from tests.conversion.helpers import make_files
from tests.isolated import ROOT
from tests.needs import need_module


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """Each kind of field that the workloads have, with empty records among them, and a short last batch."""
    random, count, folder = np.random.default_rng(0), 50, tmp_path_factory.mktemp("benchmarks")
    short, long = random.integers(0, 5, count), random.integers(0, 5, count) * 2 * LONG_RECORD
    fields = {
        "short": rk.LoDTensor.from_lengths(random.integers(0, 1000, short.sum()), short),
        "long": rk.LoDTensor.from_lengths(random.integers(0, 150_000, long.sum(), np.int32), long),
        "dense": random.standard_normal((count, 3), np.float32),
        "image": random.integers(0, 256, (count, 2, 3), np.uint8),
        "photo": [random.bytes(size) + b"\0" * bool(size) for size in long],
        "label": np.arange(count),
    }
    save(rk.Batch(fields), folder / "arrays")
    work = Workload(folder, batch_size=8)
    assert work.load().tolist() == rk.Batch(fields).tolist()
    return work


def values_of(column, type):
    if isinstance(column, tuple):
        column = [column[0][start:stop] for start, stop in itertools.pairwise(column[1])]
    return [bytes(value) if type == "bytes" else value.tolist() for value in column]


@pytest.mark.parametrize("name", [name for name, peer in PEERS.items() if peer.is_installed])
def test_a_peer_delivers_every_record_once_in_another_order(work, name):
    records = []
    for batch in PEERS[name].contender(work).read():
        columns = [values_of(batch[field], type) for field, type in work.types.items()]
        records += [dict(zip(work.types, values, strict=True)) for values in zip(*columns, strict=True)]
    stored = work.load().tolist()
    assert records != stored and sorted(records, key=lambda record: record["label"]) == stored


def test_a_timed_process_is_sent_no_records(work):
    assert len(pickle.dumps([work.contender(work.native()), PEERS[MEMMAP].contender(work)])) < 2000


def epoch_on_a_made_up_clock(seconds_of_batches, records, is_slow):
    clock = [100.0]

    def read():
        for seconds in seconds_of_batches:
            clock[0] += seconds
            yield {"label": [0, 0]}
        clock[0] += 1000  # Cleaning up comes after the last batch.

    return time_epoch(Contender(read, ROOT, records, [], is_slow), lambda: clock[0], lambda: 2 * clock[0])


@pytest.mark.parametrize("is_slow", [False, True])
def test_a_slow_start_is_counted_once_whether_or_not_the_rest_is_reckoned(is_slow):
    assert epoch_on_a_made_up_clock([5, 0.5, 0.5] + [0.125] * 80, 166, is_slow) == Timing(166, 16, 32, is_slow)


def test_an_epoch_that_lacks_records_is_refused():
    with pytest.raises(RuntimeError, match="gave 4 of its 5 records"):
        epoch_on_a_made_up_clock([1, 1], 5, False)


def test_only_slow_peers_get_fewer_rounds_and_their_row_says_so(monkeypatch):
    # Here a contender's count of records is also the seconds that it takes.
    monkeypatch.setattr(fresh, "_in_fresh_process", lambda contender: Timing(1, contender.records, 0))
    entries = {"ours": (1, False), "memmap": (100, False), "near": (20, True), "far": (21, True)}
    took = race({name: Contender(None, ROOT, seconds, [], slow) for name, (seconds, slow) in entries.items()}, 5, str)
    assert [timing.rounds for timing in took.values()] == [5, 5, 3, 1]
    note = Row.of_epochs("", "", took["ours"], took["far"]._replace(is_reckoned=True)).note
    assert "reckoned" in note and "1 of 5 rounds" in note


def test_a_baseline_is_written_and_read_by_the_other_checkout(work, tmp_path):
    shutil.copytree(ROOT / "recordkit", tmp_path / "recordkit")
    (tmp_path / "benchmarks.py").write_text("raise ImportError('Only recordkit may come from here.')")
    with (tmp_path / "recordkit" / "__init__.py").open("a") as file:
        file.write(f"__import__('os').mkdir({str(tmp_path / 'imported')!r})")
    path = work.written_by(tmp_path)
    (tmp_path / "imported").rmdir()
    took = race({"baseline": work.contender(path)._replace(checkout=tmp_path)}, 1)
    assert took["baseline"].records == 50 and (tmp_path / "imported").exists()


def test_a_row_knows_when_its_target_is_missed():
    at_least = [Row("", "", ours, 2, target=3).is_missed for ours in (5.9, 6)]
    at_most = [Row("", "", ours, 2, at_most=1.5).is_missed for ours in (3.1, 3)]
    assert at_least == at_most == [True, False] and not Row("", "", np.inf, None, at_most=1).is_missed


def test_the_command_prints_a_table(tmp_path):
    command = [sys.executable, "-m", "benchmarks", "epochs", "planning", "--workload=clicks", "--memmap-only"]
    command += ["--scale=0.005", "--rounds=1", "--data", tmp_path]
    table = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    assert table.count(b"| Shuffled epoch") == table.count(b"| Shuffled epoch, clicks | memmap + NumPy |") == 1
    assert b"5,000,000 records in 50 shards, memory" in table


def test_both_sides_of_the_decoding_benchmark_make_the_same_kind_of_batch(tmp_path):
    torch, files = need_module("torch"), need_module("tests.media.files")
    make_files(tmp_path / "in", {f"{n % 2}/{n}.jpg": files.jpeg(seed=n) for n in range(6)})
    rk.convert(tmp_path / "in", tmp_path / "a.rio")
    for (batch,) in read_photos(tmp_path / "a.rio", 6), read_folder(tmp_path / "in", 6):
        assert (batch["image"].shape, batch["image"].dtype) == ((6, 3, 224, 224), torch.uint8)
        assert sorted(batch["label"].tolist()) == [0, 0, 0, 1, 1, 1]


def test_the_sequence_models_compute_what_their_peers_do():
    need_module("torch")
    lengths = np.array([3, 9, 1])
    for passes in recurrent_passes("LSTM", lengths), recurrent_passes("GRU", lengths), attention_passes(lengths):
        ours, *theirs = (run() for run in passes.values())  # Making them has compared the numbers.
        assert theirs and all(len(results) >= len(ours) for results in theirs)
