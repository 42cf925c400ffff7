import itertools
import os
import warnings

import numpy as np
import pytest
from click.testing import CliRunner

import recordkit as rk
from recordkit.conversion.ownership import Ownership
from recordkit.dataset import shards
from recordkit.dataset.dataset import view_of
from recordkit.dataset.opening import find_files
from recordkit.dataset.shards import MANIFEST, UNFINISHED
from recordkit.storage import Storage
from recordkit.storage.atomic import AtomicOutput
from recordkit_cli.main import recordkit
from tests.conversion.helpers import contents, make_files, quoted_in, read_lines, records_in, reviews, write_lines
from tests.conversion.killing import convert_and_kill, convert_until
from tests.storage.conftest import quick_retries_and_dummy_credentials, s3_folder, s3_options  # noqa: F401

pytestmark = pytest.mark.filterwarnings("error::recordkit.RecordKitWarning")

OLD, NEW = reviews(40), reviews(150, 40)


@pytest.fixture
def out(tmp_path):
    rk.convert(OLD, tmp_path / "out", shard_size=1000, types={"tokens": "int32[*]"}, codec="zstd")
    return tmp_path / "out"


@pytest.fixture
def new(tmp_path):
    return write_lines(tmp_path / "new.jsonl", NEW)


def stopped(monkeypatch, inputs, out, at="part-00005", **options):
    """Append until Ctrl-C comes, just after the file with that in its name is committed."""
    commit = AtomicOutput.commit

    def interrupted(output):
        commit(output)
        if at in output.name:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(AtomicOutput, "commit", interrupted)
        rk.convert(inputs, out, **{"append": True, "shard_size": 1000} | options)


def listed_files(folder):
    return {MANIFEST, *map(os.path.basename, find_files(folder, Storage()).paths)}


def test_shards_are_added_in_the_folders_types_and_codec_and_the_old_are_not_touched(out, new):
    before = {path: (path.read_bytes(), path.stat().st_ctime_ns) for path in out.glob("part-*")}
    summary = rk.convert(new, out, append=True)
    assert (summary.records, summary.total_records, summary.schema["tokens"]) == (150, 190, "int32[*]")
    assert summary.files == [str(out / f"part-{len(before):05}.shard2.rio")]
    assert summary.output_bytes == os.path.getsize(summary.files[0])
    assert before == {path: (path.read_bytes(), path.stat().st_ctime_ns) for path in before}
    assert records_in(out) == records_in(out / "part-*") == OLD + NEW and rk.verify(out).ok
    rk.convert(reviews(1), out, append=True, codec="none")
    assert [file.codec for file in view_of(rk.open(out)).files[-3:]] == ["zstd", "zstd", "none"]
    assert set(contents(out)) == listed_files(out)


def test_a_folder_that_is_not_there_is_made_as_by_any_conversion(tmp_path, new):
    assert rk.convert(new, tmp_path / "a", append=True, shard_size=2000).total_records == 150
    assert rk.convert(new, tmp_path / "b", shard_size=2000).total_records == 150
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_a_shuffle_moves_only_the_new_records_and_is_the_same_for_any_jobs(tmp_path, new):
    for jobs in (1, 3):
        rk.convert(OLD, tmp_path / f"{jobs}", append=True)
        rk.convert(new, tmp_path / f"{jobs}", append=True, shuffle=4, shard_size=2000, jobs=jobs)
    records = records_in(tmp_path / "1")
    assert records[:40] == OLD and records[40:] != NEW == sorted(records[40:], key=lambda each: each["id"])
    assert contents(tmp_path / "1") == contents(tmp_path / "3")


def test_no_records_change_nothing(out):
    before = contents(out)
    summary = rk.convert(iter([]), out, append=True)
    assert (summary.records, summary.total_records, summary.files, contents(out)) == (0, 40, [], before)


def test_a_folder_with_no_records_is_appended_to(tmp_path):
    rk.convert(iter([]), tmp_path / "out", append=True, types={"x": "int8"})
    assert rk.convert([{"x": 3}], tmp_path / "out", append=True).schema == {"x": "int8"}
    assert records_in(tmp_path / "out") == [{"x": 3}]


def test_the_command_says_what_was_added_and_the_total(out, new):
    result = CliRunner().invoke(recordkit, ["convert", str(new), "-o", str(out), "--append"])
    assert f"Added 150 records to {out} (native, " in result.output and "which now has 190." in result.output


