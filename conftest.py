"""Settings for the tests and the doctests, and `--skipped`, with which CI runs what a bare environment could not."""

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

collect_ignore = ["tests/torch/under_trainers.py", "tests/data"]  # These hold programs, and no tests.
SKIPPED = "recordkit/skipped"


def pytest_addoption(parser):
    parser.addoption("--skipped", action="store_true", help="run only what the last run skipped, and fail on a skip")


def pytest_collection_modifyitems(config, items):
    if config.getoption("skipped"):
        skipped = set(config.cache.get(SKIPPED, []))  # It names single tests, and modules that were skipped whole.
        items[:] = [item for item in items if any(node.nodeid in skipped for node in item.listchain())]


def pytest_sessionfinish(session):
    config = session.config
    if not hasattr(config, "cache"):
        return  # A test has started this run, with the cache turned off.
    reports = config.pluginmanager.getplugin("terminalreporter").stats.get("skipped", [])
    if not config.getoption("skipped"):
        config.cache.set(SKIPPED, [report.nodeid for report in reports])
    elif reports:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
