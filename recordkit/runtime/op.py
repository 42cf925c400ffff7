"""An op: a kernel with its shape inference and its gradients."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from recordkit.errors import UsageError
from recordkit.runtime.gradient import Gradient
from recordkit.runtime.node import Attrs, run_now
from recordkit.runtime.scope import global_scope
from recordkit.runtime.signature import Signature, argument_names
from recordkit.runtime.spec import Spec, shapes_agree, spec_of
from recordkit.runtime.symbols import Result
from recordkit.runtime.values import Value, require_numbers, settled
from recordkit.tensor.lod import LoDTensor, assemble

if TYPE_CHECKING:
    from recordkit.runtime.graph import Graph

Function = TypeVar("Function", bound=Callable[..., Any])

current_graph: ContextVar[Graph | None] = ContextVar("graph", default=None)
"""The innermost Program or Tape whose `with` block is running."""

_REMEMBERED = 1024  # inferences per op; ragged batches differ in their number of rows


class Op:
    """What `register_op` returns. Calling it runs the op, records it on a Tape, or appends it to a Program."""

    def __init__(
        self,
        type: str,
        kernel: Callable[..., Any],
        outputs: Sequence[str],
        sparse: Sequence[str],
        updates: Mapping[str, str],
    ) -> None:
        self.type, self.__doc__ = type, kernel.__doc__
        self.signature = Signature(type, inspect.signature(kernel), outputs)
        self.defaults: Attrs = self.signature.defaults
        self.sparse = frozenset(sparse)
        self.gradients: dict[str, Gradient] = {}
        self._kernel = kernel
        self._updates = {self.signature.output_at(new): self.signature.input_at(old) for new, old in updates.items()}
        self._infer: Callable[..., Any] | None = None
        self._infer_arguments: list[str] = []
        self._inferred: dict[Any, Sequence[Spec | None]] = {}

    def infer(self, function: Function) -> Function:
        """Decorate the shape inference.

        It names the inputs and attributes that it needs, and gets a `Spec` for each input. It returns a Spec for
        each output, or raises ValueError. It is called as the op is added, and again whenever a shape changes.
        """
        self._infer, self._inferred = function, {}
        self._infer_arguments = argument_names(function, [*self.signature.arguments, *self.defaults])
        return function

    def grad(self, slot: str, *more: str, infer: Callable[..., Any] | None = None) -> Callable[[Function], Function]:
        """Decorate the gradient of an input slot, or of several slots, for which it then returns a tuple in one pass.

        It names what it needs among the inputs, the attributes, the outputs (`out` for "Out") and the outputs'
        gradients (`dout`). `infer` describes the gradient, if that is not like the input.
        """

        def register(function: Function) -> Function:
            slots = [slot, *more]
            replaced = [self.gradients.get(name) for name in slots]
            if kept := [name for name, it in self.gradients.items() if it in replaced and name not in slots]:
                raise UsageError(f"One function gives the gradients of {slot} and {kept[0]}. Replace them together.")
            gradient = Gradient(self.type, self.signature, slots, function, infer, self.sparse.issuperset(slots))
            self.gradients.update(dict.fromkeys(slots, gradient))
            return function

        return register

    def __call__(self, *inputs: Any, **attrs: Any) -> Any:
        """Takes the kernel's arguments, and gives the one output, or a list if there are several."""
        outputs = self.apply(inputs, attrs, current_graph.get())
        return outputs[0] if len(outputs) == 1 else outputs

    def apply(self, inputs: Sequence[Any], attrs: Attrs, graph: Graph | None) -> list[Result]:
        inputs, attrs = self.signature.complete_inputs(inputs), self.signature.complete_attrs(attrs)
        if graph is None:
            return [settled(value) for value in run_now(self, inputs, attrs, global_scope())]
        return graph._apply(self, inputs, attrs)

    def slot_names(self, count: int) -> Sequence[str]:
        slots = self.signature.inputs
        return [f"{slots[0]}[{number}]" for number in range(count)] if self.signature.takes_list else slots

    def updated_inputs(self, attrs: Attrs) -> Mapping[int, int]:
        return {} if attrs.get("is_test") else self._updates

    def unknown_specs(self, count: int) -> Sequence[None]:
        return [None] * len(self.signature.outputs)

    def infer_specs(self, specs: Sequence[Spec | None], attrs: Attrs) -> Sequence[Spec | None]:
        for slot, spec in zip(self.slot_names(len(specs)), specs, strict=True):
            if spec is not None and spec.is_sparse and slot.partition("[")[0] not in self.sparse:
                raise UsageError(f"{slot} cannot be SelectedRows. Its .to_dense() is the whole table.")
        if self._infer is None:
            return self.unknown_specs(len(specs))
        known = {**attrs, **self.signature.by_argument(specs)}
        inferred = self._infer(**{name: known[name] for name in self._infer_arguments})
        return [inferred] if inferred is None or isinstance(inferred, Spec) else inferred

    def check(self, values: Sequence[Any], attrs: Attrs) -> Sequence[Spec | None]:
        """Refuse inputs that the kernel must not see, and describe its outputs."""
        key: list[Any] = []
        for position, value in enumerate(values):
            if isinstance(value, LoDTensor):
                if value._nulls is not None or value._element is not None:
                    require_numbers(value, self.slot_names(len(values))[position])
                key.append((value.shape, value.dtype, len(value.lod), value._layout))  # quicker than a Spec
            else:
                key.append(value and spec_of(value))
        signature = (*key, *attrs.values())
        specs = self._inferred.get(signature)
        if specs is None:
            if len(self._inferred) >= _REMEMBERED:
                self._inferred.clear()
            specs = self.infer_specs([None if value is None else spec_of(value) for value in values], attrs)
            self._inferred[signature] = specs
        return specs

    def run(self, values: Sequence[Any], attrs: Attrs) -> Sequence[Value]:
        specs = self.check(values, attrs)
        results = self._kernel(*values, **attrs)
        if not isinstance(results, tuple | list):
            results = () if results is None else (results,)
        if len(results) != len(specs):
            raise UsageError(f"The kernel gave {len(results)} outputs, not {len(specs)}.")
        return [_output(result, specs[position], values) for position, result in enumerate(results)]

    def __repr__(self) -> str:
        return f"Op({self.type!r})"


def _output(result: Any, spec: Spec | None, inputs: Sequence[Any]) -> Value:
    """A kernel's result as a value. A bare array takes the first input's LoD, and the layout, where inference says
    so, or, if there is none, where they fit."""
    if isinstance(result, Value):
        # A tape knows tensors by identity, so an input that is passed on must become another tensor.
        return copy.copy(result) if any(result is value for value in inputs) else result
    first = inputs[0] if inputs else None
    data = result if isinstance(result, np.ndarray) and result.ndim else np.atleast_1d(result)
    if spec is not None and data.shape != spec.shape and not shapes_agree(data.shape, spec.shape):
        raise UsageError(f"The kernel gave the shape {data.shape}, but shape inference promised {spec}.")
    if spec is not None and not spec.lod_level:
        return assemble(data, [], layout=spec.layout)
    if not isinstance(first, LoDTensor) or first.shape[0] != len(data):
        return assemble(data, [])
    fitting_layout = first.layout if first.shape == data.shape else None
    return assemble(data, first.lod, layout=spec.layout if spec else fitting_layout)
