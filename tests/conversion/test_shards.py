import errno
import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import recordkit as rk
from recordkit.dataset.shards import MANIFEST, UNFINISHED
from recordkit.storage import failures
from recordkit.storage.atomic import AtomicOutput
from recordkit.storage.local import LocalStore
from tests.builders import flip
from tests.conversion.helpers import contents, make_files, read_lines, records_in, reviews, write_lines
from tests.conversion.killing import convert_and_kill, convert_until
from tests.storage.conftest import quick_retries_and_dummy_credentials, s3_folder, s3_options, web  # noqa: F401

# A float and a late field, so that the early shards are not in the final schema.
RECORDS = [*reviews(299), {"id": 0.5, "tokens": [], "text": None, "late": True}]
EXPECTED = [{"late": None} | record for record in RECORDS]
OLD = reviews(40, 1000)


@pytest.fixture
def inputs(tmp_path):
    return [write_lines(tmp_path / "a.jsonl", RECORDS[:170]), write_lines(tmp_path / "b.jsonl", RECORDS[170:])]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def stopped(monkeypatch, inputs, out, error=KeyboardInterrupt, **options):
    """Convert until the fourth shard is to be committed."""
    commit = AtomicOutput.commit

    def failing(output):
        if "part-00003" in output.name:
            raise error
        commit(output)

    with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, rk.RecordKitError)):
        patch.setattr(AtomicOutput, "commit", failing)
        rk.convert(inputs, out, shard_size=3000, **options)


def test_shards_hold_the_records_in_order_and_are_the_same_for_any_jobs(tmp_path, inputs, out):
    summary = rk.convert(inputs, out, shard_size="3kB", jobs=1, metadata={"by": "test"})
    assert len(summary.files) > 5 and summary.output_bytes == sum(map(os.path.getsize, summary.files))
    assert records_in(out) == EXPECTED and rk.open(out).metadata == {"by": "test"}
    rk.convert(inputs, tmp_path / "again", shard_size=3000, jobs=5, metadata={"by": "test"})
    assert contents(out) == contents(tmp_path / "again")
    rk.convert(out, tmp_path / "one.rio")
    assert records_in(tmp_path / "one.rio") == EXPECTED


def test_shards_come_close_to_their_size_on_disk(out):
    narrow = np.random.default_rng(0).integers(0, 1 << 15, (12_000, 256))
    *full, _ = map(os.path.getsize, rk.convert({"x": narrow}, out, shard_size="2MB").files)
    assert len(full) >= 3 and all(1_400_000 < size <= 2_000_000 for size in full)


def test_no_records_still_give_a_dataset(out):
    rk.convert(iter([]), out, shard_size=100, types={"x": "int8"})
    assert (len(rk.open(out)), rk.open(out).schema) == (0, {"x": "int8"})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", ["tfrecord", "mxnet", "paddle-go"])
def test_shards_of_another_dialect(out, format):
    records = [{"record": b"%d" % n * 50} for n in range(40)]
    assert len(rk.convert(records, out, shard_size=1000, format=format).files) > 2
    assert records_in(out) == records


@pytest.mark.parametrize(("options", "has_old"), [({}, False), ({"shuffle": 1, "overwrite": True}, True)])
def test_killed_at_twenty_moments_and_restarted_gives_the_same_files(tmp_path, inputs, options, has_old):
    options = options | {"shard_size": 6000}

    def start(name):
        if has_old:
            rk.convert(OLD, tmp_path / name, shard_size=2000)
        return tmp_path / name

    steps = convert_until(None, inputs, whole := start("whole"), options)
    new, kept = records_in(whole), []
    for step in [*random.Random(0).sample(range(steps - 5), 15), *range(steps - 5, steps)]:
        convert_and_kill(step, inputs, out := start(f"{step}"), options)
        if has_old or (out / MANIFEST).exists():
            assert records_in(out) in (OLD, new)
        else:
            with pytest.raises(rk.RecordKitError):
                rk.open(out)
        kept.append(rk.convert(inputs, out, **options).kept_shards)
        assert contents(out) == contents(whole)
    assert len(set(kept)) > 3


