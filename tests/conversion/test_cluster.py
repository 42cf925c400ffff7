"""The splitting into tasks, on plain processes in another working directory. Ray's own tests run it on Ray."""

import os
import sys
import types
from concurrent.futures import ProcessPoolExecutor

import pytest

import recordkit as rk
from recordkit.conversion.ownership import Ownership
from recordkit.storage import Storage
from tests.conversion.helpers import contents, read_lines, records_in, reviews, write_lines
from tests.conversion.killing import quick_processes
from tests.conversion.test_token_files import PAIRS
from tests.needs import need_module


@pytest.fixture(autouse=True)
def inputs_and_workers(monkeypatch, tmp_path):
    def cluster_executor(address):
        return ProcessPoolExecutor(1, quick_processes(), os.chdir, ["/"])

    monkeypatch.setitem(sys.modules, "recordkit.ray", types.SimpleNamespace(cluster_executor=cluster_executor))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    for number, records in enumerate([reviews(60), [], [*reviews(30, 60), {"id": 0.5, "late": "x"}]]):
        write_lines(tmp_path / "in" / f"{number}.jsonl", records)


@pytest.mark.parametrize("options", [{"shard_size": 2000}, {}, {"shard_size": 2000, "shuffle": 1}])
def test_the_records_and_bad_rows_are_those_of_a_local_conversion(tmp_path, options):
    with (tmp_path / "in" / "2.jsonl").open("a") as file:
        file.write("{oops\n")
    options = options | {"types": {"tokens": "int32[*]"}, "metadata": {"by": "test"}}
    local = rk.convert("in", "local", bad_rows="local.bad", **options)
    spread = rk.convert("in", "spread", bad_rows="spread.bad", ray="auto", **options)
    assert records_in("spread") == records_in("local") and rk.open("spread").metadata == {"by": "test"}
    assert (spread.schema, spread.records, spread.input_bytes) == (local.schema, 91, local.input_bytes)
    assert read_lines(tmp_path / "spread.bad") == read_lines(tmp_path / "local.bad") != []
    assert sorted(os.listdir()) == ["in", "local", "local.bad", "spread", "spread.bad"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{}, {"shuffle": 1}, {"shuffle": 1, "types": {"id": "json"}}])
def test_an_append_gives_the_records_of_a_local_one(tmp_path, options):
    for name, ray in (("local", None), ("spread", "auto")):
        rk.convert(reviews(9, 500), name, shard_size=300, types={"tokens": "uint16[*]"}, metadata={"by": "test"})
        summary = rk.convert("in", name, append=True, shard_size=2000, ray=ray, **options)
        assert (summary.records, summary.total_records, summary.schema["tokens"]) == (91, 100, "uint16[*]")
    assert records_in("spread") == records_in("local") == records_in("spread/part-*", types=summary.schema)
    assert rk.open("spread").metadata == {"by": "test"} and sorted(os.listdir()) == ["in", "local", "spread"]


def test_a_conflict_between_tasks_leaves_nothing(tmp_path):
    write_lines(tmp_path / "in" / "1.jsonl", [{"id": "one"}])
    before = contents(tmp_path)
    with pytest.raises(rk.RecordKitError, match=r"1\.jsonl, line 1.*id:json"):
        rk.convert("in", "out", shard_size=2000, ray="auto")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("inputs", [reviews(1), ["a=in/0.jsonl", "b=in/0.jsonl"]])
def test_what_cannot_be_spread_is_refused(inputs):
    with pytest.raises(rk.RecordKitError, match="without --ray"):
        rk.convert(inputs, "out", shard_size=2000, ray="auto")


@pytest.mark.parametrize("held", ["out", "out.ray-parts"])
def test_both_folders_of_a_shuffle_have_one_owner(tmp_path, held):
    with Ownership(Storage(), held):
        before = contents(tmp_path)
        with pytest.raises(rk.RecordKitError, match=f"^{held} is held by another run"):
            rk.convert("in", "out", shard_size=2000, shuffle=1, ray="auto", overwrite=True)
        assert contents(tmp_path) == before
    assert os.listdir() == ["in"]


def test_workers_read_megatron_pairs():
    pairs = [os.path.relpath(PAIRS / name) for name in ("uint16.idx", "sentences.bin")]
    rk.convert(pairs, "spread.rio", ray="auto")
    assert [each["sequence_lengths"] for each in records_in("spread.rio")][2:4] == [[2], [2, 1]]


def test_workers_apply_a_chat_template_and_their_counts_add_up(tmp_path):
    need_module("transformers")
    question, answer = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes"}
    for name in "ab":
        write_lines(tmp_path / f"{name}.jsonl", [{"m": [question]}, {"m": []}, {"m": [question, answer]}])
    with pytest.warns(rk.RecordKitWarning, match="2 in all, have no turn"):
        summary = rk.convert(
            "*.jsonl", "a.rio", chat="m=HuggingFaceTB/SmolLM2-135M-Instruct", bad_rows="bad", ray="auto"
        )
    assert [sum(each["m_mask"]) for each in records_in("a.rio")] == [0, 2, 0, 2]
    assert (summary.bad_rows, list(summary.metadata["tokenizers"])) == (2, ["m_tokens"])


@pytest.mark.parametrize("classes", ["label", {"label": ["z", "y", "x"]}])
def test_files_are_loaded_and_classes_numbered_as_in_a_local_conversion(tmp_path, classes):
    for number, names in enumerate(["zy", "xz", "y"]):
        (tmp_path / "in" / f"{number}.txt").write_text(names)
        write_lines(tmp_path / "in" / f"{number}.jsonl", [{"label": name, "file": f"{number}.txt"} for name in names])
    options = {"classes": classes, "load": "file", "shard_size": 2000, "types": {"label": "uint8"}}
    local, spread = (rk.convert("in/*.jsonl", str(ray), ray=ray, **options) for ray in (None, "auto"))
    assert records_in("auto") == records_in("None") and (spread.schema, spread.metadata) == (
        local.schema,
        local.metadata,
    )
