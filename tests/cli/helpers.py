import subprocess
import sys
from typing import NamedTuple

COMMAND = [sys.executable, "-m", "recordkit_cli"]


class Result(NamedTuple):
    code: int
    out: str
    err: str


def spawn(*arguments, **options):
    """Run the command as a process of its own."""
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, timeout=120, **options)
    return Result(done.returncode, done.stdout.decode(), done.stderr.decode())
