"""The functions of `recordkit.ops`, and what goes beyond Paddle's cases."""

import inspect

import numpy as np
import pytest

import recordkit as rk
from recordkit import layers, ops
from recordkit import runtime as rt
from recordkit.runtime.registry import _ops
from tests.ops.cases import CASES, assert_close, lod_of, slots_of

RANDOM = np.random.default_rng(0)
NESTED = rk.LoDTensor.from_list([[[1.0], []], [], [[2.0, 3.0, 4.0]]])
FUNCTIONS = {"lstm": "dynamic_lstm", "gru": "dynamic_gru"}
ARGUMENTS = {
    "pooltype": "pool_type",
    "contextLength": "context_length",
    "contextStart": "context_start",
    "transpose_X": "transpose_x",
    "transpose_Y": "transpose_y",
    "out_dtype": "dtype",
    "padded_length": "maxlen",
    "conv2d.strides": "stride",
    "conv2d.paddings": "padding",
    "conv2d.padding_algorithm": "padding",
    "dilations": "dilation",
    "pooling_type": "pool_type",
    "ksize": "pool_size",
    "transpose.axis": "perm",
    "pool2d.strides": "pool_stride",
    "pool2d.paddings": "pool_padding",
}


@pytest.mark.parametrize("case", [case for case in CASES if "outputs" in case], ids=lambda case: case["name"])
def test_the_function_passes_everything_on(case):
    op, attrs = _ops[case["op"]], {name: value for name, value in case["attrs"].items() if name != "in_dtype"}
    inputs = op.signature.flat_inputs(slots_of(case["inputs"]))
    if op.type.startswith("reduce"):
        attrs = {"dim": None} if attrs.get("reduce_all") else {"dim": [0], **attrs}
    if op.type == "accuracy":  # the function takes scores, and finds the indices itself
        scores = np.zeros((len(inputs[1]), 20))
        np.put_along_axis(scores, inputs[1].data, 1, 1)
        inputs, attrs = [scores, inputs[2]], {"k": inputs[1].shape[1]}
    arguments = {ARGUMENTS.get(f"{op.type}.{name}", ARGUMENTS.get(name, name)): it for name, it in attrs.items()}
    result = getattr(ops, FUNCTIONS.get(op.type, op.type))(
        *[inputs] if op.signature.takes_list else inputs, **arguments
    )
    wanted = [value for slot in op.signature.outputs for value in slots_of(case["outputs"]).get(slot, [])]
    for got, want in zip(result if isinstance(result, list | tuple) else [result], wanted, strict=False):
        assert_close(got, want)


@pytest.mark.parametrize("name", ops.__all__)
def test_every_function_is_typed_and_documented(name):
    signature = inspect.signature(getattr(ops, name))
    assert getattr(ops, name).__doc__
    assert signature.empty not in [
        signature.return_annotation,
        *(it.annotation for it in signature.parameters.values()),
    ]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("shape", [(3,), (3, 1)])
def test_ids_and_labels_have_any_integer_dtype_and_either_shape(dtype, shape):
    numbers, table = np.array([2, 0, 1], dtype).reshape(shape), np.array([[0.5, 0.25, 0.25]] * 3) * [[1], [1], [2]]
    assert ops.lookup_table(table, numbers).tolist() == table[[2, 0, 1]].tolist()
    np.testing.assert_allclose(ops.cross_entropy(table, numbers).data, -np.log([[0.25], [0.5], [0.5]]))
    assert ops.softmax_with_cross_entropy(table, numbers).shape == (3, 1)
    assert ops.accuracy(table, numbers).data.item() == pytest.approx(1 / 3)


def test_sequence_ops_work_at_any_depth():
    assert ops.sequence_reverse(NESTED).tolist() == [[[1], []], [], [[4, 3, 2]]]
    assert ops.sequence_concat([NESTED, NESTED]).tolist() == [[[1, 1], []], [], [[2, 3, 4, 2, 3, 4]]]
    assert ops.sequence_slice(NESTED, [0, 0, 1], [0, 0, 2]).tolist() == [[[], []], [], [[3, 4]]]
    assert ops.sequence_unpad(*ops.sequence_pad(NESTED)).tolist() == [[[[1]], []], [], [[[2], [3], [4]]]]
    assert ops.sequence_pool(rk.LoDTensor.from_list([[[[1, 2], []]], []]), "sum").tolist() == [[[3, 0]], []]


