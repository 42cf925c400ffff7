"""Running programs that probe the network, in namespaces where they find nothing but loopback."""

import os
import subprocess
from pathlib import Path

from tests.needs import missing, need_program

ROOT = Path(__file__).parent.parent


def run_isolated(*command, timeout=300, **environment):
    """The finished command. Whatever it started ends with it, since it also has a process namespace of its own."""
    unshare = [need_program("unshare"), "--net", "--pid", "--mount-proc", "--kill-child"]
    unshare += [] if os.geteuid() == 0 else ["--map-root-user"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        missing("permission to make a network namespace")
    # The shell stays as process 1, which a test could not kill and which reaps orphans.
    shell = ["sh", "-c", f'{need_program("ip")} link set lo up && "$@"; exit $?', "sh"]
    return subprocess.run(
        [*unshare, *shell, *map(str, command)],
        cwd=ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