@pytest.mark.parametrize(("format", "codec"), [("tfrecord", "gzip"), ("mxnet", None), ("paddle-go", None)])
def test_another_dialect_carries_on(tmp_path, format, codec):
    out, records = tmp_path / "out", [{"record": b"%d" % n * 50} for n in range(60)]
    rk.convert(records[:40], out, shard_size=1000, format=format, codec=codec)
    assert rk.convert(records[40:], out, append=True).format == format
    assert list(rk.open(out)) == records and len({file.codec for file in view_of(rk.open(out)).files}) == 1
    assert list(rk.open(find_files(out, Storage()).before_appends[0])) == records[:40]
    with pytest.raises(rk.RecordKitError, match=f"holds {format} shards, so native ones cannot be added"):
        rk.convert(records, out, append=True, format="native")


def test_a_conflict_is_found_in_a_dialect_that_stores_no_schema(tmp_path):
    rk.convert([{"x": 1}], out := tmp_path / "out", append=True, format="tfrecord")
    before = contents(out)
    with pytest.raises(rk.RecordKitError, match="field 'x'"):
        rk.convert([{"x": "one"}], out, append=True)
    assert contents(out) == before


def test_csv_is_appended_to_examples_although_their_values_read_back_as_lists(tmp_path):
    make_files(tmp_path, {"a.csv": b"name,n\nx,1\n", "b.csv": b"name,n\ny,2\n"})
    rk.convert(tmp_path / "a.csv", out := tmp_path / "out", append=True, format="tfrecord")
    rk.convert(tmp_path / "b.csv", out, append=True)
    assert records_in(out) == [{"name": [b"x"], "n": [1]}, {"name": [b"y"], "n": [2]}]


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ("loose/a.rio", {}, "is a single file.*convert .*a.rio -o FOLDER --append"),
        ("loose", {}, "holds files but no recordkit-manifest.json.*-o FOLDER --append"),
        ("out.parquet", {}, "would be parquet, and only a folder of RecordIO shards"),
        ("out", {"format": "files"}, "would be files"),
        ("out", {"overwrite": True}, "Give only one of the two"),
        ("out", {"codec": "brotli"}, "has no codec 'brotli'"),
        ("out", {"bad_rows": "loose/a.rio"}, "already exists. Remove it, or choose another name for the bad rows"),
    ],
)
def test_what_cannot_be_appended_to_is_refused(monkeypatch, tmp_path, out, output, options, message):
    monkeypatch.chdir(tmp_path)
    rk.convert(OLD, "loose/a.rio")
    before = contents(tmp_path)
    with pytest.raises(rk.RecordKitError, match=message):
        rk.convert(NEW, output, append=True, **options)
    assert contents(tmp_path) == before


def test_shards_that_have_lost_their_manifest_are_kept_even_after_a_stopped_append(monkeypatch, out, new):
    stopped(monkeypatch, new, out)
    (out / MANIFEST).unlink()
    before = contents(out)
    with pytest.raises(rk.RecordKitError, match="holds files but no") as refusal:
        rk.convert(new, out, append=True)
    assert contents(out) == before and quoted_in(refusal.value) == [f"{out}/*"]


def test_a_folder_is_not_its_own_input(out):
    before = contents(out)
    for inputs in (out, out / "part-*", rk.open(out), rk.open(out)[:3]):
        with pytest.raises(rk.RecordKitError, match=r"an input.*Leave it out"):
            rk.convert(inputs, out, append=True)
    assert contents(out) == before


def test_other_files_are_not_removed_even_if_they_look_like_shards(out, new):
    make_files(out, {"notes.txt": b"mine"})
    rk.convert(OLD, stray := out / "part-00009.shard2.rio")
    with pytest.warns(rk.RecordKitWarning, match="leaves out 1 RecordIO file"):
        rk.convert(new, out, append=True)
    assert records_in(stray) == OLD and (out / "notes.txt").read_bytes() == b"mine"


@pytest.mark.parametrize(
    ("type", "old", "added", "grown"),
    [
        ("int32[*]", [1], [2, 3], "int32[*]"),
        ("int32[*]", [1], [1 << 40], "int64[*]"),
        ("uint8", 1, 2.5, "float64"),
        ("int64", 1, 2.0, "float64"),
        ("int64", 1, 1 << 63, "uint64"),
        ("int64", -1, np.uint64(3), "int64"),
        ("float32[2]", [1.0, 2.0], [0.5, 3], "float32[2]"),
        ("int16[2]", [1, 2], [1 << 20, 3], "int64[2]"),
        ("int16[2]", [1, 2], [3], "int16[*]"),
        ("json", {"a": 1}, {"b": [2]}, "json"),
        ("null", None, "late", "string"),
    ],
)
def test_new_values_take_the_folders_type_if_they_fit_and_widen_it_if_not(tmp_path, type, old, added, grown):
    rk.convert([{"x": old}], out := tmp_path / "out", append=True, types={"x": type})
    assert rk.convert([{"x": added}], out, append=True).schema == rk.open(out).schema == {"x": grown}
    assert records_in(out) == [{"x": old}, {"x": added}]


