import itertools
import json
import shutil
import threading
import time

import pytest

import recordkit as rk
from recordkit.stream.stream import share_of_loop
from recordkit.threads import ThreadPool
from tests.builders import flat, ids, numbered

OPTIONS = {"batch_size": 8, "shuffle": True, "window": 1000}


@pytest.fixture
def epochs(dataset_of):
    batches = ids(dataset_of(61).stream(**OPTIONS, epochs=4))
    return [batches[at : at + 8] for at in range(0, 32, 8)]


def state_after(stream, steps):
    list(itertools.islice(stream, steps))
    return stream.state_dict()


def test_each_loop_is_the_next_epoch(dataset_of, epochs):
    stream = dataset_of(61).stream(**OPTIONS)
    assert [ids(stream), ids(stream), stream.epoch] == [epochs[0], epochs[1], 2]
    stream.set_epoch(0)
    assert ids(stream) == epochs[0]


def test_an_endless_loop_goes_through_the_epochs(dataset_of, epochs):
    assert ids(itertools.islice(dataset_of(61).stream(**OPTIONS, epochs=None), 32)) == flat(epochs)


def test_a_peek_costs_nothing_but_the_last_batch_ends_the_epoch(dataset_of, epochs):
    stream = dataset_of(61).stream(**OPTIONS)
    assert state_after(stream, 7)["step"] == 7
    assert ids(itertools.islice(stream, 8)) == epochs[0]
    assert ids(stream) == epochs[1]


def test_a_peek_in_mid_loop_does_not_disturb_it(dataset_of, epochs):
    stream = dataset_of(61).stream(**OPTIONS)
    for step, _ in enumerate(stream, 1):
        assert stream.state_dict()["step"] == step % 8
        next(iter(stream))
    assert ids(stream) == epochs[1]


def test_a_loaded_position_survives_a_peek_and_its_own_set_epoch(dataset_of, epochs):
    stream = dataset_of(61).stream(**OPTIONS)
    stream.load_state_dict(state_after(dataset_of(61).stream(**OPTIONS, epochs=None), 11))
    next(iter(stream))
    stream.set_epoch(1)
    assert [ids(stream), ids(stream)] == [epochs[1][3:], epochs[2]]


def test_a_state_survives_moving_the_data_and_needs_no_earlier_chunk(tmp_path):
    state = state_after(numbered(tmp_path / "a" / "a.rio", 400).stream(batch_size=10, window=500), 30)
    assert len(json.dumps(state)) < 500
    moved = shutil.move(tmp_path / "a" / "a.rio", tmp_path / "b.rio")
    with open(moved, "r+b") as file:
        file.seek(16)
        file.write(bytes(4000))
    stream = rk.open(moved).stream(batch_size=10, window=500)
    stream.load_state_dict(state)
    assert flat(ids(stream)) == list(range(300, 400))


@pytest.mark.parametrize("change", [{"seed": 1}, {"shuffle": False}, {"window": 999}])
def test_a_state_of_another_order_is_refused(dataset_of, change):
    state = state_after(dataset_of(61).stream(**OPTIONS), 2)
    with pytest.raises(rk.RecordKitError, match=next(iter(change))):
        dataset_of(61).stream(**OPTIONS | change).load_state_dict(state)


def test_a_state_of_other_data_or_weights_is_refused(dataset_of):
    first, second = dataset_of(61), dataset_of(61, 1000)
    for saved, other in [(first, second), (first[:30], first[30:60]), first[:60].split([0.5, 0.5])]:
        with pytest.raises(rk.RecordKitError, match="other data"):
            other.stream(**OPTIONS).load_state_dict(saved.stream(**OPTIONS).state_dict())
    state = rk.mix([first, second], [0.7, 0.3]).stream(**OPTIONS).state_dict()
    rk.mix([first, second], [70, 30]).stream(**OPTIONS).load_state_dict(state)
    with pytest.raises(rk.RecordKitError, match="other weights"):
        rk.mix([first, second], [0.6, 0.4]).stream(**OPTIONS).load_state_dict(state)


@pytest.mark.parametrize(
    "change",
    [{"version": 3}, {"step": 8}, {"step": -1}, {"stretches": [[0, 62]]}, {"stretches": [[5]]}, {"batch_size": None}],
)
def test_an_edited_state_is_refused(dataset_of, change):
    stream = dataset_of(61).stream(**OPTIONS)
    with pytest.raises(rk.RecordKitError):
        stream.load_state_dict(state_after(stream, 2) | change)


