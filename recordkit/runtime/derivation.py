"""Gradients through what a tensor's own methods derive from it on a Tape, and a warning where NumPy has cut one."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from recordkit.errors import RecordKitWarning
from recordkit.kernels.rows import add_rows
from recordkit.runtime.autodiff import key_of, varying_keys
from recordkit.runtime.node import Node
from recordkit.runtime.op import Op
from recordkit.runtime.picked_rows import as_matrix
from recordkit.runtime.scope import Scope
from recordkit.runtime.spec import spec_of
from recordkit.runtime.symbols import Parameter, Symbol
from recordkit.runtime.values import as_value
from recordkit.tensor.arithmetic import Redo
from recordkit.tensor.dense import Tensor
from recordkit.tensor.lod import LoDTensor, assemble
from recordkit.tensor.selected_rows import SelectedRows


def _derive(x: LoDTensor, *, redo: Redo | None = None) -> None:
    """Only declares the op. The tensor has done the work by the time that a tape hears of it."""


DERIVE = Op("derive", _derive, ["Out"], (), {})


@DERIVE.grad("X")
def _derive_grad(dout: LoDTensor, x: LoDTensor, redo: Redo | None) -> np.ndarray:
    if redo is None:
        return dout.data.reshape(x.shape)
    numbers = redo(assemble(np.arange(x.shape[0]), x.lod))
    rows = np.ravel(numbers.data if isinstance(numbers, Tensor) else numbers)
    gradient = np.zeros(x.shape, np.result_type(x.dtype, np.float32))
    source = as_matrix(dout.data.reshape(len(rows), *x.shape[1:]).astype(gradient.dtype, copy=False))
    add_rows(as_matrix(gradient), rows, source, None, 1)
    return gradient


def warn_of_cuts(nodes: Sequence[Node], targets: Sequence[Any], sources: Sequence[Any], scope: Scope) -> None:
    """Warn if the targets use a constant that seems to come from the sources by a way that the tape did not see."""
    computed = {id(output): output for node in nodes if node.op is not DERIVE for output in node.outputs}
    derived = {id(node.outputs[0]) for node in nodes if node.op is DERIVE}
    constants = list(_floats_from_outside(nodes, targets, {*computed, *map(id, sources)}))
    owners = {id(_owner(array)) for _, _, array in constants}
    lenders = [
        (tensor, data)
        for tensor in (*sources, *computed.values())
        if id(tensor) not in derived and (data := _data_of(tensor, scope)) is not None and id(_owner(data)) in owners
    ]
    if not (constants and (derived or lenders)):  # This is the usual case, and is known without a pass over the ops.
        return
    varying = varying_keys(nodes, sources)
    constants = [constant for constant in constants if constant.key not in varying]
    used = {key_of(operand) for node in nodes for operand in node.inputs}
    for node in nodes[: max((constant.place for constant in constants), default=0)]:
        result = node.outputs[0] if node.op is DERIVE else None
        if id(result) in varying and id(result) not in used and not isinstance(result, Tensor):
            _warn(node.inputs[0], "was taken out of the Tape, as by a NumPy function, before the loss was computed")
            return
    for tensor, data in lenders:
        if key_of(tensor) in varying and any(np.shares_memory(data, constant.array) for constant in constants):
            _warn(tensor, "has its .data, or a view of that, among the inputs of an op")
            return


class _FloatInput(NamedTuple):
    place: int
    """That of the op which takes it."""
    key: int
    array: np.ndarray


def _floats_from_outside(nodes: Sequence[Node], targets: Sequence[Any], inside: set[int]) -> Iterator[_FloatInput]:
    """Yield the inputs that the targets depend on, but for integers, parameters and those whose keys are `inside`."""
    needed = set(map(id, targets))
    for place in reversed(range(len(nodes))):
        node = nodes[place]
        if needed.isdisjoint(map(id, node.outputs)) or node.op.type == "stop_gradient":
            continue
        needed.update(map(id, node.inputs))
        for operand in node.inputs:
            if id(operand) not in inside:
                array = np.asarray(operand) if isinstance(operand, list | float) else _array_of(operand)
                if array is not None and array.dtype.kind == "f":
                    yield _FloatInput(place, id(operand), array)


def _data_of(tensor: Any, scope: Scope) -> np.ndarray | None:
    return tensor._eager_value(scope).data if isinstance(tensor, Parameter) else _array_of(tensor)


def _array_of(operand: Any) -> np.ndarray | None:
    operand = operand.value if isinstance(operand, SelectedRows) else operand
    return operand.data if isinstance(operand, Tensor) else operand if isinstance(operand, np.ndarray) else None


def _owner(array: np.ndarray) -> np.ndarray:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _warn(tensor: Any, cause: str) -> None:
    what = f"The parameter {tensor.name!r}" if isinstance(tensor, Symbol) else f"A {spec_of(as_value(tensor))} tensor"
    warnings.warn(
        f"{what} {cause}. No gradient flows back that way, so what comes before it may not be trained. Compute with "
        "ops, operators and slices of the tensor itself. To only look at values use .data, and to pass them on as a "
        "constant use ops.stop_gradient().",
        RecordKitWarning,
        stacklevel=2,
    )
