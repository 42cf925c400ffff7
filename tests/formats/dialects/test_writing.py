"""Fields into each dialect: exactly, or not at all."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordkit as rk
from recordkit.formats.containers.framed import MAGIC
from recordkit.formats.fluid_tensors import parse_lod_tensor
from tests.formats.dialects.files import VARIANTS, write_fields, write_records
from tests.formats.dialects.manifest import records_of

pytestmark = pytest.mark.filterwarnings("error")

integers = st.integers(-(1 << 63), (1 << 63) - 1)
floats = st.floats(width=32, allow_nan=False)


def optional(**fields):
    return st.lists(st.fixed_dictionaries({name: st.none() | each for name, each in fields.items()}), max_size=6)


@pytest.mark.parametrize(("format", "codec"), VARIANTS)
def test_bytes_come_back_across_chunks_and_blocks(tmp_path, format, codec):
    noise = random.Random(0).randbytes
    records = [b"", MAGIC, b"abcd" + MAGIC * 2 + b"e", noise(700_000), b"ab" * 40_000, b"", *map(noise, range(50))]
    path = write_records(tmp_path / "x", records, format, codec)
    reader = rk.RecordReader(path, format=format)
    assert list(reader) == records and reader.count() == len(records)
    assert rk.open(path, format=format, payload="bytes")._view.files[0].codec == codec


@pytest.mark.parametrize(("format", "codec"), VARIANTS)
def test_the_file_does_not_depend_on_the_batches(tmp_path, small_chunks, format, codec):
    batch = rk.Batch({"label": rk.LoDTensor.from_lengths(np.arange(300, dtype=np.float32), [1, 2, 3] * 50)})
    for step in (1, 7, 150):
        with rk.Writer(tmp_path / f"{step}.data", format=format, codec=codec) as writer:
            for start in range(0, len(batch), step):
                writer.write_batch(batch[start : start + step])
    assert len({path.read_bytes() for path in tmp_path.glob("*.data")}) == 1


@pytest.mark.parametrize(
    ("name", "options", "format", "codec"),
    [
        ("x.recordio", {}, "fluid", "snappy"),
        ("x.rec", {}, "mxnet", "none"),
        ("x.pbr", {}, "sagemaker", "none"),
        ("x.TFRecords", {}, "tfrecord", "none"),
        ("x.tfrecord.gz", {}, "tfrecord", "gzip"),
        ("x.tfrecord.zz", {}, "tfrecord", "zlib"),
        ("x.tfrecord.gz", {"codec": "none"}, "tfrecord", "none"),
        ("x.gz", {"format": "tfrecord"}, "tfrecord", "gzip"),
        ("x.gz", {}, "native", "lz4"),
        ("x.rec", {"format": "paddle-go"}, "paddle-go", "snappy"),
    ],
)
def test_the_name_chooses_dialect_and_codec(tmp_path, name, options, format, codec):
    (file,) = rk.open(write_fields(tmp_path / name, [{"label": 1}], **options))._view.files
    assert (file.format, file.codec) == (format, codec)


@given(optional(i=st.lists(integers), f=st.lists(floats), b=st.lists(st.binary()), steps=st.lists(st.lists(integers))))
def test_any_examples_survive(tmp_path_factory, records):
    types = {"i": "int64[*]", "f": "float32[*]", "b": "bytes[*]", "steps": "int64[*,*]"}
    records = [*records, {"i": [], "f": [], "b": [], "steps": [[]]}]
    dataset = rk.open(write_fields(tmp_path_factory.getbasetemp() / "any.tfrecord", records, types=types))
    assert dataset.schema == types and records_of(dataset) == records


def test_ordinary_fields_become_features(tmp_path):
    record = {
        "flag": True,
        "half": 0.5,
        "text": "naïve",
        "grid": np.arange(4, dtype=np.uint8).reshape(2, 2),
        "frames": np.ones((2, 3), np.float16),
        "meta": {"id": 7, "tags": ["a", ""]},
        "words": [["a"], []],
        "nothing": None,
        "none yet": [],
    }
    types = {"grid": "uint8[2,2]", "frames": "float16[*,3]"}
    rk.convert(write_fields(tmp_path / "x.rio", [record], types=types), tmp_path / "x.tfrecord")
    assert records_of(rk.open(tmp_path / "x.tfrecord")) == [
        {
            "flag": [1],
            "half": [0.5],
            "text": ["naïve".encode()],
            "grid": [0, 1, 2, 3],
            "frames": [[1.0] * 3] * 2,
            "meta.id": [7],
            "meta.tags": [b"a", b""],
            "words": [[b"a"], []],
            "none yet": [],
        }
    ]
    assert rk.open(tmp_path / "x.tfrecord", types=types, columns=list(types)).schema == types


def test_ordinary_fields_become_sagemaker_values(tmp_path):
    record = {
        "features": np.ones((2, 1), np.float32),
        "label": 3,
        "note": "hi",
        "ids": [4],
        "ids_keys": [9],
        "uid": "a",
    }
    path = write_fields(tmp_path / "x.pbr", [record], types={"features": "float32[2,1]"})
    features = {"values": [1.0, 1.0], "values_shape": [2, 1], "note": [b"hi"], "ids": [4], "ids_keys": [9]}
    assert records_of(rk.open(path)) == [{"features": features, "label": {"values": [3]}, "uid": "a"}]


def test_fluid_records_are_mini_batches_of_one(tmp_path):
    records = [{"x": [[1, 2], []], "y": 0.5, "z": [True, False]}, {"x": [], "y": 1.5, "z": [False, False]}]
    path = write_fields(tmp_path / "x.recordio", records, types={"z": "bool[2]", "x": "uint16[*,*]"})
    tensor, _ = parse_lod_tensor(rk.RecordReader(path)[0], 4)
    assert (tensor.dtype, [offsets.tolist() for offsets in tensor.lod]) == (np.int32, [[0, 2], [0, 2, 2]])
    assert [list(record.values()) for record in records_of(rk.open(path))] == [list(r.values()) for r in records]


@pytest.mark.parametrize(
    ("name", "good", "bad", "message"),
    [
        ("x.tfrecord", 0.5, 0.1, "0.1 does not fit.*--type 'label:float32'"),
        ("x.tfrecord", [1], [1, 1 << 63], "9223372036854775808 does not fit"),
        ("x.tfrecord", [1], [1, None], "null inside a list.*--type 'label:json'"),
        ("x.tfrecord", [[1]], [None], "null inside a list"),
        ("x.pbr", 1, 1 << 31, "int32.*--type 'label:float64'"),
        ("x.rec", 1, (1 << 24) + 1, "float32, which 16777217 does not fit"),
        ("x.rec", 1, None, "cannot hold a null"),
        ("x.rec", [1], [], "empty list"),
        ("x.recordio", [1], None, "cannot hold a null"),
    ],
)
def test_a_value_that_would_change_is_refused(tmp_path, name, good, bad, message):
    with pytest.raises(rk.RecordKitError, match=f"{name}, record 2, field 'label': .*{message}"):
        write_fields(tmp_path / name, [{"label": good}, {"label": good}, {"label": bad}])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("x.tfrecord", [[[1]]]),
        ("x.tfrecord", np.complex64(1j)),
        ("x.tfrecord", np.datetime64("2020-01-01")),
        ("x.tfrecord", {}),
        ("x.pbr", [[1]]),
        ("x.rec", 1),
        ("x.recordio", "text"),
    ],
)
def test_a_type_that_the_dialect_lacks_is_refused(tmp_path, name, value):
    with pytest.raises(rk.RecordKitError, match=r"field 'x': .*native \.rio"):
        write_fields(tmp_path / name, [{"x": value}])


def test_a_declared_float32_rounds(tmp_path):
    path = write_fields(tmp_path / "x.tfrecord", [{"x": 0.1}], types={"x": "float32"})
    assert rk.open(path)[0]["x"].tolist() == [np.float32(0.1)]


@pytest.mark.parametrize(
    ("name", "first", "second", "message"),
    [
        ("x.tfrecord", {"x": [1]}, {"x": [0.5]}, "written with it as int64.*--type 'x:float64'"),
        ("x.tfrecord", {"record": [b""]}, {"record": [b""], "x": [1]}, "earlier records lack it"),
        ("x.recordio", {"x": [1]}, {"x": [1], "y": [1]}, "earlier records lack it"),
    ],
)
def test_growth_that_would_split_the_file_in_two_is_refused(tmp_path, name, first, second, message):
    with pytest.raises(rk.RecordKitError, match=message), rk.Writer(tmp_path / name) as writer:
        writer.write_batch(first)
        writer.write_batch(second)


def test_late_fields_and_late_types_are_written(tmp_path):
    with rk.Writer(tmp_path / "x.tfrecord") as writer:
        writer.write_batch({"x": [[]], "y": [None]})
        writer.write_batch({"x": [[1]], "y": [[2]], "z": [[3]]})
    assert records_of(rk.open(tmp_path / "x.tfrecord")) == [
        {"x": [], "y": None, "z": None},
        {"x": [1], "y": [2], "z": [3]},
    ]


def test_metadata_is_not_dropped_in_silence(tmp_path):
    with pytest.warns(rk.RecordKitWarning, match="class_names"):
        write_fields(tmp_path / "x.tfrecord", [{"x": 1}], metadata={"class_names": ["a"]})
