"""Format 2: records are read from their own pages, and damage costs the pages that it touches."""

import itertools
import os
import warnings
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordkit as rk
from recordkit.formats.codecs import CODECS
from recordkit.formats.native import picking
from recordkit.formats.picking import Trim
from recordkit.kernels import twin_of
from recordkit.kernels.pick import Picker
from recordkit.kernels.unpack import ENTRY, LZI, VALUES, Unpacker
from recordkit.views.reading import tasks_of
from tests.builders import chunks_of, flat, flip, ids, numbered, pages_of, record, write_records
from tests.formats.spec_reader import read_by_the_specification
from tests.formats.test_native import GOLDEN, TYPES, records_in, varied


def document(number):
    """Ids of 17 bits or more, with the repeats that text has."""
    words = [(word * word * 7919) % 150_001 for word in range(number, number + 37)]
    return {"id": number, "words": (words * 9)[: number * 53 % 330], "wide": [-(number**4), number] * 20}


def taken(dataset, numbers):
    return dataset.take(numbers).tolist()


def lost_by_take(dataset):
    lost = []
    for number in range(len(dataset)):
        try:
            assert taken(dataset, [number]) == [record(number)]
        except rk.CorruptionError:
            lost.append(number)
    return lost


@pytest.fixture(params=["kernel", "twin"])
def either_picker(request):
    if request.param == "twin":
        with (
            mock.patch.object(picking, "Picker", twin_of(Picker)),
            mock.patch("recordkit.formats.native.decoding.Unpacker", twin_of(Unpacker)),
            mock.patch("recordkit.formats.native.file._decoder", picking.ChunkDecoder),
        ):
            yield
    else:
        yield


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("page_bytes", [1, 40, 2000])
def test_any_records_come_from_their_pages(tmp_path, either_picker, codec, page_bytes):
    records = [varied(number) | document(number) for number in range(60)]
    path = write_records(tmp_path / "a.rio", records, 20_000, page_bytes, types=TYPES, codec=codec)
    assert read_by_the_specification(path.read_bytes()) == records_in(path) == records
    dataset, rng = rk.open(path), np.random.default_rng(0)
    for numbers in ([], [59], range(60), rng.integers(0, 60, 9), rng.integers(0, 60, 200)):
        assert taken(dataset, list(numbers)) == [records[number] for number in numbers]
    assert taken(rk.open(path, columns=["text", "words"]), [5, 2]) == [
        {name: records[number][name] for name in ("text", "words")} for number in (5, 2)
    ]


@pytest.mark.parametrize("page_bytes", [8, 300])
def test_pieces_and_lengths_come_from_their_pages(tmp_path, either_picker, page_bytes):
    records = [document(number) | {"gaps": [number, None] * (number % 9) or None} for number in range(1, 41)]
    view = rk.open(write_records(tmp_path / "a.rio", records, 5000, page_bytes))._view
    rng = np.random.default_rng(0)
    numbers, starts = rng.integers(0, 40, 90), rng.integers(0, 5, 90) ** 3
    with mock.patch("recordkit.views.stored.pick_whole_and_trim", side_effect=AssertionError):
        batches, _ = view.pick(numbers, np.array([0, 0, 30, 90]), Trim(["words", "gaps"], starts, starts + 11))
    assert flat(batch.tolist() for batch in batches) == [
        records[n] | {name: records[n][name] and records[n][name][at : at + 11] for name in ("words", "gaps")}
        for n, at in zip(numbers, starts, strict=True)
    ]
    assert view.lengths(np.arange(3, 40, 2), "words").lengths.tolist() == [len(each["words"]) for each in records[3::2]]


@settings(max_examples=40)
@given(
    st.lists(st.integers(0, 900), min_size=1, max_size=12),
    st.sampled_from(["uint16", "int16", "int32", "uint32", "int64"]),
    st.sampled_from([9, 16, 17, 18, 20, 24, 25]),
    st.sampled_from(CODECS),
    st.data(),
)
def test_integers_of_every_range_come_back(tmp_path_factory, lengths, dtype, bits, codec, draw):
    rng, limits = np.random.default_rng(bits), np.iinfo(dtype)
    lowest = draw.draw(st.sampled_from([0, limits.min, max(limits.max + 1 - (1 << bits), 0)]))
    words = np.array([min(lowest + word, limits.max) for word in rng.integers(0, 1 << bits, 50).tolist()], dtype)
    records = [{"x": words[np.minimum(rng.zipf(1.3, length), 49)].tolist()} for length in lengths]
    path = tmp_path_factory.mktemp("ints") / "a.rio"
    write_records(path, records, 1 << 20, 1500, types={"x": f"{dtype}[*]"}, codec=codec)
    assert taken(rk.open(path), range(len(records))[::-1]) == records[::-1]
    assert records_in(path) == read_by_the_specification(path.read_bytes()) == records


