"""Saving a Program with its parameters, and predicting from the file."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import recordkit as rk
from recordkit import layers, ops, optim
from recordkit import runtime as rt
from recordkit.runtime.checkpoint import read_variables, write_variables
from recordkit.runtime.registry import _ops
from tests.ops.cases import CASES, assert_close, slots_of

GOLDEN = Path(__file__).parents[1] / "golden"
WORDS = [[1, 2, 3], [], [4, 0]]


def tagger(words, tags):
    """It has every kind of sequence layer, and ops that act differently in a test."""
    h = ops.dropout(layers.Embedding(5, 4, is_sparse=True, name="words")(words), 0.25)
    h = layers.GRU(4, 2, bidirectional=True, name="gru")(layers.LSTM(4, 4, name="lstm")(h))
    h = layers.LayerNorm(4, name="norm")(h + 0.5 * layers.SelfAttention(4, 2, causal=True, name="attention")(h))
    emission, crf = layers.Linear(4, 3, name="head")(layers.BatchNorm(4, name="batch")(h)), layers.CRF(3, name="crf")
    fetch = [crf.decode(emission), ops.cast(1 - emission[::2] ** 2, np.float64)]
    optim.Adam(0.05).minimize(ops.mean(crf(emission, tags)))
    return fetch


@pytest.fixture
def saved(tmp_path):
    """The file of a model that was trained through a reader, and what it predicts for WORDS."""
    with rk.Writer(tmp_path / "train.rio") as writer:
        writer.write_batch({"tags": [[0, 1, 2], [], [1, 1]], "words": WORDS, "text": ["a", "b", "c"]})
    with rt.Program() as program:
        fields = ops.read(ops.batch(ops.create_recordio_file_reader(tmp_path / "train.rio"), 3), repeat=True)
        fetch = tagger(fields["words"], fields["tags"])
    executor = rt.Executor(rt.Scope())
    for _ in range(5):
        executor.run(program)
    rt.save_model(tmp_path / "model", program, fetch, executor.scope)
    wanted = executor.run(program.clone(for_test=True), {"words": WORDS}, fetch)
    (tmp_path / "train.rio").unlink()
    return tmp_path / "model", [it.tolist() for it in wanted]


def test_another_process_predicts_the_same_without_the_code(saved):
    code = "import sys; from recordkit import runtime as rt\n"
    code += f"print([it.tolist() for it in rt.load_model(sys.argv[1]).predict({{'words': {WORDS}}})])\n"
    code += "assert 'recordkit.layers' not in sys.modules"
    assert json.loads(subprocess.check_output([sys.executable, "-c", code, saved[0]])) == saved[1]


def test_a_model_keeps_to_itself_and_has_only_what_it_needs(saved, scope):
    before, model = scope.local_var_names(), rt.load_model(saved[0])
    feeds = [{"words": WORDS, "tags": None}, rk.Batch({"words": WORDS, "text": ["a", "b", "c"]})] * 8
    with ThreadPoolExecutor(4) as pool:
        assert all([it.tolist() for it in results] == saved[1] for results in pool.map(model.predict, feeds))
    assert (model.inputs, scope.local_var_names()) == ({"words": "int64[*]"}, before)
    with pytest.raises(rk.RecordKitError, match=r"'words'.* no value"):
        model.predict({"word": WORDS})
    rt.load(saved[0])
    assert "lstm.weight" in scope.local_var_names() and "lstm.weight@moment1" not in scope.local_var_names()


def test_the_golden_model_predicts_as_it_did_and_is_written_alike(tmp_path):
    wanted = json.loads((GOLDEN / "model-v1.json").read_text())
    tags, scores = rt.load_model(GOLDEN / "model-v1.bin").predict({"words": WORDS})
    assert tags.tolist() == wanted["tags"]
    np.testing.assert_allclose(scores.data, wanted["scores"], rtol=1e-4, atol=1e-5)
    rt.load(GOLDEN / "model-v1.bin")
    with rt.Program() as program:
        fetch = tagger(rt.data("words", "int64[*]"), rt.data("tags", "int64[*]"))
    rt.save_model(tmp_path / "again", program, fetch)
    assert (tmp_path / "again").read_bytes() == (GOLDEN / "model-v1.bin").read_bytes()


@pytest.mark.parametrize("case", {it["op"]: it for it in CASES if "outputs" in it}.values(), ids=lambda it: it["op"])
def test_every_op_can_be_saved(case, tmp_path):
    with rt.Program() as program:
        outputs = program.add_op(case["op"], slots_of(case["inputs"]), case["attrs"])
    fetch = [symbol for slot in case["outputs"] for symbol in outputs[slot]]
    rt.save_model(tmp_path / "model", program, fetch)
    wanted = rt.Executor().run(program.clone(for_test=True), fetch=fetch)
    for got, want in zip(rt.load_model(tmp_path / "model").predict({}), wanted, strict=True):
        assert_close(got, want)


def test_a_declared_layout_is_kept(tmp_path):
    with rt.Program() as program:
        out = layers.Conv2D(2, 3, 2)(rt.data("images", "float32[4,4,2]", "NHWC"))
    feed = {"images": np.ones((1, 4, 4, 2), np.float32)}
    (want,) = rt.Executor().run(program, feed, [out])
    rt.save_model(tmp_path / "model", program, out.name)
    (got,) = rt.load_model(tmp_path / "model").predict(feed)
    assert (got.tolist(), got.layout) == (want.tolist(), "NHWC")


def test_an_op_of_the_users_must_be_registered_to_load(tmp_path, monkeypatch):
    halve = rt.register_op("test_halve")(lambda x, *, by=2: x.data / by)
    with rt.Program() as program:
        good, bad = halve(rt.data("x", "float64")), halve([1.0], by=object())
    rt.save_model(tmp_path / "model", program, good)
    with pytest.raises(rk.RecordKitError, match=r"attribute by=.* cannot be saved"):
        rt.save_model(tmp_path / "model", program, bad)
    assert rt.load_model(tmp_path / "model").predict({"x": [3.0]})[0].tolist() == [1.5]
    monkeypatch.delitem(_ops, "test_halve")
    with pytest.raises(rk.RecordKitError, match=r"'test_halve'.*Import the module that registers it"):
        rt.load_model(tmp_path / "model")


def test_what_cannot_be_served_is_refused_and_nothing_is_written(tmp_path):
    with rt.Program() as program:
        out = layers.Linear(2, 1, name="head")(rt.data("x", "float32[2]"))
        loaded, gradients = ops.load(tmp_path / "tensor"), program.gradient(out, program.var("x"))
    for fetch, message in [
        (out, "'head.bias', so it was not trained"),
        (loaded, "op load"),
        (gradients, "op mul_grad"),
        ([], "empty"),
    ]:
        with pytest.raises(rk.RecordKitError, match=message):
            rt.save_model(tmp_path / "model", program, fetch)
    assert not list(tmp_path.iterdir())
    with pytest.raises(rk.RecordKitError, match=r"no program. Read it with rt.load"):
        rt.load_model(GOLDEN / "parameters-v1.bin")


def test_damage_is_found(tmp_path):
    whole = (GOLDEN / "model-v1.bin").read_bytes()
    for place in range(0, len(whole), 199):
        for damaged in whole[:place], whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :]:
            (tmp_path / "model").write_bytes(damaged)
            with pytest.raises(rk.CorruptionError):
                rt.load_model(tmp_path / "model")


def rewritten(tmp_path, change):
    _, values, index = read_variables(GOLDEN / "model-v1.bin", None)
    change(index["program"])
    write_variables(tmp_path / "model", values, {"readers": [], "program": index["program"]}, None)
    return tmp_path / "model"


def test_a_model_cannot_write_a_file(tmp_path):
    op = {"type": "save", "inputs": {"X": ["words"]}, "attrs": {"file_path": str(tmp_path / "out")}, "outputs": {}}
    with pytest.raises(rk.CorruptionError, match="may not use files"):
        rt.load_model(rewritten(tmp_path, lambda program: program["ops"].append(op)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda program: program.update(version=2), "version 2.*Upgrade"),
        (lambda program: program.update(fetch=["nothing"]), "not valid"),
        (lambda program: program.update(ops=7), "not valid"),
        (lambda program: program["ops"].reverse(), "not valid"),
        (lambda program: program["ops"][0]["attrs"].update(padding_idx={}), "not valid"),
        (lambda program: program["inputs"][0].update(type="string"), "not valid"),
    ],
)
def test_a_program_that_is_not_valid_is_refused(tmp_path, change, message):
    with pytest.raises(rk.RecordKitError, match=message):
        rt.load_model(rewritten(tmp_path, change))
