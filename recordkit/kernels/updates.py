"""The optimizers' steps, in place and in one pass over memory.

All arrays are C-contiguous matrices of one dtype, float32 or float64. `rows`, distinct and int64, says which row
of the parameter and of its state each row of `grad` belongs to. The other rows are left alone.
"""

from __future__ import annotations

import numpy as np

from recordkit.kernels import compiled


@compiled
def momentum_step(
    param: np.ndarray, rows: np.ndarray, grad: np.ndarray, velocity: np.ndarray, rate: float, mu: float, nesterov: bool
) -> None:
    velocity[rows] = mu * velocity[rows] + grad
    param[rows] -= rate * (grad + mu * velocity[rows] if nesterov else velocity[rows])


@compiled
def adagrad_step(
    param: np.ndarray, rows: np.ndarray, grad: np.ndarray, squares: np.ndarray, rate: float, epsilon: float
) -> None:
    squares[rows] += grad * grad
    param[rows] -= rate * grad / (np.sqrt(squares[rows]) + epsilon)


@compiled
def adam_step(
    param: np.ndarray,
    rows: np.ndarray,
    grad: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    rate: float,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> None:
    """`rate` already holds the bias correction."""
    means[rows] = beta1 * means[rows] + (1 - beta1) * grad
    squares[rows] = beta2 * squares[rows] + (1 - beta2) * grad * grad
    param[rows] -= rate * means[rows] / (np.sqrt(squares[rows]) + epsilon)
