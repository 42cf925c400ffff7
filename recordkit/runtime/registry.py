"""Ops by name."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from recordkit.errors import UsageError, suggest
from recordkit.runtime.op import Op

_ops: dict[str, Op] = {}
_ADDED_ELSEWHERE = {
    "feed": "rt.data(name, type)",
    "fetch": "Executor.run(program, fetch=[...])",
    "read": "ops.read(reader)",
}


def register_op(
    type: str,
    *,
    outputs: Sequence[str] = ("Out",),
    sparse: Sequence[str] = (),
    updates: Mapping[str, str] | None = None,
) -> Callable[[Callable[..., Any]], Op]:
    """Decorate a kernel to make it the op `type`.

    The kernel's positional arguments are its input slots (`x` is "X"; optional if the default is None; `*x` takes a
    list), and its keyword-only ones are its attributes. It gets LoDTensors, or SelectedRows in the slots named in
    `sparse`, and returns an array or a tensor for each of `outputs`. It leaves its inputs unchanged, except where
    `updates` maps an output to the input that it changes in place and returns. An op with no outputs always runs.

    >>> @register_op("cube")
    ... def cube(x):
    ...     return x.data**3
    >>> @cube.grad("X")
    ... def cube_grad(dout, x):
    ...     return 3 * x.data**2 * dout.data
    >>> cube([1.0, 2.0]).tolist()
    [1.0, 8.0]
    """
    if not isinstance(type, str):
        raise UsageError('register_op needs the name of the op, as in @register_op("cube").')

    def register(kernel: Callable[..., Any]) -> Op:
        if not kernel.__module__.startswith("recordkit.ops."):
            importlib.import_module("recordkit.ops")
        # The same function may come again, as when a notebook's cell is run twice.
        if type in _ops and _origin(_ops[type]._kernel) != _origin(kernel):
            raise UsageError(f"The op {type!r} is already registered, by {_origin(_ops[type]._kernel)}. Rename yours.")
        _ops[type] = Op(type, kernel, outputs, sparse, updates or {})
        return _ops[type]

    return register


def is_registered(type: str) -> bool:
    if type not in _ops:
        importlib.import_module("recordkit.ops")
    return type in _ops


def op_named(type: str) -> Op:
    if not is_registered(type):
        if type in _ADDED_ELSEWHERE:
            raise UsageError(f"The op {type!r} is not added by name. Use {_ADDED_ELSEWHERE[type]}.")
        raise UsageError(f"There is no op {type!r}. {suggest(type, sorted(_ops))}")
    return _ops[type]


def _origin(kernel: Callable[..., Any]) -> str:
    return f"{kernel.__module__}.{kernel.__qualname__}"
