import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordkit as rk
from tests.conversion.csv.helpers import read


@given(
    table=st.lists(st.lists(st.text('a ,;"\n\r\t\0é\ufeff', max_size=20), min_size=2, max_size=2), max_size=6),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_what_pythons_writer_quotes_comes_back(tmp_path, blocks, table, ending):
    def quoted(cell):
        return '"' + cell.replace('"', '""') + '"'

    content = "".join(",".join(map(quoted, row)) + ending for row in [["a", "b"], *table])
    if "\0" not in content:  # which Python 3.10 cannot read
        assert list(csv.reader(io.StringIO(content, newline="")))[1:] == table
    records = read(tmp_path, content, delimiter=",", header=1, types={"a": "string", "b": "string"})
    assert records == [{"a": a, "b": b} for a, b in table]


def test_spaces_are_kept_only_within_quotes(tmp_path):
    assert read(tmp_path, 'a,b\n " x , y " , z  w \n') == [{"a": " x , y ", "b": "z  w"}]


def test_a_quote_within_a_bare_cell_is_text(tmp_path):
    assert read(tmp_path, 'a,b\n5" disk,x\n3" pipe,"y"\n') == [{"a": '5" disk', "b": "x"}, {"a": '3" pipe', "b": "y"}]


def test_a_tsv_that_quotes_nothing_keeps_its_quotes(tmp_path):
    texts = ['"Hello," he said.', '"Never closed', '"All of it"']
    content = "text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts)
    assert [record["text"] for record in read(tmp_path, content, name="in.tsv")] == texts


def test_quotes_can_be_turned_off(tmp_path):
    assert read(tmp_path, 'a,b\n"x,y"\n', quotes=False) == [{"a": '"x', "b": 'y"'}]


def test_a_long_cell(tmp_path):
    cell = "a line, and another\n" * 300_000
    assert read(tmp_path, f'a,b\n1,"{cell}"\n2,x\n') == [{"a": 1, "b": cell}, {"a": 2, "b": "x"}]
    assert read(tmp_path, f'1,"{cell[:200_000]}"\n', header=0) == [{"column1": 1, "column2": cell[:200_000]}]


def test_pythons_notation_in_a_json_column_is_explained(tmp_path):
    with pytest.raises(rk.RecordKitError, match=r"does not fit json.*If pandas wrote"):
        read(tmp_path, "a,b\n1,[{'role': 'user'}]\n", types={"b": "json"})


FAULTS = {
    "2": "has 1 cell, but the table has 2",
    "2,x,y": "has 3 cells",
    '2,"x"y': "not at the cell's end.*--no-quotes",
    '2,"never closed': "a quote opens a cell",
    "two,x": "field 'a': 'two' does not fit int32",
    "9999999999,x": "field 'a': 9999999999",
}


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_row_is_found_at_its_line_and_costs_no_other(tmp_path, blocks, fault, ending):
    content = ending.join(["a,b", '1,"three', "", 'lines"', fault, "3,y", '4,"z"', fault, "5,w", ""])
    with pytest.raises(rk.RecordKitError, match=rf"in\.csv, line 5\b.*{FAULTS[fault]}"):
        read(tmp_path, content, types={"a": "int32"})
    assert not (tmp_path / "out.rio").exists()

    records = read(tmp_path, content, types={"a": "int32"}, bad_rows=tmp_path / "bad.jsonl")
    assert [record["a"] for record in records] == [1, 3, 4, 5]
    bad = (tmp_path / "bad.jsonl").read_text().splitlines()
    assert len(bad) == 2
    assert all(fault in json.loads(line).values() for line in bad)


def test_a_row_that_is_not_text_is_skipped_alone(tmp_path):
    records = read(tmp_path, b"a,b\n1,x\n2,\xe9\n3,z\n", bad_rows=tmp_path / "bad.jsonl")
    assert records == [{"a": 1, "b": "x"}, {"a": 3, "b": "z"}]


def test_the_output_does_not_depend_on_the_threads(tmp_path, blocks):
    content = "a,b\n" + "".join(f"{row},{'007' if row == 30 else row}\n" for row in range(40))
    outputs = {(read(tmp_path, content, jobs=jobs)[3]["b"], (tmp_path / "out.rio").read_bytes()) for jobs in (1, 3)}
    assert [text for text, _ in outputs] == ["3"]
