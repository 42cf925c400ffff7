import functools

import pytest

import recordkit as rk
from recordkit.conversion.sources import libsvm
from tests.conversion.csv import helpers

read = functools.partial(helpers.read, name="in.libsvm")


@pytest.mark.parametrize(
    "content", ["+1 3:0.5 10:2\n-1\n", "# made by hand\r\n\r\n +1\t3:.5  10:2e0 \r\n-1 ", "\ufeff1 3:+0.5 10:2.\r-1\r"]
)
def test_labels_and_pairs(tmp_path, content):
    records = read(tmp_path, content)
    assert records == [
        {"label": 1, "indices": [3, 10], "values": [0.5, 2.0]},
        {"label": -1, "indices": [], "values": []},
    ]
    assert type(records[0]["label"]) is int


def test_queries_and_comments_are_kept(tmp_path):
    assert read(tmp_path, "0.5 qid:7 0:1 # doc #3\n2 1:4\n") == [
        {"label": 0.5, "qid": 7, "indices": [0], "values": [1.0], "comment": "doc #3"},
        {"label": 2.0, "qid": None, "indices": [1], "values": [4.0], "comment": None},
    ]


def test_many_labels(tmp_path):
    assert [record["label"] for record in read(tmp_path, "1 1:1\n2,3 1:1\n 1:1\n")] == [[1], [2, 3], []]
    assert read(tmp_path, "1 1:1\n", types={"label": "int32[*]"})[0]["label"] == [1]


@pytest.mark.parametrize("word", ["3", "3:", "a:1", "3:0,5", "3:1e999", "-3:1", "99999999999999999999:1"])
def test_a_bad_line(tmp_path, word):
    content = f"1 1:1\n\n0 2:1 {word}\n2 1:1\n"
    with pytest.raises(rk.RecordKitError, match=f"line 3: '{word}' does not belong"):
        read(tmp_path, content)
    assert [record["label"] for record in read(tmp_path, content, bad_rows=tmp_path / "bad.jsonl")] == [1, 2]


def test_a_record_with_no_labels_and_no_values(tmp_path):
    content = "1,2 1:1\n \n3 \n \n\n"
    assert len(helpers.warned(tmp_path, "left out 2 lines.*--verbatim", content, name="in.libsvm")) == 2
    assert [record["label"] for record in read(tmp_path, content, verbatim=True)] == [[1, 2], [], [3], []]
    assert read(tmp_path, " \n", verbatim=True) == [{"label": None, "indices": [], "values": []}]


@pytest.mark.parametrize("contents", [["1 1:1\n2 1:1\n3,4 1:1\n"], ["1 1:1\n", "\n2 1:1\n3,4 1:1\n"]])
def test_several_labels_that_come_late(tmp_path, monkeypatch, contents):
    monkeypatch.setattr(libsvm, "line_blocks", functools.partial(libsvm.line_blocks, size=4))
    helpers.refused(tmp_path, r"line 3.*several labels.*--type 'label:int64\[\*\]'", *contents, name="in.libsvm")
    assert [record["label"] for record in read(tmp_path, *contents, types={"label": "int64[*]"})] == [[1], [2], [3, 4]]


def test_a_query_with_no_labels(tmp_path):
    records = read(tmp_path, "1,2 qid:1 1:1\n qid:2 1:2\n")
    assert [(record["label"], record["qid"]) for record in records] == [([1, 2], 1), ([], 2)]


def test_a_value_that_may_be_rounded(tmp_path):
    helpers.refused(tmp_path, "line 1.*may be rounded.*exponent", "1 2:12345678901234567\n", name="in.libsvm")
    assert read(tmp_path, "1 2:1.2345678901234567e16\n")[0]["values"] == [1.2345678901234567e16]
