import collections
import contextlib
import datetime as dt
import enum
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recordkit import LoDTensor, RecordKitError
from recordkit.errors import BadValueError
from recordkit.limits import MAX_FIELDS, MAX_LATE_KEYS, MAX_NESTING
from recordkit.tensor.batch import concat_batches
from recordkit.tensor.values.conform import conform
from recordkit.tensor.values.from_python import RecordBuilder, batch_from_records
from recordkit.tensor.values.growth import GrowingSchema
from tests.needs import need_module
from tests.tensor.records import ANY_JSON, RECORDS, completed, cut, same

# Early records go the general way and later ones through the kernel, so most cases run with both.
both_ways = pytest.mark.parametrize("repeats", [1, 20])
UTC_PLUS_2 = dt.timezone(dt.timedelta(hours=2))


def column(values, type=None):
    return batch_from_records([{"x": value} for value in values], type and {"x": type})["x"]


def plain(value):
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {key: plain(member) for key, member in value.items()}
    return value.tolist() if isinstance(value, np.ndarray | np.number) else value


@both_ways
@pytest.mark.parametrize(
    ("values", "type"),
    [
        ([1, -(2**63), 2**63 - 1], "int64"),
        ([1, 2**64 - 1], "uint64"),
        ([1, 2**60, 0.5], "float64"),
        ([True, None], "bool"),
        (["é", "\ud800", ""], "string"),
        ([b"\xff", None], "bytes"),
        ([1, 2j], "complex128"),
        ([None], "null"),
        ([[], None, [None]], "null[*]"),
        ([{}, None], "object"),
        ([[], [[]], ([1, None], None)], "int64[*,*]"),
        ([np.float32(0.1)], "float32"),
        ([np.int8(-1), np.uint8(200)], "int16"),
        ([np.float32(0.1), 1], "float64"),
        ([np.uint64(3), -1], "int64"),
        ([np.arange(3, dtype="int32"), np.array([])], "int32[*]"),
        ([np.array([]), ["a"]], "string[*]"),
        ([np.ones((2, 80), "float32"), np.ones((0, 80), "float32"), [None]], "float32[*,80]"),
        ([np.ones((2, 3), "uint8"), np.ones((1, 4), "uint8")], "uint8[*,*]"),
        ([np.ones((1, 2, 3), "uint8"), np.ones((1, 4, 3), "uint8")], "uint8[*,*,3]"),
        ([np.ones((1, 2), "float32"), [[0.1, 2]]], "float64[*,*]"),
        ([np.ones((3, 0))], "float64[*,0]"),
        ([np.arange(12, dtype=">i2").reshape(3, 4).T, np.arange(12, dtype="i2").reshape(3, 4).T], "int16[*,3]"),
        ([np.array(["a", "bc"]), np.array([None, "d"])], "string[*]"),
        ([np.ma.array([1, 2], "int8", mask=[0, 1])], "int8[*]"),
        ([dt.date(2024, 2, 29)], "datetime64[D]"),
        ([dt.datetime(9999, 1, 2, 3, 4, 5, 6), dt.datetime(1969, 12, 31, 23, 59, 59, 1)], "datetime64[us]"),
        ([dt.timedelta(days=-1, microseconds=1)], "timedelta64[us]"),
    ],
)
def test_values_get_the_narrowest_type_and_come_back(values, type, repeats):
    values = [value for value in values for _ in range(repeats)]
    tensor = column(values)
    assert (tensor.type, tensor.tolist()) == (type, plain(values))


@both_ways
@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (1, "a", "text here but a number"),
        (1, True, "true or false here but a number"),
        ("a", b"a", "bytes here but text"),
        ([1], 1, "but a list"),
        ({"a": 1}, [1], "a list here but an object"),
        ({}, 1, "but an object"),
        (-1, 2**63, "9223372036854775808 here but -1"),
        (2**53 + 1, 0.5, "but 9007199254740993"),
        (0.5, 2**53 + 1, "9007199254740993 here"),
        (np.array([5, 2**53 + 1]), [0.5], "but 9007199254740993"),
        (dt.datetime(9999, 1, 1), np.datetime64(1, "ns"), "but 9999-01-01"),
    ],
)
def test_a_conflict_names_both_records_and_the_remedy(first, second, words, repeats):
    with pytest.raises(BadValueError, match=words) as caught:
        column([None, *[first] * repeats, second])
    assert (caught.value.field, caught.value.row) == ("x", repeats + 1)
    assert "at record 1," in str(caught.value) and "--type x:json" in str(caught.value)


def test_a_conflict_names_the_value_that_stands_in_the_way_even_once_it_is_taken():
    builder = RecordBuilder()
    for value in [*range(50), 2**53 + 1, 7]:
        builder.append({"x": value}, "line {}".format)
    builder.take()
    with pytest.raises(BadValueError, match=r"line 52, field 'x'.* 9007199254740993 at line 50"):
        builder.append({"x": 0.5}, "line {}".format)


