"""Filters, and splits by a field."""

import collections
import datetime
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordkit as rk
from recordkit.kernels import twin_of
from recordkit.kernels.hashing import derive_blob_keys
from recordkit.tensor.hashing import value_hashes
from tests.builders import flat
from tests.views.model import listed

EVEN = [number % 2 == 0 for number in range(9)]


def column(dataset, name):
    return dataset.take(range(len(dataset)))[name].tolist()


def of_keys(path, keys):
    with rk.Writer(path) as writer:
        writer.write_batch({"id": np.arange(len(keys)), "key": keys})
    return rk.open(path)


@pytest.mark.parametrize("kind", [list, np.array, pd.Series, pa.array, rk.LoDTensor, lambda x: pd.array(x, "boolean")])
def test_a_mask_may_come_from_any_library(corpus_of, kind):
    assert column(corpus_of(9).filter(kind(EVEN)), "id") == [0, 2, 4, 6, 8]


def test_a_function_runs_once_on_its_columns_and_is_not_kept(corpus_of):
    seen = []
    kept = corpus_of(120).filter(lambda batch: seen.append(batch) or batch["tokens"].lengths > 9, columns=["tokens"])
    assert listed(kept) == [record for record in listed(corpus_of(120)) if len(record["tokens"]) > 9]
    assert sum(map(len, seen)) == 120 and list(seen[0]) == ["tokens"]


@pytest.mark.parametrize(
    ("keep", "message"),
    [
        (EVEN[1:], r"each of the 9 records, but has the shape \(8,\)"),
        ([0, 1] * 4 + [0], "is int64"),
        ([None, *EVEN[1:]], "nulls"),
        (rk.LoDTensor.from_list([None, *EVEN[1:]]), "nulls"),
        (np.ma.array(EVEN, mask=EVEN), "nulls"),
        (lambda batch: True, r"keep\(batch\) must have a bool for each"),
        (lambda batch: batch["tokens"].data > 0, r"keep\(batch\) must have a bool for each"),
    ],
)
def test_a_wrong_mask_is_explained(corpus_of, keep, message):
    with pytest.raises(rk.RecordKitError, match=message):
        corpus_of(9).filter(keep)


def test_a_series_that_was_reordered_is_warned_of(corpus_of, recwarn):
    series = pd.Series(range(9)).sort_values(ascending=False) < 2
    assert column(corpus_of(9).filter(series.sort_index()), "id") == [0, 1] and not recwarn
    with pytest.warns(rk.RecordKitWarning, match="index is out of order.*sort_index") as caught:
        assert column(corpus_of(9).filter(series), "id") == [7, 8]
    assert caught[0].filename == __file__


def test_a_field_compares_with_numbers_and_warns_of_its_nulls():
    field = rk.LoDTensor([1.0, 2.0, 3.0])
    found = [field < 2, field <= 2, field > 2, field >= 2, field > rk.Tensor([0, 2, 2])]
    assert np.array(found).tolist() == [[1, 0, 0], [1, 1, 0], [0, 0, 1], [0, 1, 1], [1, 0, 1]]
    with pytest.warns(rk.RecordKitWarning, match="'score' has nulls"):
        assert (rk.Batch({"score": [0.9, None]})["score"] < 0.5).tolist() == [False, True]
    with pytest.raises(rk.RecordKitError, match="ragged"):
        assert rk.LoDTensor.from_list([[1], []]) > 0


def test_a_field_equals_a_number_or_a_text_record_by_record(tmp_path):
    rk.convert({"id": [0, 1, 2, 3], "label": [1, 0, 1, 1], "source": ["a", "a", "b", None]}, tmp_path / "a.rio")
    dataset, batch = rk.open(tmp_path / "a.rio"), rk.Batch({"id": [0], "tags": [["a"]]})
    assert column(dataset.filter(lambda b: (b["id"] > 0) & (b["label"] == 1)), "id") == [2, 3]
    assert column(dataset.filter(lambda b: (b["label"] != 0) & (b["source"] != "b")), "id") == [0, 3]
    assert column(dataset.filter(lambda b: b["source"] == "a"), "id") == [0, 1]
    assert batch["id"] in [None, "auto", batch["tags"], batch["id"]] and batch["id"] not in {batch["id"].copy()}
    with pytest.raises(rk.RecordKitError, match="a list for each record"):
        assert batch["tags"] == "a"


def test_a_view_is_not_a_path(corpus_of):
    with pytest.raises(rk.RecordKitError, match="takes paths, not a dataset"):
        rk.open(corpus_of(9)[:4], columns="id")


@given(
    st.lists(st.integers(1, 40), min_size=1, max_size=30),
    st.sampled_from([[0.5, 0.5], [0.8, 0.1, 0.1]]),
    st.integers(0, 9),
)
def test_strata_keep_their_shares(tmp_path_factory, counts, fractions, seed):
    dataset = of_keys(
        tmp_path_factory.mktemp("strata") / "a.rio", [f"c{n}" for n, c in enumerate(counts) for _ in range(c)]
    )
    parts = dataset.split(fractions, seed, stratify="key")
    assert list(map(len, parts)) == list(map(len, dataset.split(fractions)))
    numbers = [column(part, "id") for part in parts]
    assert sorted(flat(numbers)) == list(range(len(dataset))) and numbers == list(map(sorted, numbers))
    for part in parts:
        found = collections.Counter(column(part, "key"))
        assert all(abs(found[f"c{n}"] - count * len(part) / len(dataset)) < 1.5 for n, count in enumerate(counts))


