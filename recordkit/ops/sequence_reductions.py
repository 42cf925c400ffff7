"""Ops that combine the rows of each sequence. They work on the innermost LoD level, at any depth."""

from __future__ import annotations

import numpy as np

from recordkit.arguments import one_of, whole_number
from recordkit.errors import UsageError
from recordkit.kernels.rows import max_segments, sum_segments
from recordkit.ops.checks import (
    require_column,
    require_float,
    require_lod,
    require_number,
    require_one_dtype,
    require_rank,
    require_shape,
    sum_dtype,
)
from recordkit.ops.sparse import add_into
from recordkit.runtime import Spec, register_op
from recordkit.runtime.picked_rows import PickedRows, as_matrix, source_and_index, take_rows
from recordkit.runtime.symbols import Operand, Result
from recordkit.tensor.dense import Tensor
from recordkit.tensor.lod import LoDTensor, assemble

POOL_TYPES = ("AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST")


def sequence_pool(input: Operand, pool_type: str = "average", pad_value: float = 0.0) -> Result:
    """One row for each sequence: its "average", "sum", "sqrt" (sum over root of length), "max", "first" or "last".

    An empty sequence gives `pad_value`. Outer LoD levels stay.

    >>> sequence_pool(LoDTensor([1.0, 3.0, 5.0], [[0, 2, 2, 3]]), "average").tolist()
    [2.0, 0.0, 5.0]
    """
    return _pool(input, pooltype=str(pool_type).upper(), pad_value=pad_value)


@register_op("sequence_pool")
def _pool(x: LoDTensor, *, pooltype: str = "AVERAGE", pad_value: float = 0.0) -> LoDTensor:
    offsets = x.lod[-1]
    if pooltype in ("FIRST", "LAST"):
        pooled = take_rows(x.data, _end_rows(offsets, pooltype))
    elif pooltype == "MAX":
        pooled = max_segments(_widened(x.data), offsets)[0]
    else:
        pooled = _weighted(sequence_sums(x, offsets), offsets, pooltype)
    pooled = pooled.astype(_pooled_dtype(x.dtype, pooltype), copy=False).reshape(len(offsets) - 1, *x.shape[1:])
    if pad_value:
        pooled[offsets[1:] == offsets[:-1]] = pad_value
    return assemble(pooled, x.lod[:-1], layout=x.layout)


@_pool.infer
def _infer_pool(x: Spec, pooltype: str) -> Spec:
    require_lod("X", x)
    if one_of("pooltype", pooltype, POOL_TYPES) in ("AVERAGE", "SQRT"):
        require_float("X", x)
    elif pooltype in ("SUM", "MAX"):
        require_number("X", x)
    if pooltype == "MAX" and x.dtype == np.uint64:
        raise UsageError("X is compared as int64, which not every uint64 fits. Use ops.cast() first.")
    return Spec((-1, *x.shape[1:]), _pooled_dtype(x.dtype, pooltype), x.lod_level - 1, x.layout)


@_pool.grad("X")
def _pool_grad(dout: LoDTensor, x: LoDTensor, pooltype: str) -> LoDTensor | np.ndarray:
    offsets = x.lod[-1]
    if pooltype in ("FIRST", "LAST"):
        return scattered(dout, _end_rows(offsets, pooltype), x)
    if pooltype == "MAX":
        rows = max_segments(as_matrix(x.data), offsets)[1]
        gradient = np.zeros((x.shape[0] + 1, rows.shape[1]), x.dtype)  # the last row is for the empty sequences
        np.put_along_axis(gradient, rows, as_matrix(dout.data), 0)
        return gradient[:-1].reshape(x.shape)
    shares = _weighted(as_matrix(dout.data), offsets, pooltype).reshape(dout.shape)
    picked = PickedRows(shares, x.segment_ids(), x.lod)
    picked.set_layout(x.layout)
    return picked


def sequence_softmax(input: Operand) -> Result:
    """The softmax over each sequence of single numbers."""
    return _softmax(input)


@register_op("sequence_softmax")
def _softmax(x: LoDTensor) -> np.ndarray:
    column, offsets, sequences = as_matrix(x.data), x.lod[-1], x.segment_ids()
    powers = np.exp(column - max_segments(column, offsets)[0][sequences])
    return (powers / sum_segments(powers, None, offsets)[sequences]).reshape(x.shape)


