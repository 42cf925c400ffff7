import math
import os
import time

import pytest

from recordkit import threads

V1 = "5:cpu,cpuacct:/pod/job\n4:memory:/pod/job\n"


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/\n", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/pod/job\n", {"pod/job/cpu.max": "max 100000\n", "pod/cpu.max": "300000 100000\n"}, 3),
        ("0::/outside/the/mount\n", {"cpu.max": "50000 100000\n"}, 0.5),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "400000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"}, 4),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "-1\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"}, math.inf),
        (None, {}, math.inf),
    ],
)
def test_the_tightest_cpu_quota_is_found(tmp_path, membership, files, cores):
    for name, text in {**files, **({"membership": membership} if membership else {})}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert threads._cpu_quota(str(tmp_path / "membership"), str(tmp_path)) == cores


@pytest.mark.parametrize(("quota", "count"), [(0.5, 1), (2.5, 3), (math.inf, 8)])
def test_pools_follow_the_quota_on_a_large_machine(monkeypatch, quota, count):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(96)), raising=False)
    monkeypatch.setattr(threads, "_cpu_quota", lambda *_: quota)
    assert threads.ThreadPool().threads == count


def test_threads_that_ask_together_compute_a_value_once():
    calls = []

    class Slow:
        @threads.computed_once
        def value(self):
            calls.append(time.sleep(0.05))
            return len(calls)

    slow = Slow()
    with threads.ThreadPool(4) as pool:
        assert list(pool.map(lambda _: slow.value, range(4))) == [1] * 4 == [len(calls)] * 4
