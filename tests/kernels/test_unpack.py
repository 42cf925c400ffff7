import cramjam
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordkit.kernels import twin_of
from recordkit.kernels.checksum import crc32c
from recordkit.kernels.unpack import BAD_CHECKSUM, INTACT, MALFORMED, unpack

both = pytest.mark.parametrize("kernel", [unpack, twin_of(unpack)], ids=["kernel", "twin"])
# Repeats at every short distance and of every length class reach each copying path of an lz4 decoder.
repetitive = st.lists(st.tuples(st.binary(min_size=1, max_size=40), st.integers(1, 80)), min_size=1, max_size=30).map(
    lambda runs: b"".join(piece * times for piece, times in runs)
)


def lz4(data, **options):
    return np.frombuffer(cramjam.lz4.compress_block(data, store_size=False, **options), np.uint8).copy()


def test_checksum_has_the_standard_value_and_agrees_with_the_library_at_every_size():
    assert crc32c(b"123456789") == 0xE3069283
    data = np.random.default_rng(0).bytes(200_000)
    for size in [*range(40), *range(3060, 3090), 6144, 70_001, 199_999]:
        assert crc32c(data[1 : size + 1]) == twin_of(crc32c)(data[1 : size + 1])


@both
@given(repetitive, st.sampled_from(["default", "high_compression"]))
def test_lz4_comes_back(kernel, data, mode):
    stored, out = lz4(data, mode=mode), np.empty(len(data), np.uint8)
    assert kernel([(stored, crc32c(stored), True, out, 0)]) == [INTACT]
    assert out.tobytes() == data


def test_several_blocks_in_one_call_come_back():
    rng = np.random.default_rng(1)
    plains = [np.minimum(rng.zipf(1.3, size), 999).astype(np.uint16) for size in (40_000, 9, 25_000, 70_000, 3000)]
    jobs = [
        (block, crc32c(block), True, np.empty_like(plain), 0) for plain in plains for block in [lz4(plain.tobytes())]
    ]
    assert unpack(jobs) == [INTACT] * len(jobs)
    assert all(np.array_equal(job[3], plain) for job, plain in zip(jobs, plains, strict=True))


def test_mutated_lz4_stays_in_bounds_and_agrees_with_the_library():
    rng = np.random.default_rng(0)
    data = np.minimum(rng.zipf(1.5, 1500), 300).astype(np.uint16).tobytes() + bytes(300)
    statuses = set()
    for _ in range(3000):
        stored = lz4(data)[: rng.choice([None, rng.integers(1, 900)])]
        stored[rng.integers(len(stored), size=2)] = rng.choice([0, 1, 15, 240, 255, rng.integers(256)], 2)
        guarded, expected = np.full((3, len(data) + 256), 0xAA, np.uint8), np.empty(len(data), np.uint8)
        found = unpack([(stored, crc32c(stored), True, row[128:-128], 0) for row in guarded])
        assert (guarded[:, :128] == 0xAA).all() and (guarded[:, -128:] == 0xAA).all()
        statuses.update(found)
        if found == twin_of(unpack)([(stored, crc32c(stored), True, expected, 0)] * 3) == [INTACT] * 3:
            assert (guarded[:, 128:-128] == expected).all()
    assert statuses == {INTACT, MALFORMED}


@both
@pytest.mark.parametrize("width", [1, 2, 4])
@pytest.mark.parametrize("count", [0, 1, 1000])
def test_lengths_become_offsets(kernel, width, count):
    lengths = np.random.default_rng(0).choice([0, 1, 256**width - 1], count).astype(f"<u{width}")
    for stored, is_lz4 in [(lengths.view(np.uint8), False), (lz4(lengths.tobytes()), True)][: 1 + bool(count)]:
        offsets = np.empty(count + 1, np.int64)
        assert kernel([(stored, crc32c(stored), is_lz4, offsets, width)]) == [INTACT]
        assert offsets.tolist() == [0, *np.cumsum(lengths, dtype=np.int64).tolist()]


@both
def test_each_job_says_how_it_went(kernel):
    raw, block = np.arange(9, dtype=np.uint8), lz4(bytes(100))
    jobs = [
        (raw, crc32c(raw), False, None, 0),
        (raw, crc32c(raw) ^ 1, False, None, 0),
        (raw, crc32c(raw), False, np.empty(8, np.uint8), 0),
        (block, crc32c(block), True, np.empty(99, np.uint8), 0),
        (block, crc32c(block), True, np.empty(101, np.uint8), 0),
    ]
    assert kernel(jobs) == [INTACT, BAD_CHECKSUM, MALFORMED, MALFORMED, MALFORMED]
