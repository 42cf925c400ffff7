"""Optimizers. The same one trains a Program or, under a Tape, takes a step at once."""

from __future__ import annotations

import contextlib
import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from recordkit import ops
from recordkit.errors import UsageError
from recordkit.ops.checks import require_below
from recordkit.ops.optimizers import global_norm_scale, scale_and_decay
from recordkit.runtime import Parameter, Program, Symbol
from recordkit.runtime.building import graph_of
from recordkit.runtime.graph import Graph, checked_parameters, gradients_to_apply
from recordkit.runtime.symbols import Operand, Result
from recordkit.tensor.lod import LoDTensor

__all__ = ["SGD", "Adagrad", "Adam", "Momentum", "Optimizer"]


class Optimizer(ABC):
    """Its state is kept as parameters that are not trained, named like "w@moment1", so `rt.save` includes it.

    With `clip_norm`, a step's gradients are scaled down alike until the norm of them all is at most that. Then
    `weight_decay` times each parameter is added to its gradient, as in Fluid and in PyTorch's SGD and Adam. A sparse
    gradient stays sparse, so only the rows that it has decay.
    """

    def __init__(
        self, learning_rate: float | Symbol, *, weight_decay: float = 0.0, clip_norm: float | None = None
    ) -> None:
        require_below("weight_decay", weight_decay, math.inf)
        if clip_norm is not None and not (isinstance(clip_norm, numbers.Real) and 0 < float(clip_norm) < math.inf):
            raise UsageError(f"clip_norm must be a number above 0, or None for no clipping, not {clip_norm!r:.80}.")
        self._weight_decay, self._clip_norm = weight_decay, clip_norm
        self._rate: LoDTensor | Symbol = learning_rate if isinstance(learning_rate, Symbol) else LoDTensor([0.0])
        self._states: dict[tuple[Parameter, str], Parameter] = {}
        if not isinstance(learning_rate, Symbol):
            self.learning_rate = learning_rate

    @property
    def learning_rate(self) -> float | Symbol:
        """A number, which may be set between steps, even in a Program; or a program's variable."""
        return self._rate if isinstance(self._rate, Symbol) else self._rate.data.item()

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        if isinstance(self._rate, Symbol):
            raise UsageError(f"The learning rate is the variable {self._rate.name!r}. Change or feed that instead.")
        if not isinstance(rate, numbers.Real) or not 0 <= rate < math.inf:
            raise UsageError(f"The learning rate must be a number of at least 0, not {rate!r:.80}.")
        self._rate.data[0] = rate  # in place, since programs share this tensor

    def minimize(self, loss: Operand, parameters: Sequence[Parameter] | None = None) -> None:
        """Update each trainable parameter that `loss` depends on, or only those given."""
        graph = graph_of(loss)
        # A program's gradients get their names, while a tape's are spared the copy that a user would be given.
        gradients = (Graph.backward if isinstance(graph, Program) else gradients_to_apply)(graph, loss, parameters)
        if not gradients:
            raise UsageError("The loss depends on no trainable parameter. Make them with rt.parameter() or layers.")
        with graph:
            for parameter, gradient in self._clipped_and_decayed(gradients):
                self._update(parameter, gradient)

    def apply_gradients(self, gradients: Iterable[tuple[Parameter, Result]]) -> None:
        """Update each parameter by its gradient, as `backward` pairs them. They are clipped together."""
        gradients = list(gradients)
        checked_parameters([parameter for parameter, _ in gradients])
        with Program():  # which checks each update without running it, so that a mistake changes no parameter
            for parameter, gradient in gradients:
                if not isinstance(gradient, Symbol):
                    self._update(parameter, gradient)
        with _graph_for([gradient for _, gradient in gradients]):
            gradients = self._clipped_and_decayed(gradients)
        for parameter, gradient in gradients:
            with _graph_for([gradient]):
                self._update(parameter, gradient)

    def _clipped_and_decayed(self, gradients: list[tuple[Parameter, Result]]) -> list[tuple[Parameter, Result]]:
        if not gradients or not (self._clip_norm or self._weight_decay):
            return gradients
        scale = None
        if self._clip_norm:
            scale = global_norm_scale(*(gradient for _, gradient in gradients), clip_norm=self._clip_norm)
        return [
            (parameter, scale_and_decay(gradient, parameter, scale, weight_decay=self._weight_decay))
            for parameter, gradient in gradients
        ]

    @abstractmethod
    def _update(self, parameter: Parameter, gradient: Operand) -> None: ...

    def _state(self, parameter: Parameter, name: str, initial: np.ndarray | float = 0.0) -> Parameter:
        """State that starts as that array, or in the parameter's shape with that number everywhere."""
        if (parameter, name) not in self._states:
            if not isinstance(initial, np.ndarray):
                initial = np.broadcast_to(np.array(initial, parameter.spec.dtype), parameter.spec.shape)
            self._states[parameter, name] = Parameter(f"{parameter.name}@{name}", initial, trainable=False)
        return self._states[parameter, name]


class SGD(Optimizer):
    """Plain gradient descent. With a sparse gradient a step costs the batch, not the table."""

    def _update(self, parameter: Parameter, gradient: Operand) -> None:
        ops.sgd(parameter, gradient, self._rate)


class Momentum(Optimizer):
    """Gradient descent with momentum. Every row moves at every step, even with a sparse gradient."""

    def __init__(
        self,
        learning_rate: float | Symbol,
        momentum: float = 0.9,
        use_nesterov: bool = False,
        *,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
    ) -> None:
        super().__init__(learning_rate, weight_decay=weight_decay, clip_norm=clip_norm)
        self._momentum, self._use_nesterov = momentum, use_nesterov

    def _update(self, parameter: Parameter, gradient: Operand) -> None:
        velocity = self._state(parameter, "velocity")
        ops.momentum(parameter, gradient, velocity, self._rate, self._momentum, self._use_nesterov)


class Adagrad(Optimizer):
    """Steps that shrink as an element's gradients add up. With a sparse gradient a step costs the batch."""

    def __init__(
        self,
        learning_rate: float | Symbol,
        epsilon: float = 1e-6,
        initial_accumulator_value: float = 0.0,
        *,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
    ) -> None:
        super().__init__(learning_rate, weight_decay=weight_decay, clip_norm=clip_norm)
        self._epsilon, self._initial = epsilon, initial_accumulator_value

    def _update(self, parameter: Parameter, gradient: Operand) -> None:
        ops.adagrad(parameter, gradient, self._state(parameter, "moment", self._initial), self._rate, self._epsilon)


class Adam(Optimizer):
    """Adam, as in Fluid. With `lazy_mode` and a sparse gradient a step costs the batch, and other rows stay put."""

    def __init__(
        self,
        learning_rate: float | Symbol = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_mode: bool = False,
        *,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
    ) -> None:
        super().__init__(learning_rate, weight_decay=weight_decay, clip_norm=clip_norm)
        self._settings: dict[str, Any] = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "lazy_mode": lazy_mode}
        self._first_powers = np.array([beta1], np.float64), np.array([beta2], np.float64)

    def _update(self, parameter: Parameter, gradient: Operand) -> None:
        moments = self._state(parameter, "moment1"), self._state(parameter, "moment2")
        first, second = self._first_powers
        powers = self._state(parameter, "beta1_pow", first), self._state(parameter, "beta2_pow", second)
        ops.adam(parameter, gradient, *moments, *powers, self._rate, **self._settings)


def _graph_for(gradients: Sequence[Result]) -> contextlib.AbstractContextManager[Any]:
    """Symbols take their ops to their Program, even outside its `with` block."""
    symbol = next((gradient for gradient in gradients if isinstance(gradient, Symbol)), None)
    return contextlib.nullcontext() if symbol is None else graph_of(symbol)
