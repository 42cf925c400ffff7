"""Records with very many fields, or that lack most of them, cost what they hold."""

import json
import sys
import tracemalloc

import numpy as np
import pytest

import recordkit as rk
from recordkit.conversion.options import Options
from recordkit.conversion.sources import json as json_source
from recordkit.conversion.sources.base import Reading, Source
from recordkit.dataset.dataset import view_of
from recordkit.formats.base import CHUNK_BYTES
from recordkit.kernels import are_compiled
from recordkit.limits import MAX_OWN_KEYS
from recordkit.storage.files import new_block
from tests.conversion.helpers import records_in, write_lines

EMBEDDING = [0.5] * 7680
TYPES = {"e": "float32[7680]"}


@pytest.fixture
def small_peak():
    """NumPy reports its arrays to tracemalloc, even those that are never touched."""
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 << 20


def test_lines_with_keys_of_their_own_are_refused_early_and_each_remedy_works(tmp_path):
    count, out = 4500, tmp_path / "out.rio"
    flat = write_lines(tmp_path / "flat.jsonl", ({f"k{n}": n} for n in range(count)))
    with pytest.raises(rk.RecordKitError, match=f"line {MAX_OWN_KEYS + 1}: .*--orient index.*--columns"):
        rk.convert(flat, out)
    rk.convert(flat, out, orient="index")
    assert records_in(out) == [{"index": f"k{n}", "data": n} for n in range(count)]
    rk.convert(flat, out, columns=["k4400"], overwrite=True)
    assert records_in(out) == [{"k4400": n if n == 4400 else None} for n in range(count)]

    records = [{"id": n, "m": [{"a": n, f"k{n}": n}]} for n in range(1500)]
    nested = write_lines(tmp_path / "nested.jsonl", records)
    with pytest.raises(rk.RecordKitError, match="--type m:json"):
        rk.convert(nested, out, overwrite=True)
    rk.convert(nested, out, types={"m": "json"}, overwrite=True)
    assert records_in(out) == records
    rk.convert(nested, out, columns=["m.a"], overwrite=True)
    assert records_in(out) == [{"m": [{"a": n}]} for n in range(1500)]


def test_only_records_that_are_wide_and_nearly_empty_make_larger_chunks(tmp_path):
    count, names = 5000, [f"k{n}" for n in range(300)]
    with rk.Writer(tmp_path / "full.rio") as writer:
        writer.write_batch({name: np.arange(count) for name in names})
    assert view_of(rk.open(tmp_path / "full.rio")).counts[0] == -(-CHUNK_BYTES // (8 * len(names)))

    rk.convert(write_lines(tmp_path / "in.jsonl", ({names[n % 300]: n} for n in range(count))), tmp_path / "a.rio")
    dataset = rk.open(tmp_path / "a.rio")
    assert len(view_of(dataset).counts) == 2
    assert dataset.take(range(count))["k7"].tolist() == [n if n % 300 == 7 else None for n in range(count)]
    with rk.Writer(tmp_path / "b.rio") as writer:
        for start in range(0, count, 1300):
            writer.write_batch(dataset.take(range(start, min(start + 1300, count))))
    assert (tmp_path / "a.rio").read_bytes() == (tmp_path / "b.rio").read_bytes()


def test_wide_lines_come_in_larger_batches(tmp_path):
    (path := tmp_path / "in.jsonl").write_text((json.dumps({f"k{n}": n for n in range(1024)}) + "\n") * 64)
    parts = list(json_source.read(Source("in.jsonl", str(path), "json", Options()), Reading(), 100_000))
    assert len(parts) <= 3 and sum(len(part.batch) for part in parts) == 64


@pytest.mark.parametrize("shape", ["late", "late within an object", "not in a later file"])
def test_a_large_field_that_most_records_lack(tmp_path, shape, small_peak):
    count, name = 12_000, "m.e" if "object" in shape else "e"
    rows = [{"id": n, "m": {"a": 1}} for n in range(count)]
    odd = [{"id": count, "m": {"e": EMBEDDING}} if "object" in shape else {"id": count, "e": EMBEDDING}]
    parts = [odd, rows] if "file" in shape else [rows + odd]
    inputs = [write_lines(tmp_path / f"{n}.jsonl", part) for n, part in enumerate(parts)]
    rk.convert(inputs, tmp_path / "a.rio", types={name: TYPES["e"]})
    ids, total = [], 0
    for batch in rk.open(tmp_path / "a.rio").stream(batch_size=100, shuffle=True):
        ids += batch["id"].tolist()
        assert batch[name].valid().tolist() == [each == count for each in ids[-len(batch) :]]
        total += batch[name].data.sum()
    first = next(iter(rk.open(tmp_path / "a.rio")[1:]))
    assert (first["m"]["a"], first.get("e")) == (1, None)
    assert (sorted(ids), total) == (list(range(count + 1)), sum(EMBEDDING))


def test_a_late_field_from_python_and_on_the_way_out(tmp_path, small_peak):
    records = [*({"id": n} for n in range(12_000)), {"id": -1, "e": EMBEDDING}]
    with rk.Writer(tmp_path / "a.rio", types=TYPES) as writer:
        for record in records:
            writer.write(record)
    rk.convert(iter(records), tmp_path / "b.rio", types=TYPES)
    assert (tmp_path / "a.rio").read_bytes() == (tmp_path / "b.rio").read_bytes()
    rk.convert(tmp_path / "a.rio", tmp_path / "c.tfrecord")
    assert rk.open(tmp_path / "c.tfrecord").take([0, -1]).tolist() == [
        {"id": [0], "e": None},
        {"id": [-1], "e": EMBEDDING},
    ]


@pytest.mark.skipif(not are_compiled(), reason="The twins make an array for each buffer.")
def test_a_loaded_chunk_has_no_object_for_each_field(tmp_path):
    rk.convert({f"k{n}": np.arange(200.0) + n for n in range(1000)}, tmp_path / "a.rio")
    view = view_of(rk.open(tmp_path / "a.rio"))
    view.load(np.arange(1), new_block)
    before = sys.getallocatedblocks()
    chunks = view.load(np.arange(3), new_block)
    assert sys.getallocatedblocks() - before < 1000
    assert chunks[1][7].values.tolist() == list(range(view.counts[0] + 7, 2 * view.counts[0] + 7))
