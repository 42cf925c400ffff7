import datetime
import struct
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import recordkit as rk
from recordkit.formats.codecs import CODECS
from recordkit.formats.native import frames, sink
from recordkit.formats.native.catalog import Footer
from recordkit.kernels.unpack import ENTRY
from recordkit.tensor.types import NUMBERS
from tests.builders import chunks_of, flat, flip, numbered, write_records
from tests.formats.spec_reader import read_by_the_specification

GOLDEN = Path(__file__).parents[1] / "golden"
TYPES = {"image": "uint8[2,2]", "frames": "float32[*,2]", "pages": "int32[*,*]", "extra": "json"}


def varied(number):
    """Every kind of field, with nulls on every level."""
    return {
        "id": number * 1_000_003 * (-1) ** number,
        "image": [[number, 1], [2, 255]],
        "frames": [[0.5, number]] * (number % 3),
        "pages": [[7] * 30, None, [number, None], []][: number % 5] if number % 7 else None,
        "text": "né" * number if number % 4 else None,
        "blob": bytes(range(number)),
        "extra": {"any": [number, "thing"]},
        "when": datetime.datetime(2024, 2, 29, 1, 2, number),
        "chat": [{"role": "user", "a.b": number % 2 == 0}, None, {"role": None, "a.b": None}][: number % 4],
    }


def records_in(path, **options):
    return flat(batch.tolist() for batch in rk.open(path, **options).stream(batch_size=7, threads=1))


@pytest.mark.parametrize("codec", CODECS)
def test_every_codec_keeps_every_kind_of_field(tmp_path, codec):
    records = [varied(number) for number in range(40)]
    path = write_records(tmp_path / "a.rio", records, 1500, types=TYPES, codec=codec)
    assert records_in(path) == read_by_the_specification(path.read_bytes()) == records
    for name in records[0]:
        assert records_in(path, columns=[name]) == [{name: item[name]} for item in records]


@pytest.mark.parametrize("codec", CODECS)
def test_golden_files_of_version_1_open(codec):
    assert records_in(GOLDEN / f"varied-{codec}-v1.rio") == [varied(number) for number in range(20)]
    assert rk.open(GOLDEN / f"varied-{codec}-v1.rio").metadata == {"class_names": ["no", "yes"]}
    assert rk.verify(GOLDEN / f"varied-{codec}-v1.rio").ok


def test_a_golden_file_whose_schema_grew_opens():
    first, second = {"x": 1.0, "meta": None, "tags": []}, {"x": 0.5, "meta": {"id": 2**63}, "tags": [{"name": "a"}]}
    assert records_in(GOLDEN / "grown-v1.rio") == [first, second]