@pytest.mark.parametrize("pool_type", ["average", "sum", "sqrt", "max", "first", "last"])
@pytest.mark.parametrize("lengths", [[2, 0, 3], [0, 0], []])
def test_pooling_a_lookup_is_the_same_fused_and_apart(pool_type, lengths):
    table = RANDOM.normal(size=(4, 3))
    ids = rk.LoDTensor.from_lengths(np.arange(sum(lengths)) % 4, lengths)

    def compute(graph, table, ids):
        pooled = ops.sequence_pool(ops.lookup_table(table, ids, padding_idx=1), pool_type, pad_value=7)
        return [pooled, *graph.gradient(ops.square(pooled), table)]

    with rt.Tape() as tape:
        apart = compute(tape, table, ids)
    with rt.Program() as program:
        fetch = compute(program, rt.parameter("table", table), rt.data("ids", "int64[*]"))
    for got, want in zip(rt.Executor(rt.Scope()).run(program, {"ids": ids}, fetch), apart, strict=True):
        assert_close(got, want)


def test_sums_of_small_integers_do_not_wrap():
    pixels = rk.LoDTensor(np.array([200, 100], np.uint8), [[0, 2]])
    assert ops.sequence_pool(pixels, "sum").tolist() == ops.reduce_sum(pixels).tolist() == [300]


def test_losses_are_not_capped():
    assert ops.softmax_with_cross_entropy(np.array([[0, 1000]], np.float32), [0]).tolist() == [[1000]]
    assert ops.cross_entropy(np.array([[0.0, 1.0]]), np.array([[0.0, 1.0]]), soft_label=True).tolist() == [[0]]


def test_a_python_number_takes_the_tensors_dtype():
    assert_close(ops.elementwise_sub(1, np.array([0.25], np.float32)), rk.LoDTensor(np.array([0.75], np.float32)))
    assert ops.elementwise_div(np.array([7, -7], np.int32), 2).tolist() == [3, -3]
    with pytest.raises(rk.RecordKitError, match="mix int64 and float64"):
        ops.elementwise_mul(np.array([3]), 0.5)


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: ops.conv2d(x, np.linspace(-1, 1, 54).reshape(2, 3, 3, 3), padding="same"),
        lambda x: ops.pool2d(x, 3, "avg", 2, 1),
        lambda x: ops.batch_norm(x, *np.arange(1.0, 13).reshape(4, 3)),
        lambda x: ops.dropout(ops.scale(ops.elementwise_mul(ops.relu(x), x), 2), is_test=True),
    ],
)
def test_both_layouts_give_the_same_numbers(compute):
    first = rk.Tensor(RANDOM.normal(size=(2, 3, 5, 4)), "NCHW")
    last = ops.transfer_layout(first, "NHWC")
    assert (last.layout, last.tolist()) == ("NHWC", first.data.transpose(0, 2, 3, 1).tolist())
    assert (compute(first).layout, compute(last).layout, compute(first.data).layout) == ("NCHW", "NHWC", None)
    assert (
        ops.transfer_layout(compute(last), "NCHW").tolist() == compute(first).tolist() == compute(first.data).tolist()
    )
    with rt.Program() as program:  # which learns the layout only from what is fed
        result = compute(rt.data("x", last.type))
    (value,) = rt.Executor(rt.Scope()).run(program, {"x": last}, [result])
    assert (value.layout, value.tolist()) == ("NHWC", compute(last).tolist())


def test_a_layout_that_is_contradicted_is_refused():
    first, last = (rk.Tensor(np.ones((1, 2, 2, 2)), layout) for layout in ("NCHW", "NHWC"))
    for compute in (
        lambda: ops.conv2d(last, np.ones((1, 2, 1, 1)), data_format="NCHW"),
        lambda: ops.pool2d(first, 2, data_format="NHWC"),
        lambda: ops.batch_norm(last, *np.ones((4, 2)), data_layout="NCHW"),
        lambda: ops.elementwise_add(first, last),
    ):
        with pytest.raises(rk.RecordKitError, match=r"NCHW.*NHWC.*transfer_layout"):
            compute()


