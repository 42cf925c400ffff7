"""No memory is taken on the word of a length field."""

import gzip
import struct
import tracemalloc
import zlib

import numpy as np
import pytest

import recordkit as rk
from recordkit.formats.containers import chunked
from recordkit.formats.containers.framed import MAGIC, MXNET
from recordkit.formats.containers.tfrecord import TFRECORD
from recordkit.kernels.checksum import crc32c
from recordkit.kernels.frames import masked
from recordkit.kernels.wire import to_varint
from recordkit.limits import MAX_FIELDS
from tests.formats.dialects.files import entry, field, ints, write_records


def tfrecord_header(length):
    return struct.pack("<QI", length, masked(crc32c(struct.pack("<Q", length))))


def elasticdl_chunk(codec, stored, count=1):
    return struct.pack("<5I", 0x01020304, count, crc32c(stored), codec, len(stored)) + stored


def claiming(size):
    """A gzip member that is large enough to inflate to that size, and says that it does."""
    return gzip.compress(bytes(2 << 20), 0)[:-4] + struct.pack("<I", size)


FRAMES = b"\xff\x06\0\0sNaPpY\0\x09\0\0abcd" + to_varint(1 << 31)
CLAIMS = {
    "tfrecord": (tfrecord_header(1 << 62) + bytes(99), "beyond the limit"),
    "tfrecord within the limit": (tfrecord_header(500 << 20) + bytes(99), "cut off"),
    "tfrecord gzip": (gzip.compress(tfrecord_header(600 << 20) + bytes(1 << 20)), "beyond the limit"),
    "mxnet": (MAGIC + struct.pack("<I", (1 << 29) - 1) + bytes(99), "cut off"),
    "chunk size": (struct.pack("<5I", 0x01020304, 1, 0, 0, (1 << 32) - 1) + bytes(99), "beyond the limit"),
    "chunk count": (elasticdl_chunk(1, bytes(8), count=(1 << 32) - 1), "cannot hold"),
    "snappy block": (elasticdl_chunk(2, to_varint(900 << 20) + bytes(9)), "cannot hold"),
    "snappy frames": (struct.pack("<5I", 0x01020304, zlib.crc32(FRAMES), 1, len(FRAMES), 1) + FRAMES, "cannot hold"),
    "gzip chunk": (elasticdl_chunk(3, claiming(1500 << 20), count=9), "chunk claims .* beyond the limit"),
    "gzip record": (elasticdl_chunk(3, claiming(600 << 20)), "record claims .* beyond the limit"),
    "empty records": (elasticdl_chunk(3, claiming(200 << 20), count=50 << 20), "beyond the limit"),
}


@pytest.mark.parametrize("claim", CLAIMS)
def test_a_claim_is_refused_before_memory_is_taken(tmp_path, claim):
    data, message = CLAIMS[claim]
    (tmp_path / "x").write_bytes(data)
    tracemalloc.start()
    try:
        with pytest.raises(rk.CorruptionError, match=message):
            rk.open(tmp_path / "x")
        assert not rk.verify(tmp_path / "x").ok
        assert tracemalloc.get_traced_memory()[1] < 40 << 20
    finally:
        tracemalloc.stop()


def test_a_record_beyond_the_limit_is_not_inflated_even_to_pass_it(tmp_path):
    sound = write_records(tmp_path / "x.tfrecord.gz", [b"sound"]).read_bytes()
    (tmp_path / "x").write_bytes(
        sound + gzip.compress(tfrecord_header(1 << 40)) + gzip.compress(bytes(1 << 20)) * 50 + sound
    )
    report = rk.verify(tmp_path / "x")
    assert report.records == 1
    assert [damage.offset + damage.size for damage in report.damage] == [(tmp_path / "x").stat().st_size]


def empty_tensor_record(*shape):
    description = b"\x08\x05" + b"".join(b"\x10" + to_varint(size) for size in shape)
    return struct.pack("<IIQIi", 1, 0, 0, 0, len(description)) + description


@pytest.mark.parametrize(("rows", "chunks"), [(1 << 40, 1), (1 << 20, 99)])
def test_fluid_tensors_with_countless_empty_rows(tmp_path, rows, chunks):
    path = write_records(tmp_path / "x.recordio", [empty_tensor_record(rows, 0)])
    path.write_bytes(path.read_bytes() * chunks)
    with pytest.raises(rk.RecordKitError, match="impossibly large"):
        rk.open(path, payload="lod_tensors")


def test_empty_sequences_of_wide_rows_are_ordinary(tmp_path):
    with rk.Writer(tmp_path / "x.recordio", types={"frames": "float32[*,4096]"}) as writer:
        writer.write_batch({"frames": rk.LoDTensor(np.zeros((0, 4096), np.float32), [[0] * 2001])})
    dataset = rk.open(tmp_path / "x.recordio")
    assert (len(dataset), dataset.schema) == (2000, {"slot0": "float32[*,4096]"})


def test_a_chunk_too_wide_to_decode_is_not_damage_to_skip(tmp_path, monkeypatch):
    monkeypatch.setattr("recordkit.formats.scanned.file.MAX_CHUNK_BYTES", 1 << 20)
    records = [field(1, *(entry(b"%d" % number, ints(1)) for number in range(50))), *[b""] * 25_000]
    path = write_records(tmp_path / "x.tfrecord", records)
    with pytest.raises(rk.RecordKitError, match=r"x\.tfrecord: .*columns="):
        next(iter(rk.open(path).stream(batch_size=1, on_damage="skip")))
    assert rk.open(path, columns=["7"]).take([0, 1]).tolist() == [{"7": [1]}, {"7": None}]


def test_too_many_features(tmp_path):
    record = field(1, *(entry(b"%d" % number, ints()) for number in range(MAX_FIELDS + 1)))
    with pytest.raises(rk.RecordKitError, match="limit of 65,536 fields"):
        rk.open(write_records(tmp_path / "x.tfrecord", [record]), payload="tf_example")


def test_many_damaged_chunks_are_not_each_a_search_of_the_whole_file(tmp_path, monkeypatch):
    searched, find_magic = [], chunked.find_magic
    monkeypatch.setattr(
        chunked, "find_magic", lambda data, *rest: searched.append(len(data)) or find_magic(data, *rest)
    )
    (tmp_path / "x").write_bytes((elasticdl_chunk(1, bytes(1000))[:-1] + b"!") * 500)
    assert rk.verify(tmp_path / "x", format="elasticdl").lost_records == 500
    assert sum(searched) < 10 * (tmp_path / "x").stat().st_size


@pytest.mark.parametrize("container", [TFRECORD, MXNET], ids=lambda container: container.name)
def test_damage_everywhere_is_searched_a_little_at_a_time(tmp_path, monkeypatch, container):
    searched, skip = [], container.skip
    monkeypatch.setattr(container, "skip", lambda data, is_last: searched.append(len(data)) or skip(data, is_last))
    records = [b"%d" % number + (b"lost" if number % 2 else b"kept") * 50 for number in range(2000)]
    path = write_records(tmp_path / "x", records, container.name)
    path.write_bytes(path.read_bytes().replace(b"lost" * 50, b"lost" * 52))
    assert rk.repair(path, tmp_path / "fixed").records == 1000
    assert list(rk.RecordReader(tmp_path / "fixed")) == records[::2]
    assert sum(searched) < 200 * path.stat().st_size  # a full search for each would make it 500 or more
