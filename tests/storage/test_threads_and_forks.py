"""Reading goes on after the main thread has returned, and in a child that was forked in mid-request."""

import json
import subprocess
import sys

import pytest

from tests.builders import record, write_records
from tests.storage.hub_server import ROOT

RECORDS = [record(n) for n in range(300)]

AFTER_THE_MAIN_THREAD = """
import json, sys, threading
if sys.argv[2] == "early":
    import recordkit

def train():
    threading.main_thread().join()
    import recordkit as rk
    url, options = json.loads(sys.argv[1])
    print(sum(map(len, rk.open(url, storage_options=options).stream(batch_size=64))))

threading.Thread(target=train).start()
"""

FORKED_IN_MID_REQUEST = """
import os, signal, sys, threading
from fsspec import register_implementation
from fsspec.asyn import AsyncFileSystem
from recordkit.storage import Storage

class Cloud(AsyncFileSystem):
    "Like gcsfs, it runs on fsspec's own event loop."
    async def _cat_file(self, path, start=None, end=None, **_):
        return bytes(200_000)[start:end]
    async def _info(self, path, **_):
        return {"size": 200_000, "type": "file"}

register_implementation("cloud", Cloud)
def read():
    return [Storage().open(url).read(100_000, 9) for url in sys.argv[1:]]

def keep_reading():
    while not done.is_set():
        read()

expected, done = read(), threading.Event()
(thread := threading.Thread(target=keep_reading)).start()
statuses = []
for _ in range(5):
    if not os.fork():
        signal.alarm(20)
        os._exit(read() != expected)
    statuses.append(os.wait()[1])
done.set()
thread.join()
print(statuses)
"""


def output_of(script, *arguments):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return done.stdout + done.stderr


@pytest.mark.parametrize(("scheme", "imported"), [("file", "late"), ("http", "late"), ("s3", "early"), ("hf", "early")])
def test_a_thread_streams_after_the_main_one_has_returned(request, web, s3_folder, tmp_path, scheme, imported):
    web.files["/a.rio"] = write_records(tmp_path / "a.rio", RECORDS).read_bytes()
    url, options = f"http://localhost:{web.server_port}/a.rio", {}  # A name is looked up on a pool's thread.
    if scheme == "file":
        url = str(tmp_path / "a.rio")
    elif scheme == "s3":
        options = request.getfixturevalue("s3_options")
        url = write_records(f"{s3_folder}/a.rio", RECORDS, storage_options=options)
    elif scheme == "hf":
        hub = request.getfixturevalue("hub")
        hub.upload("a.rio", web.files["/a.rio"])
        url, options = f"{ROOT}/a.rio", hub.options
    assert output_of(AFTER_THE_MAIN_THREAD, json.dumps([url, options]), imported) == "300\n"


def test_a_child_that_is_forked_in_mid_request_reads(web, other_web):
    web.files["/a"] = other_web.files["/a"] = bytes(range(200)) * 1000
    other_web.honours_ranges = False
    assert output_of(FORKED_IN_MID_REQUEST, f"{web.url}/a", f"{other_web.url}/a", "cloud://a") == "[0, 0, 0, 0, 0]\n"
