"""Checks of tensors and batches that a user has held, and whose `data` or `lod` may have been replaced since."""

from __future__ import annotations

import numpy as np

from recordkit.errors import UsageError
from recordkit.tensor.batch import Batch, assemble_batch, columns_of
from recordkit.tensor.dense import numeric_array
from recordkit.tensor.lod import LoDTensor, assemble, entry_counts, has_nulls, nulls_of
from recordkit.tensor.offsets import checked_lod
from recordkit.tensor.schema import Field, Schema

_REMEDY = "Make a new LoDTensor, and of that a new Batch, instead of replacing .data or .lod."


def checked_tensor(tensor: LoDTensor, name: str) -> LoDTensor:
    """Return a tensor that shares this one's memory, if its data, offsets and nulls still agree."""
    try:
        data = numeric_array(tensor.data)
        if not data.ndim:
            raise UsageError("Its data is one value, not a column.")
        checked = assemble(data, checked_lod(tensor.lod, len(data)), None, None, tensor.layout)
    except UsageError as error:
        raise _changed(name, str(error).partition(". ")[0].rstrip(".")) from None
    checked._element, checked._nulls = tensor._element, tensor._nulls if has_nulls(tensor) else None
    if checked._element is not None and (data.dtype, data.ndim) != (checked.type.dtype, 1):
        raise _changed(name, f"It holds {checked._element}, but its data is {data.dtype} of shape {data.shape}")
    counts = entry_counts(checked)[: checked.type.levels + 1]
    nulls = nulls_of(checked)
    if len(nulls) != len(counts) or any(c is not None and len(c) != n for c, n in zip(nulls, counts, strict=True)):
        raise _changed(name, "Its nulls belong to another number of entries")
    return checked


def checked_batch(batch: Batch) -> Batch:
    """Return the batch in the types that its tensors have by now, if they are whole and agree with each other."""
    columns = [(field, checked_tensor(tensor, field.name)) for field, tensor in columns_of(batch)]
    shared: dict[tuple[tuple[str, ...], int], np.ndarray] = {}
    for field, tensor in columns:
        if len(tensor) != len(batch):
            raise _changed(field.name, f"It has {len(tensor):,} records, but its batch has {len(batch):,}")
        for level, path in enumerate(_enclosing_lists(field)):
            if level >= len(tensor.lod) or not np.array_equal(
                shared.setdefault((path, level), tensor.lod[level]), tensor.lod[level]
            ):
                raise _changed(field.name, f"Its offsets differ from those of the list {'.'.join(path)!r} around it")
    schema = batch.schema
    if any(field.type != tensor.type for field, tensor in columns):
        schema = Schema(field._replace(type=tensor.type) for field, tensor in columns)
    return assemble_batch(schema, [tensor for _, tensor in columns], len(batch))


def _enclosing_lists(field: Field) -> list[tuple[str, ...]]:
    """Return the path of each list of objects that the field lies in, outermost first."""
    return [field.path[: keys + 1] for keys, count in enumerate(field.lists) for _ in range(count)]


def _changed(name: str, problem: str) -> UsageError:
    return UsageError(f"The tensor {name!r} was changed, and its parts no longer agree. {problem}. {_REMEDY}")
