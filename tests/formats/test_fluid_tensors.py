import json
import struct
from pathlib import Path

import numpy as np
import pytest

import recordkit as rk
from recordkit.formats.fluid_tensors import parse_lod_tensor, parse_selected_rows, serialize

CASES = json.loads((Path(__file__).parents[1] / "data" / "ops" / "serialization.json").read_text())
PARSERS = {"LoDTensor": parse_lod_tensor, "SelectedRows": parse_selected_rows}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_bytes_that_fluid_saved(case):
    data, stored = bytes.fromhex(case["hex"]), case["value"]
    value, end = PARSERS[case["kind"]](b"xyz" + data + b"more", 3)
    assert end == 3 + len(data) and serialize(value) == data
    if case["kind"] == "SelectedRows":
        assert (value.rows.tolist(), value.height) == (stored["rows"], stored["height"])
        value, stored = value.value, stored["value"]
    else:
        assert [offsets.tolist() for offsets in value.lod] == stored["lod"]
    assert np.array_equal(value.data, np.array(stored["data"], stored["dtype"]).reshape(stored["shape"]))
    for size in range(len(data)):
        with pytest.raises(ValueError, match="cut off"):
            PARSERS[case["kind"]](data[:size])


def test_offsets_that_do_not_match_the_rows():
    data = serialize(rk.LoDTensor([1, 2], [[0, 2]])).replace(struct.pack("<qq", 0, 2), struct.pack("<qq", 0, 9))
    with pytest.raises(ValueError, match="offsets"):
        parse_lod_tensor(data)


@pytest.mark.parametrize("values", [["text"], [1, None], np.array([1], "datetime64[s]")])
def test_what_fluid_has_no_type_for(values):
    with pytest.raises(rk.RecordKitError, match="Fluid's tensors"):
        serialize(rk.Batch({"x": values})["x"])
