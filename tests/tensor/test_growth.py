import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordkit import Batch, LoDTensor, RecordKitError, Schema
from recordkit.errors import BadValueError
from recordkit.tensor.types import NUMBERS
from recordkit.tensor.values.conform import conform
from recordkit.tensor.values.from_python import batch_from_records
from recordkit.tensor.values.growth import GrowingSchema, unify
from tests.tensor.records import RECORDS, completed, cut, same


def lines(name):
    return lambda row: f"{name}, line {row + 1}"


@given(RECORDS, st.data())
def test_the_schema_and_the_records_do_not_depend_on_the_cuts(records, data):
    growing, apart = GrowingSchema(), GrowingSchema()
    batches = [batch_from_records(piece) for piece in cut(records, data)]
    admitted = [growing.admit(batch, str) for batch in batches]
    for batch in batches:
        (own := GrowingSchema()).admit(batch, str)
        apart.merge(pickle.loads(pickle.dumps(own)))
    assert growing.schema == apart.schema == admitted[-1].schema == batch_from_records(records).schema
    for stored in batches, admitted:
        assert same([each for batch in stored for each in conform(batch, growing.schema).tolist()], completed(records))


def test_the_order_in_which_widths_meet_does_not_matter():
    for kinds in itertools.combinations(NUMBERS[1:], 3):
        orders = (kinds, kinds[::-1], (kinds[0], kinds[2], kinds[1]))
        assert len({unify([Schema({"x": kind}) for kind in order], order)["x"] for order in orders}) == 1, kinds


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ([None, None, 2**53 + 1], [None, 0.5]),
        ([1, 2, -3], [1, 2**63]),
        ([None, None, "a"], [None, 1]),
        ([[], [None], [{"a": 1}]], [[], [2]]),
        (np.array(["2000", "2001", "9999"], "datetime64[s]"), [None, np.datetime64(1, "ns")]),
    ],
)
def test_a_conflict_names_both_places_and_changes_nothing(earlier, later):
    growing, other = GrowingSchema(), GrowingSchema()
    growing.admit(Batch({"x": earlier[:1]}), lines("first"))
    growing.admit(Batch({"x": earlier}), lines("a"))
    schema, batch = growing.schema, Batch({"new": [1, 2], "x": later})
    other.admit(batch, lines("b"))
    for attempt in (lambda: growing.admit(batch, lines("b")), lambda: growing.merge(other)):
        with pytest.raises(BadValueError, match=r"^b, line 2, field 'x'.* at a, line 3.*--type x:json") as caught:
            attempt()
        assert (caught.value.row, growing.schema) == (1, schema)


@pytest.mark.parametrize("empty", ["string", "float64", "uint8[2,2]", "string[*]"])
@pytest.mark.parametrize("values", [[1], [[1]], [{"a": "b"}]])
def test_a_column_of_nulls_gives_way_whatever_its_type(empty, values):
    nulls, real = Batch({"x": LoDTensor.from_list([None], empty)}), Batch({"x": values})
    for order in itertools.permutations([nulls, real]):
        growing = GrowingSchema()
        for batch in order:
            growing.admit(batch, str)
        assert growing.schema == real.schema
        assert conform(nulls, growing.schema).tolist() == [{"x": None}]


def test_declared_types_are_applied_and_those_that_never_came_are_null():
    growing = GrowingSchema({"x": "float64", "meta": "json", "lable": "int8"})
    assert len(growing.admit(batch_from_records([{}]), str)) == 1
    batch = growing.admit(Batch({"x": [2**53 + 1], "meta": {"id": [7]}}), str)
    assert growing.never_seen() == ["lable"]
    assert conform(batch, growing.schema).tolist() == [{"x": 2.0**53, "meta": {"id": 7}, "lable": None}]
    with pytest.raises(BadValueError, match="a, line 2, field 'lable': 300 does not fit int8"):
        growing.admit(Batch({"lable": [1, 300]}), lines("a"))


def test_fixed_shapes_that_differ_become_levels():
    growing = GrowingSchema()
    first = growing.admit(Batch({"x": np.ones((1, 2, 3), "uint8")}), str)
    growing.admit(Batch({"x": np.ones((1, 4, 3), "uint8")}), str)
    assert (first.schema, growing.schema) == ({"x": "uint8[2,3]"}, {"x": "uint8[*,3]"})
    assert conform(first, growing.schema).tolist() == first.tolist()


def test_two_paths_with_one_name_are_refused():
    growing = GrowingSchema()
    growing.admit(Batch({"a.b": [1]}), str)
    with pytest.raises(RecordKitError, match=r"b, line 1.* would both be the field 'a\.b'"):
        growing.admit(Batch({"a": {"b": [1]}}), lines("b"))


def test_files_that_conflict_are_both_named():
    schemas = [Schema({"x": type}) for type in ("null", "int64", "int64", "string")]
    with pytest.raises(RecordKitError, match=r"d\.rio.* at b\.rio"):
        unify(schemas, ["a.rio", "b.rio", "c.rio", "d.rio"])
