"""Tensors whose parts were replaced, on their way into a file."""

import numpy as np
import pytest

import recordkit as rk
from recordkit import ops
from recordkit import runtime as rt
from tests.conversion.helpers import records_in

RECORDS = [
    {"id": 1, "tokens": [1, 2], "text": "ab", "price": None, "turns": [{"a": 1, "b": 2}]},
    {"id": 2, "tokens": [3], "text": "c", "price": 1.5, "turns": []},
]


def new_batch():
    return rk.Batch({name: [record[name] for record in RECORDS] for name in RECORDS[0]})


@pytest.mark.parametrize(
    ("name", "part", "value"),
    [
        *[(name, "data", np.zeros(size, "uint8")) for name in ("id", "tokens", "text", "price") for size in (1, 9)],
        ("id", "data", np.int64(1)),
        ("id", "data", np.array(["a", "b"])),
        ("text", "data", np.zeros(3, "int32")),
        ("tokens", "lod", [np.array([0, 4, 3])]),
        ("tokens", "lod", [np.array([0, 3])]),
        ("price", "lod", [np.array([0, 1, 2])]),
        ("turns.b", "lod", [np.array([0, 0, 1])]),
    ],
)
def test_a_batch_whose_parts_disagree_is_refused_and_leaves_no_trace(tmp_path, name, part, value):
    batch = new_batch()
    setattr(batch[name], part, value)
    with rk.Writer(tmp_path / "a.rio") as writer:
        with pytest.raises(rk.RecordKitError, match=f"'{name}' was changed"):
            writer.write_batch(batch)
        writer.write_batch(new_batch())
    assert records_in(tmp_path / "a.rio") == RECORDS
    with pytest.raises(rk.RecordKitError, match=f"'{name}' was changed"):
        rk.convert([batch], tmp_path / "b.rio")


def test_data_that_fits_is_written_in_its_own_type(tmp_path):
    batch = new_batch()
    batch["tokens"].data, batch["id"].data = np.array([2.5, 0, 1.5, 0, 0.5], "float32")[::-2], np.eye(2, dtype=">i2")
    with rk.Writer(tmp_path / "a.rio") as writer:
        writer.write_batch(batch)
    found = [(record["id"], record["tokens"]) for record in records_in(tmp_path / "a.rio")]
    assert found == [([1, 0], [0.5, 1.5]), ([0, 1], [2.5])]


def test_a_shortened_tensor_reaches_no_kind_of_file(tmp_path):
    tensor, scope = rk.LoDTensor([1, 2, 3], [[0, 2, 3]]), rt.Scope()
    tensor.data = tensor.data[:2]
    scope.var("x").set(tensor)
    writer = rk.Writer(tmp_path / "a.rio")
    for write in (
        lambda: writer.write({"x": tensor}),
        lambda: writer.write_batch({"x": tensor}),
        lambda: rk.convert({"x": tensor}, tmp_path / "b.rio"),
        lambda: rt.save(tmp_path / "scope", scope),
        lambda: ops.save(tensor, tmp_path / "tensor"),
    ):
        with pytest.raises(rk.RecordKitError, match=r"instead of replacing \.data"):
            write()
    writer.abort()
    assert not list(tmp_path.iterdir())
