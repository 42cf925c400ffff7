import pytest

from recordkit.formats.scanned import sink, walk


@pytest.fixture
def small_chunks(monkeypatch):
    """A few records to a chunk, so that a small file has many."""
    monkeypatch.setattr(sink, "CHUNK_BYTES", 150)
    monkeypatch.setattr(walk, "CHUNK_BYTES", 150)
    monkeypatch.setattr(walk, "_WINDOW_BYTES", 200)
