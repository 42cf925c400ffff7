import numpy as np
import pytest

import recordkit as rk
from recordkit_cli.main import run as run_command
from tests.cli.helpers import Result


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        return Result(run_command(list(map(str, arguments))), *capsys.readouterr())

    return run


@pytest.fixture
def small(tmp_path):
    with rk.Writer(tmp_path / "small.rio", metadata={"class_names": ["even", "odd"]}) as writer:
        for row in range(10):
            writer.write({"id": row, "tokens": list(range(row)), "meta": {"name": f"é{row}" if row else None}})
    return tmp_path / "small.rio"


@pytest.fixture
def large(tmp_path):
    """Several chunks."""
    noise = np.random.default_rng(0).integers(0, 256, (2000, 1000), np.uint8)
    with rk.Writer(tmp_path / "large.rio") as writer:
        writer.write_batch({"id": np.arange(2000), "noise": noise})
    return tmp_path / "large.rio"
