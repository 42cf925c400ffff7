import json
import pickle
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordkit as rk
from recordkit.kernels import twin_of
from recordkit.kernels.checksum import crc32c
from recordkit.kernels.fitting import fill_rows
from recordkit.views.stored import Stored
from tests.builders import flat, small_chunks, write_records
from tests.views.model import CUT, concatenated, corpus, listed

GOLDEN = json.loads((Path(__file__).parents[1] / "golden" / "packings-v1.json").read_text())


def of_lengths(path, lengths):
    with rk.Writer(path) as writer:
        tokens = rk.LoDTensor.from_lengths(np.zeros(np.sum(lengths), np.uint8), lengths)
        writer.write_batch({"id": np.arange(len(lengths)), "tokens": tokens})
    return rk.open(path)


def golden_lengths(name):
    """These need no random generator, whose numbers might change."""
    steps = np.arange(9000) * 7919 % 9001
    lengths = steps**3 // 200_000_000 + steps % 50
    return {"skewed": lengths, "sorted": np.sort(lengths)[::2], "few": lengths[:60]}[name]


def summary(packed):
    """Return the number of rows, a checksum of all their pieces, and the first of an epoch."""
    batch = packed.take(range(len(packed)))
    pieces = np.concatenate([batch["id"].data, *batch["tokens"].lod])
    first = next(iter(packed.stream(batch_size=2, shuffle=True, window=1 << 20)))
    return {"rows": len(packed), "checksum": crc32c(pieces), "first": first["id"].tolist()}


@pytest.mark.filterwarnings("ignore:pack")
@pytest.mark.parametrize("case", GOLDEN, ids=lambda case: f"{case['lengths']} {case['options']}")
def test_golden_packings_hold(tmp_path, case):
    assert (
        summary(of_lengths(tmp_path / "a.rio", golden_lengths(case["lengths"])).pack(**case["options"])) == case["is"]
    )


@given(st.lists(st.integers(0, 20), max_size=60), st.integers(20, 50))
def test_fitting_agrees_with_its_twin(lengths, capacity):
    lengths = np.array(sorted(lengths, reverse=True), np.int64)
    found, expected = (kernel(lengths, capacity) for kernel in (fill_rows, twin_of(fill_rows)))
    assert [each.tolist() for each in found] == [each.tolist() for each in expected]


@pytest.mark.filterwarnings("ignore:pack")
@pytest.mark.parametrize(
    "arrange", [lambda x: x, np.sort, lambda x: np.sort(x)[::-1]], ids=["any", "rising", "falling"]
)
@pytest.mark.parametrize(("length", "too_long"), [(4096, "truncate"), (2048, "split"), (1 << 17, "raise")])
def test_best_fit_fills_its_rows_and_keeps_little(tmp_path, arrange, length, too_long):
    lengths = arrange(np.random.default_rng(0).lognormal(np.log(500), 1.1, 30_000).astype(int))
    dataset = of_lengths(tmp_path / "a.rio", lengths)
    packed = dataset.pack(length, too_long=too_long)
    tokens = sum(len(batch["tokens"].data) for batch in packed.stream(batch_size=64))
    assert tokens == (np.minimum(lengths, length) if too_long == "truncate" else lengths).sum()
    assert 0.99 < tokens / (len(packed) * length) <= 1
    assert len(pickle.dumps(packed)) - len(pickle.dumps(dataset)) < 16 * len(dataset)


@pytest.mark.parametrize("strategy", ["best_fit", "concat"])
def test_repeated_fields_are_warned_of_and_count_towards_the_chunks(tmp_path, strategy):
    records = [{"text": "word " * size, "tokens": [7] * size} for size in [1] * 300 + [40_000]] * 3
    path = write_records(tmp_path / "a.rio", records, 512 << 10)
    with pytest.warns(rk.RecordKitWarning, match=r"repeats \['text'\].* 1\d\d times") as caught:
        packed = rk.open(path).pack(128, strategy=strategy, too_long="split")
    assert [warning.filename for warning in caught] == [__file__]
    assert max(batch.nbytes for batch in pa.RecordBatchReader.from_stream(packed)) < 8 << 20
    lean = rk.open(path, columns="tokens").pack(128, strategy=strategy, too_long="split")
    with pytest.raises(rk.RecordKitError, match="other data"):
        lean.stream(batch_size=1).load_state_dict(packed.stream(batch_size=1).state_dict())


def test_empty_records_are_spread_over_the_rows(tmp_path):
    packed = of_lengths(tmp_path / "a.rio", [0, 0, 5, 5] * 50).pack(10)
    assert packed.take(range(len(packed)))["id"].lengths.tolist() == [4] * 50