@both_ways
@pytest.mark.parametrize(
    ("type", "value", "stored"),
    [
        ("int8", 3.0, 3),
        ("uint64", 2**64 - 1, 2**64 - 1),
        ("float32", 0.1, float(np.float32(0.1))),
        ("float16", 65519, 65504.0),
        ("float64", 10**30, 1e30),
        ("float32", -math.inf, -math.inf),
        ("int32[*]", np.array([1, 2]), [1, 2]),
        ("int64[*]", [2**53 + 1, 2.0, None], [2**53 + 1, 2, None]),
        ("uint8[2,2]", [[1, 2], np.array([3, 4])], [[1, 2], [3, 4]]),
        ("uint8[2,2]", np.eye(2), [[1, 0], [0, 1]]),
        ("uint8[1,1]", [[7]], [[7]]),
        ("float32[*,2]", [(1, 2), None], [[1, 2], None]),
        ("bytes", "é", b"\xc3\xa9"),
        ("string", b"\xc3\xa9", "é"),
        ("json", {"b": (np.int8(1), np.arange(2)), "a": 10**40}, {"b": [1, [0, 1]], "a": 10**40}),
        ("json[*]", [1, None, "a", {}], [1, None, "a", {}]),
        ("datetime64[s]", 86_400, dt.datetime(1970, 1, 2)),
        ("datetime64[ms]", "2024-01-01T02:00:00.25+02:00", dt.datetime(2024, 1, 1, 0, 0, 0, 250_000)),
        ("datetime64[us]", dt.datetime(2024, 1, 1, 2, tzinfo=UTC_PLUS_2), dt.datetime(2024, 1, 1)),
    ],
)
def test_a_declared_type_takes_what_it_can_hold(type, value, stored, repeats):
    tensor = column([None] * repeats + [value], type)
    assert (tensor.type, tensor.tolist()) == (type, [None] * repeats + [stored])


@both_ways
@pytest.mark.parametrize(
    ("type", "value"),
    [
        *[("uint8", value) for value in (256, -1, 0.5, math.nan, math.inf, True, "1", [1], {}, np.int64(256), 2**70)],
        ("int64", 2.0**63),
        ("int64", 2**63),
        ("float32", 1e39),
        ("float16", 65520),
        ("float64", 10**400),
        ("float64", 1j),
        ("bool", 1),
        ("string", 1),
        ("string", b"\xff"),
        ("int32[*]", 1),
        ("int32[*]", "12"),
        ("int32[*]", np.array([1, 2**31])),
        ("int32[*]", np.ones((2, 1))),
        ("int32[*]", [1, True]),
        ("uint8[2]", [1]),
        ("uint8[2]", [1, None]),
        ("uint8[2]", np.ones((2, 1))),
        ("uint8[2,3]", np.ones((3, 2))),
        ("json", {"blob": b"x"}),
        ("datetime64[s]", "2024-01-01T00:00:00.5"),
        ("datetime64[ns]", "9999-01-01"),
        ("datetime64[D]", "today"),
        ("datetime64[D]", "2023-02-29"),
    ],
)
def test_a_declared_type_never_rounds_or_wraps(type, value, repeats):
    with pytest.raises(BadValueError, match="fit") as caught:
        column([None] * repeats + [value], type)
    assert (caught.value.field, caught.value.row) == ("x", repeats)


def test_a_type_declared_inside_a_list_need_not_count_that_list():
    records = [{"chat": [{"score": 1, "content": "hi"}, {"content": [{"image": 3}]}]}]
    batch = batch_from_records(records, {"chat.score": "int8", "chat.content": "json"})
    assert batch.schema == {"chat.score": "int8[*]", "chat.content": "json[*]"}
    assert batch.tolist()[0]["chat"][1] == {"score": None, "content": [{"image": 3}]}


def nested(depth):
    return [nested(depth - 1)] if depth else 1


@both_ways
@pytest.mark.parametrize(
    ("record", "words"),
    [
        ([1], "a record is an object"),
        ({1: 2}, "the key 1 is not text"),
        ({"j": {1: 2}}, "the key 1 is not text"),
        ({"x": {1}}, "is a set"),
        ({"x": 2**64}, "does not fit in 64 bits"),
        ({"x": 10**5000}, "16,610 bits"),
        ({"x": [1, "a"]}, "in the same record"),
        ({"x": dt.datetime(2024, 1, 1, tzinfo=UTC_PLUS_2)}, "time zone"),
        ({"x": dt.timedelta.max}, "does not fit"),
        ({"x": nested(MAX_NESTING)}, "limit of 64"),
        ({"j": nested(MAX_NESTING)}, "limit of 64"),
        ({"x": np.broadcast_to(1, 2**40)}, "limit of 512 MiB"),
        ({"ids": np.broadcast_to(1, 2**40)}, "limit of 512 MiB"),
        ({"ids": np.ones((2**40, 0))}, "ids"),
        ({"a.b": 1, "a": {"b": 2}}, "would both have this name"),
    ],
)
def test_a_refused_record_leaves_no_trace(record, words, repeats):
    builder, good = RecordBuilder({"j": "json"}), {"ids": [1, 2], "text": "a", "j": 1}
    for _ in range(repeats):
        builder.append(good)
    with pytest.raises(BadValueError, match=words):
        builder.append({"ids": [3], "text": "b", **record} if isinstance(record, dict) else record)
    builder.append(good)
    assert builder.take().tolist() == [good] * (repeats + 1)


