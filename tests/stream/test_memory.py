"""What a stream allocates, as NumPy reports it to tracemalloc."""

import gc
import itertools
import tracemalloc

import numpy as np
import pytest

import recordkit as rk


@pytest.fixture
def allocated():
    """Gives the bytes in use and their peak, with no help from the garbage collector."""
    gc.disable()
    tracemalloc.start()
    yield tracemalloc.get_traced_memory
    tracemalloc.stop()
    gc.enable()


def zeros(path, shape):
    with rk.Writer(path) as writer:
        writer.write_batch({"x": np.zeros(shape, np.uint8)})
    return rk.open(path)


@pytest.mark.parametrize("steps", [1, None])
def test_a_loop_frees_its_windows_as_it_ends(tmp_path, allocated, steps):
    stream = zeros(tmp_path / "a.rio", (80, 100_000)).stream(batch_size=4, shuffle=True, window=4_000_000)
    before, _ = allocated()
    assert sum(map(len, itertools.islice(stream, steps))) == (4 if steps else 80)
    assert allocated()[0] - before < 1_000_000


def test_small_sources_take_little_memory(dataset_of, allocated):
    assert sum(map(len, rk.mix([dataset_of(61)] * 20).stream(batch_size=100, shuffle=True))) == 1220
    assert allocated()[1] < 10_000_000


def test_tiny_records_take_one_reference_each(tmp_path, allocated):
    stream = zeros(tmp_path / "a.rio", 4_000_000).stream(batch_size=10, shuffle=True)
    tracemalloc.reset_peak()
    next(iter(stream))
    assert allocated()[1] < 1.75 * 8 * 4_000_000


@pytest.mark.parametrize(("most_loaded_ahead", "windows"), [(10, 20), (9, 10)])
def test_a_large_mix_takes_no_more_than_its_windows(tmp_path, monkeypatch, allocated, most_loaded_ahead, windows):
    monkeypatch.setattr("recordkit.stream.gathering._MOST_LOCAL_VIEWS_LOADED_AHEAD", most_loaded_ahead)
    with rk.Writer(tmp_path / "a.rio") as writer:
        noise = np.random.default_rng(0).random((6000, 120))
        writer.write_batch({"noise": noise, "zeros": np.zeros((6000, 5))})
    stream = rk.mix([rk.open(tmp_path / "a.rio")] * 10).stream(batch_size=10, window=1_000_000, threads=1)
    before, _ = allocated()
    for _ in itertools.islice(stream, 1):
        assert allocated()[0] - before < windows * 1_200_000 + 7_500_000  # The batches that wait take the rest.


def test_a_mix_of_compressed_files_shares_what_is_read_ahead(tmp_path, monkeypatch, allocated):
    monkeypatch.setattr("recordkit.formats.scanned.file._READ_AHEAD_BYTES", 1 << 20)
    records = [np.random.default_rng(number).bytes(10_000) for number in range(600)]
    with rk.Writer(tmp_path / "a.tfrecord.gz") as writer:
        writer.write_batch({"record": records})
    mixed = rk.mix([rk.open(tmp_path / "a.tfrecord.gz", payload="bytes") for _ in range(10)])
    before, _ = allocated()
    for step, batch in enumerate(mixed.stream(batch_size=10, window=1)):
        assert batch["record"].tolist() == [records[step]] * 10
        assert allocated()[0] - before < 40_000_000