@pytest.mark.parametrize("codec", CODECS)
def test_ids_of_up_to_24_bits_take_at_most_three_bytes(tmp_path, codec):
    with rk.Writer(tmp_path / "a.rio", codec=codec) as writer:
        writer.write_batch({"x": np.random.default_rng(0).integers(0, 1 << 24, 200_000)})
    assert (tmp_path / "a.rio").stat().st_size < 3.02 * 200_000


@pytest.mark.parametrize("codec", CODECS)
def test_golden_files_of_version_2_open(codec):
    path, records = GOLDEN / f"paged-{codec}-v2.rio", [varied(number) | document(number) for number in range(30)]
    assert records_in(path) == read_by_the_specification(path.read_bytes()) == records
    assert taken(rk.open(path), range(29, -1, -1)) == records[::-1]
    assert rk.verify(path).ok
    offset, head_size, *_ = chunks_of(path).item(0)
    assert any(entry[4] & LZI for entry in ENTRY.iter_unpack(path.read_bytes()[offset + 52 :][:head_size]))


@pytest.mark.parametrize("codec", CODECS)
def test_a_buffer_of_version_1_is_picked_from_as_one_page(codec, either_picker):
    path = GOLDEN / f"varied-{codec}-v1.rio"
    assert taken(rk.open(path), [19, 0, 7, 7]) == [varied(number) for number in (19, 0, 7, 7)]
    assert read_by_the_specification(path.read_bytes()) == [varied(number) for number in range(20)]


def test_records_from_before_the_schema_grew_are_picked_in_the_final_one(tmp_path, either_picker):
    records = [{"x": n} for n in range(50)] + [{"x": n + 0.5, "tags": [{"k": "v"}] * (n % 3)} for n in range(50)]
    dataset = rk.open(write_records(tmp_path / "a.rio", records, 200, 32))
    expected, numbers = records_in(tmp_path / "a.rio"), np.random.default_rng(0).permutation(100)
    assert expected[0] == {"x": 0.0, "tags": None}
    assert taken(dataset, numbers) == [expected[number] for number in numbers]
    assert taken(rk.open(tmp_path / "a.rio", columns=["tags"]), [99, 0]) == [{"tags": [{"k": "v"}]}, {"tags": None}]


def test_the_footer_counts_each_chunks_values(tmp_path):
    records = [{"id": n} for n in range(40)] + [record(n) | {"text": "é" * (n % 4)} for n in range(100)]
    (file,) = rk.open(write_records(tmp_path / "a.rio", records))._view.files
    ends = np.cumsum(file.records).tolist()
    chunks = [records[start:stop] for start, stop in itertools.pairwise([0, *ends])]
    assert file.value_counts("tokens").tolist() == [sum(len(r.get("tokens", ())) for r in rs) for rs in chunks]
    assert file.value_counts("text").tolist() == [sum(2 * len(r.get("text", ())) for r in rs) for rs in chunks]
    assert file.value_counts("id") is None
    assert rk.open(GOLDEN / "numbered-v1.rio")._view.files[0].value_counts("tokens") is None


def test_long_records_make_many_tasks(tmp_path):
    view = rk.open(write_records(tmp_path / "a.rio", [{"x": bytes(4 << 20)}] * 6, 512 << 10))._view
    assert [len(task) for task in tasks_of(view, np.arange(6))] == [1] * 6


@pytest.mark.parametrize("count", [40, 4000])
def test_the_kernel_is_given_only_so_many_fields_of_records_at_a_time(tmp_path, count):
    rows = np.random.default_rng(0).integers(0, 256, (300, 200), np.uint8)
    with rk.Writer(tmp_path / "a.rio") as writer:
        writer.write_batch({f"c{column}": rows[:, column] for column in range(200)})
    numbers, pick = np.random.default_rng(1).integers(0, 300, count), picking.PagePicker._pick
    with (
        mock.patch.object(picking, "_MOST_NOTES_BYTES", 7 * 64 * 200),
        mock.patch.object(picking.PagePicker, "_pick", autospec=True, side_effect=pick) as picked,
    ):
        batch = rk.open(tmp_path / "a.rio").take(numbers)
    assert np.array_equal(np.stack([field.data for field in batch.values()], axis=1), rows[numbers])
    assert [len(call.args[2]) for call in picked.call_args_list] == ([7] * 5 + [5] if count == 40 else [])


def test_a_sparse_take_is_shared_between_threads_in_order(tmp_path):
    dataset, numbers = numbered(tmp_path / "a.rio", 400), [399, 3, 200, 3, 77]
    with mock.patch("recordkit.views.reading._PICK_TASK_BYTES", 1):
        assert ids([dataset.take(numbers)]) == [numbers]


def test_a_file_that_shrinks_is_an_error_for_take(tmp_path):
    dataset = numbered(tmp_path / "a.rio", 400)
    assert ids([dataset.take([399])]) == [[399]]
    os.truncate(tmp_path / "a.rio", 3000)
    with pytest.raises(rk.RecordKitError, match=r"a\.rio"):
        dataset.take([399])


