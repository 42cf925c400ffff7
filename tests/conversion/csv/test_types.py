import datetime
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordkit as rk
from tests.conversion.csv.helpers import column, converted, read

pytestmark = pytest.mark.filterwarnings("error::recordkit.RecordKitWarning")


@pytest.mark.parametrize("repeats", [1, 40], ids=["few", "many"])
@pytest.mark.parametrize(
    ("cells", "type", "values"),
    [
        (["1", "", "-3", "-0"], "int64", [1, None, -3, 0]),
        (["1", "18446744073709551615"], "uint64", [1, 2**64 - 1]),
        (["-9223372036854775808"], "int64", [-(2**63)]),
        (["1", "2.5", "1e3", ".5", "+1.5", "-inf"], "float64", [1.0, 2.5, 1000.0, 0.5, 1.5, -math.inf]),
        (["9007199254740994", "0.5", "5e-324"], "float64", [9007199254740994.0, 0.5, 5e-324]),
        (["true", "FALSE", "", "True"], "bool", [True, False, None, True]),
        ([" 1", "2\u00a0"], "int64", [1, 2]),
        (["", ""], "string", ["", ""]),
        (["1,234.5", "12"], "float64", [1234.5, 12.0]),
        (["[1, 2]", "[]", "", "[3]"], "int64[*]", [[1, 2], [], None, [3]]),
        (["[1, null]", "[2.5]"], "float64[*]", [[1.0, None], [2.5]]),
        (["[[1], []]", "[[2, 3]]"], "int64[*,*]", [[[1], []], [[2, 3]]]),
        (["[ 1  2\n 30]", "[4]"], "int64[*]", [[1, 2, 30], [4]]),
        (["[True, False]"], "bool[*]", [[True, False]]),
        (['[""a, b"", ""\\u00e9""]', "[]", "['it\\'s', 'ÿ']"], "string[*]", [["a, b", "é"], [], ["it's", "ÿ"]]),
    ],
)
def test_a_type_is_judged_from_all_cells(tmp_path, cells, type, values, repeats):
    assert column(tmp_path, cells * repeats) == (type, values * repeats)


@pytest.mark.parametrize(
    "cells",
    [
        ["12", "007"],
        ["+4915112345678"],
        ["NA", "null", "None"],
        ["2024-01-02", "01/02/2024"],
        ["192.168.100.200"],
        ["0x1F"],
        [" "],
        [" 007 "],
        ["[deleted]", "[1]"],
        ["[007]"],
        ["[1,,2]"],
        ["[1] or [2]"],
        ["[[1]", "[2]]"],
        ["[1]", "[[1]]"],
        ["[" * 100 + "]" * 100],
    ],
)
def test_what_is_not_plainly_a_value_stays_text(tmp_path, cells):
    assert column(tmp_path, cells) == ("string", cells)


@pytest.mark.parametrize(
    ("cells", "remedy"),
    [
        (["1", "NA", "3"], "--null 'NA'"),
        (["1", "18446744073709551616"], "x:float64"),
        (["-1", "18446744073709551615"], "x:float64"),
        (["0.5", "9007199254740993"], "x:float64"),
        (["5", "1,234,567"], "--decimal [.]"),
        (["5", "1.234.567"], "--decimal ,"),
        (["0.5", "1e999"], "x:float64"),
        (["0.5", "1e-999"], "x:float64"),
    ],
)
def test_a_cell_that_keeps_numbers_text_is_named(tmp_path, cells, remedy):
    with pytest.warns(rk.RecordKitWarning, match=f"line 3: .*{cells[1]}.*{remedy}"):
        assert column(tmp_path, cells) == ("string", cells)


def test_named_nulls(tmp_path):
    assert column(tmp_path, ["1", "NA", "?"], null=["NA", "?"]) == ("int64", [1, None, None])


def test_a_late_cell_keeps_the_exact_text_of_all_before(tmp_path):
    dataset = converted(tmp_path, "x,y\n" + "1.50,1\n" * 700_000 + "007,2.5\n")
    assert (dataset[0], dataset[-1]) == ({"x": "1.50", "y": 1.0}, {"x": "007", "y": 2.5})


