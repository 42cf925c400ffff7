import contextlib
import gc
import json
import threading

import numpy as np
import pytest

import recordkit as rk
from recordkit import ops, optim
from recordkit import runtime as rt
from recordkit.formats.fluid_tensors import serialize


def write_records(path, count=10):
    with rk.Writer(path, types={"tokens": "int32[*]"}) as writer:
        for number in range(count):
            writer.write({"tokens": [number] * (number % 4), "id": number})
    return path


@pytest.fixture
def path(tmp_path):
    return write_records(tmp_path / "data.rio")


@pytest.fixture
def fluid_path(tmp_path):
    with rk.RecordWriter(tmp_path / "data.recordio") as writer:
        for words, labels in ([[1], [2, 3]], [[0], [1]]), ([[], [4], [5]], [[2], [3], [4]]):
            writer.write(b"\2\0\0\0" + serialize(rk.LoDTensor.from_list(words)) + serialize(rk.LoDTensor(labels)))
    return tmp_path / "data.recordio"


def reading(reader, field="id", repeat=False):
    with rt.Program() as program:
        fields = ops.read(reader, repeat)
    return lambda: rt.Executor().run(program, fetch=[fields[field]])[0].tolist()


def eagerly(reader, field="id", repeat=False):
    return lambda: ops.read(reader, repeat)[field].tolist()


def epoch(read):
    batches = []
    with contextlib.suppress(rk.EndOfData):
        while True:
            batches.append(read())
    return batches


@pytest.mark.parametrize("way", [reading, eagerly])
@pytest.mark.parametrize(
    "settings", [{"batch_size": 4}, {"batch_size": 2, "drop_last": True, "rank": 1, "world_size": 2}, {"max_tokens": 4}]
)
def test_the_reader_gives_the_streams_epochs(path, way, settings):
    stream = rk.open(path).stream(shuffle=True, seed=3, **settings)
    read = way(ops.double_buffer(ops.batch(ops.shuffle(ops.create_recordio_file_reader(path), seed=3), **settings)))
    assert [epoch(read) for _ in range(3)] == [[batch["id"].tolist() for batch in stream] for _ in range(3)]


@pytest.mark.parametrize("way", [reading, eagerly])
def test_repeat_and_multi_pass(path, way):
    reader = ops.batch(ops.open_files([path, path]), 16)
    read = way(reader, repeat=True)
    assert [len(read()) for _ in range(6)] == [16, 4] * 3
    assert list(map(len, epoch(way(ops.multi_pass(reader, 2))))) == [16, 4] * 2
    with pytest.raises(rk.EndOfData, match="no batches"):
        way(ops.batch(ops.open_files(path), 11, drop_last=True), repeat=True)()


def test_read_fills_the_feed_list_in_the_order_declared(path, scope):
    with rt.Program() as program:
        rt.data("first", "int64")
        fields = ops.read(ops.batch(ops.open_files(path), 2))
    (fetched,) = rt.Executor().run(program, fetch=[fields["id"]])
    listed = scope.find_var("feed").get()
    assert [value and value.tolist() for value in listed] == [None, [[], [1]], [0, 1]]
    listed[2].data[:] = -1
    (later,) = rt.Executor().run(program, fetch=[fields["id"]])
    listed[2].data[:] = -1
    assert (fetched.tolist(), later.tolist()) == ([0, 1], [2, 3])
    assert rt.Executor().run(program) == []
    assert listed[2].tolist() == [4, 5]


def test_a_reader_moves_only_when_it_is_needed_and_only_in_its_scope(path):
    with rt.Program() as program:
        first, second = (ops.read(ops.open_files(path))["id"] for _ in range(2))
    executor = rt.Executor()
    assert executor.run(program, fetch=[first])[0].tolist() == [0]
    assert executor.run(program, {"id": [77]}, [first])[0].tolist() == [77]
    assert [it.tolist() for it in executor.run(program, fetch=[first, second])] == [[1], [0]]
    assert rt.Executor(rt.Scope()).run(program, fetch=[first])[0].tolist() == [0]


def test_training_leaves_a_test_reader_alone(path):
    with rt.Program() as program:
        train, test = (ops.read(ops.open_files(path))["id"] for _ in range(2))
        optim.SGD(1).minimize(ops.mean(ops.lookup_table(rt.parameter("table", np.ones((10, 1))), train)))
    rt.Executor().run(program)
    assert [it.tolist() for it in rt.Executor().run(program, fetch=[train, test])] == [[1], [0]]


@pytest.mark.parametrize("steps", range(8))
def test_a_state_resumes_at_any_step(path, steps):
    def outcomes(read, count):
        for _ in range(count):
            try:
                yield read()
            except rk.EndOfData:
                yield "end"

    reader = ops.multi_pass(ops.batch(ops.shuffle(ops.open_files(path), 100), 4), 2)
    list(outcomes(reading(reader), steps))
    state = json.loads(json.dumps(reader.state_dict()))
    with rt.scope_guard(rt.Scope()):
        reader.load_state_dict(state)
        resumed = list(outcomes(reading(reader), 10))
    assert resumed == list(outcomes(reading(reader), 10))
    assert "end" in resumed


