import pickle

import numpy as np
import pytest
from hypothesis import given

from recordkit import Batch, LoDTensor, Schema
from recordkit.errors import BadValueError, UnknownFieldError, UsageError
from recordkit.tensor.batch import concat_batches, record_sizes
from recordkit.tensor.schema import field_from_json, field_to_json
from recordkit.tensor.types import FieldType
from recordkit.tensor.values.from_python import batch_from_records
from tests.tensor.records import RECORDS, completed, same


def test_a_column_may_be_given_in_many_ways():
    batch = Batch(
        {
            "array": np.ones((2, 3), "uint8"),
            "text": np.array(["a", "b"]),
            "masked": np.ma.array([1, 2], "int8", mask=[0, 1]),
            "meta": {"chat": [[{"role": "user"}], []]},
        }
    )
    assert batch.schema == {"array": "uint8[3]", "text": "string", "masked": "int8", "meta.chat.role": "string[*]"}
    assert batch.tolist()[1] == {"array": [1, 1, 1], "text": "b", "masked": None, "meta": {"chat": []}}


def test_a_batch_nested_under_a_key_keeps_its_nulls():
    records = [{"a": None, "b": None}, {"a": 1, "b": {"c": None}}]
    assert Batch({"outer": batch_from_records(records)}).tolist() == [{"outer": record} for record in records]


def test_what_is_not_a_batch():
    for fields, words in [
        ({"a": [1], "b": []}, "one entry per"),
        ({"a": 1}, "one value"),
        ({1: [1]}, "text"),
        ([], "mapping"),
    ]:
        with pytest.raises(UsageError, match=words):
            Batch(fields)
    with pytest.raises(BadValueError, match="record 1, field 'a'"):
        Batch({"a": [1, "b"]})
    with pytest.raises(UnknownFieldError, match="Did you mean 'label'"):
        Batch({"label": [1]})["lable"]


@given(RECORDS)
def test_records_survive_slicing_picking_joining_and_pickling(records):
    batch, records = batch_from_records(records), completed(records)
    joined = concat_batches([batch[1:], batch.take([-1, 0])])
    assert same(pickle.loads(pickle.dumps(joined)).tolist(), [*records[1:], records[-1], records[0]])
    assert Schema(field_from_json(field_to_json(field)) for field in batch.schema.fields) == batch.schema


def test_a_record_is_as_large_as_its_values_and_offsets():
    batch = Batch({"label": np.zeros(2, "int16"), "words": LoDTensor.from_list([["ab", "c"], []])})
    assert record_sizes(batch).tolist() == [2 + 8 + 2 * 8 + 3, 2 + 8]


def test_an_object_selects_all_that_it_holds():
    schema = batch_from_records([{"meta": {"id": 1, "url": ""}, "meta.x": 1, "n": 1}]).schema
    assert list(schema.select(["n", "meta", "meta.id"])) == ["n", "meta.id", "meta.url"]
    with pytest.raises(UsageError, match="No columns"):
        schema.select([])


@pytest.mark.parametrize(
    ("typed", "spelling"),
    [
        (" float32[ *, 80 ] ", "float32[*,80]"),
        (int, "int64"),
        (np.uint8, "uint8"),
        ("datetime64[s][*]", "datetime64[s][*]"),
    ],
)
def test_a_type_has_one_spelling(typed, spelling):
    assert FieldType(typed) == pickle.loads(pickle.dumps(FieldType(typed))) == spelling


@pytest.mark.parametrize(
    "typed", ["int33", "int32[", "int32[2,*]", "string[3]", "datetime64", "uint8[99999,99999]", "int8[]"]
)
def test_what_is_not_a_type(typed):
    with pytest.raises(UsageError):
        FieldType(typed)


@pytest.mark.parametrize(
    "stored", [None, {"path": [], "type": "bool"}, {"path": ["a", "b"], "type": "bool", "lists": [1]}]
)
def test_what_is_not_a_stored_field(stored):
    with pytest.raises(ValueError, match="does not describe a field"):
        field_from_json(stored)
