"""The inner loops of LSTMs, GRUs and attention, on C-contiguous matrices that hold sequences end to end.

The compiled kernels take float32, and their twins any float. A recurrence visits `rows[starts[t]:starts[t + 1]]` at
step `t`. The i-th of those rows belongs to sequence i, so the sequences and their states are ordered longest first.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from recordkit.kernels import Kernel, compiled, twin_of

_BLOCK = 256  # The queries whose scores are held at once, so that memory grows only with a sequence's length.


def for_dtype(kernel: Kernel, dtype: np.dtype) -> Kernel:
    """The kernel for float32, and its twin for float64, which is too rare to be worth its time in every build."""
    return kernel if dtype == np.float32 else twin_of(kernel)


@compiled
def lstm_forward(
    input: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    h0: np.ndarray,
    c0: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's hidden state, cell and gates: candidate, input, forget, output.

    `bias` has a row for each gate, and then the peepholes of the last three.
    """
    hidden, cell = np.empty((2, len(input), len(weight)), input.dtype)
    gates, h, c = np.empty_like(input), h0, c0
    for start, stop in pairwise(starts):
        at, h, c = rows[start:stop], h[: stop - start], c[: stop - start]
        candidate, keep, forget, show = np.split(input[at] + bias[:4].ravel() + h @ weight, 4, 1)
        candidate, keep, forget = np.tanh(candidate), _sigmoid(keep + c * bias[4]), _sigmoid(forget + c * bias[5])
        c = candidate * keep + c * forget
        show = _sigmoid(show + c * bias[6])
        h = np.tanh(c) * show
        hidden[at], cell[at], gates[at] = h, c, np.hstack([candidate, keep, forget, show])
    return hidden, cell, gates


