"""Rules for the source that import-linter, which holds the layers and forbids circles, cannot express."""

import ast
import collections
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
NAMED_TUPLE_MEMBERS = {"_asdict", "_fields", "_make", "_replace"}


@pytest.fixture(scope="module")
def modules():
    paths = [*(ROOT / "recordkit").rglob("*.py"), *(ROOT / "cli").rglob("*.py")]
    return {path.relative_to(ROOT).as_posix(): ast.parse(path.read_text()) for path in paths}


def package_of(path):
    return path.removeprefix("recordkit/").split("/")[0]


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in NAMED_TUPLE_MEMBERS


def is_on_self(attribute):
    return isinstance(attribute.value, ast.Name) and attribute.value.id in ("self", "cls")


def names_defined(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_on_self(node):
            yield node.attr


def foreign_private_names(modules):
    """Yield each use of an underscore name that another of our packages defines, and the user's own does not."""
    owners = collections.defaultdict(set)
    for path, tree in modules.items():
        for name in names_defined(tree):
            owners[name].add(package_of(path))
    for path, tree in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and is_private(node.attr):
                if owners[node.attr] and package_of(path) not in owners[node.attr]:
                    yield f"{path}:{node.lineno} {node.attr}"
            elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("recordkit"):
                package, names = [*node.module.split("."), ""][1], [alias.name for alias in node.names]
                if package != package_of(path).removesuffix(".py"):
                    used = [*node.module.split("."), *names]
                    yield from (f"{path}:{node.lineno} {name}" for name in used if is_private(name))


def test_no_package_uses_the_private_names_of_another(modules):
    assert list(foreign_private_names(modules)) == []


def test_a_private_attribute_and_a_private_import_are_found():
    sources = {
        "recordkit/low/a.py": "class A:\n def __init__(self): self._kept = 1\ndef _helper(): pass",
        "recordkit/low/b.py": "from recordkit.low.a import _helper\nprint(a._kept)",
        "recordkit/high.py": "from recordkit.low.a import _helper\na._kept = 2",
    }
    found = foreign_private_names({path: ast.parse(text) for path, text in sources.items()})
    assert list(found) == ["recordkit/high.py:1 _helper", "recordkit/high.py:2 _kept"]


def test_no_two_classes_share_a_name(modules):
    homes = collections.defaultdict(list)
    for path, tree in modules.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(path)
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
