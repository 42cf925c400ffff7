"""A tensor in another type, with every value kept."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from recordkit.errors import BadValueError
from recordkit.tensor.lod import NULL, LoDTensor, Nulls, assemble, entry_counts, nulls_of, record_of
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.to_python import group
from recordkit.tensor.types import FieldType
from recordkit.tensor.values.exact import Misfit, converted, does_not_fit, is_utf8, json_text, time_from_text


def cast(tensor: LoDTensor, type: FieldType, name: str, *, rounds: bool = True) -> LoDTensor:
    """The same values as `type`, or a BadValueError for the field `name`. Only floats round, and only if `rounds`.

    Lists become fixed shapes and the reverse, and lists of one item become that item:

    >>> cast(LoDTensor([3.0, 4.0], [[0, 1, 2]]), FieldType("uint8"), "label").tolist()
    [3, 4]
    """
    if tensor.type == type:
        return tensor
    try:
        if tensor.type.element == "null":
            tensor = _as_nulls(tensor, type)
        elif tensor.type.element == "json" and type.element != "bytes":
            tensor = _from_json(tensor, type)
        while tensor.type.levels < type.levels and tensor.type.shape:
            tensor = _unfold(tensor)
        if type.element == "json" and tensor.type.levels >= type.levels:
            values = _entries(tensor, type.levels).tolist()
            return json_tensor(values, tensor.lod[: type.levels], nulls_of(tensor)[: type.levels + 1])
        return _with_element(_with_dimensions(tensor, type), type, rounds)
    except Misfit as misfit:
        raise BadValueError(name, misfit.index, misfit.problem) from None


def all_null(type: FieldType, lod: Sequence[np.ndarray], nulls: Nulls, codes: np.ndarray) -> LoDTensor:
    """A tensor with these outer levels, and then one whose entries are null with these `codes`."""
    count, below = len(codes), type.depth - len(lod)
    inner = [np.zeros(1 + (count if level == 0 else 0), np.int64) for level in range(below)]
    shape = (0 if below else count, *type.shape)
    # Wide rows share one zero, or a late embedding would take gigabytes in each chunk that was written before it.
    data = np.broadcast_to(np.zeros((), type.dtype), shape) if type.row_bytes > 16 else np.zeros(shape, type.dtype)
    return assemble(data, [*lod, *inner], type, [*nulls, codes, *[None] * (type.levels - len(lod))])


def json_tensor(values: Sequence[Any], lod: Sequence[np.ndarray], nulls: Nulls) -> LoDTensor:
    """A json tensor of `values`, which are the entries below `lod`. A Misfit's index is that of the record."""
    texts = _each(lambda value: b"" if value is None else json_text(value), values, lod)
    offsets = offsets_from_lengths([len(text) for text in texts])
    data = np.frombuffer(bytearray().join(texts), np.uint8)
    return assemble(data, [*lod, offsets], FieldType.of("json", len(lod)), nulls)


def _each(function: Callable[[Any], Any], values: Sequence[Any], lod: Sequence[np.ndarray]) -> list[Any]:
    results: list[Any] = []
    try:
        results.extend(map(function, values))
    except Misfit as misfit:
        raise Misfit(misfit.problem, record_of(assemble(np.empty(0), list(lod)), len(lod), len(results))) from None
    return results


def _entries(tensor: LoDTensor, level: int) -> LoDTensor:
    """The entries of a level, as if they were the records."""
    return assemble(tensor.data, tensor.lod[level:], tensor.type, nulls_of(tensor)[level:])


def _present(tensor: LoDTensor, level: int) -> np.ndarray:
    codes = nulls_of(tensor)[level]
    return np.ones(entry_counts(tensor)[level], bool) if codes is None else codes == 0


def _refuse(tensor: LoDTensor, level: int, wrong: np.ndarray, type: FieldType) -> None:
    """Raise a Misfit if any entry of that level is `wrong`."""
    if wrong.any():
        entry = int(wrong.argmax())
        value = _entries(tensor, level)[entry : entry + 1].tolist()[0]
        raise does_not_fit(value, type, record_of(tensor, level, entry))


def _as_nulls(tensor: LoDTensor, type: FieldType) -> LoDTensor:
    """A tensor that holds no values, with the element and at least the dimensions of `type`."""
    levels = tensor.type.levels
    *nulls, codes = nulls_of(tensor)
    if codes is None:
        codes = np.full(entry_counts(tensor)[levels], NULL, np.uint8)
    shape = type.shape[max(levels - type.levels, 0) :]
    return all_null(FieldType.of(type.element, max(levels, type.levels), shape), tensor.lod[:levels], nulls, codes)


def _from_json(tensor: LoDTensor, type: FieldType) -> LoDTensor:
    level = min(tensor.type.levels, type.levels)
    try:
        inner = LoDTensor.from_list(_entries(tensor, level).tolist(), type.with_levels(type.levels - level))
    except BadValueError as error:
        raise Misfit(error.problem, record_of(tensor, level, error.row)) from None
    nulls = [*nulls_of(tensor)[: level + 1], *nulls_of(inner)[1:]]
    return assemble(inner.data, tensor.lod[:level] + inner.lod, type, nulls)


