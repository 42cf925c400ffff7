"""An error about a record of a batch names its file and its number there, however the batch was made."""

import pickle
import re

import numpy as np
import pytest

import recordkit as rk
from recordkit.tensor.lod import bad_value
from tests.builders import chunks_of, flip


def written(path, count):
    """Each record's blob starts with its own address."""
    blobs = [f"{path}, record {n}:".encode().ljust(9000 + n, b".") for n in range(count)]
    rk.convert({"blob": blobs, "tokens": [[0] * (n % 7 + 1) for n in range(count)]}, path, codec="none")
    return path


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return [written(tmp_path_factory.mktemp("origins") / name, 300) for name in ("a.rio", "b.rio")]


def check(batches):
    count = 0
    for batch in batches:
        for field in batch["blob"], batch[::-2]["blob"], batch.take(range(len(batch))[1:])["blob"][1:]:
            for row, blob in enumerate(field.tolist()):
                place = re.sub(r" \(record \d+ of the dataset\)", "", bad_value(field, row, "").place)
                assert blob.startswith(f"{place}:".encode())
                count += 1
    assert count > 20


VIEWS = {
    "files": rk.open,
    "split": lambda files: rk.open(files).split([0.3, 0.7])[0][::2],
    "sparse filter": lambda files: rk.open(files).filter(np.arange(600) % 29 == 0),
    "join": lambda files: rk.open(files[0], columns="tokens").join(rk.open(files[1], columns="blob")),
    "mix": lambda files: rk.mix([rk.open(files[0])[::31], rk.open(files[1])], weights=[1, 9], epoch_size=300),
}
OPTIONS = [
    {"batch_size": 37},
    {"batch_size": 37, "shuffle": True, "window": 1 << 20, "rank": 1, "world_size": 2},
    {"batch_size": 37, "shuffle": True, "window": None},
    {"max_tokens": 6, "length_of": "tokens", "too_long": "skip", "shuffle": True},
    {"max_tokens": 6, "length_of": "tokens", "too_long": "truncate", "by_length": True},
]


@pytest.mark.filterwarnings("ignore:The stream")
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("options", OPTIONS)
def test_streams_know_their_records(files, view, options):
    check(VIEWS[view](files).stream(**options))


def test_take_knows_its_records_and_their_numbers_in_the_dataset(files):
    check([batch := rk.open(files).take(range(599, 0, -7))])
    assert bad_value(batch["blob"], 0, "").place == f"{files[1]}, record 299 (record 599 of the dataset)"


def test_skipped_damage_does_not_shift_them(tmp_path):
    flip(path := written(tmp_path / "a.rio", 200), chunks_of(path)[1]["offset"] + 100_000)
    stream = rk.open(path).stream(batch_size=16, shuffle=True, on_damage="skip")
    with pytest.warns(rk.RecordKitWarning):
        check(stream)
    assert stream.skipped_records


@pytest.mark.parametrize("packs", [False, True])
def test_an_exception_from_map_keeps_its_type_and_message_and_lists_the_batch(files, packs):
    def fail(batch):
        raise KeyError(list(map(int, re.findall(rb"record (\d+):", batch["blob"].data.tobytes()))))

    dataset = rk.open(files[0]).pack(16, "tokens") if packs else rk.open(files[0])
    with pytest.raises(KeyError) as caught:
        next(iter(dataset.stream(batch_size=5, shuffle=True).map(fail)))
    numbers = ", ".join(map(str, caught.value.args[0]))
    assert caught.value.__notes__ == [f"This arose in stream.map(), on the batch of {files[0]}, records {numbers}."]


def test_the_seed_survives_slices_and_take_and_a_pickle_leaves_the_files_behind(files):
    batch = next(iter(rk.open(files).stream(batch_size=4, shuffle=True)))
    assert batch[1:].seed == batch[::2].take([0]).seed == batch.seed is not None
    assert b"views" not in (pickled := pickle.dumps(batch)) and pickle.loads(pickled).tolist() == batch.tolist()
    assert bad_value(pickle.loads(pickled)["blob"], 1, "").place == "record 1 of a batch"


def test_a_filters_function_gets_batches_that_know_their_records(files):
    assert not rk.open(files).filter(lambda batch: check([batch]) or np.zeros(len(batch), bool))
