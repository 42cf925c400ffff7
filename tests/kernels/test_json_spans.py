import json

from hypothesis import given, settings
from hypothesis import strategies as st

from recordkit.kernels import twin_of
from recordkit.kernels.json_spans import line_spans, member_spans, value_end, value_spans
from tests.tensor.records import ANY_JSON


@settings(max_examples=600)
@given(st.text('{}[]"\\,: \r\na', max_size=24).map(str.encode))
def test_the_kernels_agree_with_their_twins_on_any_text(text):
    assert line_spans(text).tolist() == twin_of(line_spans)(text).tolist()
    (spans, rest), (twin_spans, twin_rest) = value_spans(text, 0), twin_of(value_spans)(text, 0)
    assert (spans.tolist(), rest) == (twin_spans.tolist(), twin_rest)


@settings(max_examples=300)
@given(st.lists(st.sampled_from(['"a":', '"a": 1,', *'{}[]"\\,: \na']), max_size=12), st.integers(0, 3))
def test_the_kernels_for_objects_agree_with_their_twins(pieces, most):
    text = "".join(pieces).encode()
    assert value_end(text, 0) == twin_of(value_end)(text, 0)
    (spans, rest), (twin_spans, twin_rest) = member_spans(text, 0, most), twin_of(member_spans)(text, 0, most)
    assert (spans.tolist(), rest) == (twin_spans.tolist(), twin_rest)


@given(st.lists(ANY_JSON, max_size=4), st.sampled_from([None, 0, 2]))
def test_the_items_of_an_array_are_found(values, indent):
    text = json.dumps(values, indent=indent).encode()
    spans, rest = value_spans(text, 1)
    assert [json.dumps(json.loads(text[start:stop])) for start, stop in spans] == list(map(json.dumps, values))
    assert rest == len(text) - 1


def test_there_may_be_any_number_of_spans():
    for count in (8191, 8192, 20_000):
        assert len(line_spans(b"{}\n\n" * count)) == len(value_spans(b"{}," * count, 0)[0]) == count
    for most in (0, 32, 33, 20_000):
        spans, rest = member_spans(b'"a":1,' * 20_000, 0, most)
        assert (len(spans), rest) == (most, 6 * most)
