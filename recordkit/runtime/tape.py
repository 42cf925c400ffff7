"""The Tape: ops run at once, and are remembered for the backward pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from recordkit.runtime.derivation import derivation, warn_of_cuts
from recordkit.runtime.graph import Graph, checked_parameters, is_update
from recordkit.runtime.node import Attrs, Node, Operation, run_now
from recordkit.runtime.op import Op, current_graph
from recordkit.runtime.scope import global_scope, scope_guard
from recordkit.runtime.symbols import Parameter, Result
from recordkit.runtime.values import copy_of, settled
from recordkit.tensor.arithmetic import Redo


class Tape(Graph):
    """Records the ops that run inside its `with` block. It knows a tensor or an array by its identity.

    Operators are recorded too, and so is what a tensor's methods derive from it, such as a slice or a copy.

    Updating a parameter clears the record, which no longer describes the parameters. So one tape may last a whole
    training loop. Parameters and readers' positions are in the global scope.

    >>> import numpy as np
    >>> x = np.array([1.0, -3.0])
    >>> with Tape() as tape:
    ...     outputs = tape.add_op("square", {"X": [x]})
    >>> tape.gradient(outputs["Out"], [x])[0].tolist()
    [2.0, -6.0]
    """

    def __init__(self) -> None:
        super().__init__()
        self._scope = global_scope()
        self._outer: Tape | None = None
        self._last_backward: tuple[Any, dict[Parameter, Result]] = (None, {})

    def __enter__(self) -> Tape:
        outer = current_graph.get()
        if not self._entries:
            self._scope, self._outer = global_scope(), outer if isinstance(outer, Tape) else None
        return super().__enter__()

    def _apply(self, op: Op, inputs: Sequence[Any], attrs: Attrs) -> list[Result]:
        outputs = [settled(value) for value in run_now(op, inputs, attrs, self._scope)]
        for operand in inputs:
            if isinstance(operand, list | tuple):
                np.asarray(operand)  # Any tensors in it thereby note that NumPy has taken their values.
        self._record(Node(op, inputs, attrs, outputs))
        return list(outputs)

    def _note_derived(self, source: Any, result: Any, redo: Redo | None) -> None:
        if source.dtype.kind == "f":
            self._record(derivation(source, result, redo, self._nodes))

    def _record(self, node: Node) -> None:
        if is_update(node):
            self._nodes.clear()
        else:
            self._nodes.append(node)
        if self._outer is not None:
            self._outer._record(node)

    def _emit(self, op: Operation, inputs: Sequence[Any], attrs: Attrs) -> Sequence[Any]:
        return run_now(op, inputs, attrs, self._scope)

    def _differentiate(self, targets: Sequence[Any], seeds: Sequence[Any], sources: Sequence[Any]) -> list[Any]:
        gradients = super()._differentiate(targets, seeds, sources)
        with scope_guard(self._scope):
            warn_of_cuts(list(self._nodes), targets, sources)
        return gradients

    def _deliver(self, sources: Sequence[Any], gradients: Sequence[Any]) -> list[Result]:
        # Gradients may share memory with each other, and with what the caller passed in.
        return [None if gradient is None else copy_of(gradient) for gradient in gradients]

    def _parameter_gradients(
        self, loss: Any, parameters: Sequence[Parameter] | None = None
    ) -> list[tuple[Parameter, Result]]:
        # All are taken at once, since a second optimizer will ask for its own after the first has cleared the record.
        if self._last_backward[0] is not loss:
            self._last_backward = loss, dict(super()._parameter_gradients(loss))
        gradients = self._last_backward[1]
        chosen = gradients if parameters is None else dict.fromkeys(checked_parameters(parameters))
        return [(parameter, gradients[parameter]) for parameter in chosen if parameter in gradients]
