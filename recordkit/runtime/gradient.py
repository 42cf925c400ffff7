"""The gradient of one or more input slots, as an op of its own that a Tape runs and a Program appends."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from recordkit.errors import UsageError
from recordkit.runtime.node import Attrs, Node
from recordkit.runtime.signature import Signature, argument_names
from recordkit.runtime.spec import Spec, spec_of
from recordkit.runtime.values import Value
from recordkit.tensor.lod import LoDTensor, assemble
from recordkit.tensor.selected_rows import SelectedRows


class Gradient:
    """Its inputs are the slots' own values, and then only what its function asks for, so the rest can be freed."""

    def __init__(
        self,
        type: str,
        signature: Signature,
        slots: Sequence[str],
        function: Callable[..., Any],
        infer: Callable[..., Any] | None,
        takes_sparse: bool,
    ) -> None:
        self.type = f"{type}_grad"
        self.defaults: Attrs = signature.defaults
        self._signature, self._slots, self._positions = signature, slots, list(map(signature.input_at, slots))
        self._function, self._infer, self._takes_sparse = function, infer, takes_sparse
        self._own = [signature.arguments[position] for position in self._positions]
        gradients = [f"d{name}" for name in signature.output_arguments]
        tensors = [*signature.arguments, *signature.output_arguments, *gradients]
        self._asked = argument_names(function, [*tensors, *self.defaults])
        self._others = [name for name in tensors if name in self._asked and name not in self._own]
        self._sources = [tensors.index(name) for name in self._others]
        self._infer_asked = argument_names(infer, [*self._own, *self._others, *self.defaults]) if infer else []
        self.followed_outputs = [number for number, name in enumerate(gradients) if name in self._asked]

    def operands(self, node: Node) -> Sequence[Any]:
        """The inputs of `node` that this gives the gradients of."""
        return node.inputs if self._signature.takes_list else [node.inputs[position] for position in self._positions]

    def inputs(self, node: Node, output_gradients: Sequence[Any]) -> list[Any]:
        tensors = [*node.inputs[: len(self._signature.inputs)], *node.outputs, *output_gradients]
        return [*self.operands(node), *[tensors[source] for source in self._sources]]

    def slot_names(self, count: int) -> Sequence[str]:
        return [*self._slots] * (count - len(self._others) if self._signature.takes_list else 1) + self._others

    def updated_inputs(self, attrs: Attrs) -> Mapping[int, int]:
        return {}

    def unknown_specs(self, count: int) -> Sequence[None]:
        return [None] * (count - len(self._others))

    def infer_specs(self, specs: Sequence[Spec | None], attrs: Attrs) -> Sequence[Spec | None]:
        if self._infer is None:
            return specs[: len(specs) - len(self._others)]
        known = self._by_name(specs, attrs)
        inferred = self._infer(**{name: known[name] for name in self._infer_asked})
        return [inferred] if isinstance(inferred, Spec) else inferred

    def run(self, values: Sequence[Any], attrs: Attrs) -> Sequence[Any]:
        """A value for each of the slots' inputs, or None for one that is absent."""
        known = self._by_name(values, attrs)
        if not self._takes_sparse:
            for name in self._others:
                if isinstance(known[name], SelectedRows):
                    known[name] = LoDTensor(known[name].to_dense())
        result = self._function(**{name: known[name] for name in self._asked})
        if len(self._slots) == 1 and not self._signature.takes_list:
            return [gradient_like(values[0], result)]
        own = values[: len(values) - len(self._others)]
        if len(self._slots) > 1 and not (isinstance(result, tuple | list) and len(result) == len(own)):
            raise UsageError(f"The gradient must give a tuple of {len(own)}: one for each input, present or not.")
        return [
            value if value is None else gradient_like(value, gradient)
            for value, gradient in zip(own, result, strict=True)
        ]

    def _by_name(self, inputs: Sequence[Any], attrs: Attrs) -> dict[str, Any]:
        count = len(inputs) - len(self._others)
        known = dict(attrs)
        known.update(zip(self._others, inputs[count:], strict=True))
        known.update(zip(self._own, [inputs[:count]] if self._signature.takes_list else inputs[:count], strict=True))
        return known


def gradient_like(value: Value, gradient: Any) -> Value:
    """A bare array takes the dtype, LoD and layout of the value that it is the gradient of."""
    if isinstance(gradient, Value):
        return gradient
    like = spec_of(value) if isinstance(value, SelectedRows) else value
    data = np.asarray(gradient, like.dtype)
    if data.shape != like.shape:
        raise UsageError(f"The gradient has the shape {data.shape}, but its input has {like.shape}.")
    return assemble(data, value.lod if isinstance(value, LoDTensor) else [], layout=like.layout)
