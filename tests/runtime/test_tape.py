import numpy as np
import pytest

import recordkit as rk
from recordkit import layers, ops, optim
from recordkit import runtime as rt


def test_a_variable_used_twice_gets_the_sum():
    x, unused = np.array([3.0]), np.array([1.0])
    with rt.Tape() as tape:
        square = ops.elementwise_mul(x, x)
        y = ops.sum([square, x, square, ops.stop_gradient(square)])
    dx, dsquare, none = tape.gradient(y, [x, square, unused])
    assert (dx.tolist(), dsquare.tolist(), none) == ([13], [2], None)


def test_sparse_and_dense_gradients_meet():
    table = np.ones((3, 1))
    with rt.Tape() as tape:
        scaled = ops.lookup_table(ops.scale(table, 3), [2, 2], is_sparse=True)
        squared = ops.lookup_table(ops.square(table), [0], is_sparse=True)
    assert tape.gradient(scaled, table)[0].rows.tolist() == [2, 2]
    assert tape.gradient([scaled, squared], table)[0].tolist() == [[2], [0], [6]]


def test_an_outer_tape_sees_what_an_inner_one_does():
    x = np.array([3.0])
    with rt.Tape() as outer, rt.Tape():
        y = ops.square(x)
    assert outer.gradient(y, x)[0].tolist() == [6]


def test_two_optimizers_share_one_backward_pass():
    a, b = rt.parameter("a", [2.0]), rt.parameter("b", [5.0])
    with rt.Tape() as tape:
        loss = ops.elementwise_mul(a, b)
        product = ops.square(loss)
        optim.SGD(1).minimize(loss, [a])
        optim.SGD(1).minimize(loss, [b])
    assert (a.data.tolist(), b.data.tolist()) == ([-3], [3])
    with pytest.raises(rk.RecordKitError, match="since the last update"):
        tape.gradient(product, a)


def test_a_bad_gradient_changes_no_parameter():
    a, b = rt.parameter("a", [2.0]), rt.parameter("b", [5.0])
    with pytest.raises(rk.RecordKitError, match=r"'b'.*Grad has the shape \[2\]"):
        optim.SGD(1).apply_gradients([(a, np.ones(1)), (b, np.ones(2))])
    optim.SGD(1).apply_gradients([(b, np.ones(1))])
    assert (a.data.tolist(), b.data.tolist()) == ([2], [4])


def test_a_program_differentiates_for_an_array_as_a_tape_does():
    x = np.array([3.0])
    with rt.Program() as program:
        y = ops.elementwise_mul(x, x)
    assert rt.Executor().run(program, fetch=program.gradient(y, x))[0].tolist() == [6]


def test_a_lookup_keeps_its_rows_when_the_table_is_trained():
    embedding = layers.Embedding(3, 2, is_sparse=True, padding_idx=-1)
    before = embedding.weight.data.copy()
    with rt.Tape():
        rows = embedding([1, 2])
        optim.Momentum(1).minimize(ops.reduce_sum(rows))
    assert rows.tolist() == [before[1].tolist(), [0, 0]]
    np.testing.assert_allclose(before - embedding.weight.data, [[0, 0], [1, 1], [0, 0]], rtol=1e-6)


@pytest.mark.parametrize("make", [optim.SGD, optim.Momentum, optim.Adagrad, optim.Adam])
def test_layers_train_alike_both_ways(make):
    images = rk.Tensor(np.random.default_rng(0).random((4, 5, 5, 2), np.float32), "NHWC")
    # With names, the initial values do not depend on how many layers other tests have made.
    network = [
        layers.Conv2D(2, 3, 3, act="relu", name="conv2d_0"),
        layers.BatchNorm(3),
        layers.Linear(27, 2, name="linear_0"),
    ]

    def step(optimizer, x):
        for layer in network:
            x = layer(x)
        loss = ops.mean(ops.softmax_with_cross_entropy(ops.dropout(x, 0.1), [0, 1, 1, 0]))
        optimizer.minimize(loss)
        return loss

    with rt.Program() as program:
        loss = step(make(0.01), rt.data("images", "float32[5,5,2]"))
    executor, optimizer = rt.Executor(rt.Scope()), make(0.01)
    with rt.Tape():
        eager = [step(optimizer, images).tolist() for _ in range(5)]
    assert [executor.run(program, {"images": images}, [loss])[0].tolist() for _ in range(5)] == eager
    assert eager[-1] < eager[0]


