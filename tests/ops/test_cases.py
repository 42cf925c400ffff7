import json

import numpy as np
import pytest

import recordkit as rk
from recordkit import ops, optim
from recordkit import runtime as rt
from recordkit.runtime.spec import shapes_agree, spec_of
from tests.ops.cases import CASES, DATA, assert_close, slots_of, value_of


def on_tape(case, inputs):
    with rt.Tape() as tape:
        outputs = tape.add_op(case["op"], inputs, case["attrs"])
    return {slot: outputs[slot] for slot in case.get("outputs", outputs)}, gradients(tape, case, inputs, outputs)


def in_program(case, inputs):
    feed = {f"{slot}{n}": value for slot, values in inputs.items() for n, value in enumerate(values)}
    with rt.Program() as program:
        declared = {
            name: rt.data(name, rk.LoDTensor(it.value).type if hasattr(it, "rows") else it.type)
            for name, it in feed.items()
        }
        symbols = {slot: [declared[f"{slot}{n}"] for n in range(len(values))] for slot, values in inputs.items()}
        outputs = program.add_op(case["op"], symbols, case["attrs"])
    wanted = {slot: outputs[slot] for slot in case.get("outputs", outputs)}, gradients(program, case, symbols, outputs)

    def run(fetch):
        values = rt.Executor(rt.Scope()).run(program, feed, fetch)
        for symbol, spec in zip(fetch, map(spec_of, values), strict=True):
            assert shapes_agree(symbol.shape, spec.shape)
            assert (symbol.dtype, symbol.lod_level) == (spec.dtype, spec.lod_level)
        return values

    return [{slot: run(fetch) for slot, fetch in slots.items()} for slots in wanted]


def gradients(graph, case, inputs, outputs):
    if "in_grads" not in case:
        return {}
    ((slot, douts),) = slots_of(case["out_grads"]).items()
    return {name: graph.gradient(outputs[slot], inputs[name], output_gradients=douts) for name in case["in_grads"]}


def test_all_cases_are_here():
    assert (len(CASES), len({case["op"] for case in CASES})) == (372, 63)


@pytest.mark.parametrize("run", [on_tape, in_program])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case, run):
    if case.get("error"):
        with pytest.raises(rk.RecordKitError, match=f"{case['op']}|outside a table"):
            run(case, slots_of(case["inputs"]))
        return
    inputs = slots_of(case["inputs"])
    outputs, input_gradients = run(case, inputs)
    for slot, wanted in slots_of(case["outputs"]).items():
        for got, want in zip(outputs[slot], wanted, strict=True):
            assert_close(got, want)
    for slot, wanted in slots_of(case.get("in_grads", {})).items():
        for got, want, input in zip(input_gradients[slot], wanted, inputs[slot], strict=True):
            assert_close(got, want if hasattr(want, "rows") else rk.LoDTensor(want.data, want.lod or input.lod))
    for slot, originals in slots_of(case["inputs"]).items():
        for value, original in zip(inputs[slot], originals, strict=True):
            assert_close(value, original)


@pytest.mark.parametrize("case", json.loads((DATA / "serialization.json").read_text()), ids=lambda case: case["name"])
def test_serialized_bytes(case, tmp_path):
    value, path = value_of(case["value"]), tmp_path / "tensor"
    ops.save(value, path)
    assert path.read_bytes().hex() == case["hex"]
    assert_close(ops.load(path), value)
    with rt.Program() as program:
        ops.save(ops.load(path), tmp_path / "again")
    rt.Executor(rt.Scope()).run(program)
    assert (tmp_path / "again").read_bytes().hex() == case["hex"]


TRAJECTORY = json.loads((DATA / "trajectory.json").read_text())


@pytest.mark.parametrize("way", ["tape", "program"])
@pytest.mark.parametrize("run", TRAJECTORY["runs"], ids=lambda run: run["name"])
def test_trajectory(run, way):
    table, w, b = (rt.parameter(name, value_of(TRAJECTORY["initial"][name])) for name in ("embedding", "w", "b"))
    optimizer = {"sgd": optim.SGD, "adam": optim.Adam}[run["optimizer"]](run["learning_rate"], **run["attrs"])
    batches = [{name: value_of(value) for name, value in batch.items()} for batch in TRAJECTORY["batches"]]

    def step(ids, label):
        pooled = ops.sequence_pool(ops.lookup_table(table, ids, is_sparse=True), "average")
        loss = ops.mean(ops.softmax_with_cross_entropy(ops.elementwise_add(ops.mul(pooled, w), b), label))
        optimizer.minimize(loss)
        return loss

    with rt.scope_guard(rt.Scope()) as scope:
        if way == "tape":
            with rt.Tape():
                losses = [step(**batch) for batch in batches]
        else:
            with rt.Program() as program:
                loss = step(rt.data("ids", "int64[*,1]"), rt.data("label", "int64[1]"))
            losses = [rt.Executor().run(program, batch, [loss])[0] for batch in batches]
    np.testing.assert_allclose([loss.data.item() for loss in losses], run["losses"], rtol=1e-4, atol=1e-5)
    for name, want in run["final"].items():
        assert_close(scope.find_var(name).get(), value_of(want))
