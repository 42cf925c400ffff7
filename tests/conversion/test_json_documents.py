"""JSON documents that hold their records under a key or as a table, and the advice that leads to them."""

import json
import re
import shlex
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordkit as rk
from recordkit.conversion.options import Options
from recordkit.conversion.sources import json as json_source
from recordkit.conversion.sources.base import Reading, Source
from recordkit.conversion.sources.json import cursor, orients
from recordkit.tensor.types import FieldType
from recordkit.tensor.values.conform import conform
from tests.conversion.helpers import converted, read_lines, records_in, reviews
from tests.needs import need_module
from tests.tensor.records import ANY_JSON

pytestmark = pytest.mark.filterwarnings("error")

ROWS = [{"x": n, "y": f'é]}}{{"\\:,{n}'} for n in range(3)]
KEYED = [{"index": f"id{row['x']}", **row} for row in ROWS]
ANNOTATIONS = [{"segmentation": [[1.5]]}, {"segmentation": {"counts": [1]}}]
DOCUMENTS = {
    "wrapper": ({"data": ROWS}, ROWS),
    "squad": ({"version": "v2.0", "data": ROWS}, ROWS),
    "coco": ({"info": {"year": 2017}, "images": ROWS, "annotations": ANNOTATIONS}, ROWS),
    "splits": ({"train": ROWS, "test": ROWS[:1]}, ROWS),
    "search results": ({"took": 3, "hits": {"total": {"value": 3}, "hits": ROWS}}, ROWS),
    "odd key": ({"v1.0 rows": ROWS, "v1": 1}, ROWS),
    "columns": ({key: {str(n): row[key] for n, row in enumerate(ROWS)} for key in "xy"}, ROWS),
    "labelled columns": ({key: {row["index"]: row[key] for row in KEYED} for key in "xy"}, KEYED),
    "one column": ({"x": {"0": 5, "1": 6}}, [{"x": 5}, {"x": 6}]),
    "lists": ({key: [row[key] for row in ROWS] for key in "xy"}, ROWS),
    "keyed": ({f"id{row['x']}": row for row in ROWS}, KEYED),
    "keyed, under a key": ({"version": 1, "database": {f"id{row['x']}": row for row in ROWS}}, KEYED),
    "series": ({"0": 1.5, "1": None}, [{"index": "0", "data": 1.5}, {"index": "1", "data": None}]),
    "split": ({"columns": ["x", "y"], "data": [list(row.values()) for row in ROWS], "index": [0, 1, 2]}, ROWS),
    "captions": ({"a.jpg": ["c"], "b.jpg": []}, [{"index": "a.jpg", "data": ["c"]}, {"index": "b.jpg", "data": []}]),
    "few texts": ({"version": 1, "texts": ["a", "b"]}, [{"data": "a"}, {"data": "b"}]),
    "vocabulary": ({"the": 0, "cat": -1}, [{"index": "the", "data": 0}, {"index": "cat", "data": -1}]),
    "more columns than rows": (
        {"x": {"p": 1, "q": 2}, "y": {"p": "a", "q": None}, "z": {"p": 3, "q": 4}},
        [{"index": "p", "x": 1, "y": "a", "z": 3}, {"index": "q", "x": 2, "y": None, "z": 4}],
    ),
    "more fields than keys": (
        {"p": {"x": 1, "y": "a", "z": 3}, "q": {"x": 2, "y": "b", "z": 4}},
        [{"index": "p", "x": 1, "y": "a", "z": 3}, {"index": "q", "x": 2, "y": "b", "z": 4}],
    ),
    "table": ({"schema": {"fields": [{"name": name} for name in "wxyz"]}, "data": ROWS}, ROWS),
    "no rows": ({"x": {}, "y": {}}, []),
    "rows as lists": ({"n": 2, "data": [[1], [2, 3]]}, [{"data": [1]}, {"data": [2, 3]}]),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """The records that the source alone gives, in blocks of a chosen size."""
    folder = tmp_path_factory.mktemp("documents")

    def read(text, size=1 << 20, name="in.json", **options):
        (folder / name).write_text(text if isinstance(text, str) else json.dumps(text), "utf-8")
        parts = list(json_source.read(Source(name, str(folder / name), "json", Options(**options)), Reading(), size))
        return [record for part in parts for record in conform(part.batch, parts[-1].batch.schema).tolist()]

    return read


def advised(read, *args, **options):
    """The first flags that the warning or the refusal names, as options."""
    with pytest.raises((rk.RecordKitError, rk.RecordKitWarning)) as raised:
        read(*args, **options)
    words = shlex.split(re.search(r"--(records|orient) .*?(?= gives | to the command)", str(raised.value))[0])
    return {flag[2:]: value for flag, value in zip(words[::2], words[1::2], strict=True)}


@pytest.mark.parametrize(("size", "indent"), [(7, None), (40, 0), (1 << 20, None), (1 << 20, 2)])
@pytest.mark.parametrize("name", DOCUMENTS)
def test_the_advice_for_a_document_gives_its_records(read, name, size, indent):
    document, records = DOCUMENTS[name]
    text = json.dumps(document, indent=indent, ensure_ascii=False) + "\n" * (size > 7)
    assert read(text, size, **advised(read, text, size)) == records


def test_the_warning_counts_and_the_document_is_still_one_record(read):
    with pytest.warns(rk.RecordKitWarning, match="in.json: .* 1 record, while --records data gives 3 records"):
        assert read({"data": ROWS}) == [{"data": ROWS}]
    assert read({"data": ROWS}, records=".") == [{"data": ROWS}]


def test_many_documents_get_one_warning(tmp_path):
    for page in range(3):
        (tmp_path / f"{page}.json").write_text(json.dumps({"data": ROWS}))
    with pytest.warns(rk.RecordKitWarning, match="of the 3 JSON inputs") as caught:
        rk.convert(tmp_path / "*.json", tmp_path / "one.rio")
    assert len(caught) == 1
    assert rk.convert(tmp_path / "*.json", tmp_path / "all.rio", records="data").records == 9


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("in.json", '{"id": 1, "text": "a", "tokens": [1], "meta": {"a": 1}}'),
        ("-", '{"id": 1, "tokens": [1, 2]}\n'),
        ("in.json", '[{"messages": [{"a": 1}, {"a": 2}]}]'),
        ("in.json", '{"messages": [{"a": 1}]}\n{"messages": [{"a": 2}]}'),
        ("in.jsonl", '{"messages": [{"a": 1}, {"a": 2}]}\n'),
        ("in.jsonl", "[1, 2]\n"),
    ],
)
def test_what_is_clearly_a_record_gets_no_warning(read, name, text):
    assert read(text, name=name)


