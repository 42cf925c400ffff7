import csv

import numpy as np
import pytest

import recordkit as rk
from tests.conversion.csv.helpers import read, records_of
from tests.conversion.helpers import read_lines


def exported(folder, records, name="out.csv", **options):
    rk.convert(records, folder / name, **options)
    with open(folder / name, newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter="\t" if name.endswith("tsv") else options.get("delimiter", ",")))


@pytest.mark.parametrize("name", ["out.csv", "out.tsv"])
def test_records_come_back(tmp_path, name):
    records = [
        {"n": -1, "x": 2.0, "ok": True, "text": ' a, "b"\n\tc; ', "ids": [1, 2], "words": ["é", "b,"]},
        dict.fromkeys(["n", "x", "ok", "text", "ids", "words"]),
        {"n": 2**63 - 1, "x": -1e300, "ok": False, "text": "007", "ids": [], "words": []},
    ]
    rk.convert(records, tmp_path / name)
    rk.convert(tmp_path / name, tmp_path / "back.rio")
    back = rk.open(tmp_path / "back.rio")
    assert records_of(back) == records
    assert back.schema["x"] == "float64"


def test_every_type_has_a_spelling(tmp_path):
    record = {"meta": {"id": 1}, "blob": b"hi", "day": np.datetime64("2024-01-02"), "half": 0.1, "any": {"a": None}}
    rows = exported(tmp_path, [record], types={"half": "float32", "any": "json"})
    assert rows[0] == ["meta.id", "blob", "day", "half", "any"]
    assert [cell.replace(" ", "") for cell in rows[1]] == ["1", "aGk=", "2024-01-02", "0.1", '{"a":null}']


@pytest.mark.parametrize("text", ["=1+1", "+1", "-2+3", "@SUM(A1)", "\tx", "\rx", "  =1", "\uff1d1"])
def test_no_text_becomes_a_formula_and_numbers_stay_numbers(tmp_path, text):
    with pytest.warns(rk.RecordKitWarning, match="formula"):
        rows = exported(tmp_path, [{text: text, "n": -5, "x": -0.5}])
    assert rows == [["'" + text, "n", "x"], ["'" + text, "-5", "-0.5"]]


def test_another_delimiter(tmp_path):
    assert exported(tmp_path, [{"a": 0.5, "b": "x;y"}], delimiter=";") == [["a", "b"], ["0.5", "x;y"]]


def test_half_a_surrogate_pair_is_refused(tmp_path):
    with pytest.raises(rk.RecordKitError, match=r"field 'a'.*surrogate"):
        exported(tmp_path, [{"a": "x"}, {"a": "\ud800"}])
    assert not (tmp_path / "out.csv").exists()


def test_null_and_empty_text_come_back_apart(tmp_path):
    records = [{"text": "", "n": 1}, {"text": None, "n": None}, {"text": None, "n": 2}]
    rk.convert(records, tmp_path / "out.csv")
    assert read(tmp_path, (tmp_path / "out.csv").read_bytes()) == records


def test_a_record_of_null_text_is_not_an_empty_row(tmp_path):
    records = [{"text": "a"}, {"text": None}]
    with pytest.warns(rk.RecordKitWarning, match="'text': in a record of nothing but nulls.*JSON Lines"):
        assert exported(tmp_path, records) == [["text"], ["a"], [""]]
    rk.convert(records, tmp_path / "out.jsonl")
    assert read_lines(tmp_path / "out.jsonl") == records
