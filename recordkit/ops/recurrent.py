"""The LSTM and the GRU, over the innermost sequences. A step computes only the sequences that have not ended."""

from __future__ import annotations

import numpy as np

from recordkit.kernels.sequence_models import for_dtype, gru_backward, gru_forward, lstm_backward, lstm_forward
from recordkit.ops.checks import (
    require_count,
    require_float,
    require_lod,
    require_one_dtype,
    require_rank,
    require_shape,
)
from recordkit.ops.time_steps import TimeSteps
from recordkit.runtime import Spec, register_op
from recordkit.runtime.picked_rows import as_matrix
from recordkit.runtime.symbols import Operand, Result
from recordkit.tensor.lod import LoDTensor


def dynamic_lstm(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    h_0: Operand | None = None,
    c_0: Operand | None = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
) -> tuple[Result, Result]:
    """The hidden state and the cell, of D numbers each, at every row of `input`. Both keep its LoD.

    `input` is already projected to 4 D columns, and `weight` is `[D, 4 D]`. The gates lie in the order candidate,
    input, forget, output. `bias` is `[1, 4 D]`, or with peepholes `[1, 7 D]`: the last three gates then also see the
    cell, and the output gate the new one. `h_0` and `c_0` have a row for each sequence, and are zeros if left out.
    """
    hidden, cell, _ = _lstm(input, weight, bias, h_0, c_0, use_peepholes=use_peepholes, is_reverse=is_reverse)
    return hidden, cell


@register_op("lstm", outputs=["Hidden", "Cell", "Gates"])
def _lstm(
    input: LoDTensor,
    weight: LoDTensor,
    bias: LoDTensor | None = None,
    h0: LoDTensor | None = None,
    c0: LoDTensor | None = None,
    *,
    use_peepholes: bool = True,
    is_reverse: bool = False,
) -> tuple[np.ndarray, ...]:
    steps = TimeSteps(input, is_reverse)
    states = _initial("H0", h0, weight, steps), _initial("C0", c0, weight, steps)
    return for_dtype(lstm_forward, input.dtype)(
        as_matrix(input.data), as_matrix(weight.data), _bias_rows(bias, weight, 7), *states, steps.rows, steps.starts
    )


@_lstm.infer
def _infer_lstm(
    input: Spec, weight: Spec, bias: Spec | None, h0: Spec | None, c0: Spec | None, use_peepholes: bool
) -> tuple[Spec, ...]:
    hidden = _infer_hidden(input, weight, 4, H0=h0, C0=c0)
    if use_peepholes:
        _require_bias(bias, weight, 7, "for 4 gates and 3 peepholes. Without those, pass use_peepholes=False")
    else:
        _require_bias(bias, weight, 4, "for 4 gates")
    return hidden, hidden, input.with_shape(input.shape)


@_lstm.grad("Input", "Weight", "Bias", "H0", "C0")
def _lstm_grad(
    dhidden: LoDTensor | None,
    dcell: LoDTensor | None,
    weight: LoDTensor,
    bias: LoDTensor | None,
    h0: LoDTensor | None,
    c0: LoDTensor | None,
    hidden: LoDTensor,
    cell: LoDTensor,
    gates: LoDTensor,
    use_peepholes: bool,
    is_reverse: bool,
) -> tuple[np.ndarray | None, ...]:
    steps = TimeSteps(hidden, is_reverse)
    previous_cell = steps.previous(cell.data, _initial("C0", c0, weight, steps))
    dinput, dh0, dc0 = for_dtype(lstm_backward, hidden.dtype)(
        np.zeros_like(hidden.data) if dhidden is None else as_matrix(dhidden.data),
        None if dcell is None else as_matrix(dcell.data),
        gates.data,
        cell.data,
        previous_cell,
        as_matrix(weight.data),
        _bias_rows(bias, weight, 7),
        steps.rows,
        steps.starts,
        len(steps.order),
    )
    dweight = steps.previous(hidden.data, _initial("H0", h0, weight, steps)).T @ dinput
    dbias = None
    if bias is not None:
        peeps = zip(np.split(dinput, 4, 1)[1:], [previous_cell, previous_cell, cell.data], strict=True)
        dpeepholes = [np.einsum("ij,ij->j", *pair) for pair in peeps if use_peepholes]
        dbias = np.concatenate([dinput.sum(0), *dpeepholes]).reshape(bias.shape)
    return dinput, dweight, dbias, steps.by_sequence(dh0), steps.by_sequence(dc0)


