import itertools
import multiprocessing
import os
import pickle
import resource
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

import recordkit as rk
from recordkit.formats.containers.content import InflatedContent
from tests.builders import flat, ids, in_fork, numbered
from tests.formats.dialects.files import some_records, write_records

OPTIONS = {"batch_size": 8, "shuffle": True, "window": 1000}
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")


def test_a_stream_in_mid_loop_pickles_and_spawns(dataset_of):
    stream = rk.mix([dataset_of(400)[::2], dataset_of(61, 1000)]).stream(**OPTIONS, max_tokens=30)
    loop = iter(stream)
    head = ids(itertools.islice(loop, 5))
    assert pickle.loads(pickle.dumps(stream)).state_dict() == stream.state_dict()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert ids(pool.apply(list, (stream,))) == head + ids(loop)


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("delivered", [0, 5, 50, 100])
def test_a_forked_child_can_finish_the_loop_that_its_parent_began(dataset_of, mapped, delivered):
    stream = dataset_of(400).stream(**OPTIONS, epochs=2)
    loop = iter(stream.map(lambda batch: batch) if mapped else stream)
    list(itertools.islice(loop, delivered))
    assert in_fork(lambda: ids(loop)) == ids(loop)


def test_threads_share_a_dataset(dataset_of):
    dataset = dataset_of(400)

    def read(seed):
        singles = [dataset[number]["id"] for number in range(seed, 400, 6)]
        return singles == list(range(seed, 400, 6)), sorted(flat(ids(dataset.stream(**OPTIONS, seed=seed))))

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(read, range(6))) == [(True, list(range(400)))] * 6


def test_many_shards_need_few_open_files(tmp_path):
    numbered(tmp_path / "0.rio", 3)
    for number in range(1, 500):
        shutil.copy(tmp_path / "0.rio", tmp_path / f"{number}.rio")

    def read():
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(map(int, os.listdir("/dev/fd"))) + 16,) * 2)
        return sum(map(len, rk.open(tmp_path).stream(**OPTIONS)))

    assert in_fork(read) == 1500


def test_a_child_streams_a_compressed_file_while_its_parent_is_inflating_it(tmp_path):
    records = some_records(500)
    dataset = rk.open(write_records(tmp_path / "a.tfrecord.gz", records, "tfrecord", "gzip"))
    parent, is_inflating, may_go_on, window = os.getpid(), threading.Event(), threading.Event(), InflatedContent.window

    def held_up(*arguments):
        if os.getpid() == parent:
            is_inflating.set()
            may_go_on.wait()
        return window(*arguments)

    def read():
        return flat(batch["record"].tolist() for batch in dataset.stream(batch_size=50))

    with mock.patch.object(InflatedContent, "window", held_up), ThreadPoolExecutor(1) as pool:
        in_parent = pool.submit(read)
        is_inflating.wait()
        try:
            assert in_fork(read) == records
        finally:
            may_go_on.set()
    assert in_parent.result() == records


AFTER_MAIN = """
import sys, threading
import recordkit as rk

def train():
    threading.main_thread().join()
    dataset = rk.open(sys.argv[1])
    stream = dataset.stream(max_tokens=100, shuffle=True, window=1000, epochs=2).map(len)
    print(sum(stream), len(dataset.take([3, 399])), rk.convert(dataset, sys.argv[2]).records)

threading.Thread(target=train).start()
"""


def test_a_thread_works_on_after_the_main_one_has_returned(tmp_path):
    numbered(tmp_path / "a.rio", 400)
    command = [sys.executable, "-c", AFTER_MAIN, tmp_path / "a.rio", tmp_path / "b.rio"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.stdout, result.stderr) == ("800 2 400\n", "")


def test_a_program_ends_though_a_loop_is_unfinished(tmp_path):
    numbered(tmp_path / "a.rio", 400)
    program = "import sys, recordkit as rk; loop = iter(rk.open(sys.argv[1]).stream(batch_size=2).map(len)); next(loop)"
    result = subprocess.run([sys.executable, "-c", program, tmp_path / "a.rio"], capture_output=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, b"")
