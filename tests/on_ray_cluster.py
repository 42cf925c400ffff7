"""Run by test_ray.py, in a network namespace: Ray probes the network when it starts."""

import json
import socket
import subprocess
import sys
import tempfile

import numpy as np
import pytest

import recordkit as rk
from tests.builders import chunks_of, flip, numbered, record, write_records


@pytest.fixture(scope="module", autouse=True)
def cluster():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("runs only where there is nothing but loopback")
    import ray

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # short, for the names of Ray's sockets
        options = {"_node_ip_address": "127.0.0.1", "_temp_dir": folder, "object_store_memory": 100 << 20}
        started = ray.init("local", num_cpus=2, include_dashboard=False, **options)
        ray.data.DataContext.get_current().execution_options.preserve_order = True
        yield started.address_info["gcs_address"]
        ray.shutdown()


@pytest.fixture
def rkr():
    import recordkit.ray

    return recordkit.ray


def records_of(path):
    dataset = rk.open(path)
    return dataset.take(range(len(dataset))).tolist()


def test_a_dataset_is_read_by_several_tasks(rkr, tmp_path):
    dataset = numbered(tmp_path / "a.rio", 200)
    data = rkr.read(tmp_path / "a.rio").materialize()
    assert data.num_blocks() > 1 and data.take_all() == [record(n) for n in range(200)]
    assert rkr.read(dataset[50:120:3]).take_all() == [record(n) for n in range(50, 120, 3)]
    assert rkr.read(dataset[:0]).take_all() == []


def test_views_are_read_by_tasks(rkr, tmp_path):
    scores = rk.open(write_records(tmp_path / "b.rio", [{"score": n % 3} for n in range(200)]))
    kept = numbered(tmp_path / "a.rio", 200).join(scores).filter(lambda batch: batch["score"].data > 0)
    for view in kept, kept.pack(16), kept.pack(16, strategy="concat"):
        assert rkr.read(view).take_all() == view.take(range(len(view))).tolist()


def test_a_file_that_cannot_seek_is_read_in_order(rkr, tmp_path):
    paths = [write_records(tmp_path / f"{n}.tfrecord", [{"id": [n]}] * 3, codec="gzip") for n in range(2)]
    assert rkr.read(paths).take_all() == [{"id": [0]}] * 3 + [{"id": [1]}] * 3


def test_records_come_back_from_shards_as_they_were(rkr, tmp_path):
    records = [{"id": n, "chat": [{"role": "é", "score": None if n % 3 else 0.5}], "raw": b"\0"} for n in range(90)]
    source = write_records(tmp_path / "a.rio", records, types={"id": "uint8"})
    rkr.write(rkr.read(source), tmp_path / "out", metadata={"split": "train"})
    written = rk.open(tmp_path / "out")
    assert (records_of(tmp_path / "out"), written.schema) == (records, rk.open(source).schema)
    assert written.metadata == {"split": "train"} and len(written._view.files) > 1
    with pytest.raises(FileExistsError):
        rkr.write(rkr.read(source), tmp_path / "out")


def test_rays_own_array_types_and_a_schema_that_grows(rkr, tmp_path):
    import ray

    def make(row):
        n = int(row["id"])
        return {"x": n if n < 3 else n + 0.5, "tokens": np.arange(max(n, 2)), "image": np.full((2, 2), n, np.uint8)}

    rkr.write(ray.data.range(6, override_num_blocks=2).map(make), tmp_path / "out", types={"tokens": "int32[*]"})
    assert dict(rk.open(tmp_path / "out").schema) == {"x": "float64", "tokens": "int32[*]", "image": "uint8[2,2]"}
    expected = [{name: np.asarray(value).tolist() for name, value in make({"id": n}).items()} for n in range(6)]
    assert records_of(tmp_path / "out") == expected


def test_a_failed_write_is_explained_and_leaves_no_dataset(rkr, tmp_path):
    numbered(tmp_path / "a.rio", 300)
    with pytest.raises(rk.RecordKitError, match=r"^task \d+, block \d+, row \d+, field 'id'"):
        rkr.write(rkr.read(tmp_path / "a.rio"), tmp_path / "out", types={"id": "uint8"})
    flip(tmp_path / "a.rio", chunks_of(tmp_path / "a.rio")["offset"][5] + 20)
    with pytest.raises(rk.CorruptionError):
        rkr.write(rkr.read(tmp_path / "a.rio"), tmp_path / "other")
    for folder in ("out", "other"):
        with pytest.raises(rk.RecordKitError):
            rk.open(tmp_path / folder)


def test_the_command_converts_on_the_cluster_as_it_does_here(cluster, tmp_path):
    for part in range(7):  # more than are started at once
        lines = [json.dumps(record(n) | ({"late": 0.5} if part else {})) for n in range(100 * part, 100 * part + 100)]
        (tmp_path / f"{part}.jsonl").write_text("\n".join(lines))
    command = [sys.executable, "-c", "from recordkit_cli.main import main; main()", "convert", "*.jsonl"]
    subprocess.run([*command, "-o", "spread", "--shard-size", "1MB", "--ray", cluster], cwd=tmp_path, check=True)
    rk.convert(tmp_path / "*.jsonl", tmp_path / "local.rio")
    rk.convert(tmp_path / "*.jsonl", tmp_path / "single.rio", ray=cluster)
    assert records_of(tmp_path / "spread") == records_of(tmp_path / "local.rio") == records_of(tmp_path / "single.rio")


def test_bad_input_on_the_cluster_is_named_and_leaves_nothing(cluster, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"x": 1}\n')
    (tmp_path / "b.jsonl").write_text('{"x": 1}\n{"x": oops}\n')
    with pytest.raises(rk.RecordKitError, match=r"^\S*b.jsonl, line 2"):
        rk.convert(tmp_path / "*.jsonl", tmp_path / "out", shard_size="1MB", ray=cluster)
    assert not (tmp_path / "out").exists()
