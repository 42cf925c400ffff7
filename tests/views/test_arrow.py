"""A Dataset as an Arrow stream."""

from unittest import mock

import pyarrow as pa
import pytest

import recordkit as rk
from recordkit.views.stored import Stored
from tests.builders import chunks_of, flip, write_records
from tests.formats.test_native import TYPES, varied
from tests.needs import need_module
from tests.views.model import CUT, corpus, listed


def test_it_is_lazy_and_can_be_read_again(corpus_of):
    dataset = corpus_of(120)
    with (
        mock.patch("recordkit.views.reading._BATCH_BYTES", 1),
        mock.patch.object(Stored, "load", autospec=True, side_effect=Stored.load) as load,
    ):
        first, second = (pa.RecordBatchReader.from_stream(dataset) for _ in range(2))
        assert not load.called
        head = first.read_next_batch()
        assert load.call_count == 1 and 0 < len(head) < 20
        assert second.read_all().to_pylist() == head.to_pylist() + first.read_all().to_pylist() == listed(dataset)


def test_the_types_are_those_of_a_parquet_output(tmp_path):
    table = pa.table(
        {
            "when": pa.array([1, None], pa.timestamp("ms", "Europe/Paris")),
            "map": pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())),
        }
    )
    rk.convert(table, tmp_path / "a.rio")
    assert pa.table(rk.open(tmp_path / "a.rio")) == table
    assert pa.table(rk.open(tmp_path / "a.rio")[:0]) == table.slice(0, 0)


def test_damage_is_an_error_and_not_an_early_end(tmp_path):
    dataset = corpus(tmp_path / "a.rio", 120)
    flip(tmp_path / "a.rio", chunks_of(tmp_path / "a.rio")["offset"][4] - 1)
    with pytest.raises(pa.ArrowException, match=r"a\.rio, byte"):
        pa.table(dataset)


def test_duckdb_queries_views(corpus_of):
    duckdb = need_module("duckdb")
    dataset, rows = corpus_of(120), corpus_of(120).pack(50, CUT)  # noqa: F841 - DuckDB finds them by their names.
    total = sum(len(record["tokens"]) for record in listed(dataset))
    assert duckdb.sql("select sum(len(flatten(tokens))) from rows").fetchall() == [(total,)]
    assert duckdb.sql("select count(*) from dataset a join dataset b on a.id = b.id + 1").fetchall() == [(119,)]
    assert duckdb.sql("select title from dataset limit 1").fetchall() == [("é0",)]


def test_polars_takes_every_kind_of_field(tmp_path):
    polars = need_module("polars")
    records = list(map(varied, range(20)))
    dataset = rk.open(write_records(tmp_path / "a.rio", records, types=TYPES), columns=[*records[0].keys() - {"extra"}])
    assert polars.DataFrame(dataset).to_dicts() == listed(dataset)