def test_a_mapped_stream_keeps_order_and_counts_what_was_delivered(dataset_of, epochs):
    def slowly(batch):
        time.sleep(batch.seed % 3 / 1000)
        return ids([batch])[0]

    stream = (
        dataset_of(61)
        .stream(**OPTIONS, threads=3)
        .map(slowly)
        .map(lambda numbers: None if len(numbers) < 8 else numbers)
    )
    state = state_after(stream, 3)
    assert list(stream) == [*epochs[0][:7], None]
    stream.load_state_dict(state)
    assert list(stream) == [*epochs[0][3:7], None]


@pytest.mark.parametrize("kind", [KeyError, StopIteration])
def test_an_exception_in_map_reaches_the_loop_in_its_turn(dataset_of, kind):
    def fail(batch):
        if 24 in batch["id"].data:
            raise kind("mine")

    stream = dataset_of(61).stream(batch_size=8).map(fail)
    with pytest.raises((KeyError, RuntimeError)):
        list(stream)
    assert stream.state_dict()["step"] == 3


def test_batch_seeds_differ_by_step_rank_and_epoch(dataset_of):
    streams = [dataset_of(61).stream(batch_size=4, epochs=2, rank=rank, world_size=2) for rank in range(2)]
    seeds = [batch.seed for stream in streams for batch in stream]
    assert len(set(seeds)) == 32 and all(0 <= seed < 2**32 for seed in seeds)


def test_a_batch_owns_its_arrays(dataset_of):
    batches = list(dataset_of(400).stream(**OPTIONS, epochs=2))
    for tensor in batches[0].values():
        assert tensor.data.flags.owndata
        tensor.data[:] = -1
    assert len(flat(ids(batches[1:]))) == 792


@pytest.mark.parametrize("leaving", [None, KeyboardInterrupt])
def test_leaving_a_loop_stops_its_threads(dataset_of, leaving):
    before = set(threading.enumerate())
    try:
        for _ in dataset_of(400).stream(**OPTIONS).map(len):
            assert set(threading.enumerate()) - before
            if leaving:
                raise leaving
            break
    except KeyboardInterrupt:
        pass
    assert not set(threading.enumerate()) - before


def test_a_pool_that_is_collected_on_its_own_thread_does_not_wait_for_the_others():
    workers, started, left = ThreadPool(16), threading.Barrier(17), threading.Event()

    def work(leaves):
        started.wait()
        if leaves:
            workers.shutdown()
            left.set()
        return left.wait(5)

    tasks = [workers.submit(work, number == 0) for number in range(16)]
    started.wait()
    assert all(task.result() for task in tasks)
    workers.shutdown()


def test_strided_loops_share_out_the_steps(dataset_of, epochs):
    shares = [ids(share_of_loop(dataset_of(61).stream(**OPTIONS, epochs=2), first, 3)) for first in range(3)]
    assert shares == [flat(epochs[:2])[first::3] for first in range(3)]


def test_an_empty_dataset_has_no_batches_and_no_endless_loop(dataset_of):
    assert list(dataset_of(0).stream(**OPTIONS)) == list(dataset_of(0).stream(max_tokens=5)) == []
    with pytest.raises(rk.RecordKitError, match="endless"):
        next(iter(dataset_of(0).stream(batch_size=2, epochs=None)))


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": None},
        {"batch_size": 0},
        {"batch_size": 2.5},
        {"rank": 1},
        {"epochs": 0},
        {"window": 0},
        {"seed": None},
        {"on_damage": "ignore"},
        {"length_of": "tokens"},
        {"length_of": 5, "max_tokens": 9},
        {"length_of": [], "max_tokens": 9},
        {"too_long": "cut", "max_tokens": 9},
    ],
)
def test_a_bad_option_is_named(dataset_of, options):
    with pytest.raises(rk.RecordKitError, match=next(iter(options))):
        dataset_of(7).stream(**{"batch_size": 2} | options)


def test_batches_that_are_gathered_on_several_threads_keep_their_order(dataset_of, monkeypatch):
    expected = ids(dataset_of(400).stream(batch_size=3, shuffle=True, window=5000))
    monkeypatch.setattr("recordkit.stream.gathering._BYTES_PER_GATHER", 200)
    assert ids(dataset_of(400).stream(batch_size=3, shuffle=True, window=5000)) == expected
