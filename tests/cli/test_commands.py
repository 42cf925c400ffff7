import inspect
import json
import re
from pathlib import Path

import pytest

import recordkit as rk
from recordkit_cli.convert import convert
from recordkit_cli.main import COMMANDS


def records(result):
    assert (result.code, result.err) == (0, "")
    return [json.loads(line) for line in result.out.splitlines()]


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def test_convert_has_every_option_of_the_function():
    assert {option.name for option in convert.params} == set(inspect.signature(rk.convert).parameters) - {"progress"}


def test_convert_ends_with_a_summary_on_stderr(run):
    Path("in.csv").write_text('Report of May\nid;tokens;x\n1;"[1, 2]";NA\n2;[];1,5\nbad\n')
    options = ["--type", "tokens:int32[*]", "--null", "NA", "--bad-rows", "bad.jsonl", "--metadata", "k=[1]"]
    code, out, err = run("convert", "in.csv", "-o", "out.rio", *options)
    assert (code, out) == (0, "")
    assert err.startswith("Warning: in.csv: the table starts on line 2")
    assert re.search(r"Wrote 2 records to out\.rio \(native, .*B from 53 B\)", err)
    assert re.search(r"tokens +int32\[\*\]", err)
    assert "1 bad row: see bad.jsonl" in err
    assert records(run("cat", "out.rio")) == [{"id": 1, "tokens": [1, 2], "x": None}, {"id": 2, "tokens": [], "x": 1.5}]
    assert rk.open("out.rio").metadata == {"k": [1]}


def test_an_output_is_replaced_only_when_asked(run, small):
    Path("in.tsv").write_text('a\tb\n"x"\t1\n')
    before, refused = small.read_bytes(), run("convert", "in.tsv", "-o", small)
    assert refused.code and "--overwrite" in refused.err
    assert small.read_bytes() == before
    assert run("convert", "in.tsv", "-o", small, "--overwrite", "--delimiter", "tab", "--no-quotes").code == 0
    assert records(run("cat", small)) == [{"a": '"x"', "b": 1}]


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ([], range(10)),
        (["--head", "3"], range(3)),
        (["--head", "0"], []),
        (["--rows", "4:7"], range(4, 7)),
        (["--rows", "-2:"], [8, 9]),
        (["--rows", "-1"], [9]),
        (["--rows", "8:99"], [8, 9]),
        (["--rows", "5:5"], []),
        (["--rows", "4:", "--head", "2"], [4, 5]),
    ],
)
def test_cat_selects_records(run, small, options, ids):
    assert [record["id"] for record in records(run("cat", small, *options))] == list(ids)


def test_cat_selects_and_types_fields(run, small):
    assert records(run("cat", small, "--rows", "1", "--columns", "meta, id")) == [{"meta": {"name": "é1"}, "id": 1}]
    assert run("cat", small, "--head", "1", "--columns", "id", "--type", "id:float32").out.count("0.0") == 1


def test_cat_head_does_not_scan(run):
    with rk.RecordWriter("cut.tfrecord") as writer:
        for _ in range(300):
            writer.write(b"x" * 100_000)
    with open("cut.tfrecord", "r+b") as file:
        file.truncate(29_000_001)
    assert run("info", "cut.tfrecord").code == 1
    assert len(records(run("cat", "cut.tfrecord", "--head", "2", "--payload", "bytes"))) == 2


def test_info(run, small):
    code, out, err = run("info", small)
    assert (code, err) == (0, "")
    for line in ("format +native", "records +10", r"tokens +int64\[\*\] +\d+ B", r'class_names: \["even", "odd"\]'):
        assert re.search(line, out)
    out = run("info", small, "--stats").out
    assert "min 0, p50 4, p90 8, p99 9, max 9, mean 4.5" in out
    assert "50.0% of a padded batch of 256" in out


def test_info_json_is_strict(run):
    rk.convert([{"x": x} for x in (float("nan"), float("inf"), -1.7e308, 1.7e308)], "odd.rio")
    facts = strict_json(run("info", "odd.rio", "--stats", "--json").out)
    assert (facts["records"], facts["schema"], facts["bytes"]) == (4, {"x": "float64"}, Path("odd.rio").stat().st_size)
    assert (facts["stats"]["x"]["not_finite"], facts["stats"]["x"]["values"]["max"]) == (2, 1.7e308)


@pytest.mark.parametrize("name", ["none.rio", "none.recordio"])
def test_a_dataset_with_no_records(run, name):
    rk.RecordWriter(name).close()
    options = ["--format", "fluid"] if name.endswith("recordio") else []
    for command in (["info", "--stats", "--html", "page.html"], ["cat"], ["verify"], ["bench"]):
        assert run(*command, name, *options).code == 0


def test_the_page_never_replaces_data(run, small):
    before = small.read_bytes()
    assert run("info", small, "--html", small).code == 2
    assert small.read_bytes() == before


