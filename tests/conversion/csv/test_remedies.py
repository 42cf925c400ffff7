"""Each test gets a message about a file, does as it says, and gets the right records."""

import pytest

import recordkit as rk
from tests.conversion.csv.helpers import converted, read, records_of, refused, warned
from tests.conversion.helpers import make_files, records_in

AB = [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}]
NUMBERED = [{"column1": 1, "column2": "x"}, {"column1": 2, "column2": "y"}]


@pytest.mark.parametrize(
    ("row", "text"),
    [(r'"a \"b\", c"', 'a "b", c'), (r'"a\", b"', 'a", b'), (r'"5\""', '5"'), (r'"\"c:\\\""', '"c:\\"')],
)
@pytest.mark.parametrize("is_early", [True, False])
def test_escaped_quotes(tmp_path, monkeypatch, row, text, is_early):
    if not is_early:
        monkeypatch.setattr("recordkit.conversion.sources.csv.head.HEAD_BYTES", 12)
    content = f"id,text\n0,c:\\\\\n1,{row}\n"
    refused(tmp_path, r"line 3.*--escape '\\'", content)
    assert read(tmp_path, content, escape="\\") == [{"id": 0, "text": "c:\\\\"}, {"id": 1, "text": text}]


def test_escaped_quotes_in_a_tsv(tmp_path):
    content = 'id\ttext\n1\t"a \\"b\\" c"\n'
    assert warned(tmp_path, "line 2.*kept as text.*--escape", content)[0]["text"] == r'"a \"b\" c"'
    assert read(tmp_path, content, escape="\\")[0]["text"] == 'a "b" c'


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_quotes_that_join_sentences_of_tokens(tmp_path, ending):
    content = 'token\ttag\n"\tQ\nhi\tX\n\nho\tX\n"\tQ'.replace("\n", ending)
    assert len(warned(tmp_path, "line 2: quotes join.*--no-quotes", content)) == 1
    assert len(warned(tmp_path, "1 empty row", content, quotes=False)) == 4


def test_quotes_that_join_rows_between_bars(tmp_path):
    content = 'id|text\n1|"a\n2|b"\n'
    assert len(warned(tmp_path, "line 2: quotes join.*--no-quotes", content)) == 1
    assert [record["text"] for record in read(tmp_path, content, quotes=False)] == ['"a', 'b"']


def test_code_with_tabs_in_a_tsv_joins_no_rows(tmp_path):
    texts = ["if a:\n\tb", "if a:\n\tb\nelse:\n\tc", "a\nb"]
    content = "id\tcode\n" + "".join(f'1\t"{text}"\n' for text in texts)
    assert [record["code"] for record in read(tmp_path, content)] == texts


def test_a_backslash_before_a_closing_or_doubled_quote_is_text(tmp_path):
    assert read(tmp_path, 'a,b\n"c:\\","\\""x"\n') == [{"a": "c:\\", "b": '\\"x'}]


def test_a_broken_quote(tmp_path):
    refused(tmp_path, r'twice \(""\), or give --no-quotes', 'a,b\n1,"x"y\n')
    assert read(tmp_path, 'a,b\n1,"x""y"\n')[0]["b"] == 'x"y'
    assert read(tmp_path, 'a,b\n1,"x"y\n', quotes=False)[0]["b"] == '"x"y'


def test_a_row_of_another_width(tmp_path):
    refused(tmp_path, "Give it every cell", "a,b\n1,x\n2\n")
    assert read(tmp_path, "a,b\n1,x\n2,\n")[1] == {"a": 2, "b": None}
    refused(tmp_path, "Quote a cell that holds ','", "a,b\n1,x\n2,y\n3,y,z\n")
    assert read(tmp_path, 'a,b\n1,x\n2,y\n3,"y,z"\n')[2] == {"a": 3, "b": "y,z"}


@pytest.mark.parametrize("content", ["1 2.5 3\n4 5.5 6\n", "  1  2.5   3 \n  4    5.5 6\n"])
def test_numbers_between_spaces(tmp_path, content):
    refused(tmp_path, "line 1.*--delimiter ' '.*--header 0", content)
    records = warned(tmp_path, "holds numbers", content, delimiter=" ")
    assert [list(record.values()) for record in records] == [[1, 2.5, 3], [4, 5.5, 6]]


