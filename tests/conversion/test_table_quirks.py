import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import recordkit as rk
from tests.conversion.helpers import records_in
from tests.needs import need_module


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