def test_a_file_for_each_record_gets_no_warning_but_a_lone_one_does(tmp_path):
    for record in reviews(3, 2):
        (tmp_path / f"{record['id']}.json").write_text(json.dumps(record))
    assert converted(tmp_path / "*.json", tmp_path) == reviews(3, 2)
    with pytest.warns(rk.RecordKitWarning, match=r"1 record, while --records tokens gives 2 .* add --records \. "):
        assert converted(tmp_path / "2.json", tmp_path) == reviews(1, 2)
    assert converted(tmp_path / "2.json", tmp_path, records=".") == reviews(1, 2)


@pytest.mark.parametrize("name", ["wrapper", "columns", "split"])
def test_a_json_lines_file_may_be_a_document_all_the_same(read, name):
    text = json.dumps(DOCUMENTS[name][0]) + "\n"
    assert read(text, name="in.jsonl", **advised(read, text, name="in.jsonl")) == ROWS


def test_a_document_too_large_for_one_record_gets_advice_too(read, monkeypatch):
    monkeypatch.setattr(cursor, "MAX_LINE_BYTES", 1000)
    document = {"info": {"log": [{"a": [1] * 900}]}, "data": reviews(200), "more": reviews(200)}
    assert read(document, 100, records="data") == reviews(200)
    for document in {"v": 1, "data": reviews(200)}, {"id": dict(enumerate(range(200)))}:
        assert len(read(document, 100, **advised(read, document, 100))) == 200


