"""Whatever is left out, trimmed or joined gets a warning, and the flag that it names gives the exact records."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.conversion.csv.helpers import read, refused, warned
from tests.needs import need_module

ENDINGS = pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
NULLS = {"a": None, "b": None}


@ENDINGS
@pytest.mark.parametrize("empty", [",", "", " ", ",,,"])
def test_empty_rows_are_counted(tmp_path, blocks, empty, ending):
    content = ending.join(["a,b", empty, "1,x", empty, empty, "3,y", "", ""])
    first, last = {"a": 1, "b": "x"}, {"a": 3, "b": "y"}
    assert warned(tmp_path, "3 empty rows, the first on line 2.*--verbatim", content) == [first, last]
    assert read(tmp_path, content, verbatim=True) == [NULLS, first, NULLS, NULLS, last]


@ENDINGS
@pytest.mark.parametrize("header", [1, 0])
def test_a_blank_line_in_one_column_is_a_null_at_either_end_too(tmp_path, blocks, header, ending):
    content, options = ending.join(["y"] * header + ["", "1", "", "3", "", ""]), {"names": ["y"], "header": header}
    assert warned(tmp_path, "3 empty rows", content, **options) == [{"y": 1}, {"y": 3}]
    assert read(tmp_path, content, verbatim=True, **options) == [{"y": y} for y in (None, 1, None, 3, None)]


def test_a_last_row_of_nulls_is_counted(tmp_path):
    assert len(warned(tmp_path, "1 empty row, the first on line 3", "a,b\n1,x\n,\n")) == 1
    assert read(tmp_path, "a,b\n1,x\n,\n", verbatim=True)[1:] == [NULLS]


@pytest.mark.parametrize("verbatim", [False, True])
def test_a_doubled_carriage_return_is_no_empty_row(tmp_path, blocks, verbatim):
    assert read(tmp_path, "y\r\r\n1\r\r\n2\r\r\n", verbatim=verbatim) == [{"y": 1}, {"y": 2}]
    assert len(read(tmp_path, "a,b\r\r\n1,2\r\r\n3,4\r\r\n", verbatim=verbatim)) == 2


@pytest.mark.parametrize(
    ("content", "count", "trimmed", "exact"),
    [
        ("tok,y\n the,1\nthe,2\n ,3\n", "2 cells", ["the", "the", None], [" the", "the", " "]),
        ("y,tok\n1, the\n2, a\n", "2 cells", ["the", "a"], [" the", " a"]),
        ("y,tok,z\n1,end\t,2\n", "1 cell", ["end"], ["end\t"]),
        ("tok,y\n ,1\n", "1 cell", [None], [" "]),
        ("tok, y\n a, 1\nb, 2\n", "1 cell", ["a", "b"], [" a", "b"]),
    ],
)
def test_trimmed_text_is_counted(tmp_path, blocks, content, count, trimmed, exact):
    records = warned(tmp_path, f"spaces around {count} of text, the first on line 2 in 'tok'.*--verbatim", content)
    assert [record["tok"] for record in records] == trimmed
    assert [record["tok"] for record in read(tmp_path, content, verbatim=True)] == exact


@pytest.mark.parametrize("content", ["a, b\n1, x\n2,\n", "a,b \n1,x \n2,\n", "a,b\n 1, x\n 2, \n", "a,b\n1,x\n 2 ,\n"])
def test_padding_and_spaces_around_numbers_get_no_warning(tmp_path, content):
    assert read(tmp_path, content) == [{"a": 1, "b": "x"}, {"a": 2, "b": None}]


def test_verbatim_keeps_the_spaces_of_names_and_of_what_would_be_quoted(tmp_path):
    assert read(tmp_path, 'n, b \n 1, "x" \n', verbatim=True) == [{"n": 1, " b ": ' "x" '}]


def test_a_pair_of_quotes_is_empty_text_and_nothing_is_null(tmp_path):
    content = 'n,only,text,none\n1,"",a,\n"",,"",\n3,,,\n'
    records = [list(record.values()) for record in read(tmp_path, content)]
    assert records == [[1, "", "a", None], [None, None, "", None], [3, None, None, None]]
    assert [record["text"] for record in read(tmp_path, content, null="")] == ["a", None, None]
    assert [record["text"] for record in read(tmp_path, content, null="a")] == [None, "", None]
    assert read(tmp_path, 'a;b\n1;""\n2;\n3;0,5\n', columns=["b"]) == [{"b": None}, {"b": None}, {"b": 0.5}]


@ENDINGS
def test_rows_that_a_quote_joins_are_named(tmp_path, blocks, ending):
    content = ending.join(["text\tlabel", "z\t0", '"a\t1', "b\t0", 'c"\t1', ""])
    assert len(warned(tmp_path, r"line 3: quotes join.*1 such record.*--no-quotes", content, name="in.tsv")) == 2
    assert [record["text"] for record in read(tmp_path, content, name="in.tsv", quotes=False)] == ["z", '"a', "b", 'c"']


@pytest.mark.parametrize("row", ['"a\nb"\tc', 'a\t"b\nc"', '"a\tb"\tc'])
def test_a_tsv_cell_of_several_lines_gets_no_warning(tmp_path, row):
    assert len(read(tmp_path, f"x\ty\n{row}\n", name="in.tsv")) == 1


def test_cells_that_a_quote_joins_are_refused(tmp_path):
    content = 'x\ty\n"a\tb"\n'
    refused(tmp_path, "line 2.*has 1 cell.*--no-quotes", content, name="in.tsv")
    assert read(tmp_path, content, name="in.tsv", quotes=False) == [{"x": '"a', "y": 'b"'}]


TABLES = st.lists(st.tuples(*[st.none() | st.text('a ,"\\\n\t', max_size=6)] * 2), min_size=1, max_size=5)
TEXTS = {"types": {"a": "string", "b": "string"}, "delimiter": ",", "header": 1, "verbatim": True}


@settings(max_examples=25)
@given(TABLES)
def test_what_pythons_writer_leaves_bare_comes_back(tmp_path, blocks, table):
    csv.writer(file := io.StringIO()).writerows([("a", "b"), *table])
    assert read(tmp_path, file.getvalue(), **TEXTS) == [{"a": a or None, "b": b or None} for a, b in table]


@settings(max_examples=25)
@given(TABLES)
def test_what_spark_escapes_comes_back(tmp_path, blocks, table):
    def spelt(cell):
        if cell is None or (cell and not set(cell) & set(',"\n')):
            return cell or ""
        return '"' + cell.replace("\\", "\\\\").replace('"', '\\"') + '"'

    content = "".join(",".join(map(spelt, row)) + "\n" for row in [("a", "b"), *table])
    assert read(tmp_path, content, escape="\\", **TEXTS) == [{"a": a, "b": b} for a, b in table]


def test_what_pandas_writes_comes_back(tmp_path):
    columns = {"tok": [" the", None, " ", 'a "b",\nc '], "x": [0.5, None, None, 2.0], "ok": [True, None, False, True]}
    content = need_module("pandas").DataFrame(columns).to_csv(index=False)
    records = read(tmp_path, content, verbatim=True)
    assert {name: [record[name] for record in records] for name in columns} == columns
