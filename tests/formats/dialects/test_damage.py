"""Flips, cuts, zeroed pages and lost heads: what reading says, and what repair saves."""

import gzip
import os
import random

import pytest

import recordkit as rk
from recordkit.formats.base import Damage
from recordkit.formats.registry import detect
from recordkit.storage import Storage
from tests.formats.dialects.files import UNCHECKED, VARIANTS, entry, example, field, ints, some_records, write_records
from tests.formats.dialects.manifest import SAMPLES, entries_in, records_of

pytestmark = [
    pytest.mark.usefixtures("small_chunks"),
    pytest.mark.filterwarnings("ignore::recordkit.RecordKitWarning"),
]

RECORDS = some_records(40)
SEEKABLE = [variant for variant in VARIANTS if variant[0] != "tfrecord" or variant[1] == "none"]
MOST_IN_A_CHUNK = 12


def file_of(tmp_path, format, codec, records=RECORDS):
    return write_records(tmp_path / "clean", records, format, codec).read_bytes()


def saved(tmp_path, data):
    (tmp_path / "damaged").write_bytes(data)
    return tmp_path / "damaged"


def flipped(data, bit):
    return data[: bit // 8] + bytes([data[bit // 8] ^ 1 << bit % 8]) + data[bit // 8 + 1 :]


def salvage(path, format=None):
    file = Storage().open(path)
    parts = list(detect(file, format).salvage(file))
    damage = [part for part in parts if isinstance(part, Damage)]
    assert all(0 <= each.offset <= each.offset + each.size <= file.size for each in damage)
    return [record for part in parts if not isinstance(part, Damage) for record in part["record"].tolist()], damage


def lost_from(records, kept):
    """The numbers of the records that were not kept, given that the rest are unchanged and in order."""
    assert kept == [record for record in records if record in kept]
    return [number for number, record in enumerate(records) if record not in kept]


@pytest.mark.parametrize(("format", "codec"), VARIANTS)
def test_a_flip_is_an_error_with_its_place_and_costs_one_chunk(tmp_path, format, codec):
    data = file_of(tmp_path, format, codec)
    for bit in [*range(0, 160, 7), *random.Random(1).sample(range(8 * len(data)), 60)]:
        path = saved(tmp_path, flipped(data, bit))
        try:
            records = list(rk.RecordReader(path))
        except rk.CorruptionError as error:
            assert error.path == str(path)
            assert 0 <= error.offset <= (bit // 8 if (format, codec) in SEEKABLE else len(data) - 1)
        else:
            # A gzip header's date is under no checksum, and neither is anything in MXNet's framing.
            assert format in UNCHECKED or (records == RECORDS and (format, codec) not in SEEKABLE)
            continue
        kept, damage = salvage(path, format)
        lost = lost_from(RECORDS, kept)
        assert damage
        if (format, codec) in SEEKABLE:
            assert len(lost) <= (1 if format in ("tfrecord", *UNCHECKED) else MOST_IN_A_CHUNK)
            assert [(each.first_record, each.records or len(lost)) for each in damage] == [(lost[0], len(lost))]
            assert damage[0].offset <= bit // 8 < damage[0].offset + damage[0].size


@pytest.mark.parametrize(("format", "codec"), VARIANTS)
def test_a_cut_is_an_error_unless_it_falls_between_frames(tmp_path, format, codec):
    data = file_of(tmp_path, format, codec)
    for size in [*range(1, 24), *random.Random(2).sample(range(1, len(data)), 40), len(data) - 1]:
        path = saved(tmp_path, data[:size])
        kept, damage = salvage(path, format)
        assert kept == RECORDS[: len(kept)]
        if not damage:
            assert file_of(tmp_path, format, codec, kept) == data[:size]
            continue
        assert damage[-1].offset + damage[-1].size == size and damage[-1].records is None
        with pytest.raises(rk.CorruptionError) as raised:
            rk.open(path)
        assert raised.value.path == str(path) and raised.value.offset < size
        if (format, codec) in SEEKABLE:
            assert len(file_of(tmp_path, format, codec, RECORDS[: len(kept) + MOST_IN_A_CHUNK])) > size


@pytest.mark.parametrize("sample", entries_in(SAMPLES), ids=lambda sample: sample["path"])
def test_a_mutated_sample_gives_its_data_or_an_error(tmp_path, sample):
    data, generator = (SAMPLES / sample["path"]).read_bytes(), random.Random(sample["path"])
    records = list(rk.RecordReader(SAMPLES / sample["path"]))
    for _ in range(8 if data else 0):
        at, size = generator.randrange(min(len(data), 400)), generator.choice([1, 1, 4, 40])
        filling = generator.choice([bytes(size), b"\xff" * size, generator.randbytes(size)])
        path = saved(tmp_path, data[:at] + filling + data[at + size :])
        try:
            records_of(rk.open(path))
            assert list(rk.RecordReader(path)) == records or sample["dialect"] in UNCHECKED
        except rk.CorruptionError as error:
            assert error.path == str(path) and 0 <= error.offset < path.stat().st_size
            assert not rk.verify(path).ok


@pytest.mark.parametrize(("format", "codec"), SEEKABLE)
def test_verify_lists_every_zeroed_page_and_repair_keeps_the_rest(tmp_path, format, codec):
    records = some_records(200)
    data = bytearray(file_of(tmp_path, format, codec, records))
    pages = [len(data) // 4, len(data) // 2, 3 * len(data) // 4]
    for at in pages:
        data[at : at + 128] = bytes(128)
    path = saved(tmp_path, data)
    report = rk.repair(path, tmp_path / "fixed", format=format)
    assert report.damage == rk.verify(path, format=format).damage
    for at, damage in zip(pages, report.damage, strict=True):
        assert damage.offset <= at + 4 and at + 124 <= damage.offset + damage.size
    assert 0 < len(lost_from(records, list(rk.RecordReader(tmp_path / "fixed")))) <= 3 * 2 * MOST_IN_A_CHUNK


@pytest.mark.parametrize(("format", "codec"), SEEKABLE)
@pytest.mark.parametrize("filling", [b"", bytes(101)], ids=["removed", "zeroed"])
def test_a_lost_head_is_recognised(tmp_path, format, codec, filling):
    records = RECORDS if format != "sagemaker" else [entry(b"x", field(7, field(1, bytes([n])))) for n in range(40)]
    path = saved(tmp_path, filling + file_of(tmp_path, format, codec, records)[101:])
    with pytest.raises(rk.CorruptionError, match="byte 0"):
        rk.open(path)
    rk.repair(path, tmp_path / "fixed")
    reader = rk.RecordReader(tmp_path / "fixed")
    lost = lost_from(records, list(reader))
    assert reader.format == format and lost == list(range(len(lost))) and 0 < len(lost) <= MOST_IN_A_CHUNK


@pytest.mark.parametrize("format", ["fluid", "paddle-go", "elasticdl", "tfrecord", "mxnet"])
def test_a_file_inside_a_record_is_not_taken_for_records(tmp_path, format):
    inner = file_of(tmp_path, format, "none", [b"inner %d" % number * 10 for number in range(4)])
    records = [b"first" * 40, inner, b"middle" * 40, inner, b"last" * 50]
    data = file_of(tmp_path, format, "none", records)
    second = len(file_of(tmp_path, format, "none", records[:1]))
    header = {"tfrecord": 12, "mxnet": 8}.get(format, 20)
    cases = [flipped(data, bit) for bit in range(8 * second, 8 * (second + header + 8), 3)]
    cases += [data[:size] for size in range(second, second + len(inner) + header)]
    cases += [data[:second] + bytes(header) + data[second + header :]]
    for case in cases:
        kept, _ = salvage(saved(tmp_path, case), format)
        assert not any(record.startswith(b"inner") for record in kept)
        assert len(case) < len(data) or kept[-3:] == records[-3:]


def test_a_tfrecord_whose_header_and_start_are_gone_hides_the_file_in_it(tmp_path):
    inner = file_of(tmp_path, "tfrecord", "none", [b"inner"] * 9)
    data = file_of(tmp_path, "tfrecord", "none", [inner, b"outer", inner])
    kept, _ = salvage(saved(tmp_path, bytes(40) + data[40 : -len(inner) - 16] + bytes(40) + data[-len(inner) + 24 :]))
    assert kept == [b"outer"]


def test_a_damaged_gzip_member_does_not_cost_the_next(tmp_path):
    first, second = (
        gzip.compress(file_of(tmp_path, "tfrecord", "none", part)) for part in (RECORDS[:20], RECORDS[20:])
    )
    kept, damage = salvage(saved(tmp_path, first[:200] + b"\xff" * 50 + first[250:] + second))
    assert kept[:2] == RECORDS[:2] and kept[-20:] == RECORDS[20:] and lost_from(RECORDS, kept) and damage


def test_a_record_that_damaged_gzip_repeats_is_not_kept_twice(tmp_path):
    # A wrong back-reference copies earlier bytes, and a whole record among them brings its checksums along.
    first, second, third = (file_of(tmp_path, "tfrecord", "none", [record]) for record in RECORDS[:3])
    kept, damage = salvage(saved(tmp_path, gzip.compress(first + second[:5] + first + third)))
    assert kept == [RECORDS[0], RECORDS[2]] and damage


@pytest.mark.parametrize("format", ["tfrecord", "elasticdl"])
def test_a_stream_can_skip_damage_that_hides_no_count(tmp_path, format):
    data = file_of(tmp_path, format, "none", [example(number=ints(1000 + number)) for number in range(40)])
    dataset = rk.open(saved(tmp_path, flipped(data, 8 * data.index(ints(1020)) + 1)))
    assert len(dataset) == 40 and dataset.schema == {"number": "int64[*]"}
    with pytest.raises(rk.CorruptionError, match="checksum"):
        dataset[20]
    stream = dataset.stream(batch_size=7, shuffle=True, on_damage="skip")
    numbers = [number for batch in stream for number in batch["number"].data.tolist()]
    assert 1020 not in numbers and len(set(numbers)) == 40 - stream.skipped_records >= 40 - MOST_IN_A_CHUNK


def test_damage_after_the_scan_is_found_on_reading(tmp_path):
    data = file_of(tmp_path, "tfrecord", "none")
    dataset, at = rk.open(saved(tmp_path, data)), data.index(RECORDS[1])
    saved(tmp_path, flipped(data, 8 * at))
    with pytest.raises(rk.CorruptionError, match=f"byte {at - 12}: a record fails its checksum"):
        dataset[1]


def test_iterating_gives_the_records_before_the_damage(tmp_path):
    records = iter(rk.RecordReader(saved(tmp_path, file_of(tmp_path, "tfrecord", "none")[:-1])))
    assert [next(records) for _ in range(39)] == RECORDS[:39]
    with pytest.raises(rk.CorruptionError, match="cut off"):
        next(records)


@pytest.mark.parametrize("data", [b'{"x": 1}\n' * 9, gzip.compress(b"a,b\n1,2\n" * 9, mtime=0), bytes(500), b"x"])
def test_other_data_is_refused_with_a_remedy(tmp_path, data):
    with pytest.raises(rk.CorruptionError, match=r"not RecordIO.*recordkit convert"):
        rk.open(saved(tmp_path, data))


@pytest.mark.parametrize(("format", "codec"), [("tfrecord", "none"), ("mxnet", "none"), ("paddle-go", "none")])
def test_a_file_that_is_overwritten_in_mid_epoch_repeats_no_record(tmp_path, small_chunks, format, codec):
    records = [b"%08d" % number for number in range(2000)]
    path, other = write_records(tmp_path / "a", records, format, codec), tmp_path / "b"
    write_records(other, records[::-1], format, codec)
    stream, seen, before = rk.open(path).stream(batch_size=10, window=500), [], path.stat()
    with pytest.raises(rk.RecordKitError, match="changed since"):
        for batch in stream:
            if not seen:
                with open(path, "r+b") as file:
                    file.write(other.read_bytes())
                os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
            seen += batch["record"].tolist()
    assert seen == records[: len(seen)]
