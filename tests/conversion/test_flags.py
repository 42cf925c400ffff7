import gzip
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recordkit as rk
from tests.conversion.helpers import converted, make_files

pytestmark = pytest.mark.filterwarnings("error::recordkit.RecordKitWarning")

LOG = b"1\t5\t68fd1e64\n0\t\t05db9164\n"
ROWS = [[1, 5, "68fd1e64"], [0, None, "05db9164"]]


def values(inputs, folder, **options):
    return [list(record.values()) for record in converted(inputs, folder, **options)]


@pytest.mark.parametrize("name", ["train.txt", "day_0", "day_0.gz", "adult.data", "train.txt.gz"])
def test_csv_flags_make_a_table_of_text(tmp_path, name):
    content = gzip.compress(LOG) if name.endswith(".gz") else LOG
    folder = make_files(tmp_path / "in", {name: content})
    with open(folder / name, "rb") as named_pipe:
        for given in (folder / name, folder, io.BytesIO(content), named_pipe):
            assert values(given, tmp_path, delimiter="\t", header=0) == ROWS


def test_text_stays_text_where_the_flags_serve_something_else(tmp_path):
    make_files(tmp_path, {"a.txt": b"x;y\nz\n", "b.csv": b"n;m\n1;2\n3;4\n"})
    rk.convert(tmp_path / "a.txt", tmp_path / "out.csv", delimiter=";")
    assert (tmp_path / "out.csv").read_text() == 'text\n"x;y"\nz\n'
    joined = {"text": tmp_path / "a.txt", "b": tmp_path / "b.csv"}
    assert values(joined, tmp_path, delimiter=";") == [["x;y", {"n": 1, "m": 2}], ["z", {"n": 3, "m": 4}]]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.parquet", {"delimiter": ";", "quotes": False}, "--delimiter, --no-quotes are ignored, as no input is CSV"),
        ("a.parquet", {"header": 0}, "--header is ignored.*a.parquet is read as parquet"),
        ("a.csv", {"records": "data"}, "--records is ignored, as no input is JSON"),
        ("a.npy", {"encoding": "cp1252"}, "--encoding is ignored"),
        ("a.jsonl", {"payload": "bytes"}, "--payload is ignored"),
        ("a.jsonl", {"null": "NA"}, "--null is ignored"),
    ],
)
def test_a_flag_for_no_input_is_reported_once(tmp_path, name, options, message):
    make_files(tmp_path, {"a.csv": b"n\n7\n", "a.jsonl": b'{"n": 7}\n'})
    pq.write_table(pa.table({"n": [7]}), tmp_path / "a.parquet")
    np.save(tmp_path / "a.npy", [7])
    with pytest.warns(rk.RecordKitWarning, match=message) as caught:
        assert values(tmp_path / name, tmp_path, **options) == [[7]]
    assert len(caught) == 1


def test_the_format_that_the_warning_names_puts_the_flags_to_use(tmp_path):
    path = make_files(tmp_path, {"a.log": b"[a]|1\n[b]|2\n"}) / "a.log"
    with pytest.warns(rk.RecordKitWarning, match="give --input-format csv"):
        assert values(path, tmp_path, input_format="text", delimiter="|", header=0) == [["[a]|1"], ["[b]|2"]]
    assert values(path, tmp_path, input_format="csv", delimiter="|", header=0) == [["[a]", 1], ["[b]", 2]]


def test_a_format_for_records_in_memory_is_reported(tmp_path):
    with pytest.warns(rk.RecordKitWarning, match="--input-format is ignored"):
        assert values([{"n": 7}], tmp_path, input_format="csv") == [[7]]


def test_a_flag_that_one_input_uses_is_not_reported(tmp_path):
    make_files(tmp_path, {"a.csv": b"n\nNA\n", "a.jsonl": b'{"n": 7}\n'})
    assert values([tmp_path / "a.csv", tmp_path / "a.jsonl"], tmp_path, null="NA") == [[None], [7]]


@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.arrow"])
def test_parquet_is_known_under_the_name_of_another_format(tmp_path, name):
    rk.convert([{"a": 1}], tmp_path / name, format="parquet")
    assert converted(tmp_path / name, tmp_path) == [{"a": 1}]


def test_text_may_start_as_parquet_does(tmp_path):
    assert converted(make_files(tmp_path / "in", {"genes.csv": b"PAR1\n2\n"}), tmp_path) == [{"PAR1": 2}]
