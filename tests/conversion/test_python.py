import datetime as dt
import math
import threading

import numpy as np
import pyarrow as pa
import pytest

import recordkit as rk
from tests.conversion.helpers import records_in, reviews
from tests.needs import need_module

RECORDS = reviews(30)


@pytest.mark.parametrize(
    "make",
    [
        lambda: RECORDS,
        lambda: iter(RECORDS),
        lambda: pa.Table.from_pylist(RECORDS),
        lambda: pa.RecordBatch.from_pylist(RECORDS),
        lambda: pa.Table.from_pylist(RECORDS).to_reader(7),
        lambda: need_module("pandas").DataFrame(RECORDS),
        lambda: {key: [record[key] for record in RECORDS] for key in ("id", "tokens", "text")},
        lambda: rk.Batch({key: [record[key] for record in RECORDS] for key in RECORDS[0]}),
    ],
)
def test_every_kind_of_object_gives_the_same_file(tmp_path, make):
    rk.convert(RECORDS, tmp_path / "expected.rio", types={"tokens": "int32[*]"})
    summary = rk.convert(make(), tmp_path / "a.rio", types={"tokens": "int32[*]"})
    assert (summary.records, summary.input_bytes, records_in(tmp_path / "a.rio")) == (30, None, RECORDS)
    assert (tmp_path / "a.rio").read_bytes() == (tmp_path / "expected.rio").read_bytes()


def test_a_dataset_or_a_stream_is_an_input(tmp_path):
    rk.convert(RECORDS, tmp_path / "a.rio", metadata={"source": "test"})
    dataset = rk.open(tmp_path / "a.rio")
    assert rk.convert(dataset[5:20:2], tmp_path / "b.rio").metadata == {"source": "test"}
    assert records_in(tmp_path / "b.rio") == RECORDS[5:20:2]
    rk.convert(dataset.stream(batch_size=7), tmp_path / "c.rio")
    assert records_in(tmp_path / "c.rio") == RECORDS
    with pytest.raises(rk.RecordKitError, match="is an input"):
        rk.convert(dataset[:5], tmp_path / "a.rio", overwrite=True)


def test_a_dict_joins_arrays_and_files(tmp_path):
    np.save(tmp_path / "y.npy", np.arange(3))
    rk.convert({"x": np.eye(3, 2), "y": tmp_path / "y.npy", "meta": RECORDS[:3]}, tmp_path / "a.rio")
    assert records_in(tmp_path / "a.rio")[1] == {"x": [0, 1], "y": 1, "meta": RECORDS[1]}


def test_a_frame_keeps_nan_big_integers_categories_zones_and_a_named_index(tmp_path):
    pd = need_module("pandas")
    frame = pd.DataFrame(
        {
            "x": [math.nan, 1.5],
            "n": pd.array([2**62 + 1, None], "Int64"),
            "kind": pd.Categorical(["a", None]),
            "text": ["a", math.nan],
            "matrix": [np.eye(2, dtype=np.float32), None],
            "at": pd.to_datetime(["2024-01-01 09:00", None]).tz_localize("Asia/Tokyo"),
            7: [True, False],
        },
        pd.Index(["p", "q"], name="key"),
    )
    summary = rk.convert(frame, tmp_path / "a.rio")
    first, second = records_in(tmp_path / "a.rio")
    assert math.isnan(first.pop("x")) and "Asia/Tokyo" in summary.metadata["arrow_types"]["at"]
    assert first.pop("at") == np.datetime64(dt.datetime(2024, 1, 1))
    assert first == {"key": "p", "n": 2**62 + 1, "kind": "a", "text": "a", "matrix": [[1, 0], [0, 1]], "7": True}
    assert second == dict.fromkeys(["n", "kind", "text", "matrix", "at"]) | {"key": "q", "x": 1.5, "7": False}


