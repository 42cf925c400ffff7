"""Embeddings, and the ops that their sparse gradients pass through."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from recordkit.errors import UsageError
from recordkit.kernels.rows import add_rows, unique_rows
from recordkit.ops.checks import (
    FLOATS,
    common_layout,
    flat_indices,
    listed,
    require_float,
    require_integer,
    require_number,
    require_one_dtype,
    require_shape,
    require_within,
)
from recordkit.runtime import Spec, register_op
from recordkit.runtime.picked_rows import PickedRows, as_matrix, source_and_index, take_rows
from recordkit.runtime.spec import sizes_agree
from recordkit.runtime.symbols import Operand, Result
from recordkit.runtime.values import Value
from recordkit.tensor.dense import Tensor
from recordkit.tensor.lod import LoDTensor, assemble
from recordkit.tensor.selected_rows import SelectedRows


def lookup_table(table: Operand, ids: Operand, is_sparse: bool = False, padding_idx: int | None = None) -> Result:
    """Replace each id with its row of `table`, keeping the LoD. A last dimension of 1 in `ids` is dropped.

    With `is_sparse` the table's gradient is SelectedRows. The id `padding_idx` gives zeros and learns nothing.
    """
    return _lookup(table, ids, is_sparse=is_sparse, padding_idx=-1 if padding_idx is None else padding_idx)


@register_op("lookup_table")
def _lookup(w: LoDTensor, ids: LoDTensor, *, is_sparse: bool = False, padding_idx: int = -1) -> LoDTensor:
    require_within("The id", ids.data, w.shape[0], f"the table has {w.shape[0]} rows")
    rows, shape = flat_indices(ids), _without_last_one(ids.shape)
    if padding_idx >= 0:
        rows = np.where(rows == padding_idx, -1, rows)
    if len(shape) == 1:
        return PickedRows(w.data, rows, ids.lod)
    return assemble(take_rows(w.data, rows).reshape(shape + w.shape[1:]), ids.lod)


@_lookup.infer
def _infer_lookup(w: Spec, ids: Spec, padding_idx: int) -> Spec:
    require_integer("Ids", ids)
    if padding_idx < -1 or 0 <= w.shape[0] <= padding_idx:
        raise UsageError(f"padding_idx={padding_idx} is not among the table's {w.shape[0]} rows.")
    return w.with_shape(_without_last_one(ids.shape) + w.shape[1:], ids.lod_level)


@_lookup.grad("W", infer=lambda w, is_sparse: w._replace(is_sparse=bool(is_sparse)))
def _lookup_grad(
    dout: LoDTensor, w: LoDTensor, ids: LoDTensor, is_sparse: bool, padding_idx: int
) -> Value | np.ndarray:
    # One row for each id, so a step costs the batch and not the vocabulary. Repeated ids add up later.
    rows = flat_indices(ids)
    source, index = source_and_index(dout)
    if len(dout.shape) != len(w.shape):
        source, index = dout.data.reshape(len(rows), *w.shape[1:]), None
    if padding_idx >= 0:
        index = np.where(rows == padding_idx, -1, np.arange(len(rows)) if index is None else index)
    gradient = SelectedRows(rows, _rows_tensor(source, index), w.shape[0])
    return gradient if is_sparse else dense_table(gradient)


def merge_selected_rows(x: Operand) -> Result:
    """The same SelectedRows with each row once, in ascending order."""
    return _merge(x)


@register_op("merge_selected_rows", sparse=["X"])
def _merge(x: SelectedRows) -> SelectedRows:
    return merged([x])


@_merge.infer
def _infer_merge(x: Spec) -> Spec:
    require_number("X", x)
    return _sparse(x)


def split_selected_rows(x: Operand, height_sections: Sequence[int]) -> list[Result]:
    """A SelectedRows for each section of the table, with rows counted from that section's start."""
    parts = _split(x, height_sections=height_sections)
    return parts if isinstance(parts, list) else [parts]


@register_op("split_selected_rows", sparse=["X"])
def _split(x: SelectedRows, *, height_sections: Sequence[int]) -> list[SelectedRows]:
    parts, start = [], 0
    for height in height_sections:
        inside = (start <= x.rows) & (x.rows < start + height)
        parts.append(SelectedRows(x.rows[inside] - start, Tensor(x.value.data[inside], x.value.layout), height))
        start += height
    return parts


@_split.infer
def _infer_split(x: Spec, height_sections: Sequence[int]) -> list[Spec]:
    if min(height_sections, default=-1) < 0 or not sizes_agree(int(np.sum(height_sections)), x.shape[0]):
        raise UsageError(f"The sections {list(height_sections)} must be sizes that add up to the height {x.shape[0]}.")
    return [_sparse(x)._replace(shape=(height, *x.shape[1:])) for height in height_sections]


def get_tensor_from_selected_rows(x: Operand) -> Result:
    """The rows that a SelectedRows stores, as they are: not a table of its full height."""
    return _stored_rows(x)


