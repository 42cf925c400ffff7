import itertools

import cramjam
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordkit.formats.native.frames import CHUNK, Frame
from recordkit.kernels import are_compiled, lzi, twin_of
from recordkit.kernels.checksum import crc32c
from recordkit.kernels.gather import ROW_BITS, FieldLayout, Gatherer, SparseBuffers
from recordkit.kernels.unpack import (
    BAD_CHECKSUM,
    BAD_COMPRESSION,
    ENTRY,
    LENGTHS,
    LZ4,
    LZI,
    NULLS,
    RAW,
    UNDERSTATED,
    VALUES,
    PackedChunk,
    Unpacker,
)
from recordkit.storage.files import new_block

both = pytest.mark.parametrize("kernel", [Unpacker, twin_of(Unpacker)], ids=["kernel", "twin"])
BYTE = FieldLayout(0, 1, np.dtype(np.uint8), ())
# Repeats at every short distance and of every length class reach each copying path of an lz4 decoder.
repetitive = st.lists(st.tuples(st.binary(min_size=1, max_size=40), st.integers(1, 80)), min_size=1, max_size=30).map(
    lambda runs: b"".join(piece * times for piece, times in runs)
)


def lz4(data, **options):
    return np.frombuffer(cramjam.lz4.compress_block(data, store_size=False, **options), np.uint8).copy()


def test_checksum_has_the_standard_value_and_agrees_with_the_library_at_every_size():
    assert crc32c(b"123456789") == 0xE3069283
    data = np.random.default_rng(0).bytes(200_000)
    for size in [*range(40), *range(250, 520), *range(3060, 3090), 6144, *range(7160, 7180), 70_001, 199_999]:
        assert crc32c(data[1 : size + 1]) == twin_of(crc32c)(data[1 : size + 1])


def packed(records, *buffers):
    """A chunk of these entries, each with its stored bytes in place of their size and checksum."""
    table = b"".join(ENTRY.pack(*entry, len(stored), crc32c(stored)) for *entry, stored in buffers)
    body = np.concatenate([stored for *_, stored in buffers])
    frame = Frame(CHUNK, 0, 0, 0, records, len(table), crc32c(table), len(body))
    return PackedChunk(np.frombuffer(frame.pack() + table, np.uint8), frame.checksum, body, 0, len(body), records)


def refuse(*_):
    raise ValueError


def unpacked(kernel, chunk, layout=(BYTE,), allocate=lambda size: np.empty(size, np.uint8), **options):
    unpacker = kernel(layout, range(len(layout)), 3, options.get("lengths_only", False), refuse)
    body, chunk = chunk.body, chunk._replace(body=None) if options.get("in_pieces") else chunk
    (result,) = unpacker.unpack(
        [chunk], lambda spans: [body[a : a + n] for a, n in spans], allocate, options.get("in_place")
    )
    if isinstance(result, int):
        return result
    return [(listed(field.offsets), listed(field.nulls), *listed([field.values])) for field in result]


def listed(arrays):
    return [None if array is None else array.tolist() for array in arrays]


@both
@given(repetitive, st.sampled_from(["default", "high_compression"]))
def test_lz4_comes_back(kernel, data, mode):
    chunk = packed(len(data), (0, VALUES, 0, 0, LZ4, len(data), lz4(data, mode=mode)))
    assert unpacked(kernel, chunk) == [([], [None], list(data))]


def test_mutated_lz4_stays_in_bounds_and_agrees_with_the_library():
    rng = np.random.default_rng(0)
    data = np.minimum(rng.zipf(1.5, 1500), 300).astype(np.uint16).tobytes() + bytes(300)
    agreed = refused = 0
    for _ in range(2000):
        stored = lz4(data)[: rng.choice([None, rng.integers(20, 900)])]
        stored[rng.integers(len(stored), size=2)] = rng.choice([0, 1, 15, 240, 255, rng.integers(256)], 2)
        chunk, guarded = packed(len(data), (0, VALUES, 0, 0, LZ4, len(data), stored)), np.full(8000, 0xAA, np.uint8)
        found = unpacked(Unpacker, chunk, allocate=lambda size, guarded=guarded: guarded[128:][:size])
        assert (guarded[:128] == 0xAA).all() and (guarded[128 + len(data) :] == 0xAA).all()
        if found == BAD_COMPRESSION:
            refused += 1
        elif (expected := unpacked(twin_of(Unpacker), chunk)) != BAD_COMPRESSION:
            assert found == expected
            agreed += 1
    assert agreed > 100 and refused > 100


@pytest.mark.parametrize(("dtype", "limit"), [("u2", 1 << 16), ("i4", 1 << 17), ("u4", 1 << 20), ("u4", 1 << 24)])
def test_mutated_lzi_stays_in_bounds_and_agrees_with_the_twin(dtype, limit):
    rng = np.random.default_rng(0)
    items = rng.integers(0, limit, 40)[np.minimum(rng.zipf(1.5, 600), 39)].astype(dtype)
    layout, coded = [BYTE._replace(dtype=items.dtype)], np.frombuffer(lzi.encode(items, True), np.uint8)
    assert unpacked(Unpacker, packed(600, (0, VALUES, 0, 0, LZI, items.nbytes, coded)), layout)[0][2] == items.tolist()
    outcomes = []
    for _ in range(500):
        stored = coded.copy()
        stored[rng.integers(rng.choice([12, len(stored)]))] = rng.choice([0, 1, 15, 240, 255, rng.integers(256)])
        chunk = packed(600, (0, VALUES, 0, 0, LZI, items.nbytes, stored))
        outcomes.append(unpacked(Unpacker, chunk, layout))
        assert outcomes[-1] == unpacked(twin_of(Unpacker), chunk, layout)
    assert 50 < outcomes.count(BAD_COMPRESSION) < 450


