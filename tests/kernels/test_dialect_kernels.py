"""The kernels behind the other dialects agree with their twins, on sound input and on mutated input."""

import struct

import cramjam
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordkit as rk
from recordkit.formats.containers.framed import MAGIC, MXNET
from recordkit.formats.containers.tfrecord import TFRECORD
from recordkit.formats.fluid_tensors import serialize
from recordkit.kernels import frames, protobuf, twin_of
from recordkit.kernels.fluid import Slot, locate_tensors
from recordkit.kernels.spans import Spans, interleave
from recordkit.kernels.wire import DELIMITED, FIXED32, FIXED64, VARINT, to_varint
from tests.formats.dialects.files import entry, field

strings = st.lists(st.lists(st.binary(max_size=9) | st.just(MAGIC), max_size=4).map(b"".join), min_size=1, max_size=8)
numbers = st.integers(1, 64).flatmap(lambda bits: st.lists(st.integers(0, (1 << bits) - 1), max_size=40))
scalars = st.sampled_from([b"\x08\x96\x01", b"\x0d1234", b"\x0912345678", b"\x10\x00", b"\xfa\x07\x00", b""])
messages = st.recursive(
    scalars | numbers.map(lambda run: b"".join(map(to_varint, run))),
    lambda inner: st.lists(st.builds(field, st.integers(1, 2), inner), max_size=3).map(b"".join),
    max_leaves=8,
)
maps = st.lists(st.builds(entry, st.sampled_from([b"", b"a", b"b", b"ab"]), messages), max_size=5).map(b"".join)


def spans_of(items):
    return Spans.between(np.frombuffer(b"".join(items), np.uint8), np.cumsum([0, *map(len, items)]))


def mutated(draw, data):
    data = bytearray(data)
    if data and draw(st.booleans()):
        data[draw(st.integers(0, len(data) - 1))] = draw(st.integers(0, 255))
    return bytes(data[: draw(st.none() | st.integers(0, len(data)))])


def plain(value):
    if isinstance(value, dict):
        return [(key, plain(item)) for key, item in value.items()]
    if isinstance(value, tuple):
        return [plain(item) for item in value]
    return value.tolist() if isinstance(value, Spans | np.ndarray) else value


def agreed(kernel, *arguments):
    outcomes = []
    for function in (kernel, twin_of(kernel)):
        try:
            outcomes.append(plain(function(*arguments)))
        except ValueError as error:
            outcomes.append(str(error))
    assert outcomes[0] == outcomes[1]
    return outcomes[0]


@given(strings)
def test_interleave_and_checksums(items):
    parts = [spans_of(items), Spans.repeated(b"-", len(items)), spans_of(items)[::-1]]
    assert agreed(interleave, parts) == [a + b"-" + b for a, b in zip(items, items[::-1], strict=True)]
    agreed(frames.masked_crcs, parts[2])


@given(strings, st.integers(1, 200), st.data())
def test_walks(items, limit, data):
    def damaged(sound):
        return np.frombuffer(mutated(data.draw, bytes(sound)), np.uint8)

    records = TFRECORD.pack(spans_of(items), "none").data
    assert agreed(frames.walk_tfrecords, records, len(records)) == items
    agreed(frames.walk_tfrecords, damaged(records), limit)
    agreed(frames.find_tfrecords, damaged(records))
    parts = MXNET.pack(spans_of(items), "none").data
    assert MXNET.take(parts, len(parts), True).records.tolist() == items
    agreed(frames.walk_parts, damaged(parts), limit)
    agreed(frames.walk_prefixed, damaged(b"".join(struct.pack("<I", len(item)) + item for item in items)), limit % 9)
    framed = np.frombuffer(bytes(cramjam.snappy.compress(b"".join(items) * 9)), np.uint8)
    assert agreed(frames.snappy_frames_size, framed) == 9 * sum(map(len, items))
    agreed(frames.snappy_frames_size, damaged(framed))


@given(st.lists(messages | maps, max_size=4), st.data())
def test_steps_into_messages(items, data):
    for spans in (spans_of(items), spans_of([mutated(data.draw, item) for item in items])):
        agreed(protobuf.numbers_used, spans)
        for path in ((1,), (1, 1), (2, 1), (1, 2, 1)):
            agreed(protobuf.map_entries, spans, path)
            for wire in (VARINT, FIXED32, FIXED64, DELIMITED):
                agreed(protobuf.find_fields, spans, path, wire)


@given(st.lists(numbers, max_size=5), st.data())
def test_varints(runs, data):
    flat = np.array([number for run in runs for number in run], np.uint64).view(np.int64)
    offsets = np.cumsum([0, *map(len, runs)])
    encoded = agreed(protobuf.to_varints, flat, offsets)
    assert agreed(protobuf.from_varints, spans_of(encoded)) == [offsets.tolist(), flat.tolist()]
    agreed(protobuf.from_varints, spans_of([mutated(data.draw, run) for run in encoded]))


@pytest.mark.parametrize("before", range(16))
@pytest.mark.parametrize("size", [4, 5, 10, 11])
def test_a_long_varint_is_noticed_at_any_position(before, size):
    run = b"\x01" * before + b"\x81" * (size - 1) + b"\x01" * 24
    found = agreed(protobuf.find_fields, spans_of([field(1, run)]), (1,), VARINT)
    decoded = agreed(protobuf.from_varints, spans_of([run, bytes(16)]))
    assert isinstance(found, str) == isinstance(decoded, str) == (size > 10)


@given(st.data())
def test_locating_tensors(data):
    tensors = [rk.LoDTensor(np.zeros((3, 2), np.int16), [[0, 0, 2], [0, 1, 3]]), rk.LoDTensor(np.float32(1))]
    record = struct.pack("<I", 2) + b"".join(map(serialize, tensors))
    records = spans_of([record, *(mutated(data.draw, record) for _ in range(2))])
    assert len(agreed(locate_tensors, records, [Slot(1, 2, 2, 2), Slot(5, 4, 0, 0)])) >= 1
