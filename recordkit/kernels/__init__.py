"""Hot loops. `name.py` holds short twins in NumPy or Python, and `_name.pyx` the same functions in Cython.

The twins give the kernels their signatures and documentation, are their oracle in the tests, and run in
their place where the extension is not built or `RECORDKIT_KERNELS=python` is set.
"""

from __future__ import annotations

import functools
import importlib
import os
import pkgutil
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from recordkit.errors import RecordKitWarning

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

_twins: dict[Any, Any] = {}


def compiled(twin: Kernel) -> Kernel:
    """Replace a function or class by its namesake in the compiled module beside it."""
    kernel = twin
    if os.environ.get("RECORDKIT_KERNELS") != "python":
        package, _, module = twin.__module__.rpartition(".")
        try:
            kernel = getattr(importlib.import_module(f"{package}._{module}"), twin.__name__)
        except ModuleNotFoundError:
            _warn_once()
    _twins[kernel] = twin
    return kernel


def twin_of(kernel: Kernel) -> Kernel:
    """The plain implementation of a kernel."""
    return _twins[kernel]


def are_compiled() -> bool:
    """Whether every kernel runs compiled."""
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            importlib.import_module(f"{__name__}.{module.name}")
    return all(kernel is not twin for kernel, twin in _twins.items())


@functools.cache
def _warn_once() -> None:
    warnings.warn(
        "recordkit's kernels are not compiled, so it gives the same results much more slowly. "
        "Install a C compiler and the Python headers, then install recordkit again.",
        RecordKitWarning,
        stacklevel=2,
    )