def test_any_flipped_bit_and_any_cut_gives_an_error_or_the_right_data(tmp_path):
    records = [
        {"t": [70_000, 3, 9] * 90, "b": bytes(range(40))},
        {"t": None, "b": b"x"},
        {"t": [5] * 9, "b": b"y" * 50},
    ]
    data, path = write_records(tmp_path / "a.rio", records, 1 << 20, 500).read_bytes(), tmp_path / "bad.rio"
    flipped = (data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :] for at in range(len(data)) for bit in range(8))
    ways = [
        lambda dataset: [taken(dataset, [number])[0] for number in range(3)],
        lambda dataset: flat(batch.tolist() for batch in dataset.stream(batch_size=3, threads=1)),
    ]
    for number, bad in enumerate([*flipped, *(data[:size] for size in range(len(data)))]):
        path.write_bytes(bad)
        for read in ways:
            try:
                assert read(rk.open(path)) == records
            except rk.CorruptionError as error:
                assert error.path == str(path) and 0 <= error.offset <= len(bad)
        assert number % 7 or not rk.verify(path).ok


class TestADamagedPage:
    @pytest.fixture
    def damage(self, tmp_path):
        """A file of 400 records in chunks of about 100, the place of its damaged page, and the records in that."""
        path = tmp_path / "a.rio"
        dataset = numbered(path, 400, chunk_bytes=3600, page_bytes=100)
        _, _, offset, size = [page for page in pages_of(path, 1) if page[:2] == (1, VALUES)][3]
        flip(path, offset + size - 1)
        lost = lost_by_take(dataset)
        assert 5 < len(lost) < 15 and lost == list(range(lost[0], lost[-1] + 1))
        return path, offset, lost

    def test_is_named_with_its_records(self, damage, either_picker):
        path, offset, lost = damage
        for read in (lambda dataset: dataset.take([0, lost[2]]), lambda dataset: dataset[lost[2]]):
            with pytest.raises(rk.CorruptionError, match=f"a page fails.*records {lost[0]}-{lost[-1]}") as caught:
                read(rk.open(path))
            assert caught.value.offset == offset
        assert rk.open(path)[lost[0] - 1]["id"] == lost[0] - 1
        assert rk.open(path, columns=["id"]).take(lost)["id"].tolist() == lost

    def test_stops_a_stream_at_its_first_record(self, damage):
        path, _, lost = damage
        seen = []
        with pytest.raises(rk.CorruptionError, match="a page"):
            seen.extend(rk.open(path).stream(batch_size=1))
        assert flat(ids(seen)) == list(range(lost[0]))

    @pytest.mark.parametrize("batching", [{"batch_size": 7}, {"max_tokens": 40}])
    @pytest.mark.parametrize("order", [{}, {"shuffle": True, "window": 5000}, {"shuffle": True, "window": None}])
    @pytest.mark.parametrize("world_size", [1, 40])
    def test_is_all_that_skipping_loses(self, damage, order, batching, world_size):
        path, _, lost = damage
        options = {"world_size": world_size, "on_damage": "skip", "threads": 1, **order, **batching}
        streams = [rk.open(path).stream(rank=rank, **options) for rank in range(world_size)]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            batches = [ids(stream) for stream in streams]
        assert len({len(mine) for mine in batches}) == len({str(warning.message) for warning in caught}) == 1
        assert sorted(flat(flat(batches)) + lost) == list(range(400))
        assert sum(stream.skipped_records for stream in streams) == len(lost)

    def test_stops_iteration_at_its_first_record(self, damage):
        path, _, lost = damage
        seen = []
        with pytest.raises(rk.CorruptionError, match=f"a page .* records {lost[0]}-"):
            seen.extend(item["id"] for item in rk.open(path))
        assert seen == list(range(lost[0]))

    def test_is_read_again_only_once_for_a_window(self, damage):
        watched = mock.patch.object(picking, "rescued", side_effect=picking.rescued)
        with watched as rescued, mock.patch("recordkit.stream.gathering._BYTES_PER_GATHER", 1), pytest.warns():
            list(rk.open(damage[0]).stream(batch_size=3, shuffle=True, on_damage="skip"))
        assert rescued.call_count == 1

    def test_costs_a_split_only_its_own_records(self, damage):
        path, _, lost = damage
        with pytest.warns(rk.RecordKitWarning):
            parts = [ids(part.stream(batch_size=9, on_damage="skip")) for part in rk.open(path).split([0.9, 0.1])]
        assert sorted(flat(flat(parts)) + lost) == list(range(400))

    def test_is_all_that_repair_loses(self, damage, tmp_path):
        path, offset, lost = damage
        (found,) = rk.verify(path).damage
        assert (found.offset, found.first_record, found.records) == (offset, lost[0], len(lost))
        assert rk.repair(path, tmp_path / "b.rio").lost_records == len(lost)
        assert records_in(tmp_path / "b.rio") == [record(number) for number in range(400) if number not in lost]