def test_a_document_with_too_many_keys_gets_advice_too(read):
    document = {"x": dict(enumerate(range(70_000)))}
    assert len(read(document, **advised(read, document))) == 70_000


@pytest.mark.parametrize("size", [9, 1 << 20])
def test_a_path_leads_through_lists_and_documents(read, size):
    article = {"title": "t", "paragraphs": [{"qas": ROWS[:2], "context": "c"}, {"qas": []}, {"qas": ROWS[2:]}]}
    text = json.dumps({"data": [article] * 2}) + "\n"
    assert read(text * 2, size, records="data.paragraphs.qas") == ROWS * 4
    assert read('{"row": {"x": 1}}\n{"row": {"x": 2}}\n', size, records="row") == [{"x": 1}, {"x": 2}]


def test_places_that_lack_the_path_are_counted(read):
    with pytest.warns(rk.RecordKitWarning, match="line 2: .* 2 of 3"):
        assert read('{"data": [{"x": 1}]}\n{"error": 429}\n{"data": null}\n', records="data") == [{"x": 1}]
    with pytest.raises(rk.RecordKitError, match=r"Did you mean 'a\.data'"):
        read({"a": {"data": ROWS}}, records="a.dat")


@pytest.mark.parametrize("size", [12, 1 << 20])
@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("[1, 2]\n[3]", [[1, 2], [3]]),
        ("[]\r\n\r\n[[0.5], []]\r\n\ufeff[[1.5]]\r\n", [[], [[0.5], []], [[1.5]]]),
        ('"a"\n"b"\n', ["a", "b"]),
        ("1\n-2.5e1\r\n3", [1, -25, 3]),
        ("true\nfalse\n", [True, False]),
        ("[\n1\n]", [1]),
        ('["a", null, "b"]', ["a", None, "b"]),
        ("[[1, 2],\n[3]]\n", [[1, 2], [3]]),
        ("[\n[1, 2]\n]\n", [[1, 2]]),
    ],
)
def test_records_that_are_not_objects_become_the_field_data(read, text, values, size):
    assert read(text, size) == [{"data": value} for value in values]


@pytest.mark.parametrize("text", ['[{"x": 1}]\n[{"x": 2}]\n', '[\n{"x": 1}\n]\n[\n{"x": 2}\n]\n'])
def test_arrays_that_follow_one_another(read, text):
    assert read(text, **advised(read, text)) == [{"x": 1}, {"x": 2}]


def test_lines_may_be_longer_than_a_block(read):
    assert read(f"{[7] * 50}\n[8]\n", 10, "in.jsonl") == [{"data": [7] * 50}, {"data": [8]}]


def test_a_whole_array_in_a_json_lines_file_is_not_one_record_in_silence(read):
    assert len(read(["a", "b"], name="in.jsonl", **advised(read, ["a", "b"], name="in.jsonl"))) == 2


@pytest.mark.parametrize(
    ("text", "options", "kept", "bad"),
    [
        ('[1]\n[2]\n["a"]\n[3]\n[4, 5', {}, [[1], [2], [3]], ['["a"]', "[4, 5"]),
        ("[10, 20, 3", {}, [10, 20], [""]),
        ('{"a": {"b": [[1], [x], [2], [3', {"records": "a.b"}, [[1], [2]], ["[x]", "[3"]),
        ('{"data": [1, "a", 2]}', {"orient": "columns"}, [1, 2], ['{"data":"a"}']),
    ],
)
def test_bad_rows_are_set_aside_as_they_were_spelt(tmp_path, text, options, kept, bad):
    (tmp_path / "in.json").write_text(text)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        rk.convert(tmp_path / "in.json", tmp_path / "out.rio", bad_rows=tmp_path / "bad.jsonl", **options)
    assert [record["data"] for record in records_in(tmp_path / "out.rio")] == kept
    assert [entry["text"] for entry in read_lines(tmp_path / "bad.jsonl")] == bad