def test_a_new_parameter_is_new_even_with_an_old_name():
    old = rt.parameter("w", [1.0])
    old.data[:] = 7
    assert (rt.parameter("w", [2.0, 2.0]).data.tolist(), old.data.tolist()) == ([2, 2], [7])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda tape: tape.add_op("relux"), "Did you mean 'relu'"),
        (lambda tape: tape.add_op("relu"), "needs the input X"),
        (lambda tape: tape.add_op("relu", {"Input": [1.0]}), "no input 'Input'"),
        (lambda tape: tape.add_op("scale", {"X": [1.0]}, {"scal": 2}), "Did you mean 'scale'"),
        (lambda tape: tape.add_op("reshape", {"X": [1.0]}), "needs the attribute 'shape'"),
        (lambda tape: ops.scale([1.0], "twice"), r"scale\(X=float64\[1\], scale='twice'\)"),
        (lambda tape: ops.concat(np.ones((2, 2))), "takes a list of tensors"),
        (lambda tape: ops.tanh(np.ones(2, np.uint8)), "not uint8. Use ops.cast"),
        (lambda tape: ops.relu(rk.SelectedRows([0], [1.0], 2)), "cannot be SelectedRows"),
        (lambda tape: ops.relu(rk.LoDTensor.from_list([[1], [2, None]])), "null in record 1 of 2"),
        (lambda tape: ops.cast(rk.LoDTensor.from_list(["a"]), "int64"), "holds string"),
        (lambda tape: ops.lookup_table(np.ones((2, 2)), [0, 2]), "id 2, at position 1.*has 2 rows"),
        (lambda tape: optim.SGD(1).minimize(ops.relu(rt.parameter("w", [1.0, 2.0]))), "Use ops.mean"),
        (lambda tape: optim.SGD(1).minimize(ops.mean([1.0])), "no trainable parameter"),
        (lambda tape: tape.backward(ops.accuracy(rt.parameter("w", [[1.0]]), [0])), "accuracy has no gradient"),
        (lambda tape: tape.gradient(ops.relu([1.0]), [], [np.ones(2)]), "that output's shape"),
        (lambda tape: rt.data("x", "int64"), "inside `with Program"),
    ],
)
def test_a_mistake_is_explained(mistake, message):
    with rt.Tape() as tape, pytest.raises(rk.RecordKitError, match=message):
        mistake(tape)


def test_a_user_registers_an_op():
    @rt.register_op("test_row_norm")
    def row_norm(x, *, power=2):
        return (np.abs(x.data) ** power).sum(1) ** (1 / power)

    @row_norm.grad("X")
    def row_norm_grad(dout, x, out):
        return (dout.data / out.data)[:, None] * x.data

    x = rk.LoDTensor([[0.0, 4.0]], [[0, 0, 1]])
    with rt.Program() as program:
        symbol = rt.data("x", x.type)
        norm = program.add_op("test_row_norm", {"X": [symbol]})["Out"][0]
        fetch = [norm, *program.gradient(ops.mean(norm), symbol)]
    assert [it.tolist() for it in rt.Executor().run(program, {"x": x}, fetch)] == [[[], [4]], [[], [[0, 1]]]]
    assert row_norm([[3.0, 4.0]], power=1).tolist() == [7]
    row_norm.infer(lambda x: x)
    with pytest.raises(rk.RecordKitError, match="shape inference promised"):
        row_norm(x)
    with pytest.raises(rk.RecordKitError, match="already registered"):
        rt.register_op("relu")(lambda x: x)
    with pytest.raises(rk.RecordKitError, match="Did you mean 'dout'"):
        row_norm.grad("X")(lambda d_out: d_out)
