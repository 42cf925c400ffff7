"""Every public name and signature. A release may add lines to the golden list, and never break one."""

import importlib
import inspect
from pathlib import Path

import click
import pytest

from tests.needs import need_module

GOLDEN = Path(__file__).parent / "golden" / "public-api.txt"
MODULES = [
    "recordkit",
    *(f"recordkit.{name}" for name in ("runtime", "ops", "optim", "layers", "media", "torch", "ray")),
]
ONLY_RETURNED = {"Dataset", "Stream", "Reader", "Symbol", "Parameter", "Variable", "StreamDataset", "Loader", "Model"}


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare))


def names_in(module):
    for name in module.__all__:
        value, full = getattr(module, name), f"{module.__name__}.{name}"
        if not inspect.isclass(value):
            yield full + signature(value)
            continue
        ours = [base for base in reversed(value.__mro__) if base.__module__.startswith("recordkit")]
        members = {key: None for base in ours for key in [*vars(base), *inspect.get_annotations(base)]}
        yield full + (signature(value.__init__) if "__init__" in members and name not in ONLY_RETURNED else "")
        for key in sorted(key for key in members if not key.startswith("_")):
            member = getattr(value, key, None)
            yield f"{full}.{key}" + (signature(member) if inspect.isfunction(member) else "")


def flags():
    main = importlib.import_module("recordkit_cli.main").recordkit
    context = click.Context(main)
    for name in main.list_commands(context):
        for parameter in main.get_command(context, name).params:
            yield f"recordkit {name} {' '.join(parameter.opts + parameter.secondary_opts)}"


def listed(section):
    """A line that starts with + has parameters that were added to the signature above it."""
    return GOLDEN.read_text().replace(")\n+ ", ", ").split(f"# {section}\n")[1].split("\n\n")[0].splitlines()


@pytest.mark.parametrize("name", MODULES)
def test_the_names_and_signatures_are_those_listed(name):
    if name in ("recordkit.torch", "recordkit.ray"):
        need_module(name.removeprefix("recordkit."))
    assert list(names_in(importlib.import_module(name))) == listed(name)


def test_the_commands_and_flags_are_those_listed():
    assert list(flags()) == listed("commands")
