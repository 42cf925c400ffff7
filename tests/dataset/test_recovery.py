import os
import random
import subprocess
import sys

import pytest

import recordkit as rk
from recordkit.formats.native.frames import FRAME_SIZE
from tests.builders import chunks_of, flat, flip, numbered, record, write_records


def records_in(path):
    return flat(batch.tolist() for batch in rk.open(path).stream(batch_size=1000))


class Sample:
    """A good file, and what must be left of it after damage."""

    def __init__(self, folder, records, **options):
        self.folder, self.records = folder, records
        self.data = write_records(folder / "good.rio", records, metadata={"kept": True}, **options).read_bytes()
        self.spans, first = [], 0
        for offset, head, body, count, *_ in chunks_of(folder / "good.rio").tolist():
            self.spans.append((offset, offset + FRAME_SIZE + head + body, records[first : first + count]))
            first += count

    def outside(self, start, stop):
        return flat(held for begin, end, held in self.spans if end <= start or stop <= begin)

    def repaired(self, data):
        (self.folder / "bad.rio").write_bytes(data)
        report = rk.repair(self.folder / "bad.rio", self.folder / "fixed.rio", overwrite=True)
        found = records_in(self.folder / "fixed.rio")
        assert not report.ok and report.records == len(found)
        assert report.lost_records in (None, len(self.records) - len(found))
        return found


@pytest.fixture
def sample(tmp_path):
    return Sample(tmp_path, [record(number) for number in range(1, 200)], chunk_bytes=1000)


def test_a_thousand_flips_and_cuts_cost_only_the_chunks_that_they_touch(sample):
    rng, size = random.Random(0), len(sample.data)
    for trial in range(1000):
        data, at = bytearray(sample.data), rng.randrange(size)
        data[at] ^= 1 << rng.randrange(8)
        is_cut = trial % 4 == 0
        assert sample.repaired(data[:at] if is_cut else data) == sample.outside(at, size if is_cut else at + 1)
        try:
            assert records_in(sample.folder / "bad.rio") == sample.records
        except rk.CorruptionError as error:
            assert f"bad.rio, byte {error.offset}" in str(error)


@pytest.mark.parametrize("start", [0, 30, 2000, 2700])
@pytest.mark.parametrize("filling", [bytes(1500), b""], ids=["zeroed", "removed"])
def test_a_lost_stretch_or_head_costs_only_its_chunks(sample, start, filling):
    assert sample.repaired(sample.data[:start] + filling + sample.data[start + 1500 :]) == sample.outside(
        start, start + 1500
    )
    assert rk.open(sample.folder / "fixed.rio").metadata == {"kept": True}


def test_a_file_that_lost_both_ends_is_read_from_a_repeated_schema(tmp_path):
    rng = random.Random(0)
    sample = Sample(tmp_path, [{"blob": rng.randbytes(100_000)} for _ in range(12)])
    assert sample.repaired(sample.data[5000:-5000]) == sample.records[1:-1]


@pytest.mark.parametrize("harm", ["header", "head", "cut"])
def test_a_record_that_holds_a_native_file_is_not_taken_for_chunks(tmp_path, harm):
    inner = write_records(tmp_path / "inner.rio", [{"blob": b"inner %d" % n * 9} for n in range(20)]).read_bytes()
    sample = Sample(tmp_path, [{"blob": inner}] * 3, codec="none")
    (first, _, _), (second, end, _), _ = sample.spans
    data, kept = {
        "header": (sample.data[:second] + bytes(8) + sample.data[second + 8 :], 2),
        "head": (sample.data[first + 400 :], 2),
        "cut": (sample.data[: end - 1], 1),
    }[harm]
    assert sample.repaired(data) == [{"blob": inner}] * kept


def test_a_cut_just_after_a_native_file_in_a_record_is_not_taken_for_the_end(tmp_path):
    inner = write_records(tmp_path / "inner.rio", [{"blob": b"inner"}]).read_bytes()
    sample = Sample(tmp_path, [{"blob": inner}] * 2, codec="none")
    assert sample.repaired(sample.data[: sample.spans[0][1]]) == [{"blob": inner}]
    with pytest.raises(rk.CorruptionError):
        rk.open(tmp_path / "bad.rio")


def test_files_joined_end_to_end_do_not_pass_for_one(sample):
    (sample.folder / "joined.rio").write_bytes(sample.data * 2)
    with pytest.raises(rk.CorruptionError, match="joined"):
        rk.open(sample.folder / "joined.rio")
    assert [damage.offset for damage in rk.verify(sample.folder / "joined.rio").damage] == [len(sample.data)]


def test_verify_lists_every_damaged_range_with_its_records(tmp_path):
    for name in "ab":
        numbered(tmp_path / f"{name}.rio", 400)
    done = []
    assert rk.verify(tmp_path, progress=done.append).ok
    assert sum(done) == 2 * os.path.getsize(tmp_path / "a.rio")
    chunks = chunks_of(tmp_path / "b.rio")
    flip(tmp_path / "b.rio", chunks["offset"][3] + 2)
    flip(tmp_path / "b.rio", chunks["offset"][10] - 1)
    report = rk.verify(tmp_path)
    assert [(d.path, d.offset, d.size, d.first_record, d.records) for d in report.damage] == [
        (str(tmp_path / "b.rio"), start, stop - start, chunks["records"][:n].sum(), chunks["records"][n])
        for n in (3, 9)
        for start, stop in [chunks["offset"][n : n + 2]]
    ]
    assert (report.files, report.records + report.lost_records) == (2, 800)


def test_the_temporary_file_of_a_killed_writer_is_rescued(tmp_path):
    program = """if True:
        import os, sys, numpy as np, recordkit as rk
        writer = rk.Writer(sys.argv[1])
        writer.write_batch({"x": np.arange(200_000)})
        writer.write_batch({"x": np.arange(200_000, 300_000) + 0.5, "late": np.ones(100_000, bool)})
        os.kill(os.getpid(), 9)"""
    subprocess.run([sys.executable, "-c", program, tmp_path / "a.rio"], check=False)
    (left,) = tmp_path.iterdir()
    report = rk.repair(left, tmp_path / "a.rio")
    rescued = rk.open(tmp_path / "a.rio")
    assert report.records == len(rescued) > 230_000 and report.lost_records is None
    assert [rescued[0], rescued[200_000]] == [{"x": 0.0, "late": None}, {"x": 200_000.5, "late": True}]


def test_repair_does_not_write_over_its_input(sample):
    with pytest.raises(rk.RecordKitError, match="itself"):
        rk.repair(sample.folder / "good.rio", sample.folder / "." / "good.rio", overwrite=True)


def test_repair_keeps_the_fields_when_no_record_is_left(sample):
    assert sample.repaired(sample.data[: sample.spans[0][1] - 1]) == []
    assert rk.open(sample.folder / "fixed.rio").schema == {"id": "int64", "tokens": "int64[*]"}
