"""Reading `hf://` through the real `huggingface_hub`, from a Hub on loopback."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recordkit as rk
from recordkit.errors import StorageError
from recordkit.storage import Storage
from recordkit.storage.remote_input import EDGE_BYTES
from tests.storage.hub_server import ROOT

CONTENT = np.random.default_rng(0).bytes(1_000_000)
URL = f"{ROOT}/train/a b"


@pytest.fixture
def hub(hub):
    hub.upload("train/a b", CONTENT)
    return hub


def test_only_what_is_asked_is_fetched_and_the_token_stays_with_the_hub(hub):
    file = Storage(hub.options).open(URL)
    hub.requests, asked = [], hub.requests
    assert file.read(400_000, 1000) == CONTENT[400_000:401_000]
    assert hub.store.sent_bytes == 2 * EDGE_BYTES + 1000 and not hub.requests
    assert {headers["Authorization"] for _, headers in asked} == {"Bearer hf_dummy"}
    assert {headers["Authorization"] for _, headers in hub.store.requests} == {None}


@pytest.mark.parametrize("columns", [None, ["a", "c"]])
def test_converting_parquet_fetches_little_more_than_its_columns(hub, tmp_path, columns):
    values = np.random.default_rng(0).random((4, 150_000))
    pq.write_table(pa.table(list(values), names=list("abcd")), tmp_path / "a.parquet", use_dictionary=False)
    hub.upload("a.parquet", (tmp_path / "a.parquet").read_bytes())
    rk.convert(f"{ROOT}/a.parquet", tmp_path / "a.rio", columns=columns, storage_options=hub.options)
    (batch,) = rk.open(tmp_path / "a.rio").stream(batch_size=150_000)
    assert np.array_equal(batch["c"], values[2])
    assert hub.store.sent_bytes < 1.2 * values[0].nbytes * len(columns or values) and len(hub.store.requests) <= 8


@pytest.mark.parametrize("shard_size", [None, "1MB"])
def test_no_byte_of_a_small_parquet_file_is_fetched_twice(hub, tmp_path, shard_size):
    values = np.random.default_rng(0).random(20_000)
    pq.write_table(pa.table({"a": values}), tmp_path / "a.parquet")
    hub.upload("a.parquet", content := (tmp_path / "a.parquet").read_bytes())
    rk.convert(f"{ROOT}/a.parquet", tmp_path / "out", shard_size=shard_size, storage_options=hub.options)
    (batch,) = rk.open(tmp_path / "out").stream(batch_size=20_000)
    assert np.array_equal(batch["a"], values)
    assert (hub.store.sent_bytes, len(hub.store.requests)) == (len(content), 3)


def test_a_folder_is_listed_once_for_all_its_files_and_their_copies(hub):
    for name in ("train/b", "train/c", "test/a"):
        hub.upload(name, CONTENT + name.encode())
    storage = Storage(hub.options)
    urls, listings = storage.glob(f"{ROOT}/train/*"), len(hub.requests)
    files = [pickle.loads(pickle.dumps(storage.open(url))) for url in urls]
    assert [file.read(400_000, 9) for file in files] == [CONTENT[400_000:400_009]] * 3
    assert sum(path.startswith("/api/") for path, _ in hub.requests) == listings


@pytest.mark.parametrize("gives_versions", [True, False])
@pytest.mark.parametrize("content", [CONTENT[::-1], CONTENT + b"more"], ids=["replaced", "grown"])
def test_two_versions_are_never_mixed(hub, content, gives_versions):
    hub.gives_versions = hub.store.gives_versions = gives_versions
    storage = Storage(hub.options)
    file, version = storage.open(URL), storage.version(URL)
    hub.store.files.clear()
    hub.upload("train/a b", content)
    with pytest.raises(StorageError, match="changed since it was opened"):
        file.read(400_000, 1000)
    file = storage.open(URL)
    assert file.read(0, file.size) == content and storage.version(URL) != version


def test_files_that_were_added_since_the_last_job_are_found(hub):
    assert Storage(hub.options).list(f"{ROOT}/train") == [URL]
    hub.upload("train/b", b"new")
    assert Storage(hub.options).open(f"{ROOT}/train/b").read(0, 3) == b"new"
    assert Storage(hub.options).list(f"{ROOT}/train") == [URL, f"{ROOT}/train/b"]


def test_a_file_that_is_withheld_asks_for_a_token(hub):
    hub.store.faults = [403] * 2
    with pytest.raises(PermissionError, match="HF_TOKEN"):
        Storage(hub.options).open(URL)


def test_a_busy_hub_is_asked_again_and_what_is_not_there_is_named(hub):
    hub.faults = [429, 503]
    assert Storage(hub.options).open(URL).size == len(CONTENT)
    for absent in (f"{ROOT}/train/absent", "hf://datasets/user/absent/a"):
        with pytest.raises(FileNotFoundError, match="absent"):
            Storage(hub.options).open(absent)
    with pytest.raises(StorageError, match="is a folder"):
        Storage(hub.options).open(f"{ROOT}/train")
