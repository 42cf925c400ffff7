import gzip

import pytest

import recordkit as rk
from tests.conversion.csv.helpers import converted, read, records_of

CLEAN = 'id,name,price\n1,"Smith, J",2.5\n2,Zoë,-0.25\n'
RECORDS = [{"id": 1, "name": "Smith, J", "price": 2.5}, {"id": 2, "name": "Zoë", "price": -0.25}]

SAME = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "bom": "\ufeff" + CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "no last line end": CLEAN.rstrip(),
    "blank lines around": "\n" + CLEAN + "\n  \r\n\n",
    "semicolons": "id;name;price\n1;Smith, J;2.5\n2;Zoë;-0.25\n",
    "decimal commas": "id;name;price\n1;Smith, J;2,5\n2;Zoë;-0,25\n",
    "tabs": "id\tname\tprice\n1\tSmith, J\t2.5\n2\tZoë\t-0.25\n",
    "bars": "id|name|price\n1|Smith, J|2.5\n2|Zoë|-0.25\n",
    "spaces": ' id , name , price \n 1 , "Smith, J" , 2.5\n2,\tZoë\t, -0.25 \n',
    "all quoted": '"id","name","price"\n"1","Smith, J","2.5"\n"2","Zoë","-0.25"\n',
    "excel's delimiter": "sep=:\nid:name:price\n1:Smith, J:2.5\n2:Zoë:-0.25\n",
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing in the header only": CLEAN.replace("price", "price,"),
    "trailing in the rows only": CLEAN.replace("5\n", "5, \n"),
}
TITLES = {
    "title": "Sales report\n",
    "one word": "Sales\n",
    "padded": "Sales report,,\n,,\n",
    "with commas": "Sales, March 2024\n\n",
    "groups of columns": "Details,,Values\n",
    "comments": "# Exported: 2024-09-07\n# By: Smith, J\n",
    "with a quote": '"Sales" report\n',
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, content):
    assert read(tmp_path, content) == RECORDS


@pytest.mark.parametrize("title", TITLES.values(), ids=TITLES)
def test_a_title_is_left_out_with_a_warning(tmp_path, title):
    line = title.count("\n") + 1
    with pytest.warns(rk.RecordKitWarning, match=f"starts on line {line}, which leaves out [12] rows? above.*--header"):
        assert records_of(converted(tmp_path, title + CLEAN)) == RECORDS
    assert read(tmp_path, title + CLEAN, header=line) == RECORDS


@pytest.mark.parametrize("totals", ["Total,3", "Sum:,", "Grand total,$3"])
def test_a_row_of_totals_is_kept_with_a_warning(tmp_path, totals):
    types = {"price": "string"} if "$" in totals else {}
    with pytest.warns(rk.RecordKitWarning, match="line 4: the last row looks like totals"):
        assert len(converted(tmp_path, f"item,price\na,1\nb,2\n{totals}\n", types=types)) == 3


@pytest.mark.parametrize("cells", ["90 5 3", "5 3 20", "-0.3 0.2 0.7", "a/2 a*2 a+2", "true false true", "x  "])
def test_the_word_total_is_no_row_of_totals(tmp_path, cells):
    rows = zip(["the", "of", "total"], cells.split(" "), strict=True)
    assert len(read(tmp_path, "word,value\n" + "".join(f"{word},{cell}\n" for word, cell in rows))) == 3


def test_totals_are_noticed_at_the_end_of_many_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("recordkit.conversion.sources.csv.rows.BATCH_BYTES", 100)
    with pytest.warns(rk.RecordKitWarning, match="line 1002: the last row looks like totals"):
        assert len(converted(tmp_path, "item,price\n" + "a,1\n" * 1000 + "Total,1000\n")) == 1001


def test_a_column_may_be_named_true(tmp_path):
    assert read(tmp_path, "true,predicted\nTrue,False\n") == [{"true": True, "predicted": False}]


