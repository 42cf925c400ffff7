import json
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import recordkit as rk
from recordkit.stream.order import EpochOrder, Ordering
from recordkit.views.stored import Stored
from tests.builders import flat, ids, numbered

GOLDEN = Path(__file__).parents[1] / "golden"
GOLDEN_STREAMS = flat(json.loads((GOLDEN / name).read_text()) for name in ("streams-v1.json", "global-streams-v2.json"))


def order_of(dataset, epoch=0, **options):
    stream = dataset.stream(**{"batch_size": 16, "shuffle": True, "window": 2000, **options})
    stream.set_epoch(epoch)
    return flat(batch["id"].tolist() for batch in stream)


def test_without_shuffle_it_is_the_stored_order(dataset_of):
    assert order_of(dataset_of(400), shuffle=False) == list(range(400))


def test_it_does_not_depend_on_threads_batch_size_columns_types_or_codec(tmp_path):
    expected = order_of(numbered(tmp_path / "a.rio", 400))
    assert sorted(expected) == list(range(400)) != expected
    assert order_of(rk.open(tmp_path / "a.rio"), threads=5, batch_size=399) == expected
    assert order_of(rk.open(tmp_path / "a.rio", columns=["id"], types={"id": "int16"})) == expected
    assert order_of(numbered(tmp_path / "b.rio", 400, codec="zstd")) == expected


def test_seeds_and_epochs_are_unrelated(dataset_of):
    orders = [order_of(dataset_of(400), epoch, seed=seed) for seed in range(3) for epoch in range(3)]
    assert np.abs(np.corrcoef(orders) - np.eye(9)).max() < 0.2


def test_every_window_samples_the_whole_of_sorted_data(dataset_of):
    eighths = np.array(order_of(dataset_of(4000), window=16_000)).reshape(8, -1) // 400
    assert all(set(part) == set(range(10)) for part in eighths)


def test_a_window_that_outlasts_many_short_epochs_is_loaded_and_not_picked_from(dataset_of):
    mixed = rk.mix([dataset_of(4000), dataset_of(400)], epoch_size=4)
    with mock.patch.object(Stored, "pick", side_effect=AssertionError):
        assert len(flat(ids(mixed.stream(batch_size=2, shuffle=True, window=16_000, epochs=50)))) == 200


def test_a_mix_is_exact_far_along_its_order(dataset_of):
    weights = (2**37 + 1, 3**22, 5**15)
    mixed = EpochOrder([dataset_of(7)._view] * 3, Ordering(False, 0, 1, weights, 21))
    start = 10**18
    counts = np.array([np.subtract(mixed.counts_before(start + n), mixed.counts_before(start)) for n in range(201)])
    parts = [np.full(count, number) for number, count in enumerate(counts[-1])]
    assert mixed.interleave(start, parts).tolist() == np.diff(counts, axis=0).argmax(axis=1).tolist()


@pytest.mark.parametrize("case", GOLDEN_STREAMS, ids=lambda case: case["name"])
def test_golden_orders_and_states_hold(case):
    data = rk.open(GOLDEN / "numbered-v1.rio")
    if "split" in case:
        data = rk.mix(data.split(case["split"], seed=3), case["weights"])
    assert ids(data.stream(**case["options"])) == case["batches"]
    resumed = data.stream(**case["options"])
    resumed.load_state_dict(case["state"])
    assert ids(resumed) == case["batches"][case["delivered"] :]
