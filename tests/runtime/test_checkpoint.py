from pathlib import Path

import numpy as np
import pytest

import recordkit as rk
from recordkit import layers, ops, optim
from recordkit import runtime as rt
from recordkit.formats.fluid_tensors import serialize
from tests.runtime.test_readers import epoch, reading, write_records

GOLDEN = Path(__file__).parents[1] / "golden"


def trainer(path, way):
    reader = ops.batch(ops.shuffle(ops.open_files(path)), 4)
    embedding, norm = layers.Embedding(10, 3, is_sparse=True, name="words"), layers.BatchNorm(3, name="norm")
    linear, adam = layers.Linear(3, 10, name="head"), optim.Adam(0.1)

    def step():
        batch = ops.read(reader, repeat=True)
        scores = linear(ops.dropout(norm(ops.sequence_pool(embedding(batch["tokens"])))))
        loss = ops.mean(ops.softmax_with_cross_entropy(scores, batch["id"]))
        adam.minimize(loss)
        return loss

    def on_tape():
        with rt.Tape():
            return step().tolist()

    with rt.Program() as program:
        loss = step()
    return on_tape if way == "tape" else lambda: rt.Executor().run(program, fetch=[loss])[0].tolist()


@pytest.mark.parametrize("way", ["tape", "program"])
@pytest.mark.parametrize("steps", [1, 3, 4])
def test_resumed_training_matches_an_unbroken_run(tmp_path, way, steps):
    path, saved = write_records(tmp_path / "data.rio"), tmp_path / "saved"
    step = trainer(path, way)
    for _ in range(steps):
        step()
    rt.save(saved)
    unbroken = [step() for _ in range(5)]
    with rt.scope_guard(rt.Scope()):
        rt.load(saved)
        fresh = trainer(path, way)
        assert [fresh() for _ in range(5)] == unbroken
    rt.load(saved)
    assert [step() for _ in range(5)] == unbroken


def test_each_reader_finds_its_own_position(tmp_path):
    train, test = write_records(tmp_path / "train.rio"), write_records(tmp_path / "test.rio", 5)
    for path, batch_size in (train, 4), (test, 1):
        reading(ops.batch(ops.open_files(path), batch_size))()
    rt.save(tmp_path / "saved")
    with rt.scope_guard(rt.Scope()):
        rt.load(tmp_path / "saved")
        with pytest.warns(rk.RecordKitWarning, match="other data"):
            assert reading(ops.open_files(write_records(tmp_path / "other.rio", 3)))() == [0]
        assert epoch(reading(ops.batch(ops.open_files(test), 1))) == [[1], [2], [3], [4]]
        assert epoch(reading(ops.batch(ops.open_files(train), 3))) == [[4, 5, 6], [7, 8, 9]]


def fill(scope):
    scope.var("w").set(rk.LoDTensor(np.array([[1.5, -2]], np.float32), layout="NHWC"))
    scope.var("sparse").set(rk.SelectedRows([3], np.array([7]), 5))
    rt.seed(4, scope)


def test_the_golden_file_loads_and_is_written_again(tmp_path, scope):
    rt.load(GOLDEN / "parameters-v1.bin")
    w, sparse = scope.find_var("w").get(), scope.find_var("sparse").get()
    assert (w.tolist(), w.layout, sparse.to_dense().data.tolist()) == ([[1.5, -2]], "NHWC", [0, 0, 0, 7, 0])
    assert ops.read(ops.batch(ops.open_files(GOLDEN / "numbered-v1.rio"), 2)).tolist() == (
        rk.open(GOLDEN / "numbered-v1.rio").take([2, 3]).tolist()
    )
    rt.load(GOLDEN / "parameters-v1.bin")
    rt.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (GOLDEN / "parameters-v1.bin").read_bytes()
    assert serialize(sparse) + serialize(w) in (tmp_path / "again").read_bytes()


def test_any_damage_is_refused_and_loads_nothing(tmp_path, scope):
    fill(scope)
    rt.save(tmp_path / "saved")
    data, target = (tmp_path / "saved").read_bytes(), rt.Scope()
    for at in range(len(data)):
        for damaged in data[:at], data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]:
            (tmp_path / "damaged").write_bytes(damaged)
            with pytest.raises(rk.CorruptionError):
                rt.load(tmp_path / "damaged", target)
    assert target.local_var_names() == []


def test_a_failed_save_keeps_the_older_file(tmp_path, scope):
    fill(scope)
    rt.save(tmp_path / "saved")
    before = (tmp_path / "saved").read_bytes()
    scope.var("x").set(rk.LoDTensor.from_list(["text"]))
    with pytest.raises(rk.RecordKitError):
        rt.save(tmp_path / "saved")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_a_model_that_differs_is_reported(tmp_path):
    layers.Linear(2, 3)(np.ones((1, 2), np.float32))
    rt.parameter("w", np.ones(2)).data[:] = 5
    rt.save(tmp_path / "saved")
    with rt.scope_guard(rt.Scope()):
        other = rt.parameter("w", np.ones(3))
        other.data[:] = 2
        with pytest.raises(rk.RecordKitError, match=r"'w' as float64\[2\], but in the scope it is float64\[3\]"):
            rt.load(tmp_path / "saved")
        assert other.data.tolist() == [2, 2, 2]
    with rt.scope_guard(rt.Scope()), pytest.warns(rk.RecordKitWarning, match="give them a name="):
        rt.load(tmp_path / "saved")
        layers.Linear(2, 3)(np.ones((1, 2), np.float32))


def test_loading_starts_afresh_the_state_that_began_after_the_save(tmp_path):
    w, adam = rt.parameter("w", np.ones(8)), optim.Adam(0.1)

    def three_steps():
        for _ in range(3):
            with rt.Tape():
                adam.minimize(ops.mean(ops.square(ops.dropout(w, 0.5))))
        return w.data.tolist()

    assert w.data.tolist() == [1] * 8
    rt.save(tmp_path / "saved")
    unbroken = three_steps()
    rt.load(tmp_path / "saved")
    assert three_steps() == unbroken
