import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from pyarrow import feather

import recordkit as rk
from recordkit.conversion.options import Options
from recordkit.conversion.sources import tables as source_module
from recordkit.conversion.sources.base import BATCH_BYTES, Reading, Source
from recordkit.conversion.sources.parquet import groups
from tests.conversion.helpers import records_in, reviews
from tests.conversion.tables import AWKWARD_COLUMNS, same, tables

TABLE = pa.Table.from_pylist(reviews(50))


def there_and_back(folder, table, **options):
    pq.write_table(table, folder / "in.parquet", **options)
    rk.convert(folder / "in.parquet", folder / "data.rio")
    rk.convert(folder / "data.rio", folder / "out.parquet")
    return pq.read_table(folder / "out.parquet")


def write_arrow(path, table, new=pa.ipc.new_stream):
    path.parent.mkdir(parents=True, exist_ok=True)
    with new(path, table.schema) as writer:
        writer.write_table(table, 20)


@given(table=tables())
def test_nested_records_survive_parquet_to_native_to_parquet(tmp_path_factory, table):
    folder = tmp_path_factory.mktemp("round")
    assert same(there_and_back(folder, table, row_group_size=2).to_pylist(), table.to_pylist())
    assert same(records_in(folder / "data.rio"), table.to_pylist())


def test_types_that_a_batch_lacks_come_back(tmp_path):
    table = pa.table(AWKWARD_COLUMNS)
    if pa.cpp_version_info.major < 27:  # older versions may fail to write a null fixed-size list
        table = table.drop_columns("null vector")
    assert there_and_back(tmp_path, table).equals(pq.read_table(tmp_path / "in.parquet"))


def test_an_empty_table_keeps_its_schema(tmp_path):
    assert there_and_back(tmp_path, TABLE.slice(0, 0)).schema.equals(TABLE.schema)


def test_metadata_and_json_fields_survive_parquet(tmp_path):
    records = [{"any": {"a": 1}}, {"any": [None]}, {"any": None}]
    rk.convert(records, tmp_path / "a.parquet", types={"any": "json"}, metadata={"class_names": ["x"]})
    summary = rk.convert(tmp_path / "a.parquet", tmp_path / "a.rio")
    assert summary.metadata == {"class_names": ["x"]}
    assert records_in(tmp_path / "a.rio") == records


def test_batches_stay_small_however_far_a_dictionary_expands(tmp_path):
    text = pa.DictionaryArray.from_arrays(np.zeros(3000, np.int32), ["x" * 10_000])
    pq.write_table(pa.table({"text": text.cast(pa.string())}), path := tmp_path / "a.parquet")
    rows = source_module.read(Source("a", str(path), "parquet", Options()), Reading())
    sizes = [each.batch["text"].data.nbytes for each in rows]
    assert sum(sizes) == 30_000_000 and max(sizes) <= BATCH_BYTES and len(sizes) < 15


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow_files_and_streams_are_told_by_content(tmp_path, new):
    write_arrow(tmp_path / "data", TABLE, new)
    rk.convert(tmp_path / "data", tmp_path / "a.rio", columns=["text", "id"])
    assert same(records_in(tmp_path / "a.rio"), TABLE.select(["text", "id"]).to_pylist())


def test_a_record_beyond_the_limit_is_refused_by_its_stated_size(monkeypatch, tmp_path):
    monkeypatch.setattr(groups, "MAX_RECORD_BYTES", 1000)
    pq.write_table(pa.table({"id": [1], "text": ["x" * 2000]}), tmp_path / "a.parquet")
    with pytest.raises(rk.RecordKitError, match="row group 0: a record is beyond the limit"):
        rk.convert(tmp_path / "a.parquet", tmp_path / "a.rio")
    assert rk.convert(tmp_path / "a.parquet", tmp_path / "a.rio", columns="id").records == 1


def test_a_late_null_in_a_fixed_size_list_is_kept(tmp_path):
    parts = [pa.table({"x": pa.array([row], pa.list_(pa.int8(), 2))}) for row in ([1, 2], [3, None])]
    pq.write_table(pa.concat_tables(parts), tmp_path / "a.parquet", row_group_size=1)
    rk.convert(tmp_path / "a.parquet", tmp_path / "a.rio")
    assert records_in(tmp_path / "a.rio") == [{"x": [1, 2]}, {"x": [3, None]}]


def test_gzipped_parquet(tmp_path):
    pq.write_table(TABLE, tmp_path / "a.parquet")
    (tmp_path / "a.parquet.gz").write_bytes(gzip.compress((tmp_path / "a.parquet").read_bytes()))
    rk.convert(tmp_path / "a.parquet.gz", tmp_path / "a.rio")
    assert records_in(tmp_path / "a.rio") == reviews(50)


def test_a_misspelt_column_gets_the_nearest_name(tmp_path):
    pq.write_table(TABLE, tmp_path / "a.parquet")
    with pytest.raises(rk.RecordKitError, match=r"no field 'toknes'. Did you mean 'tokens'"):
        rk.convert(tmp_path / "a.parquet", tmp_path / "a.rio", columns=["id", "toknes"])


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_damage_gives_an_error_that_names_the_file_and_never_a_crash(tmp_path, name):
    path = tmp_path / name
    rk.convert(TABLE, path) if name == "a.parquet" else write_arrow(path, TABLE, pa.ipc.new_file)
    whole, random, refused = path.read_bytes(), np.random.default_rng(0), 0
    for trial in range(60):
        damaged = bytearray(whole[: random.integers(1, len(whole))] if trial % 4 == 0 else whole)
        damaged[random.integers(len(damaged))] ^= 1 << random.integers(8)
        path.write_bytes(damaged)
        try:
            rk.convert(path, tmp_path / "out.rio", overwrite=True)
        except rk.RecordKitError as error:
            assert name in str(error)
            refused += 1
    assert refused >= 15


