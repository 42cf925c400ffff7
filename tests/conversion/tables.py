"""Arrow tables of every shape, for the tests of Arrow and Parquet."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
from hypothesis import strategies as st

LEAVES = {
    pa.bool_(): st.booleans(),
    pa.int8(): st.integers(-128, 127),
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float32(): st.floats(width=32),
    pa.float64(): st.floats(),
    pa.string(): st.text(max_size=5),
    pa.large_string(): st.text(max_size=5),
    pa.binary(): st.binary(max_size=5),
    pa.timestamp("us"): st.datetimes(),
    pa.date32(): st.dates(),
    pa.null(): st.none(),
}
KEYS = st.sampled_from(["a", "b", "c d", "é"])
TYPES = st.recursive(
    st.sampled_from(list(LEAVES)),
    lambda inner: inner.map(pa.list_) | st.dictionaries(KEYS, inner, min_size=1, max_size=3).map(pa.struct),
    max_leaves=6,
)
AWKWARD_COLUMNS = {
    "zone": pa.array([1, None, 10**18 + 1], pa.timestamp("ns", "Europe/Paris")),
    "decimal": pa.array([Decimal("12345678901234567890.10"), None, Decimal("-0.01")], pa.decimal128(30, 2)),
    "tiny decimal": pa.array([[Decimal("1E-20")], None, [Decimal(0)]], pa.list_(pa.decimal256(50, 20))),
    "time": pa.array([dt.time(1, 2, 3), None, dt.time(23)], pa.time32("ms")),
    "duration": pa.array([1, None, -5], pa.duration("ns")),
    "half": pa.array(np.array([1.5, 2, 3], np.float16), mask=np.array([False, True, False])),
    "map": pa.array([[("a", 1), ("a", None)], None, [("b", 2)]], pa.map_(pa.string(), pa.int32())),
    "maps in a list": pa.array([[[(1, [2])], None], [], [[]]], pa.list_(pa.map_(pa.int8(), pa.list_(pa.int8())))),
    "matrix": pa.array([[[1, 2]], [[5, 6]], [[3, 4]]], pa.list_(pa.list_(pa.uint8(), 2), 1)),
    "null vector": pa.array([[1, 2], None, [3, 4]], pa.list_(pa.float32(), 2)),
    "frames": pa.array([[[1, 2], [3, 4]], None, []], pa.list_(pa.list_(pa.float32(), 2))),
}


def values_of(type):
    if pa.types.is_list(type):
        return st.none() | st.lists(values_of(type.value_type), max_size=3)
    if pa.types.is_struct(type):
        return st.none() | st.fixed_dictionaries({member.name: values_of(member.type) for member in type})
    return st.none() | LEAVES[type]


@st.composite
def tables(draw):
    types = draw(st.dictionaries(KEYS, TYPES, min_size=1, max_size=3))
    record = st.fixed_dictionaries({name: values_of(type) for name, type in types.items()})
    return pa.Table.from_pylist(draw(st.lists(record, min_size=1, max_size=6)), pa.schema(types))


def same(first, second):
    """Equal, where NaN equals itself, and 1 differs from 1.0 and from True."""
    return repr(first) == repr(second)