@_softmax.infer
def _infer_softmax(x: Spec) -> Spec:
    require_lod("X", x)
    require_float("X", x)
    require_column("X", x)
    return x


@_softmax.grad("X")
def _softmax_grad(dout: LoDTensor, out: LoDTensor) -> np.ndarray:
    sums = sum_segments(as_matrix(dout.data * out.data), None, out.lod[-1])
    return out.data * (dout.data - sums[out.segment_ids()].reshape(out.shape))


def sequence_conv(input: Operand, filter: Operand, context_length: int = 3, context_start: int | None = None) -> Result:
    """For each row, a window of its sequence, flattened, times `filter`, which is `[context_length * width, out]`.

    The window starts `context_start` rows on, and by default is centred. Beyond the sequence it holds zeros.
    """
    start = -(context_length // 2) if context_start is None else context_start
    return _conv(input, filter, contextLength=context_length, contextStart=start)


@register_op("sequence_conv")
def _conv(x: LoDTensor, filter: LoDTensor, *, contextLength: int, contextStart: int = 0) -> np.ndarray:
    return _contexts(x, contextLength, contextStart) @ filter.data


@_conv.infer
def _infer_conv(x: Spec, filter: Spec, contextLength: int, contextStart: int) -> Spec:
    require_lod("X", x)
    require_rank("X", x, 2)
    require_float("X", x)
    require_one_dtype(x, filter)
    whole_number("contextStart", contextStart)
    height = max(whole_number("contextLength", contextLength, least=1) * x.shape[1], -1)
    require_shape("Filter", filter, (height, -1), f"for windows of {contextLength} rows of X")
    return x.with_shape((x.shape[0], filter.shape[1]))


@_conv.grad("X")
def _conv_grad_x(dout: LoDTensor, x: LoDTensor, filter: LoDTensor, contextLength: int, contextStart: int) -> np.ndarray:
    rows = window_rows(x, contextLength, contextStart).reshape(-1)
    return scattered(Tensor((dout.data @ filter.data.T).reshape(len(rows), x.shape[1])), rows, x)


@_conv.grad("Filter")
def _conv_grad_filter(dout: LoDTensor, x: LoDTensor, contextLength: int, contextStart: int) -> np.ndarray:
    return _contexts(x, contextLength, contextStart).T @ dout.data


def sequence_sums(x: LoDTensor, offsets: np.ndarray) -> np.ndarray:
    """A matrix of each sequence's sum. Rows that a lookup only picked are read straight from its table."""
    source, index = source_and_index(x) if x.dtype.kind == "f" else (x.data, None)
    return sum_segments(_widened(source), index, offsets)


def scattered(dout: Tensor, rows: np.ndarray, x: LoDTensor) -> np.ndarray:
    """The gradient of `x`, given that of `x[rows]`, where the row -1 stood for none."""
    gradient = np.zeros(x.shape, x.dtype)
    add_into(gradient, rows, dout)
    return gradient


def window_rows(x: LoDTensor, length: int, start: int) -> np.ndarray:
    """For each row, the rows of its window, with -1 for those beyond its sequence."""
    offsets, sequences = x.lod[-1], x.segment_ids()[:, None]
    rows = np.arange(x.shape[0])[:, None] + np.arange(start, start + length)
    return np.where((offsets[sequences] <= rows) & (rows < offsets[sequences + 1]), rows, -1)


def _contexts(x: LoDTensor, length: int, start: int) -> np.ndarray:
    return take_rows(x.data, window_rows(x, length, start).reshape(-1)).reshape(x.shape[0], length * x.shape[1])


def _pooled_dtype(dtype: np.dtype, pooltype: str) -> np.dtype:
    return sum_dtype(dtype) if pooltype == "SUM" else dtype


def _end_rows(offsets: np.ndarray, pooltype: str) -> np.ndarray:
    return np.where(offsets[1:] == offsets[:-1], -1, offsets[:-1] if pooltype == "FIRST" else offsets[1:] - 1)


def _weighted(rows: np.ndarray, offsets: np.ndarray, pooltype: str) -> np.ndarray:
    if pooltype == "SUM":
        return rows
    lengths = np.maximum(offsets[1:] - offsets[:-1], 1).astype(rows.dtype)[:, None]
    return rows / (lengths if pooltype == "AVERAGE" else np.sqrt(lengths))


def _widened(data: np.ndarray) -> np.ndarray:
    return as_matrix(data if data.dtype.kind == "f" else data.astype(np.int64, copy=False))