@pytest.mark.parametrize("error", [KeyboardInterrupt, failures.failure("x", "written", OSError(errno.ENOSPC, "full"))])
def test_ctrl_c_and_a_full_disk_keep_the_finished_shards(monkeypatch, inputs, out, error):
    stopped(monkeypatch, inputs, out, error)
    with pytest.raises(rk.RecordKitError, match=r"is unfinished.*Run it again"):
        rk.open(out)
    with pytest.raises(rk.RecordKitError, match="is unfinished"):
        rk.convert(out, out.with_suffix(".rio"))
    first = (out / "part-00000.shard.rio").stat()
    assert rk.convert(inputs, out, shard_size=3000, jobs=3).kept_shards == 3
    assert (out / "part-00000.shard.rio").stat().st_mtime_ns == first.st_mtime_ns
    assert records_in(out) == EXPECTED


def test_a_damaged_shard_is_written_again(monkeypatch, inputs, out):
    stopped(monkeypatch, inputs, out)
    flip(out / "part-00001.shard.rio", 500)
    assert rk.convert(inputs, out, shard_size=3000).kept_shards == 1
    assert records_in(out) == EXPECTED


def test_bad_rows_are_all_listed_after_a_resume(monkeypatch, tmp_path, inputs, out):
    inputs[0].write_text("{oops\n" + inputs[0].read_text())
    stopped(monkeypatch, inputs, out, bad_rows=tmp_path / "bad")
    assert rk.convert(inputs, out, shard_size=3000, bad_rows=tmp_path / "bad").kept_shards == 3
    assert len(read_lines(tmp_path / "bad")) == 1 and records_in(out) == EXPECTED


