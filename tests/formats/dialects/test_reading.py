"""Guessing payloads, finding schemas over a whole file, and reading without seeking."""

import pickle
import struct

import numpy as np
import pytest

import recordkit as rk
from recordkit.dataset.opening import read_in_order
from recordkit.formats.fluid_tensors import serialize
from recordkit.formats.scanned import dialect
from recordkit.kernels.wire import to_varint
from tests.formats.dialects.files import entry, example, field, ints, some_records, write_fields, write_records
from tests.formats.dialects.manifest import SAMPLES, records_of

pytestmark = [pytest.mark.usefixtures("small_chunks"), pytest.mark.filterwarnings("error")]

FLOATS = field(2, field(1, struct.pack("<f", 0.5)))


def examples(tmp_path, records, **options):
    return rk.open(write_records(tmp_path / "x.tfrecord", records), **options)


def fluid(tmp_path, *records):
    stored = [struct.pack("<I", len(each)) + b"".join(serialize(rk.LoDTensor(*t)) for t in each) for each in records]
    return write_records(tmp_path / "x.recordio", stored)


def test_a_feature_that_only_the_last_record_has(tmp_path):
    dataset = examples(tmp_path, [example(x=ints(1))] * 300 + [example(late=FLOATS)])
    assert dataset.schema == {"x": "int64[*]", "late": "float32[*]"}
    assert dataset.take([0, 300]).tolist() == [{"x": [1], "late": None}, {"x": None, "late": [0.5]}]


@pytest.mark.parametrize(
    ("last", "why"),
    [
        (example(x=FLOATS), "'x' holds float32 in one place and int64 in another"),
        (b"\xff", "not a protobuf"),
        (example(x=field(3, field(1, b"\x80" * 10 + b"\x01"))), "not a protobuf"),
        (field(1, entry(b"\xff", ints(1))), "not UTF-8"),
    ],
)
def test_a_guess_that_fails_late_gives_bytes_and_says_why(tmp_path, last, why):
    records = [example(x=ints(1))] * 300 + [last]
    with pytest.warns(rk.RecordKitWarning, match=f"record 300: .*{why}"):
        dataset = examples(tmp_path, records)
    assert [record["record"] for record in records_of(dataset)] == records
    assert len(examples(tmp_path, records, payload="bytes")) == 301
    with pytest.raises(rk.RecordKitError, match=f"record 300: .*{why}.*'bytes'"):
        examples(tmp_path, records, payload="tf_example")


def test_reading_in_order_gives_bytes_from_a_late_misfit_on(tmp_path, monkeypatch):
    monkeypatch.setattr(dialect, "_GUESS_BYTES", 500)
    path = write_records(tmp_path / "x.tfrecord", [example(x=ints(1))] * 300 + [b"\xff"])
    with pytest.warns(rk.RecordKitWarning, match="record 300"):
        records = [record for batch in read_in_order(path) for record in batch.tolist()]
    assert (len(records), records[0], records[-1]) == (301, {"x": [1]}, {"record": b"\xff"})


def test_every_spelling_that_protobuf_allows(tmp_path):
    unknown = b"\x78\x01\x7d1234\x7912345678" + field(15, b"?")
    mixed = field(3, b"\x08" + to_varint(-1), field(1, b"\x02\x03"), unknown, b"\x08\x04") + ints(5)
    record = (
        field(1, entry(b"x", ints(9)), unknown, field(1, field(2, FLOATS), unknown))
        + unknown
        + field(1, field(1, field(2, mixed), field(1, b"x")), field(1, field(1, b"no value")))
    )
    assert records_of(examples(tmp_path, [record])) == [{"x": [-1, 2, 3, 4, 5], "": [0.5], "no value": []}]


def test_a_name_in_both_the_context_and_the_lists(tmp_path):
    record = example(x=ints(1)) + field(2, entry(b"x", field(1, ints(2)) + field(1, ints())))
    expected = [{"x": [1], "feature_lists": {"x": [[2], []]}}]
    assert records_of(examples(tmp_path, [record])) == expected
    assert records_of(examples(tmp_path, [record], payload="tf_example")) == [{"x": [1]}]
    assert records_of(rk.open(write_fields(tmp_path / "again.tfrecord", expected))) == expected


@pytest.mark.parametrize("largest", [100, 40_000, 1 << 27, 1 << 40])
@pytest.mark.parametrize("type", [None, "int64[2]", "uint64[*]", "float64[*]"])
def test_integers_come_in_their_type_however_narrow_they_are(tmp_path, largest, type):
    dataset = examples(tmp_path, [example(x=ints(1, largest))] * 9, types=type and {"x": type})
    for batch in (next(iter(dataset.stream(batch_size=9))), dataset.take([0] * 9)):
        assert (batch["x"].type, batch["x"].tolist()) == (type or "int64[*]", [[1, largest]] * 9)