@pytest.mark.parametrize("skips", [False, True])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'code,at,any,ids,pair\n007,2024-02-29T12:00:00,1,[3],"[1,2]"\n8,,"[2]",[],"[3,4]"\n'),
        (
            "a.jsonl",
            '{"code": "007", "at": "2024-02-29T12:00:00", "any": 1, "ids": [3], "pair": [1, 2]}\n'
            '{"code": "8", "any": [2], "ids": [], "pair": [3, 4]}\n',
        ),
    ],
)
def test_text_is_parsed_as_in_one_conversion_with_the_folders_types(tmp_path, name, text, skips):
    types = {"code": "string", "at": "datetime64[s]", "any": "json", "ids": "uint8[*]", "pair": "float32[2]"}
    (first := tmp_path / name).write_text(text)
    (second := tmp_path / f"b{name}").write_text(text.replace("007", "12"))
    rk.convert([first, second], tmp_path / "one.rio", types=types)
    rk.convert(first, out := tmp_path / "out", append=True, types=types)
    summary = rk.convert(second, out, append=True, bad_rows=tmp_path / "bad" if skips else None)
    assert summary.schema == types and records_in(out) == records_in(tmp_path / "one.rio")
    assert [each["code"] for each in records_in(out)] == ["007", "8", "12", "8"]


def test_named_inputs_are_parsed_in_the_folders_types_too(tmp_path):
    rk.convert([{"code": "x", "meta": {"a": "y", "b": 1}}], out := tmp_path / "out", append=True)
    make_files(tmp_path, {"code.csv": b"n\n5\n", "meta.csv": b"a,b\n6,7\n"})
    rk.convert({"code": tmp_path / "code.csv", "meta": tmp_path / "meta.csv"}, out, append=True)
    assert records_in(out)[1] == {"code": "5", "meta": {"a": "6", "b": 7}}


def test_fields_may_come_and_go_and_the_old_keep_their_order(out):
    summary = rk.convert([{"late": {"a": 1}, "id": 0.5, "unwanted": 1}], out, append=True, columns=["late", "id"])
    assert list(summary.schema) == ["id", "tokens", "text", "late.a"]
    last = {"id": 0.5, "tokens": None, "text": None, "late": {"a": 1}}
    assert records_in(out) == [*(each | {"late": None} for each in OLD), last]


def test_a_narrow_float_is_rounded_only_if_that_is_asked_for(tmp_path):
    rk.convert([{"x": 0.5}], out := tmp_path / "out", append=True, types={"x": "float32"})
    assert rk.convert([{"x": 0.1}], out, append=True, types={"x": "float32"}).schema == {"x": "float32"}
    with pytest.warns(rk.RecordKitWarning, match="grows from float32 to float64.*--type 'x:float32'"):
        rk.convert([{"x": 0.1}], out, append=True)
    assert [each["x"] for each in records_in(out)] == [0.5, float(np.float32(0.1)), 0.1]


@pytest.mark.parametrize(
    ("old", "added", "types", "message"),
    [
        (1, "one", {}, r"field 'x': it has text here but a number \(int64\) at .*out.*x:json"),
        ((1 << 53) + 1, 0.5, {}, "out, record 1, field 'x': 9007199254740993 does not fit float64"),
        (-1, 1 << 63, {}, "out, record 1, field 'x': -1 does not fit uint64"),
        (0.1, 0.5, {"x": "float32"}, "out, record 1, field 'x': 0.1 does not fit float32"),
        (1, "one", {"x": "string"}, "out, record 0, field 'x': 0 does not fit string"),
    ],
)
def test_a_conflict_with_the_old_records_changes_nothing_and_json_settles_it(tmp_path, old, added, types, message):
    rk.convert([{"x": 0}, {"x": old}], out := tmp_path / "out", append=True)
    before = contents(out)
    with pytest.raises(rk.RecordKitError, match=message):
        rk.convert([{"x": added}], out, append=True, types=types)
    assert contents(out) == before
    rk.convert([{"x": added}], out, append=True, types={"x": "json"})
    assert records_in(out) == [{"x": 0}, {"x": old}, {"x": added}]


