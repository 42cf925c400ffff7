"""What the ops' shape inference has in common. The runtime adds the op's name and its inputs' types to a message."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from recordkit.errors import OutOfRangeError, UsageError
from recordkit.formats.fluid_tensors import DTYPE_CODES
from recordkit.runtime.spec import Spec, shape_text, shapes_agree
from recordkit.tensor.lod import LoDTensor
from recordkit.tensor.types import FieldType

Shape = tuple[int, ...]

FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


def require_float(slot: str, spec: Spec) -> None:
    if spec.dtype not in FLOATS:
        raise UsageError(f"{slot} must be float32 or float64, not {spec.dtype}. Use ops.cast() first.")


def require_number(slot: str, spec: Spec) -> None:
    if spec.dtype.kind not in "iu" and spec.dtype not in FLOATS:
        raise UsageError(f"{slot} must be integers, float32 or float64, not {spec.dtype}. Use ops.cast() first.")


def require_integer(slot: str, spec: Spec) -> None:
    if spec.dtype.kind not in "iu":
        raise UsageError(f"{slot} must be integers, not {spec.dtype}. Use ops.cast() first.")


def require_one_dtype(*specs: Spec) -> None:
    for spec in specs[1:]:
        if spec.dtype != specs[0].dtype:
            raise UsageError(f"The inputs mix {specs[0].dtype} and {spec.dtype}. Use ops.cast() on one of them.")


def require_shape(slot: str, spec: Spec, shape: Sequence[int], reason: str) -> None:
    if not shapes_agree(spec.shape, shape):
        raise UsageError(f"{slot} has the shape {shape_text(spec.shape)}, but must have {shape_text(shape)}, {reason}.")


def require_rank(slot: str, spec: Spec, rank: int) -> None:
    if spec.rank != rank:
        raise UsageError(f"{slot} must have {rank} dimensions, not {spec.rank}. Use ops.reshape() first.")


def require_lod(slot: str, spec: Spec) -> None:
    if not spec.lod_level:
        raise UsageError(f"{slot} must hold sequences, but has no LoD. Give it one with ops.lod_reset().")


def require_column(slot: str, spec: Spec) -> None:
    if not shapes_agree(spec.shape[1:], (1,) * (spec.rank - 1)):
        raise UsageError(f"{slot} must have one number in each row, not {shape_text(spec.shape[1:])}.")


def require_indices(slot: str, spec: Spec) -> None:
    require_column(slot, spec)
    if spec.shape[0]:  # An empty list has no dtype of its own.
        require_integer(slot, spec)


def require_within(what: str, values: np.ndarray, count: int, place: str) -> None:
    if values.size and (values.min() < 0 or values.max() >= count):
        position = int(((values < 0) | (values >= count)).argmax())
        raise OutOfRangeError(
            f"{what} {values.flat[position]}, at position {position}, is out of range: {place}, numbered from 0."
        )


def require_below(name: str, value: float, limit: float) -> None:
    if not isinstance(value, numbers.Real) or not 0 <= value < limit:
        raise UsageError(f"{name} must be a number from 0 to below {limit}, not {value!r}.")


def require_count(slot: str, count: int, of: str, sequences: int) -> None:
    if count != sequences:
        raise UsageError(f"{slot} has {count} entries, but {of} has {sequences} sequences. Give one for each.")


def require_same_sequences(slot: str, tensor: LoDTensor, of: str, sequences: LoDTensor) -> None:
    """A tensor with no LoD passes, as it is taken to follow the other's."""
    if tensor.lod and not np.array_equal(tensor.lod[-1], sequences.lod[-1]):
        raise UsageError(f"The sequences of {slot} differ in length from those of {of}. Give both the same LoD.")


def same_floats(x: Spec) -> Spec:
    """The inference of an op that maps each float to another."""
    require_float("X", x)
    return x


def axis_of(axis: int, rank: int) -> int:
    if not isinstance(axis, int) or not -rank <= axis < rank:
        raise UsageError(f"There is no axis {axis!r} among {rank} dimensions. Use {-rank} to {rank - 1}.")
    return axis % rank


def size_of(shape: Sequence[int]) -> int:
    """The number of elements, or -1 if that is not known yet."""
    return -1 if min(shape, default=0) < 0 else math.prod(shape)


def common_layout(*specs: Spec) -> str | None:
    """The layout that any of several tensors states, for an op that lines up their elements."""
    stated = sorted({spec.layout for spec in specs if spec.layout in ("NCHW", "NHWC")})
    if len(stated) > 1:
        raise UsageError("The inputs mix the layouts NCHW and NHWC. Use ops.transfer_layout() on one of them.")
    return stated[0] if stated else next((spec.layout for spec in specs if spec.layout), None)


def dtype_of(dtype: Any) -> np.dtype:
    """A dtype from one of Fluid's codes, or from a name such as "float32"."""
    if isinstance(dtype, int):
        if dtype not in DTYPE_CODES:
            raise UsageError(f'There is no dtype with the code {dtype}. Name it instead, as in "float32".')
        return DTYPE_CODES[dtype]
    type = FieldType(dtype)
    if not type.is_number or type.levels or type.shape:
        raise UsageError(f'{type} is not a dtype. Use one such as "float32" or "int64".')
    return type.dtype


def sum_dtype(dtype: np.dtype) -> np.dtype:
    """Bools and small integers are counted in int64, since their own range would soon wrap."""
    return np.dtype(np.int64) if dtype.kind != "f" and dtype.itemsize < 4 else dtype


def listed(op: str, inputs: Any) -> Sequence[Any]:
    """The inputs of an op that takes a list. An array would pass for one, as the list of its rows."""
    if not isinstance(inputs, list | tuple):
        raise UsageError(f"{op} takes a list of tensors, not one {type(inputs).__name__}. Write {op}([a, b]).")
    return inputs


def flat_indices(tensor: LoDTensor) -> np.ndarray:
    """Ids, labels or lengths as the kernels take them. A uint64 too large for that becomes negative."""
    return np.ascontiguousarray(tensor.data, np.int64).reshape(-1)
