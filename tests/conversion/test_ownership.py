"""Runs that meet in one output folder."""

import contextlib
import os
import signal
import socket
import threading
import time

import pytest

import recordkit as rk
from recordkit.conversion import ownership
from recordkit.conversion.ownership import Ownership
from recordkit.dataset.shards import MANIFEST
from recordkit.storage import Storage, base_name
from recordkit.storage.atomic import AtomicOutput
from tests.conversion.helpers import contents, records_in, reviews
from tests.conversion.killing import quick_processes
from tests.storage.conftest import quick_retries_and_dummy_credentials, s3_folder, s3_options  # noqa: F401

OURS, THEIRS = reviews(60), reviews(50, 1000)


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path):
    """A folder, and the options with which it is reached."""
    if request.param == "disk":
        return str(tmp_path / "out"), {}
    return request.getfixturevalue("s3_folder"), {"storage_options": request.getfixturevalue("s3_options")}


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr(ownership, "RENEWAL_SECONDS", 0.02)
    monkeypatch.setattr(ownership, "LEASE_SECONDS", 0.1)
    monkeypatch.setattr(ownership, "_POLL_SECONDS", 0.01)


def interrupt_at(monkeypatch, name, action):
    """Call `action` once, just after a file with `name` in its own has been published."""
    commit, actions = AtomicOutput.commit, [action]

    def interrupted(output):
        commit(output)
        if name in output.name and actions:
            actions.pop()()

    monkeypatch.setattr(AtomicOutput, "commit", interrupted)


def move_to_another_machine(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "elsewhere")


def stop_renewing(monkeypatch):
    monkeypatch.setattr(Ownership, "_keep_renewing", lambda self: None)


def assert_holds_only(folder, options, summary, records):
    assert records_in(folder, **options) == records
    names = Storage(options.get("storage_options")).list(folder)
    assert set(map(base_name, names)) == {MANIFEST, *map(base_name, summary.files)}


@pytest.mark.parametrize(
    ("place", "moment", "overwrite"),
    [("disk", "unfinished", False), ("disk", "part-00001", True), ("disk", "manifest", True), ("s3", "part-", True)],
    indirect=["place"],
)
def test_a_second_run_is_refused_and_touches_nothing(monkeypatch, place, moment, overwrite):
    (folder, options), refusals = place, []

    def second():
        with pytest.raises(rk.RecordKitError, match=f"held by another run, process {os.getpid()}") as refusal:
            rk.convert(THEIRS, folder, shard_size=1500, overwrite=overwrite, **options)
        refusals.append(refusal)

    interrupt_at(monkeypatch, moment, second)
    assert_holds_only(folder, options, rk.convert(OURS, folder, shard_size=1500, **options), OURS)
    assert refusals


