"""Operators and derived tensors: eagerly, on a Tape and in a Program."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import recordkit as rk
from recordkit import layers, ops, optim
from recordkit import runtime as rt
from tests.ops.cases import lod_of

pytestmark = pytest.mark.filterwarnings("error")

RANDOM = np.random.default_rng(0)
ROWS, ROW, MATRIX = (RANDOM.uniform(0.5, 1.5, shape) for shape in [(5, 2), (2,), (2, 3)])
RAGGED, NESTED = [[0, 2, 2, 5]], [[0, 1, 3], [0, 2, 2, 5]]


def assert_gradient_is_the_slope(function, x):
    with rt.Tape() as tape:
        loss = ops.reduce_sum(ops.square(function(x)))
    (gradient,), direction = tape.gradient(loss, x), RANDOM.normal(size=x.shape)
    moved = (rk.LoDTensor(x.data + step * direction, x.lod) for step in (1e-6, -1e-6))
    above, below = (float(ops.reduce_sum(ops.square(function(it)))) for it in moved)
    assert (gradient.data * direction).sum() == pytest.approx((above - below) / 2e-6, rel=1e-5)
    assert lod_of(gradient) == lod_of(x)


EXPRESSIONS = [
    *("h + h", "2 * h", "1 - h", "h - 1", "h / 3", "3 / h", "-h", "h ** 2", "h ** -0.5", "h * h / (h + 1)"),
    *("sum([h, h, h])", "h @ MATRIX", "h @ ROW", "h * ROW", "ROW - h", "ROWS / h", "ROWS + h", "[1, 2] * h"),
    *("np.float32(2) * h", "h / np.sqrt(2)", "w - h", "w * h", "h / w"),
    *("h ** np.float32(2)", "h ** np.int64(3)"),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("text", EXPRESSIONS)
def test_an_expression_means_the_same_everywhere(text, dtype):
    x, w = rk.LoDTensor(ROWS.astype(dtype), RAGGED), rt.parameter("w", ROW.astype(dtype))
    function = eval(f"lambda h, w=w: {text}", globals() | {"w": w})
    with rt.Tape():
        taped = function(x)
    with rt.Program() as program:
        symbol = function(rt.data("x", x.type))
    for result in function(x), taped, *rt.Executor().run(program, {"x": x}, [symbol]):
        assert (type(result), result.dtype, lod_of(result)) == (rk.LoDTensor, dtype, RAGGED)
        np.testing.assert_allclose(result.data, function(ROWS, ROW), rtol=1e-5, atol=1e-6)
    if dtype == np.float64:
        assert_gradient_is_the_slope(function, x)


@pytest.mark.parametrize(
    ("function", "values", "dtype"),
    [
        (lambda x: x / 2, [0.5, 1.5], "float32"),
        (lambda x: x * 0.5, [0.5, 1.5], "float32"),
        (lambda x: 4 - x, [3, 1], "uint8"),
        (lambda x: x * rk.Tensor([2.0, 4.0]), [2, 12], "float64"),
        (lambda x: 1 - ops.cast(x - 1, "bool"), [1, 0], "int64"),
    ],
)
def test_integers_become_floats_where_they_must(function, values, dtype):
    x = rk.LoDTensor(np.uint8([1, 3]))
    with rt.Program() as program:
        symbol = function(rt.data("x", "uint8"))
    for result in function(x), *rt.Executor().run(program, {"x": x}, [symbol]):
        assert (result.tolist(), result.dtype) == (values, dtype)


def test_an_array_beside_a_tensor_gets_its_gradient():
    x = rk.Tensor(ROWS.astype(np.float32))
    with rt.Tape() as tape:
        y = 2 * (ROW @ rk.Tensor(MATRIX)) + x @ MATRIX
    np.testing.assert_allclose(tape.gradient(y, ROW)[0].data, 10 * MATRIX.sum(1), rtol=1e-6)


def test_numpy_still_takes_a_dense_tensor_for_its_array():
    x, total = rk.LoDTensor(ROWS), np.zeros((5, 2))
    same = total
    total += x
    results = [x - ROW, ROW * x, x / np.float32(2), np.tanh(x), np.add(x, x), x == ROWS, rt.parameter("w", ROW) + ROW]
    assert {type(it) for it in results} == {np.ndarray} and results[5].all() and np.asarray(x) is ROWS
    assert total is same and np.sum(x) == total.sum()
    with rt.Tape():
        assert type(rk.LoDTensor([1, 2]) / np.float32(255)) is np.ndarray


@pytest.mark.parametrize(
    "text",
    [
        *("(h - ROW).flatten()", "copy.copy(h - ROW).copy().max()", "2 ** (h - ROW)", "(h * ROW) ** (h * ROW)"),
        *("5 % (h * ROW)", "1 in h * ROW", "(+(h * ROW)).max()"),
        *("((h - ROWS) ** 2).mean()", "abs(ROWS - h).max(axis=0)", "(h * np.float64(2)).argmax(1)", "(h - ROW).T"),
        *(
            "(h - ROWS)[:, 0]",
            "(h - ROWS)[1:].sum()",
            "(h - ROWS)[h * ROWS > 0.7]",
            "(h + ROW) // 1",
            "np.sum(h / ROW)",
        ),
        *(
            "(h @ MATRIX).astype(int) == 1",
            "(-(h - ROW) / 2).reshape(-1)",
            "str(h * ROW)",
            "(h * ROW != h * ROW).any()",
        ),
    ],
)
def test_what_is_an_array_outside_a_tape_works_as_one_on_it(text):
    expected = eval(text, globals() | {"h": np.tanh(ROWS)})
    with rt.Tape():
        found = eval(text, globals() | {"h": ops.tanh(ROWS)})
    assert type(found) is type(expected)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    "text", ["(h - ROW) ** 2", "(h * ROW)[1:4]", "(h * ROW)[[3, 3]]", "(h * ROW)[2]", "h / (ROW + h)"]
)
def test_it_carries_the_gradient_all_the_same(text):
    assert_gradient_is_the_slope(eval(f"lambda h: {text}"), rk.LoDTensor(ROWS))


def test_arithmetic_needs_no_runtime():
    code = (
        "import sys, recordkit as rk; assert float(1 - rk.Tensor([3])) == -2; assert 'recordkit.ops' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


DERIVATIONS = [
    *("h[:1]", "h[1:]", "h[::-1]", "h[[1, 0, 1]]", "h[np.array([-1])]", "h[0]", "h[-1]", "h[1:][0]", "h[:1][:][::2]"),
    *("h.copy()", "copy.copy(h)", "copy.deepcopy(h)", "h.to_padded(7)", "h.to_padded(length=4)", "list(h)[-1]"),
    *("rk.Batch({'h': h})[1:]['h']", "rk.Batch({'h': h}).take([1, 1])['h']", "rk.LoDTensor(h[-1:].to_padded())"),
    *("rk.Batch({'h': h.to_padded()})['h']", "copy.copy(rk.Tensor(h.to_padded()))", "h.to_padded() * rk.Tensor([2.0])"),
]
ONLY_FOR = {
    0: ["np.asarray(h)", "rk.Tensor(h).copy()", "rk.LoDTensor.from_lengths(h, [1, 4])", "h.tolist()"],
    1: ["h.pad_to(8, 3)"],
    2: ["h.pad_to(8, 3)", "h.flatten()", "h[1][1]"],
}


@pytest.mark.parametrize(
    ("lod", "text"), [(lod, text) for lod in ([], RAGGED, NESTED) for text in DERIVATIONS + ONLY_FOR[len(lod)]], ids=str
)
@pytest.mark.parametrize("rows", [ROWS, ROWS[:, 0]], ids=["matrix", "vector"])
def test_a_derived_tensor_carries_the_gradient(lod, text, rows):
    derive = eval(f"lambda h: {text}", globals() | {"copy": copy})
    assert_gradient_is_the_slope(lambda x: derive(ops.tanh(x)), rk.LoDTensor(rows, lod))
    assert_gradient_is_the_slope(derive, rk.LoDTensor(rows, lod))


@pytest.mark.parametrize(
    "key", [slice(1), slice(None, None, -1), [1, -1, 1], 0, np.int64(-1), np.array(1), []], ids=str
)
@pytest.mark.parametrize("lod", [[], RAGGED, NESTED], ids=str)
def test_a_symbol_is_indexed_as_a_tensor_is(key, lod):
    def compute(graph, x):
        out = ops.square(x[key])
        return [out, *graph.gradient(out, x)]

    x = rk.LoDTensor(ROWS, lod)
    with rt.Tape() as tape:
        wanted = compute(tape, x)
    with rt.Program() as program:
        fetch = compute(program, rt.data("x", x.type))
    assert [it.tolist() for it in rt.Executor().run(program, {"x": x}, fetch)] == [it.tolist() for it in wanted]
    assert fetch[0].lod_level == len(wanted[0].lod)


def test_a_slice_trains_the_encoder_and_a_parameter():
    encoder, head, offsets = layers.GRU(2, 3), layers.Linear(3, 1), rt.parameter("offsets", np.ones((9, 1), np.float32))
    before = [it.data.copy() for it in encoder.parameters()]
    with rt.Tape():
        loss = ops.mean(head(encoder(rk.LoDTensor(ROWS.astype(np.float32), RAGGED))[:1]) + offsets[3:5])
        optim.SGD(1).minimize(loss)
    assert not any(map(np.array_equal, before, (it.data for it in encoder.parameters())))
    assert offsets[2:6].tolist() == [[1], [0.5], [0.5], [1]] and float(offsets[0]) == 1


def shared(h):
    other = rk.LoDTensor([0.0])
    other.share_data_with(h)
    return other


def run_on(h):
    with rt.Program() as program:
        out = 3 * rt.data("x", h.type)
    return rt.Executor().run(program, {"x": h}, [out])[0]


@pytest.mark.parametrize(
    "text",
    [
        *("h.data", "h.data[:2]", "rk.LoDTensor(h.data, RAGGED)", "h[:2].data", "shared(h)", "w.data", "np.tanh(h)"),
        *("np.concatenate([h, h])", "np.asarray(h)[1:]", "h[0] * 2", "h.to_padded().T", "np.from_dlpack(h)"),
        *("rk.LoDTensor.from_list(h.tolist())", "rk.LoDTensor.from_list([h[0], h[1]])", "np.exp(w)"),
        *("h[[1, 0]].data", "h.copy().data", "pickle.loads(pickle.dumps(h))"),
        *("[h, h]", "(ops.mean(h), ops.mean(h))", "[[w]]", "rk.Batch({'h': h}).tolist()[0]['h']", "run_on(h)"),
        "rk.SelectedRows(range(5), h, 9).to_dense()",
    ],
)
def test_a_way_that_cuts_the_gradient_says_so(text):
    w = rt.parameter("w", ROWS)
    with rt.Tape() as tape:
        h = ops.tanh(w)
        loss = ops.mean(h) + ops.mean(eval(text))
        with pytest.warns(rk.RecordKitWarning, match=r"(float64\[.*|'w') .*No gradient flows back.*stop_gradient"):
            tape.backward(loss)


def test_a_float32_scalar_that_numpy_made_is_a_cut_too():
    with rt.Tape() as tape:
        h = ops.tanh(w := rt.parameter("w", np.float32([1, 2])))
        loss = ops.mean(h) + ops.square(h[0] * h[1])
    with pytest.warns(rk.RecordKitWarning, match="taken out of the Tape"):
        tape.gradient(loss, w)


ARRAYS = ["h[0]", "h.to_padded()", "np.asarray(h)", "np.array(h)"]


@pytest.mark.parametrize("array", ARRAYS)
@pytest.mark.parametrize("text", ["a * a", "a.T", "a[[0]]", "a.max()", "np.stack([a, a])", "a.copy()"])
def test_an_array_that_also_goes_to_an_op_hides_no_cut(array, text):
    with rt.Tape() as tape:
        a = eval(array, {"h": ops.tanh(ROWS), "np": np})
        loss = ops.mean(a) + ops.mean(eval(text))
    with pytest.warns(rk.RecordKitWarning, match="No gradient flows back"):
        tape.gradient(loss, ROWS)


@pytest.mark.parametrize("array", ARRAYS)
@pytest.mark.parametrize("change", ["a *= 3", "a[0] = 0", "np.tanh(a, out=a)"])
def test_an_array_that_is_changed_in_place_says_so(array, change):
    with rt.Tape() as tape:
        a = eval(array, {"h": ops.tanh(ROWS), "np": np})
        exec(change)
        loss = ops.mean(a)
    with pytest.warns(rk.RecordKitWarning, match="changed in place"):
        tape.gradient(loss, ROWS)


def test_a_change_through_a_row_changes_the_tensor_and_says_so():
    with rt.Tape() as tape:
        for row in (h := ops.tanh(ROWS)):
            row -= 1
        loss = ops.mean(h)
    with pytest.warns(rk.RecordKitWarning, match="changed in place"):
        tape.gradient(loss, ROWS)


def test_a_padded_array_beside_its_mask_gives_no_warning_and_works_as_any_array(tmp_path):
    x = rk.LoDTensor(ROWS, RAGGED)
    with rt.Tape() as tape:
        padded = (h := x * 2).to_padded()
        assert repr(padded).startswith("array(") and f"{padded}".startswith("[[[")
        assert np.isfinite(padded).all() and np.shape(padded) == (3, 3, 2)
        loss = ops.reduce_sum(ops.elementwise_mul(padded, (padded != 0) * 5.0))
        shown = h.to_padded()
        shown /= 2
        assert (tape.gradient(loss, x)[0].data == 10).all()
        with rk.Writer(tmp_path / "out.rio") as writer:
            writer.write({"rows": x[0]})
    assert rk.open(tmp_path / "out.rio").take([0])["rows"].data.ravel().tolist() == ROWS[:2].ravel().tolist()
    assert type(shown + 1) is type(pickle.loads(pickle.dumps(shown))) is np.ndarray and type(shown.sum()) is np.float64


def test_looking_at_values_and_meant_constants_give_no_warning():
    w = rt.parameter("w", ROWS)
    with rt.Tape() as tape:
        h = ops.tanh(w) * ROWS
        target = np.tanh(ops.stop_gradient(h)) + h.data.max() + np.asarray(rk.LoDTensor(ROWS)[:1])
        loss = ops.mean((h - target) * ops.stop_gradient(h.data))
        assert np.isfinite(h).all() and h.tolist() and h[0].shape == (2,) and float(loss) == loss.data[0]
        assert len(tape.backward(loss)) == 1


def test_what_a_kernel_does_with_its_tensors_is_not_recorded():
    twice = rt.register_op("test_twice")(lambda x: (x + x)[:].copy())
    with rt.Program() as program:
        out = twice(rt.data("x", "float64"))
        assert rt.Executor().run(program, {"x": [1.0]}, [out])[0].tolist() == [2]
    with rt.Tape() as tape:
        twice([1.0])
    assert len(program._nodes) == len(tape._nodes) == 1


def test_one_function_gives_several_gradients_in_one_pass():
    calls, product = [], rt.register_op("test_product")(lambda x, y, z=None: x.data * y.data)

    @product.grad("X", "Y", "Z")
    def product_grad(dout, x, y):
        calls.append(1)
        return dout.data * y.data, dout.data * x.data, None

    x, y = np.array([2.0]), np.array([3.0])
    for graph in rt.Tape(), rt.Program():
        with graph:
            gradients = graph.gradient(product(x, y), [x, y])
        values = gradients if isinstance(graph, rt.Tape) else rt.Executor().run(graph, fetch=gradients)
        assert list(map(float, values)) == [3, 2]
    assert len(calls) == 2
    with pytest.raises(rk.RecordKitError, match="Replace them together"):
        product.grad("X")(lambda dout: dout)
    product.grad("X", "Y", "Z")(lambda dout: dout)
    with rt.Tape() as tape, pytest.raises(rk.RecordKitError, match="a tuple of 3"):
        tape.gradient(product(x, y), x)


def symbol():
    with rt.Program():
        return rt.data("x", "float32[2]")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: float(rk.LoDTensor(ROW)), r"one number.*\(2,\)"),
        (lambda: float(symbol()), "Fetch it with Executor.run"),
        (lambda: symbol() * 2, "inside `with program:`"),
        (lambda: symbol()[:, 0], "ops.slice"),
        (lambda: symbol()[None], "ops.reshape"),
        (lambda: np.sum(symbol()), "'x' has no value.*NumPy"),
        (lambda: np.dot(symbol(), ROW), "'x' has no value.*NumPy"),
        (lambda: rk.LoDTensor(ROWS)[symbol()], "ops.gather"),
        (lambda: rk.LoDTensor.from_list([1, None]) + 1, "has nulls"),
        (lambda: rk.LoDTensor.from_list(["a"]) * 2, "holds no numbers"),
        (lambda: rk.Tensor(np.uint8([1])) * 300, "300 does not fit uint8"),
        (lambda: rk.Tensor(ROWS) + rk.Tensor(MATRIX), r"\(5, 2\) and \(2, 3\)"),
        (lambda: rk.Tensor(ROWS) @ 2, r"use \*"),
    ],
)
def test_a_mistake_is_explained(mistake, message):
    with pytest.raises(rk.RecordKitError, match=message):
        mistake()


def test_what_is_no_number_is_left_to_python():
    for mistake in (lambda: rk.Tensor(ROW) + "1", lambda: None * symbol(), lambda: list(symbol())):
        with pytest.raises(TypeError):
            mistake()
