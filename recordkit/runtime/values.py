"""The values that ops take and give."""

from __future__ import annotations

from typing import Any, TypeAlias

from recordkit.errors import UsageError
from recordkit.runtime.picked_rows import PickedRows
from recordkit.tensor.checking import checked_tensor
from recordkit.tensor.dense import Tensor
from recordkit.tensor.lod import LoDTensor, assemble, field_name_of, first_null
from recordkit.tensor.selected_rows import SelectedRows

Value: TypeAlias = LoDTensor | SelectedRows


def as_value(operand: Any) -> Value:
    """An array, a tensor, a number or a nested list as a value, sharing its memory. There is no rank 0."""
    if isinstance(operand, SelectedRows) or (isinstance(operand, LoDTensor) and operand.shape):
        return operand
    tensor = LoDTensor(operand)
    return tensor if tensor.shape else assemble(tensor.data.reshape(1), [])


def checked_value(value: Value, name: str) -> Value:
    """Refuse a value whose parts were replaced by ones that disagree, as it could be saved but never loaded."""
    if isinstance(value, SelectedRows):
        return SelectedRows(value.rows, value.value, value.height)
    return checked_tensor(value, name)


def copy_of(value: Value) -> Value:
    if isinstance(value, SelectedRows):
        return SelectedRows(value.rows.copy(), Tensor(value.value.data.copy(), value.value.layout), value.height)
    return value.copy()


def settled(value: Value) -> Value:
    """The value as the user may keep it: no longer reading through to another array."""
    if isinstance(value, PickedRows):
        return assemble(value.data, value.lod, layout=value.layout)
    return value


def require_numbers(tensor: LoDTensor, slot: str) -> None:
    """Refuse text, and nulls, which are stored as zeros and would train as such."""
    if (record := first_null(tensor)) is not None:
        field = f", the field {name!r}," if (name := field_name_of(tensor)) else ""
        raise UsageError(
            f"{slot}{field} has a null in record {record} of {len(tensor)}, and ops do not compute on nulls. "
            "Fill them in or leave those records out; .valid() finds them."
        )
    if not tensor.type.is_number:
        raise UsageError(f"{slot} holds {tensor.type}, and ops compute only on numbers. Tokenize or decode it first.")
