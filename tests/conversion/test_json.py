import codecs
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordkit as rk
from recordkit.conversion.options import Options
from recordkit.conversion.sources import json as json_source
from recordkit.conversion.sources.base import Reading, Source
from recordkit.conversion.sources.json import cursor
from recordkit.tensor.values.conform import conform
from tests.conversion.helpers import read_lines, records_in, reviews, write_lines
from tests.tensor.records import RECORDS, completed, projected, same

SAMPLE = [{**review, "chat": [{"role": 'é]}{"\\'}]} for review in reviews(30)]
LINES = [json.dumps(record, ensure_ascii=False) for record in SAMPLE]
LAYOUTS = {
    "lines": "\n".join(LINES) + "\n",
    "no last line feed": "\n".join(LINES),
    "windows": "\ufeff" + "\r\n".join(LINES) + "\r\n",
    "old mac": "\r".join(LINES),
    "blank lines": "\n" * 70 + "\n \t\n\n".join(LINES) + "\n\n",
    "indented lines": "".join(f"  {line} \n" for line in LINES),
    "commas": "".join(f"{line},\n" for line in LINES),
    "end to end": "".join(LINES),
    "joined files": "\n".join(LINES[:20]) + "\n".join(LINES[20:25]) + "\n\ufeff" + "\n".join(LINES[25:]),
    "pretty": "\n".join(json.dumps(record, indent=2) for record in SAMPLE),
    "pretty, flush left": "\n".join(json.dumps(record, indent=0) for record in SAMPLE),
    "array": json.dumps(SAMPLE),
    "pretty array": "\ufeff" + "\n" * 70 + json.dumps(SAMPLE, indent=4).replace("\n", "\r\n") + "\r\n",
    "array of lines": "[\n" + ",\n".join(LINES) + ",\n]",
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """The source alone, in blocks of a chosen size."""
    path = tmp_path_factory.mktemp("json") / "in.jsonl"

    def read(text, size=1 << 20, rejected=None, **options):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        source = Source(path.name, str(path), "json", Options(**options))
        reading = Reading()
        if rejected is not None:
            reading.reject = lambda error, text: rejected.append((error.place, text))
        return list(json_source.read(source, reading, size))

    return read


def records_of(parts):
    return [record for part in parts for record in conform(part.batch, parts[-1].batch.schema).tolist()]


@pytest.mark.parametrize("size", [50, 700, 1 << 20])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_records(read, layout, size):
    assert records_of(read(LAYOUTS[layout], size)) == SAMPLE


@pytest.mark.parametrize("text", ["", "\n \n", "[]", "\ufeff[\n]\n"])
def test_no_records(read, text):
    assert read(text) == []


def test_an_array_is_read_a_block_at_a_time(read):
    assert max(len(part.batch) for part in read(json.dumps(reviews(2000)), 1000)) < 50


def test_absent_keys_do_not_blow_a_batch_up(read, monkeypatch):
    monkeypatch.setattr(json_source, "_ENOUGH_BYTES", 100_000)
    parts = read(json.dumps(dict.fromkeys(map(str, range(100)), 1)) + "\n{}" * 2000)
    assert sum(len(part.batch) for part in parts) == 2001
    assert max(len(part.batch) for part in parts) <= 126
    assert parts[-1].place(len(parts[-1].batch) - 1) == "in.jsonl, line 2001"


@pytest.mark.parametrize("size", [64, 1 << 20])
@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b'{"id": 1', "cut off"),
        (b'{"text": "abc', "cut off"),
        (b"{'id': 1}", "not JSON: expecting property name"),
        (b'{"id": 1} // note', "no comments"),
        (b'{"id": 1,}', "no comma"),
        (b'{"id": 007}', "not JSON"),
        (b'{"text": "a\tb"}', "control character"),
        (b'{"text": "caf\xe9"}', "--encoding"),
        (b"[1, 2]", "a record is an object"),
        (b"null", "a record is an object"),
        (b'{"id": 1, "id": 2}', "'id' comes twice"),
        (b'{"x": 1e999}', "beyond the range"),
        (b'{"x": 1e-999}', "beyond the range"),
        (b'{"id": 18446744073709551616}', "64 bits.*--type id:json"),
        (b'{"id": ' + b"1" * 5000 + b"}", "digits|bits"),
        (b'{"id": "7"}', "at in.jsonl, line 1,.*--type id:json"),
        (b'{"x": ' + b"[" * 70 + b"]" * 70 + b"}", "limit of 64"),
        (b'{"x": ' + b"[" * 200_000, "limit of 64"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_bad_line_is_named_or_set_aside(read, line, words, size):
    text = "\n".join(LINES[:20]).encode() + b"\n\n" + line + b"\r\n" + "\n".join(LINES[20:]).encode()
    with pytest.raises(rk.RecordKitError, match=f"^in.jsonl, line 22[,:].*({words})"):
        read(text, size)
    rejected = []
    parts = read(text, size, rejected)
    assert (records_of(parts), rejected) == (SAMPLE, [("in.jsonl, line 22", line)])
    rows = [(part.place(row), part.text(row)) for part in parts for row in range(len(part.batch))]
    assert rows[19:21] == [("in.jsonl, line 20", LINES[19]), ("in.jsonl, line 23", LINES[20])]


@pytest.mark.parametrize("size", [8, 1 << 20])
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[\n {"a": 1},\n {\n  "a": tru\n }\n]', r"line 4 \(item 2\): this is not JSON"),
        ('[{"a": 1}, {"a": "b"}]', r"line 1 \(item 2\), field 'a'.*line 1 \(item 1\)"),
        ('[{"a": 1},\n{"a": 2}', "line 2.*cut off"),
        ('[{"a": 1},\n{"a"', "line 2.*cut off"),
        ('{\n "a": 1\n}\n{\n "a":', "line 5.*cut off"),
        ('[{"a": 1}] [\n{"a": 2}]', "line 1: the array of records ends here"),
        ('{"a": 1},\n{"a": 2}]', r"line 2: this \] closes nothing"),
        ('{"a": 1}\n'.encode("utf-16"), "--encoding"),
        ('{"a": 1}\n'.encode("utf-16-le"), "--encoding"),
    ],
)
def test_other_layouts_that_are_broken(read, text, words, size):
    with pytest.raises(rk.RecordKitError, match=words):
        read(text, size)


