import numpy as np
import pytest

import recordkit as rk
from tests.conversion.helpers import read_lines, records_in


@pytest.fixture(autouse=True)
def in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def test_each_kind_of_bad_row_is_listed_with_its_place_reason_and_text(tmp_path):
    lines = [b'{"n": 1}', b"{oops", b'{"n": 300}', b'{"n": 2, "x": 1}', b'{"x": "\xff"}', b'{"n": 3, "x": [1]}']
    (tmp_path / "a.jsonl").write_bytes(b"\n".join(lines))
    (tmp_path / "b.jsonl").write_text('{"n": 4, "x": "odd"}\n{"n": 5, "x": 2}\n')
    with pytest.raises(rk.RecordKitError, match=r"a\.jsonl, line 2"):
        rk.convert("*.jsonl", "a.rio", types={"n": "uint8"})
    summary = rk.convert("*.jsonl", "a.rio", types={"n": "uint8"}, bad_rows="bad")
    assert records_in("a.rio") == [{"n": 1, "x": None}, {"n": 2, "x": 1}, {"n": 5, "x": 2}]
    bad = {entry["place"].partition(", column")[0]: entry for entry in read_lines(tmp_path / "bad")}
    assert sorted(bad) == [*(f"a.jsonl, line {line}" for line in (2, 3, 5, 6)), "b.jsonl, line 1"]
    assert (summary.records, summary.bad_rows) == (3, 5)
    too_large = bad["a.jsonl, line 3"]
    assert (too_large["field"], too_large["text"]) == ("n", '{"n": 300}') and "uint8" in too_large["reason"]


def test_rows_of_a_table_that_fail_a_type_are_dropped_from_every_column(tmp_path):
    values = np.random.default_rng(0).integers(0, 400, 300)
    rk.convert({"n": values, "id": np.arange(300)}, "a.rio", types={"n": "uint8"}, bad_rows="bad")
    assert records_in("a.rio") == [{"n": n, "id": id} for id, n in enumerate(values.tolist()) if n < 256]
    assert [(entry["place"], entry["text"]) for entry in read_lines(tmp_path / "bad")] == [
        (f"n, record {id} and id, record {id}", f'{{"n": {n}, "id": {id}}}') for id, n in enumerate(values) if n >= 256
    ]


def test_an_unreadable_row_never_shifts_a_join(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"x": 0}\n{oops\n{"x": 2}\n')
    with pytest.raises(rk.RecordKitError, match="line 2"):
        rk.convert({"x": "a.jsonl", "y": np.arange(2)}, "a.rio", bad_rows="bad")
    assert [path.name for path in tmp_path.iterdir()] == ["a.jsonl"]
