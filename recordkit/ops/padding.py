"""Between sequences and padded tensors. Outer LoD levels stay, and then count the padded sequences."""

from __future__ import annotations

from typing import Any

import numpy as np

from recordkit.arguments import whole_number
from recordkit.errors import OutOfRangeError, UsageError
from recordkit.ops.checks import (
    dtype_of,
    flat_indices,
    require_column,
    require_count,
    require_integer,
    require_lod,
    size_of,
)
from recordkit.ops.elementwise import summed_to
from recordkit.runtime import Spec, register_op
from recordkit.runtime.spec import shape_text, shapes_agree
from recordkit.runtime.symbols import Operand, Result
from recordkit.tensor.lod import LoDTensor, assemble
from recordkit.tensor.offsets import offsets_from_lengths


def sequence_pad(x: Operand, pad_value: Operand = 0, maxlen: int | None = None) -> tuple[Result, Result]:
    """The sequences padded to `maxlen`, or to the longest, and their lengths. `pad_value` is a number or a row."""
    padded, lengths = _pad(x, pad_value, padded_length=-1 if maxlen is None else maxlen)
    return padded, lengths


@register_op("sequence_pad", outputs=["Out", "Length"])
def _pad(x: LoDTensor, pad_value: LoDTensor, *, padded_length: int = -1) -> tuple[LoDTensor, LoDTensor]:
    lengths = np.diff(x.lod[-1])
    longest = int(lengths.max(initial=0))
    if 0 <= padded_length < longest:
        raise UsageError(f"A sequence of {longest} rows does not fit a padded length of {padded_length}.")
    fill = pad_value.data.astype(x.dtype)
    if x.dtype.kind != "f" and not np.array_equal(fill, pad_value.data):
        raise UsageError(f"The PadValue {pad_value.data.tolist()} does not fit {x.dtype}. Choose a value that does.")
    present = _present(lengths, max(longest, padded_length))
    padded = np.empty(present.shape + x.shape[1:], x.dtype)
    padded[...] = fill.reshape(()) if fill.size == 1 else fill
    padded[present] = x.data
    return assemble(padded, x.lod[:-1]), assemble(lengths, x.lod[:-1])


@_pad.infer
def _infer_pad(x: Spec, pad_value: Spec, padded_length: int) -> tuple[Spec, Spec]:
    require_lod("X", x)
    if size_of(pad_value.shape) not in (1, -1) and not shapes_agree(pad_value.shape, x.shape[1:]):
        raise UsageError(f"PadValue must be one number or a row of X, {shape_text(x.shape[1:])}.")
    shape = (-1, whole_number("padded_length", padded_length, least=-1), *x.shape[1:])
    return x.with_shape(shape, x.lod_level - 1), Spec((-1,), np.dtype(np.int64), x.lod_level - 1)


@_pad.grad("X")
def _pad_grad(dout: LoDTensor, length: LoDTensor) -> np.ndarray:
    return dout.data[_present(length.data, dout.shape[1])]


@_pad.grad("PadValue")
def _pad_grad_value(dout: LoDTensor, pad_value: LoDTensor, length: LoDTensor) -> np.ndarray:
    padding = dout.data[~_present(length.data, dout.shape[1])]
    return summed_to(padding, () if pad_value.data.size == 1 else pad_value.shape).reshape(pad_value.shape)


def sequence_unpad(x: Operand, length: Operand) -> Result:
    """The first `length[i]` rows of each `x[i]`, as sequences. A matrix gives rows of one element."""
    return _unpad(x, length)


@register_op("sequence_unpad")
def _unpad(x: LoDTensor, length: LoDTensor) -> LoDTensor:
    lengths = flat_indices(length)
    require_count("Length", len(lengths), "X", x.shape[0])
    if (outside := (lengths < 0) | (lengths > x.shape[1])).any():
        raise OutOfRangeError(f"The length {lengths[outside][0]} is not from 0 to the padded length, {x.shape[1]}.")
    rows = x.data[_present(lengths, x.shape[1])]
    return assemble(rows if rows.ndim > 1 else rows[:, None], [*x.lod, offsets_from_lengths(lengths)])


@_unpad.infer
def _infer_unpad(x: Spec, length: Spec) -> Spec:
    require_integer("Length", length)
    require_column("Length", length)
    if x.rank < 2:
        raise UsageError("X must have a dimension for the sequences and one for their rows.")
    return x.with_shape((-1, *(x.shape[2:] or (1,))), x.lod_level + 1)


@_unpad.grad("X")
def _unpad_grad(dout: LoDTensor, x: LoDTensor, length: LoDTensor) -> np.ndarray:
    gradient = np.zeros(x.shape, x.dtype)
    gradient[_present(flat_indices(length), x.shape[1])] = dout.data.reshape(dout.shape[0], *x.shape[2:])
    return gradient


def sequence_mask(x: Operand, maxlen: int | None = None, dtype: Any = "int64") -> Result:
    """For each length in `x`, that many ones and then zeros, up to `maxlen` or to the longest."""
    return _mask(x, maxlen=-1 if maxlen is None else maxlen, out_dtype=dtype)


@register_op("sequence_mask", outputs=["Y"])
def _mask(x: LoDTensor, *, maxlen: int = -1, out_dtype: Any = "int64") -> np.ndarray:
    return _present(x.data, int(x.data.max(initial=0)) if maxlen < 0 else maxlen).astype(dtype_of(out_dtype))


@_mask.infer
def _infer_mask(x: Spec, maxlen: int, out_dtype: Any) -> Spec:
    require_integer("X", x)
    return Spec((*x.shape, whole_number("maxlen", maxlen, least=-1)), dtype_of(out_dtype), x.lod_level)


def _present(lengths: np.ndarray, padded_length: int) -> np.ndarray:
    return np.arange(padded_length) < lengths[..., None]