def test_types_make_scalars_shapes_and_strings():
    path, types = SAMPLES / "tfrecord/example.tfrecord", {"id": "int8", "name": "string", "x": "float32[2,2]"}
    (record,) = rk.open(path, types=types, columns=list(types)).take([0]).tolist()
    assert record == {"id": -3, "name": "juniper", "x": [[19.0, 18.875], [-43.5, -19.375]]}
    with pytest.raises(rk.RecordKitError, match=r"example.tfrecord, record \d.*tokens"):
        rk.open(path, types={"tokens": "int16[*]"})[0]


@pytest.mark.parametrize("format", ["fluid", "elasticdl", "mxnet", "tfrecord"])
@pytest.mark.parametrize("record", [b"", bytes(4), bytes(64), pickle.dumps(list(range(20))), b"\n\x02\x08\x01"])
def test_records_that_merely_fit_a_payload_stay_bytes(tmp_path, format, record):
    assert records_of(rk.open(write_records(tmp_path / "x", [record] * 3, format))) == [{"record": record}] * 3


def test_an_unknown_payload():
    with pytest.raises(rk.RecordKitError, match="Did you mean 'tf_example'"):
        rk.open(SAMPLES / "tfrecord/raw.tfrecord", payload="example")


def test_an_empty_shard_adds_no_field(tmp_path):
    write_records(tmp_path / "0.tfrecord.gz", [])
    write_fields(tmp_path / "1.tfrecord.gz", [{"x": [1]}])
    assert records_of(rk.open(tmp_path / "*.gz")) == [{"x": [1]}]


def test_fluid_slots_that_disagree_only_at_the_end_are_not_split(tmp_path):
    agreeing = [(np.array([1, 2]),), (np.arange(3), [[0, 1, 3]])]
    dataset = rk.open(fluid(tmp_path, *[agreeing] * 20, [(np.array([7]),), agreeing[1]]))
    assert dataset.schema == {"slot0": "int64[*]", "slot1": "int64[*,*]"}
    assert records_of(dataset)[19:] == [
        {"slot0": [1, 2], "slot1": [[0], [1, 2]]},
        {"slot0": [7], "slot1": [[0], [1, 2]]},
    ]


def test_fluid_batches_padded_to_differing_widths(tmp_path):
    batches = [np.arange(12).reshape(2, 3, 2), np.zeros((0, 5, 2), np.int64), np.arange(2).reshape(1, 1, 2)]
    dataset = rk.open(fluid(tmp_path, *([(batch,)] for batch in batches)))
    assert dataset.schema == {"slot0": "int64[*,2]"}
    assert [record["slot0"] for record in records_of(dataset)] == [row for batch in batches for row in batch.tolist()]


def test_a_compressed_tfrecord_is_read_in_order_only(tmp_path):
    records = some_records(300)
    dataset = rk.open(write_records(tmp_path / "x.tfrecord.gz", records))
    for each in (dataset, dataset, pickle.loads(pickle.dumps(dataset))):
        assert [record["record"] for record in records_of(each)] == records
    for wish in (lambda: dataset[5], lambda: list(dataset.stream(batch_size=4, shuffle=True))):
        with pytest.raises(rk.RecordKitError, match="Convert it first"):
            wish()


@pytest.mark.parametrize("name", ["x.tfrecord", "x.tfrecord.zz", "x.recordio", "x.rec"])
def test_progress_adds_up_and_the_fingerprint_follows_the_content(tmp_path, name):
    def opened(records, **options):
        return rk.open(write_records(tmp_path / name, records), **options)._view

    steps, records = [], some_records(100)
    source = opened(records, progress=steps.append)
    assert sum(steps) == (tmp_path / name).stat().st_size and min(steps) > 0
    assert pickle.loads(pickle.dumps(source)).fingerprint == opened(records).fingerprint
    assert source.fingerprint != opened([*records[:50], records[50][::-1], *records[51:]]).fingerprint


@pytest.mark.parametrize(
    ("payload", "records"),
    [("tf_example", []), ("tf_example", [example()] * 2), (None, [example(a=b"")])],
    ids=["no records", "no features", "no kind"],
)
def test_a_shard_with_no_values_has_the_fields_of_its_neighbours(tmp_path, payload, records):
    write_records(tmp_path / "0.tfrecord", records)
    write_records(tmp_path / "1.tfrecord", [example(a=ints(7))])
    options = {"format": "tfrecord", "payload": payload}
    dataset = rk.open(tmp_path / "*.tfrecord", **options)
    assert dataset.schema == {"a": "int64[*]"}
    assert records_of(dataset) == [{"a": None if payload else []}] * len(records) + [{"a": [7]}]
    assert rk.convert(dataset, tmp_path / "x.rio").records == len(dataset)


def test_a_misfit_names_the_type_that_was_declared(tmp_path):
    path = write_records(tmp_path / "x.tfrecord", [example(a=ints(1)), example(a=ints(1, 2))])
    with pytest.raises(rk.RecordKitError, match=r"record 1.*does not fit int64"):
        records_of(rk.open(path, types={"a": "int64"}))


def test_the_wrong_dialect_is_named_as_a_cause(tmp_path):
    with pytest.raises(rk.CorruptionError, match="If it is not fluid"):
        rk.open(write_records(tmp_path / "x.tfrecord", some_records(9)), format="fluid")
