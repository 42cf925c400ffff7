"""Reverse-mode differentiation. It only says which gradient ops to add; a Tape runs them and a Program keeps them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from recordkit.errors import UsageError
from recordkit.runtime.gradient import gradient_like
from recordkit.runtime.node import Attrs, Node, Operation
from recordkit.runtime.op import Op
from recordkit.runtime.registry import op_named
from recordkit.runtime.spec import Spec, shapes_agree
from recordkit.runtime.symbols import Symbol
from recordkit.runtime.values import Value
from recordkit.tensor.lod import LoDTensor

Emit = Callable[[Operation, Sequence[Any], Attrs], Sequence[Any]]


def differentiate(
    nodes: Sequence[Node], targets: Sequence[Any], seeds: Sequence[Any], sources: Sequence[Any], emit: Emit
) -> list[Any]:
    """The gradient of the targets for each source, or None where they do not depend on it. A seed of None is ones."""
    varying = varying_keys(nodes, sources)
    parts: dict[int, list[Any]] = {}
    for target, seed in zip(targets, seeds, strict=True):
        parts.setdefault(key_of(target), []).extend(emit(_SEED, [target, seed], {}))

    def total(key: int) -> Any:
        if len(parts.get(key, ())) > 1:
            parts[key] = list(emit(op_named("sum"), parts[key], {}))
        return parts[key][0] if key in parts else None

    kept = set(map(key_of, sources))
    for node in reversed(nodes):
        keys = _result_keys(node)
        if not any(key in parts and key in varying for key in keys) or varying.isdisjoint(map(key_of, node.inputs)):
            continue
        output_gradients = [total(key) for key in keys]
        for gradient in _gradients_of(node, output_gradients):
            operands = gradient.operands(node)
            if not varying.isdisjoint(map(key_of, operands)):
                results = emit(gradient, gradient.inputs(node, output_gradients), node.attrs)
                for operand, result in zip(operands, results, strict=True):
                    if operand is not None:
                        parts.setdefault(key_of(operand), []).append(result)
        for key in set(keys) - kept:
            parts.pop(key, None)
    return [total(key) if key in varying else None for key in map(key_of, sources)]


def key_of(operand: Any) -> int:
    """What identifies an operand. A parameter is the same one after an update."""
    return id(operand._parameter or operand) if isinstance(operand, Symbol) else id(operand)


def varying_keys(nodes: Sequence[Node], sources: Sequence[Any]) -> set[int]:
    """The keys of the sources and of all that is computed from them, but for integers."""
    varying = {key_of(source) for source in sources if _may_be_float(source)}
    for node in nodes:
        if node.op.type != "stop_gradient" and not varying.isdisjoint(map(key_of, node.inputs)):
            results = zip(_result_keys(node), node.outputs, strict=True)
            varying.update(key for key, output in results if key and _may_be_float(output))
    return varying


def _result_keys(node: Node) -> list[int]:
    """The keys of the outputs, with 0 for an updated input, since no gradient flows through an update."""
    updated = node.op.updated_inputs(node.attrs)
    return [0 if position in updated else key_of(output) for position, output in enumerate(node.outputs)]


def _gradients_of(node: Node, output_gradients: Sequence[Any]) -> Sequence[Any]:
    gradients = list(dict.fromkeys(node.op.gradients.values())) if isinstance(node.op, Op) else []
    followed = {position for gradient in gradients for position in gradient.followed_outputs}
    if any(value is not None and position not in followed for position, value in enumerate(output_gradients)):
        raise UsageError(
            f"The op {node.op.type} has no gradient for the output that the loss is computed from. "
            "Pass that output through ops.stop_gradient() to treat it as a constant."
        )
    return gradients


def _may_be_float(operand: Any) -> bool:
    dtype = getattr(operand, "dtype", None)
    return dtype is None or dtype.kind == "f"


def _seed(x: LoDTensor, given: LoDTensor | None = None) -> Value:
    return gradient_like(x, np.ones(x.shape, x.dtype) if given is None else given.data)


_SEED = Op("output_gradient", _seed, ["Out"], (), {})


@_SEED.infer
def _infer_seed(x: Spec, given: Spec | None) -> Spec:
    if given is not None and not shapes_agree(x.shape, given.shape):
        raise UsageError("An output's gradient must have that output's shape.")
    return x
