import sys

from tests.isolated import run_isolated
from tests.needs import need_module


def test_on_a_cluster_that_has_only_loopback():
    need_module("ray")
    done = run_isolated(
        *[sys.executable, "-m", "pytest", "-qs", "-p", "no:cacheprovider", "--tb=short", "tests/on_ray_cluster.py"],
        RAY_USAGE_STATS_ENABLED="0",
        AWS_EC2_METADATA_DISABLED="true",
    )
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr
