"""Ops that make a tensor from nothing, and dropout, which shares their random numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from recordkit.arguments import one_of, whole_number
from recordkit.errors import UsageError
from recordkit.ops.checks import dtype_of, require_float, same_floats
from recordkit.runtime import Spec, generator, register_op
from recordkit.runtime.symbols import Operand, Result
from recordkit.tensor.lod import LoDTensor


def fill_constant(shape: Sequence[int], dtype: Any, value: float) -> Result:
    """A tensor with `value` everywhere."""
    return _fill_constant(shape=shape, dtype=dtype, value=value)


@register_op("fill_constant")
def _fill_constant(*, shape: Sequence[int], dtype: Any = "float32", value: float = 0.0) -> np.ndarray:
    return np.full(shape, value, dtype_of(dtype))


@_fill_constant.infer
def _infer_new(shape: Sequence[int], dtype: Any) -> Spec:
    return Spec(tuple(whole_number("A size", size, least=0) for size in shape) or (1,), dtype_of(dtype))


def uniform_random(
    shape: Sequence[int], dtype: Any = "float32", min: float = -1.0, max: float = 1.0, seed: int | None = None
) -> Result:
    """Numbers spread evenly from `min` to `max`. See `rt.generator` for `seed`."""
    return _uniform(shape=shape, dtype=dtype, min=min, max=max, seed=seed)


@register_op("uniform_random")
def _uniform(
    *, shape: Sequence[int], dtype: Any = "float32", min: float = -1.0, max: float = 1.0, seed: int | None = None
) -> np.ndarray:
    if min > max:
        raise UsageError(f"min={min} is above max={max}.")
    return generator(seed).random(shape or 1, dtype_of(dtype)) * (max - min) + min


def gaussian_random(
    shape: Sequence[int], mean: float = 0.0, std: float = 1.0, seed: int | None = None, dtype: Any = "float32"
) -> Result:
    """Normally distributed numbers. See `rt.generator` for `seed`."""
    return _gaussian(shape=shape, mean=mean, std=std, seed=seed, dtype=dtype)


@register_op("gaussian_random")
def _gaussian(
    *, shape: Sequence[int], mean: float = 0.0, std: float = 1.0, seed: int | None = None, dtype: Any = "float32"
) -> np.ndarray:
    return generator(seed).standard_normal(shape or 1, dtype_of(dtype)) * std + mean


def truncated_gaussian_random(
    shape: Sequence[int], mean: float = 0.0, std: float = 1.0, seed: int | None = None, dtype: Any = "float32"
) -> Result:
    """Like `gaussian_random`, but a number more than two `std` from the mean is drawn again."""
    return _truncated_gaussian(shape=shape, mean=mean, std=std, seed=seed, dtype=dtype)


@register_op("truncated_gaussian_random")
def _truncated_gaussian(
    *, shape: Sequence[int], mean: float = 0.0, std: float = 1.0, seed: int | None = None, dtype: Any = "float32"
) -> np.ndarray:
    random = generator(seed)
    values = random.standard_normal(shape or 1, dtype_of(dtype))
    while (outside := np.abs(values) > 2).any():
        values[outside] = random.standard_normal(np.count_nonzero(outside), values.dtype)
    return values * std + mean


@_uniform.infer
@_gaussian.infer
@_truncated_gaussian.infer
def _infer_random(shape: Sequence[int], dtype: Any) -> Spec:
    spec = _infer_new(shape, dtype)
    require_float("dtype", spec)
    return spec


def dropout(
    x: Operand,
    dropout_prob: float = 0.5,
    is_test: bool = False,
    seed: int | None = None,
    dropout_implementation: str = "downgrade_in_infer",
) -> Result:
    """Zero each element with the probability `dropout_prob`, unless `is_test`. See `rt.generator` for `seed`.

    To keep the expected value the same in both modes, "downgrade_in_infer" multiplies by `1 - dropout_prob` in
    tests, and "upscale_in_train" divides by it in training.
    """
    return _dropout(
        x, dropout_prob=dropout_prob, is_test=is_test, seed=seed, dropout_implementation=dropout_implementation
    )[0]


@register_op("dropout", outputs=["Out", "Mask"])
def _dropout(
    x: LoDTensor,
    *,
    dropout_prob: float = 0.5,
    is_test: bool = False,
    seed: int | None = None,
    fix_seed: bool = True,
    dropout_implementation: str = "downgrade_in_infer",
) -> tuple[np.ndarray, np.ndarray]:
    if is_test:
        mask = np.ones(x.shape, np.uint8)
    else:
        mask = (generator(seed if fix_seed else None).random(x.shape, np.float32) >= dropout_prob).view(np.uint8)
    return _masked(x.data, mask, dropout_prob, is_test, dropout_implementation), mask


@_dropout.infer
def _infer_dropout(x: Spec, dropout_prob: float, dropout_implementation: str) -> tuple[Spec, Spec]:
    one_of("dropout_implementation", dropout_implementation, ("downgrade_in_infer", "upscale_in_train"))
    if not 0 <= dropout_prob <= 1:
        raise UsageError(f"dropout_prob={dropout_prob} is not a probability. Use 0 to 1.")
    return same_floats(x), x._replace(dtype=np.dtype(np.uint8))


@_dropout.grad("X")
def _dropout_grad(
    dout: LoDTensor, mask: LoDTensor, dropout_prob: float, is_test: bool, dropout_implementation: str
) -> np.ndarray:
    return _masked(dout.data, mask.data, dropout_prob, is_test, dropout_implementation)


def _masked(data: np.ndarray, mask: np.ndarray, probability: float, is_test: bool, implementation: str) -> np.ndarray:
    kept, upscales = 1 - probability, implementation == "upscale_in_train"
    if is_test:
        return data * (1 if upscales else kept)
    return data * mask / kept if upscales and kept else data * mask
