"""Optional dependencies of the tests. A missing one skips its tests, except in CI, where it fails them."""

import importlib
import os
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
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing, and CI skips nothing")
    pytest.skip(f"needs {what}", allow_module_level=True)
