"""Reading over both protocols from a server that misbehaves."""

import asyncio
import functools
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recordkit.errors import RecordKitWarning, StorageError, UsageError
from recordkit.storage import Storage, network, remote_input
from recordkit.storage.downloads import Downloads
from tests.needs import need_module
from tests.storage.servers import free_port

CONTENT = np.random.default_rng(0).bytes(1_000_000)


@pytest.fixture(params=["http", "s3"])
def opener(request, web):
    web.files["/bucket/a"] = CONTENT
    if request.param == "http":
        return lambda: Storage().open(f"{web.url}/bucket/a")
    need_module("s3fs")
    return lambda: Storage({"endpoint_url": web.url}).open("s3://bucket/a")


def middle(file):
    return file.read(400_000, 1000)


def test_any_ranges_give_their_bytes(opener, monkeypatch):
    monkeypatch.setattr(remote_input, "REQUEST_BYTES", 100_000)
    file = opener()

    @settings(max_examples=20)
    @given(st.lists(st.tuples(st.integers(0, 750_000), st.integers(0, 250_000)), max_size=5))
    def check(ranges):
        assert [part.tobytes() for part in file.read_ranges(ranges)] == [CONTENT[at : at + n] for at, n in ranges]

    check()
    with pytest.raises(StorageError, match="ends at byte 1000000"):
        file.read(999_999, 2)


def test_opening_is_one_round_trip_that_brings_header_and_footer(opener, web):
    web.before_reply = threading.Barrier(2, timeout=10).wait
    file = opener()
    assert (file.size, file.read(0, 8), file.read(990_000, 10_000)) == (len(CONTENT), CONTENT[:8], CONTENT[990_000:])
    assert len(web.requests) == 2 and len(pickle.dumps(file)) < 1000


def test_near_ranges_merge_and_far_ones_are_fetched_at_once(opener, web):
    file = opener()
    web.requests.clear()
    web.before_reply = threading.Barrier(2, timeout=10).wait
    file.read_ranges([(900_000, 10), (2000, 10), (0, 1000)])
    assert sorted(headers["Range"] for _, headers in web.requests) == ["bytes=0-2009", "bytes=900000-900009"]


def test_an_unsplit_range_is_one_request(opener, web, monkeypatch):
    monkeypatch.setattr(remote_input, "REQUEST_BYTES", 100_000)
    file = opener()
    web.requests.clear()
    assert file.read_unsplit(100_000, 800_000) == CONTENT[100_000:900_000]
    assert [headers["Range"] for _, headers in web.requests] == ["bytes=100000-899999"]


def test_sixty_four_threads_each_get_a_connection(opener, web):
    file = opener()
    web.before_reply = threading.Barrier(64, timeout=20).wait
    with ThreadPoolExecutor(64) as pool:
        assert set(pool.map(middle, [file] * 64)) == {CONTENT[400_000:401_000]}


@pytest.mark.parametrize("fault", ["drop", "cut", "short", "elsewhere", "whole", 429, 500, 503])
def test_a_passing_fault_is_retried(opener, web, fault):
    web.faults = [fault] * 3
    file = opener()
    assert file.read(0, 65_536) == CONTENT[:65_536]
    web.faults = [fault] * 2
    assert middle(file) == CONTENT[400_000:401_000]


@pytest.mark.parametrize(("fault", "attempts", "remedy"), [(503, 9, "tried 9 times"), (403, 1, "credentials")])
def test_a_lasting_fault_is_an_error(opener, web, fault, attempts, remedy):
    file = opener()
    web.requests.clear()
    web.faults = [fault] * 100
    with pytest.raises(StorageError, match=f"bucket/a: cannot be read.*{remedy}"):
        middle(file)
    assert len(web.requests) == attempts


@pytest.mark.parametrize("content", [CONTENT[::-1], CONTENT + b"more", None], ids=["replaced", "grown", "removed"])
def test_a_changed_object_is_an_error(opener, web, content):
    file = opener()
    web.files["/bucket/a"] = content
    with pytest.raises(StorageError, match="changed since it was opened"):
        middle(file)


@pytest.mark.parametrize("gives_versions", [True, False])
@pytest.mark.parametrize("fault", [404, "page"])
def test_a_stray_reply_is_not_taken_for_a_change(opener, web, fault, gives_versions):
    web.gives_versions = gives_versions
    file = opener()
    web.faults = [fault] * (network.ATTEMPTS if gives_versions else 3)
    assert middle(file) == CONTENT[400_000:401_000] and not web.faults


@pytest.mark.parametrize("fault", [404, "page"])
@pytest.mark.parametrize("place", [0, 1])
def test_a_stray_reply_on_opening_is_not_taken_for_the_file(opener, web, fault, place):
    web.faults = [None] * place + [fault]
    assert opener().read(0, len(CONTENT)) == CONTENT


def test_a_lasting_maintenance_page_is_named(web):
    web.files["/a"] = CONTENT
    file = Storage().open(f"{web.url}/a")
    web.faults = ["page"] * 100
    with pytest.raises(StorageError, match=r"a web page in its place.*tried 9 times"):
        middle(file)


@pytest.mark.parametrize("fault", [503, "drop"])
def test_each_file_of_a_server_that_has_answered_gets_all_attempts(opener, web, fault):
    if fault == "drop":
        opener()
    web.faults = [fault] * (network.PATIENT_ATTEMPTS - 1)
    assert opener().size == len(CONTENT)


