import errno
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordkit.kernels import twin_of
from recordkit.kernels.pread import ALIGNMENT, pread_ranges
from recordkit.storage.files import new_block

CONTENT = np.random.default_rng(0).bytes(1000)
pytestmark = pytest.mark.parametrize("read", [pread_ranges, twin_of(pread_ranges)], ids=["kernel", "twin"])


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("pread") / "file"
    path.write_bytes(CONTENT)
    return os.fsencode(path), path.stat().st_ino, len(CONTENT)


@given(st.lists(st.tuples(st.integers(0, 500), st.integers(0, 500))))
def test_ranges_lie_aligned_in_one_block(read, file, ranges):
    block = new_block(len(ranges) * 600)
    parts = read(*file, ranges, lambda size: block[:size])
    assert [part.tobytes() for part in parts] == [CONTENT[offset : offset + size] for offset, size in ranges]
    assert all(
        part.base is block and (part.ctypes.data - block.ctypes.data) % ALIGNMENT == 0 for part in parts if part.size
    )


@pytest.mark.parametrize("bad", [(-1, 1), (5, -1), (1000, 1), (1001, 0), (1, 2**63 - 1), (2**64, 1)])
def test_a_bad_range_is_refused_before_allocating(read, file, bad):
    with pytest.raises(IndexError):
        read(*file, [(0, 1), bad], lambda size: pytest.fail("allocated"))


def test_a_short_block_is_refused(read, file):
    with pytest.raises(ValueError, match="smaller"):
        read(*file, [(0, 100)], lambda size: new_block(99))


def test_another_file_is_stale(read, file):
    path, inode, size = file
    for other, code in [
        ((path, inode + 1, size), errno.ESTALE),
        ((path, inode, size + 1), errno.ESTALE),
        ((path + b"-absent", inode, size), errno.ENOENT),
    ]:
        with pytest.raises(OSError) as raised:
            read(*other, [(0, 1)], new_block)
        assert raised.value.errno == code
