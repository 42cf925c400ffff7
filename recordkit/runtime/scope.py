"""Scopes: where parameters, the feed and fetch lists, and the readers' positions live between runs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from recordkit.errors import OutOfRangeError, UsageError
from recordkit.runtime.open_readers import OpenReaders
from recordkit.runtime.values import Value, as_value, copy_of

FEED, FETCH = "feed", "fetch"


class Variable:
    """A named place in a Scope. It holds a tensor, a list of them, or at first None."""

    __slots__ = ("_owner", "_value", "name")

    def __init__(self, name: str) -> None:
        self.name = name
        self._value: Any = None
        self._owner: object = None  # the mark of the Parameter that last used it

    def get(self) -> Any:
        """What it holds, not a copy."""
        return self._value

    def set(self, value: Any) -> None:
        """Hold `value`, not a copy."""
        self._value = value

    def __repr__(self) -> str:
        return f"Variable({self.name!r}, {self._value!r})"


class FeedList(Variable):
    """The variable "feed".

    Feed ops copy, so that nobody who holds the list can change a program's inputs. A batch that `read` has just
    made has no other holder, so it is not copied until someone has asked for the list.
    """

    __slots__ = ("is_exposed",)

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._value, self.is_exposed = [], False

    def get(self) -> Any:
        if not self.is_exposed:
            self.set([None if value is None else copy_of(value) for value in self._value])
        return self._value

    def set(self, value: Any) -> None:
        self._value, self.is_exposed = value, True


class Scope:
    """Variables by name. One that is not here is looked for in the parent.

    >>> scope = Scope()
    >>> scope.var("steps").set(3)
    >>> scope.new_scope().find_var("steps").get(), scope.find_var("other")
    (3, None)
    """

    def __init__(self, parent: Scope | None = None) -> None:
        self.parent = parent
        self._variables: dict[str, Variable] = {}
        self._readers = OpenReaders()
        # What the last run's feed ops gave, by feed index. Kept apart, it is never saved or taken for a parameter.
        self._input_columns: Mapping[str, int] = {}
        self._input_values: Sequence[Any] = ()

    def new_scope(self) -> Scope:
        """A child of this scope."""
        return Scope(self)

    def var(self, name: str) -> Variable:
        """This scope's own variable of that name, which is made if need be."""
        if name not in self._variables:
            self._variables[name] = FeedList(name) if name == FEED else Variable(name)
        return self._variables[name]

    def find_var(self, name: str) -> Variable | None:
        """The variable of that name here or in the nearest ancestor, or None.

        An input that the last run needed is found too, and holds the feed op's copy.
        """
        variable = self._variables.get(name)
        if variable is None and name in self._input_columns:
            variable = Variable(name)
            variable.set(self._input_values[self._input_columns[name]])
        return self.parent.find_var(name) if variable is None and self.parent else variable

    def local_var_names(self) -> list[str]:
        return list(self._variables)

    def erase(self, name: str) -> None:
        """Forget this scope's own variable of that name, if it has one."""
        self._variables.pop(name, None)

    def _find_stored(self, name: str) -> Variable | None:
        """Like `find_var`, but blind to a run's inputs."""
        variable = self._variables.get(name)
        return self.parent._find_stored(name) if variable is None and self.parent else variable


_default_scope = Scope()
_guarded_scope: ContextVar[Scope | None] = ContextVar("scope", default=None)


def global_scope() -> Scope:
    """The scope of eager ops and of an Executor that is given none."""
    return _guarded_scope.get() or _default_scope


@contextlib.contextmanager
def scope_guard(scope: Scope) -> Iterator[Scope]:
    """Make `scope` the global scope within a `with` block."""
    token = _guarded_scope.set(scope)
    try:
        yield scope
    finally:
        _guarded_scope.reset(token)


def visible_variables(scope: Scope) -> dict[str, Variable]:
    return {**(visible_variables(scope.parent) if scope.parent else {}), **scope._variables}


def standing_feed(scope: Scope, index: int) -> Any:
    """What the feed list holds at `index`, here or in the nearest ancestor that has something there, or None."""
    variable = scope._variables.get(FEED)
    listed = variable.get() if variable else ()
    value = listed[index] if index < len(listed) else None
    return standing_feed(scope.parent, index) if value is None and scope.parent else value


def set_feed_variable(scope: Scope, tensor: Any, name: str = FEED, index: int = 0) -> None:
    """Put `tensor` at `index` of the scope's list `name`, which grows to fit. The data is shared, not copied."""
    if index < 0:
        raise OutOfRangeError(f"The feed index {index} is negative. Inputs count from 0, in the order declared.")
    value, variable = as_value(tensor), scope.var(name)
    if variable.get() is None:
        variable.set([])
    values = _list_in(variable, name)
    values += [None] * (index + 1 - len(values))
    values[index] = value


def get_fetch_variable(scope: Scope, name: str = FETCH, index: int = 0) -> Value:
    """The tensor at `index` of the scope's list `name`: for "fetch", the same one that the last run returned."""
    values = _list_in(scope.find_var(name), name)
    if not 0 <= index < len(values) or values[index] is None:
        raise OutOfRangeError(f"The list {name!r} has {len(values)} places, and nothing at index {index}.")
    return values[index]


def _list_in(variable: Variable | None, name: str) -> list[Any]:
    if variable is None or not isinstance(variable.get(), list):
        raise UsageError(f"The scope has no list named {name!r}. A run makes the lists {FEED!r} and {FETCH!r}.")
    return variable.get()
