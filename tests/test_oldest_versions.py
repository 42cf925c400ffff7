"""CI installs `.ci/oldest.txt`, which proves something only while it holds the very bounds that users are given."""

import re
from pathlib import Path

from packaging.version import Version

ROOT = Path(__file__).parent.parent


def versions_in(name, pattern):
    return {package: Version(version) for package, version in re.findall(pattern, (ROOT / name).read_text())}


def test_each_lower_bound_is_the_version_that_is_tested():
    bounds = versions_in("pyproject.toml", r'"([\w-]+)(?:\[\w+\])?>=([\d.]+)"')
    tested = versions_in(".ci/oldest.txt", r"([\w-]+)==([\d.]+)")
    assert bounds.keys() - tested.keys() == {"torch", "ray", "pytest", "hypothesis"}
    assert all(bounds[package] == tested[package] for package in bounds.keys() & tested.keys())