def test_a_row_that_conflicts_with_the_folder_is_a_bad_row(tmp_path, out):
    lines = write_lines(tmp_path / "a.jsonl", [{"id": "one"}, *reviews(1, 40)])
    assert rk.convert(lines, out, append=True, bad_rows=tmp_path / "bad").bad_rows == 1
    assert records_in(out) == reviews(41) and read_lines(tmp_path / "bad")[0]["place"].endswith("line 1")


def test_metadata_is_kept_and_merged(tmp_path):
    rk.convert(OLD, out := tmp_path / "out", append=True, metadata={"by": "me", "day": 1, "kept": True})
    rk.convert(NEW, tmp_path / "a.rio", metadata={"by": "you", "day": 5, "more": 1})
    with pytest.warns(rk.RecordKitWarning, match="different by, 'me' and 'you', so the folder's is kept") as caught:
        rk.convert(tmp_path / "a.rio", out, append=True, metadata={"day": 2})
    assert rk.open(out).metadata == {"by": "me", "day": 2, "kept": True, "more": 1} and len(caught) == 1


def test_labels_keep_their_meaning(tmp_path):
    out = tmp_path / "out"
    for number, classes in enumerate([["cat", "dog"], ["dog"], ["ant", "dog"]]):
        images = make_files(tmp_path / f"{number}", {f"{name}/{number}.png": b"x" for name in classes})
        rk.convert(images, out, append=True)
    assert rk.open(out).metadata == {"class_names": ["cat", "dog", "ant"]}
    labels = {each["path"]: each["label"] for each in records_in(out)}
    assert labels == {"cat/0.png": 0, "dog/0.png": 1, "dog/1.png": 1, "dog/2.png": 1, "ant/2.png": 2}
    rk.convert(images, tmp_path / "a.rio")
    for inputs, metadata in ((tmp_path / "a.rio", None), ([{"label": 0}], {"class_names": ["dog"]})):
        with pytest.raises(rk.RecordKitError, match="one label would mean two classes"):
            rk.convert(inputs, out, append=True, metadata=metadata)
    assert len(rk.open(out)) == 5


def test_a_stream_goes_on_and_its_state_resumes_on_the_shards_from_before_each_append(out):
    def ids(batches):
        return [each["id"] for batch in batches for each in batch.tolist()]

    saved = []
    for added in (NEW, [{"id": 0.5, "late": "x"}], reviews(3, 500)):
        whole = ids(rk.open(out).stream(batch_size=4, shuffle=True))
        stream = rk.open(out).stream(batch_size=4, shuffle=True)
        batches = iter(stream)
        first, state = ids(itertools.islice(batches, 3)), stream.state_dict()
        rk.convert(added, out, append=True, shard_size=1000)
        assert first + ids(batches) == whole
        saved.append((state, whole[12:]))
    before_appends = find_files(out, Storage()).before_appends
    assert list(map(len, before_appends)) == [1, 2, 3]
    for (state, rest), paths in zip(saved, before_appends, strict=True):
        with pytest.raises(rk.RecordKitError):
            rk.open(out).stream(batch_size=4, shuffle=True).load_state_dict(state)
        stream = rk.open(paths).stream(batch_size=4, shuffle=True)
        stream.load_state_dict(state)
        assert ids(stream) == rest


@pytest.mark.parametrize(("has_old", "is_file"), [(True, True), (True, False), (False, True)])
def test_killed_at_any_moment_and_run_again_has_each_record_once(tmp_path, has_old, is_file):
    added = [*reviews(60, 40), {"id": 0.5, "late": True}]
    inputs = write_lines(tmp_path / "a.jsonl", added) if is_file else added
    options = {"append": True, "shard_size": 2500}

    def start(name):
        if has_old:
            rk.convert(OLD, tmp_path / name, shard_size=2000)
        return tmp_path / name

    steps = convert_until(None, inputs, whole := start("whole"), options)
    expected, were_added = records_in(whole), []
    assert len(expected) == 61 + 40 * has_old
    for step in [*range(0, steps - 10, 4), *range(steps - 10, steps)]:
        convert_and_kill(step, inputs, out := start(f"{step}"), options)
        if has_old or (out / MANIFEST).exists():
            assert records_in(out) in (OLD, expected)
            were_added.append(records_in(out) == expected)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*run that was stopped")
            summary = rk.convert(inputs, out, **options)
        assert (summary.records, summary.total_records, contents(out)) == (61, len(expected), contents(whole))
    assert sum(were_added) >= 3


def test_a_stopped_append_keeps_its_finished_shards(monkeypatch, out, new):
    count = len(view_of(rk.open(out)).files)
    stopped(monkeypatch, new, out)
    assert records_in(out) == OLD
    with pytest.raises(rk.RecordKitError, match=r"already exists.*--append"):
        rk.convert(new, out, shard_size=1000)
    assert rk.convert(new, out, append=True, shard_size=1000).kept_shards == 6 - count > 0
    assert records_in(out) == OLD + NEW