@pytest.mark.parametrize("size", [5, 1 << 20])
@pytest.mark.parametrize("name", ["squad", "search results", "columns", "lists", "keyed", "split"])
def test_a_document_that_is_cut_off_anywhere_is_refused(read, name, size):
    text = json.dumps(DOCUMENTS[name][0])
    options = advised(read, text)
    for stop in range(1, len(text), 3 if size > 5 else 11):
        with pytest.raises(rk.RecordKitError, match=r"in\.json"):
            read(text[:stop], size, **options)


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ('{"a": [1, 2], "b": [1]}', {"orient": "columns"}, "'a' has 2 rows, but 'b' has 1"),
        ('{"a": [1, 2], "b": 1}', {"orient": "columns"}, "'b' does not"),
        ('{"a": [1, "x"]}', {"orient": "columns"}, "row 2, field 'a'.*row 1"),
        ('{"a": {"0": 1, "0": 2}, "b": {"0": 1}}', {"orient": "columns"}, "same key twice"),
        ('{"a": {"0": }}', {"orient": "columns"}, "not JSON"),
        ('{"columns": ["a"], "data": [[1], [1, 2]]}', {"orient": "split"}, "row 2: this is not a list of 1"),
        ('{"columns": ["a"], "data": [123]}', {"orient": "split"}, "row 1: this is not a list"),
        ('{"columns": ["a"], "data": [[1]], "index": []}', {"orient": "split"}, "'index' has 0"),
        ('{"data": []}', {"orient": "split"}, "not both here"),
        ('[{"a": 1}]', {"orient": "index"}, "Leave --orient out"),
        ('{"a": {"x": 1},\n"b": {oops}}', {"orient": "index"}, r"line 2 \(item 2\): this is not JSON"),
        ("{\n'a': []}", {"records": "a"}, "line 2: this is not JSON"),
        ('{"a": ' + "[" * 100, {"records": "b"}, "limit of 64"),
    ],
)
def test_a_broken_table_is_refused(read, text, options, words):
    with pytest.raises(rk.RecordKitError, match=words):
        read(text, **options)


def test_a_table_beyond_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(orients, "MAX_JSON_TABLE_BYTES", 1000)
    with pytest.raises(rk.RecordKitError, match="lines=True"):
        read({"x": list(range(100))}, orient="columns")


def test_cells_are_matched_by_their_labels(read):
    assert read({"x": {"a": 1, "b": 2}, "index": {"c": 5, "a": 3}}, orient="columns") == [
        {"_index": "a", "x": 1, "index": 3},
        {"_index": "b", "x": 2, "index": None},
        {"_index": "c", "x": None, "index": 5},
    ]


def test_a_key_is_kept_whatever_its_record_holds(read):
    assert read('{"a": {"index": 1}, "b": { }, "c": null}', orient="index") == [
        {"_index": key, "index": value} for key, value in zip("abc", (1, None, None), strict=True)
    ]


@settings(max_examples=25)
@given(st.lists(st.tuples(ANY_JSON, ANY_JSON), min_size=1, max_size=4), st.integers(1, 60), st.sampled_from([None, 0]))
def test_any_cells_survive_every_layout(read, rows, size, indent):
    records = [{"a": a, "b": b} for a, b in rows]
    types = {"a": FieldType("json"), "b": FieldType("json")}
    for document, options in (
        ({"skipped": rows, "rows": records, "last": rows[0][0]}, {"records": "rows"}),
        ({"a": [a for a, _ in rows], "b": dict(enumerate(b for _, b in rows))}, {"orient": "columns"}),
        ({"data": rows, "columns": ["a", "b"]}, {"orient": "split"}),
    ):
        found = read(json.dumps(document, indent=indent), size, types=types, **options)
        assert json.dumps(found) == json.dumps(records)


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
def test_what_pandas_writes(read, orient):
    pd = need_module("pandas")
    frame = pd.DataFrame({"x": [1.5, None, 3, 4, 5], "text": list("a/éde"), "tokens": [[1], [], None, [2, 3], [4]]})
    for rows in frame, frame[::-1], frame.set_axis(list("vwxyz")):
        text = rows.to_json(orient=orient)
        records = read(text, **advised(read, text))
        labels = [str(record.pop("index", number)) for number, record in enumerate(records)]
        assert (labels, records) == (list(map(str, rows.index)), json.loads(rows.to_json(orient="records")))