def test_of_runs_that_start_together_just_one_succeeds(place):
    (folder, options), start, winners, refusals = place, threading.Barrier(4), [], []

    def run(records):
        start.wait()
        try:
            winners.append((rk.convert(records, folder, shard_size=1500, **options), records))
        except rk.RecordKitError as error:
            refusals.append(str(error))

    threads = [threading.Thread(target=run, args=[reviews(60, 100 * number)]) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(winners) == 1 and ["another run" in text or "exists" in text for text in refusals] == [True] * 3
    assert_holds_only(folder, options, *winners[0])


def own_and_die(folder, release):
    with Ownership(Storage(), folder):
        owner = os.getpid()
        if not os.fork():
            os.kill(owner, signal.SIGKILL)
            release.poll(60)
            os._exit(0)
        os.wait()


@pytest.mark.filterwarnings("error")
def test_a_killed_owner_on_this_machine_is_replaced_at_once_even_if_its_child_lives(tmp_path):
    release, released = quick_processes().Pipe()
    process = quick_processes().Process(target=own_and_die, args=(str(tmp_path), released))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL and len(contents(tmp_path)) == 2
    assert_holds_only(tmp_path, {}, rk.convert(OURS, tmp_path, shard_size=1500), OURS)
    release.send(None)


@pytest.mark.filterwarnings("ignore:.*still alive")
def test_an_owner_on_another_machine_shows_that_it_lives(monkeypatch, tmp_path, short_leases):
    monkeypatch.setattr(ownership, "LEASE_SECONDS", 60.0)
    with Ownership(Storage(), str(tmp_path)) as first:
        move_to_another_machine(monkeypatch)
        with pytest.raises(rk.RecordKitError, match="held by another run"):
            rk.convert(THEIRS, tmp_path, shard_size=1500, overwrite=True)
        first.claim.check()


@pytest.mark.filterwarnings("ignore:.*still alive")
@pytest.mark.parametrize(("place", "fails"), [("disk", False), ("disk", True), ("s3", True)], indirect=["place"])
def test_a_stalled_owner_is_displaced_and_then_does_no_harm(monkeypatch, place, short_leases, fails):
    (folder, options), summaries = place, []

    def second():
        move_to_another_machine(monkeypatch)
        summaries.append(rk.convert(THEIRS, folder, shard_size=1500, **options))
        if fails:
            raise rk.RecordKitError("bad input")

    stop_renewing(monkeypatch)
    interrupt_at(monkeypatch, "part-00000", second)
    with pytest.raises(rk.RecordKitError, match="bad input" if fails else "taken over by another run"):
        rk.convert(OURS, folder, shard_size=1500, **options)
    assert_holds_only(folder, options, summaries[0], THEIRS)


def test_an_owner_that_stalls_while_it_commits_is_displaced_only_by_hand(monkeypatch, tmp_path, short_leases):
    stop_renewing(monkeypatch)
    with Ownership(Storage(), str(tmp_path)) as first, contextlib.ExitStack() as stack:
        stack.enter_context(first.pinned())
        move_to_another_machine(monkeypatch)
        with pytest.raises(rk.RecordKitError, match="If that process is gone, remove") as refusal:
            rk.convert(THEIRS, tmp_path, shard_size=1500)
        os.remove(str(refusal.value).partition("remove ")[2].partition(" and run")[0])
        assert_holds_only(tmp_path, {}, rk.convert(THEIRS, tmp_path, shard_size=1500), THEIRS)


@pytest.mark.filterwarnings("ignore:.*still alive")
@pytest.mark.parametrize("text", ["", "[]", '{"host": 1}', "[" * 100_000], ids=len)
def test_a_lease_that_makes_no_sense_has_run_out(tmp_path, short_leases, text):
    (tmp_path / f".recordkit-{'0' * 16}.lease").write_text(text)
    assert_holds_only(tmp_path, {}, rk.convert(OURS, tmp_path, shard_size=1500), OURS)


@pytest.mark.filterwarnings("ignore:.*still alive")
def test_a_lease_from_a_clock_that_is_far_ahead_runs_out_too(monkeypatch, tmp_path, short_leases):
    stop_renewing(monkeypatch)
    with contextlib.ExitStack() as stack:
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: 1e12)
            stack.enter_context(Ownership(Storage(), str(tmp_path)))
        move_to_another_machine(monkeypatch)
        assert_holds_only(tmp_path, {}, rk.convert(OURS, tmp_path, shard_size=1500), OURS)


def test_two_exports_do_not_share_a_folder_of_files(tmp_path):
    def ours():
        yield {"image": b"ours"}
        rk.convert([{"image": b"theirs"}], tmp_path / "out", format="files")

    with pytest.raises(rk.RecordKitError, match="already exists"):
        rk.convert(ours(), tmp_path / "out", format="files")
    assert list(contents(tmp_path).values()) == [b"theirs"]


def test_files_are_exported_into_a_folder_that_is_empty(tmp_path):
    rk.convert([{"image": b"ours"}], tmp_path, format="files")
    assert list(contents(tmp_path).values()) == [b"ours"]
