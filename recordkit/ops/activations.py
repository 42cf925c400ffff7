"""Functions of each element, and softmax. All keep the LoD and the layout."""

from __future__ import annotations

import numpy as np

from recordkit.ops.checks import axis_of, require_number, same_floats
from recordkit.runtime import Spec, register_op
from recordkit.runtime.symbols import Operand, Result
from recordkit.tensor.lod import LoDTensor


def relu(x: Operand) -> Result:
    """`max(x, 0)`. Its gradient at 0 is 0."""
    return _relu(x)


@register_op("relu")
def _relu(x: LoDTensor) -> np.ndarray:
    return np.maximum(x.data, 0)


@_relu.grad("X")
def _relu_grad(dout: LoDTensor, x: LoDTensor) -> np.ndarray:
    return dout.data * (x.data > 0)


def tanh(x: Operand) -> Result:
    """The hyperbolic tangent."""
    return _tanh(x)


@register_op("tanh")
def _tanh(x: LoDTensor) -> np.ndarray:
    return np.tanh(x.data)


@_tanh.grad("X")
def _tanh_grad(dout: LoDTensor, out: LoDTensor) -> np.ndarray:
    slope = out.data * out.data
    return np.multiply(np.subtract(1, slope, out=slope), dout.data, out=slope)


def sigmoid(x: Operand) -> Result:
    """`1 / (1 + exp(-x))`."""
    return _sigmoid(x)


@register_op("sigmoid")
def _sigmoid(x: LoDTensor) -> np.ndarray:
    return logistic(x.data)


@_sigmoid.grad("X")
def _sigmoid_grad(dout: LoDTensor, out: LoDTensor) -> np.ndarray:
    return dout.data * out.data * (1 - out.data)


def square(x: Operand) -> Result:
    """`x * x`."""
    return _square(x)


@register_op("square")
def _square(x: LoDTensor) -> np.ndarray:
    return np.square(x.data)


@_square.grad("X")
def _square_grad(dout: LoDTensor, x: LoDTensor) -> np.ndarray:
    return 2 * dout.data * x.data


def sqrt(x: Operand) -> Result:
    """The square root."""
    return _sqrt(x)


@register_op("sqrt")
def _sqrt(x: LoDTensor) -> np.ndarray:
    return np.sqrt(x.data)


@_sqrt.grad("X")
def _sqrt_grad(dout: LoDTensor, out: LoDTensor) -> np.ndarray:
    return 0.5 * dout.data / out.data


def exp(x: Operand) -> Result:
    """`e ** x`."""
    return _exp(x)


@register_op("exp")
def _exp(x: LoDTensor) -> np.ndarray:
    return np.exp(x.data)


@_exp.grad("X")
def _exp_grad(dout: LoDTensor, out: LoDTensor) -> np.ndarray:
    return dout.data * out.data


def log(x: Operand) -> Result:
    """The natural logarithm."""
    return _log(x)


@register_op("log")
def _log(x: LoDTensor) -> np.ndarray:
    return np.log(x.data)


@_log.grad("X")
def _log_grad(dout: LoDTensor, x: LoDTensor) -> np.ndarray:
    return dout.data / x.data


for _op in (_tanh, _sigmoid, _sqrt, _exp, _log):
    _op.infer(same_floats)


@_relu.infer
@_square.infer
def _same_numbers(x: Spec) -> Spec:
    require_number("X", x)
    return x


@register_op("pow")
def _pow(x: LoDTensor, *, factor: float = 1.0) -> np.ndarray:
    """The op behind `x ** factor`."""
    return x.data**factor


@_pow.infer
def _infer_pow(x: Spec, factor: float) -> Spec:
    return _same_numbers(x) if isinstance(factor, int) else same_floats(x)


@_pow.grad("X")
def _pow_grad(dout: LoDTensor, x: LoDTensor, factor: float) -> np.ndarray:
    return dout.data * factor * x.data ** (factor - 1) if factor else np.zeros(x.shape)


def softmax(input: Operand, axis: int = -1) -> Result:
    """`exp(input)`, scaled to add up to 1 along `axis`."""
    return _softmax(input, axis=axis)


@register_op("softmax")
def _softmax(x: LoDTensor, *, axis: int = -1) -> np.ndarray:
    powers = np.exp(x.data - x.data.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


@_softmax.infer
def _infer_softmax(x: Spec, axis: int) -> Spec:
    axis_of(axis, x.rank)
    return same_floats(x)


@_softmax.grad("X")
def softmax_grad(dout: LoDTensor, out: LoDTensor, axis: int) -> np.ndarray:
    return out.data * (dout.data - (dout.data * out.data).sum(axis, keepdims=True))


def logistic(x: np.ndarray) -> np.ndarray:
    small = np.exp(-np.abs(x))  # which cannot overflow
    return np.where(x < 0, small, 1) / (1 + small)
