import tracemalloc

import numpy as np
import pytest

import recordkit as rk
from recordkit import layers, ops, optim
from recordkit import runtime as rt


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_set_feed_variable_shares_and_grows_and_the_feed_op_copies(scope):
    with rt.Program() as program:
        *_, x = (rt.data(name, "float64[*]") for name in "abx")
    given = rk.LoDTensor(np.ones(3), [[0, 1, 3]], "NHWC")
    rt.set_feed_variable(scope, given, "feed", 2)
    assert scope.find_var("feed").get() == [None, None, given]
    given.data[0] = 5
    (first,) = rt.Executor().run(program, fetch=[x])
    assert rt.get_fetch_variable(scope, "fetch", 0) is first
    given.data[0] = 6
    (second,) = rt.Executor().run(program, fetch=["x"])
    assert (first.tolist(), second.tolist(), first.layout) == ([[5], [1, 1]], [[6], [1, 1]], "NHWC")
    with pytest.raises(rk.RecordKitError, match="nothing at index 1"):
        rt.get_fetch_variable(scope, "fetch", 1)


def test_what_is_fed_stays_in_the_feed_list(scope):
    with rt.Program() as program:
        total = ops.elementwise_add(rt.data("a", "int32"), rt.data("b", "int32"))
    assert rt.Executor().run(program, {"a": [1], "b": [2]}, [total])[0].tolist() == [3]
    assert rt.Executor().run(program, {"b": [5]}, [total])[0].tolist() == [6]
    assert rt.Executor(scope.new_scope()).run(program, fetch=[total])[0].tolist() == [6]


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({}, r"'x' \(feed index 0\) was given no value"),
        ({"xx": 1}, "Did you mean 'x'"),
        ({"x": np.ones((2, 3))}, r"'x'.*float32\[3\].*float64\[3\]"),
        ({"x": np.ones((2, 4), np.float32)}, r"float32\[\?,3\].*float32\[2,4\]"),
        ({"x": rk.LoDTensor(np.ones((2, 3), np.float32), [[0, 2]])}, r"float32\[3\].*float32\[\*,3\]"),
        ({"x": [["a"]]}, "does not fit"),
        ({"x": rk.Tensor(np.ones((2, 3), np.float32), "NHWC")}, "declared as NCHW, but was given NHWC"),
    ],
)
def test_a_bad_feed_is_explained(feed, message):
    with rt.Program() as program:
        y = ops.relu(rt.data("x", "float32[3]", layout="NCHW"))
    with pytest.raises(rk.RecordKitError, match=message):
        rt.Executor().run(program, feed, [y])


def test_a_mistake_is_reported_as_the_op_is_added():
    with rt.Program(), pytest.raises(rk.RecordKitError) as raised:
        ops.mul(rt.data("image", "float32[3]"), rt.parameter("w", np.ones((4, 2), np.float32)))
    assert str(raised.value).startswith("mul(X='image' float32[?,3], Y='w' float32[4,2]): As matrices, X has 3 columns")


def test_only_what_is_needed_runs():
    with rt.Program() as program:
        wanted = ops.relu(rt.data("x", "float64"))
        ops.lookup_table(np.ones((2, 2)), rt.data("never_fed", "int64"))
    assert rt.Executor().run(program, {"x": [-1.0]}, [wanted])[0].tolist() == [0]


def test_intermediates_are_freed():
    with rt.Program() as program:
        x = rt.data("x", "float64")
        for _ in range(30):
            x = ops.tanh(x)
    feed = {"x": np.ones(1 << 17)}
    assert peak_bytes(lambda: rt.Executor().run(program, feed, [x])) < 5 * feed["x"].nbytes


@pytest.mark.parametrize("make", [optim.SGD, optim.Adagrad, lambda rate: optim.Adam(rate, lazy_mode=True)])
def test_a_sparse_step_costs_the_batch_and_updates_in_place(make, scope):
    initial = np.ones((200_000, 8), np.float32)
    with rt.Program() as program:
        table, ids = rt.parameter("table", initial), rt.data("ids", "int64[*]")
        rows = ops.sum([ops.lookup_table(table, ids, is_sparse=True) for _ in range(2)])
        ((_, gradient),) = rt.append_backward(ops.mean(ops.sequence_pool(rows, "sum")))
    with program:
        make(0.1).apply_gradients([(table, ops.scale(gradient, 0.5))])
    feed = {"ids": [[7, 3], [7]]}
    (fetched,) = rt.Executor().run(program, feed, ["table@GRAD"])
    assert (fetched.rows.tolist(), fetched.value.data[:, 0].tolist()) == ([3, 7], [2 / 16, 4 / 16])
    stored = scope.find_var("table").get().data
    assert peak_bytes(lambda: rt.Executor().run(program, feed)) < initial.nbytes / 20
    assert scope.find_var("table").get().data is stored
    assert np.flatnonzero(stored[:, 0] != 1).tolist() == [3, 7]
    assert initial.min() == 1


def test_later_runs_change_no_fetched_value():
    with rt.Program() as program:
        w = rt.parameter("w", np.ones((2, 1)))
        fetch = [w, ops.reshape(w, [2]), ops.lookup_table(w, [1])]
        optim.SGD(1).minimize(ops.mean(w))
        fetch.append(ops.reduce_sum(w))  # which comes after the update, and so sees it
    first, second = (rt.Executor().run(program, fetch=fetch) for _ in range(2))
    assert [value.tolist() for value in first] == [[[0.5], [0.5]], [1, 1], [[1]], [1]]
    assert [value.tolist() for value in second] == [[[0], [0]], [0.5, 0.5], [[0.5]], [0]]


