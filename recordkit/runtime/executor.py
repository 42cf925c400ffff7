"""The Executor: runs a Program in a Scope."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from recordkit.errors import BadValueError, UsageError
from recordkit.runtime.node import MISUSE, explained
from recordkit.runtime.program import Input, Program
from recordkit.runtime.randomness import running_scope
from recordkit.runtime.reader import opened_in
from recordkit.runtime.schedule import Schedule, Step
from recordkit.runtime.scope import FEED, FETCH, Scope, global_scope, set_feed_variable, standing_feed
from recordkit.runtime.spec import ANY_LAYOUT, spec_of
from recordkit.runtime.symbols import Result, Symbol
from recordkit.runtime.values import Value, as_value, copy_of
from recordkit.tensor.arithmetic import note_cut, recorder
from recordkit.tensor.batch import Batch
from recordkit.tensor.lod import LoDTensor
from recordkit.tensor.selected_rows import SelectedRows


class Executor:
    """Runs programs in `scope`, which by default is the global scope."""

    def __init__(self, scope: Scope | None = None) -> None:
        if not isinstance(scope, Scope | None):
            raise UsageError(f"An Executor takes a Scope, not {scope!r:.80}. Everything runs on the CPU.")
        self.scope = scope or global_scope()

    def run(
        self, program: Program, feed: Mapping[Any, Any] | Batch | None = None, fetch: Sequence[Symbol | str] = ()
    ) -> list[Result]:
        """Run the ops that the fetches and the updates need, and return the fetched values.

        `feed` gives inputs by name, and may stand in for the fields of a `read`. An input that is neither fed nor
        read comes from the scope's feed list as it stands. A fetched parameter has had this run's update. Later runs
        change no fetched value, and a run that fails changes no parameter.

        Raises:
            EndOfData: Once, after a reader's last batch.
        """
        if isinstance(fetch, Symbol | str):
            fetch = [fetch]
        if feed is not None:
            feed = _feed_by_name(program, feed)
        schedule = _schedule_for(program, fetch or (), feed or ())
        scope, values = self.scope, schedule.registers.copy()

        given = self._feed(program, schedule, feed or {}) if feed or schedule.feed_columns else ()
        if schedule.reads:
            self._read(schedule, values)
        for column, fed, own in given:
            values[column] = own
            if fed is not None:
                set_feed_variable(scope, fed, FEED, column)
        scope._input_columns, scope._input_values = schedule.input_columns, values[: schedule.input_count]

        results = (
            self._compute(schedule, values) if schedule.computes else [values[number] for number in schedule.fetch]
        )
        scope.var(FETCH)._value = results
        return results.copy()

    def _feed(self, program: Program, schedule: Schedule, feed: Mapping[Any, Any]) -> list[Any]:
        """The feed ops: each input's index, what was fed, and the run's copy. No batch is read until all pass."""
        fed = {schedule.fed[name]: value for name, value in feed.items()}
        given = []
        for column in sorted({*schedule.feed_columns, *fed}):
            input = program._inputs[column]
            value = _checked(input, column, fed[column] if column in fed else standing_feed(self.scope, column))
            own = _own(input, value) if column in schedule.feed_columns else None
            given.append((column, value if column in fed else None, own))
        return given

    def _read(self, schedule: Schedule, values: list[Any]) -> None:
        scope = self.scope
        variable: Any = scope.var(FEED)
        listed = variable._value
        for reader, repeat, columns in schedule.reads:
            tensors = list(opened_in(scope, reader).next(repeat).values())
            if len(listed) < columns.stop:
                listed += [None] * (columns.stop - len(listed))
            listed[columns] = values[columns] = tensors
        if variable.is_exposed:
            for column in schedule.read_columns:
                values[column] = values[column].copy()

    def _compute(self, schedule: Schedule, values: list[Any]) -> list[Value]:
        for number, parameter in schedule.parameters:
            values[number] = parameter._named_value(self.scope)
        scope_token, recorder_token = running_scope.set(self.scope), recorder.set(None)
        try:
            for step in schedule.steps:
                _run(step, values)
            results = [values[number] for number in schedule.fetch]
            for place in schedule.early_copies:
                results[place] = copy_of(results[place])
            for step in schedule.updates:
                _run(step, values, only_check=True)
            for step in schedule.updates:
                _run(step, values)
        finally:
            recorder.reset(recorder_token)
            running_scope.reset(scope_token)
        for stored, updated in schedule.commits:
            if values[stored].data is not values[updated].data:
                np.copyto(values[stored].data, values[updated].data)
        for place in schedule.late_copies:
            results[place] = copy_of(values[schedule.fetch[place]])
        return results


def _run(step: Step, values: list[Any], only_check: bool = False) -> None:
    node: Any = step.node
    inputs = [values[number] for number in step.inputs]
    try:
        if only_check:
            node.op.check(inputs, node.attrs)
            return
        for position in step.copied:
            inputs[position] = copy_of(inputs[position])
        outputs = node.op.run(inputs, node.attrs)
        for number, output in zip(step.outputs, outputs, strict=True):
            values[number] = output
    except MISUSE as error:
        raise explained(error, node.op, node.inputs, node.attrs, inputs) from error
    for number in step.freed:
        values[number] = None


def _schedule_for(program: Program, fetch: Sequence[Any], fed: Any) -> Schedule:
    key = (*fetch, None, *fed)
    try:
        return program._schedules[key]
    except (KeyError, TypeError, AttributeError):  # whatever is wrong with the arguments is explained below
        pass
    if not isinstance(program, Program):
        raise UsageError(f"run() takes a Program, not {program!r:.80}.")
    schedule = Schedule(program, fetch, fed)
    return program._schedules.setdefault(key, schedule)


def _feed_by_name(program: Program, feed: Any) -> Mapping[Any, Any]:
    if isinstance(feed, Batch):  # which may well have fields that the program does not use
        return {symbol.name: feed[symbol.name] for symbol, _ in program._inputs if symbol.name in feed}
    if not isinstance(feed, Mapping):
        raise UsageError(f"feed is a dict from names to tensors, not a {type(feed).__name__}. Did you mean fetch=?")
    return feed


def _checked(input: Input, column: int, given: Any) -> Value:
    symbol, declared = input
    what = f"feed: The input {symbol.name!r} (feed index {column})"
    if given is None:
        raise UsageError(f"{what} was given no value. Pass feed={{{symbol.name!r}: ...}}, or use set_feed_variable().")
    try:
        value = LoDTensor.from_list(given, declared) if isinstance(given, list | tuple) else as_value(given)
    except (BadValueError, UsageError) as error:
        raise UsageError(f"{what} is declared as {declared}, and its value does not fit: {error}") from None
    is_sparse = isinstance(value, SelectedRows)
    actual = LoDTensor(value.value).type if isinstance(value, SelectedRows) else value.type
    if actual != declared:
        raise UsageError(
            f"{what} is declared as {declared}, that is {symbol.spec}, but was given {'sparse ' * is_sparse}{actual}, "
            f"that is {spec_of(value)}. Convert the value, or change the declaration."
        )
    layout, stated = symbol.spec and symbol.spec.layout, spec_of(value).layout
    if layout != ANY_LAYOUT and stated not in (None, layout):
        raise UsageError(f"{what} is declared as {layout}, but was given {stated}. Use ops.transfer_layout() first.")
    return value


def _own(input: Input, value: Value) -> Value:
    own, spec = copy_of(value), input.symbol.spec
    note_cut(own.value if isinstance(own, SelectedRows) else own)  # A run is not part of a Tape around it.
    if isinstance(own, LoDTensor) and spec and spec.layout != ANY_LAYOUT:
        own.set_layout(spec.layout)
    return own
