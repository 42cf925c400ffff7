"""A Program saved with its parameters, for a process that only predicts and has none of the model's code.

The file is that of `checkpoint.py`, whose index has one more key: `program`, a list of ops by name.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from recordkit.errors import CorruptionError, RecordKitError, UsageError
from recordkit.runtime.building import data
from recordkit.runtime.checkpoint import read_variables, write_variables
from recordkit.runtime.executor import Executor
from recordkit.runtime.node import Node, changed_attrs
from recordkit.runtime.op import Op
from recordkit.runtime.program import Program
from recordkit.runtime.registry import is_registered
from recordkit.runtime.schedule import fetched_symbol
from recordkit.runtime.scope import Scope, global_scope
from recordkit.runtime.spec import ANY_LAYOUT
from recordkit.runtime.symbols import Parameter, Result, Symbol
from recordkit.runtime.values import Value, as_value
from recordkit.storage.paths import AnyPath
from recordkit.tensor.batch import Batch

VERSION = 1
_FILE_OPS = ("load", "save")
"""A model may come from anyone, so it must not reach the files of the machine that runs it."""


class Model:
    """What `load_model` returns. It holds its own parameters and never changes, so threads may share it."""

    inputs: dict[str, str]
    """The name and type of each input that `predict` needs."""

    def __init__(self, program: Program, fetch: Sequence[Symbol]) -> None:
        self._program, self._fetch = program, fetch
        self.inputs = {symbol.name: type for symbol, type in program._inputs}

    def predict(self, feed: Mapping[str, Any] | Batch) -> list[Result]:
        """The values that were to be fetched, in that order. `feed` is as for `Executor.run`, and may have more."""
        if isinstance(feed, Mapping):
            feed = {name: feed[name] for name in self.inputs if name in feed}
        return Executor(Scope()).run(self._program, feed, self._fetch)

    def __repr__(self) -> str:
        return f"Model({self.inputs} -> {', '.join(str(symbol.spec or '?') for symbol in self._fetch)})"


def save_model(
    path: AnyPath,
    program: Program,
    fetch: Symbol | str | Sequence[Symbol | str],
    scope: Scope | None = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Write the ops that compute `fetch`, as `clone(for_test=True)` has them, and the parameters that those use.

    A reader's fields become plain inputs. `scope` is where the program was trained, by default the global one. The
    file appears whole or not at all, and replaces any that has its name.
    """
    if not isinstance(program, Program) or not isinstance(scope, Scope | None):
        raise UsageError("save_model() takes a path, a Program, what to fetch from it, and the Executor's scope.")
    testing = program.clone(for_test=True)
    fetched = [fetched_symbol(testing, it) for it in (fetch if isinstance(fetch, list | tuple) else [fetch])]
    if not fetched:
        raise UsageError("fetch is empty, so the model would predict nothing. List its outputs, as in fetch=[scores].")
    ops, needed = [], set(fetched)
    for node in reversed(testing._nodes):
        if not needed.isdisjoint(node.outputs):
            ops.append(_described(node, needed))
            needed.update(filter(None, node.inputs))
    parameters = sorted((it for it in needed if isinstance(it, Parameter)), key=lambda it: it.name)
    values = {it.name: as_value(value) for it, value in testing._constants.items() if it in needed}
    values |= {it.name: _trained(it, scope or global_scope()) for it in parameters}
    inputs = [
        {"name": it.name, "type": type, "layout": it.spec.layout if it.spec and it.spec.layout != ANY_LAYOUT else None}
        for it, type in testing._inputs
        if it in needed
    ]
    described = {"version": VERSION, "inputs": inputs, "ops": ops[::-1], "fetch": [it.name for it in fetched]}
    write_variables(path, dict(sorted(values.items())), {"readers": [], "program": described}, storage_options)


