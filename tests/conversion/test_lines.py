import codecs
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordkit as rk
from recordkit.conversion.options import Options
from recordkit.conversion.sources import lines
from recordkit.conversion.sources.base import Reading, Source


def blocks(data, size=8, encoding=None, **hooks):
    source = Source("in", "", "text", Options(encoding=encoding), pipe=io.BytesIO(data))
    return list(lines.line_blocks(source, Reading(**hooks), size))


@given(st.text("aé😀\r\n"), st.integers(1, 9), st.sampled_from([None, "utf-8-sig", "utf-16", "utf-32"]))
def test_blocks_are_whole_numbered_lines_of_utf8_in_any_encoding(text, size, encoding):
    found = blocks(text.encode(encoding or "utf-8"), size, encoding)
    assert b"".join(block.data for block in found) == text.encode()
    assert all(block.data.endswith(b"\n") for block in found[:-1])
    for number, block in enumerate(found):
        assert block.first_line == 1 + sum(earlier.data.count(b"\n") for earlier in found[:number])


def test_a_bom_is_dropped_only_at_the_start():
    assert blocks(codecs.BOM_UTF8 * 2 + b"a") == [(codecs.BOM_UTF8 + b"a", 1)]


@pytest.mark.parametrize(
    ("data", "encoding", "message"),
    [
        ("a\ncafé\n".encode("cp1252"), None, "in, line 2: this is not UTF-8"),
        ("a\n".encode("utf-16"), None, "in, line 1: this is not UTF-8"),
        ("é".encode() * 40_000 + b"\n\xc3", None, "in, line 2: this is not UTF-8"),
        (b"\x81", "cp1252", "line 1: this is not cp1252"),
    ],
    ids=range(4),
)
def test_another_encoding_names_the_flag(data, encoding, message):
    with pytest.raises(rk.RecordKitError, match=f"{message}.*--encoding"):
        blocks(data, 1 << 20, encoding)


def test_only_the_invalid_lines_are_rejected():
    rejected = []
    found = blocks(b"a\n\xff\r\n\xfe\nb\nc\n\xff", 100, reject=lambda error, text: rejected.append((error.place, text)))
    assert found == [(b"a\n", 1), (b"b\nc\n", 4)]
    assert rejected == [("in, line 2", b"\xff"), ("in, line 3", b"\xfe"), ("in, line 6", b"\xff")]


def test_a_line_past_the_limit_is_refused_without_reading_on(monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 100)
    assert len(blocks(b"a\n" + b"x" * 100 + b"\nb")) == 2
    stream = io.BytesIO(b"a\n" + b"x" * 10_000)
    with pytest.raises(rk.RecordKitError, match="in, line 2: the line is longer than the limit"):
        list(lines.unchecked_blocks(stream, "in", 8))
    assert stream.tell() == 103
