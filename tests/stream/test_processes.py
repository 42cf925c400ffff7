import itertools
import multiprocessing
import os
import pickle
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import recordkit as rk
from tests.builders import flat, ids, in_fork, numbered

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