def test_partition_folders_become_columns(tmp_path):
    table = pa.table({"x": [1, 2, 3], "year": [2024, 2025, None], "code": ["007", "a/b", "1"]})
    pq.write_to_dataset(table, tmp_path / "in", partition_cols=["year", "code"])
    rk.convert(tmp_path / "in", tmp_path / "a.rio")
    assert sorted(records_in(tmp_path / "a.rio"), key=lambda record: record["x"]) == table.to_pylist()


FEATURES = {"text": {"_type": "Value", "dtype": "string"}, "label": {"_type": "ClassLabel", "names": ["neg", "pos"]}}


def save_to_disk(folder):
    names = ["b.arrow", "a.arrow"]
    for label, name in enumerate(names):
        write_arrow(folder / name, pa.table({"text": [name], "label": [label]}))
    write_arrow(folder / "cache-1.arrow", TABLE)
    (folder / "state.json").write_text(json.dumps({"_data_files": [{"filename": name} for name in names]}))
    (folder / "dataset_info.json").write_text(json.dumps({"features": FEATURES}))


def test_a_hugging_face_folder_gives_its_listed_files_and_class_names(tmp_path):
    save_to_disk(tmp_path / "in" / "train")
    (tmp_path / "in" / "dataset_dict.json").write_text('{"splits": ["train"]}')
    rk.convert(tmp_path / "in", tmp_path / "a.rio")
    assert records_in(tmp_path / "a.rio") == [{"text": "b.arrow", "label": 0}, {"text": "a.arrow", "label": 1}]
    assert rk.open(tmp_path / "a.rio").metadata == {"class_names": ["neg", "pos"]}


def test_splits_are_not_mixed(tmp_path):
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved" / "dataset_dict.json").write_text('{"splits": ["train", "test"]}')
    with pytest.raises(rk.RecordKitError, match=r"splits train, test.*saved/train"):
        rk.convert(tmp_path / "saved", tmp_path / "a.rio")

    (tmp_path / "hub" / "data").mkdir(parents=True)
    table = pa.table({"label": [1]}, metadata={"huggingface": json.dumps({"info": {"features": FEATURES}})})
    for split in ("train", "test"):
        pq.write_table(table, tmp_path / "hub" / "data" / f"{split}-00000-of-00001.parquet")
    with pytest.raises(rk.RecordKitError, match="splits test, train") as refusal:
        rk.convert(tmp_path / "hub", tmp_path / "a.rio")
    summary = rk.convert(str(refusal.value).split("'")[1], tmp_path / "a.rio")
    assert (summary.records, summary.metadata) == (1, {"class_names": ["neg", "pos"]})


def test_two_columns_of_one_name_are_blamed_on_their_file(tmp_path):
    pq.write_table(pa.table([[1], [2]], names=["a", "a"]), tmp_path / "a.parquet")
    with pytest.raises(rk.RecordKitError, match=r"a.parquet: Two fields have the name 'a'"):
        rk.convert(tmp_path / "a.parquet", tmp_path / "a.rio")


def test_a_huge_list_that_takes_no_room_in_arrow_is_refused(tmp_path):
    nulls = pa.Array.from_buffers(pa.null(), 1 << 30, [None])
    write_arrow(tmp_path / "a.arrow", pa.table({"x": pa.LargeListArray.from_arrays([0, len(nulls)], nulls)}))
    with pytest.raises(rk.RecordKitError, match=r"a.arrow, record 0, field 'x'.*limit of 512 MiB"):
        rk.convert(tmp_path / "a.arrow", tmp_path / "a.rio")


def test_streams_that_follow_one_another_in_a_file_are_all_read(tmp_path):
    write_arrow(path := tmp_path / "a.arrow", TABLE)
    write_arrow(tmp_path / "other.arrow", TABLE.select(["id"]))
    path.write_bytes(both := path.read_bytes() * 2)
    rk.convert(path, tmp_path / "a.rio")
    assert records_in(tmp_path / "a.rio") == reviews(50) * 2
    path.write_bytes(both + (tmp_path / "other.arrow").read_bytes())
    with pytest.raises(rk.RecordKitError, match=f"byte {len(both)}: another Arrow stream.*Cut the file in two"):
        rk.convert(path, tmp_path / "b.rio")


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_the_first_version_of_feather_is_not_called_damaged(tmp_path):
    feather.write_feather(TABLE.select(["id"]), path := tmp_path / "a.feather", version=1)
    with pytest.raises(rk.RecordKitError, match=r"version 1 of Feather.*pyarrow.feather.read_table"):
        rk.convert(path, tmp_path / "a.rio")
    rk.convert(feather.read_table(path), tmp_path / "a.rio")
    assert records_in(tmp_path / "a.rio") == [{"id": n} for n in range(50)]


def test_json_that_nests_without_end_gives_no_traceback(tmp_path):
    endless = "[" * 100_000
    table = TABLE.replace_schema_metadata(dict.fromkeys(["pandas", "huggingface", "recordkit"], endless))
    assert rk.convert(table, tmp_path / "a.rio").records == 50
    save_to_disk(tmp_path / "in")
    (tmp_path / "in" / "state.json").write_text(endless)
    with pytest.raises(rk.RecordKitError, match=r"state.json is not valid JSON"):
        rk.convert(tmp_path / "in", tmp_path / "b.rio")