def test_a_changed_input_is_noticed_even_with_its_size_and_date(monkeypatch, inputs, out):
    stopped(monkeypatch, inputs, out)
    before, status = contents(out), inputs[0].stat()
    inputs[0].write_text(inputs[0].read_text().replace("review 1", "REVIEW 1"))
    os.utime(inputs[0], ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(rk.RecordKitError, match=r"the inputs have changed.*--overwrite"):
        rk.convert(inputs, out, shard_size=3000)
    assert contents(out) == before
    assert rk.convert(inputs, out, shard_size=3000, overwrite=True).kept_shards == 0
    assert records_in(out)[1]["text"] == "REVIEW 1"


@pytest.mark.parametrize("change", [{"codec": "zstd"}, {"shuffle": 0}, {"columns": "id"}, {"types": {"id": "float32"}}])
def test_changed_options_are_noticed(monkeypatch, inputs, out, change):
    stopped(monkeypatch, inputs, out)
    with pytest.raises(rk.RecordKitError, match="the options have changed"):
        rk.convert(inputs, out, shard_size=3000, **change)


def test_a_conversion_of_an_archive_resumes_unless_that_has_changed(monkeypatch, tmp_path, inputs, out):
    make_files(tmp_path / "packed", {path.name: path.read_bytes() for path in inputs})
    archive = shutil.make_archive(tmp_path / "in", "zip", tmp_path / "packed")
    stopped(monkeypatch, archive, out)
    shutil.copytree(out, tmp_path / "copy")
    assert rk.convert(archive, out, shard_size=3000).kept_shards == 3 and records_in(out) == EXPECTED
    (tmp_path / "packed" / "a.jsonl").write_text('{"id": 1}')
    shutil.make_archive(tmp_path / "in", "zip", tmp_path / "packed")
    with pytest.raises(rk.RecordKitError, match="the inputs have changed"):
        rk.convert(archive, tmp_path / "copy", shard_size=3000)


def test_an_input_that_cannot_be_compared_keeps_nothing(monkeypatch, out):
    stopped(monkeypatch, RECORDS, out)
    assert not out.exists()


def test_bad_input_leaves_nothing_and_spares_the_old_dataset(inputs, out):
    inputs[1].write_text("{oops\n")
    with pytest.raises(rk.RecordKitError, match=r"b\.jsonl, line 1"):
        rk.convert(inputs, out, shard_size=3000)
    assert not out.exists()
    rk.convert(OLD, out, shard_size=1000)
    before = contents(out)
    with pytest.raises(rk.RecordKitError, match="line 1"):
        rk.convert(inputs, out, shard_size=3000, overwrite=True)
    assert contents(out) == before


@pytest.mark.filterwarnings("ignore:.*only the shards that its manifest lists")
def test_overwriting_removes_the_old_shards_and_nothing_else(inputs, out):
    foreign = {"notes.txt": b"mine", "part-00000.rio": b"mine too", "sub/part-00000.shard.rio": b"and this"}
    make_files(out, foreign)
    for records, expected in ((OLD, OLD), (inputs, EXPECTED), (OLD, OLD)):
        with pytest.raises(rk.RecordKitError, match="already exists"):
            rk.convert(records, out, shard_size=2000)
        summary = rk.convert(records, out, shard_size=2000, overwrite=True)
        assert set(contents(out)) == {*foreign, MANIFEST, *map(os.path.basename, summary.files)}
        assert records_in(out) == expected
    assert foreign.items() <= contents(out).items()


def test_a_folder_is_not_converted_into_itself(out):
    rk.convert(OLD, out, shard_size=1000)
    for inputs in (out, out / "part-*"):
        with pytest.raises(rk.RecordKitError, match="input"):
            rk.convert(inputs, out, shard_size=500, overwrite=True)
    assert records_in(out) == OLD


def test_an_output_inside_the_input_folder_is_not_read_on_resume(monkeypatch, tmp_path, inputs, out):
    stopped(monkeypatch, tmp_path, out)
    assert rk.convert(tmp_path, out, shard_size=3000).kept_shards == 3
    assert records_in(out) == EXPECTED


def test_the_golden_mark_of_an_unfinished_run_is_understood(monkeypatch, inputs, out):
    stopped(monkeypatch, inputs, out)
    shutil.copy(Path(__file__).parents[1] / "golden" / "unfinished-v1.json", out / UNFINISHED)
    with pytest.raises(rk.RecordKitError, match="the inputs and options have changed"):
        rk.convert(inputs, out, shard_size=3000)


@pytest.mark.parametrize(
    ("options", "digest"),
    [
        ({}, "3b47ac8abe70bdef503737460a635f0a76563fddf118d6f14812fb9185c8e88a"),
        (
            {
                "types": {"tokens": "int32[*]", "id": "float64"},
                "columns": ["id", "tokens"],
                "metadata": {"by": "é"},
                "codec": "zstd",
                "input_format": "jsonl",
                "encoding": "utf-8",
                "null": "NA",
                "bad_rows": "bad.jsonl",
                "shuffle": 7,
                "jobs": 3,
            },
            "4cd2193f5545edfec1a869df9629ead6b0bb346f9c1b42d57bca500973a2fedb",
        ),
    ],
    ids=["defaults", "options"],
)
@pytest.mark.filterwarnings("ignore:--null is ignored")
def test_an_unfinished_run_has_the_digests_that_release_1_0_gave_it(monkeypatch, tmp_path, out, options, digest):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(LocalStore, "version", lambda store, path: "1")  # A real version holds the file's times.
    (tmp_path / "in" / "year=2024").mkdir(parents=True)
    write_lines(tmp_path / "in" / "year=2024" / "a.jsonl", OLD)
    marks = []

    def read_mark(done, total):
        if done and not marks:
            marks.append(json.loads((out / UNFINISHED).read_text()))

    rk.convert("in", out, shard_size=3000, progress=read_mark, **options)
    inputs = "4c36d918b27d901b5bfe77c73ba90689eea8ee34f0ab559ea82ada47f23da805"
    assert marks[0]["job"] == {"inputs": inputs, "options": digest}


def test_an_unreadable_mark_of_an_unfinished_run_is_not_trusted(monkeypatch, inputs, out):
    stopped(monkeypatch, inputs, out)
    (out / UNFINISHED).write_text('{"version": 2}')
    with pytest.raises(rk.RecordKitError, match="already exists"):
        rk.convert(inputs, out, shard_size=3000)
    rk.convert(inputs, out, shard_size=3000, overwrite=True)
    assert records_in(out) == EXPECTED and not (out / "part-00000.shard.rio").exists()


def test_to_and_from_s3(inputs, tmp_path, s3_options, s3_folder):  # noqa: F811
    options = {"storage_options": s3_options}
    rk.convert(OLD, s3_folder, shard_size=2000, **options)
    rk.convert(inputs, s3_folder, shard_size=10_000, overwrite=True, **options)
    rk.convert(s3_folder, f"{s3_folder}-all.jsonl.gz", **options)
    rk.convert(f"{s3_folder}-all.jsonl.gz", tmp_path / "back.rio", **options)
    assert records_in(tmp_path / "back.rio") == EXPECTED


def test_a_folder_is_read_from_a_web_server_that_lists_nothing(inputs, out, web):  # noqa: F811
    rk.convert(inputs, out, shard_size=10_000)
    web.files |= {f"/data/{name}": content for name, content in contents(out).items()}
    shutil.rmtree(out)
    rk.convert(f"{web.url}/data/", out.with_suffix(".rio"))
    assert records_in(out.with_suffix(".rio")) == EXPECTED
