import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordkit as rk
from recordkit.kernels import sequence_models as kernels
from recordkit.kernels import twin_of
from recordkit.ops.time_steps import TimeSteps
from tests.needs import need_module

SEEDS, SIZES = st.integers(0, 2**32), st.sampled_from([1, 3, 16, 37])
LENGTHS = st.lists(st.sampled_from([0, 1, 2, 7, 48, 49, 101]), max_size=13)


@pytest.fixture(params=[4, 8, 16])
def lanes(request):
    extension = need_module("recordkit.kernels._sequence_models")
    extension.limit_lanes(request.param)
    yield
    extension.limit_lanes(16)


def floats_from(seed):
    random = np.random.default_rng(seed)
    return lambda *shape: random.standard_normal(shape, np.float32)


def steps_of(lengths, is_reverse=False):
    steps = TimeSteps(rk.LoDTensor(np.zeros(sum(lengths)), [np.cumsum([0, *lengths])]), is_reverse)
    return steps.rows, steps.starts


def checked(kernel, *arguments):
    """The kernel's results, which agree with its twin's in float64."""
    wide = [it.astype(np.float64) if getattr(it, "dtype", None) == np.float32 else it for it in arguments]
    got, want = kernel(*arguments), twin_of(kernel)(*wide)
    for ours, theirs in zip(got, want, strict=True) if isinstance(got, tuple) else [(got, want)]:
        assert ours.dtype == np.float32
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5 * np.abs(theirs).max(initial=1))
    return got


@settings(max_examples=20)
@given(SEEDS, SIZES, LENGTHS, st.booleans(), st.booleans())
def test_the_recurrent_kernels_match_their_twins(lanes, seed, size, lengths, is_reverse, option):
    new, count, batch, steps = floats_from(seed), sum(lengths), len(lengths), steps_of(lengths, is_reverse)
    weight, bias, h0, dhidden = new(size, 4 * size) / size, new(7, size) / 4, new(batch, size), new(count, size)
    _, cell, gates = checked(kernels.lstm_forward, new(count, 4 * size), weight, bias, h0, new(batch, size), *steps)
    dcell = new(count, size) if option else None
    checked(kernels.lstm_backward, dhidden, dcell, gates, cell, new(count, size), weight, bias, *steps, batch)
    weights = new(size, 2 * size) / size, new(size, size) / size
    _, gates = checked(kernels.gru_forward, new(count, 3 * size), *weights, new(3, size), h0, *steps, option)
    checked(kernels.gru_backward, dhidden, gates, new(count, size), *weights, *steps, batch, option)


@settings(max_examples=20)
@given(SEEDS, SIZES, SIZES, st.integers(1, 3), LENGTHS, st.booleans())
def test_the_attention_kernels_match_their_twins(lanes, seed, key_size, value_size, heads, lengths, causal):
    new, count, rest = floats_from(seed), sum(lengths), (np.cumsum([0, *lengths]), heads, causal)
    q, k, v = new(count, heads * key_size), new(count, heads * key_size), new(count, heads * value_size)
    out = checked(kernels.attention_forward, q, k, v, *rest)
    checked(kernels.attention_backward, new(*v.shape), out, q, k, v, *rest)


def test_the_gates_are_exact_from_tiny_to_infinite_and_pass_nan_on(lanes):
    x = np.concatenate([np.geomspace(1e-30, 1e30, 2000), np.linspace(0, 90, 2000), [np.inf, np.nan]])
    x = np.concatenate([x, -x]).astype(np.float32)
    zeros = (np.zeros(shape, np.float32) for shape in [(1, 4), (7, 1), (len(x), 1), (len(x), 1)])
    gates = kernels.lstm_forward(np.tile(x[:, None], 4), *zeros, *steps_of([1] * len(x)))[2]
    np.testing.assert_allclose(gates[:, 0], np.tanh(x.astype(np.float64)), rtol=5e-7)
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(gates[:, 1], 1 / (1 + np.exp(-x.astype(np.float64))), rtol=5e-7, atol=1e-37)


@pytest.mark.parametrize(
    "wrong",
    [
        {"rows": np.array([0, 3, 1])},
        {"rows": np.array([0, -1, 1])},
        {"rows": np.array([0, 2, 1], np.int32)},
        {"starts": np.array([0, 3])},
        {"starts": np.array([0, 2, 1, 3])},
        {"starts": np.array([0, 2, 4])},
        {"starts": np.zeros(0, np.int64)},
        {"c0": np.zeros((1, 2), np.float32)},
        {"input": np.zeros((3, 8))},
        {"input": np.zeros((3, 16), np.float32)[:, ::2]},
    ],
)
def test_arrays_that_do_not_agree_are_refused(wrong):
    extension, new = need_module("recordkit.kernels._sequence_models"), floats_from(0)
    right = {"input": new(3, 8), "weight": new(2, 8), "bias": new(7, 2), "h0": new(2, 2), "c0": new(2, 2)}
    right["rows"], right["starts"] = steps_of([2, 1])
    assert extension.lstm_forward(**right)[0].shape == (3, 2)
    with pytest.raises((IndexError, ValueError)):
        extension.lstm_forward(**right | wrong)


@pytest.mark.parametrize(("offsets", "heads"), [([0, 4], 1), ([1, 3], 1), ([0, 5, 3], 1), ([0, 3], 0), ([0, 3], 3)])
def test_attention_refuses_offsets_and_heads_that_do_not_fit(offsets, heads):
    q = floats_from(0)(3, 4)
    with pytest.raises((IndexError, ValueError)):
        need_module("recordkit.kernels._sequence_models").attention_forward(q, q, q, np.array(offsets), heads, False)
