import datetime

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import recordkit as rk
from tests.conversion.helpers import records_in
from tests.needs import need_module

FAR = pa.array([datetime.datetime(9999, 12, 31), None, datetime.datetime(1, 1, 1, microsecond=5)])
FINE = pa.array(np.array([-1, 0, 1_700_000_000_123_456_789], "M8[ns]"))


def convert_as_from_spark(folder, table, **options):
    path = folder / "a.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False, row_group_size=2)
    rk.convert(path, folder / "b.parquet", **options)
    return pq.read_table(folder / "b.parquet")


@pytest.mark.parametrize("times", [FAR, FINE, pa.ListArray.from_arrays([0, 0, 3, 3], FAR)], ids=["far", "fine", "list"])
def test_int96_times_are_kept_exactly(tmp_path, times):
    assert convert_as_from_spark(tmp_path, pa.table({"at": times}))["at"].combine_chunks() == times


def test_int96_times_that_share_no_unit_are_refused(tmp_path):
    table = pa.table({"far": FAR, "fine": FINE})
    with pytest.raises(rk.RecordKitError, match=r"a.parquet: the times in far, fine.*--columns"):
        convert_as_from_spark(tmp_path, table)
    assert convert_as_from_spark(tmp_path, table, columns="far") == table.select(["far"])


@pytest.mark.parametrize("write", [pq.write_table, pa.feather.write_feather, None])
def test_an_index_that_pandas_keeps_in_the_metadata_is_a_field(tmp_path, write):
    pd = need_module("pandas")
    table = pa.Table.from_pandas(pd.DataFrame({"x": range(40)}, pd.RangeIndex(100, 20, -2, name="id")))

    def converted(table):
        if write:
            write(table, tmp_path / "in")
        rk.convert(tmp_path / "in" if write else table, tmp_path / "a.rio", overwrite=True)
        return records_in(tmp_path / "a.rio")

    assert converted(table) == [{"x": n, "id": 100 - 2 * n} for n in range(40)]
    assert converted(table[39:]) == [{"x": 39}]  # the metadata no longer describes these rows
