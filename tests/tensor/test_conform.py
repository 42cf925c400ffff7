import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordkit import Batch, Schema
from recordkit.errors import BadValueError, UnknownFieldError, UsageError
from recordkit.tensor.values.conform import conform, declare, needed_fields, selected_so_far
from recordkit.tensor.values.from_python import batch_from_records
from tests.tensor.records import RECORDS, completed, cut, projected, same

CHATS = [
    {"id": 1, "chat": [{"role": "user", "tool": {"n": 1}}, None, {"role": None, "tool": None}]},
    {"id": 2, "chat": None},
]


def read(batch, wanted):
    """As a reader does it: from the needed fields alone."""
    return conform(conform(batch, needed_fields(batch.schema, wanted)), wanted).tolist()


def test_a_batch_that_already_conforms_is_not_copied():
    batch = Batch({"x": [1]})
    assert conform(batch, Schema({"x": "int64"})) is batch


@given(RECORDS, st.data())
def test_any_one_field_can_be_read_from_chunks_that_came_before_it(records, data):
    chunks = [batch_from_records(piece) for piece in cut(records, data)]
    for field in batch_from_records(records).schema.fields:
        found = [record for chunk in chunks for record in read(chunk, Schema([field]))]
        assert same(found, projected(completed(records), field.path))
        narrowed = [conform(chunk, selected_so_far(chunk.schema, [field.name])) for chunk in chunks]
        assert same([record for chunk in narrowed for record in read(chunk, Schema([field]))], found)


def test_only_what_is_wanted_or_shows_its_surroundings_is_needed():
    stored = batch_from_records(CHATS).schema
    final = batch_from_records([*CHATS, {"late": 1, "chat": [{"tool": {"late": 1}, "text": ""}]}]).schema
    assert list(needed_fields(stored, final.select("late"))) == []
    assert list(needed_fields(stored, final.select("chat.tool.late"))) == ["chat.tool.n"]
    assert list(needed_fields(stored, final.select(["chat.text", "chat.tool.n"]))) == ["chat.tool.n"]


@pytest.mark.parametrize(
    ("types", "schema"),
    [
        ({"chat": "json"}, {"id": "int64", "chat": "json"}),
        ({"chat": "json[*]"}, {"id": "int64", "chat": "json[*]"}),
        ({"chat.tool": "json", "id": "int8"}, {"id": "int8", "chat.role": "string[*]", "chat.tool": "json[*]"}),
    ],
)
def test_an_object_declared_as_json_is_one_field(types, schema):
    batch = batch_from_records(CHATS)
    wanted = declare(batch.schema, types)
    assert (wanted, read(batch, wanted)) == (schema, CHATS)


def test_what_cannot_be_declared():
    schema = batch_from_records(CHATS).schema
    with pytest.raises(UnknownFieldError, match=r"Did you mean 'chat\.role'"):
        declare(schema, {"chat.roll": "bytes"})
    with pytest.raises(UsageError, match="'chat' is an object"):
        declare(schema, {"chat": "string"})
    with pytest.raises(UsageError, match="maps names to types"):
        declare(schema, ["id"])


def test_widening_to_float64_is_exact():
    with pytest.raises(BadValueError, match="record 1, field 'x': 9007199254740993 does not fit float64"):
        conform(Batch({"x": [1, 2**53 + 1]}), Schema({"x": "float64"}))


@pytest.mark.parametrize("stored", [1, [1], [{"a": 1}]])
def test_values_are_never_dropped_for_an_object_of_another_shape(stored):
    with pytest.raises(BadValueError, match="record 1"):
        conform(Batch({"x": [None, stored]}), Batch({"x": [{"a": 1}]}).schema)
