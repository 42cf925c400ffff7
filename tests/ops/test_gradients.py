"""Every gradient against finite differences, in float64."""

import numpy as np
import pytest

import recordkit as rk
from recordkit import ops
from recordkit import runtime as rt
from recordkit.runtime.registry import _ops
from tests.ops.cases import CASES, slots_of

RANDOM = np.random.default_rng(0)
TWO_LEVELS = [[0, 2, 2, 4], [0, 1, 1, 4, 6]]


def tensor(*shape, lod=(), layout=None):
    return rk.LoDTensor(RANDOM.uniform(0.5, 1.5, shape), lod, layout)


def integers(*values):
    return rk.LoDTensor(np.array(values))


def channels(count):
    return {slot: [tensor(count)] for slot in ("Scale", "Bias", "Mean", "Variance")}


def widened(value):
    return rk.LoDTensor(value.data.astype(np.float64), value.lod) if value.dtype.kind == "f" else value


def is_differentiable(case):
    is_dense = not any("rows" in value for values in case["inputs"].values() for value in values)
    is_smooth = case["name"] not in ("relu/extremes", "cast/float32_to_int32")
    has_floats = is_dense and any(it["dtype"].startswith("float") for it in next(iter(case["inputs"].values()), []))
    return has_floats and is_smooth and not case.get("error") and _ops[case["op"]].gradients


PADDLES = [
    pytest.param(
        case["op"],
        {slot: list(map(widened, values)) for slot, values in slots_of(case["inputs"]).items()},
        {name: value for name, value in case["attrs"].items() if name != "in_dtype"},
        id=case["name"],
    )
    for case in CASES
    if is_differentiable(case)
]
OURS = [
    ("dropout", {"X": [tensor(4, 5)]}, {"seed": 1}),
    ("dropout", {"X": [tensor(4, 5)]}, {"seed": 1, "dropout_implementation": "upscale_in_train"}),
    ("transfer_layout", {"X": [tensor(2, 3, 4, 2, layout="NHWC")]}, {"dst_layout": "NCHW"}),
    ("add_channel_bias", {"X": [tensor(2, 3, 2, 2)], "Bias": [tensor(3)]}, {}),
    ("matmul", {"X": [tensor(3)], "Y": [tensor(2, 3, 4)]}, {}),
    ("matmul", {"X": [tensor(2, 1, 3, 2)], "Y": [tensor(3, 4, 3)]}, {"transpose_X": True, "transpose_Y": True}),
    ("elementwise_div", {"X": [tensor(3)], "Y": [tensor(2, 3, 2)]}, {"axis": 1}),
    ("transpose", {"X": [tensor(2, 3, 4)]}, {"axis": [-1, 0, 1]}),
    ("lookup_table", {"W": [tensor(4)], "Ids": [rk.LoDTensor([[1, 3], [1, 0]])]}, {"padding_idx": 3}),
    ("batch_norm", {"X": [tensor(90, 2, 3)], **channels(2)}, {}),
    (
        "conv2d",
        {"Input": [tensor(1, 2, 4, 4)], "Filter": [tensor(4, 1, 2, 2)]},
        {"groups": 2, "paddings": [0, 1, 2, 0]},
    ),
    ("pool2d", {"X": [tensor(1, 2, 5, 5)]}, {"pooling_type": "avg", "ksize": 2, "strides": 2, "ceil_mode": True}),
    ("sequence_reverse", {"X": [tensor(6, 2, lod=TWO_LEVELS)]}, {}),
    ("sequence_concat", {"X": [tensor(6, 2, lod=TWO_LEVELS), tensor(6, 2, lod=TWO_LEVELS)]}, {}),
    ("sequence_expand", {"X": [tensor(6, 2, lod=TWO_LEVELS)], "Y": [tensor(5, lod=[[0, 2, 2, 5]])]}, {}),
    ("sequence_pad", {"X": [tensor(6, 2, lod=TWO_LEVELS)], "PadValue": [tensor(2)]}, {}),
    ("sequence_conv", {"X": [tensor(6, 2, lod=TWO_LEVELS)], "Filter": [tensor(4, 3)]}, {"contextLength": 2}),
    (
        "sequence_slice",
        {"X": [tensor(6, lod=TWO_LEVELS)], "Offset": [integers(0, 0, 1, 1)], "Length": [integers(1, 0, 2, 0)]},
        {},
    ),
    *(
        (
            op,
            {
                "Input": [tensor(6, 2 * gates, lod=TWO_LEVELS)],
                "Weight": [tensor(2, 2 * gates)],
                **{slot: [tensor(*shape)] for slot, shape in more.items()},
            },
            {"is_reverse": is_reverse, **attrs},
        )
        for op, gates, more, attrs in [
            ("lstm", 4, {}, {}),
            ("lstm", 4, {"Bias": [14], "H0": [4, 2], "C0": [4, 2]}, {}),
            ("lstm", 4, {"Bias": [1, 8], "C0": [4, 2]}, {"use_peepholes": False}),
            ("gru", 3, {}, {}),
            ("gru", 3, {"Bias": [6], "H0": [4, 2]}, {"origin_mode": True}),
        ]
        for is_reverse in (False, True)
    ),
    *(
        (
            "sequence_attention",
            {slot: [tensor(6, width, lod=TWO_LEVELS)] for slot, width in {"Q": 4, "K": 4, "V": 6}.items()},
            {"heads": 2, "causal": causal},
        )
        for causal in (False, True)
    ),
    (
        "linear_chain_crf",
        {
            "Emission": [tensor(6, 3, lod=TWO_LEVELS)],
            "Transition": [tensor(5, 3)],
            "Label": [integers(2, 0, 0, 1, 2, 1)],
        },
        {},
    ),
    ("layer_norm", {"X": [tensor(2, 3, 2)], "Bias": [tensor(3, 2)]}, {"begin_norm_axis": -2}),
    ("gather", {"X": [tensor(3)], "Index": [integers(2, 2, 0)]}, {}),
    ("subscript", {"X": [tensor(6, 2, lod=TWO_LEVELS)], "Index": [integers(-1, 0, 1, 2)]}, {}),
    ("subscript", {"X": [tensor(6, 2, lod=TWO_LEVELS)]}, {"bounds": [None, None, -2]}),
    ("subscript", {"X": [tensor(3, 2)]}, {"at": -1}),
    ("pow", {"X": [tensor(3)]}, {"factor": -1.5}),
    ("pow", {"X": [tensor(3)]}, {"factor": 0}),
]


