import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordkit.kernels import twin_of
from recordkit.kernels.rows import add_rows, gather_rows, max_segments, sum_segments, unique_rows
from recordkit.kernels.updates import adagrad_step, adam_step, momentum_step

SEEDS, WIDTHS = st.integers(0, 2**32), st.sampled_from([0, 1, 7, 64, 300])
LENGTHS = st.lists(st.integers(0, 20), max_size=6)


@given(SEEDS, WIDTHS, LENGTHS, st.sampled_from(["float32", "float64", "int64"]), st.booleans())
def test_the_row_kernels_match_their_twins(seed, width, lengths, dtype, is_indexed):
    random, offsets = np.random.default_rng(seed), np.cumsum([0, *lengths])
    source = random.integers(-9, 9, (5 if is_indexed else offsets[-1], width)).astype(dtype)
    index = random.integers(-1, 5, offsets[-1]) if is_indexed else None
    rows = random.integers(-1, 4, offsets[-1])
    np.testing.assert_equal(sum_segments(source, index, offsets), twin_of(sum_segments)(source, index, offsets))
    np.testing.assert_equal(unique_rows(rows << 40), twin_of(unique_rows)(rows << 40))
    tables = np.ones((2, 4, width), dtype)
    add_rows(tables[0], rows, source, index, -2)
    twin_of(add_rows)(tables[1], rows, source, index, -2)
    np.testing.assert_equal(*tables)
    if is_indexed:
        as_bytes = source.view(np.uint8)
        np.testing.assert_equal(gather_rows(as_bytes, index), twin_of(gather_rows)(as_bytes, index))
    else:
        source[source == 8] = 8 if dtype == "int64" else np.nan
        np.testing.assert_equal(max_segments(source, offsets), twin_of(max_segments)(source, offsets))


@pytest.mark.parametrize(
    ("kernel", "states", "settings"),
    [
        (momentum_step, 1, (0.9, False)),
        (momentum_step, 1, (0.5, True)),
        (adagrad_step, 1, (1e-6,)),
        (adam_step, 2, (0.9, 0.99, 1e-8)),
    ],
)
@given(SEEDS, WIDTHS, st.integers(0, 12), st.sampled_from(["float32", "float64"]))
def test_the_updates_match_their_twins(kernel, states, settings, seed, width, count, dtype):
    random = np.random.default_rng(seed)
    rows, grad = random.permutation(12)[:count], random.normal(size=(count, width)).astype(dtype)
    ours = random.random((1 + states, 12, width)).astype(dtype)
    theirs = ours.copy()
    kernel(ours[0], rows, grad, *ours[1:], 0.1, *settings)
    twin_of(kernel)(theirs[0], rows, grad, *theirs[1:], 0.1, *settings)
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("outside", [3, -4, 2**62, -(2**63)])
def test_an_index_outside_is_refused_before_anything_is_written(outside):
    table, index = np.zeros((3, 2)), np.array([0, outside])
    for call in (
        lambda: gather_rows(table.view(np.uint8), index),
        lambda: sum_segments(table, index, np.array([0, 2])),
        lambda: add_rows(table, index, np.ones((2, 2)), None, 1),
        lambda: add_rows(table, np.array([0, 1]), np.ones((2, 2)), index, 1),
        lambda: adagrad_step(table, index, np.ones((2, 2)), np.ones((3, 2)), 1, 1),
    ):
        with pytest.raises(IndexError):
            call()
    assert not table.any()
