"""Timestamps as Spark writes them."""

import re
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recordkit as rk

pytestmark = pytest.mark.filterwarnings("error")

DAY = 86_400 * 10**6
JULIAN_1970 = 2_440_588
FAR = pa.array([253_402_214_400_000_000, None, -62_135_596_799_999_995], pa.timestamp("us"))
FINE = pa.array([-1, 0, 1_700_000_000_123_456_789], pa.timestamp("ns"))
NESTINGS = {
    "at": lambda times: times,
    "list": lambda times: pa.ListArray.from_arrays([0, 0, len(times)], times),
    "struct": lambda times: pa.StructArray.from_arrays([pa.array(range(len(times))), times], ["n", "at"]),
}


def write(path, table):
    options = {"store_schema": False, "compression": "none", "use_dictionary": False, "row_group_size": 20}
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, **options)
    return path


def write_pairs(path, pairs, nest=NESTINGS["at"], writer=b"parquet-mr version 1.13"):
    """Write a column whose times are exactly these Julian days and nanoseconds, after some nulls."""
    marks = [123_456_789 + n for n in range(len(pairs))]
    content = write(path, pa.table({"at": nest(pa.array([None] * 30 + marks, pa.timestamp("ns")))})).read_bytes()
    for mark, (day, nanoseconds) in zip(marks, pairs, strict=True):
        content = content.replace(struct.pack("<qi", mark, JULIAN_1970), struct.pack("<qi", nanoseconds, day))
    path.write_bytes(re.sub(rb"parquet-cpp-arrow version \d+", lambda old: writer.ljust(len(old[0])), content))
    return path


def as_spark_writes(microseconds):
    """Spark's sum wraps at 64 bits, and its division rounds towards zero."""
    since = (microseconds + JULIAN_1970 * DAY + 2**63) % 2**64 - 2**63
    day = abs(since) // DAY * (1 if since >= 0 else -1)
    return day, (since - day * DAY) * 1000


def converted(path, **options):
    rk.convert(path, path.with_name("out.parquet"), overwrite=True, **options)
    return pq.read_table(path.with_name("out.parquet"))


@pytest.mark.parametrize("nest", NESTINGS.values(), ids=NESTINGS)
def test_each_column_gets_a_unit_that_holds_it(tmp_path, nest):
    far, fine = (nest(pa.concat_arrays([times] * 15)) for times in (FAR, FINE))
    for table in (pa.table({"far": far}), pa.table({"fine": fine}), pa.table({"fine": fine, "far": far})):
        assert converted(write(tmp_path / "a.parquet", table)) == table


@pytest.mark.parametrize("nest", NESTINGS.values(), ids=NESTINGS)
def test_times_come_back_as_spark_would_read_them(tmp_path, nest):
    times = [1_704_141_296_123_456, 9_089_380_393_200_000_000, 2**63 - 1, -3_000_000 * DAY, -3_000_000 * DAY + 1]
    times += np.random.default_rng(0).integers(-(2**63) + 1, 2**63, 40).tolist()
    path = write_pairs(tmp_path / "a.parquet", list(map(as_spark_writes, times)), nest)
    assert converted(path)["at"].combine_chunks() == nest(pa.array([None] * 30 + times, pa.timestamp("us")))


@pytest.mark.parametrize("nest", NESTINGS.values(), ids=NESTINGS)
def test_nanoseconds_beside_far_years_are_dropped_only_when_asked(tmp_path, nest):
    path = write_pairs(tmp_path / "a.parquet", [(JULIAN_1970, 5_007), (JULIAN_1970 + 10**6, 1_000)], nest)
    with pytest.raises(rk.RecordKitError, match=r"a.parquet: the times in 'at' have nanoseconds") as refusal:
        converted(path)
    types = dict(re.findall(r"--type '([\w.]+):(.+?)'", str(refusal.value)))
    with pytest.warns(rk.RecordKitWarning, match="nanoseconds of 1 of the times in 'at' were dropped"):
        times = converted(path, types=types)["at"].combine_chunks()
    assert times == nest(pa.array([None] * 30 + [5, 10**6 * DAY + 1], pa.timestamp("us")))


@pytest.mark.parametrize(
    ("unit", "times"),
    [("us", [-5, 7]), ("us", [-5, 10**16, -15 * 10**15 - 1, -6 * 10**16 - 1, -DAY]), ("ns", [-1, -616, -5000, 616])],
)
def test_times_before_1970_as_older_versions_of_arrow_wrote_them(tmp_path, unit, times):
    nanoseconds = [time * (1000 if unit == "us" else 1) for time in times]
    days = [int(each / (DAY * 1000)) for each in nanoseconds]
    pairs = [(JULIAN_1970 + day, each - day * DAY * 1000) for day, each in zip(days, nanoseconds, strict=True)]
    path = write_pairs(tmp_path / "a.parquet", pairs, writer=b"parquet-cpp-arrow version 14")
    assert converted(path)["at"].combine_chunks() == pa.array([None] * 30 + times, pa.timestamp(unit))


def test_times_that_fit_no_unit_can_be_left_out(tmp_path):
    path = write_pairs(tmp_path / "a.parquet", [(JULIAN_1970, 7), (JULIAN_1970 + 10**6, 0)], NESTINGS["struct"])
    assert converted(path, columns="at.n")["at"].to_pylist() == [{"n": n} for n in range(32)]
