import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import recordkit as rk
from tests.builders import in_fork, record, small_chunks, write_records


def test_records_and_batches_keep_their_order(tmp_path):
    with rk.Writer(tmp_path / "a.rio", metadata={"classes": ("a", "b")}) as writer:
        writer.write({"tokens": [1], "label": 0})
        writer.write_batch({"tokens": rk.LoDTensor([2, 3], [[0, 0, 2]]), "label": np.array([1, 2])})
        writer.write({"label": 3})
    dataset = rk.open(tmp_path / "a.rio")
    assert dataset.take(range(4))["tokens"].tolist() == [[1], [], [2, 3], None]
    assert (dataset.schema, dataset.metadata) == ({"tokens": "int64[*]", "label": "int64"}, {"classes": ["a", "b"]})


def test_arrays_may_be_reused_after_writing(tmp_path):
    row, column = np.zeros(2, np.int32), np.zeros((1, 2), np.int32)
    with rk.Writer(tmp_path / "a.rio", types={"x": "int32[2]"}) as writer:
        for number in range(3):
            row[:], column[:] = number, -number
            writer.write({"x": row})
            writer.write_batch({"x": column})
    assert [item["x"][0] for item in rk.open(tmp_path / "a.rio")] == [0, 0, 1, -1, 2, -2]


def test_the_same_records_give_the_same_bytes_however_they_arrive(tmp_path):
    one_by_one = write_records(tmp_path / "a.rio", map(record, range(1, 300)))
    with small_chunks(), rk.Writer(tmp_path / "b.rio") as writer:
        for batch in rk.open(one_by_one).stream(batch_size=17):
            writer.write_batch(batch)
    assert (tmp_path / "b.rio").read_bytes() == one_by_one.read_bytes()


def test_a_refused_record_is_named_and_leaves_no_trace(tmp_path):
    with rk.Writer(tmp_path / "a.rio", types={"y": "uint8"}) as writer:
        writer.write({"x": 1, "y": 1})
        with pytest.raises(rk.RecordKitError, match=r"a\.rio, record 1, field 'y'.*256"):
            writer.write({"x": 2, "y": 256})
        with pytest.raises(rk.RecordKitError, match=r"record 2, field 'y'"):
            writer.write_batch({"x": [0.5, 1.5], "y": [1, -1]})
        writer.write_batch({"x": [3], "y": [3], "z": ["text"]})
        with pytest.raises(rk.RecordKitError, match="'z'"):
            writer.write({"z": 4})
    assert list(rk.open(tmp_path / "a.rio")) == [{"x": 1, "y": 1, "z": None}, {"x": 3, "y": 3, "z": "text"}]


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    before = write_records(tmp_path / "a.rio", [{"x": 1}]).read_bytes()
    with pytest.raises(rk.RecordKitError, match="overwrite"):
        rk.Writer(tmp_path / "a.rio")
    with pytest.raises(KeyboardInterrupt), rk.Writer(tmp_path / "a.rio", overwrite=True) as writer:
        writer.write_batch({"x": np.arange(200_000)})
        raise KeyboardInterrupt
    assert (os.listdir(tmp_path), (tmp_path / "a.rio").read_bytes()) == (["a.rio"], before)
    with pytest.raises(rk.RecordKitError, match="closed"):
        writer.write({"x": 1})


def test_no_file_appears_once_accepted_records_were_lost(tmp_path, monkeypatch):
    monkeypatch.setattr("recordkit.formats.native.sink.MAX_RECORD_BYTES", 1 << 20)
    writer = rk.Writer(tmp_path / "a.rio")
    with pytest.raises(rk.RecordKitError, match=r"record 1: .*limit of 1 MiB"):
        writer.write_batch({"x": [b"", bytes(1 << 20)]})
    with pytest.raises(rk.RecordKitError, match="not written"):
        writer.close()
    assert not os.listdir(tmp_path)


def test_a_file_with_no_records_keeps_its_declared_fields(tmp_path):
    dataset = rk.open(write_records(tmp_path / "a.rio", [], types={"x": "float32[*,2]"}))
    assert (len(dataset), dataset.schema, dataset.take([])["x"].shape) == (0, {"x": "float32[*,2]"}, (0, 2))