@pytest.mark.parametrize(("op", "inputs", "attrs"), PADDLES + OURS)
def test_the_gradient_is_the_slope(op, inputs, attrs):
    random = np.random.default_rng(1)
    followed = sorted({position for gradient in _ops[op].gradients.values() for position in gradient.followed_outputs})
    slots = [_ops[op].signature.outputs[position] for position in followed]
    with rt.Tape() as tape:
        outputs = tape.add_op(op, inputs, attrs)
    weights = [random.normal(size=outputs[slot][0].shape) for slot in slots]

    def loss():
        again = rt.Tape().add_op(op, inputs, attrs)
        return sum((again[slot][0].data * weight).sum() for slot, weight in zip(slots, weights, strict=True))

    sources = [value for slot in _ops[op].gradients for value in inputs.get(slot, []) if value.dtype.kind == "f"]
    gradients = tape.gradient([outputs[slot][0] for slot in slots], sources, weights)
    for source, gradient in zip(sources, gradients, strict=True):
        dense = gradient.to_dense() if isinstance(gradient, rk.SelectedRows) else gradient
        # An ignored label is a marker and not a number, so it has no slope.
        movable = source.data != attrs.get("ignore_index", -100)
        for _ in range(3):
            original, direction = source.data, random.normal(size=source.shape) * movable
            ends = []
            for step in (1e-6, -1e-6):
                source.data = original + step * direction
                ends.append(loss())
            source.data = original
            assert (dense.data * direction).sum() == pytest.approx((ends[0] - ends[1]) / 2e-6, rel=1e-5, abs=1e-6)


def test_no_gradient_goes_unchecked():
    checked = {case.values[0] for case in PADDLES} | {case[0] for case in OURS}
    ours = {name for name, op in _ops.items() if op.gradients and op._kernel.__module__.startswith("recordkit.ops")}
    assert checked == ours


def test_the_padding_row_and_ignored_labels_learn_nothing():
    table, ids = np.ones((3, 2)), rk.LoDTensor([0, 1, 2, 1], [[0, 3, 4]])
    with rt.Tape() as tape:
        pooled = ops.sequence_pool(ops.lookup_table(table, ids, is_sparse=True, padding_idx=2), "sum")
        loss = ops.softmax_with_cross_entropy(pooled, [0, -100])
    (gradient,) = tape.gradient(loss, table)
    assert gradient.rows.tolist() == [0, 1, 2, 1]
    assert gradient.value.data.tolist() == [[-0.5, 0.5], [-0.5, 0.5], [0, 0], [0, 0]]


def test_of_equal_maxima_only_the_first_gets_the_gradient():
    images, rows = np.ones((1, 1, 2, 2)), rk.LoDTensor(np.ones(3), [[0, 3]])
    with rt.Tape() as tape:
        outputs = [ops.pool2d(images, 2), ops.sequence_pool(rows, "max")]
    assert [it.tolist() for it in tape.gradient(outputs, [images, rows])] == [[[[[1, 0], [0, 0]]]], [[1, 0, 0]]]
