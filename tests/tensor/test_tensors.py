import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordkit import Batch, LoDTensor, SelectedRows, Tensor
from recordkit.errors import OutOfRangeError, RecordKitWarning, UsageError
from recordkit.tensor.lod import concat_tensors

NESTED = st.lists(
    st.none() | st.lists(st.none() | st.lists(st.none() | st.integers(0, 9), max_size=3), max_size=3), max_size=6
)


def test_a_tensor_shares_its_array_and_a_copy_does_not():
    array = np.zeros((1, 2, 2, 3), np.float32)
    tensor = Tensor(array, "NHWC")
    copy, sharer = tensor.copy(), Tensor([0])
    sharer.share_data_with(tensor)
    array += 1
    assert (tensor.shape, tensor.dtype, tensor.place) == (array.shape, np.float32, "cpu")
    assert [(each.data.max(), each.layout) for each in (copy, sharer)] == [(0, "NHWC"), (1, "NHWC")]
    assert np.shares_memory(np.from_dlpack(tensor), array) and np.asarray(tensor) is array


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Tensor([1], "NWHC"), "Did you mean"),
        (lambda: Tensor([[1], [2, 3]]), "rectangular"),
        (lambda: Tensor(["a"]), "from_list"),
        (lambda: LoDTensor(np.arange(6), [[4, 2]]), r"look like lengths.*\[0, 4, 6\]"),
        (lambda: LoDTensor(np.arange(6), [[0, 5, 4, 6]]), "falls at position 2"),
        (lambda: LoDTensor(np.arange(6), [[0, 4]]), "ends at 4, but there are 6 rows"),
        (lambda: LoDTensor(np.arange(6), [[0, 3], [0, 4, 6]]), "2 sequences below"),
        (lambda: LoDTensor(np.arange(6), [0, 6]), "a list of levels"),
        (lambda: LoDTensor(np.arange(6), [[0, 6.0]]), "whole numbers"),
        (lambda: LoDTensor.from_lengths(np.arange(1), [2, -1]), "negative"),
        (lambda: LoDTensor.from_list("abc"), "list of values"),
        (lambda: LoDTensor.from_list([{"a": 1}]), "json"),
        (lambda: np.asarray(LoDTensor.from_list([[1]])), r"\.data.*to_padded"),
        (lambda: LoDTensor.from_list([[[1]]]).offsets, "2 LoD levels"),
        (lambda: LoDTensor([1]).lengths, "no sequences"),
        (lambda: LoDTensor.from_list([[1, 2]]).to_padded(length=1), "does not fit"),
        (lambda: LoDTensor.from_list([[1]], "uint8[*]").to_padded(-1), "does not fit uint8"),
        (lambda: LoDTensor.from_list([[1, 2]]).pad_to(1), "already has 2 rows"),
        (lambda: LoDTensor([1])["a"], "whole number or a slice"),
        (lambda: SelectedRows([0, 1], np.ones(3), 4), "2 rows"),
        (lambda: SelectedRows([4], np.ones(1), 4), "outside"),
    ],
)
def test_misuse_is_explained(make, words):
    with pytest.raises(UsageError, match=words):
        make()


def test_two_levels():
    tensor = LoDTensor.from_lengths(np.arange(1, 5, dtype="int32"), [[2, 0, 1], [1, 0, 3]])
    assert [offsets.tolist() for offsets in tensor.lod] == [[0, 2, 2, 3], [0, 1, 1, 4]]
    assert (tensor.type, len(tensor), tensor.lengths.tolist()) == ("int32[*,*]", 3, [2, 0, 1])
    assert tensor.tolist() == [each.tolist() for each in tensor] == [[[1], []], [], [[2, 3, 4]]]
    assert (tensor.positions().tolist(), tensor.segment_ids().tolist()) == ([0, 0, 1, 2], [0, 2, 2, 2])
    assert tensor.to_padded(9).tolist() == [[[1, 9, 9], [9] * 3], [[9] * 3] * 2, [[2, 3, 4], [9] * 3]]
    assert tensor[-1][0].tolist() == [2, 3, 4]
    with pytest.raises(OutOfRangeError):
        tensor[3]


def test_nulls_show_level_by_level():
    tensor = LoDTensor.from_list([["a", None], None, []])
    assert (tensor.valid().tolist(), tensor.valid(1).tolist()) == ([True, False, True], [True, False])
    assert (tensor[2:].valid(), tensor[0], tensor[1]) == (None, ["a", None], None)
    with pytest.raises(OutOfRangeError):
        tensor.valid(2)


@given(NESTED, st.data())
def test_slices_picks_joins_and_copies_agree_with_lists(values, data):
    tensor, part = LoDTensor.from_list(values, "int8[*,*]"), data.draw(st.slices(len(values)))
    picks = data.draw(st.lists(st.integers(-len(values), len(values) - 1))) if values else []
    assert tensor[part].tolist() == values[part]
    assert tensor[picks].tolist() == [values[index] for index in picks]
    assert concat_tensors([tensor[part], tensor.copy()]).tolist() == values[part] + values
    assert pickle.loads(pickle.dumps(tensor)).tolist() == values


def test_repeated_rows_add_up():
    merged = SelectedRows([3, 1, 3], np.array([[1, 2], [3, 4], [5, 6]]), height=4).merge()
    assert (merged.rows.tolist(), merged.value.data.tolist()) == ([1, 3], [[3, 4], [6, 8]])
    assert merged.to_dense().data.tolist() == [[0, 0], [3, 4], [0, 0], [6, 8]]


@pytest.mark.parametrize(
    ("values", "type", "padded"),
    [
        ([1, None], None, [1, -1]),
        ([[1, None], None, [0]], None, [[1, -1], [-1, -1], [0, -1]]),
        ([[[None, 2], None]], None, [[[-1, 2], [-1, -1]]]),
        ([[1, 2], None], "int8[2]", [[1, 2], [-1, -1]]),
        ([[None, [1, 2]]], "int8[*,2]", [[[-1, -1], [1, 2]]]),
    ],
)
def test_a_null_is_padded(values, type, padded):
    tensor = LoDTensor.from_list(values, type)
    before = tensor.data.copy()
    assert tensor.to_padded(-1).tolist() == padded and np.array_equal(tensor.data, before)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("export", [np.asarray, np.array, np.from_dlpack])
def test_an_array_of_nulls_is_warned_of(export):
    prices = Batch({"price": [1.5, None]})["price"]
    with pytest.warns(RecordKitWarning, match="'price' has nulls"):
        assert export(prices).tolist() == [1.5, 0]
    assert export(prices[:1]).tolist() == [1.5]
