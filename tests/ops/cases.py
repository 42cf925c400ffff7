"""The cases that PaddlePaddle 1.8.5 computed, as values."""

import json
from pathlib import Path

import numpy as np

import recordkit as rk

DATA = Path(__file__).parents[1] / "data" / "ops"
CASES = [case for path in sorted(DATA.glob("cases/*.json")) for case in json.loads(path.read_text())]


def value_of(stored):
    if "rows" in stored:
        return rk.SelectedRows(stored["rows"], value_of(stored["value"]), stored["height"])
    return rk.LoDTensor(np.array(stored["data"], stored["dtype"]).reshape(stored["shape"]), stored["lod"])


def slots_of(stored):
    return {slot: [value_of(value) for value in values] for slot, values in stored.items()}


def lod_of(tensor):
    return [level.tolist() for level in getattr(tensor, "lod", [])]


def assert_close(got, want):
    if isinstance(want, rk.SelectedRows):
        assert (got.rows.tolist(), got.height) == (want.rows.tolist(), want.height)
        got, want = got.value, want.value
    else:
        assert type(got) is rk.LoDTensor
    assert (got.dtype, got.shape, lod_of(got)) == (want.dtype, want.shape, lod_of(want))
    if want.dtype.kind == "f":
        np.testing.assert_allclose(got.data, want.data, rtol=1e-4, atol=1e-5)
    else:
        np.testing.assert_array_equal(got.data, want.data)