def test_nesting_up_to_the_limit_is_kept_and_a_cycle_is_refused():
    records = [{"x": nested(MAX_NESTING - 1)}] * 20
    assert batch_from_records(records).tolist() == records
    cycle = {}
    cycle["again"] = [cycle]
    with pytest.raises(BadValueError, match="nested beyond"):
        batch_from_records([cycle])


def test_too_many_fields_are_refused_before_columns_are_made():
    with pytest.raises(RecordKitError, match="limit of 65,536 fields"):
        RecordBuilder().append(dict.fromkeys(map(str, range(MAX_FIELDS + 1))))
    wide = dict.fromkeys(map(str, range(MAX_FIELDS + 1)), 1)
    assert column([wide], "json").tolist() == [wide]
    with pytest.raises(RecordKitError, match=rf"record {MAX_LATE_KEYS + 1}: .* --type counts:json"):
        batch_from_records({"counts": {f"word{n}": 1}} for n in range(10 * MAX_LATE_KEYS))


@both_ways
def test_append_copies_at_once(repeats):
    builder, array, inner = RecordBuilder(), np.zeros(2, "int32"), {"list": [0]}
    for n in range(repeats):
        array[:] = inner["list"][0] = n
        builder.append({"array": array, "inner": inner})
    array[:] = inner["list"][0] = -1
    assert builder.nbytes >= 16 * len(builder) == 16 * repeats
    assert builder.take().tolist() == [{"array": [n, n], "inner": {"list": [n]}} for n in range(repeats)]
    assert (len(builder), builder.nbytes, list(builder.take())) == (0, 0, ["array", "inner.list"])


def test_subclasses_and_other_containers_count_as_what_they_hold():
    label, colour = enum.IntEnum("Label", "CAT"), enum.Enum("Colour", {"RED": "red"}, type=str)
    record = collections.OrderedDict(
        a=label.CAT, b=colour.RED, c=range(2), d=bytearray(b"x"), e=LoDTensor([1], [[0, 1]])
    )
    assert batch_from_records([record]).tolist() == [{"a": 1, "b": "red", "c": [0, 1], "d": b"x", "e": [[1]]}]


@both_ways
def test_torch_tensors_keep_their_dtype(repeats):
    torch = need_module("torch")
    assert column([torch.ones(2, 3)] * repeats).type == "float32[*,3]"
    assert column([torch.tensor(3, dtype=torch.int16)] * repeats).type == "int16"
    with pytest.raises(BadValueError, match="detach"):
        column([torch.ones(2)] * repeats + [torch.ones(2, requires_grad=True)])


def test_pandas_times_keep_their_nanoseconds():
    pandas = need_module("pandas")
    tensor = column([pandas.Timestamp("2024-01-01 00:00:00.000000001"), pandas.NaT])
    assert tensor.data.astype(str).tolist() == ["2024-01-01T00:00:00.000000001", "NaT"]


@given(RECORDS, st.data())
def test_any_records_come_back_wherever_they_are_taken(records, data):
    records = records * 3
    builder, batches = RecordBuilder(), []
    for piece in cut(records, data):
        for record in piece:
            builder.append(record)
        batches.append(builder.take())
    schema = batches[-1].schema
    assert schema == batch_from_records(records).schema
    assert same(concat_batches([conform(batch, schema) for batch in batches]).tolist(), completed(records))


@given(st.lists(ANY_JSON, min_size=1, max_size=12))
def test_json_keeps_anything(values):
    assert same(column(values, "json").tolist(), values)


ARRAYS = st.builds(
    lambda shape, dtype, value: np.full(shape, value).astype(dtype),
    st.lists(st.integers(0, 2), max_size=3).map(tuple),
    st.sampled_from(["bool", "int8", "uint64", "float32"]),
    st.sampled_from([1, -1, 2**60 + 1]),
)
MESS = st.recursive(
    st.sampled_from([None, 1, -1, 2**53 + 1, 2**63, 0.5, "a"]) | ARRAYS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=3,
)


@settings(max_examples=200)
@given(st.lists(st.tuples(MESS, st.sampled_from([1, 10]), st.booleans()), max_size=5))
def test_any_value_is_either_refused_or_kept_exactly(steps):
    builder, growing, kept, batches = RecordBuilder(), GrowingSchema(), [], []
    for value, repeats, takes in [*steps, (None, 1, True)]:
        with contextlib.suppress(BadValueError):
            for _ in range(repeats):
                builder.append({"x": value})
                kept.append(plain(value))
        if takes:
            batches.append(growing.admit(builder.take(), str))
    found = [record["x"] for batch in batches for record in conform(batch, growing.schema).tolist()]
    assert found == completed(kept)