def test_years_below_a_title_are_names(tmp_path):
    with pytest.warns(rk.RecordKitWarning, match="starts on line 3"):
        dataset = converted(tmp_path, "Source,World\n\ncountry,2020,2021\nFR,1.5,2\nDE,3,4\n")
    assert list(dataset.schema) == ["country", "2020", "2021"]


def test_a_first_row_with_numbers_is_a_record(tmp_path):
    with pytest.warns(rk.RecordKitWarning, match="line 1 holds numbers.*--header 1"):
        records = records_of(converted(tmp_path, "5.1,setosa\n4.9,virginica\n"))
    assert records == [{"column1": 5.1, "column2": "setosa"}, {"column1": 4.9, "column2": "virginica"}]


def test_counting_numbers_may_be_names_or_values(tmp_path):
    with pytest.raises(rk.RecordKitError, match=r"line 1: .* --header 1 .* --header 0"):
        read(tmp_path, "0,1\n5,6\n")
    assert read(tmp_path, "0,1\n5,6\n", header=1) == [{"0": 5, "1": 6}]
    assert read(tmp_path, "0,1\n5,6\n", header=0) == [{"column1": 0, "column2": 1}, {"column1": 5, "column2": 6}]
    assert read(tmp_path, "id,0,1\n4,5,6\n") == [{"id": 4, "0": 5, "1": 6}]


def test_names_are_made_distinct(tmp_path):
    with pytest.warns(rk.RecordKitWarning, match="'a' comes again, so column 3 is named 'a_3'"):
        records = records_of(converted(tmp_path, ",a,a,a_2,b.c,\n0,1,2,3,4,5\n"))
    assert records == [{"column1": 0, "a": 1, "a_3": 2, "a_2": 3, "b.c": 4, "column6": 5}]


def test_pandas_index_is_not_a_title(tmp_path):
    assert read(tmp_path, ",a\nx,y\n") == [{"column1": "x", "a": "y"}]


def test_one_column_is_not_split(tmp_path):
    assert read(tmp_path, "tags\na;b\nc;d\n") == [{"tags": "a;b"}, {"tags": "c;d"}]
    with pytest.raises(rk.RecordKitError, match=r"line 2: the row '1,5' has 2 cells.*1 column.*--delimiter"):
        read(tmp_path, "price\n1,5\n2,5\n")
    assert read(tmp_path, "price\n1,5\n2,5\n", delimiter=";") == [{"price": 1.5}, {"price": 2.5}]


def test_two_delimiters_that_fit_are_a_question(tmp_path):
    content = "name, first;age\nDoe, J;3\n"
    with pytest.raises(rk.RecordKitError, match="--delimiter ';'"):
        read(tmp_path, content)
    assert read(tmp_path, content, delimiter=";") == [{"name, first": "Doe, J", "age": 3}]


def test_a_header_alone_gives_fields_and_no_records(tmp_path):
    dataset = converted(tmp_path, "a,b\n", types={"a": "int32"})
    assert (len(dataset), dict(dataset.schema)) == (0, {"a": "int32", "b": "null"})


@pytest.mark.parametrize("line", [2, 9])
def test_a_header_line_that_is_not_there(tmp_path, line):
    with pytest.raises(rk.RecordKitError, match=f"no row on line {line}"):
        read(tmp_path, "a\n\n1\n", header=line)


def test_an_empty_file_is_refused(tmp_path):
    with pytest.raises(rk.RecordKitError, match=r"in\.csv.* empty"):
        read(tmp_path, "\n\n")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_must_be_named(tmp_path, encoding):
    with pytest.raises(rk.RecordKitError, match="--encoding"):
        read(tmp_path, CLEAN.encode(encoding))
    assert read(tmp_path, CLEAN.encode(encoding), encoding=encoding) == RECORDS


def test_each_file_has_its_own_layout(tmp_path):
    assert read(tmp_path, "a,b\n1,x\n", "b;a\ny;2\n") == [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}]


@pytest.mark.parametrize("options", [{"delimiter": "ab"}, {"delimiter": '"'}, {"decimal": ";"}, {"header": -1}])
def test_misuse(tmp_path, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        read(tmp_path, CLEAN, **options)
