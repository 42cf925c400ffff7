"""The public API, with URLs for paths."""

import itertools
import pickle
import threading

import numpy as np
import pytest

import recordkit as rk
from recordkit.errors import StorageError
from tests.builders import flat, ids, record, too_large_to_hold, write_records

RECORDS = [record(n) for n in range(300)]


@pytest.mark.parametrize("name", ["a.rio", "a.tfrecord"])
def test_a_file_on_s3_streams_as_a_local_one_does(s3_options, s3_folder, tmp_path, name):
    url = write_records(f"{s3_folder}/{name}", RECORDS, 4096, storage_options=s3_options)
    remote = pickle.loads(pickle.dumps(rk.open(url, storage_options=s3_options)))
    local = rk.open(write_records(tmp_path / name, RECORDS, 4096))
    batches = [[batch.tolist() for batch in data.stream(batch_size=32, shuffle=True)] for data in (remote, local)]
    assert batches[0] == batches[1] and len(flat(batches[0])) == 300
    assert rk.verify(url, storage_options=s3_options).ok


def test_a_conversion_reads_and_writes_s3(s3_options, s3_folder):
    options = {"storage_options": s3_options}
    source = write_records(f"{s3_folder}/a.rio", RECORDS, 4096, **options)
    rk.convert(source, f"{s3_folder}/a.parquet", **options)
    rk.convert(f"{s3_folder}/*.parquet", f"{s3_folder}/shards", shard_size="8KB", **options)
    for path in (f"{s3_folder}/shards", f"{s3_folder}/shards/part-*"):
        dataset = rk.open(path, **options)
        assert flat(ids(dataset.stream(batch_size=64))) == list(range(300)) and len(dataset._view.files) > 1


def test_shards_open_from_a_web_server_that_lists_nothing(web, tmp_path):
    rk.convert(write_records(tmp_path / "a.rio", RECORDS), tmp_path / "shards", shard_size="8KB")
    web.files = {f"/train/{path.name}": path.read_bytes() for path in (tmp_path / "shards").iterdir()}
    assert flat(ids(rk.open(f"{web.url}/train/?token=dummy").stream(batch_size=64))) == list(range(300))


def test_take_fetches_only_pages_merged_and_all_at_once(web, tmp_path):
    rows = np.random.default_rng(0).integers(0, 256, (4096, 1024), np.uint8)
    with rk.Writer(tmp_path / "a.rio") as writer:
        writer.write_batch({"x": rows})
    web.files["/a.rio"] = (tmp_path / "a.rio").read_bytes()
    dataset = rk.open(f"{web.url}/a.rio")
    web.requests.clear()
    web.sent_bytes, web.before_reply = 0, threading.Barrier(4, timeout=10).wait
    # In each of four chunks, the records lie in three pages, of which two are neighbours and the third is near.
    numbers = (512 * np.array([[6], [1], [3], [4]]) + [240, 200, 215]).ravel()
    assert np.array_equal(dataset.take(numbers)["x"].data, rows[numbers])
    assert len(web.requests) == 8 and web.sent_bytes < 4 * 80_000


def test_a_global_shuffle_of_shards_at_a_url_is_that_of_local_ones(web, tmp_path):
    rk.convert(write_records(tmp_path / "a.rio", RECORDS), tmp_path / "shards", shard_size="8KB")
    web.files = {f"/train/{path.name}": path.read_bytes() for path in (tmp_path / "shards").iterdir()}
    remote, local = rk.open(f"{web.url}/train/"), rk.open(tmp_path / "shards")
    web.faults, options = ["drop", "cut", 503], {"batch_size": 64, "shuffle": True, "window": None}
    with too_large_to_hold():
        assert ids(remote.stream(**options)) == ids(local.stream(**options))


def test_a_second_epoch_comes_from_the_cache(web, tmp_path):
    web.files["/a.rio"] = write_records(tmp_path / "a.rio", RECORDS).read_bytes()
    stream = rk.open(f"{web.url}/a.rio", cache=tmp_path / "cache").stream(batch_size=64, shuffle=True, window=2000)
    web.faults = ["drop", "cut", 503]
    assert sorted(flat(ids(stream))) == list(range(300))
    web.requests.clear()
    assert sorted(flat(ids(stream))) == list(range(300)) and not web.requests


def test_a_file_replaced_in_mid_epoch_is_never_skipped_as_damage(web, tmp_path):
    web.files["/a.rio"] = write_records(tmp_path / "a.rio", RECORDS).read_bytes()
    batches = iter(rk.open(f"{web.url}/a.rio").stream(batch_size=10, window=1000, on_damage="skip"))
    assert flat(ids(itertools.islice(batches, 2))) == list(range(20))
    web.files["/a.rio"] = web.files["/a.rio"][::-1]
    with pytest.raises(StorageError, match="changed since it was opened"):
        list(batches)
