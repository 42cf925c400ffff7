import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recordkit.formats.codecs import CODECS, compress
from recordkit.formats.native.encoding import PAGE_BYTES
from recordkit.kernels import twin_of
from recordkit.kernels.pack import LEAST_COMPRESSIBLE, Strand, pack_chunk
from recordkit.kernels.unpack import ENTRY, LENGTHS, NULLS, VALUES

EDGES = sorted(
    {sign * (1 << bits) + step for bits in (0, 7, 8, 15, 16, 31, 32, 63) for sign in (1, -1) for step in (0, -1)}
)
LIMITS = [1, 2, 300, 1 << 16, 1 << 17, 1 << 18, 1 << 20, 1 << 24, 1 << 25, 1 << 40]


def packed(pack, strands, codec, page_bytes=PAGE_BYTES):
    table, pages = pack(strands, 1, CODECS.index(codec), functools.partial(compress, codec), page_bytes)
    return table, [bytes(page) for page in pages]


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"])
def test_integers_are_narrowed_as_the_twin_does(dtype):
    edges = [edge for edge in EDGES if np.iinfo(dtype).min <= edge <= np.iinfo(dtype).max]
    strands = [Strand(7, VALUES, 0, np.array([edges[-1], a, b], dtype), [0, 1, 3], 1) for a in edges for b in edges]
    assert packed(pack_chunk, strands, "none") == packed(twin_of(pack_chunk), strands, "none")


@settings(max_examples=60)
@given(st.sampled_from(CODECS), st.sampled_from([0, 12, 13, 2000, 70_000]), st.sampled_from(LIMITS))
def test_the_kernel_agrees_with_its_twin(codec, count, limit):
    values = np.random.default_rng(0).integers(0, limit, count + 2)
    strands = [Strand(1, NULLS, 2, values.astype("u1"), [0, 1, count + 1])]
    strands += [Strand(1, LENGTHS, 0, values % 70_000, [0, 1, count + 1])]
    strands += [
        Strand(2, VALUES, 0, values.astype(dtype), [0, 1, count + 1], 1) for dtype in ("?", "i4", "i8", "f4", "c16")
    ]
    assert packed(pack_chunk, strands, codec) == packed(twin_of(pack_chunk), strands, codec)


@settings(max_examples=60)
@given(
    st.sampled_from(["none", "lz4", "zstd"]),
    st.lists(st.sampled_from([0, 1, 30, 300, 3000]), min_size=1, max_size=12),
    st.sampled_from(LIMITS),
    st.sampled_from([0, -5, -70_000]),
    st.sampled_from([64, 2000, PAGE_BYTES]),
)
def test_pages_of_repeating_ids_are_cut_and_coded_as_the_twin_does(codec, lengths, limit, base, page_bytes):
    rng, bounds = np.random.default_rng(0), np.cumsum([0, 5, *lengths])
    values = base + rng.integers(0, limit, 50)[np.minimum(rng.zipf(1.4, bounds[-1]), 49)]
    strands = [Strand(0, VALUES, 0, values, [0, 5, int(bounds[-1])], bounds)]
    assert packed(pack_chunk, strands, codec, page_bytes) == packed(twin_of(pack_chunk), strands, codec, page_bytes)


@pytest.mark.parametrize("pack", [pack_chunk, twin_of(pack_chunk)])
def test_pages_end_between_records_and_a_long_record_shares_its_last_with_none(pack):
    bounds = np.cumsum([0, 40, 40, 40, 40, 1000, 10, 10])
    strand = Strand(0, VALUES, 0, np.zeros(bounds[-1], np.uint8), [0, 0, int(bounds[-1])], bounds)
    sizes = [entry[5] for entry in ENTRY.iter_unpack(packed(pack, [strand], "none", page_bytes=100)[0])]
    assert sizes == [80, 80, 200, 200, 200, 200, 200, 20]


@pytest.mark.parametrize("codec", CODECS)
def test_no_codec_shrinks_what_is_not_offered_to_it(codec):
    assert all(len(compress(codec, bytes(size))) >= size for size in range(1, LEAST_COMPRESSIBLE))
