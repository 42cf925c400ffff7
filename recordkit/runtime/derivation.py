"""Gradients through what a tensor's own methods derive from it on a Tape, and a warning where NumPy has cut one."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from recordkit.errors import RecordKitWarning
from recordkit.kernels.rows import add_rows
from recordkit.runtime.autodiff import key_of, varying_keys
from recordkit.runtime.node import Node
from recordkit.runtime.op import Op
from recordkit.runtime.picked_rows import as_matrix
from recordkit.runtime.spec import spec_of
from recordkit.runtime.symbols import Parameter, Symbol
from recordkit.runtime.values import as_value
from recordkit.tensor.arithmetic import Redo
from recordkit.tensor.dense import Tensor
from recordkit.tensor.lod import LoDTensor, assemble
from recordkit.tensor.selected_rows import SelectedRows


def _derive(x: LoDTensor, *, redo: Redo | None = None, snapshot: bytes | None = None) -> None:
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


def derivation(source: Any, result: Any, redo: Redo | None, nodes: Sequence[Node]) -> Node:
    """The node for what a tensor's method has made, with an array's bytes if a change to them would go unseen."""
    is_at_risk = isinstance(result, np.ndarray) and (
        # To change a view of one's own input is to change that input, which may be far too large to copy.
        not np.may_share_memory(result, _data_of(source))
        or any(source is output for node in reversed(nodes) for output in node.outputs)
    )
    attrs = {"redo": redo, "snapshot": result.tobytes() if is_at_risk else None}
    return Node(DERIVE, [source], attrs, [object() if result is None else result])


def warn_of_cuts(nodes: Sequence[Node], targets: Sequence[Any], sources: Sequence[Any]) -> None:
    """Warn if the targets seem to depend on the sources in a way that the tape did not see."""
    if cut := next(_cuts(nodes, targets, sources), None):
        _warn(*cut)


def _cuts(nodes: Sequence[Node], targets: Sequence[Any], sources: Sequence[Any]) -> Iterator[tuple[Any, str]]:
    """Yield each tensor whose gradient seems to be cut, with what happened to it."""
    derivations = {place: node for place, node in enumerate(nodes) if node.op is DERIVE}
    computed = {id(output): output for node in nodes if node.op is not DERIVE for output in node.outputs}
    constants = list(_floats_from_outside(nodes, targets, {*computed, *map(id, sources)}))
    lenders = _lenders([*sources, *computed.values()], derivations.values(), constants)
    if not (derivations or lenders):  # This is the usual case, and is known without a pass over the ops.
        return
    varying = varying_keys(nodes, sources)
    constants = [constant for constant in constants if constant.key not in varying]
    last_constant = max((constant.place for constant in constants), default=0)
    wrapped = {id(node.inputs[0]) for node in derivations.values() if isinstance(node.outputs[0], Tensor)}
    used = wrapped | {id(operand) for node in nodes if node.op is not DERIVE for operand in node.inputs}
    for place, node in derivations.items():
        (source,), (result,), snapshot = node.inputs, node.outputs, node.attrs["snapshot"]
        if id(result) not in varying or isinstance(result, Tensor):
            continue
        is_changed = snapshot is not None and result.tobytes() != snapshot
        if is_changed and (id(result) in used or np.may_share_memory(result, _data_of(source))):
            yield source, "gave an array that was then changed in place, which the Tape cannot see"
        # A plain array does not tell what else NumPy has made of it, so its use by an op proves nothing.
        if place < last_constant and id(result) not in (wrapped if type(result) is np.ndarray else used):
            yield source, "was taken out of the Tape, as by a NumPy function, before the loss was computed"
    for tensor, data in lenders:
        if key_of(tensor) in varying and any(np.shares_memory(data, constant.array) for constant in constants):
            yield tensor, "has its .data, or a view of that, among the inputs of an op"


def _lenders(
    tensors: Sequence[Any], derivations: Iterable[Node], constants: Sequence[_FloatInput]
) -> list[tuple[Any, np.ndarray]]:
    """Those of the tensors, and of the copies that were derived, whose memory has the same owner as a constant's."""
    by_key = {id(tensor): tensor for tensor in tensors}
    for node in derivations:
        (source,), (result,) = node.inputs, node.outputs
        if _owner(_data_of(result)) is _owner(_data_of(source)):
            by_key.pop(id(result), None)  # It is the borrower.
        else:
            by_key[id(result)] = result
    owners = {id(_owner(constant.array)) for constant in constants}
    return [(tensor, data) for tensor in by_key.values() if id(_owner(data := _data_of(tensor))) in owners]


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
            if id(operand) not in inside and not isinstance(operand, Parameter):
                is_literal = isinstance(operand, list | tuple | float | np.generic)
                array = np.asarray(operand) if is_literal else _data_of(operand)
                if array is not None and array.dtype.kind == "f":
                    yield _FloatInput(place, id(operand), array)


def _data_of(operand: Any) -> Any:
    """The array of whatever has one, and otherwise None."""
    operand = operand.value if isinstance(operand, SelectedRows) else operand
    if isinstance(operand, Tensor | Parameter):
        return operand.data
    return operand if isinstance(operand, np.ndarray) else None


def _owner(array: Any) -> Any:
    while isinstance(getattr(array, "base", None), np.ndarray):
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
