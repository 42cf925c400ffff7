"""`window=None`. The properties that it shares with windows are in test_properties.py."""

import itertools
from unittest import mock

import numpy as np
import pytest

import recordkit as rk
from recordkit.views.stored import Stored
from tests.builders import flat, ids, small_chunks, too_large_to_hold

GLOBAL = {"shuffle": True, "window": None}
CLASSES, EACH, BATCH = 1000, 11, 256
# The chance that a batch lacks a class is that of drawing none of its records.
TRULY_SHUFFLED = CLASSES * (1 - np.prod([1 - EACH / (CLASSES * EACH - drawn) for drawn in range(BATCH)]))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Stored by class, five to a chunk, as photos of 100 KB are."""
    path = tmp_path_factory.mktemp("photos") / "a.rio"
    numbers = np.arange(CLASSES * EACH)
    with small_chunks(5 * 116), rk.Writer(path) as writer:
        writer.write_batch({"id": numbers, "label": numbers // EACH, "image": np.zeros((len(numbers), 100), np.uint8)})
    return rk.open(path)


@pytest.fixture(autouse=True)
def from_pages():
    with too_large_to_hold():
        yield


def assert_truly_shuffled(batches):
    classes = [len(set(batch["label"].tolist())) for batch in batches if len(batch) == BATCH]
    assert len(classes) > 15 and abs(np.mean(classes) - TRULY_SHUFFLED) < 3
    assert sorted(flat(batch["id"].tolist() for batch in batches)) == list(range(CLASSES * EACH))


@pytest.mark.parametrize("seed", range(3))
def test_sorted_classes_mix_as_in_a_true_shuffle_across_ranks_and_a_resume(photos, seed):
    def ranks(world_size):
        return [
            photos.stream(batch_size=BATCH, seed=seed, rank=rank, world_size=world_size, **GLOBAL)
            for rank in range(world_size)
        ]

    assert_truly_shuffled(flat(ranks(1)))
    assert_truly_shuffled(flat(ranks(4)))
    before, after = ranks(3), ranks(2)
    batches = flat(itertools.islice(stream, 5) for stream in before)
    for stream in after:
        stream.load_state_dict(before[0].state_dict())
    assert_truly_shuffled(batches + flat(after))


def test_sorted_classes_mix_as_in_a_true_shuffle_in_a_mix(photos):
    assert_truly_shuffled(list(rk.mix(photos.split([0.7, 0.3]), [0.7, 0.3]).stream(batch_size=BATCH, **GLOBAL)))


def test_a_rank_reads_only_its_own_records(photos):
    watched = mock.patch.object(Stored, "pick", autospec=True, side_effect=Stored.pick)
    with mock.patch.object(Stored, "load") as load, watched as pick:
        mine = flat(batch["id"].tolist() for batch in photos.stream(batch_size=8, rank=5, world_size=64, **GLOBAL))
    assert not load.called and sorted(flat(call.args[1].tolist() for call in pick.call_args_list)) == sorted(mine)


def test_short_records_are_picked_many_batches_at_a_time_after_a_small_start(photos):
    with mock.patch.object(Stored, "pick", autospec=True, side_effect=Stored.pick) as pick:
        assert sum(map(len, photos.stream(batch_size=8, threads=1, **GLOBAL))) == len(photos)
    sizes = [len(call.args[1]) for call in pick.call_args_list]
    assert len(sizes) < 10 and sizes[0] < len(photos) / 10 < len(photos) / 3 < max(sizes)


def test_what_may_take_more_memory_than_its_mean_record_says_so(tmp_path):
    rk.convert({"pixels": rk.LoDTensor.from_lengths(np.zeros(10_000, np.uint8), [1] * 99 + [9901])}, tmp_path / "a.rio")
    dataset, widened = rk.open(tmp_path / "a.rio"), rk.open(tmp_path / "a.rio", types={"pixels": "float32[*]"})
    assert 100 < dataset._view.picking_memory == widened._view.picking_memory / 4 < 120
    assert dataset.filter(np.arange(100) == 99)._view.picking_memory > 9901
    assert dataset.pack(8, strategy="concat")._view.picking_memory == np.inf


def test_a_call_makes_a_bounded_number_of_tensors(tmp_path):
    rk.convert({f"c{number}": np.arange(400) for number in range(500)}, tmp_path / "a.rio")
    with mock.patch.object(Stored, "pick", autospec=True, side_effect=Stored.pick) as pick:
        assert sum(map(len, rk.open(tmp_path / "a.rio").stream(batch_size=1, threads=1, **GLOBAL))) == 400
    assert max(len(call.args[2]) - 1 for call in pick.call_args_list) * 500 < 20_000


def test_every_order_of_a_few_records_is_about_as_likely(dataset_of):
    orders = ids(dataset_of(3).stream(batch_size=3, epochs=1200, threads=1, **GLOBAL))
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 6 and counts.min() > 150


def test_a_state_of_a_windowed_order_is_refused(dataset_of):
    state = dataset_of(400).stream(batch_size=3, shuffle=True).state_dict()
    with pytest.raises(rk.RecordKitError, match="window"):
        dataset_of(400).stream(batch_size=3, **GLOBAL).load_state_dict(state)


def test_a_large_file_without_pages_is_warned_of(tmp_path):
    with rk.Writer(tmp_path / "a.tfrecord") as writer:
        writer.write_batch({"id": np.arange(300)})
    with pytest.warns(rk.RecordKitWarning, match=r"a\.tfrecord has no pages.*recordkit convert"):
        stream = rk.open(tmp_path / "a.tfrecord").stream(batch_size=100, **GLOBAL)
    order = flat(batch["id"].data.tolist() for batch in stream)
    assert sorted(order) == list(range(300)) != order