def test_dropout_keeps_the_expected_value():
    x = np.ones(20_000, np.float32)
    with rt.scope_guard(rt.Scope()):
        upscaled, plain = ops.dropout(x, 0.2, dropout_implementation="upscale_in_train"), ops.dropout(x, 0.2)
    assert (set(upscaled.tolist()), set(plain.tolist())) == ({0, 1.25}, {0, 1})
    assert (upscaled.data.mean(), plain.data.mean()) == pytest.approx((1, 0.8), abs=0.02)
    assert not np.array_equal(upscaled.data > 0, plain.data > 0)
    assert not ops.dropout(x, 1, dropout_implementation="upscale_in_train").data.any()


def test_a_seed_repeats_eagerly_and_starts_a_series_in_a_program():
    eager = [ops.dropout(np.ones(64), seed=seed).tolist() for seed in (5, 5, 6)]
    assert eager[0] == eager[1] != eager[2]
    with rt.Program() as program:
        dropped = ops.dropout(np.ones(64), seed=5)
    executor = rt.Executor(rt.Scope())
    assert (
        executor.run(program, fetch=dropped)[0].tolist() == eager[0] != executor.run(program, fetch=dropped)[0].tolist()
    )


def test_the_initializers_follow_their_distributions():
    uniform = ops.uniform_random([20_000], min=2, max=6, seed=0).data
    assert (uniform.dtype, uniform.min(), uniform.max()) == ("float32", pytest.approx(2, 1e-2), pytest.approx(6, 1e-2))
    normal = ops.gaussian_random([20_000], 3, 2, seed=0, dtype="float64").data
    assert (normal.mean(), normal.std()) == pytest.approx((3, 2), abs=0.05)
    assert 3.9 < np.abs(ops.truncated_gaussian_random([20_000], 3, 2, seed=0).data - 3).max() <= 4


def test_an_empty_batch_passes_through_the_image_layers():
    with rt.scope_guard(rt.Scope()), rt.Tape() as tape:
        norm = layers.BatchNorm(2)
        x = ops.pool2d(norm(layers.Conv2D(1, 2, 3)(np.zeros((0, 1, 6, 6), np.float32))), 2)
        loss = ops.mean(ops.softmax_with_cross_entropy(layers.Linear(18, 3)(x), np.zeros(0, np.int64)))
        assert (loss.tolist(), norm.variance.data.tolist()) == ([0], [1, 1])
        assert [gradient.data.any() for _, gradient in tape.backward(loss)] == [False] * 6


def test_reshape_drops_a_lod_that_no_longer_fits():
    assert lod_of(ops.reshape(rk.LoDTensor(np.ones((4, 2)), [[0, 1, 4]]), [2, -1])) == []


def test_a_damaged_tensor_file_is_refused(tmp_path):
    ops.save(np.arange(4, dtype=np.uint8), tmp_path / "x")
    assert ops.load(tmp_path / "x").tolist() == [0, 1, 2, 3]
    with pytest.raises(rk.RecordKitError, match="exists"):
        ops.save(np.arange(2), tmp_path / "x", overwrite=False)
    (tmp_path / "x").write_bytes((tmp_path / "x").read_bytes()[:-1])
    with pytest.raises(rk.CorruptionError, match="cut off"):
        ops.load(tmp_path / "x")


def test_a_result_does_not_change_with_its_input():
    x, channel = rk.LoDTensor(np.ones((2, 2)), [[0, 2]]), np.ones(2)
    slots = {"X": [x], **{slot: [channel] for slot in ("Scale", "Bias", "Mean", "Variance")}}
    normalized = rt.Tape().add_op("batch_norm", slots, {"is_test": True})
    results = ops.reshape(x, [4]), ops.sequence_reshape(x, 1), *normalized["MeanOut"], *normalized["VarianceOut"]
    x.data[:] = channel[:] = 0
    assert [result.data.min() for result in results] == [1] * 4


def test_a_refused_batch_norm_leaves_its_statistics():
    mean, variance = rt.parameter("mean", [0.0], trainable=False), rt.parameter("variance", [1.0], trainable=False)
    with pytest.raises(rk.RecordKitError, match="epsilon must be a number"):
        ops.batch_norm([[2.0], [6.0]], [1.0], [0.0], mean, variance, epsilon="1e-5")
    assert (mean.data.tolist(), variance.data.tolist()) == ([0], [1])
