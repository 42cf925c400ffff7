"""Ops on sequences of ids."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from recordkit.arguments import whole_number
from recordkit.errors import UsageError
from recordkit.ops.checks import require_column, require_integer, require_lod
from recordkit.ops.sequence_reductions import window_rows
from recordkit.runtime import Spec, register_op
from recordkit.runtime.symbols import Operand, Result
from recordkit.tensor.lod import LoDTensor, assemble
from recordkit.tensor.offsets import offsets_from_lengths


def sequence_erase(input: Operand, tokens: Sequence[int]) -> Result:
    """The sequences without those ids.

    >>> sequence_erase(LoDTensor([7, 0, 0, 8], [[0, 2, 3, 4]]), [0]).tolist()
    [[7], [], [8]]
    """
    return _erase(input, tokens=tokens)


@register_op("sequence_erase")
def _erase(x: LoDTensor, *, tokens: Sequence[int] = ()) -> LoDTensor:
    kept = ~np.isin(x.data.reshape(-1), tokens)
    return assemble(x.data[kept], [*x.lod[:-1], offsets_from_lengths(kept)[x.lod[-1]]])


@_erase.infer
def _infer_erase(x: Spec) -> Spec:
    _require_ids(x)
    return x.with_shape((-1, *x.shape[1:]))


def sequence_enumerate(input: Operand, win_size: int, pad_value: int = 0) -> Result:
    """For each id, a row of the `win_size` ids from it on, with `pad_value` past the end of its sequence."""
    return _enumerate(input, win_size=win_size, pad_value=pad_value)


@register_op("sequence_enumerate")
def _enumerate(x: LoDTensor, *, win_size: int, pad_value: int = 0) -> np.ndarray:
    return np.append(x.data, x.dtype.type(pad_value))[window_rows(x, win_size, 0)]


@_enumerate.infer
def _infer_enumerate(x: Spec, win_size: int, pad_value: int) -> Spec:
    _require_ids(x)
    if not np.iinfo(x.dtype).min <= whole_number("pad_value", pad_value) <= np.iinfo(x.dtype).max:
        raise UsageError(f"pad_value={pad_value} does not fit {x.dtype}. Choose a value that does.")
    return x.with_shape((x.shape[0], whole_number("win_size", win_size, least=1)))


def _require_ids(x: Spec) -> None:
    require_lod("X", x)
    require_integer("X", x)
    require_column("X", x)
