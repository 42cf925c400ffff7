"""What only a process of its own can show: signals, pipes, terminals, imports and memory."""

import contextlib
import gzip
import os
import pty
import resource
import signal
import subprocess
import sys
import time

import pytest

import recordkit as rk
from recordkit.limits import MAX_FIELDS, MAX_LINE_BYTES, MAX_NESTING
from tests.cli.helpers import COMMAND, spawn


def test_version_names_the_kernels():
    result = spawn("--version", env=os.environ | {"RECORDKIT_KERNELS": "python"})
    assert result == (0, f"recordkit {rk.__version__} (Python kernels)\n", "")


def test_info_loads_nothing_heavy_and_suits_an_ascii_locale(small):
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONPROFILEIMPORTTIME": "1"}
    code, out, err = spawn("info", small, "--stats", env=os.environ | ascii_only)
    loaded = {line.rpartition("|")[2].strip() for line in err.splitlines()}
    assert code == 0 and "|@@@@@@@@@@|" in out
    assert "numpy" in loaded and not loaded & {"pyarrow", "rich", "fsspec", "pandas"}


def test_the_footer_alone_is_shown_without_loading_streams_views_or_statistics(small):
    _, _, err = spawn("info", small, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition(" recordkit.")[2] for line in err.splitlines()}
    assert "views.stored" in loaded and not loaded & {"stream.cursor", "views.packing", "dataset.statistics"}


def test_csv_from_standard_input_is_judged_as_a_whole(tmp_path):
    result = spawn("convert", "-", "--input-format", "csv", "-o", tmp_path / "out.rio", input=b"x\n1.50\n007\n")
    assert result.code == 0
    assert rk.open(tmp_path / "out.rio").take([0, 1])["x"].tolist() == ["1.50", "007"]


def test_a_closed_pipe_ends_cat_quietly(large):
    with subprocess.Popen([*COMMAND, "cat", large], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b'{"id"')
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_behind_standard_output(small):
    with open("/dev/full", "w") as full:
        done = subprocess.run([*COMMAND, "cat", small], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: ") and done.stderr.count("\n") == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_the_old_output_and_nothing_else(small, number):
    before = small.read_bytes()
    arguments = ["convert", "-", "--input-format", "text", "-o", small, "--overwrite", "--jobs", "1"]
    with subprocess.Popen(
        [*COMMAND, *arguments],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits SIG_IGN
    ) as process:
        while len(os.listdir(small.parent)) == 1:
            process.stdin.write(b"a line\n" * 100_000)
        process.send_signal(number)
        assert (process.wait(60), process.stderr.read()) == (128 + number, b"Stopped.\n")
        with contextlib.suppress(BrokenPipeError):
            process.stdin.close()
    assert os.listdir(small.parent) == [small.name]
    assert small.read_bytes() == before


def test_a_terminal_gets_a_progress_bar(tmp_path):
    screen, terminal = pty.openpty()
    arguments = ["convert", "-", "--input-format", "text", "-o", tmp_path / "out.rio"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen([*COMMAND, *arguments], stdin=subprocess.PIPE, stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown, deadline = b"", time.monotonic() + 60
        os.set_blocking(screen, False)
        while b"Wrote" not in shown and time.monotonic() < deadline:
            with contextlib.suppress(BlockingIOError):
                shown += os.read(screen, 1 << 16)
            if b"Converting" in shown and not process.stdin.closed:
                process.stdin.write(b"a line\n")
                process.stdin.close()
            time.sleep(0.02)
    os.close(screen)
    assert b"Converting" in shown and b"Wrote 1 record" in shown


def inflating(head, filler, size):
    """A small gzip file that holds `head` and then `size` bytes of `filler`."""
    return gzip.compress(head) + gzip.compress(filler * ((4 << 20) // len(filler))) * (size >> 22)


BEYOND = {
    "line.jsonl.gz": lambda: inflating(b'{"a": "', b"x", 8 << 30),
    "line.txt.gz": lambda: inflating(b"", b"x", 8 << 30),
    "line.libsvm.gz": lambda: inflating(b"1", b" 1:1", 8 << 30),
    "line.csv.gz": lambda: inflating(b"a,b\n1,", b"x", 8 << 30),
    "quote.csv.gz": lambda: inflating(b'a,b\n1,"', b"\n", 8 << 30),
    "header.csv.gz": lambda: inflating(b"", b"a,", 8 << 30),
    "cells.csv.gz": lambda: inflating(b"a,b\n1,2\n", b"1,", MAX_LINE_BYTES - (8 << 20)),
    "fields.csv": lambda: ",".join(f"c{n}" for n in range(MAX_FIELDS + 1)).encode(),
    "fields.jsonl": lambda: ("{" + ",".join(f'"c{n}":1' for n in range(MAX_FIELDS + 1)) + "}").encode(),
    "nesting.jsonl": lambda: b'{"a":' + b"[" * (MAX_NESTING + 1) + b"]" * (MAX_NESTING + 1) + b"}",
    "record.idx.gz": lambda: inflating(b"\0\0\x08\x02" + (1).to_bytes(4, "big") + b"\x7f\xff\xff\xff", b"\0", 2 << 30),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.parametrize("name", BEYOND)
def test_input_beyond_a_limit_is_refused_within_2_gb(tmp_path, name):
    (tmp_path / name).write_bytes(BEYOND[name]())
    code, _, err = spawn(
        *("convert", tmp_path / name, "-o", tmp_path / "out.rio"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30)),
    )
    assert code == 1 and name in err and "limit" in err, err
    assert os.listdir(tmp_path) == [name]
