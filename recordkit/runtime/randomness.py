"""Random numbers for ops. Their state is a variable of the scope, so it is saved and loaded with the parameters."""

from __future__ import annotations

import zlib
from contextvars import ContextVar

import numpy as np

from recordkit.errors import UsageError
from recordkit.runtime.scope import Scope, global_scope
from recordkit.tensor.lod import LoDTensor

STATE = "@random"
"""The variable that holds the seed and the number of draws so far."""

running_scope: ContextVar[Scope | None] = ContextVar("running_scope", default=None)
"""The scope in which an Executor is running a program."""


def seed(seed: int, scope: Scope | None = None) -> None:
    """Start the scope's random numbers again from `seed`. A new scope starts from 0."""
    (scope or global_scope()).var(STATE).set(LoDTensor(np.array([_checked(seed), 0], np.int64)))


def generator(seed: int | None = None) -> np.random.Generator:
    """A generator for one call of an op's kernel, which counts as one draw from the scope.

    `seed` stands in for the scope's. With one, eager code gets the same numbers on every call, while a program,
    which cannot pass a new seed at each step, still gets new numbers on each run.
    """
    running = running_scope.get()
    if seed is not None and running is None:
        return np.random.default_rng([_checked(seed), 0])
    state = _state(running or global_scope())
    drawn = np.random.default_rng([int(state[0]) if seed is None else _checked(seed), int(state[1])])
    state[1] += 1
    return drawn


def generator_for(name: str) -> np.random.Generator:
    """A generator for a parameter's initial value. It is no draw, so making a layer does not change dropout."""
    return np.random.default_rng([int(_state(global_scope())[0]), 0, zlib.crc32(name.encode())])


def _state(scope: Scope) -> np.ndarray:
    variable = scope.find_var(STATE) or scope.var(STATE)
    if variable.get() is None:
        variable.set(LoDTensor(np.zeros(2, np.int64)))
    return variable.get().data


def _checked(seed: int) -> int:
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 1 << 63:
        raise UsageError(f"A seed is a whole number from 0 to 2**63 - 1, not {seed!r:.80}.")
    return int(seed)
