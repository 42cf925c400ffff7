import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import recordkit as rk
from recordkit.dataset.answers import answers, tally
from recordkit.dataset.frequencies import Frequencies
from recordkit.dataset.histogram import BINS, Histogram, Lengths
from recordkit.dataset.overview import overview
from recordkit.dataset.statistics import statistics
from recordkit.tensor.types import FieldType

FINITE = {"allow_nan": False, "allow_infinity": False}


@given(
    st.sampled_from(["int8", "uint8", "int64", "uint64", "float64"]).flatmap(
        lambda dtype: st.lists(arrays.arrays(dtype, st.integers(1, 9), elements=FINITE), min_size=1, max_size=4)
    )
)
def test_a_histogram_is_exact_however_the_values_come(parts):
    histogram = Histogram()
    for part in parts:
        histogram.add(part)
    edges, counts = histogram.to_json().values()
    values = np.concatenate(parts).tolist()
    below = [0, *(sum(value < edge for value in values) for edge in edges[1:-1]), len(values)]
    assert counts == np.diff(below).tolist()
    assert len(counts) <= BINS and edges[0] <= min(values) and max(values) <= edges[-1]


@given(st.lists(st.integers(0, 20), min_size=1, max_size=8), st.integers(1, 9))
def test_lengths_agree_with_counting_every_batch(values, batch_size):
    lengths = Lengths()
    for part in np.array_split(np.array(values), 2):
        lengths.add(part)
    batches = list(itertools.combinations(values, min(batch_size, len(values))))
    padded = sum(max(batch) * len(batch) for batch in batches)
    assert lengths.padding_share(batch_size) == pytest.approx(padded and 1 - sum(map(sum, batches)) / padded, abs=1e-6)
    assert lengths.percentile(50) == sorted(values)[(len(values) - 1) // 2]


def statistics_of(path):
    return statistics(rk.open(path)._view, {}, 256, lambda done, total: None)


def test_nulls_are_counted_and_are_not_values(tmp_path):
    day = np.datetime64("2024-01-02")
    records = [
        {"n": 5, "ids": [7, None, 9], "text": "é", "ok": True, "x": float("nan"), "day": day, "no": None},
        {"n": None, "ids": None, "text": None, "ok": False, "x": 0.5, "day": day + 400, "no": None},
        {"n": 2**63 - 1, "ids": [8], "text": "abcd", "ok": True, "x": 1.5, "day": None, "no": None},
    ]
    rk.convert(records, tmp_path / "a.rio")
    fields = statistics_of(tmp_path / "a.rio")
    ranges = {
        name: (field["values"]["min"], field["values"]["max"]) for name, field in fields.items() if field["values"]
    }
    assert ranges == {
        "n": (5, 2**63 - 1),
        "ids": (7, 9),
        "ok": (0, 1),
        "x": (0.5, 1.5),
        "day": (str(day), str(day + 400)),
    }
    assert [field["nulls"] for field in fields.values()] == [1, 1, 1, 0, 0, 1, 3]
    assert (fields["ids"]["null_items"], fields["x"]["not_finite"], fields["x"]["values"]["mean"]) == (1, 1, 1.0)
    assert fields["text"]["lengths"].items() >= {"unit": "bytes", "min": 2, "max": 4, "padding_share": 0.25}.items()


def test_many_chunks_add_up(tmp_path):
    random = np.random.default_rng(0)
    lengths = random.poisson(50, 30_000)
    tokens = rk.LoDTensor.from_lengths(np.sort(random.integers(-500, 50_000, lengths.sum())), lengths)
    with rk.Writer(tmp_path / "a.rio") as writer:
        writer.write_batch({"tokens": tokens})
    field, facts = statistics_of(tmp_path / "a.rio")["tokens"], overview(rk.open(tmp_path / "a.rio")._view)
    edges, counts = field["values"]["histogram"].values()
    assert counts == np.histogram(tokens.data, edges)[0].tolist()
    assert field["values"]["mean"] == pytest.approx(tokens.data.mean())
    assert field["lengths"]["p99"] == np.percentile(lengths, 99, method="inverted_cdf")
    assert facts["chunks"] > 16 and 0.9 * facts["bytes"] < field["bytes"] < facts["bytes"]


def counted_in_parts(values, type, capacity, step):
    frequencies = Frequencies(FieldType(type), capacity)
    for start in range(0, len(values), step):
        frequencies.add(rk.LoDTensor.from_list(values[start : start + step], type))
    return frequencies.to_json()


@given(st.lists(st.none() | st.integers(-9, 9), max_size=60), st.sampled_from([int, float, str]), st.integers(1, 9))
def test_distinct_and_commonest_values_are_exact_below_the_capacity(numbers, kind, step):
    values = [None if each is None else kind(each) for each in numbers]
    found, true = counted_in_parts(values, kind, 19, step), Counter(each for each in values if each is not None)
    assert (found["distinct"], found["is_estimate"]) == (len(true), False)
    assert [each["count"] for each in found["commonest"]] == [count for _, count in true.most_common(10)]
    assert all(true[each["value"]] == each["count"] for each in found["commonest"])


@pytest.mark.parametrize("kind", [int, str])
def test_beyond_it_they_are_estimates_and_said_to_be(kind):
    values = list(map(kind, np.random.default_rng(0).zipf(1.15, 100_000) % 10**9))
    found, true = counted_in_parts(values, kind, 4096, 3000), Counter(values)
    assert found["is_estimate"] and abs(found["distinct"] / len(true) - 1) < 0.05
    assert [each["value"] for each in found["commonest"][:5]] == [value for value, _ in true.most_common(5)]
    assert all(0 <= true[each["value"]] - each["count"] <= 100_000 / 4096 for each in found["commonest"])
    field = {"frequencies": found, "media": None, "classes": None}
    assert "estimated" in dict(answers(field))["distinct"] and "estimated" in tally(field, 5)[0]


@pytest.mark.parametrize(
    ("values", "is_sorted"),
    [
        (np.arange(30) // 10, True),
        (np.arange(3000)[::-1] // 3, True),
        (np.arange(4000) // 100 % 10, True),
        (np.arange(3000) % 3, False),
        (np.random.default_rng(0).random(3000) < 0.01, False),
        (np.arange(3000), False),
        (np.zeros(3000), False),
    ],
)
def test_sorted_labels_are_told_from_mixed_ones_and_from_ids(values, is_sorted):
    for kind in int, str:
        assert (
            counted_in_parts(list(map(kind, values.tolist())), kind, 5000, 7 + len(values) // 9)["is_sorted"]
            is is_sorted
        )