@register_op("get_tensor_from_selected_rows", sparse=["X"])
def _stored_rows(x: SelectedRows) -> np.ndarray:
    return x.value.data.copy()


@_stored_rows.infer
def _infer_stored_rows(x: Spec) -> Spec:
    return _sparse(x)._replace(shape=(-1, *x.shape[1:]), is_sparse=False)


def sum(x: Sequence[Operand]) -> Result:
    """The sum of tensors of one shape, with the first's LoD. If all are SelectedRows, so is the sum, merged."""
    return _sum(*listed("sum", x))


@register_op("sum", sparse=["X"])
def _sum(*x: Value) -> Value:
    dense = [part for part in x if isinstance(part, LoDTensor)]
    sparse = [part for part in x if isinstance(part, SelectedRows)]
    if not dense:
        return merged(sparse)
    total = dense[0].data.copy()
    for part in dense[1:]:
        total += part.data
    for rows in sparse:
        add_into(total, rows.rows, rows.value)
    return assemble(total, dense[0].lod, layout=next((part.layout for part in dense if part.layout), None))


@_sum.infer
def _infer_sum(x: Sequence[Spec]) -> Spec:
    require_number("X", x[0])
    require_one_dtype(*x)
    for number, part in enumerate(x):
        require_shape(f"X[{number}]", part, x[0].shape, "as X[0] does")
    first = next((part for part in x if part.is_sparse is False), None) or next(
        (it for it in x if not it.is_sparse), x[0]
    )
    return first._replace(layout=common_layout(*x))


@_sum.grad("X", infer=lambda x, dout: [part._replace(is_sparse=dout.is_sparse) for part in x])
def _sum_grad(dout: Value, x: Sequence[Value]) -> list[SelectedRows | np.ndarray]:
    return [dout if isinstance(dout, SelectedRows) else dout.data] * len(x)


def scale(x: Operand, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True) -> Result:
    """`x * scale + bias`, or `(x + bias) * scale`. Of SelectedRows, only the stored rows get the bias."""
    return _scale(x, scale=scale, bias=bias, bias_after_scale=bias_after_scale)


@register_op("scale", sparse=["X"])
def _scale(
    x: Value, *, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True
) -> SelectedRows | np.ndarray:
    return _scaled(x, scale, bias if bias_after_scale else bias * scale)


@_scale.infer
def _infer_scale(x: Spec, scale: float, bias: float) -> Spec:
    require_number("X", x)
    if scale % 1 or bias % 1:
        require_float(f"To be scaled by {scale} with the bias {bias}, X", x)
    return x


@_scale.grad("X", infer=lambda x, dout: x._replace(is_sparse=dout.is_sparse))
def _scale_grad(dout: Value, scale: float) -> SelectedRows | np.ndarray:
    return _scaled(dout, scale, 0)


def _scaled(x: Value, scale: float, bias: float) -> SelectedRows | np.ndarray:
    def of(data: np.ndarray) -> np.ndarray:
        factor, term = (scale, bias) if data.dtype.kind == "f" else (int(scale), int(bias))
        return (data * factor + term if term else data * factor).astype(data.dtype, copy=False)

    if isinstance(x, LoDTensor):
        return of(x.data)
    source, index = (x.value.data, None) if bias else source_and_index(x.value)
    value = _rows_tensor(of(source), index)
    value.set_layout(x.value.layout)
    return SelectedRows(x.rows, value, x.height)


def merged(parts: Sequence[SelectedRows]) -> SelectedRows:
    """The sum of the parts, with each row once, in ascending order."""
    rows, places = unique_rows(np.concatenate([part.rows for part in parts]))
    first, start = parts[0].value, 0
    total = np.zeros((len(rows), *first.shape[1:]), first.dtype)
    for part in parts:
        add_into(total, places[start : start + len(part.rows)], part.value)
        start += len(part.rows)
    return SelectedRows(rows, Tensor(total, first.layout), parts[0].height)


def dense_table(sparse: SelectedRows) -> np.ndarray:
    table = np.zeros((sparse.height, *sparse.value.shape[1:]), sparse.value.dtype)
    add_into(table, sparse.rows, sparse.value)
    return table


def add_into(table: np.ndarray, rows: np.ndarray, values: Tensor, scale: float = 1) -> None:
    """`table[rows] += scale * values` for a contiguous table. Repeated rows add up, and the row -1 is dropped."""
    if table.dtype not in FLOATS:
        np.add.at(table, rows[rows >= 0], values.data[rows >= 0])
        return
    source, index = source_and_index(values)
    add_rows(as_matrix(table), rows, as_matrix(source), index, scale)


def _rows_tensor(source: np.ndarray, index: np.ndarray | None) -> Tensor:
    return Tensor(source) if index is None else PickedRows(source, index, [])


def _without_last_one(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[:-1] if len(shape) > 1 and shape[-1] == 1 else shape


def _sparse(x: Spec) -> Spec:
    if x.is_sparse is False:
        raise UsageError("X must be SelectedRows, such as the gradient of a lookup_table with is_sparse=True.")
    return x._replace(is_sparse=True)
