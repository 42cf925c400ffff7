"""What pandas and polars hold in their own ways."""

import datetime as dt

import pyarrow as pa
import pytest

import recordkit as rk
from tests.conversion.helpers import records_in
from tests.needs import need_module

pytestmark = pytest.mark.filterwarnings("error::recordkit.RecordKitWarning")


@pytest.fixture
def pd():
    return need_module("pandas")


@pytest.fixture
def pl():
    return need_module("polars")


@pytest.fixture
def converted(tmp_path):
    def convert(source, **options):
        rk.convert(source, tmp_path / "a.rio", overwrite=True, **options)
        return records_in(tmp_path / "a.rio")

    return convert


def test_an_index_with_a_columns_name_is_dropped_only_if_it_is_a_copy(pd, converted):
    frame = pd.DataFrame({"id": [1, 2]})
    assert converted(frame.set_index("id", drop=False)) == [{"id": 1}, {"id": 2}]
    records = [{"id": 1, "__index_level_0__": 7}, {"id": 2, "__index_level_0__": 9}]
    assert converted(frame.set_index(pd.Index([7, 9], name="id"))) == records
    levels = pd.MultiIndex.from_arrays([[7, 9], [0, 1], ["a", "b"]], names=["id", None, "key"])
    assert converted(frame.set_index(levels)) == [records[0] | {"key": "a"}, records[1] | {"key": "b"}]


def test_sparse_columns_as_get_dummies_makes_them(pd, converted):
    frame = pd.get_dummies(pd.DataFrame({"c": ["a", "b"]}), sparse=True)
    assert converted(frame) == [{"c_a": True, "c_b": False}, {"c_a": False, "c_b": True}]


def test_categories_of_several_types_get_advice_that_works(pd, converted):
    frame = pd.DataFrame({"x": pd.Categorical(["a", 1, None])})
    with pytest.raises(rk.RecordKitError, match=r"types=\{'x': 'json'\}"):
        converted(frame)
    assert converted(frame, types={"x": "json"}) == [{"x": "a"}, {"x": 1}, {"x": None}]


def test_a_time_of_day_does_not_lose_its_zone(pd, converted):
    assert converted(pd.DataFrame({"x": [dt.time(1), None]})) == [{"x": dt.timedelta(hours=1)}, {"x": None}]
    with pytest.raises(rk.RecordKitError, match="record 0, field 'x'"):
        converted(pd.DataFrame({"x": [dt.time(1, tzinfo=dt.timezone(dt.timedelta(hours=2)))]}))


def test_a_union_in_a_frame_is_refused_and_can_be_left_out(pd, converted):
    union = pa.UnionArray.from_sparse(pa.array([0, 0], pa.int8()), [pa.array([1, 2])])
    objects = pa.StructArray.from_arrays([pa.array([3, 4]), union], ["n", "u"], mask=pa.array([False, True]))
    frame = pd.DataFrame({"x": pd.arrays.ArrowExtensionArray(objects)})
    with pytest.raises(rk.RecordKitError, match=r"field 'x.u'.*union.*--columns"):
        converted(frame)
    assert converted(frame, columns="x.n") == [{"x": {"n": 3}}, {"x": None}]


@pytest.mark.parametrize("write", [None, "write_ipc", "write_ipc_stream", "write_parquet"])
def test_the_categories_and_texts_of_polars(pl, converted, tmp_path, write):
    words = ["b", None, "a word too long to lie within a view"]
    types = {"text": pl.String, "category": pl.Categorical, "enum": pl.Enum(["unused", words[2], "b"])}
    frame = pl.DataFrame(dict.fromkeys(types, words), types)
    frame = frame.with_columns(list=pl.concat_list("category", "category"), object=pl.struct("enum", "text"))
    if write:
        getattr(frame, write)(tmp_path / "in")
    assert converted(tmp_path / "in" if write else frame) == frame.to_dicts()


def test_polars_frames_one_after_another(pl, converted):
    assert converted(pl.DataFrame({"n": [1, 2, 3]}).iter_slices(2)) == [{"n": 1}, {"n": 2}, {"n": 3}]


def test_python_objects_in_polars_are_not_stored_as_their_addresses(pl, converted):
    frame = pl.DataFrame({"id": [1], "x": pl.Series([{"a": 2}], dtype=pl.Object)})
    with pytest.raises(rk.RecordKitError, match=r"'x' holds Python objects.*iter_rows\(named=True\).*columns="):
        converted(frame)
    assert converted(frame.iter_rows(named=True)) == [{"id": 1, "x": {"a": 2}}]
    assert converted(frame, columns="id") == [{"id": 1}]


def test_integers_of_128_bits_are_not_called_damage(pl, converted, tmp_path):
    frame = pl.DataFrame({"id": [1], "x": pl.Series([2**100], dtype=pl.Int128)})
    frame.write_ipc(tmp_path / "a.arrow")
    with pytest.raises(rk.RecordKitError, match=r"'x' is of type Int128.*Cast it to Int64 or String"):
        converted(frame)
    with pytest.raises(rk.RecordKitError, match=r"a.arrow has something that pyarrow .* cannot read.*cast to text"):
        converted(tmp_path / "a.arrow")
    frame.cast({"x": pl.String}).write_ipc(tmp_path / "a.arrow")
    assert converted(tmp_path / "a.arrow") == [{"id": 1, "x": str(2**100)}]
    assert converted(frame, columns="id") == [{"id": 1}]