def dynamic_gru(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    h_0: Operand | None = None,
    is_reverse: bool = False,
    origin_mode: bool = False,
) -> Result:
    """The hidden state, of D numbers, at every row of `input`, with its LoD.

    `input` is already projected to 3 D columns: the update gate `u`, the reset gate and the candidate `c`. `weight`
    has the shape `[D, 3 D]`, but holds a `[D, 2 D]` matrix for the gates and then a `[D, D]` one for the candidate.
    Unlike in PyTorch, the state is reset before that product. The new state is `(1 - u) * h + u * c`, and
    `origin_mode` swaps those two weights. `bias` is `[1, 3 D]`, and `h_0` has a row for each sequence.
    """
    return _gru(input, weight, bias, h_0, is_reverse=is_reverse, origin_mode=origin_mode)[0]


@register_op("gru", outputs=["Hidden", "Gates"])
def _gru(
    input: LoDTensor,
    weight: LoDTensor,
    bias: LoDTensor | None = None,
    h0: LoDTensor | None = None,
    *,
    is_reverse: bool = False,
    origin_mode: bool = False,
) -> tuple[np.ndarray, ...]:
    steps = TimeSteps(input, is_reverse)
    return for_dtype(gru_forward, input.dtype)(
        as_matrix(input.data),
        *_gru_matrices(weight),
        _bias_rows(bias, weight, 3),
        _initial("H0", h0, weight, steps),
        steps.rows,
        steps.starts,
        origin_mode,
    )


@_gru.infer
def _infer_gru(input: Spec, weight: Spec, bias: Spec | None, h0: Spec | None) -> tuple[Spec, ...]:
    hidden = _infer_hidden(input, weight, 3, H0=h0)
    _require_bias(bias, weight, 3, "for 3 gates")
    return hidden, input.with_shape(input.shape)


@_gru.grad("Input", "Weight", "Bias", "H0")
def _gru_grad(
    dhidden: LoDTensor,
    weight: LoDTensor,
    bias: LoDTensor | None,
    h0: LoDTensor | None,
    hidden: LoDTensor,
    gates: LoDTensor,
    is_reverse: bool,
    origin_mode: bool,
) -> tuple[np.ndarray | None, ...]:
    steps, size = TimeSteps(hidden, is_reverse), weight.shape[0]
    previous = steps.previous(hidden.data, _initial("H0", h0, weight, steps))
    dinput, dh0 = for_dtype(gru_backward, hidden.dtype)(
        as_matrix(dhidden.data),
        gates.data,
        previous,
        *_gru_matrices(weight),
        steps.rows,
        steps.starts,
        len(steps.order),
        origin_mode,
    )
    dgate_weight = previous.T @ dinput[:, : 2 * size]
    previous *= gates.data[:, size : 2 * size]  # The candidate sees the state after its reset.
    dweight = np.concatenate([dgate_weight, previous.T @ dinput[:, 2 * size :]], None).reshape(weight.shape)
    return dinput, dweight, None if bias is None else dinput.sum(0).reshape(bias.shape), steps.by_sequence(dh0)


def _gru_matrices(weight: LoDTensor) -> tuple[np.ndarray, np.ndarray]:
    size, flat = weight.shape[0], weight.data.ravel()
    return flat[: 2 * size * size].reshape(size, 2 * size), flat[2 * size * size :].reshape(size, size)


def _infer_hidden(input: Spec, weight: Spec, gates: int, **states: Spec | None) -> Spec:
    require_float("Input", input)
    require_lod("Input", input)
    require_rank("Weight", weight, 2)
    require_one_dtype(input, weight, *filter(None, states.values()))
    size = weight.shape[0]
    if size < 0:  # This weight is fed, so its rows are not known yet.
        size = weight.shape[1] // gates
    require_shape("Weight", weight, (size, gates * size), f"which is [D,{gates}D] for a state of D numbers")
    require_shape("Input", input, (-1, gates * size), f"for {gates} gates. Project it first, as with layers.Linear")
    for slot, state in states.items():
        if state is not None:
            require_shape(slot, state, (-1, size), "a state for each sequence")
    return input.with_shape((input.shape[0], size))


def _require_bias(bias: Spec | None, weight: Spec, rows: int, reason: str) -> None:
    if bias is not None:
        require_one_dtype(weight, bias)
        size = rows * weight.shape[0]
        require_shape("Bias", bias, (size,) if bias.rank == 1 else (1, size), reason)


def _bias_rows(bias: LoDTensor | None, weight: LoDTensor, rows: int) -> np.ndarray:
    """The bias as the kernels take it, with zeros for all that it lacks."""
    padded = np.zeros((rows, weight.shape[0]), weight.dtype)
    if bias is not None:
        padded.ravel()[: bias.data.size] = bias.data.ravel()
    return padded


def _initial(slot: str, state: LoDTensor | None, weight: LoDTensor, steps: TimeSteps) -> np.ndarray:
    """The state before the first step, longest sequence first."""
    if state is None:
        return np.zeros((len(steps.order), weight.shape[0]), weight.dtype)
    require_count(slot, state.shape[0], "Input", len(steps.order))
    return as_matrix(state.data[steps.order])
