"""The optimizers' ops. They change parameters in place, and give new tensors for anything else.

A gradient may be SelectedRows. `sgd`, `adagrad` and lazy `adam` then touch only its rows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from recordkit.errors import UsageError
from recordkit.kernels.updates import adagrad_step, adam_step, momentum_step
from recordkit.ops.checks import require_below, require_float, require_one_dtype, require_shape, size_of
from recordkit.ops.sparse import add_into, dense_table, merged
from recordkit.runtime import Spec, register_op
from recordkit.runtime.picked_rows import as_matrix
from recordkit.runtime.spec import sizes_agree
from recordkit.runtime.symbols import Operand, Result
from recordkit.runtime.values import Value
from recordkit.tensor.dense import Tensor
from recordkit.tensor.lod import LoDTensor
from recordkit.tensor.selected_rows import SelectedRows

_ONE_ROW = np.zeros(1, np.int64)


def sgd(param: Operand, grad: Operand, learning_rate: Operand) -> Result:
    """`param - learning_rate * grad`."""
    return _sgd(param, grad, learning_rate)


@register_op("sgd", outputs=["ParamOut"], sparse=["Grad"], updates={"ParamOut": "Param"})
def _sgd(param: LoDTensor, grad: Value, learning_rate: LoDTensor) -> LoDTensor:
    if isinstance(grad, SelectedRows):  # which need not be merged, since the step is linear
        add_into(param.data, grad.rows, grad.value, -learning_rate.data.item())
    else:
        add_into(param.data.reshape(1, -1), _ONE_ROW, Tensor(grad.data.reshape(1, -1)), -learning_rate.data.item())
    return param


@_sgd.infer
def _infer_sgd(param: Spec, grad: Spec, learning_rate: Spec) -> list[Spec]:
    return _infer_step(param, grad, learning_rate)


def momentum(
    param: Operand, grad: Operand, velocity: Operand, learning_rate: Operand, mu: float, use_nesterov: bool = False
) -> list[Result]:
    """A step along `velocity = mu * velocity + grad`, for every row. Gives the new `param` and `velocity`."""
    return _momentum(param, grad, velocity, learning_rate, mu=mu, use_nesterov=use_nesterov)


@register_op(
    "momentum",
    outputs=["ParamOut", "VelocityOut"],
    sparse=["Grad"],
    updates={"ParamOut": "Param", "VelocityOut": "Velocity"},
)
def _momentum(
    param: LoDTensor,
    grad: Value,
    velocity: LoDTensor,
    learning_rate: LoDTensor,
    *,
    mu: float,
    use_nesterov: bool = False,
) -> tuple[LoDTensor, ...]:
    table, rows, gradient, (velocities,) = _matrices(param, grad, velocity, is_lazy=False)
    momentum_step(table, rows, gradient, velocities, learning_rate.data.item(), mu, use_nesterov)
    return param, velocity


@_momentum.infer
def _infer_momentum(param: Spec, grad: Spec, velocity: Spec, learning_rate: Spec, mu: float) -> list[Spec]:
    require_below("mu", mu, math.inf)
    return _infer_step(param, grad, learning_rate, Velocity=velocity)


def adagrad(
    param: Operand, grad: Operand, moment: Operand, learning_rate: Operand, epsilon: float = 1e-6
) -> list[Result]:
    """Add `grad`, squared, to `moment`, and step by `grad / (sqrt(moment) + epsilon)`. Gives both new values."""
    return _adagrad(param, grad, moment, learning_rate, epsilon=epsilon)


@register_op(
    "adagrad", outputs=["ParamOut", "MomentOut"], sparse=["Grad"], updates={"ParamOut": "Param", "MomentOut": "Moment"}
)
def _adagrad(
    param: LoDTensor, grad: Value, moment: LoDTensor, learning_rate: LoDTensor, *, epsilon: float = 1e-6
) -> tuple[LoDTensor, ...]:
    table, rows, gradient, (squares,) = _matrices(param, grad, moment, is_lazy=True)
    adagrad_step(table, rows, gradient, squares, learning_rate.data.item(), epsilon)
    return param, moment


@_adagrad.infer
def _infer_adagrad(param: Spec, grad: Spec, moment: Spec, learning_rate: Spec, epsilon: float) -> list[Spec]:
    require_below("epsilon", epsilon, math.inf)
    return _infer_step(param, grad, learning_rate, Moment=moment)


def adam(
    param: Operand,
    grad: Operand,
    moment1: Operand,
    moment2: Operand,
    beta1_pow: Operand,
    beta2_pow: Operand,
    learning_rate: Operand,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    lazy_mode: bool = False,
) -> list[Result]:
    """Adam's step, with `epsilon` outside the bias correction. Gives the new `param`, moments and powers.

    The powers start at the betas. `lazy_mode` leaves alone the rows that a sparse gradient lacks.
    """
    inputs = param, grad, moment1, moment2, beta1_pow, beta2_pow, learning_rate
    return _adam(*inputs, beta1=beta1, beta2=beta2, epsilon=epsilon, lazy_mode=lazy_mode)


_ADAM_UPDATES = {f"{slot}Out": slot for slot in ("Param", "Moment1", "Moment2", "Beta1Pow", "Beta2Pow")}


@register_op("adam", outputs=list(_ADAM_UPDATES), sparse=["Grad"], updates=_ADAM_UPDATES)
def _adam(
    param: LoDTensor,
    grad: Value,
    moment1: LoDTensor,
    moment2: LoDTensor,
    beta1_pow: LoDTensor,
    beta2_pow: LoDTensor,
    learning_rate: LoDTensor,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    lazy_mode: bool = False,
) -> tuple[LoDTensor, ...]:
    powers = beta1_pow.data.item(), beta2_pow.data.item()
    if max(powers) >= 1:
        raise UsageError(f"The powers {powers} must be below 1. Start them at beta1 and beta2.")
    rate = learning_rate.data.item() * math.sqrt(1 - powers[1]) / (1 - powers[0])
    table, rows, gradient, (means, squares) = _matrices(param, grad, moment1, moment2, is_lazy=lazy_mode)
    adam_step(table, rows, gradient, means, squares, rate, beta1, beta2, epsilon)
    beta1_pow.data.fill(powers[0] * beta1)
    beta2_pow.data.fill(powers[1] * beta2)
    return param, moment1, moment2, beta1_pow, beta2_pow


@_adam.infer
def _infer_adam(
    param: Spec,
    grad: Spec,
    moment1: Spec,
    moment2: Spec,
    beta1_pow: Spec,
    beta2_pow: Spec,
    learning_rate: Spec,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> list[Spec]:
    require_below("beta1", beta1, 1)
    require_below("beta2", beta2, 1)
    require_below("epsilon", epsilon, math.inf)
    for slot, power in (("Beta1Pow", beta1_pow), ("Beta2Pow", beta2_pow)):
        require_float(slot, power)
        _require_one_number(slot, power)
    return [*_infer_step(param, grad, learning_rate, Moment1=moment1, Moment2=moment2), beta1_pow, beta2_pow]


@register_op("global_norm_scale", sparse=["X"])
def global_norm_scale(*x: Value, clip_norm: float) -> np.ndarray:
    """The factor, of at most 1, that brings the norm of all these gradients together down to `clip_norm`."""
    # The repeats of a row add up before they are squared. In float64 no float32 square overflows.
    parts = [(merged([part]).value if isinstance(part, SelectedRows) else part).data.ravel() for part in x]
    norm = math.sqrt(sum(np.einsum("i,i", part, part, dtype=np.float64) for part in parts))
    if not math.isfinite(norm):
        raise UsageError(
            f"The norm of the gradients is {norm}, so they cannot be clipped, and no parameter has changed. "
            "Look for NaN or infinity in the batch and in the loss."
        )
    return np.array([clip_norm / max(norm, clip_norm)])


@global_norm_scale.infer
def _infer_global_norm_scale(x: Sequence[Spec]) -> Spec:
    for part in x:
        require_float("X", part)
    return Spec((1,), np.dtype(np.float64))


@register_op("scale_and_decay", sparse=["Grad"])
def scale_and_decay(
    grad: Value, param: LoDTensor, scale: LoDTensor | None = None, *, weight_decay: float = 0.0
) -> SelectedRows | np.ndarray:
    """`scale * grad + weight_decay * param`. A sparse gradient stays sparse, so each of its rows decays once."""
    factor = 1 if scale is None else scale.data.item()
    if isinstance(grad, LoDTensor):
        return grad.data * factor + weight_decay * param.data if weight_decay else grad.data * factor
    grad = merged([grad])
    return SelectedRows(grad.rows, grad.value.data * factor + weight_decay * param.data[grad.rows], grad.height)


@scale_and_decay.infer
def _infer_scale_and_decay(grad: Spec, param: Spec) -> Spec:
    require_one_dtype(param, grad)
    require_shape("Grad", grad, param.shape, "as Param does")
    return grad


def _infer_step(param: Spec, grad: Spec, learning_rate: Spec, **state: Spec) -> list[Spec]:
    require_float("Param", param)
    require_one_dtype(param, grad, *state.values())
    for slot, spec in {"Grad": grad, **state}.items():
        require_shape(slot, spec, param.shape, "as Param does")
    _require_one_number("LearningRate", learning_rate)
    return [param, *state.values()]


def _require_one_number(slot: str, spec: Spec) -> None:
    if not sizes_agree(size_of(spec.shape), 1) or spec.dtype.kind not in "iuf":
        raise UsageError(f"{slot} must be one number, not {spec}.")


def _matrices(
    param: LoDTensor, grad: Value, *state: LoDTensor, is_lazy: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[np.ndarray]]:
    """The parameter, the rows to change, their gradients and the state, as the kernels take them."""
    if isinstance(grad, SelectedRows) and is_lazy:
        grad = merged([grad])
        return as_matrix(param.data), grad.rows, as_matrix(grad.value.data), [as_matrix(it.data) for it in state]
    # A dense step treats the whole parameter as one long row.
    gradient = dense_table(grad) if isinstance(grad, SelectedRows) else np.ascontiguousarray(grad.data)
    return param.data.reshape(1, -1), _ONE_ROW, gradient.reshape(1, -1), [it.data.reshape(1, -1) for it in state]