@pytest.mark.parametrize(
    "options", [{"codec": "lz5"}, {"format": "nativ"}, {"metadata": {"a": b""}}, {"types": {"a": "?"}}]
)
def test_a_bad_option_is_refused_before_any_file_is_made(tmp_path, options):
    with pytest.raises(rk.RecordKitError):
        rk.Writer(tmp_path / "a.rio", **options)
    assert not os.listdir(tmp_path)


def test_the_bytes_level_round_trips(tmp_path):
    records = [b"", b"one", bytes(600_000), b"\xff"]
    with rk.RecordWriter(tmp_path / "a.rio") as writer:
        for item in records:
            writer.write(bytearray(item))
        with pytest.raises(rk.RecordKitError, match="str"):
            writer.write("text")
    reader = rk.RecordReader(tmp_path / "a.rio")
    assert (list(reader), reader.count(), reader[-1], reader.format) == (records, 4, b"\xff", "native")
    assert rk.open(tmp_path / "a.rio").schema == {"record": "bytes"}


def test_the_bytes_level_of_an_empty_file_and_of_one_with_fields(tmp_path):
    (tmp_path / "empty").touch()
    assert (list(rk.RecordReader(tmp_path / "empty")), rk.RecordReader(tmp_path / "empty").count()) == ([], 0)
    with pytest.raises(rk.RecordKitError, match=r"rk\.open"):
        list(rk.RecordReader(write_records(tmp_path / "a.rio", [{"x": 1}])))


def test_a_declared_name_that_looks_like_a_slip_gets_a_warning(tmp_path):
    with pytest.warns(rk.RecordKitWarning, match="'lable'.*Did you mean 'label'") as caught:
        write_records(tmp_path / "a.rio", [{"label": 1}], types={"lable": "int8", "optional": "string"})
    assert len(caught) == 1
    assert list(rk.open(tmp_path / "a.rio")) == [{"label": 1, "lable": None, "optional": None}]


def test_lists_in_a_batch_go_straight_to_their_declared_types(tmp_path):
    with rk.Writer(tmp_path / "a.rio", types={"meta.any": "json"}) as writer:
        writer.write({"meta": None})
        with pytest.raises(rk.RecordKitError, match=r"a\.rio, record 2, field 'x'"):
            writer.write_batch({"x": [1, 2**70]})
        writer.write_batch({"meta": {"any": [1, "a", None]}})
    assert [each["meta"] for each in rk.open(tmp_path / "a.rio")] == [None, {"any": 1}, {"any": "a"}, {"any": None}]


def test_threads_may_share_a_writer(tmp_path):
    def write(number):
        if number % 50:
            writer.write({"x": np.full(3000, number)})
        else:
            writer.write_batch({"x": [np.full(3000, number)]})

    with small_chunks(50_000), rk.Writer(tmp_path / "a.rio") as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(1000)))
    assert sorted(item["x"].mean() for item in rk.open(tmp_path / "a.rio")) == list(range(1000))


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_another_process_cannot_write_records_that_would_be_lost(tmp_path):
    def refusal(function, *arguments):
        with pytest.raises(rk.RecordKitError) as caught:
            function(*arguments)
        return str(caught.value)

    with rk.Writer(tmp_path / "a.rio") as writer:
        assert "its own file" in in_fork(lambda: refusal(writer.write, {"x": 1}))
        assert "its own file" in refusal(pickle.dumps, writer)
        writer.write({"x": 2})
    assert list(rk.open(tmp_path / "a.rio")) == [{"x": 2}]


def test_closing_again_after_a_failure_does_not_pass_for_success(tmp_path):
    writer = rk.Writer(tmp_path / "a.rio")
    (tmp_path / "a.rio").touch()
    for _ in range(2):
        with pytest.raises(rk.RecordKitError, match="exists"):
            writer.close()
    assert os.listdir(tmp_path) == ["a.rio"]