def test_reset_starts_the_epoch_again(path):
    reader = ops.shuffle(ops.open_files(path))
    read = eagerly(reader)
    epoch(read)
    start = [read(), read()]
    reader.reset()
    assert epoch(read)[:2] == start


def test_damage_does_not_pass_for_the_end(path):
    data = bytearray(write_records(path.with_name("long.rio"), 3000).read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    read = reading(ops.batch(ops.open_files(path), 4))
    for _ in range(2):
        with pytest.raises(rk.CorruptionError):
            read()


def test_a_dropped_reader_stops_its_threads(path):
    before = set(threading.enumerate())
    reading(ops.batch(ops.open_files(path), 2))()
    gc.collect()
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()


def test_a_fluid_file_gives_its_stored_records_or_its_examples(fluid_path):
    reader = ops.create_recordio_file_reader(fluid_path, [-1, -1, 1], [1, 2], [1, 0])
    assert epoch(reading(reader, "slot0")) == [[[1], [2, 3]], [[], [4], [5]]]
    assert epoch(reading(ops.batch(reader, 4), "slot1")) == [[[0], [1], [2], [3]], [[4]]]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda path: ops.open_files(path, lod_levels=[0, 0]), r"lod_levels is \[0, 0\].*\[1, 0\]"),
        (lambda path: ops.open_files(path, ranks=[1]), r"ranks is \[1\].*\[1, 1\]"),
        (lambda path: ops.open_files(path, shape_concat=[-1, 3, -1]), "shape_concat"),
        (lambda path: ops.open_files(path, colums=["id"]), "Did you mean 'columns'"),
        (lambda path: ops.shuffle(ops.batch(ops.open_files(path), 2)), "before batch"),
        (lambda path: ops.batch(ops.open_files(path), 0), "batch_size"),
        (lambda path: ops.batch(ops.open_files(path)), "batch_size"),
        (lambda path: ops.read(path), "takes a reader"),
    ],
)
def test_a_mistake_is_explained(path, mistake, message):
    with pytest.raises(rk.RecordKitError, match=message):
        mistake(path)


def test_text_and_nulls_can_be_fetched_but_not_computed_on(tmp_path):
    with rk.Writer(tmp_path / "data.rio") as writer:
        writer.write_batch({"text": ["a", "b"], "price": [1.5, None]})
    reader = ops.batch(ops.open_files(tmp_path / "data.rio"), 2)
    with rt.Program() as program:
        fields = ops.read(reader, repeat=True)
        mean = ops.mean(fields["price"])
        with pytest.raises(rk.RecordKitError, match="'text' holds string"):
            ops.cast(fields["text"], "int64")
    assert [it.tolist() for it in rt.Executor().run(program, fetch=["text", "price"])] == [["a", "b"], [1.5, None]]
    with pytest.raises(rk.RecordKitError, match=r"'price'.*null in record 1"):
        rt.Executor().run(program, fetch=[mean])
    batch = ops.read(reader, repeat=True)
    with pytest.raises(rk.RecordKitError, match=r"'price'.*null in record 1"):
        ops.mean(batch["price"])


def test_a_null_keeps_the_name_of_its_field(tmp_path):
    batch = rk.Batch({"meta": {"price": [1.5, None]}})
    with rk.Writer(tmp_path / "data.rio") as writer:
        writer.write_batch(batch)
    taken = rk.open(tmp_path / "data.rio").take([1])["meta.price"]
    for tensor in batch["meta.price"], batch["meta.price"][1:], taken, taken.copy():
        with pytest.raises(rk.RecordKitError, match=r"X, the field 'meta\.price', has a null"):
            ops.mean(tensor)


def test_the_feed_op_copies_what_was_read(path, scope):
    with rt.Program() as program:
        fields = ops.read(ops.batch(ops.open_files(path), 2))
    assert [line.partition("(")[0].rpartition(" ")[2] for line in str(program).splitlines()] == [
        "read",
        "feed",
        "feed",
        "fetch",
    ]
    for ids in [0, 1], [2, 3]:  # the second time, the list has been asked for
        (fetched,) = rt.Executor().run(program, fetch=[fields["id"]])
        listed = scope.find_var("feed").get()[1]
        assert listed.tolist() == ids
        listed.data[:] = -1
        assert fetched.tolist() == scope.find_var("id").get().tolist() == ids


def test_declared_types_hold_for_stored_records_too(fluid_path):
    reader = ops.open_files(fluid_path, types={"slot0": "int32[*]", "slot1": "float32[1]"})
    batch = ops.read(reader)
    assert {name: tensor.type for name, tensor in batch.items()} == {"slot0": "int32[*]", "slot1": "float32[1]"}
    assert batch["slot0"].tolist() == [[1], [2, 3]]
