"""The linear-chain conditional random field, over the innermost sequences.

A path of tags scores its first tag's start, every tag's emission, every move from one tag to the next, and its last
tag's end. Scores are added as float64 logarithms, so a sequence may be long and a move forbidden by -inf.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from recordkit.errors import UsageError
from recordkit.kernels.rows import sum_segments
from recordkit.ops.checks import (
    flat_indices,
    require_float,
    require_indices,
    require_lod,
    require_one_dtype,
    require_rank,
    require_same_sequences,
    require_shape,
    require_within,
)
from recordkit.ops.time_steps import TimeSteps
from recordkit.runtime import Spec, register_op
from recordkit.runtime.symbols import Operand, Result
from recordkit.tensor.lod import LoDTensor, assemble


def linear_chain_crf(input: Operand, transition: Operand, label: Operand) -> Result:
    """The negative log-likelihood of each sequence's tags in `label`, as a column. An empty sequence gives 0.

    `input` has a score for each tag in each row. `transition` is `[tags + 2, tags]`: the scores for starting with a
    tag, those for ending with it, and then a row for each tag of the scores for moving from it.
    """
    return _crf(input, transition, label)[0]


@register_op("linear_chain_crf", outputs=["LogLikelihood", "Alpha"])
def _crf(emission: LoDTensor, transition: LoDTensor, label: LoDTensor) -> tuple[LoDTensor, np.ndarray]:
    tags, (firsts, lasts) = _tags(label, emission), _ends(emission)
    start, end, moves = _parts(transition)
    alpha = emission.data.astype(np.float64, order="C")  # For each tag, the log of the sum over all paths up to it.
    alpha[firsts] += start
    for before, rows in _moves(emission):
        alpha[rows] += _log_sum_exp(alpha[before, :, None] + moves)
    entering = moves[np.roll(tags, 1), tags]
    entering[firsts] = start[tags[firsts]]
    losses = -(entering + emission.data[np.arange(len(tags)), tags])
    losses[lasts] += _log_sum_exp(alpha[lasts] + end) - end[tags[lasts]]
    sums = sum_segments(losses[:, None], None, emission.lod[-1])
    return assemble(sums.astype(emission.dtype), emission.lod[:-1]), alpha


@_crf.infer
def _infer_crf(emission: Spec, transition: Spec, label: Spec) -> tuple[Spec, Spec]:
    _check(emission, transition, label)
    return emission.with_shape((-1, 1), emission.lod_level - 1), Spec(emission.shape, np.dtype(np.float64))


@_crf.grad("Emission", "Transition")
def _crf_grad(
    dlog_likelihood: LoDTensor, emission: LoDTensor, transition: LoDTensor, label: LoDTensor, alpha: LoDTensor
) -> tuple[np.ndarray, np.ndarray]:
    """How often the model expects each tag and move, less how often the labels have it."""
    tags, (firsts, lasts) = flat_indices(label), _ends(emission)
    _, end, moves = _parts(transition)
    weights = dlog_likelihood.data[emission.segment_ids(), 0].astype(np.float64)
    expected, dmoves = np.zeros(emission.shape), np.zeros_like(moves)
    expected[lasts] = weights[lasts, None] * _shares(alpha.data[lasts] + end)
    for before, rows in reversed(list(_moves(emission))):
        pairs = _shares(alpha.data[before, :, None] + moves) * expected[rows, None]
        expected[before] = pairs.sum(2)
        dmoves += pairs.sum(0)
    expected[np.arange(len(tags)), tags] -= weights
    weights[firsts] = 0  # No move leads to them.
    dmoves -= np.bincount(np.roll(tags, 1) * len(moves) + tags, weights, moves.size).reshape(moves.shape)
    return expected, np.vstack([expected[firsts].sum(0), expected[lasts].sum(0), dmoves])


def crf_decoding(input: Operand, transition: Operand, label: Operand | None = None) -> Result:
    """The likeliest tags of each sequence, as an int64 column with the LoD of `input`. See `linear_chain_crf`.

    With `label` it gives instead, as in Fluid, 1 where that tag is the label and 0 elsewhere.
    """
    return _decode(input, transition, label)


@register_op("crf_decoding", outputs=["ViterbiPath"])
def _decode(emission: LoDTensor, transition: LoDTensor, label: LoDTensor | None = None) -> np.ndarray:
    (firsts, lasts), (start, end, moves) = _ends(emission), _parts(transition)
    best, steps = emission.data.astype(np.float64, order="C"), list(_moves(emission))
    best[firsts] += start
    for before, rows in steps:
        best[rows] += (best[before, :, None] + moves).max(1)
    path = np.zeros(len(best), np.int64)
    path[lasts] = (best[lasts] + end).argmax(1)
    for before, rows in reversed(steps):
        path[before] = (best[before] + moves.T[path[rows]]).argmax(1)
    return (path if label is None else (path == _tags(label, emission)).astype(np.int64))[:, None]


@_decode.infer
def _infer_decode(emission: Spec, transition: Spec, label: Spec | None) -> Spec:
    _check(emission, transition, label)
    return Spec((emission.shape[0], 1), np.dtype(np.int64), emission.lod_level)


def _check(emission: Spec, transition: Spec, label: Spec | None) -> None:
    require_float("Emission", emission)
    require_lod("Emission", emission)
    require_rank("Emission", emission, 2)
    require_one_dtype(emission, transition)
    if not (tags := emission.shape[1]):
        raise UsageError("Emission has no columns, and needs one for each tag.")
    require_shape("Transition", transition, (tags + 2 if tags > 0 else -1, tags), "the starts, the ends and the moves")
    if label is not None:
        require_indices("Label", label)
        require_shape("Label", label, (emission.shape[0], *label.shape[1:]), "a tag for each row of Emission")


def _tags(label: LoDTensor, emission: LoDTensor) -> np.ndarray:
    require_same_sequences("Label", label, "Emission", emission)
    require_within("The label", label.data, emission.shape[1], f"there are {emission.shape[1]} tags")
    return flat_indices(label)


def _parts(transition: LoDTensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    scores = transition.data.astype(np.float64)
    return scores[0], scores[1], scores[2:]


def _ends(emission: LoDTensor) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last row of each sequence that has any."""
    bounds = np.unique(emission.lod[-1])
    return bounds[:-1], bounds[1:] - 1


def _moves(emission: LoDTensor) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield, for each step after the first, the rows that it comes from and those that it comes to."""
    steps = TimeSteps(emission)
    for start, stop in pairwise(steps.starts[1:]):
        yield steps.rows[start:stop] - 1, steps.rows[start:stop]


def _powers(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`exp(scores - shift)`, its sum over axis 1, and the shift. Where all are -inf the powers are 0, and not NaN."""
    largest = scores.max(1, keepdims=True)
    powers = np.exp(scores - np.maximum(largest, -1e300))
    return powers, np.maximum(powers.sum(1, keepdims=True), 1), largest


def _log_sum_exp(scores: np.ndarray) -> np.ndarray:
    _, total, shift = _powers(scores)
    return (np.log(total) + shift)[:, 0]


def _shares(scores: np.ndarray) -> np.ndarray:
    powers, total, _ = _powers(scores)
    return powers / total