def test_numbers_between_spaces_below_a_comment(tmp_path):
    content = "# x y\n1 2\n3 4\n"
    refused(tmp_path, "line 2.*--delimiter ' '", content)
    with pytest.warns(rk.RecordKitWarning, match="leaves out 1 row|holds numbers"):
        assert records_of(converted(tmp_path, content, delimiter=" "))[0] == {"column1": 1, "column2": 2}


def test_a_list_on_each_line(tmp_path):
    refused(tmp_path, "one value, give --header 0", "1 2 3\n4 5\n")
    assert read(tmp_path, "1 2 3\n4 5\n", header=0) == [{"column1": "1 2 3"}, {"column1": "4 5"}]


@pytest.mark.parametrize("delimiter", " :^~\x01")
def test_a_rare_delimiter(tmp_path, delimiter):
    content = "a,b\n1,x\n2,y\n".replace(",", delimiter)
    assert len(warned(tmp_path, "one column, but its rows split evenly into 2.*--delimiter", content)[0]) == 1
    assert read(tmp_path, content, delimiter=delimiter) == AB


def test_two_spaces_have_a_null_between_them_unless_the_columns_are_aligned(tmp_path):
    assert read(tmp_path, "a b c\n1  3\n", delimiter=" ") == [{"a": 1, "b": None, "c": 3}]
    assert read(tmp_path, 'a      b\n"x  y" 2\n', delimiter=" ") == [{"a": "x  y", "b": 2}]


def test_words_between_spaces_are_one_column(tmp_path):
    assert read(tmp_path, "full name\nJo Doe\n") == [{"full name": "Jo Doe"}]


@pytest.mark.parametrize("second", [b"fine,pos\ndull,neg\n", b"dull,neg\nfine,pos\n"])
@pytest.mark.parametrize("names", [("part-0-a.csv", "part-1-b.csv"), ("9.part.csv", "10.part.csv")])
def test_parts_without_a_header(tmp_path, second, names):
    parts = make_files(tmp_path / "parts", {names[0]: b"good,pos\nbad,neg\n", names[1]: second})
    with pytest.raises(rk.RecordKitError, match=f"{names[0]} has the columns 'good, pos'.*--header 0"):
        rk.convert(parts, tmp_path / "out.rio")
    assert rk.convert(parts, tmp_path / "out.rio", header=0).records == 4
    rk.convert(parts, tmp_path / "named.rio", names=["text", "label"])
    assert sorted(record["text"] for record in records_in(tmp_path / "named.rio")) == ["bad", "dull", "fine", "good"]


def test_files_of_any_name_whose_first_rows_look_like_values(tmp_path):
    contents = ["good,pos\nbad,neg\nfair,pos\n", "fine,pos\ndull,neg\n"]
    with (
        pytest.warns(rk.RecordKitWarning, match="'pos' looks like"),
        pytest.raises(rk.RecordKitError, match="header 0"),
    ):
        converted(tmp_path, *contents)
    assert len(read(tmp_path, *contents, header=0)) == 5


def test_yearly_files_may_rename_a_column(tmp_path):
    years = make_files(tmp_path / "years", {"2020.csv": b"name,city\na,x\n", "2021.csv": b"name,town\nb,y\n"})
    with pytest.warns(rk.RecordKitWarning, match="--header 1"):
        assert rk.convert(years, tmp_path / "out.rio").records == 2


def test_a_warning_that_holds_for_many_parts_is_summed_up(tmp_path):
    parts = ["1,x\n,\n,\n2,y\n"] * 30
    with pytest.warns(rk.RecordKitWarning) as caught:
        converted(tmp_path, *parts)
    first_row, more_first_rows, empty, more_empty = (str(each.message) for each in caught)
    assert "--names" in first_row
    assert "read as a record in 29 other files" in more_first_rows
    assert "2 empty rows" in empty
    assert "empty rows are left out (58 more) in 29 other files" in more_empty
    assert len(read(tmp_path, *parts, names=["a", "b"], verbatim=True)) == 120


def test_files_with_other_columns(tmp_path):
    refused(tmp_path, "If they are names, give --header 1", "a\n1\n", "b\n2\n")
    assert read(tmp_path, "a\n1\n", "b\n2\n", header=1) == [{"a": 1, "b": None}, {"a": None, "b": 2}]
    assert len(warned(tmp_path, "--header 0.*--header 1", "a,b\nx,y\n", "a,c\nx,z\n")) == 2
    assert len(read(tmp_path, "a,b\n1,y\n", "a,c\n2,z\n")) == 2


