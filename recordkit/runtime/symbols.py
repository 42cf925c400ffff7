"""Stand-ins for values: a Program's symbols, and parameters, whose values live in a Scope."""

from __future__ import annotations

import operator
import re
import warnings
import weakref
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from recordkit.errors import RecordKitWarning, UsageError
from recordkit.runtime.scope import FEED, FETCH, Scope, Variable, global_scope, visible_variables
from recordkit.runtime.spec import Spec, spec_of
from recordkit.runtime.values import as_value, require_numbers
from recordkit.tensor.arithmetic import Arithmetic, recorder, traced_array
from recordkit.tensor.dense import Tensor
from recordkit.tensor.lod import LoDTensor, assemble
from recordkit.tensor.selected_rows import SelectedRows

if TYPE_CHECKING:
    from recordkit.runtime.program import Program


class Symbol(Arithmetic):
    """A variable of a Program. It has a name and a type, and a value only during a run."""

    _has_value = False

    def __init__(self, name: str, spec: Spec | None, program: Program | None = None) -> None:
        self.name, self.spec, self.program = name, spec, program
        self._parameter: Parameter | None = None  # set if this is a parameter, before or after an update

    @property
    def shape(self) -> tuple[int, ...] | None:
        """With -1 for a size that only a run will tell, or None if inference can tell nothing."""
        return self.spec.shape if self.spec else None

    @property
    def dtype(self) -> np.dtype | None:
        return self.spec.dtype if self.spec else None

    @property
    def lod_level(self) -> int | None:
        return self.spec.lod_level if self.spec else None

    def __getitem__(self, key: Any) -> Result:
        """Entries of the outermost level, as of a LoDTensor. `ops.slice` cuts the other axes."""
        if isinstance(key, tuple) or key is None or key is ...:
            raise UsageError(f"{self.name!r} is indexed by its first axis alone. Use ops.slice() or ops.reshape().")
        if (active := recorder.get()) is not None:
            return active.operate(operator.getitem, self, key, False)
        return as_value(self._holding(self._numbers(), True, True)[key].copy())

    __iter__ = None  # Python would otherwise iterate by indexing, which in a Program has no end.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        # NumPy would otherwise take it for one number, whose sum is itself.
        raise UsageError(
            f"{self.name!r} has no value until its Program runs, so it cannot go to NumPy, into a list that stands for "
            "a tensor, or between an array's brackets. Use ops, such as ops.reduce_sum(), ops.concat() or ops.gather()."
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {self.spec or '?'})"

    def _numbers(self) -> np.ndarray:
        raise UsageError(
            f"{self.name!r} belongs to a Program, and has a value only during a run. "
            "Fetch it with Executor.run(), or compute with it inside `with program:`."
        )


class Parameter(Symbol):
    """A named tensor that lives in a Scope. The same one serves eager code and any number of Programs."""

    spec: Spec
    _has_value = True

    def __init__(self, name: str, initial: Any, trainable: bool = True) -> None:
        if not isinstance(name, str) or name in ("", FEED, FETCH):
            raise UsageError(f"A parameter cannot be named {name!r:.80}. Use any text but {FEED!r} and {FETCH!r}.")
        value = as_value(initial)
        if isinstance(value, SelectedRows) or value.lod:
            raise UsageError(f"The parameter {name!r} must be a dense tensor with no LoD, not {spec_of(value)}.")
        require_numbers(value, f"The parameter {name!r}")
        super().__init__(name, spec_of(value))
        self.trainable = trainable and value.dtype.kind == "f"
        self._parameter, self._initial = self, value
        self._variables: weakref.WeakKeyDictionary[Scope, Variable] = weakref.WeakKeyDictionary()
        self._mark = object()  # stands for this parameter in a scope, which need not keep its initial value alive

    @property
    def data(self) -> np.ndarray:
        """The value in the global scope: the very array that training updates."""
        return self._eager_value(global_scope()).data

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return traced_array(self, self.data, dtype, copy)

    def _numbers(self) -> np.ndarray:
        return self.data

    def _holding(self, data: np.ndarray, keeps_rows: bool, keeps_axes: bool) -> LoDTensor:
        return assemble(data, [], layout=self.spec.layout if keeps_axes else None)

    def _named_value(self, scope: Scope) -> LoDTensor:
        """The value for a Program, which goes by the name alone."""
        return self._value_of(scope._find_stored(self.name) or scope.var(self.name), scope)

    def _eager_value(self, scope: Scope) -> LoDTensor:
        """The value for eager code, where a new parameter is new even if an older one had its name."""
        variable = self._variables.get(scope) or scope._find_stored(self.name)
        if variable is None or (variable._owner not in (None, self._mark) and scope not in self._variables):
            scope.erase(self.name)
            variable = scope.var(self.name)
        return self._value_of(variable, scope)

    def _value_of(self, variable: Variable, scope: Scope) -> LoDTensor:
        value = variable._value
        if value is None:
            self._warn_if_loaded_under_another_name(scope)
            value = variable._value = _aligned_copy(self._initial)
        elif type(value) is not LoDTensor or not value.data.flags.carray:  # the user has set it
            tensor = Tensor(value)
            value = variable._value = assemble(tensor.data.copy(), [], layout=tensor.layout)
        if value.data.shape != self.spec.shape or value.data.dtype != self.spec.dtype:
            raise UsageError(
                f"The parameter {self.name!r} is {self.spec}, but the scope holds {spec_of(value)} under that name. "
                "Rename the parameter, or use another Scope."
            )
        if variable._owner is not self._mark:
            variable._owner, self._variables[scope] = self._mark, variable
        return value

    def _warn_if_loaded_under_another_name(self, scope: Scope) -> None:
        for name, variable in visible_variables(scope).items():
            is_unused = variable._owner is None and isinstance(variable._value, Tensor)
            if (
                is_unused
                and variable._value.shape == self.shape
                and _without_number(name) == _without_number(self.name)
            ):
                warnings.warn(
                    f"The parameter {self.name!r} starts from its initial value, though the scope holds an unused "
                    f"{name!r}. Unnamed layers are numbered as they are made, so give them a name= to load them.",
                    RecordKitWarning,
                    stacklevel=2,
                )
                return


def _without_number(name: str) -> str:
    return re.sub(r"_\d+\.", ".", name, count=1)


Operand: TypeAlias = Symbol | Tensor | SelectedRows | np.ndarray | list[Any] | float
"""An op's input."""
Result: TypeAlias = LoDTensor | Any
"""An op's output: a LoDTensor, for a few ops SelectedRows, and inside a Program a Symbol."""


def _aligned_copy(tensor: LoDTensor) -> LoDTensor:
    """On a cache line, or each row of an embedding table would straddle one more."""
    memory = np.empty(tensor.data.nbytes + 64, np.uint8)
    data = np.ndarray(tensor.shape, tensor.dtype, memory, -memory.ctypes.data % 64)
    data[...] = tensor.data
    return assemble(data, [], layout=tensor.layout)
