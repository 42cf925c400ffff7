import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recordkit.formats.codecs import CODECS, compress
from recordkit.kernels import twin_of
from recordkit.kernels.pack import LEAST_COMPRESSIBLE, Strand, pack_chunk
from recordkit.kernels.unpack import NULLS, VALUES

EDGES = sorted(
    {sign * (1 << bits) + step for bits in (0, 7, 8, 15, 16, 31, 32, 63) for sign in (1, -1) for step in (0, -1)}
)


def packed(pack, strands, codec):
    table, buffers = pack(strands, 1, CODECS.index(codec), functools.partial(compress, codec))
    return table, [bytes(buffer) for buffer in buffers]


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"])
def test_integers_are_narrowed_as_the_twin_does(dtype):
    edges = [edge for edge in EDGES if np.iinfo(dtype).min <= edge <= np.iinfo(dtype).max]
    strands = [Strand(7, VALUES, 0, np.array([edges[-1], a, b], dtype), [0, 1, 3]) for a in edges for b in edges]
    assert packed(pack_chunk, strands, "none") == packed(twin_of(pack_chunk), strands, "none")


@settings(max_examples=60)
@given(st.sampled_from(CODECS), st.sampled_from([0, 12, 13, 2000, 70_000]), st.sampled_from([1, 2, 300, 1 << 40]))
def test_the_kernel_agrees_with_its_twin(codec, count, limit):
    values = np.random.default_rng(0).integers(0, limit, count + 2)
    strands = [Strand(1, NULLS, 2, values.astype("u1"), [0, 1, count + 1])]
    strands += [
        Strand(2, VALUES, 0, values.astype(dtype), [0, 1, count + 1]) for dtype in ("?", "i4", "i8", "f4", "c16")
    ]
    assert packed(pack_chunk, strands, codec) == packed(twin_of(pack_chunk), strands, codec)


@pytest.mark.parametrize("codec", CODECS)
def test_no_codec_shrinks_what_is_not_offered_to_it(codec):
    assert all(len(compress(codec, bytes(size))) >= size for size in range(1, LEAST_COMPRESSIBLE))
