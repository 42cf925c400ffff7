"""What a run has to do for some fetches and feeds, worked out once."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from recordkit.errors import UsageError, suggest
from recordkit.runtime.graph import changes_parameter
from recordkit.runtime.node import Node
from recordkit.runtime.program import Program, Read
from recordkit.runtime.symbols import Parameter, Symbol
from recordkit.runtime.values import as_value


class Step(NamedTuple):
    node: Node
    inputs: list[int]
    outputs: list[int]
    copied: list[int]
    """The inputs that the op would change, and so gets copies of."""
    freed: list[int]


class Schedule:
    """A run keeps its values in a list of registers, where an input's number is its feed index.

    So that a failure changes nothing, parameters are written last. An update that no other op waits for is put off
    until then and done in place. Any other works on a copy, which is committed at the end.
    """

    def __init__(self, program: Program, fetch: Sequence[Any], fed: Collection[str]) -> None:
        self._numbers: dict[Symbol | None, int] = {it.symbol: column for column, it in enumerate(program._inputs)}
        fetched = [fetched_symbol(program, wanted) for wanted in fetch]
        nodes, needed = _needed(program._nodes, fetched)
        self._schedule_inputs(program, fed, needed, reads_all=not (fetched or nodes))
        self._schedule_steps(nodes)
        self._schedule_fetches(fetched)
        self._free_intermediates()
        self.parameters = [(self._number(it), it) for it in needed if isinstance(it, Parameter)]
        constants = {self._number(it): as_value(value) for it, value in program._constants.items() if it in needed}
        self.registers: list[Any] = [constants.get(number) for number in range(len(self._numbers))]
        self.computes = bool(nodes or self.early_copies or self.late_copies)

    def _schedule_inputs(
        self, program: Program, fed: Collection[str], needed: Collection[Symbol], reads_all: bool
    ) -> None:
        """A read runs if a field is needed and not fed. With nothing else to do, filling the feed list is the point."""
        self.fed = {name: _feed_index(program, name) for name in fed}
        wanted = {column for column, it in enumerate(program._inputs) if it.symbol in needed}
        unfed = (set(range(len(program._inputs))) if reads_all else wanted) - set(self.fed.values())
        self.reads = [read for read in program._reads if not unfed.isdisjoint(_columns(read))]
        self.read_columns = [
            column for read in self.reads for column in _columns(read) if column in wanted and column in unfed
        ]
        self.feed_columns = sorted(wanted - set(self.read_columns))
        self.input_columns = {program._inputs[column].symbol.name: column for column in wanted}
        self.input_count = len(program._inputs)

    def _schedule_steps(self, nodes: Sequence[Node]) -> None:
        awaited = {symbol for node in nodes for symbol in node.inputs}
        self.steps: list[Step] = []
        self.updates: list[Step] = []
        newest: dict[int, int] = {}
        for node in nodes:
            is_last = changes_parameter(node) and awaited.isdisjoint(node.outputs)
            (self.updates if is_last else self.steps).append(self._step(node, in_place=is_last))
            if changes_parameter(node):
                newest.update((self._number(it._parameter), self._number(it)) for it in node.outputs if it._parameter)
        self.commits = list(newest.items())

    def _schedule_fetches(self, fetched: Sequence[Symbol]) -> None:
        """A result is copied, since it may read through to a parameter or a constant. An input is the run's own."""
        self.fetch = [self._number(symbol) for symbol in fetched]
        updated = {number for step in self.updates for number in step.outputs}
        self.early_copies: list[int] = []
        self.late_copies: list[int] = []
        for place, (symbol, number) in enumerate(zip(fetched, self.fetch, strict=True)):
            if number in updated or isinstance(symbol, Parameter):
                self.late_copies.append(place)
            elif number >= self.input_count:
                self.early_copies.append(place)

    def _number(self, symbol: Symbol | None) -> int:
        return self._numbers.setdefault(symbol, len(self._numbers))

    def _step(self, node: Node, in_place: bool) -> Step:
        changed = node.op.updated_inputs(node.attrs).values()
        copied = [position for position in changed if not (in_place and node.inputs[position]._parameter)]
        return Step(node, list(map(self._number, node.inputs)), list(map(self._number, node.outputs)), copied, [])

    def _free_intermediates(self) -> None:
        kept = {*range(self.input_count), *self.fetch, *(number for pair in self.commits for number in pair)}
        kept.update(number for step in self.updates for number in step.inputs)
        for step in reversed(self.steps):
            step.freed.extend({*step.inputs, *step.outputs} - kept)
            kept.update(step.freed)


def _needed(nodes: Sequence[Node], fetched: Sequence[Symbol]) -> tuple[list[Node], dict[Symbol, None]]:
    """The ops that the fetches, the updates and the ops with no outputs depend on, and all the symbols they use."""
    kept, needed = [], dict.fromkeys(fetched)
    for node in reversed(nodes):
        if not node.outputs or changes_parameter(node) or any(symbol in needed for symbol in node.outputs):
            kept.append(node)
            needed.update((symbol, None) for symbol in node.inputs if symbol)
    return kept[::-1], needed


def _columns(read: Read) -> range:
    return range(read.columns.start, read.columns.stop)


def _feed_index(program: Program, name: Any) -> int:
    names = [it.symbol.name for it in program._inputs]
    name = name.name if isinstance(name, Symbol) else name
    if name not in names:
        raise UsageError(f"The program has no input {name!r} to feed. {suggest(name, names)}")
    return names.index(name)


def fetched_symbol(program: Program, wanted: Any) -> Symbol:
    if not isinstance(wanted, Symbol | str):
        raise UsageError(f"fetch takes a program's variables or their names, not {wanted!r:.80}.")
    symbol = program.var(wanted) if isinstance(wanted, str) else wanted
    if symbol._parameter and not any(symbol in node.outputs for node in program._nodes):
        return program._symbols.get(symbol._parameter.name, symbol._parameter)
    return program._symbol_for(symbol)
