import itertools
import os
import warnings

import pytest

import recordkit as rk
from recordkit.formats.native.frames import FRAME_SIZE
from tests.builders import chunks_of, flat, flip, ids, numbered


def damaged(path, part):
    """400 records, of which one chunk's are lost."""
    numbered(path, 400, codec="none")
    chunks = chunks_of(path)
    chunk, first = chunks[20], int(chunks["records"][:20].sum())
    flip(
        path, chunk["offset"] + {"header": 9, "values": FRAME_SIZE + chunk["head_size"] + chunk["body_size"] - 1}[part]
    )
    return rk.open(path), set(range(first, first + chunk["records"])), chunk["offset"]


def test_damage_is_raised_after_the_batches_before_it(tmp_path):
    dataset, lost, offset = damaged(tmp_path / "a.rio", "values")
    stream, seen = dataset.stream(batch_size=1).map(lambda batch: batch), []
    with pytest.raises(rk.CorruptionError, match=f"records {min(lost)}-{max(lost)}") as caught:
        seen.extend(stream)
    assert (caught.value.path, caught.value.offset) == (str(tmp_path / "a.rio"), offset)
    assert flat(ids(seen)) == list(range(min(lost)))
    assert stream.state_dict()["step"] == len(seen)


@pytest.mark.parametrize("part", ["header", "values"])
@pytest.mark.parametrize("batching", [{"batch_size": 3}, {"max_tokens": 25}])
@pytest.mark.parametrize("shuffle", [False, True])
def test_skipping_keeps_the_ranks_in_step_and_counts_the_loss(tmp_path, part, batching, shuffle):
    dataset, lost, _ = damaged(tmp_path / "a.rio", part)
    options = {"shuffle": shuffle, "window": 2000, "world_size": 3, "on_damage": "skip", **batching}
    streams = [dataset.stream(rank=rank, **options) for rank in range(3)]
    with pytest.warns(rk.RecordKitWarning, match="a.rio, byte"):
        batches = [ids(stream) for stream in streams]
    assert len({len(mine) for mine in batches}) == 1
    assert sorted(flat(flat(batches))) == sorted(set(range(400)) - lost)
    assert sum(stream.skipped_records for stream in streams) == len(lost)


def test_a_chunk_is_warned_of_once_and_a_peek_is_not_counted(tmp_path):
    dataset, lost, _ = damaged(tmp_path / "a.rio", "values")
    stream = dataset.stream(batch_size=150, epochs=2, on_damage="skip")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        list(itertools.islice(stream, 2))
        list(stream)
    assert (len(caught), stream.skipped_records) == (1, 2 * len(lost))


def test_a_state_is_refused_if_damage_has_changed_its_batches(tmp_path):
    options = {"max_tokens": 25, "on_damage": "skip"}
    stream = numbered(tmp_path / "good.rio", 400, codec="none").stream(**options)
    list(itertools.islice(stream, 50))
    with pytest.raises(rk.RecordKitError, match="damage"):
        damaged(tmp_path / "a.rio", "header")[0].stream(**options).load_state_dict(stream.state_dict())


def test_a_file_that_shrinks_raises_even_when_skipping(tmp_path):
    dataset = numbered(tmp_path / "a.rio", 400)
    os.truncate(tmp_path / "a.rio", 3000)
    with pytest.raises(rk.RecordKitError, match=r"a\.rio"):
        list(dataset.stream(batch_size=3, on_damage="skip"))
