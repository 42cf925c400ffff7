import datetime as dt
import math

import numpy as np
import pytest

from recordkit import LoDTensor
from recordkit.errors import BadValueError
from recordkit.tensor.types import NUMBERS, FieldType
from recordkit.tensor.values.cast import cast
from recordkit.tensor.values.exact import Misfit, converted

REAL = [name for name in NUMBERS if name[0] in "iuf"]
EDGES = [0, 0.5, math.inf, 1e300] + [
    sign * (2**bits + step)
    for bits in (7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64)
    for step in (-1, 0, 1)
    for sign in (1, -1)
]


def recast(values, source, target, **options):
    tensor = cast(LoDTensor.from_list(values, source), FieldType(target), "x", **options)
    assert tensor.type == target
    LoDTensor(tensor.data, tensor.lod)  # checks the offsets
    return tensor.tolist()


def holds(dtype, value):
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return float(dtype.type(float(value))) == value
    return math.isfinite(value) and value == int(value) and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


@pytest.mark.parametrize("source", list(map(np.dtype, REAL)), ids=REAL)
def test_a_number_converts_if_and_only_if_it_stays_the_same(source):
    for value in (value for value in EDGES if holds(source, value)):
        for target in map(np.dtype, REAL):
            if holds(target, value):
                assert converted(np.array([value], source), target).item() == value
            else:
                with pytest.raises(Misfit):
                    converted(np.array([value], source), target)


@pytest.mark.parametrize(
    ("values", "source", "target"),
    [
        ([[[1, 2], None], None, []], "int8[*,2]", "float32[*,*]"),
        ([[[1, 2], None], None, []], "int64[*,*]", "uint8[*,2]"),
        ([[[1, 2], [3, 4]], None], "int64[*,*]", "uint8[2,2]"),
        ([[[1, 2], [3, 4]], None], "uint8[2,2]", "int64[*,*]"),
        ([None, [], [None]], "null[*]", "string[*,*]"),
        ([None], "null", "uint8[2,2]"),
        ([None], "null[*]", "uint8[2,2]"),
        ([None, []], "string[*]", "float32[*,3]"),
        ([[1, None], None, []], "int64[*]", "json"),
        ([[[1.5, 2]], None], "float32[1,2]", "json[*]"),
        (['"', None], "string", "json"),
        ([[{"a": 1}, None, "b"], None], "json[*]", "json"),
        ([[{"a": 1}, None, "b"], None], "json", "json[*]"),
        ([[[1, None], None], None], "json[*]", "int8[*,*]"),
        ([dt.datetime(2024, 1, 1), None], "datetime64[us]", "datetime64[s]"),
    ],
)
def test_the_values_stay_the_same(values, source, target):
    assert recast(values, source, target) == values


@pytest.mark.parametrize(
    ("values", "source", "target", "result"),
    [
        ([[1], None], "int64[*]", "int8", [1, None]),
        ([["ab"], None, [""]], "string[*]", "bytes", [b"ab", None, b""]),
        ([[[1], [2]]], "int64[*,1]", "int64[*]", [[1, 2]]),
        ([[1, 2, 3, 4]], "int64[*]", "uint8[2,2]", [[[1, 2], [3, 4]]]),
        ([b"\xc3\xa9", b""], "bytes", "string", ["é", ""]),
        ([{"a": 1}], "json", "bytes", [b'{"a":1}']),
    ],
)
def test_other_spellings_of_the_same_values(values, source, target, result):
    assert recast(values, source, target) == result


def test_text_becomes_times_and_declared_floats_round():
    assert recast([["2024-01-02 03:04Z", None]], "string[*]", "datetime64[s][*]") == [
        [dt.datetime(2024, 1, 2, 3, 4), None]
    ]
    assert recast([0.1], "float64", "float32") == [float(np.float32(0.1))]
    with pytest.raises(BadValueError):
        recast([0.1], "float64", "float32", rounds=False)


@pytest.mark.parametrize(
    ("values", "source", "target"),
    [
        ([[1, 2, 3], [4, 256]], "int64[*]", "uint8[*]"),
        ([[[1, 2], None], [[3, -4]]], "int8[*,2]", "uint8[*,2]"),
        ([1, 1e39], "float64", "float32"),
        ([None, True], "bool", "int8"),
        ([None, 1], "int64", "string"),
        ([None, 1], "int64", "int64[*]"),
        ([[1], []], "int64[*]", "int64"),
        ([[1, 2], [1, None]], "int64[*]", "int64[2]"),
        ([None, ["a", "b"]], "string[*]", "int64[2]"),
        ([None, [[1, 2, 3], [4, 5, 6]]], "int64[2,3]", "int64[3,2]"),
        ([b"", b"\xc3", b"\xa9"], "bytes", "string"),
        ([[], [b"a"]], "bytes[*]", "json[*]"),
        ([[1], ["a"]], "json[*]", "int64[*]"),
        (["2024-01-01", "1/2/2024"], "string", "datetime64[D]"),
        ([0, 1], "datetime64[ms]", "datetime64[s]"),
        ([0, 2**62], "datetime64[s]", "datetime64[ns]"),
        ([None, 1], "timedelta64[M]", "timedelta64[D]"),
    ],
)
def test_a_value_that_would_change_is_named_by_its_record(values, source, target):
    with pytest.raises(BadValueError) as caught:
        recast(values, source, target)
    assert (caught.value.field, caught.value.row) == ("x", 1)