def test_a_stratums_records_are_drawn_at_random(tmp_path):
    dataset = of_keys(tmp_path / "a.rio", np.arange(20) // 10)
    drawn = collections.Counter(flat(column(dataset.split([0.8, 0.2], seed, "key")[1], "id") for seed in range(200)))
    assert len(drawn) == 20 and max(drawn.values()) < 65


def test_rare_values_are_held_out_as_often_as_others(tmp_path):
    dataset = of_keys(tmp_path / "a.rio", [*range(500), *range(500, 750), *range(500, 750)])
    assert 80 < sum(key < 500 for key in column(dataset.split([0.8, 0.2], stratify="key")[1], "key")) < 120


def test_a_groups_part_follows_from_its_value_alone(tmp_path):
    few = of_keys(tmp_path / "a.rio", np.arange(600, dtype=np.int16) % 200)
    more = of_keys(tmp_path / "b.rio", [None, None, 0.5, *map(float, range(999, -1, -1))])
    before, after = (
        [set(column(part, "key")) for part in each.split([0.8, 0.2], 5, group="key")] for each in (few, more)
    )
    assert before[0] < after[0] and before[1] < after[1] and not after[0] & after[1]
    assert 160 < len(after[1]) < 240 and len(after[0] | after[1]) == 1002


def test_splits_by_a_field_never_change(tmp_path):
    words, numbers = (
        of_keys(tmp_path / "a.rio", [f"speaker {n % 20}" for n in range(40)]),
        of_keys(tmp_path / "b.rio", [*range(20)]),
    )
    assert column(words.split([0.7, 0.3], 1, group="key")[1], "id") == [
        0,
        2,
        4,
        7,
        9,
        10,
        11,
        18,
        19,
        20,
        22,
        24,
        27,
        29,
        30,
        31,
        38,
        39,
    ]
    assert column(numbers.split([0.7, 0.3], 1, group="key")[1], "id") == [0, 1, 2, 7, 10, 13, 15]
    assert column(words.split([0.9, 0.1], 1, stratify="key")[1], "id") == [19, 23, 34, 36]


def test_equal_values_hash_alike_and_others_do_not():
    day = datetime.datetime(2900, 1, 1)
    assert (
        len({value_hashes(rk.LoDTensor(np.array([day], f"M8[{unit}]"))).item() for unit in ("Y", "D", "s", "us")}) == 1
    )
    assert len(set(value_hashes(rk.LoDTensor([0.0, -0.0, np.nan, -np.nan, np.inf, 0.5, 1e300])).tolist())) == 5
    assert len(set(value_hashes(rk.LoDTensor.from_list([None, "", "\0", "a", "a\0", "a" * 8, "a" * 9])).tolist())) == 7
    alike = np.uint64([2**64 - 1]), np.int64([-1]), np.array([-1], "M8[ns]"), np.array([-1], "m8[ns]")
    assert len({value_hashes(rk.LoDTensor(each)).item() for each in alike}) == 4
    assert len(set(value_hashes(rk.LoDTensor.from_list([None, 0, 2**62, 2**62 + 1])).tolist())) == 4


@given(st.lists(st.binary(max_size=30), min_size=1))
def test_blob_keys_agree_with_their_twin(blobs):
    tensor = rk.LoDTensor.from_list(blobs)
    assert (
        derive_blob_keys(tensor.data, tensor.offsets).tolist()
        == twin_of(derive_blob_keys)(tensor.data, tensor.offsets).tolist()
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "label", "fractions": [0.999, 0.001]}, "Part 1 of the split is empty.* 3 values of 'label'"),
        ({"group": "label", "stratify": "id"}, "leave out"),
        ({"stratify": "tokens"}, "one number, text or time"),
        ({"group": ["id"]}, "names one field"),
    ],
)
def test_a_split_that_cannot_be_made_is_explained(corpus_of, options, message):
    with pytest.raises(rk.RecordKitError, match=message):
        corpus_of(9).split(**{"fractions": [0.5, 0.5]} | options)


def test_an_append_is_told_of_wherever_it_matters(tmp_path):
    def split(dataset, **options):
        return [column(part, "id") for part in dataset.split([0.5, 0.5], **options)]

    rk.convert([{"id": number} for number in range(50)], folder := tmp_path / "folder", append=True)
    old = rk.open(folder)
    plain, grouped, state = split(old), split(old, group="id"), old[5:].stream(batch_size=4).state_dict()
    rk.convert([{"id": number} for number in range(50, 80)], folder, append=True)
    assert [[number for number in part if number < 50] for part in split(rk.open(folder), group="id")] == grouped
    for options in ({}, {"stratify": "id"}):
        with pytest.warns(rk.RecordKitWarning, match="appended to") as caught:
            split(rk.open(folder)[:], **options)
    with pytest.raises(rk.RecordKitError, match="before an append") as refusal:
        rk.open(folder)[5:].stream(batch_size=4).load_state_dict(state)
    for message in (caught[0].message, refusal.value):
        earlier = eval(re.search(r"rk\.open\(.*?\)", str(message))[0])
        earlier[5:].stream(batch_size=4).load_state_dict(state)
        assert split(earlier) == plain
