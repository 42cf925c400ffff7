import shutil
import sys

from tests.isolated import run_isolated
from tests.needs import need_module


def torchrun(ranks, *arguments):
    launch = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--nproc-per-node", ranks]
    return run_isolated(*launch, "samples/train_distributed.py", *arguments, GLOO_SOCKET_IFNAME="lo")


def test_a_job_killed_on_two_ranks_finishes_on_one_and_on_three(tmp_path):
    need_module("torch")
    killed = torchrun(2, tmp_path / "1", "--crash-at", 10)
    assert "SIGKILL" in killed.stderr, killed.stderr
    shutil.copytree(tmp_path / "1", tmp_path / "3")
    # The checkpoint is of step 8, so 2000 - 8 * 2 * 32 records are left.
    for ranks, steps in [(1, 47), (3, 16)]:
        done = torchrun(ranks, tmp_path / str(ranks))
        assert done.stdout.startswith(f"{steps} steps on {ranks} ranks"), done.stderr
        assert done.stdout.endswith("Seen once: 2000 of 2000 records.\n")
