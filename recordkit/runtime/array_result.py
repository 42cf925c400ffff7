"""What an operator gives on a Tape where, outside one, it gives a NumPy array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from recordkit.tensor.lod import LoDTensor


def _of_the_array(name: str) -> Callable[..., Any]:
    return lambda self, *others: getattr(np.asarray(self), f"__{name}__")(*others)


class ArrayResult(LoDTensor):
    """A tensor, so that it carries the gradient, which also does what an array does, as in `(h - targets).max()`."""

    __slots__ = ()
    __hash__ = LoDTensor.__hash__
    __eq__, __ne__, __abs__, __floordiv__, __mod__ = map(_of_the_array, ["eq", "ne", "abs", "floordiv", "mod"])
    __pos__, __rpow__, __rfloordiv__, __rmod__ = map(_of_the_array, ["pos", "rpow", "rfloordiv", "rmod"])
    __bool__, __str__, __setitem__, __contains__ = map(_of_the_array, ["bool", "str", "setitem", "contains"])

    def flatten(self, *order: Any) -> Any:
        return np.asarray(self).flatten(*order)

    def copy(self) -> LoDTensor:
        return as_array_result(super().copy())

    __copy__ = copy

    def __pow__(self, exponent: Any) -> Any:
        return np.asarray(self) ** exponent if np.ndim(exponent) else super().__pow__(exponent)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"A tensor has no attribute {name!r}")
        return getattr(np.asarray(self), name)

    def __getitem__(self, key: Any) -> Any:
        picks_rows = not isinstance(key, tuple) and np.ndim(key) < 2 and np.asarray(key).dtype.kind in "iu"
        if picks_rows or isinstance(key, slice):
            return as_array_result(super().__getitem__(key))
        return np.asarray(self)[key]


def as_array_result(result: Any) -> Any:
    """Change a new tensor with no LoD in place, since the Tape already knows it by its identity."""
    if isinstance(result, LoDTensor) and not result.lod:
        result.__class__ = ArrayResult
    return result