@both
@pytest.mark.parametrize(("narrow", "dtype"), [(1, "<u1"), (3, "<u2"), (5, "<u4")])
@pytest.mark.parametrize("codec", [RAW, LZ4])
def test_lengths_become_offsets_and_need_no_values(kernel, narrow, dtype, codec):
    lengths = np.random.default_rng(0).choice([0, 1, min(np.iinfo(dtype).max, 70_000)], 1000).astype(dtype)
    stored = lz4(lengths.tobytes()) if codec else lengths.view(np.uint8)
    chunk = packed(1000, (0, LENGTHS, 0, narrow, codec, lengths.nbytes, stored))
    found = unpacked(kernel, chunk, [BYTE._replace(depth=1)], lengths_only=True)
    assert found == [([[0, *np.cumsum(lengths, dtype=np.int64).tolist()]], [None], None)]


@both
def test_a_bad_checksum_and_a_wrong_size_are_told_apart(kernel):
    chunk = packed(100, (0, VALUES, 0, 0, LZ4, 100, lz4(bytes(100))))
    assert unpacked(kernel, chunk._replace(body=chunk.body ^ 1)) == BAD_CHECKSUM
    for size in (99, 101):
        assert unpacked(kernel, packed(size, (0, VALUES, 0, 0, LZ4, size, lz4(bytes(100))))) == BAD_COMPRESSION


@both
@pytest.mark.parametrize(("codes", "values"), [(101, 100), (100, 101)])
def test_a_chunk_beyond_its_stated_size_takes_no_memory(kernel, codes, values):
    buffers = [(0, role, 0, 0, LZ4, size, lz4(bytes(size))) for role, size in [(NULLS, codes), (VALUES, values)]]
    assert unpacked(kernel, packed(100, *buffers)._replace(data_size=100), allocate=refuse) == UNDERSTATED


@pytest.mark.parametrize("option", ["none", "in_place", "in_pieces", "lengths_only"])
@pytest.mark.parametrize("dtype", ["int32", "uint32"])
def test_kernel_and_twin_accept_the_same_tables(option, dtype):
    layout = [FieldLayout(1, 2, np.dtype(dtype), (2,)), FieldLayout(0, 1, np.dtype(np.float16), ())]
    good = [
        [0, LENGTHS, 0, 1, RAW, 2, np.array([3, 1], np.uint8)],
        [0, NULLS, 1, 0, RAW, 4, np.array([0, 1, 0, 0], np.uint8)],
        [0, VALUES, 0, 3, LZ4, 12, lz4(bytes(range(12)))],
        [0, VALUES, 0, 3, RAW, 4, np.arange(4, dtype=np.uint8)],
        [2, VALUES, 0, 0, 9, 1, np.zeros(1, np.uint8)],
        [1, VALUES, 0, 0, RAW, 4, np.ones(4, np.uint8)],
    ]
    outcomes = set()
    for entry, place, value in itertools.product(range(len(good)), range(6), [*range(9), LZI, LZI + LZ4, 255]):
        entries = [list(each) for each in good]
        entries[entry][place] = value
        found, expected = (
            unpacked(k, packed(2, *entries), layout, **{option: True}) for k in (Unpacker, twin_of(Unpacker))
        )
        assert found == expected, entries
        outcomes.add(type(found))
    assert outcomes == {int, list}


@pytest.mark.parametrize("in_place", [False, True])
def test_a_gather_needs_no_arrays_and_checks_the_layout(in_place):
    layout = [FieldLayout(1, 2, np.dtype(np.int64), ())]
    lengths, values = np.array([2, 1], np.uint8), np.array([-3, 4, 5], "<i2").view(np.uint8)
    chunk = packed(2, (0, LENGTHS, 0, 1, RAW, 2, lengths), (0, VALUES, 0, 4, RAW, 6, values))
    (loaded,) = Unpacker(layout, [0], 1, False, refuse).unpack([chunk], None, new_block, in_place)
    sparse = [SparseBuffers([np.array([0, 1, 1])], [None, None], np.array([9]), np.array([1]))]
    references = np.array([1, 1 << ROW_BITS | 1, 0, 2 << ROW_BITS])
    gatherer = Gatherer(layout, [loaded, sparse, list(loaded)])
    if are_compiled():
        for other in FieldLayout(0, 1, np.dtype(np.int64), ()), FieldLayout(2, 3, np.dtype(np.int64), ()):
            with pytest.raises((ValueError, TypeError)):
                Gatherer([other], [loaded])
    del chunk, loaded
    [[(data, [offsets], nulls)]] = gatherer.gather(references, np.array([0, 4]))
    assert (data.tolist(), offsets.tolist(), nulls) == ([5, 9, -3, 4, -3, 4], [0, 1, 2, 4, 6], None)
