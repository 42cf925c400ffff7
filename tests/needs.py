"""Optional dependencies of the tests. A missing one skips its tests, which CI runs once it has installed the rest."""

import importlib
import shutil

import pytest


def need_module(name):
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        missing(f"the module {name}")


def need_program(name):
    return shutil.which(name) or missing(f"the program {name}")


def missing(what):
    pytest.skip(f"needs {what}", allow_module_level=True)