@pytest.mark.parametrize("empty", ["", "\n", '""\n', "a,b\n"])
@pytest.mark.parametrize("header", [None, 1])
def test_an_empty_part_has_no_records(tmp_path, empty, header):
    assert read(tmp_path, empty, "a,b\n1,x\n2,y\n", empty, header=header) == AB


def test_a_part_with_only_a_row_of_nulls(tmp_path):
    assert warned(tmp_path, "1 empty row", "1,x\n2,y\n", ",\n", header=0) == NUMBERED
    assert len(read(tmp_path, "1,x\n2,y\n", ",\n", header=0, verbatim=True)) == 3


def test_a_label_among_the_names(tmp_path):
    content = "good,pos\nbad,neg\nfine,pos\n"
    assert len(warned(tmp_path, "'pos' looks like the values.*--header 0", content)) == 2
    assert len(read(tmp_path, content, header=0)) == 3


@pytest.mark.parametrize(
    "content",
    [
        "Go.\tVa !\nHi.\tSalut !\n",
        "img/a.jpg,a dog\nimg/b.jpg,a cat\n",
        "u1,i7\nu20,i9\n",
        "LJ001-0001|in the only sense\nLJ001-0002|in being modern\n",
        "https://example.org/a\nhttps://example.org/b\n",
        "Who is it?,Jo\nWhere is it?,Rome\n",
        "it was the best film of the year,pos\nit was dull from the start to the end,neg\n",
    ],
)
def test_a_first_row_of_text_that_looks_like_the_rest(tmp_path, content):
    assert len(warned(tmp_path, "line 1 is read as the names.*looks like the values.*--header 0", content)) == 1
    assert len(read(tmp_path, content, header=0)) == 2
    assert len(read(tmp_path, content, header=1)) == 1


@pytest.mark.parametrize(
    "content",
    [
        "sentence1,sentence2\nIt rains.,It is wet.\n",
        "col1,col2\na1,b1\n",
        "text,day\ntext,2024-01-19\n",
        "Name,What do you like best about the course?\nJo,I like the long talks that we have.\n",
        "file,Say what you see.\na.jpg,A dog.\n",
        "user.name,image.path\njo,a.jpg\n",
    ],
)
def test_names_above_text_get_no_warning(tmp_path, content):
    assert len(read(tmp_path, content)) == 1


@pytest.mark.parametrize("null", ["\\N", "None", "-", "#N/A"])
def test_a_missing_number_in_the_first_record_is_no_name(tmp_path, null):
    records = warned(tmp_path, "line 1 holds numbers", f"a,{null},7\nb,3,2\n", null=null)
    assert [record["column2"] for record in records] == [None, 3]


@pytest.mark.parametrize("value", ["2024-01-02", "2024-01-02T03:04:05.000Z", "true"])
def test_a_first_row_with_dates_or_truth_values_is_a_record(tmp_path, value):
    content = f"{value},x\n{value},y\n"
    assert len(warned(tmp_path, "line 1 holds values.*--header 1.*--names", content)) == 2
    assert list(read(tmp_path, content, header=1)[0]) == [value, "x"]
    assert [record["b"] for record in read(tmp_path, content, names=["a", "b"])] == ["x", "y"]


def test_a_first_record_that_is_taken_for_a_title(tmp_path):
    content = "a b,,\nc,d,e\nf,g,h\n"
    assert len(warned(tmp_path, "leaves out 1 row above it.*--header, or 0", content)) == 1
    assert len(read(tmp_path, content, header=0)) == 3


def test_names(tmp_path):
    names = ["a", "b"]
    assert read(tmp_path, "1,x\n2,y\n", names=names) == AB
    assert read(tmp_path, "a,b\n1,x\n2,y\n", names=names) == AB
    assert read(tmp_path, "n,t\n1,x\n2,y\n", names=names, header=1) == AB
    assert warned(tmp_path, "--names replaces it.*--header 0", "n,t\n1,x\n2,y\n", names=names) == AB
    assert read(tmp_path, "n,t\nx,1\n", names=names, header=0, types=dict.fromkeys(names, "string"))[0]["b"] == "t"
    assert read(tmp_path, "1,\n", names=names) == [{"a": 1, "b": None}]


