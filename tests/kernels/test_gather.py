import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recordkit.kernels import twin_of
from recordkit.kernels.gather import ROW_BITS, FieldBuffers, FieldLayout, Gatherer, SparseBuffers

INTEGERS = [np.dtype(name) for name in ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8")]
layouts = st.builds(
    lambda depth, is_blob, dtype, shape: FieldLayout(depth + is_blob, depth + 1, dtype, shape),
    st.integers(0, 2),
    st.booleans(),
    st.sampled_from([*INTEGERS, *map(np.dtype, ["?", "f2", "f4", "c16", "M8[s]"])]),
    st.sampled_from([(), (), (0,), (3,), (5, 7)]),
)


def random_chunk(rng, layout, records):
    buffers = []
    for depth, null_levels, dtype, shape in layout:
        offsets, counts = [], [records]
        for _ in range(depth):
            offsets.append(np.cumsum([0, *rng.integers(0, rng.choice([2, 6, 20]), counts[-1])]))
            counts.append(offsets[-1][-1])
        nulls = [rng.integers(0, 2, n).astype(np.uint8) if rng.random() < 0.3 else None for n in counts[:null_levels]]
        own = np.dtype(np.int64) if dtype.kind == "M" else dtype
        stored = rng.choice([t for t in INTEGERS if np.can_cast(t, own)]) if own.kind in "iu" else own
        unaligned = rng.integers(0, 2 if own.kind == "b" else 256, 1 + counts[-1] * math.prod(shape) * stored.itemsize)
        values = unaligned.astype(np.uint8)[1:].view(stored)
        if math.prod(shape) > 1 and rng.random() < 0.2:
            values = np.broadcast_to(np.zeros((), own), len(values))
        rows = np.flatnonzero(rng.integers(0, 2, records - 1)) + rng.integers(2)
        arrays = offsets, nulls, values
        buffers.append(SparseBuffers(*arrays, rows) if rng.random() < 0.2 else FieldBuffers(*arrays))
    return buffers


def described(gathered):
    return [
        (
            data.dtype,
            data.shape,
            data.tobytes(),
            [o.tolist() for o in lod],
            nulls and [n is not None and n.tolist() for n in nulls],
        )
        for fields in gathered
        for data, lod, nulls in fields
    ]


@settings(max_examples=150)
@given(st.lists(layouts, max_size=3), st.integers(0, 2**32))
def test_kernel_agrees_with_its_twin(layout, seed):
    rng = np.random.default_rng(seed)
    chunks = [random_chunk(rng, layout, 6), None, random_chunk(rng, layout, 6)]
    references = rng.choice([0, 2], 30) << ROW_BITS | rng.integers(0, 6, 30)
    cuts = np.sort(rng.integers(0, 31, 5))
    expected = twin_of(Gatherer)(layout, chunks).gather(references, cuts)
    assert described(Gatherer(layout, chunks).gather(references, cuts)) == described(expected)


@pytest.mark.skipif(Gatherer is twin_of(Gatherer), reason="NumPy checks the twin's bounds")
@pytest.mark.parametrize(
    ("offsets", "reference", "cuts"),
    [
        ([0, 2, 4], 2, [0, 1]),
        ([0, 2, 4], 1 << ROW_BITS, [0, 1]),
        ([0, 2, 4], 2 << ROW_BITS, [0, 1]),
        ([0, 2, 4], -1, [0, 1]),
        ([0, 2, 4], 0, [0, 2]),
        ([0, 2, 4], 0, [1, 0]),
        ([0, 5, 4], 0, [0, 1]),
        ([0, 3, 2], 1, [0, 1]),
        ([-1, 2, 4], 0, [0, 1]),
    ],
)
def test_nothing_is_read_out_of_bounds(offsets, reference, cuts):
    chunk = [FieldBuffers([np.array(offsets)], [None, None], np.zeros(4, np.uint8))]
    gatherer = Gatherer([FieldLayout(1, 2, np.dtype(np.int32), ())], [chunk, None])
    with pytest.raises(IndexError):
        gatherer.gather(np.array([reference]), np.array(cuts))


@pytest.mark.skipif(Gatherer is twin_of(Gatherer), reason="Python checks the twin's bounds")
@pytest.mark.parametrize(("fields", "levels"), [(0, 1), (2, 1), (1, 0), (1, 2)])
def test_a_chunk_of_another_layout_is_refused(fields, levels):
    field = FieldBuffers([np.array([0, 1])] * levels, [None, None], np.zeros(1, np.int32))
    with pytest.raises(ValueError, match="layout"):
        Gatherer([FieldLayout(1, 2, np.dtype(np.int32), ())], [[field] * fields])
