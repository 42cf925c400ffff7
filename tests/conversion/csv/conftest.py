import pytest

from recordkit.conversion.sources import lines
from recordkit.conversion.sources.csv import rows


@pytest.fixture(params=[7, 1 << 20], ids=["tiny blocks", "one block"])
def blocks(request, monkeypatch):
    monkeypatch.setattr(
        rows, "line_blocks", lambda source, reading, size: lines.line_blocks(source, reading, request.param)
    )
