"""One use of an op, and how it is run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from recordkit.errors import OutOfRangeError, RecordKitError, UsageError
from recordkit.runtime.scope import Scope
from recordkit.runtime.spec import Spec, spec_of
from recordkit.runtime.symbols import Parameter, Symbol
from recordkit.runtime.values import Value, as_value, copy_of
from recordkit.tensor.arithmetic import recorder

Attrs = Mapping[str, Any]


class Operation(Protocol):
    """A registered op, or the gradient of one. Its inputs and outputs are flat, with None for an absent input."""

    type: str
    defaults: Attrs

    def slot_names(self, count: int) -> Sequence[str]:
        """What to call each of that many inputs."""

    def infer_specs(self, specs: Sequence[Spec | None], attrs: Attrs) -> Sequence[Spec | None]:
        """Check the inputs, and describe the outputs. None is an absent input, or an output that is not known."""

    def unknown_specs(self, count: int) -> Sequence[None]:
        """The outputs, for that many inputs of which not all are known."""

    def updated_inputs(self, attrs: Attrs) -> Mapping[int, int]:
        """For each output that is an input which `run` has changed in place, that input."""

    def run(self, values: Sequence[Any], attrs: Attrs) -> Sequence[Value]: ...


class Node(NamedTuple):
    """The inputs and outputs are Symbols in a Program, and the user's own objects on a Tape."""

    op: Operation
    inputs: Sequence[Any]
    attrs: Attrs
    outputs: Sequence[Any]


MISUSE = (ValueError, TypeError, IndexError, OverflowError)
"""What an op raises, itself or through NumPy, when it is given the wrong inputs or attributes."""


def explained(
    error: Exception, op: Operation, operands: Sequence[Any], attrs: Attrs, values: Sequence[Any] = ()
) -> RecordKitError:
    """The error, after the op and the name and type of each input: `mul(X=image float32[?,3], Y=w float32[4,2]): `."""
    inputs = []
    for slot, operand, value in zip(op.slot_names(len(operands)), operands, values or operands, strict=True):
        if operand is not None:
            name = f"{operand.name!r} " if isinstance(operand, Symbol) else ""
            inputs.append(f"{slot}={name}{_type_text(value)}")
    if not isinstance(error, RecordKitError):  # Python's or NumPy's own words do not say which attribute is wrong
        inputs += attrs_text(op, attrs)
    kind = OutOfRangeError if isinstance(error, IndexError) else UsageError
    return kind(f"{op.type}({', '.join(inputs)}): {error}")


def attrs_text(op: Operation, attrs: Attrs) -> list[str]:
    """`name=value` for each attribute that is not at its default."""
    return [f"{name}={value!r}" for name, value in changed_attrs(op, attrs).items()]


def changed_attrs(op: Operation, attrs: Attrs) -> Attrs:
    """Those that are not at their defaults. A dtype is never compared with None, which NumPy takes for float64."""
    return {name: it for name, it in attrs.items() if isinstance(it, np.dtype) or it != op.defaults[name]}


def run_now(op: Operation, operands: Sequence[Any], attrs: Attrs, scope: Scope) -> Sequence[Value]:
    """Run an op eagerly. It may change parameters, and gets a copy of anything else that it would change."""
    values: list[Any] = []
    token = recorder.set(None)  # What a kernel does with its tensors is not part of the graph.
    try:
        values = [None if operand is None else _eager_value(operand, scope) for operand in operands]
        for position in op.updated_inputs(attrs).values():
            if not isinstance(operands[position], Parameter):
                values[position] = copy_of(values[position])
        return op.run(values, attrs)
    except MISUSE as error:
        raise explained(error, op, operands, attrs, values) from error
    finally:
        recorder.reset(token)


def _eager_value(operand: Any, scope: Scope) -> Value:
    if isinstance(operand, Parameter):
        return operand._eager_value(scope)
    if isinstance(operand, Symbol):
        raise UsageError(
            f"{operand.name!r} belongs to a Program, and has no value here. Use it inside `with program:`."
        )
    return as_value(operand)


def _type_text(value: Any) -> str:
    if isinstance(value, Symbol):
        return str(value.spec or "?")
    try:
        return str(spec_of(as_value(value)))
    except UsageError:
        return type(value).__name__
