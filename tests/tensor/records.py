"""Random nested records, and what they should come back as. The oracle here shares no code with the package."""

import json
from itertools import pairwise

from hypothesis import strategies as st

KEYS = st.sampled_from(["a", "b", "c", "", "é", 'q"\\', "x.y", "\ud800"])
TEXT = st.text(max_size=12) | st.text('a"\\/\n\x00\x1f\x7fé€😀\u2028\udc00', max_size=20)
SMALL = st.integers(-(2**53), 2**53) | st.integers(0, 99_999)
LEAVES = [SMALL, st.integers(-(2**63), 2**63 - 1), st.integers(0, 2**64 - 1), SMALL | st.floats(), st.booleans(), TEXT]
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@st.composite
def _values_of_one_type(draw, depth):
    kind = draw(st.sampled_from(["leaf", "list", "object"] if depth else ["leaf"]))
    if kind == "leaf":
        values = draw(st.sampled_from(LEAVES))
    elif kind == "list":
        values = st.lists(draw(_values_of_one_type(depth - 1)), max_size=3)
    else:
        values = draw(_objects_of_one_type(depth - 1))
    return st.tuples(st.integers(0, 4), values).map(lambda pair: None if pair[0] == 4 else pair[1])


@st.composite
def _objects_of_one_type(draw, depth):
    members = {key: draw(_values_of_one_type(depth)) for key in draw(st.lists(KEYS, max_size=3, unique=True))}
    return st.fixed_dictionaries({}, optional=members) | st.fixed_dictionaries(members)


RECORDS = _objects_of_one_type(3).flatmap(lambda records: st.lists(records, min_size=1, max_size=8))
"""Lists of records that agree on a type, with nulls and absent keys anywhere."""


def completed(values):
    """Values that share a position, with absent keys as None, and whole numbers as floats if any is a float."""
    if any(isinstance(value, dict) for value in values):
        objects = [value for value in values if value is not None]
        keys = dict.fromkeys(key for each in objects for key in each)
        columns = {key: iter(completed([each.get(key) for each in objects])) for key in keys}
        return [None if value is None else {key: next(columns[key]) for key in keys} for value in values]
    if any(isinstance(value, list) for value in values):
        items = iter(completed([item for value in values for item in value or ()]))
        return [None if value is None else [next(items) for _ in value] for value in values]
    if any(isinstance(value, float) for value in values):
        return [None if value is None else float(value) for value in values]
    return values


def projected(value, path):
    """Only what lies along that path of keys."""
    if isinstance(value, list):
        return [projected(item, path) for item in value]
    return {path[0]: projected(value[path[0]], path[1:])} if path and value is not None else value


def same(one, other):
    """Equal in order and type too, and NaN is itself."""
    return json.dumps(one) == json.dumps(other)


def cut(items, data):
    """`items` in consecutive pieces of any sizes."""
    cuts = sorted(data.draw(st.sets(st.integers(0, len(items)))) | {0, len(items)})
    return [items[start:stop] for start, stop in pairwise(cuts)]