def test_a_retry_is_known_by_its_records_also_after_a_run_that_failed(monkeypatch, out):
    added = [*NEW, {"id": float("nan"), "late": "x"}]
    stopped(monkeypatch, added, out, at=MANIFEST)
    with pytest.raises(rk.RecordKitError, match="field 'id'"):
        rk.convert([{"id": "one"}], out, append=True)
    with pytest.warns(rk.RecordKitWarning, match="already added these records"):
        assert rk.convert(added, out, append=True).total_records == 191
    assert len(rk.open(out)) == 191 and set(contents(out)) == listed_files(out)


def test_other_records_are_no_retry(monkeypatch, out):
    stopped(monkeypatch, NEW, out, at=MANIFEST)
    rk.convert(reviews(150, 190), out, append=True)
    assert records_in(out) == reviews(340)


def test_an_append_that_has_finished_is_repeated_with_a_warning(out, new):
    rk.convert(new, out, append=True)
    with pytest.warns(rk.RecordKitWarning, match="the same 150 records, and now has them twice"):
        rk.convert(new, out, append=True)
    assert records_in(out) == OLD + NEW + NEW


@pytest.mark.parametrize("has_old", [True, False])
def test_a_different_append_removes_the_leftovers(monkeypatch, tmp_path, out, new, has_old):
    out = out if has_old else tmp_path / "other"
    stopped(monkeypatch, new, out)
    with pytest.warns(rk.RecordKitWarning, match="had not added its records, and its shards are removed"):
        rk.convert(reviews(2, 900), out, append=True)
    assert records_in(out) == OLD * has_old + reviews(2, 900) and set(contents(out)) == listed_files(out)


def test_an_unfinished_conversion_is_not_thrown_away_for_an_append(monkeypatch, tmp_path, new):
    stopped(monkeypatch, new, out := tmp_path / "out", append=False)
    with pytest.raises(rk.RecordKitError, match="holds an unfinished conversion"):
        rk.convert(OLD, out, append=True)


def test_an_append_tidies_up_after_an_overwrite_that_was_stopped_at_its_end(monkeypatch, out, new):
    stopped(monkeypatch, new, out, at=MANIFEST, append=False, overwrite=True)
    rk.convert(OLD, out, append=True)
    assert records_in(out) == NEW + OLD and set(contents(out)) == listed_files(out)


@pytest.mark.parametrize("at", ["part-00005", MANIFEST])
def test_an_overwrite_spares_the_dataset_until_it_is_whole_and_then_leaves_nothing_of_it(monkeypatch, out, new, at):
    stopped(monkeypatch, new, out, at=at)
    assert (out / UNFINISHED).exists()
    before = records_in(out)
    stopped(monkeypatch, new, out, append=False, overwrite=True)
    assert records_in(out) == before
    rk.convert(reviews(2), out, shard_size=1000, overwrite=True)
    assert records_in(out) == reviews(2) and set(contents(out)) == listed_files(out)
    assert not shards.read_manifest(Storage(), str(out)).appends


def test_a_second_append_is_refused_while_the_first_runs(out):
    def records():
        yield from NEW
        with pytest.raises(rk.RecordKitError, match="held by another run"):
            rk.convert(reviews(1), out, append=True)
        assert records_in(out) == OLD

    rk.convert(records(), out, append=True)
    with Ownership(Storage(), str(out)), pytest.raises(rk.RecordKitError, match="held by another run"):
        rk.convert(reviews(1), out, append=True)
    assert records_in(out) == OLD + NEW


def test_on_s3(new, s3_options, s3_folder):  # noqa: F811
    options = {"storage_options": s3_options}
    rk.convert(OLD, s3_folder, append=True, shard_size=2000, **options)
    assert rk.convert(new, s3_folder, append=True, shard_size=5000, **options).total_records == 190
    assert records_in(s3_folder, **options) == OLD + NEW
    (earlier,) = find_files(s3_folder, Storage(s3_options)).before_appends
    assert len(earlier) == 1 and records_in(earlier, **options) == OLD
    rk.convert(OLD, f"{s3_folder}/more.rio", **options)
    with pytest.warns(rk.RecordKitWarning, match="such as more.rio"):
        rk.open(s3_folder, **options)
    with pytest.raises(rk.RecordKitError, match="is a single file"):
        rk.convert(OLD, f"{s3_folder}/more.rio", append=True, **options)
