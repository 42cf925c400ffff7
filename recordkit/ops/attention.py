"""Attention within each of the innermost sequences, so with no padding and no mask."""

from __future__ import annotations

import numpy as np

from recordkit.arguments import whole_number
from recordkit.errors import UsageError
from recordkit.kernels.sequence_models import attention_backward, attention_forward, for_dtype
from recordkit.ops.checks import (
    require_float,
    require_lod,
    require_one_dtype,
    require_rank,
    require_same_sequences,
    require_shape,
)
from recordkit.runtime import Spec, register_op
from recordkit.runtime.picked_rows import as_matrix
from recordkit.runtime.symbols import Operand, Result
from recordkit.tensor.lod import LoDTensor


def sequence_attention(q: Operand, k: Operand, v: Operand, heads: int = 1, causal: bool = False) -> Result:
    """`softmax(q @ k.T / sqrt(d)) @ v` for each sequence and each head, where a head has `d` columns of `q`.

    The three are matrices with the same sequences, and each is cut into `heads` equal runs of columns. The result has
    the shape of `v`. With `causal` a row attends only to itself and to those before it.

    >>> zeros, v = LoDTensor(np.zeros((3, 1)), [[0, 2, 3]]), LoDTensor([[1.0], [3.0], [7.0]], [[0, 2, 3]])
    >>> sequence_attention(zeros, zeros, v, causal=True).tolist()
    [[[1.0], [2.0]], [[7.0]]]
    """
    return _attention(q, k, v, heads=heads, causal=causal)


@register_op("sequence_attention")
def _attention(q: LoDTensor, k: LoDTensor, v: LoDTensor, *, heads: int = 1, causal: bool = False) -> np.ndarray:
    require_same_sequences("K", k, "Q", q)
    require_same_sequences("V", v, "Q", q)
    return for_dtype(attention_forward, q.dtype)(*_arguments(q, k, v), heads, causal)


@_attention.infer
def _infer_attention(q: Spec, k: Spec, v: Spec, heads: int) -> Spec:
    require_float("Q", q)
    require_one_dtype(q, k, v)
    require_lod("Q", q)
    for slot, spec in (("Q", q), ("V", v)):
        require_rank(slot, spec, 2)
        if spec.shape[1] >= 0 and (spec.shape[1] % whole_number("heads", heads, least=1) or not spec.shape[1]):
            raise UsageError(f"The {spec.shape[1]} columns of {slot} do not make {heads} equal heads. Change either.")
    require_shape("K", k, q.shape, "as Q does")
    require_shape("V", v, (q.shape[0], -1), "a row for each of Q")
    return q.with_shape((q.shape[0], v.shape[1]))


@_attention.grad("Q", "K", "V")
def _attention_grad(
    dout: LoDTensor, out: LoDTensor, q: LoDTensor, k: LoDTensor, v: LoDTensor, heads: int, causal: bool
) -> tuple[np.ndarray, ...]:
    return for_dtype(attention_backward, q.dtype)(as_matrix(dout.data), out.data, *_arguments(q, k, v), heads, causal)


def _arguments(q: LoDTensor, k: LoDTensor, v: LoDTensor) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    return as_matrix(q.data), as_matrix(k.data), as_matrix(v.data), np.ascontiguousarray(q.lod[-1])
