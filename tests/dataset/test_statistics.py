import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import recordkit as rk
from recordkit.dataset.histogram import BINS, Histogram, Lengths
from recordkit.dataset.statistics import overview, statistics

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
    return statistics(rk.open(path)._view, 256, lambda done, total: None)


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
