"""The Program: ops that are kept, for an Executor to run."""

from __future__ import annotations

import collections
import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

from recordkit.errors import UsageError, suggest
from recordkit.runtime.graph import Graph, is_update
from recordkit.runtime.node import MISUSE, Attrs, Node, Operation, attrs_text, explained
from recordkit.runtime.op import Op
from recordkit.runtime.reader import Reader
from recordkit.runtime.spec import ANY_LAYOUT, Spec, spec_of
from recordkit.runtime.symbols import Parameter, Result, Symbol
from recordkit.runtime.values import as_value
from recordkit.tensor.arithmetic import Redo
from recordkit.tensor.types import FieldType

_FETCH_TEXT = "fetch(X=<each variable that a run asks for>, col=<its place in that list>)"


class Input(NamedTuple):
    symbol: Symbol
    type: FieldType


class Read(NamedTuple):
    reader: Reader
    repeat: bool
    columns: slice
    """Its fields' feed indices."""


class Program(Graph):
    """Keeps the ops that are called inside its `with` block. Shapes are checked as each is added.

    >>> from recordkit import ops, runtime as rt
    >>> with Program() as program:
    ...     total = ops.sequence_pool(rt.data("frames", "float32[*,80]"), "sum")
    >>> print(program)
    frames: float32[?,80] lod=1 = feed(col=0)
    sequence_pool_0: float32[?,80] = sequence_pool(X=frames, pooltype='SUM')
    fetch(X=<each variable that a run asks for>, col=<its place in that list>)
    """

    def __init__(self) -> None:
        super().__init__()
        self._symbols: dict[str, Symbol] = {}
        self._inputs: list[Input] = []  # by feed index
        self._reads: list[Read] = []
        self._constants: dict[Symbol, Any] = {}  # the arrays and tensors that ops were given, not copies
        self._updated: dict[Parameter, Symbol] = {}  # what an op that is added now sees of a parameter
        self._counts: collections.Counter[str] = collections.Counter()
        self._schedules: dict[Any, Any] = {}  # the Executor's, by what is fetched and fed

    def var(self, name: str) -> Symbol:
        """The symbol of that name."""
        if name not in self._symbols:
            raise UsageError(f"The program has no variable {name!r}. {suggest(name, self._symbols)}")
        return self._symbols[name]

    def all_parameters(self) -> list[Parameter]:
        """The trainable parameters."""
        return [symbol for symbol in self._symbols.values() if isinstance(symbol, Parameter) and symbol.trainable]

    def clone(self, for_test: bool = False) -> Program:
        """A program with the same symbols, to which ops can be added separately.

        With `for_test` it changes no parameter: the optimizers are left out, and `is_test` is set on every op.
        """
        clone = Program()
        for name in ("_nodes", "_symbols", "_inputs", "_reads", "_constants", "_updated", "_counts"):
            setattr(clone, name, copy.copy(getattr(self, name)))
        if for_test:
            clone._nodes = [_for_test(node) for node in self._nodes if not is_update(node)]
            clone._updated = {}
        return clone

    def __str__(self) -> str:
        lines = []
        for column, (symbol, type) in enumerate(self._inputs):
            for read in self._reads:
                if read.columns.start == column:
                    arguments = f"{read.reader}{', repeat=True' if read.repeat else ''}"
                    lines.append(f"feed[{column}:{read.columns.stop}] = read({arguments})")
            lines.append(f"{symbol.name}: {symbol.spec if type.is_number else type} = feed(col={column})")
        for symbol in self._symbols.values():
            if isinstance(symbol, Parameter) or symbol in self._constants:
                kind = "constant" if not isinstance(symbol, Parameter) else "parameter" if symbol.trainable else "state"
                lines.append(f"{symbol.name}: {symbol.spec} = {kind}")
        return "\n".join([*lines, *map(_node_text, self._nodes), _FETCH_TEXT])

    def __repr__(self) -> str:
        return f"Program({len(self._inputs)} inputs, {len(self._nodes)} ops)"

    def _add_input(
        self, name: str, type: FieldType, layout: str | None = ANY_LAYOUT, may_be_sparse: bool = False
    ) -> Symbol:
        is_sparse = None if may_be_sparse and not type.depth else False
        symbol = self._name(Symbol(name, Spec((-1, *type.shape), type.dtype, type.depth, layout, is_sparse), self))
        self._inputs.append(Input(symbol, type))
        return symbol

    def _apply(self, op: Op, inputs: Sequence[Any], attrs: Attrs) -> list[Result]:
        return list(
            self._emit(op, [self._updated.get(it, it) if isinstance(it, Parameter) else it for it in inputs], attrs)
        )

    def _emit(self, op: Operation, inputs: Sequence[Any], attrs: Attrs) -> Sequence[Any]:
        try:
            inputs = [None if operand is None else self._symbol_for(operand) for operand in inputs]
            self._refuse_text(inputs)
            is_known = all(symbol is None or symbol.spec for symbol in inputs)
            specs = (
                op.infer_specs([it and it.spec for it in inputs], attrs) if is_known else op.unknown_specs(len(inputs))
            )
        except MISUSE as error:
            raise explained(error, op, inputs, attrs) from error
        name = self._fresh_name(op.type)
        slots = op.signature.outputs if isinstance(op, Op) and len(op.signature.outputs) > 1 else range(len(specs))
        names = [name] if len(specs) == 1 else [f"{name}.{slot}" for slot in slots]
        outputs = [self._name(Symbol(name, spec, self)) for name, spec in zip(names, specs, strict=True)]
        for output, position in op.updated_inputs(attrs).items():
            if parameter := inputs[position]._parameter:
                outputs[output]._parameter, self._updated[parameter] = parameter, outputs[output]
        self._nodes.append(Node(op, inputs, attrs, outputs))
        self._schedules.clear()
        return outputs

    def _note_derived(self, source: Any, result: Any, redo: Redo | None) -> None:
        """To a program, a tensor is a constant, and so is whatever comes of it."""

    def _differentiate(self, targets: Sequence[Any], seeds: Sequence[Any], sources: Sequence[Any]) -> list[Any]:
        return super()._differentiate(targets, seeds, [self._symbol_for(source) for source in sources])

    def _deliver(self, sources: Sequence[Any], gradients: Sequence[Any]) -> list[Result]:
        for source, gradient in zip(sources, gradients, strict=True):
            if gradient is not None and (name := f"{self._symbol_for(source).name}@GRAD") not in self._symbols:
                gradient.name, self._symbols[name] = name, gradient  # its first name still finds it
        return list(gradients)

    def _symbol_for(self, operand: Any) -> Symbol:
        if not isinstance(operand, Symbol):
            return self._constant(operand)
        if isinstance(operand, Parameter):
            return self._parameter_named_like(operand)
        if self._symbols.get(operand.name) is not operand:
            raise UsageError(f"{operand.name!r} belongs to another Program. Compute it in this one too.")
        return operand

    def _constant(self, operand: Any) -> Symbol:
        symbol = next((symbol for symbol, known in self._constants.items() if known is operand), None)
        if symbol is None:
            spec = spec_of(as_value(operand))
            symbol = self._name(Symbol(self._fresh_name("constant"), spec, self))
            self._constants[symbol] = operand
        return symbol

    def _parameter_named_like(self, parameter: Parameter) -> Parameter:
        """As in a scope, parameters with one name are one parameter."""
        known = self._symbols.get(parameter.name) or self._name(parameter)
        if not isinstance(known, Parameter) or known.spec != parameter.spec:
            raise UsageError(f"{parameter!r} has the same name as {known!r}. Rename one of them.")
        return known

    def _refuse_text(self, inputs: Sequence[Symbol | None]) -> None:
        for symbol, type in self._inputs:
            if not type.is_number and symbol in inputs:
                raise UsageError(
                    f"The field {symbol.name!r} holds {type}, and ops compute only on numbers. "
                    "Tokenize or decode it first; as it is, it can only be fetched."
                )

    def _name(self, symbol: Symbol) -> Symbol:
        if symbol.name in self._symbols:
            raise UsageError(f"The program already has a variable named {symbol.name!r}. Choose another name.")
        self._symbols[symbol.name] = symbol
        self._schedules.clear()
        return symbol

    def _fresh_name(self, stem: str) -> str:
        while True:
            name = f"{stem}_{self._counts[stem]}"
            self._counts[stem] += 1
            if name not in self._symbols:
                return name


def _for_test(node: Node) -> Node:
    inputs = [symbol and (symbol._parameter or symbol) for symbol in node.inputs]
    return node._replace(
        inputs=inputs, attrs={**node.attrs, "is_test": True} if "is_test" in node.attrs else node.attrs
    )


def _node_text(node: Node) -> str:
    slots = zip(node.op.slot_names(len(node.inputs)), node.inputs, strict=True)
    arguments = [f"{slot}={symbol.name}" for slot, symbol in slots if symbol]
    arguments += attrs_text(node.op, node.attrs)
    outputs = ", ".join(f"{symbol.name}: {symbol.spec or '?'}" for symbol in node.outputs)
    return f"{outputs}{' = ' if outputs else ''}{node.op.type}({', '.join(arguments)})"


def add_read(program: Program, reader: Reader, repeat: bool) -> dict[str, Symbol]:
    """Give the program an input for each of the reader's fields, which every run fills from the next batch."""
    first = len(program._inputs)
    fields = {
        name: program._add_input(program._fresh_name(name) if name in program._symbols else name, type)
        for name, type in reader.schema.items()
    }
    program._reads.append(Read(reader, repeat, slice(first, len(program._inputs))))
    return fields
