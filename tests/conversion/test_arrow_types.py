"""The Arrow types that have no counterpart, and those that Arrow's own functions stumble over."""

from pathlib import Path

import pyarrow as pa
import pytest

import recordkit as rk
from tests.conversion.helpers import records_in

pytestmark = pytest.mark.filterwarnings("error")

INPUTS = Path(__file__).parent.parent / "data" / "inputs"
IDS = pa.array([1, 2, 3])
SECOND = pa.array([False, True, False])
CODES = pa.array([0, 1, 0], pa.int8())
SPARSE = pa.UnionArray.from_sparse(CODES, [IDS, pa.array(["a", "b", "c"])])
DENSE = pa.UnionArray.from_dense(CODES, pa.array([0, 0, 1], pa.int32()), [IDS, pa.array(["b"])])
VIEWS = pa.array(["short", None, "too long to lie within a view"], pa.string_view())
CATEGORIES = pa.DictionaryArray.from_arrays(pa.array([2, None, 0], pa.uint32()), VIEWS)


def in_lists(array):
    return pa.ListArray.from_arrays(pa.array([0, 2, 2, 3], pa.int32()), array, mask=SECOND)


def in_structs(array):
    return pa.StructArray.from_arrays([IDS, array], ["n", "inner"], mask=SECOND)


def in_runs(array):
    return pa.RunEndEncodedArray.from_arrays(pa.array([1, 3], pa.int32()), array[1:])


@pytest.fixture(params=["batches", "file", "stream"])
def converted(request, tmp_path):
    """Convert batches of `id` and `x`, of which the first is empty."""

    def convert(column, rows=3, **options):
        batch = pa.record_batch({"id": IDS, "x": column})
        batches = [batch[:0], batch[: min(rows, 1)], batch[1:rows]]
        source = pa.Table.from_batches(batches)
        if request.param != "batches":
            with getattr(pa.ipc, f"new_{request.param}")(source := tmp_path / "a.arrow", batch.schema) as writer:
                for each in batches:
                    writer.write(each)
        rk.convert(source, tmp_path / "a.rio", overwrite=True, **options)
        return records_in(tmp_path / "a.rio")

    return convert


@pytest.mark.parametrize(
    "column",
    [SPARSE, DENSE, in_lists(DENSE), in_structs(SPARSE), pa.array([(1, 2, 3)] * 3, pa.month_day_nano_interval())],
    ids=lambda column: str(column.type)[:12],
)
def test_a_type_with_no_counterpart_is_refused_and_can_be_left_out(converted, column):
    for rows in (0, 3):
        with pytest.raises(rk.RecordKitError, match=r"field 'x(.inner)?': the Arrow type .* no counterpart.*--columns"):
            converted(column, rows)
    assert converted(column, columns="id") == [{"id": 1}, {"id": 2}, {"id": 3}]
    with pytest.raises(rk.RecordKitError, match="Did you mean 'id'"):
        converted(column, columns="idd")


def test_a_union_can_be_left_out_of_its_object(converted):
    assert converted(in_structs(DENSE), columns="x.n") == [{"x": {"n": 1}}, {"x": None}, {"x": {"n": 3}}]
    records = converted(in_lists(in_structs(SPARSE)), columns="x.n")
    assert records == [{"x": [{"n": 1}, None]}, {"x": None}, {"x": [{"n": 3}]}]


def test_the_file_that_crashed_in_nbytes(tmp_path):
    with pytest.raises(rk.RecordKitError, match=r"union_empty_batch.arrow.*union.*--columns"):
        rk.convert(INPUTS / "union_empty_batch.arrow", tmp_path / "a.rio")
    assert rk.convert(INPUTS / "union_empty_batch.arrow", tmp_path / "a.rio", columns="id").records == 2


@pytest.mark.parametrize(
    "column",
    [CATEGORIES, in_lists(CATEGORIES), in_structs(CATEGORIES), in_runs(VIEWS), in_structs(in_runs(in_lists(IDS)))],
    ids=lambda column: str(column.type)[:12],
)
def test_encoded_columns_give_their_values(converted, column):
    assert [record["x"] for record in converted(column)] == column.to_pylist()
    assert converted(column, rows=0) == []


def test_a_categorical_that_polars_wrote(tmp_path):
    path = INPUTS / "polars_categorical.arrow"
    rk.convert(path, tmp_path / "a.rio")
    assert records_in(tmp_path / "a.rio") == pa.ipc.open_file(path).read_all().to_pylist() != []


def test_dictionaries_that_together_outgrow_their_indices(tmp_path):
    words = [[f"{part}-{n}" for n in range(100)] for part in "ab"]
    chunks = [pa.DictionaryArray.from_arrays(pa.array(range(100), pa.int8()), each) for each in words]
    rk.convert(pa.table({"x": pa.chunked_array(chunks)}), tmp_path / "a.rio")
    assert [record["x"] for record in records_in(tmp_path / "a.rio")] == words[0] + words[1]


def test_a_type_that_arrow_cannot_decode_is_not_called_damage(converted):
    column = pa.DictionaryArray.from_arrays(CODES, in_lists(VIEWS))
    with pytest.raises(rk.RecordKitError, match=r"field 'x': pyarrow .* cannot decode.*--columns"):
        converted(column)
    assert len(converted(column, columns="id")) == 3