@pytest.mark.parametrize("bad", [{"label": [0, 9]}, {"label": [0]}, {"late": [5]}, {"rate": [0.1, 0.1]}])
def test_a_failed_run_changes_no_parameter(bad, scope):
    with rt.Program() as program:
        first, second = layers.Linear(2, 3), layers.BatchNorm(3)
        scores = second(first(rt.data("x", "float32[2]")))
        loss = ops.mean(ops.softmax_with_cross_entropy(scores, rt.data("label", "int64")))
        for optimizer, layer in (optim.Adam(), first), (optim.SGD(rt.data("rate", "float32")), second):
            optimizer.minimize(loss, layer.parameters())
        late = ops.lookup_table(first.weight, rt.data("late", "int64"))
    feed = {"x": [[1, 2], [3, 5]], "label": [0, 1], "late": [0], "rate": [0.1]}

    def state():
        values = {name: scope.find_var(name).get() for name in scope.local_var_names()}
        return {name: value.tolist() for name, value in values.items() if isinstance(value, rk.LoDTensor)}

    rt.Executor().run(program, feed, [late])
    before = state()
    with pytest.raises(rk.RecordKitError, match=f"'{next(iter(bad))}'"):
        rt.Executor().run(program, feed | bad, [late])
    assert state() == before
    rt.Executor().run(program, feed, [late])
    assert state() != before


def test_a_clone_for_tests_uses_the_parameters_and_changes_none():
    with rt.Program() as program:
        norm = layers.BatchNorm(1, momentum=0.5, epsilon=0)
        x = rt.data("x", "float32[1]")
        y = ops.dropout(ops.sum([norm(x), norm(x)]), 0.5)
        optim.SGD(0).minimize(ops.mean(y))
    feed = {"x": [[3], [5]]}
    rt.Executor().run(program, feed)
    assert (norm.mean.data.tolist(), norm.variance.data.tolist()) == ([3], [1])  # moved twice, half way each time
    testing = program.clone(for_test=True)
    assert [it.tolist() for it in rt.Executor().run(testing, feed, [y, norm.mean])] == [[[0], [2]], [3]]
    assert "sgd" in str(program)
    assert "sgd" not in str(testing)


def test_a_program_may_grow_between_runs_and_the_rate_may_change():
    with rt.Program() as program:
        w = rt.parameter("w", ops.fill_constant([1], "float64", 4))
        loss = ops.mean(w)
    assert rt.Executor().run(program, fetch=[w])[0].tolist() == [4]
    sgd = optim.SGD(1)
    sgd.minimize(loss)
    assert rt.Executor().run(program, fetch=[w])[0].tolist() == [3]
    sgd.learning_rate = 0.5
    assert rt.Executor().run(program, fetch=[w])[0].tolist() == [2.5]


def test_a_child_scope_trains_its_parents_parameter(scope):
    scope.var("w").set(np.array([10.0]))
    with rt.Program() as program:
        optim.SGD(1).minimize(ops.mean(rt.parameter("w", [0.0])))
    rt.Executor(scope.new_scope()).run(program)
    assert scope.find_var("w").get().tolist() == [9]
    scope.var("w").set(np.zeros(2))
    with pytest.raises(rk.RecordKitError, match=r"'w' is float64\[1\], but the scope holds float64\[2\]"):
        rt.Executor().run(program)


def test_a_symbol_belongs_to_its_program():
    with rt.Program():
        x = rt.data("x", "float32")
    with pytest.raises(rk.RecordKitError, match="belongs to a Program"):
        ops.relu(x)
    with rt.Program(), pytest.raises(rk.RecordKitError, match="another Program"):
        ops.relu(x)


def test_the_feed_ops_copy_is_a_variable_but_is_neither_saved_nor_a_parameter(scope, tmp_path):
    with rt.Program() as program:
        total = ops.mean(rt.data("x", "float64"))
    given = np.ones(2)
    rt.set_feed_variable(scope, given, "feed", 0)
    rt.Executor().run(program, fetch=[total])
    given[:] = 7
    assert (scope.find_var("x").get().tolist(), scope.find_var("feed").get()[0].tolist()) == ([1, 1], [7, 7])
    rt.save(tmp_path / "params", scope)
    rt.load(tmp_path / "params", restored := rt.Scope())
    assert restored.find_var("x") is None
    assert rt.parameter("x", [3.0, 4.0]).data.tolist() == [3, 4]


def test_a_child_scope_follows_its_parents_feed_list(scope):
    with rt.Program() as program:
        total = ops.elementwise_add(rt.data("a", "int64"), rt.data("b", "int64"))
    executor = rt.Executor(scope.new_scope())
    for standing in 10, 20:
        rt.set_feed_variable(scope, np.array([standing]), "feed", 0)
        assert executor.run(program, {"b": [1]}, [total])[0].tolist() == [standing + 1]


@pytest.mark.parametrize(("type", "remedy"), [("feed", "rt.data"), ("fetch", "Executor.run"), ("read", "ops.read")])
def test_the_executors_own_ops_are_not_added_by_name(type, remedy):
    with pytest.raises(rk.RecordKitError, match=remedy):
        rt.Program().add_op(type)