@compiled
def lstm_backward(
    dhidden: np.ndarray,
    dcell: np.ndarray | None,
    gates: np.ndarray,
    cell: np.ndarray,
    previous_cell: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    batch: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The gradients of the input, and of the two initial states of the `batch` sequences."""
    dinput, (dh0, dc0) = np.empty_like(gates), np.zeros((2, batch, len(weight)), gates.dtype)
    for stop, start in pairwise(starts[::-1]):
        at, active = rows[start:stop], stop - start
        (candidate, keep, forget, show), squashed = np.split(gates[at], 4, 1), np.tanh(cell[at])
        dh = dh0[:active] + dhidden[at]
        dshow = dh * squashed * show * (1 - show)
        dc = dc0[:active] + (0 if dcell is None else dcell[at]) + dh * show * (1 - squashed**2) + dshow * bias[6]
        dkeep, dforget = dc * candidate * keep * (1 - keep), dc * previous_cell[at] * forget * (1 - forget)
        dinput[at] = dgates = np.hstack([dc * keep * (1 - candidate**2), dkeep, dforget, dshow])
        dh0[:active], dc0[:active] = dgates @ weight.T, dc * forget + dkeep * bias[4] + dforget * bias[5]
    return dinput, dh0, dc0


@compiled
def gru_forward(
    input: np.ndarray,
    gate_weight: np.ndarray,
    candidate_weight: np.ndarray,
    bias: np.ndarray,
    h0: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    origin_mode: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's hidden state and gates: update, reset, candidate. `bias` has a row for each."""
    size, h = len(candidate_weight), h0
    hidden, gates = np.empty((len(input), size), input.dtype), np.empty_like(input)
    for start, stop in pairwise(starts):
        at, h = rows[start:stop], h[: stop - start]
        sums = input[at] + bias.ravel()
        update, reset = np.split(_sigmoid(sums[:, : 2 * size] + h @ gate_weight), 2, 1)
        candidate = np.tanh(sums[:, 2 * size :] + (reset * h) @ candidate_weight)
        h = h + (1 - update if origin_mode else update) * (candidate - h)
        hidden[at], gates[at] = h, np.hstack([update, reset, candidate])
    return hidden, gates


@compiled
def gru_backward(
    dhidden: np.ndarray,
    gates: np.ndarray,
    previous_hidden: np.ndarray,
    gate_weight: np.ndarray,
    candidate_weight: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    batch: int,
    origin_mode: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of the input, and of the initial states of the `batch` sequences."""
    dinput, dh0 = np.empty_like(gates), np.zeros((batch, len(candidate_weight)), gates.dtype)
    for stop, start in pairwise(starts[::-1]):
        at, active = rows[start:stop], stop - start
        (update, reset, candidate), h = np.split(gates[at], 3, 1), previous_hidden[at]
        dh, share = dh0[:active] + dhidden[at], 1 - update if origin_mode else update
        dupdate = dh * (h - candidate if origin_mode else candidate - h) * update * (1 - update)
        dcandidate = dh * share * (1 - candidate**2)
        dproduct = dcandidate @ candidate_weight.T
        dgates = np.hstack([dupdate, dproduct * h * reset * (1 - reset)])
        dinput[at] = np.hstack([dgates, dcandidate])
        dh0[:active] = dh * (1 - share) + dproduct * reset + dgates @ gate_weight.T
    return dinput, dh0


@compiled
def attention_forward(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, offsets: np.ndarray, heads: int, causal: bool
) -> np.ndarray:
    """Scaled dot-product attention within each sequence. A head is a run of columns."""
    out = np.empty_like(v)
    for queries, keys, weights in _attention_weights(q, k, offsets, heads, causal):
        _by_head(out, heads)[:, queries] = weights @ _by_head(v, heads)[:, keys]
    return out


@compiled
def attention_backward(
    dout: np.ndarray,
    out: np.ndarray,
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    offsets: np.ndarray,
    heads: int,
    causal: bool,
) -> tuple[np.ndarray, ...]:
    """The gradients of `q`, `k` and `v`. The weights are computed again, which spares storing a square of them."""
    gradients = np.zeros_like(q), np.zeros_like(k), np.zeros_like(v)
    blocks = _attention_weights(q, k, offsets, heads, causal)
    dq, dk, dv, dout, out, q, k, v = (_by_head(matrix, heads) for matrix in (*gradients, dout, out, q, k, v))
    for queries, keys, weights in blocks:
        mean = (dout[:, queries] * out[:, queries]).sum(2, keepdims=True)
        dscores = weights * (dout[:, queries] @ v[:, keys].swapaxes(1, 2) - mean) / math.sqrt(q.shape[2])
        dq[:, queries] = dscores @ k[:, keys]
        dk[:, keys] += dscores.swapaxes(1, 2) @ q[:, queries]
        dv[:, keys] += weights.swapaxes(1, 2) @ dout[:, queries]
    return gradients


def _attention_weights(
    q: np.ndarray, k: np.ndarray, offsets: np.ndarray, heads: int, causal: bool
) -> Iterator[tuple[slice, slice, np.ndarray]]:
    """Yield the rows of a block of queries, the rows of their sequence's keys, and each head's weights."""
    q, k = _by_head(q, heads), _by_head(k, heads)
    for start, stop in pairwise(offsets):
        for first in range(start, stop, _BLOCK):
            last = min(first + _BLOCK, stop)
            scores = q[:, first:last] @ k[:, start:stop].swapaxes(1, 2) / math.sqrt(q.shape[2])
            if causal:
                scores[:, np.arange(first, last)[:, None] < np.arange(start, stop)] = -np.inf
            weights = np.exp(scores - scores.max(2, keepdims=True))
            yield slice(first, last), slice(start, stop), weights / weights.sum(2, keepdims=True)


def _by_head(matrix: np.ndarray, heads: int) -> np.ndarray:
    return matrix.reshape(len(matrix), heads, matrix.shape[1] // heads).swapaxes(0, 1)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * x)  # This form cannot overflow.
