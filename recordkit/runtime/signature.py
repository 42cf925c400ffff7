"""An op's slots and attributes, as its kernel's signature declares them."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from recordkit.errors import UsageError, suggest
from recordkit.runtime.node import Attrs

_REQUIRED = inspect.Parameter.empty


class Signature:
    """Positional arguments are input slots, `learning_rate` being "LearningRate"; keyword-only ones are attributes."""

    def __init__(self, type: str, kernel: inspect.Signature, outputs: Sequence[str]) -> None:
        positional = [argument for argument in kernel.parameters.values() if argument.kind != argument.KEYWORD_ONLY]
        self.type, self.outputs = type, tuple(outputs)
        self.arguments = [argument.name for argument in positional]
        self.inputs = ["".join(word.capitalize() for word in name.split("_")) for name in self.arguments]
        self.output_arguments = [re.sub(r"(?<=.)(?=[A-Z])", "_", slot).lower() for slot in outputs]
        self.defaults = {name: it.default for name, it in kernel.parameters.items() if name not in self.arguments}
        self.takes_list = any(argument.kind == argument.VAR_POSITIONAL for argument in positional)
        if any(it.kind == it.VAR_KEYWORD for it in positional) or (self.takes_list and len(positional) > 1):
            raise UsageError(f"The kernel of {type} must name each input and attribute, or take *x as its only input.")
        self._required_inputs = [number for number, it in enumerate(positional) if it.default is not None]
        self._required_attrs = [name for name, default in self.defaults.items() if default is _REQUIRED]

    def input_at(self, slot: str) -> int:
        return self._position(slot, self.inputs, "input")

    def output_at(self, slot: str) -> int:
        return self._position(slot, self.outputs, "output")

    def by_argument(self, inputs: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.arguments, [inputs] if self.takes_list else inputs, strict=True))

    def flat_inputs(self, slots: Mapping[str, Any]) -> list[Any]:
        """Inputs in the kernel's order, from a list for each slot. A lone value counts as a list of one."""
        flat: list[Any] = [None] * len(self.inputs)
        for slot, given in slots.items():
            position, values = self.input_at(slot), list(given) if isinstance(given, list | tuple) else [given]
            if self.takes_list:
                return values
            if len(values) > 1:
                raise UsageError(f"The input {slot} of {self.type} takes one value, not {len(values)}.")
            flat[position] = values[0] if values else None
        return flat

    def complete_inputs(self, inputs: Sequence[Any]) -> Sequence[Any]:
        if len(inputs) > len(self.inputs) and not self.takes_list:
            raise UsageError(f"{self.type} takes the inputs {self.inputs}, but got {len(inputs)}. Name its attributes.")
        inputs = (*inputs, *[None] * (len(self.inputs) - len(inputs)))
        for position in range(len(inputs)) if self.takes_list else self._required_inputs:
            if inputs[position] is None:
                raise UsageError(f"{self.type} needs the input {self.inputs[0 if self.takes_list else position]}.")
        return inputs

    def complete_attrs(self, attrs: Attrs) -> Attrs:
        """Every attribute, in the kernel's order, and with tuples for lists."""
        complete = dict(self.defaults)
        for name, value in attrs.items():
            if name not in complete:
                raise UsageError(f"{self.type} has no attribute {name!r}. {suggest(name, complete)}")
            complete[name] = _frozen(value)
        for name in self._required_attrs:
            if complete[name] is _REQUIRED:
                raise UsageError(f"{self.type} needs the attribute {name!r}.")
        return complete

    def _position(self, slot: str, slots: Sequence[str], kind: str) -> int:
        if slot not in slots:
            raise UsageError(f"{self.type} has no {kind} {slot!r}. {suggest(slot, slots)}")
        return slots.index(slot)


def argument_names(function: Callable[..., Any], choices: Sequence[str]) -> list[str]:
    """The names that `function` asks for, which must be among `choices`."""
    names = list(inspect.signature(function).parameters)
    for name in names:
        if name not in choices:
            raise UsageError(f"{function.__name__}() asks for {name!r}, which its op lacks. {suggest(name, choices)}")
    return names


def _frozen(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple | range | set) else value