def test_an_iterator_is_drawn_on_the_callers_thread_and_its_error_reaches_the_caller(tmp_path):
    def records():
        for record in RECORDS:
            assert threading.current_thread() is threading.main_thread()
            yield record
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        rk.convert(records(), tmp_path / "a.rio")
    assert not list(tmp_path.iterdir())


def test_a_value_that_cannot_be_stored_is_named_or_left_out(tmp_path):
    records = [{"n": 1, "odd": None}, {"n": 2, "odd": object()}]
    with pytest.raises(rk.RecordKitError, match="record 1, field 'odd'"):
        rk.convert(records, tmp_path / "a.rio")
    assert rk.convert(records, tmp_path / "a.rio", columns="n").schema == {"n": "int64"}


def test_no_records_give_an_empty_dataset(tmp_path):
    assert rk.convert(iter([]), tmp_path / "a.rio", types={"x": "int8"}).schema == {"x": "int8"}
    assert len(rk.open(tmp_path / "a.rio")) == 0


def test_times_among_objects_keep_every_digit(tmp_path):
    pd = need_module("pandas")
    times = ["2020-01-01", "2020-01-01T05:00", "2020-01-01T00:00:00.000000001"]
    objects = [dt.date(2020, 1, 1), dt.datetime(2020, 1, 1, 5), pd.Timestamp(times[2])]
    for count in (2, 3):
        rk.convert(pd.DataFrame({"at": pd.Series(objects[:count], dtype=object)}), path := tmp_path / f"{count}.rio")
        assert np.array_equal(rk.open(path).take(range(count))["at"].data, np.array(times[:count], "M8[ns]"))


def test_an_index_of_labels_is_kept_without_a_name(tmp_path):
    rk.convert(need_module("pandas").DataFrame({"n": [1]}, ["one"]), tmp_path / "a.rio")
    assert records_in(tmp_path / "a.rio") == [{"index": "one", "n": 1}]


def test_frames_and_tables_go_end_to_end(tmp_path):
    parts = [need_module("pandas").DataFrame(reviews(3)), pa.RecordBatch.from_pylist(reviews(2, 3))]
    rk.convert(iter(parts), tmp_path / "a.rio")
    assert records_in(tmp_path / "a.rio") == reviews(5)


def test_arrow_arrays_are_columns(tmp_path):
    rk.convert({"a": pa.array([1, None]), "b": pa.chunked_array([["x"], ["y"]])}, tmp_path / "a.rio")
    assert records_in(tmp_path / "a.rio") == [{"a": 1, "b": "x"}, {"a": None, "b": "y"}]


def test_a_hugging_face_dataset_keeps_its_types_classes_and_selection(tmp_path):
    datasets = need_module("datasets")
    features = datasets.Features({"n": datasets.Value("int8"), "label": datasets.ClassLabel(names=["no", "yes"])})
    dataset = datasets.Dataset.from_dict({"n": [5, 6, 7], "label": [0, 1, 1]}, features).select([2, 0])
    summary = rk.convert(dataset, tmp_path / "a.rio")
    assert (summary.schema["n"], summary.metadata) == ("int8", {"class_names": ["no", "yes"]})
    assert records_in(tmp_path / "a.rio") == [{"n": 7, "label": 1}, {"n": 5, "label": 0}]


def test_an_extension_type_is_read_by_what_it_stores(tmp_path):
    class Grid(pa.ExtensionType):
        value_type = "int8"  # a name and not a type, as in Hugging Face's Array2D

        def __arrow_ext_serialize__(self):
            return b""

        @classmethod
        def __arrow_ext_deserialize__(cls, storage_type, serialized):
            return cls(storage_type, "grid")

    grids = pa.array([[[1, 2]], None])
    rk.convert(pa.table({"grid": Grid(grids.type, "grid").wrap_array(grids)}), tmp_path / "a.rio")
    assert records_in(tmp_path / "a.rio") == [{"grid": [[1, 2]]}, {"grid": None}]
