import pytest

import recordkit as rk
from tests.conversion.helpers import converted, make_files, tar, write_lines

pytestmark = pytest.mark.filterwarnings("error")


def test_a_click_log_keeps_its_hex_ids_as_text(tmp_path):
    make_files(tmp_path, {"day_0": b"1\t5\t\t00123456\t12e45678\n0\t\t-1\t\t00000001\n"})
    options = {"names": ["label", "I1", "I2", "C1", "C2"], "types": {"C*": "string", "I*": "float32"}}
    assert converted(tmp_path / "day_0", tmp_path, **options) == [
        {"label": 1, "I1": 5, "I2": None, "C1": "00123456", "C2": "12e45678"},
        {"label": 0, "I1": None, "I2": -1, "C1": None, "C2": "00000001"},
    ]
    assert rk.open(tmp_path / "converted.rio", columns=["C*", "I1"], types={"I*": "int8"}).schema == {
        "C1": "string",
        "C2": "string",
        "I1": "int8",
    }
    for columns in ["label"], ["C2"]:
        assert list(converted(tmp_path / "day_0", tmp_path, columns=columns, **options)[0]) == columns


@pytest.fixture(params=["jsonl", "parquet", "csv", "rio"])
def saved(request, tmp_path):
    def save(records):
        rk.convert(records, path := tmp_path / f"in.{request.param}")
        return path

    return save


def schema_of(path, **options):
    return list(rk.convert(path, path.with_name("out.rio"), overwrite=True, **options).schema.items())


def test_a_name_beats_a_pattern_and_a_longer_pattern_a_shorter(saved):
    path = saved([{"a1": 1, "b1": 2, "b2": 3, "b[3]": 4}])
    types = {"b2": "int8", "b*": "int16", "*": "int32", "b[*": "uint8"}
    assert schema_of(path, types=types) == [("a1", "int32"), ("b1", "int16"), ("b2", "int8"), ("b[3]", "uint8")]
    assert [name for name, _ in schema_of(path, columns=["b2", "*1"])] == ["b2", "a1", "b1"]


def test_a_field_that_has_the_name_as_it_stands_is_the_only_one_meant(saved):
    path = saved([{"width x height": "wide", "w*h": 6}])
    assert schema_of(path, types={"w*h": "int8"}) == [("width x height", "string"), ("w*h", "int8")]
    assert schema_of(path, columns=["w*h"]) == [("w*h", "int64")]
    path = path.with_name("b.jsonl")
    assert schema_of(write_lines(path, [{"wash": "x", "w*h": 6}]), types={"w*h": "int8"})[0] == ("wash", "string")


@pytest.mark.parametrize("options", [{"types": {"x*": "int8"}}, {"columns": ["a", "x*"]}])
def test_a_pattern_that_matches_nothing_is_an_error(saved, options):
    with pytest.raises(rk.RecordKitError, match=r"no field 'x\*'"):
        schema_of(saved([{"a": 1}]), **options)


def test_late_and_nested_fields_are_matched(tmp_path):
    records = [{"meta": {"a_id": 1, "note": "x"}, "extra": {"k": 1}}] * 20 + [{"meta": {"b_id": 2}, "extra": [2]}]
    path, types = write_lines(tmp_path / "in.jsonl", records), {"m*_id": "uint8", "ex*": "json"}
    expected = [("meta.a_id", "uint8"), ("meta.b_id", "uint8"), ("extra", "json")]
    assert schema_of(path, types=types, columns=["*_id", "e*"]) == expected


def test_samples_and_joined_inputs_take_patterns(tmp_path):
    make_files(tmp_path, {"a.tar": tar([("1.a.cls", b"007"), ("1.txt", b"x")]), "a.csv": b"p,q\n1,2\n"})
    assert converted(tmp_path / "a.tar", tmp_path, types={"*.cls": "string"})[0]["a.cls"] == "007"
    assert converted({"t": tmp_path / "a.csv"}, tmp_path, types={"*q": "string"}) == [{"t": {"p": 1, "q": "2"}}]
