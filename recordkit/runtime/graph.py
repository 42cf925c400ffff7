"""What a Program and a Tape have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextvars import Token
from typing import Any, TypeVar

from recordkit.errors import UsageError
from recordkit.runtime.autodiff import differentiate, key_of
from recordkit.runtime.node import Attrs, Node, Operation
from recordkit.runtime.op import Op, current_graph
from recordkit.runtime.operators import operate
from recordkit.runtime.registry import op_named
from recordkit.runtime.symbols import Operand, Parameter, Result, Symbol
from recordkit.tensor.arithmetic import Recorder, Redo, recorder
from recordkit.tensor.selected_rows import SelectedRows

AnyGraph = TypeVar("AnyGraph", bound="Graph")


class Graph(ABC):
    """Ops in the order in which they were added. Within its `with` block it gets every op that is called."""

    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._entries: list[tuple[Token[Graph | None], Token[Recorder | None]]] = []

    def __enter__(self: AnyGraph) -> AnyGraph:
        self._entries.append((current_graph.set(self), recorder.set(Recorder(operate, self._note_derived))))
        return self

    def __exit__(self, *exception: object) -> None:
        graph_token, recorder_token = self._entries.pop()
        recorder.reset(recorder_token)
        current_graph.reset(graph_token)

    def add_op(
        self, type: str, inputs: Mapping[str, Any] | None = None, attrs: Mapping[str, Any] | None = None
    ) -> dict[str, list[Result]]:
        """Add an op by Fluid's names: a list of values for each input slot gives a list for each output slot."""
        op = op_named(type)
        outputs = op.apply(op.signature.flat_inputs(inputs or {}), attrs or {}, self)
        slots = op.signature.outputs
        if len(slots) == 1:
            return {slots[0]: outputs}
        return {slot: [output] for slot, output in zip(slots, outputs, strict=True)}

    def gradient(
        self,
        outputs: Operand | Sequence[Operand],
        inputs: Operand | Sequence[Operand],
        output_gradients: Operand | Sequence[Operand | None] | None = None,
    ) -> list[Result]:
        """The gradient of the outputs for each input, or None for an input that they do not depend on.

        `output_gradients` are ones unless given. An input that is used twice gets the sum of its gradients.
        """
        targets, sources = _listed(outputs), _listed(inputs)
        seeds = [None] * len(targets) if output_gradients is None else _listed(output_gradients)
        if len(seeds) != len(targets):
            raise UsageError(f"There are {len(targets)} outputs but {len(seeds)} output_gradients. Give one for each.")
        if any(isinstance(operand, SelectedRows) for operand in (*targets, *sources)):
            raise UsageError("Gradients are taken of dense tensors and for dense tensors, not SelectedRows.")
        return self._deliver(sources, self._differentiate(targets, seeds, sources))

    def backward(self, loss: Operand, parameters: Sequence[Parameter] | None = None) -> list[tuple[Parameter, Result]]:
        """Each trainable parameter that the loss depends on, among those given if any are, with its gradient."""
        pairs = self._parameter_gradients(loss, parameters)
        sources = [parameter for parameter, _ in pairs]
        return list(zip(sources, self._deliver(sources, [gradient for _, gradient in pairs]), strict=True))

    def _parameter_gradients(
        self, loss: Any, parameters: Sequence[Parameter] | None = None
    ) -> list[tuple[Parameter, Result]]:
        shape = getattr(loss, "shape", None)
        if shape is not None and set(shape) - {1}:
            raise UsageError(f"A loss is one number, but this one has the shape {shape}. Use ops.mean() on it.")
        if parameters is None:
            used = (it._parameter for node in self._nodes for it in node.inputs if isinstance(it, Symbol))
            parameters = [parameter for parameter in used if parameter]
        sources = [parameter for parameter in dict.fromkeys(checked_parameters(parameters)) if parameter.trainable]
        gradients = self._differentiate([loss], [None], sources)
        return [pair for pair in zip(sources, gradients, strict=True) if pair[1] is not None]

    def _differentiate(self, targets: Sequence[Any], seeds: Sequence[Any], sources: Sequence[Any]) -> list[Any]:
        known = {key_of(operand) for node in self._nodes for operand in node.outputs} | set(map(key_of, sources))
        if not known.issuperset(map(key_of, targets)):
            raise UsageError(
                f"This {type(self).__name__} did not compute that output. Compute it inside the `with` block, "
                "and on a tape since the last update of the parameters."
            )
        return differentiate(list(self._nodes), targets, seeds, sources, self._emit)

    @abstractmethod
    def _apply(self, op: Op, inputs: Sequence[Any], attrs: Attrs) -> list[Result]:
        """Add one of the user's ops."""

    @abstractmethod
    def _emit(self, op: Operation, inputs: Sequence[Any], attrs: Attrs) -> Sequence[Any]:
        """Add one of the backward pass's ops."""

    @abstractmethod
    def _note_derived(self, source: Any, result: Any, redo: Redo | None) -> None:
        """Take note that one of a tensor's own methods has made `result` of it."""

    @abstractmethod
    def _deliver(self, sources: Sequence[Any], gradients: Sequence[Any]) -> list[Result]:
        """The gradients as the user gets them."""


def gradients_to_apply(
    graph: Graph, loss: Any, parameters: Sequence[Parameter] | None
) -> list[tuple[Parameter, Result]]:
    """Work like `backward`, but spare an optimizer the copies that a tape gives a user."""
    return graph._parameter_gradients(loss, parameters)


def checked_parameters(parameters: Sequence[Any]) -> Sequence[Parameter]:
    parameters = _listed(parameters)
    for parameter in parameters:
        if not isinstance(parameter, Parameter):
            raise UsageError(f"Only parameters can be trained, not {parameter!r:.80}. Make one with rt.parameter().")
    return parameters


def is_update(node: Node) -> bool:
    """Whether it does nothing but change a parameter, as an optimizer does."""
    updated = node.op.updated_inputs(node.attrs)
    return len(updated) == len(node.outputs) and changes_parameter(node)


def changes_parameter(node: Node) -> bool:
    changed = (node.inputs[position] for position in node.op.updated_inputs(node.attrs).values())
    return any(isinstance(operand, Symbol) and operand._parameter for operand in changed)


def _listed(operands: Any) -> list[Any]:
    return list(operands) if isinstance(operands, list | tuple) else [operands]
