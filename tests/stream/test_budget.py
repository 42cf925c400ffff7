import json
import warnings

import pytest

import recordkit as rk
from tests.builders import flat, record, write_records

pytestmark = pytest.mark.filterwarnings("ignore:The stream truncates")


def test_a_record_over_the_budget_is_reported_before_the_first_batch(dataset_of):
    with pytest.raises(rk.RecordKitError, match=r"a\.rio, record 3 has 10 rows in 'tokens'.*max_tokens=9.*too_long"):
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


@pytest.fixture
def pairs(tmp_path):
    lengths = [(2, 5), (3, 1), (9, 9), (1, 4), (4, 1), (1, 8)]
    records = [{"ids": [7] * a, "labels": [8] * a, "target": [9] * b, "seconds": a + b / 10} for a, b in lengths]
    return rk.open(write_records(tmp_path / "a.rio", records))


def test_each_field_of_a_list_is_held_to_the_budget(pairs):
    assert [len(batch) for batch in pairs.stream(max_tokens=9, length_of=["ids", "target"])] == [2, 1, 2, 1]
    with pytest.raises(rk.RecordKitError, match=r"record 5 \(record 2 of the dataset\) has 8 rows in 'target'"):
        len(pairs[3:].stream(max_tokens=7, length_of=["ids", "target"]))


@pytest.mark.parametrize(
    ("length_of", "too_long", "lengths", "told"),
    [
        (["ids", "labels"], "truncate", [17, 17, 28], ["truncates 1 of 6 records", "3 of 20 tokens in 'labels'."]),
        ("ids", "truncate", [17, 20, 28], ["3 of 20 tokens in 'ids'", "length_of=['ids', 'labels']"]),
        (["ids", "target"], "skip", [10, 10, 11], ["skips 2 of 6", "10 of 20 tokens in 'ids' and 17 of 28 tokens"]),
    ],
)
def test_what_is_left_out_is_told_once(pairs, length_of, too_long, lengths, told):
    stream = pairs.stream(max_tokens=6, length_of=length_of, too_long=too_long, epochs=2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        batches = list(stream)
    assert [sum(len(batch[name].data) for batch in batches) // 2 for name in ("ids", "labels", "target")] == lengths
    assert len(caught) == 1 and all(part in str(caught[0].message) for part in told)


def test_a_number_may_be_the_length(pairs):
    def seconds(stream):
        return [batch["seconds"].tolist() for batch in stream]

    assert seconds(pairs.stream(max_tokens=9.9, length_of="seconds")) == [[2.5, 3.1], [9.9], [1.4, 4.1, 1.8]]
    streams = [pairs.stream(max_tokens=5.5, length_of="seconds", too_long="skip", by_length=True) for _ in range(2)]
    with pytest.warns(rk.RecordKitWarning, match="9.9 of 22.8 in 'seconds'"):
        first = seconds([next(iter(streams[0]))])
        streams[1].load_state_dict(json.loads(json.dumps(streams[0].state_dict())))
    assert sorted(first + seconds(streams[1])) == [[1.4, 1.8], [2.5], [3.1], [4.1]]


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        (None, {}, "record 1 has x=None"),
        (-1.0, {}, "has x=-1.0, which is no length"),
        (float("nan"), {}, "has x=nan"),
        (12.5, {}, "has x=12.5, more than max_tokens=9.* to 13"),
        (1.0, {"too_long": "truncate"}, "cannot be cut short"),
        (1.0, {"length_of": ["x", "t"], "max_tokens": 9.5}, "whole number"),
    ],
)
def test_a_number_that_is_no_length_is_explained(tmp_path, value, options, message):
    dataset = rk.open(write_records(tmp_path / "a.rio", [{"x": 1.0, "t": [1]}, {"x": value, "t": [1]}]))
    with pytest.raises(rk.RecordKitError, match=message):
        len(dataset.stream(**{"max_tokens": 9, "length_of": "x"} | options))