def test_fields_gain_a_level_and_keep_their_nulls(tmp_path):
    records = [
        {"t": [1, None, 3], "meta": {"id": 1, "tags": [{"k": "a"}]}, "box": [1, 2], "frames": [[1, 2]] * 3},
        {"t": None, "meta": None, "box": None, "frames": []},
        {"t": [4, 5], "meta": {"id": None, "tags": None}, "box": [3, 4], "frames": [[5, 6], [7, 8]]},
    ]
    dataset = rk.open(write_records(tmp_path / "a.rio", records, types={"box": "int8[2]", "frames": "float32[*,2]"}))
    packed = dataset.pack(4, ["t", "frames"], "concat")
    assert packed.schema == {
        "t": "int64[*,*]",
        "meta.id": "int64[*]",
        "meta.tags.k": "string[*,*]",
        "box": "int8[*,2]",
        "frames": "float32[*,*,2]",
    }
    metas, boxes = ([record[name] for record in records] for name in ("meta", "box"))
    assert listed(packed) == [
        {"t": [[1, None, 3], None, [4]], "meta": metas, "box": boxes, "frames": [[[1, 2]] * 3, [], [[5, 6]]]},
        {"t": [[5]], "meta": metas[2:], "box": boxes[2:], "frames": [[[7, 8]]]},
    ]
    rk.convert(packed, tmp_path / "b.parquet")
    rk.convert(tmp_path / "b.parquet", tmp_path / "b.rio")
    assert listed(rk.open(tmp_path / "b.rio")) == listed(packed)
    assert packed.take([0, 1])["t"].flatten().to_padded(-1, length=4).tolist() == [[1, -1, 3, 4], [5, -1, -1, -1]]


def test_flatten_merges_lists_and_never_text():
    words = rk.LoDTensor.from_list([[["a", None], None, ["bc"]], None, []])
    assert words.flatten().tolist() == [["a", None, "bc"], None, []]
    assert rk.LoDTensor.from_list([[[[1], [2]], [[3]]]]).flatten().tolist() == [[[1, 2], [3]]]
    with pytest.raises(rk.RecordKitError, match=r"string\[\*\]"):
        words.flatten().flatten()


@pytest.mark.parametrize("strategy", ["best_fit", "concat"])
def test_the_rows_do_not_depend_on_chunks_or_codec(tmp_path, corpus_of, strategy):
    other = corpus(tmp_path / "a.rio", 120, chunk_bytes=90, codec="zstd")
    assert listed(other.pack(30, CUT, strategy)) == listed(corpus_of(120).pack(30, CUT, strategy))


def test_concat_is_planned_from_the_footer(corpus_of):
    with mock.patch.object(Stored, "lengths", side_effect=AssertionError):
        packed = corpus_of(120).pack(10, CUT, "concat")
    assert len(packed) == len(concatenated(listed(corpus_of(120)), 10))


def test_concat_reads_lengths_where_the_footer_has_none():
    dataset = rk.open(Path(__file__).parents[1] / "golden" / "numbered-v1.rio")
    rows = dataset.pack(7, strategy="concat").take([0, 1, 2])["tokens"].flatten().tolist()
    assert flat(rows) == flat(record["tokens"] for record in listed(dataset))[:21]


def test_a_mix_of_packings_is_a_mix_by_tokens(tmp_path):
    short, long = (of_lengths(tmp_path / f"{n}.rio", [n] * (9000 // n)).pack(64, strategy="concat") for n in (5, 300))
    (batch,) = rk.mix([short, long], [0.7, 0.3], epoch_size=100).stream(batch_size=100)
    assert (batch["tokens"].flatten().lengths == 64).all() and (batch["id"].lengths > 2).sum() == 70


def test_what_is_too_long_is_refused_or_counted(tmp_path):
    dataset = of_lengths(tmp_path / "a.rio", [3, 25, 4, 12])
    with pytest.raises(rk.RecordKitError, match=r"a\.rio, record 1 has 25 rows.* 2 are too long"):
        dataset.pack(10)
    for too_long, lost in [("skip", 37), ("truncate", 17)]:
        with pytest.warns(rk.RecordKitWarning, match=f"{too_long}s 2 of 4 records.* {lost} of 44 tokens") as caught:
            dataset.pack(10, too_long=too_long)
        assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("strategy", ["best_fit", "concat"])
@pytest.mark.parametrize("masks", [[[1], [1], [1]], [[1, 1], [1], [1]]], ids=["other total", "same total"])
def test_fields_of_other_lengths_are_not_cut_together(tmp_path, strategy, masks):
    with small_chunks(999), rk.Writer(tmp_path / "a.rio") as writer:
        writer.write_batch({"tokens": [[1], [2, 3], [4]], "mask": masks})
    with pytest.raises(rk.RecordKitError, match=r"record [01] .* in 'tokens', but [12] in 'mask'"):
        listed(rk.open(tmp_path / "a.rio").pack(2, CUT, strategy))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"length_of": None}, "length_of="),
        ({"length_of": "title"}, "sequences of numbers"),
        ({"length_of": []}, "a list of them"),
        ({"length_of": "token"}, "tokens"),
        ({"strategy": "bfd"}, "best_fit"),
        ({"too_long": "drop"}, "skip"),
        ({"length": 0}, "at least 1"),
        ({"length": 10**12}, "limit"),
    ],
)
def test_wrong_options_are_explained(corpus_of, options, message):
    with pytest.raises(rk.RecordKitError, match=message):
        corpus_of(9).pack(**{"length": 50, "length_of": CUT} | options)
