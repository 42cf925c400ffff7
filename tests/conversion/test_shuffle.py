import numpy as np
import pytest

import recordkit as rk
from recordkit.conversion import shuffle
from tests.conversion.helpers import records_in, reviews, write_lines


def order(tmp_path, count, step, seed=0):
    batches = (rk.Batch({"id": np.arange(start, min(start + step, count))}) for start in range(0, count, step))
    return [number for batch in shuffle.shuffled(batches, seed, str(tmp_path)) for number in batch["id"].tolist()]


@pytest.mark.parametrize(("count", "memory"), [(70_000, 400_000), (1500, 1500)])
def test_the_order_depends_on_neither_memory_nor_batches(monkeypatch, tmp_path, count, memory):
    in_memory, held = order(tmp_path, count, count), []
    sort = shuffle._SortBuffer._sort
    monkeypatch.setattr(shuffle._SortBuffer, "_sort", lambda run: held.append(run.size) or sort(run))
    monkeypatch.setattr(shuffle, "MEMORY_BYTES", memory)
    assert order(tmp_path, count, count // 70) == in_memory
    assert sorted(in_memory) == list(range(count)) and max(held) < 3 * memory
    assert not list(tmp_path.iterdir())


def test_sorted_input_is_mixed_throughout_and_differently_by_each_seed(tmp_path):
    first, second = order(tmp_path, 10_000, 500), order(tmp_path, 10_000, 500, seed=1)
    assert np.abs(np.reshape(first, (10, -1)).mean(axis=1) - 5000).max() < 400
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.05


def test_the_schema_may_grow_after_records_went_to_disk(monkeypatch, tmp_path):
    monkeypatch.setattr(shuffle, "MEMORY_BYTES", 3000)
    parts = [reviews(50), reviews(50, 50), [{"id": 100.5, "tokens": [1], "text": None, "late": ["x"]}]]
    inputs = [write_lines(tmp_path / f"{number}.jsonl", part) for number, part in enumerate(parts)]
    rk.convert(inputs, tmp_path / "a.rio", shuffle=3)
    found, expected = records_in(tmp_path / "a.rio"), [{"late": None} | record for part in parts for record in part]
    assert found != expected and sorted(found, key=lambda record: record["id"]) == expected


@pytest.mark.parametrize("is_last", [True, False])
def test_the_nulls_of_a_late_large_field_are_made_a_batch_at_a_time(monkeypatch, tmp_path, is_last):
    count, sizes, gather = 3000, [], shuffle._SortBuffer._gather
    expected = order(tmp_path, count + 2, count)
    monkeypatch.setattr(shuffle, "MEMORY_BYTES", 1 << 20)
    monkeypatch.setattr(shuffle, "BATCH_BYTES", 64 << 10)

    def noted(*arguments):
        batch = gather(*arguments)
        sizes.append(batch["e"].data.nbytes)
        return batch

    monkeypatch.setattr(shuffle._SortBuffer, "_gather", noted)
    late = rk.Batch({"id": [count, count + 1], "e": np.ones((2, 1024), np.float32)})
    parts = [rk.Batch({"id": np.arange(count)}), *([late] if is_last else [late[:1], late[1:]])]
    batches = list(shuffle.shuffled(parts, 0, str(tmp_path)))
    assert [number for batch in batches for number in batch["id"].tolist()] == expected
    assert np.concatenate([batch["e"].valid() for batch in batches]).tolist() == [n >= count for n in expected]
    assert max(sizes) <= 64 << 10
