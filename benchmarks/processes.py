"""What only a fresh process can show: the time to start, and how time and peak memory grow with the data."""

from __future__ import annotations

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import recordkit as rk
from benchmarks.harness import Row, Settings, cached, medians
from benchmarks.workloads import workload

# Not ru_maxrss, which starts from the parent's peak.
_MEASURED = """
import json, re, sys, time
import recordkit as rk
{setup}
start = time.perf_counter()
{work}
seconds = time.perf_counter() - start
print(json.dumps([seconds, int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6]))
"""


def seconds_and_megabytes(work: str, *arguments: object, setup: str = "") -> tuple[float, float]:
    command = [sys.executable, "-c", _MEASURED.format(setup=setup, work=work), *map(str, arguments)]
    seconds, megabytes = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return seconds, megabytes


def startup(settings: Settings) -> Iterator[Row]:
    def write(path: Path) -> None:
        vectors = np.random.default_rng(0).standard_normal((2500, 1000), np.float32)  # 10 MB
        with rk.Writer(path, codec="none") as writer:
            for _ in range(settings.scaled(1000)):
                writer.write_batch({"vector": vectors})

    def milliseconds(code: str, *arguments: str) -> float:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", code, *arguments], check=True, stdout=subprocess.DEVNULL)
        return 1000 * (time.perf_counter() - start)

    path = cached(settings.folder / "huge.rio", write)
    contenders = {
        "numpy": partial(milliseconds, "import numpy"),
        "import": partial(milliseconds, "import recordkit"),
        "open": partial(milliseconds, "from recordkit import Stream, open"),
        "info": partial(milliseconds, "from recordkit_cli.main import main; main()", "info", str(path)),
    }
    took = medians(contenders, 2 * settings.rounds)
    yield Row("import recordkit", "import numpy", took["import"], took["numpy"], "ms", at_most=1.5)
    yield Row("The same, with `open` and all that streams", "import numpy", took["open"], took["numpy"], "ms")
    info = f"recordkit info on {path.stat().st_size / 1e9:.2g} GB"
    yield Row(info, "import numpy", took["info"], took["numpy"], "ms", at_most=3)


def scaling(settings: Settings) -> Iterator[Row]:
    work = workload("sample", settings)
    stream = "for _ in rk.open(sys.argv[1]).stream(batch_size=256, shuffle=True): pass"
    convert = "rk.convert(sys.argv[1], sys.argv[2], overwrite=True)"
    quarter = work.count // 4
    for name, count, code, paths in [
        ("Streaming", work.count, stream, [work.native(), work.native(copies=10)]),
        ("Converting", quarter, convert, [work.json_lines(quarter), work.json_lines(10 * quarter)]),
    ]:
        output = work.folder / "converted.rio"
        runs = [[seconds_and_megabytes(code, path, output) for path in paths] for _ in range(min(settings.rounds, 3))]
        (seconds, megabytes), (ten_seconds, ten_megabytes) = np.median(runs, axis=0)
        title, once = f"{name} {10 * count:,} records of tokens", "a tenth of them"
        yield Row(f"{title}, time", once, ten_seconds, seconds, "s", at_most=12)
        yield Row(f"{title}, memory", once, ten_megabytes, megabytes, "MB", at_most=1.3)
        if name == "Streaming":
            yield Row("Resident memory of a default stream", "the limit", ten_megabytes, 300, "MB", at_most=1)
