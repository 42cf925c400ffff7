"""The functions that declare things to whichever Program or Tape is current."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from recordkit.arguments import one_of
from recordkit.errors import UsageError
from recordkit.runtime.graph import Graph
from recordkit.runtime.node import run_now
from recordkit.runtime.op import current_graph
from recordkit.runtime.program import Program
from recordkit.runtime.scope import global_scope
from recordkit.runtime.spec import ANY_LAYOUT
from recordkit.runtime.symbols import Operand, Parameter, Result, Symbol
from recordkit.runtime.values import Value, as_value, settled
from recordkit.tensor.dense import LAYOUTS
from recordkit.tensor.types import FieldType


def data(name: str, type: Any, layout: str | None = None) -> Symbol:
    """Declare the current Program's next input. `type` is that of one record, such as "int32[*]" or "float32[784]".

    A stated `layout` is given to a fed tensor that has none, and lets shapes be checked before the first run.
    """
    program = current_graph.get()
    if not isinstance(program, Program):
        raise UsageError("rt.data() belongs inside `with Program():`. Eager ops take tensors directly.")
    layout = ANY_LAYOUT if layout is None else one_of("layout", layout, LAYOUTS)
    return program._add_input(name, FieldType(type), layout, may_be_sparse=True)


def parameter(name: str, initial: Operand, trainable: bool = True) -> Parameter:
    """A tensor that lives in a scope under `name`, and that optimizers update in place.

    A scope that lacks it gets a copy of `initial` on first use, so `initial` itself never changes. That may also be
    the result of ops that need no input, such as `ops.uniform_random(...)`.
    """
    if isinstance(initial, Symbol):
        initial = initial.data if isinstance(initial, Parameter) else _value_of(initial)
    made, program = Parameter(name, initial, trainable), current_graph.get()
    return program._parameter_named_like(made) if isinstance(program, Program) else made


def append_backward(loss: Operand, parameters: Sequence[Parameter] | None = None) -> list[tuple[Parameter, Result]]:
    """Add the gradient ops of `loss` to its Program, and return each parameter with its gradient, "NAME@GRAD"."""
    return graph_of(loss).backward(loss, parameters)


def graph_of(operand: Any) -> Graph:
    """The current Program or Tape, or else the Program that the operand belongs to."""
    graph = current_graph.get() or getattr(operand, "program", None)
    if graph is None:
        raise UsageError("Nothing has recorded how the loss was computed. Do both inside one `with rt.Tape():` block.")
    return graph


def _value_of(symbol: Symbol) -> Value:
    """Run eagerly the ops that a symbol comes from."""
    program = symbol.program or Program()
    if symbol in program._constants:
        return as_value(program._constants[symbol])
    node = next((node for node in program._nodes if symbol in node.outputs), None)
    if node is None:
        raise UsageError(f"A parameter's initial value cannot depend on {symbol.name!r}, which only a run provides.")
    inputs = [it if it is None or isinstance(it, Parameter) else _value_of(it) for it in node.inputs]
    return settled(run_now(node.op, inputs, node.attrs, global_scope())[node.outputs.index(symbol)])
