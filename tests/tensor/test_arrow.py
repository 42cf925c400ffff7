import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given

import recordkit as rk
from recordkit.tensor.arrow import arrow_from_batch, arrow_notes, batch_from_arrow
from tests.conversion.tables import AWKWARD_COLUMNS, same, tables


@given(tables())
def test_any_nested_table_becomes_the_same_records_and_comes_back(table):
    for part in (table, table.slice(1)):
        batch = batch_from_arrow(part)
        assert same(batch.tolist(), part.to_pylist())
        back = arrow_from_batch(batch)
        back.validate(full=True)
        assert same(back.to_pylist(), part.to_pylist())


@pytest.mark.parametrize("name", AWKWARD_COLUMNS)
def test_notes_restore_the_types_that_a_batch_lacks(name):
    table = pa.table({"x": AWKWARD_COLUMNS[name]})
    for part in (table, table.slice(1), table.slice(0, 0)):
        back = arrow_from_batch(batch_from_arrow(part), arrow_notes(table.schema))
        back.validate(full=True)
        assert pa.Table.from_batches([back]).equals(part)


@pytest.mark.parametrize(
    ("array", "type", "values"),
    [
        (pa.array(["b", None, "b"]).dictionary_encode(), "string", ["b", None, "b"]),
        (pa.array(["a" * 20, None], pa.string_view()), "string", ["a" * 20, None]),
        (pa.array([b"ab", None], pa.binary(2)), "bytes", [b"ab", None]),
        (pa.array([[1], None, []], pa.large_list(pa.int8())), "int8[*]", [[1], None, []]),
        (pa.ListViewArray.from_arrays([1, 0], [1, 2], pa.array([5, 6])), "int64[*]", [[6], [5, 6]]),
        (pa.RunEndEncodedArray.from_arrays([2, 3], [7, None]), "int64", [7, 7, None]),
        (pa.array([[1, None]], pa.list_(pa.int8(), 2)), "int8[*]", [[1, None]]),
        (pa.array([["a", "b"], None], pa.list_(pa.string(), 2)), "string[*]", [["a", "b"], None]),
        (pa.array([Decimal("0.10")]), "string", ["0.10"]),
        (pa.array([0], pa.timestamp("s", "Asia/Tokyo")), "datetime64[s]", [dt.datetime(1970, 1, 1)]),
        (pa.array([{}, None], pa.struct([])), "object", [{}, None]),
        (
            pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(6).reshape(1, 2, 3).transpose(0, 2, 1)),
            "int64[3,2]",
            [[[0, 3], [1, 4], [2, 5]]],
        ),
    ],
)
def test_each_arrow_type_keeps_its_values(array, type, values):
    tensor = batch_from_arrow(pa.table({"x": array}))["x"]
    assert (tensor.type, tensor.tolist()) == (type, values)


def test_what_lies_under_a_null_is_dropped():
    hidden = pa.StructArray.from_arrays(
        [pa.array([7, 8]), pa.array(["no", "b"])], ["n", "s"], mask=pa.array([True, False])
    )
    batch = batch_from_arrow(pa.table({"x": hidden}))
    assert (batch["x.n"].data.tolist(), batch["x.s"].data.tobytes()) == ([0, 8], b"b")


def test_a_union_is_refused_by_name():
    union = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1]), pa.array(["a"])])
    with pytest.raises(rk.RecordKitError, match=r"field 'x'.*union.*--columns"):
        batch_from_arrow(pa.table({"x": union}))


def test_times_take_the_nearest_unit_that_arrow_has():
    batch = rk.Batch({"month": np.array(["2024-02", "NaT"], "M8[M]"), "wait": np.array([2, 3], "m8[h]")})
    assert arrow_from_batch(batch).to_pydict() == {
        "month": [dt.date(2024, 2, 1), None],
        "wait": [dt.timedelta(hours=2), dt.timedelta(hours=3)],
    }


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (np.array([1000, 1], "M8[ps]"), "record 1.*exactly"),
        (np.array([1j]), "complex"),
        (["fine", "\ud800"], "record 1.*valid Unicode"),
    ],
)
def test_what_arrow_cannot_hold_is_refused(column, message):
    with pytest.raises(rk.RecordKitError, match=message):
        arrow_from_batch(rk.Batch({"x": column}))
