import collections
import itertools
import json
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordkit as rk
from tests.builders import flat, ids, record, small_chunks
from tests.stream.test_properties import batchings, data_of, fitting, line_of, orders, ranks_of, sources, worlds

pytestmark = pytest.mark.filterwarnings("ignore:The stream skips")
GOLDEN = Path(__file__).parents[1] / "golden"
small_pools = st.sampled_from([3, 16]).map(lambda bits: mock.patch("recordkit.stream.by_length._POOL_BITS", bits))
long_records = st.sampled_from([0, 1 << 20]).map(
    lambda size: mock.patch("recordkit.stream.by_length._LONG_RECORD_BYTES", size)
)


def padding_share(batches):
    lengths = [batch["tokens"].lengths for batch in batches]
    return 1 - sum(each.sum() for each in lengths) / sum(len(each) * each.max() for each in lengths)


@given(
    sources,
    orders,
    batchings,
    st.lists(st.tuples(worlds, st.floats(0, 0.99)), min_size=1, max_size=3),
    small_pools,
    long_records,
)
def test_each_record_comes_once_through_changes_of_world(dataset_of, parts, order, batching, stages, pools, long):
    data, state, seen = data_of(dataset_of, parts), None, []
    with pools, long:
        for number, (world, fraction) in enumerate(stages, 1):
            streams = ranks_of(data, world, state, **order, **batching, by_length=True)
            left = len(streams[0]) - streams[0].state_dict()["step"]
            batches = [
                ids(each if number == len(stages) else itertools.islice(each, int(left * fraction))) for each in streams
            ]
            assert len({len(mine) for mine in batches}) == 1
            seen += flat(batches)
            state = streams[-1].state_dict()
    assert collections.Counter(flat(seen)) == collections.Counter(fitting(line_of(data, order), batching))
    for batch in filter(None, seen):
        assert len(batch) <= batching.get("batch_size", 1000)
        assert len(batch) * max(len(record(number)["tokens"]) for number in batch) <= batching.get("max_tokens", 1000)


@given(sources, orders, batchings, small_pools, long_records, st.data())
def test_a_resumed_tail_equals_the_unbroken_run(dataset_of, parts, order, batching, pools, long, draw):
    data, options = data_of(dataset_of, parts), {**order, **batching, "epochs": 2, "by_length": True}
    with pools, long:
        stream = ranks_of(data, 2, **options)[1]
        run = [(ids([batch]), batch.seed, stream.state_dict()) for batch in stream]
        if len(run) > 1:
            stop = draw.draw(st.integers(1, len(run) - 1))
            stream = ranks_of(data, 2, run[stop - 1][2], **options)[1]
            assert [(ids([batch]), batch.seed, stream.state_dict()) for batch in stream] == run[stop:]


@pytest.mark.parametrize("batching", [{"max_tokens": 16_384}, {"batch_size": 32}])
def test_little_is_padding_and_the_batches_are_shuffled(tmp_path, batching):
    lengths = np.minimum(np.random.default_rng(0).lognormal(4, 1.1, 40_000), 4000).astype(int) + 1
    with rk.Writer(tmp_path / "a.rio") as writer:
        writer.write_batch(
            {"id": np.arange(40_000), "tokens": rk.LoDTensor.from_lengths(np.zeros(lengths.sum(), np.int32), lengths)}
        )
    stream = rk.open(tmp_path / "a.rio").stream(shuffle=True, by_length=True, **batching)
    first, second = list(stream), list(stream)
    assert padding_share(first) < 0.05
    assert abs(np.corrcoef(np.arange(len(first)), [batch["tokens"].lengths.max() for batch in first])[0, 1]) < 0.2
    members = [{frozenset(batch["id"].tolist()) for batch in epoch} for epoch in (first, second)]
    assert len(members[0] & members[1]) < len(first) / 4


def test_long_records_are_sorted_across_windows(tmp_path):
    lengths = np.random.default_rng(0).integers(10_000, 100_000, 300)
    with small_chunks(100_000), rk.Writer(tmp_path / "a.rio") as writer:
        writer.write_batch({"tokens": rk.LoDTensor.from_lengths(np.zeros(lengths.sum(), np.int8), lengths)})
    assert (
        padding_share(rk.open(tmp_path / "a.rio").stream(batch_size=8, shuffle=True, by_length=True, window=500_000))
        < 0.05
    )


def test_without_shuffle_every_epoch_is_the_same(dataset_of):
    stream = dataset_of(150).stream(batch_size=8, by_length=True)
    assert ids(stream) == ids(stream) != ids(dataset_of(150).stream(batch_size=8))


def test_drop_last_leaves_full_batches_and_does_not_always_drop_the_longest(dataset_of):
    batches = ids(dataset_of(150).stream(batch_size=40, by_length=True, shuffle=True, drop_last=True))
    assert list(map(len, batches)) == [40] * 3 and any(len(record(number)["tokens"]) == 10 for number in flat(batches))


@pytest.mark.parametrize("other", [{"batch_size": 5, "by_length": True}, {"batch_size": 4}])
def test_other_batching_is_refused_in_mid_epoch(dataset_of, other):
    streams = [dataset_of(61).stream(batch_size=4, by_length=True), dataset_of(61).stream(**other)]
    for saving, loading in itertools.permutations(streams):
        loading.load_state_dict(saving.state_dict())
        next(iter(saving))
        with pytest.raises(rk.RecordKitError, match="only the world size"):
            loading.load_state_dict(saving.state_dict())


@pytest.mark.parametrize(
    "case", json.loads((GOLDEN / "by-length-streams-v1.json").read_text()), ids=lambda case: case["name"]
)
def test_golden_orders_and_states_hold(case):
    stream = rk.open(GOLDEN / "numbered-v1.rio").stream(**case["options"])
    assert ids(stream) == case["batches"]
    stream.load_state_dict(case["state"])
    assert ids(stream) == case["batches"][2:]
