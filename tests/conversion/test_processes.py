"""Writers, conversions and readers in a forked child, and in a thread that outlives the main one."""

import os
import subprocess
import sys
import threading

import recordkit as rk
from recordkit import ops
from recordkit.runtime.reader import Reader
from tests.builders import in_fork
from tests.conversion.helpers import contents, records_in, reviews, write_lines

AFTER_MAIN = """
import sys, threading
import recordkit as rk

def work():
    threading.main_thread().join()
    import numpy as np
    from recordkit import ops, runtime as rt

    with rk.Writer(f"{folder}/a.rio") as writer:
        writer.write_batch({"x": np.arange(300_000)})
    rk.convert(f"{folder}/a.rio", f"{folder}/shards", shard_size="2MB", shuffle=0, jobs=2)
    rk.convert(f"{folder}/in.jsonl", f"{folder}/b.parquet", jobs=2)
    rk.convert(f"{folder}/b.parquet", f"{folder}/b.csv.gz", jobs=2)
    rk.convert(f"{folder}/b.csv.gz", f"{folder}/b.rio", jobs=2)
    print(len(ops.read(ops.batch(ops.open_files(f"{folder}/shards"), 300_000))))
    rt.save(f"{folder}/saved")

folder = sys.argv[1]
threading.Thread(target=work).start()
"""


def test_work_goes_on_after_the_main_thread_has_returned(tmp_path):
    write_lines(tmp_path / "in.jsonl", reviews(20))
    done = subprocess.run(
        [sys.executable, "-Wignore", "-c", AFTER_MAIN, tmp_path], capture_output=True, text=True, timeout=120
    )
    assert (done.stdout, done.stderr) == ("300000\n", "")
    assert records_in(tmp_path / "b.rio") == reviews(20)


def test_a_child_that_is_forked_amid_a_conversion_runs_its_own(tmp_path):
    def records():
        yield from reviews(30)
        assert in_fork(lambda: rk.convert(reviews(5), tmp_path / "child", shard_size=1000).records) == 5
        yield from reviews(30, 30)

    summary = rk.convert(records(), tmp_path / "parent", shard_size=1000)
    assert records_in(tmp_path / "parent") == reviews(60) and records_in(tmp_path / "child") == reviews(5)
    assert len(contents(tmp_path / "parent")) == len(summary.files) + 1


def test_a_child_that_is_forked_while_a_readers_schema_is_worked_out_does_not_hang(monkeypatch, tmp_path):
    reader, parent = ops.open_files(rk.convert([{"x": 1}], tmp_path / "a.rio").output), os.getpid()
    has_begun, may_end, stream = threading.Event(), threading.Event(), Reader._stream

    def slow_stream(self):
        if os.getpid() == parent:
            has_begun.set()
            may_end.wait()
        return stream(self)

    monkeypatch.setattr(Reader, "_stream", slow_stream)
    threading.Thread(target=lambda: reader.schema).start()
    has_begun.wait()
    try:
        assert in_fork(lambda: list(reader.schema)) == ["x"]
    finally:
        may_end.set()
