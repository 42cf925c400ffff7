import pytest

import recordkit as rk
from tests.builders import flat, record, write_records


def test_a_record_over_the_budget_is_reported_before_the_first_batch(dataset_of):
    with pytest.raises(rk.RecordKitError, match=r"a\.rio: record 3 .* 10 rows in 'tokens'.*max_tokens=9.*too_long"):
        next(iter(dataset_of(61).stream(max_tokens=9)))


def test_only_the_records_of_a_slice_count(dataset_of):
    assert flat(batch["id"].tolist() for batch in dataset_of(61)[4:14].stream(max_tokens=9)) == list(range(4, 14))


def test_truncation_keeps_each_record_and_its_first_rows(dataset_of):
    batches = list(dataset_of(61).stream(max_tokens=6, too_long="truncate"))
    assert flat(batch["tokens"].tolist() for batch in batches) == [record(n)["tokens"][:6] for n in range(61)]
    assert max(len(batch["tokens"].data) for batch in batches) == 6


def test_two_levels_count_and_truncate_by_their_rows(tmp_path):
    documents = [[[1, None], [], [3, 4, 5], [6]], None, [[1, 2, 3], [], None], [[1, 2, 3], [4]]]
    dataset = rk.open(write_records(tmp_path / "a.rio", [{"text": document} for document in documents]))
    batches = [batch["text"].tolist() for batch in dataset.stream(max_tokens=3, too_long="truncate")]
    assert batches == [[[[1, None], [], [3]], None], [[[1, 2, 3], [], None]], [[[1, 2, 3]]]]


def test_the_field_must_be_named_when_there_is_a_choice(tmp_path):
    dataset = rk.open(write_records(tmp_path / "a.rio", [{"source": [1, 2], "target": [1], "text": "hello"}] * 4))
    with pytest.raises(rk.RecordKitError, match=r"\['source', 'target'\].*length_of"):
        dataset.stream(max_tokens=5)
    assert [len(dataset.stream(max_tokens=5, length_of=name)) for name in dataset.schema] == [2, 1, 4]


def test_a_field_that_came_late_has_no_rows_before(tmp_path):
    records = [{"id": n} for n in range(100)] + [{"id": n, "tokens": [1, 2]} for n in range(100)]
    with rk.Writer(tmp_path / "b.rio") as writer:
        writer.write_batch({"id": [0] * 70_000})
    write_records(tmp_path / "a.rio", records)
    assert [len(batch) for batch in rk.open(tmp_path).stream(max_tokens=100)] == [150, 70_050]