def test_a_later_file_counts_too(tmp_path):
    assert read(tmp_path, "x\n1.50\n", "x\n007\n") == [{"x": "1.50"}, {"x": "007"}]


@pytest.mark.parametrize(
    ("cell", "delimiter", "with_point", "with_comma"),
    [("1,234", ",", 1234, 1.234), ("1,234", ";", 1234, 1.234), ("1.234", ";", 1.234, 1234)],
)
def test_an_ambiguous_number_needs_a_flag(tmp_path, cell, delimiter, with_point, with_comma):
    with pytest.raises(rk.RecordKitError, match=f"line 3, field 'x': '{cell}' is ambiguous.*--decimal"):
        column(tmp_path, ["5", cell], delimiter)
    assert column(tmp_path, ["5", cell], delimiter, decimal=".")[1] == [5, with_point]
    assert column(tmp_path, ["5", cell], delimiter, decimal=",")[1] == [5, with_comma]
    assert column(tmp_path, ["5", cell], delimiter, types={"x": "string"})[1] == ["5", cell]


def test_two_labels_are_not_taken_for_a_fraction(tmp_path):
    with pytest.raises(rk.RecordKitError, match=r"x:int64\[\*\]"):
        column(tmp_path, ["3,4", "5"])
    assert column(tmp_path, ["3,4", "5"], types={"x": "int64[*]"})[1] == [[3, 4], [5]]


def test_other_cells_settle_the_decimal_mark(tmp_path):
    assert read(tmp_path, "a;b\n1,234;0,5\n") == [{"a": 1.234, "b": 0.5}]
    assert read(tmp_path, "a;b\n1.234;0.5\n") == [{"a": 1.234, "b": 0.5}]
    assert column(tmp_path, ["1.234,5", "1\u00a0234,5", "1.000"], ";")[1] == [1234.5, 1234.5, 1000.0]


def test_among_decimal_commas_the_odd_cell_gets_the_blame(tmp_path):
    with pytest.warns(rk.RecordKitWarning, match="line 3: .*'n/a'"):
        column(tmp_path, ["2,5", "n/a"], ";")
    with pytest.raises(rk.RecordKitError, match=r"line 3.*'n/a'"):
        column(tmp_path, ["2,5", "n/a"], ";", types={"x": "float32"})


def test_a_column_that_is_not_selected_raises_no_question(tmp_path):
    assert read(tmp_path, 'a,b\n1,"1,234"\n', columns=["a"]) == [{"a": 1}]


@pytest.mark.parametrize(
    ("cells", "type", "values"),
    [
        (["007", "+1", "12.0", "1e3"], "int32", [7, 1, 12, 1000]),
        (["1", "false"], "bool", [True, False]),
        (["0,5"], "float32", [0.5]),
        (["1", "2"], "string", ["1", "2"]),
        (["1 2 3 4"], "uint8[2,2]", [[[1, 2], [3, 4]]]),
        (["[[5, 6], [7, 8]]"], "uint8[2,2]", [[[5, 6], [7, 8]]]),
        (['{""a"": [1]}', ""], "json", [{"a": [1]}, None]),
        (["2024-01-02"], "datetime64[D]", [datetime.date(2024, 1, 2)]),
    ],
)
def test_declared_types(tmp_path, cells, type, values):
    assert column(tmp_path, cells, ";", types={"x": type}) == (type, values)


@pytest.mark.parametrize(
    ("cell", "type"),
    [("1.5", "int64"), ("0xFFFFFFFFFFFFFFFF", "int64"), ("1e999", "float64"), ("2", "bool"), ("[1, x]", "int8[*]")],
)
def test_a_cell_that_does_not_fit_is_never_rounded_or_wrapped(tmp_path, cell, type):
    with pytest.raises(rk.RecordKitError, match="line 3, field 'x'"):
        column(tmp_path, ["", cell], types={"x": type})


@given(
    st.lists(st.floats(allow_nan=False), min_size=1) | st.lists(st.lists(st.integers(-(2**63), 2**63 - 1)), min_size=1)
)
def test_what_python_prints_comes_back(tmp_path, values):
    assert column(tmp_path, list(map(repr, values)))[1] == values
