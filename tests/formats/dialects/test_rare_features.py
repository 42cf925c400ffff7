"""A TFRecord with many features that few of its records have."""

import tracemalloc

import pytest

import recordkit as rk

COUNT, FEATURES = 6000, 300


def record(n):
    values = [[n], [n / 2, 1.0], [b"x" * (n % 5)], [[n], []]][n % FEATURES % 4]
    return {"id": [n], f"f{n % FEATURES}": values}


def present(record):
    return {name: value for name, value in record.items() if value is not None}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("rare") / "a.tfrecord"
    rk.convert(map(record, range(COUNT)), path)
    return path


def test_they_take_no_memory_until_they_are_gathered(path):
    dataset = rk.open(path)
    tracemalloc.start()
    batch = dataset.take([5, 4004, 7, 302])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(map(present, batch.tolist())) == [record(n) for n in (5, 4004, 7, 302)]
    assert peak < 9 * COUNT * FEATURES / 4


def test_they_stream_beside_declared_types_and_budgets(path):
    dataset = rk.open(path, columns=["f4", "id", "f8", "f2"], types={"f8": "float64[*]"})
    found = [each for batch in dataset.stream(max_tokens=3, length_of="f4", shuffle=True) for each in batch.tolist()]
    expected = [{name: record(n).get(name) for name in dataset.schema} for n in range(COUNT)]
    assert sorted(found, key=lambda each: each["id"]) == expected