def _unfold(tensor: LoDTensor) -> LoDTensor:
    """The first fixed dimension as one more level."""
    present, (size, *shape) = _present(tensor, tensor.type.levels), tensor.type.shape
    rows = tensor.data if present.all() else tensor.data[present]
    lod = [*tensor.lod, offsets_from_lengths(present * size)]
    return assemble(rows.reshape(len(rows) * size, *shape), lod, nulls=[*nulls_of(tensor), None])


def _with_dimensions(tensor: LoDTensor, type: FieldType) -> LoDTensor:
    while (own := tensor.type).levels > type.levels:
        # The lists to fold spell the shape out, or else the innermost holds a whole row, flat.
        dimension = own.levels - type.levels - 1
        if dimension + 1 + len(own.shape) == len(type.shape):
            size = type.shape[dimension]
        else:
            size = math.prod(type.shape) // max(math.prod(own.shape), 1)
        tensor = _fold(tensor, size, type)
    if (own.levels, own.shape) == (type.levels, type.shape):
        return tensor
    if own.levels == type.levels and own.is_number and _is_same_row(own.shape, type.shape):
        return assemble(tensor.data.reshape(len(tensor.data), *type.shape), tensor.lod, nulls=nulls_of(tensor))
    _refuse(tensor, own.levels, _present(tensor, own.levels), type)
    return _as_nulls(tensor, type)


def _is_same_row(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Whether one shape is the other but for dimensions of 1, or the other laid flat."""
    sizes, others = ([size for size in each if size != 1] for each in (shape, other))
    return sizes == others or (math.prod(sizes) == math.prod(others) and 1 in (len(sizes), len(others)))


def _fold(tensor: LoDTensor, size: int, type: FieldType) -> LoDTensor:
    """The innermost level as a fixed dimension, or as none if `type` has no shape."""
    own, level = tensor.type, tensor.type.levels - 1
    offsets, present = tensor.lod[level], _present(tensor, level)
    *nulls, item_codes = nulls_of(tensor)
    _refuse(tensor, level, present & (np.diff(offsets) != size), type)
    if item_codes is not None and item_codes.any():
        missing = np.concatenate([[0], np.cumsum(item_codes != 0)])[offsets]
        _refuse(tensor, level, np.diff(missing) > 0, type)
    if own.is_blob or own.is_placeholder:
        _refuse(tensor, level, present & bool(type.shape), type)
    if own.is_blob:
        return assemble(tensor.data, [*tensor.lod[:level], tensor.lod[-1][offsets]], own, nulls)
    shape = (size, *own.shape) if type.shape else own.shape
    data = rows = tensor.data.reshape(int(present.sum()), *shape)
    if not present.all():
        data = np.zeros((len(present), *shape), own.dtype)
        data[present] = rows
    return assemble(data, tensor.lod[:level], own, nulls)


def _with_element(tensor: LoDTensor, type: FieldType, rounds: bool) -> LoDTensor:
    own, nulls, levels = tensor.type, nulls_of(tensor), type.levels
    if own.element == type.element:
        return tensor
    present = _present(tensor, levels)
    if own.is_number and type.is_number:
        return assemble(_numbers(tensor, type, rounds), tensor.lod, type, nulls, tensor.layout)
    if own.is_blob and type.is_blob:
        if type.element == "string":
            _refuse(tensor, levels, _not_utf8(tensor.data, tensor.lod[-1]), type)
        return assemble(tensor.data, tensor.lod, type, nulls)
    if own.element == "string" and type.dtype.kind == "M":
        texts, lod = _entries(tensor, levels).tolist(), tensor.lod[:-1]
        times = _each(lambda text: 0 if text is None else time_from_text(text, type.dtype).view(np.int64), texts, lod)
        return assemble(np.array(times, np.int64).view(type.dtype), lod, type, nulls)
    _refuse(tensor, levels, present, type)
    return _as_nulls(tensor, type)


def _numbers(tensor: LoDTensor, type: FieldType, rounds: bool) -> np.ndarray:
    codes = nulls_of(tensor)[-1]
    rows: Any = slice(None) if codes is None else np.flatnonzero(codes == 0)
    try:
        values = converted(tensor.data[rows], type.dtype, rounds)
    except Misfit as misfit:
        row = np.arange(len(tensor.data))[rows][misfit.index // math.prod(type.shape)]
        raise Misfit(misfit.problem, record_of(tensor, type.levels, int(row))) from None
    if codes is None:
        return values
    data = np.zeros(tensor.shape, type.dtype)
    data[rows] = values
    return data


def _not_utf8(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    # The blobs are all text if they are so end to end, and none starts inside a character.
    whole, starts = data.tobytes(), offsets[offsets < len(data)]
    if is_utf8(whole) and not (data[starts] >> 6 == 0b10).any():
        return np.zeros(0, bool)
    return np.array([not is_utf8(blob) for blob in group(whole, offsets)])