@pytest.mark.parametrize("name", [*NUMBERS, "datetime64[ns]", "timedelta64[D]"])
def test_numbers_come_back_bit_for_bit_at_every_width(tmp_path, name):
    dtype = np.dtype(name)
    edges = [sign * 2**bits + step for bits in (0, 7, 8, 15, 16, 31, 32, 62) for sign in (1, -1) for step in (-1, 0)]
    values = np.array([*edges, -(2**63), 2**63 - 1])
    values = values.view(np.uint8)[: len(values) // 2 * 16].view(dtype) if dtype.kind in "fc" else values.astype(dtype)
    with mock.patch.object(sink, "CHUNK_BYTES", 1), rk.Writer(tmp_path / "a.rio") as writer:
        writer.write_batch({"x": values})
    (batch,) = rk.open(tmp_path / "a.rio").stream(batch_size=1000)
    assert (batch["x"].dtype, batch["x"].data.tobytes()) == (dtype, values.tobytes())


def test_integers_are_stored_narrow_and_noise_raw(tmp_path):
    rng = np.random.default_rng(0)
    with rk.Writer(tmp_path / "a.rio") as writer:
        writer.write_batch({"x": rng.integers(0, 2**16, 200_000), "y": rng.integers(-128, 128, 200_000)})
    assert rk.open(tmp_path / "a.rio")._view.files[0].stored_bytes == {"x": 400_000, "y": 200_000}
    assert chunks_of(tmp_path / "a.rio")["data_size"].tolist() == [512 << 10] * 6 + [3_200_000 - 6 * (512 << 10)]


def test_records_with_no_fields_or_no_bytes_are_counted(tmp_path):
    assert records_in(write_records(tmp_path / "a.rio", [{}] * 600)) == [{}] * 600
    assert records_in(write_records(tmp_path / "b.rio", [{"x": []}] * 9, types={"x": "int8[0]"})) == [{"x": []}] * 9


def test_a_column_is_read_and_checked_without_the_others(tmp_path):
    numbered(tmp_path / "a.rio", 100, codec="none")
    flip(tmp_path / "a.rio", chunks_of(tmp_path / "a.rio")["offset"][1] - 1)
    assert records_in(tmp_path / "a.rio", columns=["id"]) == [{"id": number} for number in range(100)]
    with pytest.raises(rk.CorruptionError, match="checksum"):
        records_in(tmp_path / "a.rio", columns=["tokens"])


def test_a_chunk_from_another_file_is_noticed(tmp_path):
    first, other = (write_records(tmp_path / f"{n}.rio", [{"x": 1}, {"x": n}], 1).read_bytes() for n in (2, 3))
    start = int(chunks_of(tmp_path / "2.rio")["offset"][1])
    stop = start + frames.FRAME_SIZE + ENTRY.size + 1
    (tmp_path / "mixed.rio").write_bytes(first[:start] + other[start:stop] + first[stop:])
    with pytest.raises(rk.CorruptionError, match="index"):
        records_in(tmp_path / "mixed.rio")
    assert not rk.verify(tmp_path / "mixed.rio").ok


@pytest.mark.parametrize("codec", ["none", "lz4", "zstd"])
def test_a_chunk_that_the_index_understates_is_refused_and_can_be_repaired(tmp_path, codec):
    pack, records = Footer.pack, [varied(number) for number in range(40)]

    def understating(footer):
        footer.chunks["data_size"][1] -= 1
        return pack(footer)

    with mock.patch.object(Footer, "pack", understating):
        path = write_records(tmp_path / "a.rio", records, 1500, types=TYPES, codec=codec)
    with pytest.raises(rk.CorruptionError, match="more than the index says"):
        records_in(path)
    assert not rk.verify(path).ok
    rk.repair(path, tmp_path / "b.rio")
    assert records_in(tmp_path / "b.rio") == records


def test_null_codes_may_outweigh_rows_that_are_empty(tmp_path):
    records = [{"x": [[], None] * 50}] * 9
    path = write_records(tmp_path / "a.rio", records, types={"x": "int8[*,0]"})
    assert records_in(path) == records and rk.verify(path).ok


def test_a_newer_version_is_refused_by_name(tmp_path):
    with mock.patch.object(frames, "VERSION", 3):
        write_records(tmp_path / "a.rio", [{"x": 1}])
    for read in (rk.open, rk.verify):
        with pytest.raises(rk.RecordKitError, match=r"version 3.*Upgrade"):
            read(tmp_path / "a.rio")


def test_an_unknown_footer_section_is_ignored_only_if_optional(tmp_path):
    pack = Footer.pack
    for tag in (b"news", b"NEWS"):
        with mock.patch.object(Footer, "pack", lambda self, tag=tag: struct.pack("<4sI", tag, 2) + b"hi" + pack(self)):
            write_records(tmp_path / f"{tag.isupper()}.rio", [{"x": 1}])
    assert records_in(tmp_path / "False.rio") == [{"x": 1}]
    with pytest.raises(rk.RecordKitError, match=r"NEWS.*Upgrade"):
        rk.open(tmp_path / "True.rio")


@pytest.mark.parametrize("codec", ["none", "lz4", "zstd"])
def test_a_wrong_table_under_right_checksums_is_an_error(tmp_path, codec):
    encode = sink.encode_chunk
    records = [{"t": [[3] * 40, None], "s": "text"}] * 20
    for entry in range(6):
        for place, value in [(0, 1), (0, 9), (1, 1), (1, 7), (2, 5), (3, 6), (3, 9), (4, 9), (5, 0), (5, 2**32 - 1)]:

            def wrongly(*arguments, entry=entry, place=place, value=value):
                table, buffers = encode(*arguments)
                entries = [list(item) for item in ENTRY.iter_unpack(table)]
                entries[entry][place] = value
                return b"".join(ENTRY.pack(*item) for item in entries), buffers

            with mock.patch.object(sink, "encode_chunk", wrongly), mock.patch.object(sink, "ENTRY") as sizes:
                sizes.iter_unpack.return_value = []
                write_records(tmp_path / "a.rio", records, 1 << 20, codec=codec, overwrite=True)
            try:
                assert records_in(tmp_path / "a.rio") == records
            except rk.CorruptionError:
                assert not rk.verify(tmp_path / "a.rio").ok


def test_the_bytes_are_the_same_on_any_number_of_threads(tmp_path):
    for threads in (1, 3):
        with mock.patch.object(sink.NativeSink, "threads", threads), rk.Writer(tmp_path / f"{threads}.rio") as writer:
            writer.write_batch({"x": np.arange(500_000) ** 2 % 1009})
    assert (tmp_path / "1.rio").read_bytes() == (tmp_path / "3.rio").read_bytes()