def test_verify_lists_all_damage_and_repair_keeps_the_rest(run, small, large):
    assert run("verify", small, large) == (0, f"{small}: OK, 10 records\n{large}: OK, 2,000 records\n", "")
    flip(large, 10_000)
    flip(large, 1_500_000)
    code, out, err = run("verify", "missing.rio", large, small)
    lost = [range(int(first), int(last) + 1) for first, last in re.findall(r"byte \d+.*Lost: records (\d+)-(\d+)", out)]
    assert (code, len(lost)) == (1, 2)
    assert f"{small}: OK" in out
    assert "missing.rio" in err and "recordkit repair" in err
    assert len(strict_json(run("verify", large, "--json").out)["paths"][0]["damage"]) == 2

    code, out, _ = run("repair", large, "-o", "fixed.rio")
    assert code == 0 and f"records {lost[1][0]}-{lost[1][-1]}" in out
    kept = [record["id"] for record in records(run("cat", "fixed.rio", "--columns", "id"))]
    assert kept == [row for row in range(2000) if row not in lost[0] and row not in lost[1]]


def test_bench(run, large, small):
    result = strict_json(run("bench", large, "--json", "--batch-size", "100", "--epochs", "2", "--seconds", "600").out)
    assert (result["records"], result["batches"]) == (4000, 40)
    assert result["bytes_per_second"] == pytest.approx(1008 * result["records_per_second"])
    assert strict_json(run("bench", large, "--json", "--seconds", "0").out)["batches"] == 1
    assert "records/s" in run("bench", small, "--max-tokens", "20", "--length-of", "tokens").out


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("inof small.rio", 2, "Did you mean info"),
        ("info", 2, "PATH"),
        ("info small.rio --stat", 2, "--stats"),
        ("cat small.rio --rows a:b", 2, "100:110"),
        ("cat small.rio --columns tokns", 2, "Did you mean 'tokens'"),
        ("cat small.rio --type tokens", 2, "tokens:int32"),
        ("cat small.rio --type id:int33", 2, "int32"),
        ("cat small.rio --type id:int8 --type id:int16", 2, "twice"),
        ("info small.rio --format nativ", 2, "native"),
        ("info small.rio --storage-option anon", 2, "KEY=VALUE"),
        ("convert small.rio -o out.rio --codec zip", 2, "gzip"),
        ("convert small.rio -o out.rio --shard-size big", 2, "big"),
        ("info missing.rio", 1, "missing.rio"),
        ("info notes.txt", 1, "notes.txt"),
        ("cat small.rio --type tokens:int8[2]", 1, "record 0"),
        ("convert notes.txt -o out.rio --type text:int8", 1, "notes.txt, line 1"),
    ],
)
def test_a_failure_is_a_message_and_an_exit_code(run, small, arguments, code, message):
    Path("notes.txt").write_text("Not a dataset, but long enough to be taken for one.\n")
    result = run(*arguments.split())
    assert (result.code, result.out) == (code, "")
    assert result.err.startswith("Error: ") and message in result.err


def test_nothing_from_the_data_acts_on_the_terminal(run):
    evil = "[red]\x1b]0;x\x07\x9b2J\u202e\x7f"
    rk.convert([{evil: evil}], f"{evil}.rio", metadata={evil: evil})
    results = [
        run("convert", f"{evil}.rio", "-o", f"{evil}2.rio"),
        run("convert", f"{evil}.rio", "-o", f"{evil}2.rio"),
        run("info", f"{evil}.rio", "--stats"),
        run("info", f"{evil}.rio", "--json"),
        run("cat", f"{evil}.rio"),
        run("verify", f"{evil}.rio"),
        run("repair", f"{evil}.rio", evil, "-o", "out.rio"),
    ]
    for _, out, err in results:
        assert "[red]" in out + err
        assert not re.search("[\x1b\x07\x9b\u202e\x7f]", out + err)
    assert records(results[4]) == [{evil: evil}]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_and_the_manual_has_every_option(run, command):
    code, out, _ = run(command, "--help")
    assert code == 0 and f"  recordkit {command} " in out
    manual = (Path(__file__).parents[2] / "docs" / "commands.md").read_text()
    assert {option for option in re.findall(r"--[a-z-]+", out) if option not in manual} == set()


def test_bench_reads_a_file_that_cannot_seek_in_order(run):
    rk.convert([{"x": 1}], "a.tfrecord.gz")
    assert "in order" in run("bench", "a.tfrecord.gz").out


def test_cat_selects_a_column_that_only_a_later_file_has(run):
    rk.convert([{"x": 1}], "a.rio")
    rk.convert([{"x": 2, "late": "z"}], "b.rio")
    assert list(map(strict_json, run("cat", "*.rio", "--columns", "late").out.splitlines())) == [
        {"late": None},
        {"late": "z"},
    ]
    assert "Did you mean 'late'" in run("cat", "*.rio", "--columns", "lat").err


def test_statistics_count_classes_by_name_and_tell_of_a_sorted_label(run):
    records = [{"label": label, "shop": "a\x1b" if n else "b"} for label in (0, 2, 7) for n in range(10)]
    rk.convert(records, "a.rio", metadata={"class_names": ["cat", "dog", "fox"]})
    label, shop = " ".join(run("info", "a.rio", "--stats").out.split()).split("shop: string")
    assert "classes 3, with 0 to 10 each; 1 with none; 10 values with no name" in label
    assert "by class cat (10), dog (0), fox (10)" in label and "stored sorted" in label and "--shuffle 0" in label
    assert 'distinct 2 commonest "a\\u001b" (27), "b" (3)' in shop and "sorted" not in shop and "padding" not in shop


def test_the_options_of_convert_are_all_in_sections(run):
    sections = run("convert", "--help").out.split("\n\n")
    assert "--resize" in next(each for each in sections if each.startswith("Images and sounds:"))
    assert re.findall(r"--[a-z-]+", sections[-1]) == ["--help"]
