import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordkit as rk
from recordkit.kernels import hashing, twin_of


def lists_of(values):
    """Draw records of values at some depth, with nulls on every level, and that depth."""

    def nested(depth):
        return st.none() | (st.lists(nested(depth - 1), max_size=3) if depth else values)

    return st.integers(0, 2).flatmap(lambda depth: st.tuples(st.lists(nested(depth), max_size=5), st.just(depth)))


def tensor_of(records, depth, element):
    return rk.LoDTensor.from_list(records, f"{element}[{','.join('*' * depth)}]" if depth else element)


def mapped(function, records, depth):
    return [mapped(function, each or [], depth - 1) if depth else function(each) for each in records]


CASES = {"int64": st.integers(-(2**63), 2**63 - 1), "string": st.text(max_size=20), "bytes": st.binary(max_size=20)}


@given(st.data(), st.sampled_from(sorted(CASES)))
def test_only_nulls_are_filled_and_the_original_stays(data, element):
    (records, depth), value = data.draw(lists_of(CASES[element])), data.draw(CASES[element])
    tensor = tensor_of(records, depth, element)
    filled = tensor.fill_null(value)
    assert filled.tolist() == mapped(lambda each: value if each is None else each, records, depth)
    assert filled.type == tensor.type and tensor.tolist() == records


def bucket(value, buckets):
    """Follow the words of the manual, in plain Python."""

    def mix(x):
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    if value is None:
        return 0
    value, state = value.encode() if isinstance(value, str) else value, 0
    words = [1, value % 2**64] if isinstance(value, int) else [len(value)]
    words += (
        []
        if isinstance(value, int)
        else [int.from_bytes(value[at : at + 8], "little") for at in range(0, len(value), 8)]
    )
    for word in words:
        state = mix((state + 0x9E3779B97F4A7C15) % 2**64 ^ mix(word))
    return state * buckets >> 64


@given(st.data(), st.sampled_from(sorted(CASES)), st.integers(1, 2**63 - 1))
def test_the_hash_is_the_one_in_the_manual(data, element, buckets):
    records, depth = data.draw(lists_of(CASES[element]))
    hashed = tensor_of(records, depth, element).hashed(buckets)
    assert hashed.tolist() == mapped(lambda each: bucket(each, buckets), records, depth) and hashed.dtype == np.int64


def test_the_twins_agree_and_the_kernel_checks_its_bounds():
    texts, numbers = rk.LoDTensor.from_list([f"{n:x}" * (n % 7) for n in range(20_000)]), np.arange(-9999, 10_001)
    nulls = (numbers % 5 == 0).astype(np.uint8)
    for kernel, arguments in (hashing.blob_buckets, [texts.data, texts.offsets]), (hashing.number_buckets, [numbers]):
        assert np.array_equal(kernel(*arguments, nulls, 1000), twin_of(kernel)(*arguments, nulls, 1000))
    if hashing.blob_buckets is not twin_of(hashing.blob_buckets):
        with pytest.raises(IndexError):
            hashing.blob_buckets(texts.data, np.array([0, 10**9]), None, 5)


def test_a_number_has_one_hash_in_any_type_and_shape_and_the_buckets_fill_evenly():
    expected = rk.LoDTensor(np.arange(6)).hashed(99).tolist()
    assert rk.LoDTensor(np.arange(6, dtype=np.uint8).reshape(3, 2)).hashed(99).data.ravel().tolist() == expected
    for values in np.arange(64_000) * 64, [f"{n:08x}" for n in range(64_000)]:
        counts = np.bincount(rk.Batch({"x": values})["x"].hashed(64).data)
        assert len(counts) == 64 and counts.min() > 880 and counts.max() < 1120


def test_a_column_that_was_always_empty_takes_the_type_of_its_filling():
    empty = rk.LoDTensor.from_list([None, None])
    assert [empty.fill_null(value).tolist() for value in (1.5, "ab")] == [[1.5, 1.5], ["ab", "ab"]]
    assert empty.hashed(9).tolist() == [0, 0] and empty.mask().tolist() == [False, False]


def test_fixed_shapes_times_and_json_are_filled():
    vectors = rk.LoDTensor.from_list([[1, 2], None], "float32[2]")
    assert [vectors.fill_null(value).tolist()[1] for value in (7, [8, 9])] == [[7, 7], [8, 9]]
    assert rk.LoDTensor.from_list([None], "datetime64[D]").fill_null("2024-02-29").data[0] == np.datetime64(
        "2024-02-29"
    )
    assert rk.LoDTensor.from_list([[1], None], "json").fill_null({"a": 1}).tolist() == [[1], {"a": 1}]


@pytest.mark.parametrize(
    ("values", "method", "argument", "message"),
    [
        ([1, None], "fill_null", 0.5, "does not fit int64"),
        ([1, 2], "fill_null", 2**70, "does not fit int64"),
        ([1.5, None], "fill_null", "7", "Give a number"),
        ([1.5, None], "fill_null", None, "Give a number"),
        ([1.5, None], "fill_null", [1, 2], "Give one number"),
        (["a", None], "fill_null", 0, "cannot be filled with 0"),
        ([None], "fill_null", None, "cannot be filled with None"),
        ([1.5], "hashed", 9, "text or whole numbers"),
        (["a"], "hashed", 0, "at least 1"),
        (["a"], "hashed", 1e6, "whole number"),
        (["a"], "hashed", 2**63, "fit in int64"),
    ],
)
def test_misuse_is_named(values, method, argument, message):
    with pytest.raises(rk.RecordKitError, match=message):
        getattr(rk.LoDTensor.from_list(values), method)(argument)


@given(lists_of(st.integers(1, 9)), st.sampled_from([None, 5]))
def test_the_mask_is_true_where_the_padded_array_has_data(drawn, length):
    tensor = tensor_of(*drawn, "int64")
    assert np.array_equal(tensor.mask(length), tensor.to_padded(0, length) > 0) and tensor.mask().dtype == bool


def test_the_mask_has_no_fixed_dimensions():
    assert rk.LoDTensor.from_lengths(np.zeros((3, 80)), [1, 2]).mask().tolist() == [[True, False], [True, True]]
