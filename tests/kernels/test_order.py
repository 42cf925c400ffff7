import collections

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from recordkit.kernels import twin_of
from recordkit.kernels.order import (
    cut_by_budget,
    derive_key,
    derive_keys,
    permutation,
    permuted,
    random_words,
    sampled,
    shuffle,
)


def test_random_words_are_splitmix64():
    assert random_words(0, 2).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]
    assert random_words(7, 3, skip=2).tolist() == random_words(7, 5)[2:].tolist()


def test_keys_depend_on_each_part_and_on_their_order():
    assert len({derive_key(a, b, c) for a in range(-8, 8) for b in range(16) for c in range(16)}) == 16**3


@given(st.integers(0, 300), st.integers(0, 2**64 - 1))
def test_shuffle_agrees_with_its_twin(count, key):
    expected = np.arange(count)
    twin_of(shuffle)(expected, key)
    assert permutation(count, key).tolist() == expected.tolist()


def test_every_permutation_is_about_as_likely():
    counts = collections.Counter(tuple(permutation(4, derive_key(seed))) for seed in range(4800))
    assert len(counts) == 24 and min(counts.values()) > 150 and max(counts.values()) < 250


@given(st.integers(1, 700), st.integers(0, 2**64 - 1), st.integers(0, 10**9))
def test_each_turn_of_permuted_is_a_permutation(count, key, turn):
    numbers = permuted(count, key, turn * count, (turn + 2) * count)
    assert np.sort(numbers.reshape(2, count)).tolist() == [list(range(count))] * 2


@given(st.integers(1, 2**62), st.integers(0, 2**64 - 1), st.integers(0, 2**62))
def test_permuted_agrees_with_its_twin(count, key, start):
    assert permuted(count, key, start, start + 20).tolist() == twin_of(permuted)(count, key, start, start + 20).tolist()


@given(st.lists(st.integers(1, 90), min_size=1, max_size=4), st.integers(0, 2**64 - 1))
def test_samples_agree_with_their_twin(counts, key):
    counts, numbers = np.array(counts), np.arange(len(counts))
    keys, sizes = derive_keys(key, numbers), (counts + 1) // 2
    assert keys.view(np.uint64).tolist() == [derive_key(key, number) for number in numbers.tolist()]
    samples, owners = np.stack([keys, counts, counts // 3, sizes], axis=1), np.repeat(numbers, sizes)
    places = np.concatenate([np.arange(size)[::-1] for size in sizes])
    assert sampled(samples, owners, places).tolist() == twin_of(sampled)(samples, owners, places).tolist()


@given(
    st.lists(st.tuples(*[st.integers(0, 12)] * 2), max_size=60), st.integers(1, 40), st.integers(1, 70), st.booleans()
)
def test_budget_cuts_agree_with_their_twin(lengths, budget, most, is_padded):
    arguments = np.array(lengths, np.int32).reshape(-1, 2).T.copy(), np.array([budget, budget + 5]), most, is_padded
    assert cut_by_budget(*arguments).tolist() == twin_of(cut_by_budget)(*arguments).tolist()