def load_model(path: AnyPath, *, storage_options: Mapping[str, Any] | None = None) -> Model:
    """Read what `save_model` wrote. No code comes from the file, and no scope changes."""
    name, values, index = read_variables(path, storage_options)
    if "program" not in index:
        raise UsageError(f"{name} has parameters but no program. Read it with rt.load(), or use rt.save_model().")
    try:
        _require_known(name, index["program"])
        return _rebuilt(index["program"], values)
    except Exception as error:  # Shape inference is not written for attributes of every type that JSON has.
        if type(error) is RecordKitError:
            raise
        cause = f"the model's program is not valid ({type(error).__name__}: {error})"
        raise CorruptionError(name, 0, cause, "Save it again with rt.save_model().") from error


def _described(node: Node, needed: Collection[Symbol]) -> dict[str, Any]:
    if not isinstance(node.op, Op) or node.op.type in _FILE_OPS or not is_registered(node.op.type):
        raise UsageError(
            f"{node.outputs[0].name!r} comes from the op {node.op.type}, and a saved model can neither use files nor "
            "take gradients. Fetch only predictions, and make a loaded tensor a parameter."
        )
    signature, outputs = node.op.signature, _names_by_slot(node.op.signature.outputs, node.outputs)
    used = {it.name for it in node.outputs if it in needed}
    # Defaults and unused outputs are left out, so that an op can gain either without changing the file.
    return {
        "type": node.op.type,
        "inputs": _names_by_slot(signature.inputs, node.inputs),
        "attrs": {
            name: _as_json(node.op.type, name, value) for name, value in changed_attrs(node.op, node.attrs).items()
        },
        "outputs": {slot: names for slot, names in outputs.items() if used.intersection(names)},
    }


def _names_by_slot(slots: Sequence[str], symbols: Sequence[Symbol | None]) -> dict[str, list[str]]:
    groups = [symbols] if len(slots) == 1 else [[symbol] for symbol in symbols]
    return {slot: [it.name for it in group if it] for slot, group in zip(slots, groups, strict=True) if any(group)}


def _as_json(op: str, name: str, value: Any) -> Any:
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic | int | float)):
        return np.dtype(value).name
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        raise UsageError(
            f"The attribute {name}={value!r:.80} of {op} cannot be saved. Use numbers, text, dtypes or lists of them."
        ) from None
    return value


def _trained(parameter: Parameter, scope: Scope) -> Value:
    variable = scope._find_stored(parameter.name)
    if parameter.trainable and (variable is None or variable.get() is None):
        raise UsageError(
            f"The scope has no value for the parameter {parameter.name!r}, so it was not trained there. "
            "Pass the Executor's scope, or for an untrained model run the program once."
        )
    return parameter._named_value(scope)


def _require_known(name: str, described: Mapping[str, Any]) -> None:
    if described["version"] > VERSION:
        raise RecordKitError(
            f"{name} is a model of version {described['version']}, and this recordkit reads up to version {VERSION}. "
            "Upgrade recordkit."
        )
    for op in described["ops"]:
        if op["type"] in _FILE_OPS:
            raise ValueError(f"a model may not use files, as the op {op['type']} would")
        if not is_registered(op["type"]):
            raise RecordKitError(
                f"{name} uses the op {op['type']!r:.80}, which this process does not have. "
                "Import the module that registers it, or upgrade recordkit."
            )


def _rebuilt(described: Mapping[str, Any], values: Mapping[str, Value]) -> Model:
    """Add the ops as a user would, with every check that this brings. The parameters become constants."""
    with Program() as program:
        symbols: dict[str, Any] = {it["name"]: data(it["name"], it["type"], it["layout"]) for it in described["inputs"]}
    symbols |= {name: program._constant(value) for name, value in values.items()}
    for op in described["ops"]:
        inputs = {slot: [symbols[name] for name in names] for slot, names in op["inputs"].items()}
        outputs = program.add_op(op["type"], inputs, op["attrs"])
        for slot, names in op["outputs"].items():
            symbols.update(zip(names, outputs[slot], strict=True))
    return Model(program, [symbols[name] for name in described["fetch"]])