@pytest.fixture
def pauses(monkeypatch):
    """The pauses of a second or more, which are noted and not made."""
    noted, sleep = [], asyncio.sleep

    async def noting(seconds):
        noted.extend([round(seconds)] if seconds >= 1 else [])
        await sleep(0)

    monkeypatch.setattr(network, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": noting}))
    return noted


@pytest.mark.parametrize("headers", [{"Retry-After": "7"}, {"RateLimit": '"resolvers";r=0;t=7'}])
def test_a_pause_that_the_server_asks_for_is_made(opener, web, pauses, headers):
    file = opener()
    web.faults, web.fault_headers = [429, 429], headers
    assert middle(file) == CONTENT[400_000:401_000] and pauses == [7, 7]


def test_a_pause_may_be_given_as_a_date_and_a_long_one_is_announced(opener, web, pauses):
    file = opener()
    web.faults, web.fault_headers = [503], {"Retry-After": formatdate(time.time() + 200, usegmt=True)}
    with pytest.warns(RecordKitWarning, match="asked for a long pause"):
        assert middle(file) == CONTENT[400_000:401_000]
    assert pauses == [pytest.approx(190, abs=11)]


def test_a_pause_of_hours_is_refused_and_one_that_makes_no_sense_is_ignored(opener, web, pauses):
    file = opener()
    web.faults, web.fault_headers = [503], {"Retry-After": "7200"}
    with pytest.raises(StorageError, match="asks for a pause of 7,200 seconds"):
        middle(file)
    web.faults, web.fault_headers = [503], {"Retry-After": "soon"}
    assert middle(file) == CONTENT[400_000:401_000] and not pauses


def test_a_sibling_is_found_or_is_none(opener, web):
    web.files["/bucket/a.idx"] = b"index"
    file = opener()
    assert (file.sibling(".idx").read(0, 5), file.sibling(".lst")) == (b"index", None)
    web.faults = [403, 403]
    assert file.sibling(".idx") is None


def test_a_stream_reads_ahead_and_seeks(opener, web):
    with opener().stream() as stream:
        assert b"".join(iter(lambda: stream.read(1000), b"")) == CONTENT
        assert len(web.requests) <= 6
        stream.seek(-10, 2)
        assert (stream.tell(), stream.read()) == (999_990, CONTENT[-10:])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_other_processes_read_and_leave_the_parent_working(opener, method):
    file = opener()
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply(middle, [file]) == middle(file)
    assert middle(file) == CONTENT[400_000:401_000]


def test_a_forked_child_that_exits_in_full_leaves_the_connections_working(web):
    web.files["/a"] = CONTENT
    script = """
import os, sys
from recordkit.storage import Storage
file = Storage().open(sys.argv[1])
if not os.fork():
    sys.exit(0 if file.read(400_000, 10) else 1)
assert os.wait()[1] == 0
sys.stdout.buffer.write(file.read(400_000, 10))
"""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script, f"{web.url}/a"]
    done = subprocess.run(command, capture_output=True, timeout=25)
    assert (done.stdout, done.stderr) == (CONTENT[400_000:400_010], b"")


@pytest.mark.parametrize("gives_versions", [True, False])
def test_a_server_that_ignores_ranges_is_asked_once(web, gives_versions):
    web.honours_ranges, web.gives_versions, web.faults = False, gives_versions, ["cut", "cut"]
    for content in (CONTENT, CONTENT[::-1], b""):
        web.files["/a"] = content
        file = Storage().open(f"{web.url}/a")
        web.requests.clear()
        assert file.read(0, file.size) == content and not web.requests


def test_a_file_opened_by_a_download_is_read_by_ranges_in_another_process(web, monkeypatch):
    web.files["/a"], web.honours_ranges = CONTENT, False  # as a CDN does until it has the file
    file = Storage().open(f"{web.url}/a")
    web.honours_ranges = True
    monkeypatch.setitem(network._shared, (os.getpid(), "downloads"), Downloads())
    assert middle(file) == CONTENT[400_000:401_000]
    web.files["/a"] = CONTENT[::-1]
    with pytest.raises(StorageError, match="changed since it was opened"):
        middle(file)


def test_an_empty_file_opens(web):
    web.files["/a"] = b""
    with Storage().open(f"{web.url}/a").stream() as stream:
        assert stream.read() == b""


def test_a_query_and_headers_reach_the_server_as_given(web):
    web.files["/a b"] = b"content"
    storage = Storage({"headers": {"Authorization": "Bearer dummy"}})
    (url,) = storage.glob(f"{web.url}/a b?signature=x%2Fy%3D*&n=[1]")
    assert storage.open(url).read(0, 7) == b"content"
    sent = {(path, headers["Authorization"]) for path, headers in web.requests}
    assert sent == {("/a%20b?signature=x%2Fy%3D*&n=[1]", "Bearer dummy")}


def test_index_pages_are_folders(tmp_path):
    (tmp_path / "train" / "sub").mkdir(parents=True)
    for name in ("part-10", "part-2", "sub/other"):
        (tmp_path / "train" / name).write_text(name)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        storage, folder = Storage(), f"http://127.0.0.1:{server.server_port}/train"
        assert storage.is_folder(folder) and not storage.is_folder(f"{folder}/part-2")
        assert storage.list(folder) == storage.glob(f"{folder}/part-*") == [f"{folder}/part-2", f"{folder}/part-10"]
        assert storage.open(storage.list(folder, recursive=True)[-1]).read(0, 9) == b"sub/other"
        server.shutdown()


def test_what_cannot_be_reached_says_why(web):
    with pytest.raises(FileNotFoundError, match="absent: there is no such file"):
        Storage().open(f"{web.url}/absent")
    with pytest.raises(StorageError, match=f"tried {network.ATTEMPTS} times"):
        Storage().open(f"http://127.0.0.1:{free_port()}/a")
    with pytest.raises(StorageError, match="only be read"):
        Storage().create(f"{web.url}/a")
    with pytest.raises(UsageError, match="nonsense://"):
        Storage().open("nonsense://a/b")
