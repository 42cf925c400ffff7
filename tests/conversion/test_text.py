import pytest

import recordkit as rk
from recordkit.conversion.sources.base import BATCH_BYTES
from tests.conversion.csv.helpers import read, warned


@pytest.mark.parametrize(
    "content", [" a \n\n007\n", " a \r\n\r\n007\r\n", " a \r\r007\r", "\ufeff a \n\n007", " a \r\n\n007\n"]
)
def test_each_line_is_a_record(tmp_path, content):
    assert read(tmp_path, content, name="in.txt") == [{"text": " a "}, {"text": ""}, {"text": "007"}]


def test_empty_lines_are_kept_across_blocks(tmp_path):
    first = "x" * (BATCH_BYTES - 2)
    records = read(tmp_path, f"{first}\n\n\n\nlast\n", name="in.txt")
    assert [record["text"] for record in records] == [first, "", "", "", "last"]


def test_empty_lines_at_the_end_are_counted_or_kept(tmp_path):
    assert warned(tmp_path, "2 empty lines at its end.*--verbatim", "a\n\n\n", name="in.txt") == [{"text": "a"}]
    assert [record["text"] for record in read(tmp_path, "a\n\n\n", name="in.txt", verbatim=True)] == ["a", "", ""]


def test_only_a_line_end_ends_a_line(tmp_path):
    line = "a\x0cb\u2028c\x85d\re\0"
    assert read(tmp_path, line + "\n", name="in.txt") == [{"text": line}]


def test_another_encoding_must_be_named(tmp_path):
    with pytest.raises(rk.RecordKitError, match=r"line 2.*--encoding"):
        read(tmp_path, b"a\n\xe9\n", name="in.txt")
    assert read(tmp_path, b"a\n\xe9\n", name="in.txt", encoding="cp1252") == [{"text": "a"}, {"text": "é"}]