def test_reading_goes_on_past_bad_items(read):
    rejected = []
    assert records_of(read('[{"a": 1}, 5, {"a": tru}, {"a": 2}]', rejected=rejected)) == [{"a": 1}, {"a": 2}]
    assert rejected == [("in.jsonl, line 1 (item 2)", b"5"), ("in.jsonl, line 1 (item 3)", b'{"a": tru}')]


def test_a_record_that_never_ends_is_refused_at_the_limit(read, monkeypatch):
    monkeypatch.setattr(cursor, "MAX_LINE_BYTES", 1000)
    with pytest.raises(rk.RecordKitError, match=r"line 2: .* longer than the limit"):
        read('[{"a": 1},\n{"a": "' + "x" * 5000 + '"}]', 100)


def test_what_is_not_selected_may_hold_anything(read):
    text = "".join(f'{{"id": {n}, "mess": {mess}}}\n' for n, mess in enumerate(["1", '"a"', "[{}]"] * 10))
    assert read(text, columns=("id",))[0].batch["id"].tolist() == list(range(30))


def test_the_batches_are_the_same_for_any_number_of_threads(read):
    records = [{"x": None if n < 300 else n if n < 600 else n / 2, f"k{n // 250}": [n]} for n in range(1000)]
    text = "".join(json.dumps(record) + "\n" for record in records)
    one, many = (read(text, 500, jobs=jobs) for jobs in (1, 4))
    assert [(part.batch.schema, part.batch.tolist()) for part in one] == [
        (part.batch.schema, part.batch.tolist()) for part in many
    ]
    assert same(records_of(many), completed(records))


def test_unusual_values_survive(tmp_path):
    lines = [
        '{"n": 18446744073709551615, "x": NaN, "s": "\\ud800 \\ud83d\\ude00", '
        '"j": {"b": 1e22, "a": 123456789012345678901234567890}}',
        f'{{"n": 0, "n": 0, "x": -Infinity, "s": "{"long " * 1_500_000}", "j": [NaN]}}',
    ]
    (tmp_path / "in.jsonl").write_bytes(codecs.BOM_UTF8 + "\n".join(lines).encode())
    rk.convert(tmp_path / "in.jsonl", tmp_path / "out.rio", types={"j": "json"})
    assert same(records_in(tmp_path / "out.rio"), list(map(json.loads, lines)))


def test_the_odd_first_row_of_a_later_file_is_the_one_that_is_lost(tmp_path):
    inputs = [
        write_lines(tmp_path / "a.jsonl", [{"x": 1}]),
        write_lines(tmp_path / "b.jsonl", [{"x": "odd"}, {"x": 2}]),
    ]
    with pytest.raises(rk.RecordKitError, match=r"text at .*b\.jsonl, line 1"):
        rk.convert(inputs, tmp_path / "out.rio")
    rk.convert(inputs, tmp_path / "out.rio", bad_rows=tmp_path / "bad.jsonl")
    assert records_in(tmp_path / "out.rio") == [{"x": 1}, {"x": 2}]


@settings(max_examples=40)
@given(records=RECORDS.filter(any), size=st.integers(1, 300), data=st.data())
def test_any_records_survive_json_lines_to_native_and_back(tmp_path_factory, records, size, data):
    folder, records = tmp_path_factory.mktemp("trip"), records * 3
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_source.read, "__defaults__", (size,))
        rk.convert(write_lines(folder / "in.jsonl", records), folder / "all.rio")
        rk.convert(folder / "all.rio", folder / "out.jsonl")
        field = data.draw(st.sampled_from(rk.open(folder / "all.rio").schema.fields))
        rk.convert(folder / "in.jsonl", folder / "one.rio", columns=[field.name])
    assert same(read_lines(folder / "out.jsonl"), completed(records))
    for found in records_in(folder / "all.rio", columns=[field.name]), records_in(folder / "one.rio"):
        assert same(found, projected(completed(records), field.path))


def test_too_many_keys_are_refused_before_the_record_is_parsed(tmp_path):
    start = '{"s": "{\\"", "chat": [{"ids": {' + "".join(f'"{n}": 1, ' for n in range(70_000))
    (path := tmp_path / "a.jsonl").write_text(start + "never parsed}}]}\n")
    with pytest.raises(rk.RecordKitError, match=r"line 1.*the keys of 'chat.ids' go beyond the limit"):
        rk.convert(path, tmp_path / "a.rio")
    path.write_text(start + '"last": 1}}]}\n')
    for options in ({"types": {"chat": "json"}}, {"columns": "s"}):
        assert rk.convert(path, tmp_path / "a.rio", overwrite=True, records=".", **options).records == 1