@pytest.mark.parametrize("names", [["a"], ["a", "b", "c"]])
def test_too_few_or_too_many_names(tmp_path, names):
    refused(tmp_path, "line 1 has 2 cells, but --names gives.*--columns", "1,x\n", names=names)
    assert read(tmp_path, "1,x\n", names=["a", "b"], columns=["a"]) == [{"a": 1}]


@pytest.mark.parametrize(
    "options",
    [{"names": ["a", "a"]}, {"names": []}, {"escape": '"'}, {"escape": "ab"}, {"escape": "\\", "quotes": False}],
)
def test_misuse(tmp_path, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        read(tmp_path, "1,x\n", **options)


@pytest.mark.parametrize(
    ("cells", "remedy", "options", "values"),
    [
        ("1\nNA", "--null 'NA'", {"null": "NA"}, [1, None]),
        ("0.5\n9007199254740993", "--type 'x:float64'", {"types": {"x": "float64"}}, [0.5, 2.0**53]),
        ('5\n"1,234,567"', "--decimal [.]", {"decimal": "."}, [5, 1234567]),
        ("5\n1.234.567", "--decimal ,", {"decimal": ","}, [5, 1234567]),
    ],
)
def test_numbers_that_are_kept_as_text(tmp_path, cells, remedy, options, values):
    warned(tmp_path, remedy, f"x\n{cells}\n")
    assert [record["x"] for record in read(tmp_path, f"x\n{cells}\n", **options)] == values


def test_a_cell_that_does_not_fit(tmp_path):
    refused(tmp_path, "declare another type, or name it with --null", "x\n1\n?\n", types={"x": "int8"})
    assert read(tmp_path, "x\n1\n?\n", types={"x": "int8"}, null="?") == [{"x": 1}, {"x": None}]
    assert read(tmp_path, "x\n1\n?\n", types={"x": "string"}) == [{"x": "1"}, {"x": "?"}]


def test_too_many_columns(tmp_path, monkeypatch):
    monkeypatch.setattr("recordkit.conversion.sources.csv.layout.MAX_FIELDS", 2)
    refused(tmp_path, "together in one cell", "1,2,3\n", header=0)
    assert read(tmp_path, '"[1, 2, 3]"\n', header=0) == [{"column1": [1, 2, 3]}]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("given", [None, "cp1252"])
def test_excels_unicode_text(tmp_path, encoding, given):
    content = 'a\tb\r\né\t2\r\n"x ""y"""\t3\r\n'.encode(encoding)
    refused(tmp_path, f"Give --encoding {encoding} --input-format tsv", content, name="in.txt", encoding=given)
    records = read(tmp_path, content, name="in.txt", encoding=encoding, input_format="tsv")
    assert records == [{"a": "é", "b": 2}, {"a": 'x "y"', "b": 3}]


def test_excels_tab_delimited_text(tmp_path):
    content = "a\tb\r\né\t2\r\n".encode("cp1252")
    refused(tmp_path, "--encoding, such as cp1252.*--input-format tsv", content, name="in.txt")
    assert read(tmp_path, content, name="in.txt", encoding="cp1252", input_format="tsv") == [{"a": "é", "b": 2}]


def test_wide_text_that_is_no_table(tmp_path):
    content = "one\ntwo\n".encode("utf-16")
    refused(tmp_path, r"Give --encoding utf-16\.$", content, name="in.txt")
    assert read(tmp_path, content, name="in.txt", encoding="utf-16") == [{"text": "one"}, {"text": "two"}]


def test_an_encoding_that_the_file_denies(tmp_path):
    refused(tmp_path, "without --encoding", "\ufeffa\né\n", encoding="cp1252")
    assert read(tmp_path, "\ufeffa\né\n") == [{"a": "é"}]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_missing_text_that_pandas_wrote_in_one_column(tmp_path, ending):
    content = 'word\nab\n""\n"c"\n""\n'.replace("\n", ending)
    records = warned(tmp_path, "2 rows of \"\" as empty text, the first on line 3.*--null ''", content)
    assert [record["word"] for record in records] == ["ab", "", "c", ""]
    assert [record["word"] for record in read(tmp_path, content, null=[""])] == ["ab", None, "c", None]
    assert read(tmp_path, 'n\n1\n""\n') == [{"n": 1}, {"n": None}]
