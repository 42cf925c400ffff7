"""Over sizes, batch settings, mixes, world sizes and stopping points, no record is lost, repeated or altered."""

import collections
import itertools
import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordkit as rk
from tests.builders import flat, ids, record

pytestmark = pytest.mark.filterwarnings("ignore:The stream skips")
LONGEST = 10
sizes = st.sampled_from([1, 2, 7, 24, 61, 150])
sources = st.lists(st.tuples(sizes, st.sampled_from([1, 0.3, 5])), min_size=1, max_size=3)
orders = st.fixed_dictionaries(
    {
        "shuffle": st.booleans(),
        "seed": st.integers(0, 99),
        "window": st.sampled_from([1, 600, 1500, 1 << 20, None, None]),
    }
)
batchings = st.one_of(
    st.fixed_dictionaries({"batch_size": st.integers(1, 20)}),
    st.fixed_dictionaries({"max_tokens": st.integers(LONGEST, 60)}, optional={"batch_size": st.integers(1, 8)}),
    st.fixed_dictionaries({"max_tokens": st.integers(1, LONGEST), "too_long": st.just("skip")}),
)
worlds = st.integers(1, 5)


def data_of(dataset_of, parts):
    datasets = [dataset_of(size, 1000 * number) for number, (size, _) in enumerate(parts)]
    return datasets[0] if len(parts) == 1 else rk.mix(datasets, [weight for _, weight in parts])


def line_of(data, order, epoch=0):
    stream = data.stream(batch_size=1000, **order)
    stream.set_epoch(epoch)
    return flat(ids(stream))


def ranks_of(data, world, state=None, **options):
    streams = [data.stream(rank=rank, world_size=world, threads=1, **options) for rank in range(world)]
    for stream in streams if state else ():
        stream.load_state_dict(json.loads(json.dumps(state)))
    return streams


def fitting(numbers, batching):
    return [number for number in numbers if len(record(number)["tokens"]) <= batching.get("max_tokens", LONGEST)]


@given(sources, orders, batchings, worlds)
def test_ranks_take_equal_steps_through_the_one_line(dataset_of, parts, order, batching, world):
    data = data_of(dataset_of, parts)
    streams = ranks_of(data, world, **order, **batching)
    steps = len(streams[0])
    batches = [ids(stream) for stream in streams]
    assert [len(mine) for mine in batches] == [steps] * world
    expected = fitting(line_of(data, order), batching)
    assert flat(flat(batches)) == expected
    for batch in flat(batches):
        assert len(batch) <= batching.get("batch_size", 1000)
        assert sum(len(record(number)["tokens"]) for number in batch) <= batching.get("max_tokens", 1000)
        assert batch or len(expected) < steps * world


@given(sources, orders)
def test_no_source_repeats_a_record_before_giving_all_its_others(dataset_of, parts, order):
    line = flat(ids(data_of(dataset_of, parts).stream(batch_size=9, epochs=3, **order)))
    assert len(line) == 3 * sum(size for size, _ in parts)
    for number, (size, weight) in enumerate(parts):
        mine = [item for item in line if item // 1000 == number]
        assert all(len(set(mine[at : at + size])) == len(mine[at : at + size]) for at in range(0, len(mine), size))
        given_so_far = itertools.accumulate(item // 1000 == number for item in line)
        share = weight / sum(weight for _, weight in parts)
        assert all(abs(count - share * (at + 1)) <= 1 for at, count in enumerate(given_so_far))


@settings(max_examples=25)
@given(sources, orders, batchings, worlds, st.booleans(), st.data())
def test_a_resumed_tail_equals_the_unbroken_run(dataset_of, parts, order, batching, world, drop_last, draw):
    data, options = data_of(dataset_of, parts), {**order, **batching, "drop_last": drop_last, "epochs": 3}
    runs = [[(ids([b]), b.seed, stream.state_dict()) for b in stream] for stream in ranks_of(data, world, **options)]
    assert all([step[2] for step in run] == [step[2] for step in runs[0]] for run in runs)
    for stop in draw.draw(st.lists(st.integers(1, len(runs[0]) - 1), max_size=2)) if len(runs[0]) > 1 else ():
        for run, stream in zip(runs, ranks_of(data, world, runs[0][stop - 1][2], **options), strict=True):
            assert [(ids([batch]), batch.seed, stream.state_dict()) for batch in stream] == run[stop:]


@given(
    sources, orders, st.lists(st.tuples(worlds, batchings, st.floats(0, 0.99), st.booleans()), min_size=3, max_size=4)
)
def test_nothing_is_lost_or_repeated_through_changes_of_world_and_batch(dataset_of, parts, order, stages):
    data, state, seen = data_of(dataset_of, parts), None, []
    for number, (world, batching, fraction, drop_last) in enumerate(stages):
        is_last = number == len(stages) - 1
        batching = {**batching, "max_tokens": LONGEST} if "too_long" in batching else batching
        streams = ranks_of(data, world, state, **order, **batching, drop_last=drop_last and not is_last)
        left = len(streams[0]) - streams[0].state_dict()["step"]
        for stream in streams:
            seen += flat(ids(stream if is_last else itertools.islice(stream, int(left * fraction))))
        state = streams[-1].state_dict()
    assert collections.Counter(seen) == collections.Counter(line_of(data, order))
    assert flat(flat(ids(stream) for stream in streams)) == line_of(data, order, epoch=1)


@given(sources, orders, batchings, worlds, st.booleans())
def test_the_batches_are_the_same_whether_records_are_picked_or_loaded(
    dataset_of, parts, order, batching, world, splits
):
    data = data_of(lambda *key: dataset_of(*key).split([0.8, 0.2])[0] if splits else dataset_of(*key), parts)
    runs = []
    for holds in (True, False):
        with mock.patch("recordkit.stream.order.is_worth_loading", return_value=holds):
            runs.append([ids(stream) for stream in ranks_of(data, world, **order, **batching, epochs=2)])
    assert runs[0] == runs[1]


@given(sizes, orders, st.integers(1, 20), worlds)
def test_drop_last_gives_only_full_batches_and_drops_only_the_remainder(dataset_of, size, order, batch_size, world):
    streams = ranks_of(dataset_of(size), world, **order, batch_size=batch_size, drop_last=True)
    batches = flat(map(ids, streams))
    assert [len(batch) for batch in batches] == [batch_size] * (size // (batch_size * world) * world)
    assert len(set(flat(batches))) == len(flat(batches))


@given(sizes, orders, st.integers(LONGEST, 60))
def test_a_budget_takes_as_many_records_as_fit(dataset_of, size, order, budget):
    lengths = [batch["tokens"].lengths for batch in dataset_of(size).stream(max_tokens=budget, **order)]
    assert all(this.sum() <= budget < this.sum() + after[0] for this, after in itertools.pairwise(lengths))
