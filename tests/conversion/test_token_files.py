import gzip
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest

import recordkit as rk
from recordkit.conversion.sources import flat_tokens, megatron
from tests.conversion.helpers import converted, records_in, zipped

PAIRS = Path(__file__).parents[1] / "data" / "inputs" / "megatron"
PLAIN = [[1, 2, 65535], [4], [5, 6]]


def tokens_of(inputs, folder, **options):
    return [record["tokens"] for record in converted(inputs, folder, **options)]


@pytest.fixture
def pair(tmp_path):
    (tmp_path / "in").mkdir()
    return [Path(shutil.copy(PAIRS / f"uint16{end}", tmp_path / "in" / f"a{end}")) for end in (".bin", ".idx")]


@pytest.mark.parametrize("type", ["uint8", "int8", "int16", "uint16", "int32", "int64", "float32", "float64"])
def test_megatron_keeps_each_type(tmp_path, type):
    most = 1 << 24 if type.startswith("float") else np.iinfo(type).max
    assert rk.convert(PAIRS / f"{type}.bin", tmp_path / "a.rio").schema == {"tokens": f"{type}[*]"}
    assert records_in(tmp_path / "a.rio") == [{"tokens": [1, 2, most]}, {"tokens": [4]}, {"tokens": [5, 6]}]


@pytest.mark.parametrize(
    "names", ["in/a.idx", "in", "in/*", "in/a.*", "in/*.idx", "in/a.bin in/a.idx", "z.zip", "z.zip/a.idx"]
)
def test_a_pair_is_read_once_however_it_is_named(tmp_path, pair, names):
    (tmp_path / "z.zip").write_bytes(zipped({path.name: path.read_bytes() for path in pair}))
    assert tokens_of([tmp_path / name for name in names.split()], tmp_path) == PLAIN


@pytest.mark.parametrize("is_small", [False, True])
def test_a_document_is_a_record_that_keeps_its_sequences(tmp_path, monkeypatch, is_small):
    if is_small:
        monkeypatch.setattr(megatron, "_ENTRIES_AT_ONCE", 3)
        monkeypatch.setattr(megatron, "BATCH_BYTES", 4)
    records = converted(PAIRS / "merged.bin", tmp_path)
    assert [record["tokens"] for record in records] == [*PLAIN, [1, 2, 3], [], [4, 5, 6], [7]]
    assert [record["sequence_lengths"] for record in records] == [[3], [1], [2], [2, 1], [], [1, 0, 2], [1]]
    assert converted([PAIRS / "uint16.bin", PAIRS / "sentences.bin"], tmp_path) == records


def test_modes_loose_sequences_and_no_sequences(tmp_path):
    assert [record["sequence_modes"] for record in converted(PAIRS / "multimodal.idx", tmp_path)] == [[0, 1], [0]]
    with pytest.warns(rk.RecordKitWarning, match="in no document, 2 in all"):
        assert tokens_of(PAIRS / "loose.bin", tmp_path) == [[1, 2], [3], [4, 5]]
    assert rk.convert(PAIRS / "empty.bin", tmp_path / "e.rio").schema == {"tokens": "int32[*]"}


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        (0, lambda data: data[:-2], "describes 12 bytes of tokens, but its .bin has 10"),
        (0, lambda data: (PAIRS / "int32.bin").read_bytes(), "its .bin has 24"),
        (1, lambda data: data[:-8], "counts need 102 bytes, but it has 94"),
        (1, lambda data: data[:20], "ends within its header"),
        (1, lambda data: b"X" + data[1:], "put an intact .*a.idx beside it"),
        (1, lambda data: data[:17] + b"\x09" + data[18:], "type 9"),
        (1, lambda data: data[:34] + b"\x02" + data[35:], "byte 54: the lengths and offsets disagree at sequence 1"),
        (1, lambda data: data[:78] + b"\x07" + data[79:], "byte 78: a document's bounds"),
    ],
)
def test_a_damaged_pair_is_refused(tmp_path, pair, file, damage, message):
    pair[file].write_bytes(damage(pair[file].read_bytes()))
    with pytest.raises(rk.RecordKitError, match=message):
        converted(pair[0], tmp_path)


def test_half_a_pair_is_refused_and_neither_half_is_overwritten(tmp_path, pair):
    with pytest.raises(rk.RecordKitError, match="input"):
        rk.convert(pair[0], pair[1], overwrite=True, format="native")
    pair[0].rename(tmp_path / "b.bin")
    with pytest.raises(rk.RecordKitError, match="its tokens are missing"):
        converted(pair[1], tmp_path)
    with pytest.raises(rk.RecordKitError, match="not one of a Megatron pair"):
        converted(tmp_path / "b.bin", tmp_path, input_format="megatron")


def flat(tmp_path, data, type="uint16", **options):
    (tmp_path / "train.bin").write_bytes(data if isinstance(data, bytes) else np.array(data, "<u2").tobytes())
    return tokens_of(
        tmp_path / "train.bin", tmp_path, input_format="tokens", types=type and {"tokens": type}, **options
    )


@pytest.mark.parametrize("type", ["uint16", "uint16[*]"])
def test_packing_a_flat_file_gives_it_back(tmp_path, monkeypatch, type):
    monkeypatch.setattr(flat_tokens, "BATCH_BYTES", 5000)
    ids = np.random.default_rng(0).integers(0, 50257, 10_000).tolist()
    assert [len(record) for record in flat(tmp_path, ids, type)] == [4096, 4096, 1808]
    rows = rk.open(tmp_path / "converted.rio").pack(1000, length_of="tokens", strategy="concat")
    assert rows.take(range(len(rows)))["tokens"].data.tolist() == ids


def test_a_flat_file_is_cut_after_each_end_token(tmp_path, monkeypatch):
    monkeypatch.setattr(flat_tokens, "BATCH_BYTES", 4)
    assert flat(tmp_path, [1, 2, 3, 0, 0, 4, 0, 5], end_token=0) == [[1, 2, 3, 0], [0], [4, 0], [5]]
    assert flat(tmp_path, gzip.compress(b"\x01\x00\x09\x00"), end_token=9) == [[1, 9]]
    assert flat(tmp_path, []) == []
    with pytest.warns(rk.RecordKitWarning, match="never has the end token 7"):
        assert flat(tmp_path, [1, 2], end_token=7) == [[1, 2]]
    monkeypatch.setattr(flat_tokens, "_MOST_DOCUMENT_TOKENS", 3)
    with pytest.warns(rk.RecordKitWarning, match="by 1 cuts"):
        assert flat(tmp_path, [1, 2, 0, 1, 2, 3, 4, 0], end_token=0) == [[1, 2, 0], [1, 2, 3], [4, 0]]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (b"\x01\x00\x02", {}, "has 3 bytes, which is no multiple of the 2 of a uint16"),
        ([1], {"type": None}, "--type tokens:uint16"),
        ([1], {"type": "float32"}, "--type tokens:uint16"),
        ([1], {"end_token": 70000}, "70000 is none"),
        ([1], {"end_token": "</s>"}, "Give --end-token an id"),
        (struct.pack("<ii", 20240520, 1), {}, "llm.c"),
    ],
)
def test_a_flat_file_that_does_not_fit_is_refused(tmp_path, data, options, message):
    with pytest.raises(rk.RecordKitError, match=message):
        flat(tmp_path, data, **options)
