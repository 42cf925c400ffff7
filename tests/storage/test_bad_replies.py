"""A reply with wrong bytes is read again before it counts as damage, and no plan rests on one in silence."""

import itertools

import pytest

import recordkit as rk
from recordkit.errors import StorageError
from recordkit.stream.loops import Loops
from tests.builders import flat, numbered
from tests.formats.dialects.files import some_records, write_records


@pytest.fixture
def url(web, tmp_path):
    numbered(tmp_path / "a.rio", 6000, codec="none", chunk_bytes=1 << 15)
    web.files["/a.rio"] = (tmp_path / "a.rio").read_bytes()
    return f"{web.url}/a.rio"


def with_each_reply_spoiled(web, work):
    """Do the work once with sound replies, and then once for each of its requests, with that one's reply spoiled."""
    web.requests.clear()
    results = [work()]
    for sound in range(len(web.requests)):
        web.faults = [None] * sound + ["spoiled"]
        results.append(work())
    assert len(results) > 1
    return results


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{"batch_size": 500}, {"max_tokens": 2000, "on_damage": "skip", "world_size": 2}])
def test_one_bad_reply_changes_nothing(web, url, options):
    def stream():
        return [batch["id"].tolist() for batch in rk.open(url).stream(shuffle=True, threads=1, **options)]

    first, *others = with_each_reply_spoiled(web, stream)
    assert all(other == first for other in others)


@pytest.mark.parametrize(("format", "codec"), [("tfrecord", "none"), ("tfrecord", "gzip"), ("paddle-go", "snappy")])
def test_one_bad_reply_changes_nothing_in_other_dialects(web, tmp_path, format, codec):
    records = some_records(5000)
    web.files["/a"] = write_records(tmp_path / "a", records, format, codec).read_bytes()

    def stream():
        return flat(batch["record"].tolist() for batch in rk.open(f"{web.url}/a").stream(batch_size=999))

    assert all(found == records for found in with_each_reply_spoiled(web, stream))


def test_verify_does_not_call_a_bad_reply_damage(web, url):
    assert not any(report.damage for report in with_each_reply_spoiled(web, lambda: rk.verify(url)))


def test_the_cache_does_not_keep_a_bad_reply(web, url, tmp_path):
    caches = (tmp_path / f"cache{number}" for number in itertools.count())

    def read(dataset):
        return flat(batch["id"].tolist() for batch in dataset.stream(batch_size=3000))

    def three_jobs():
        cache = next(caches)
        found = [read(rk.open(url, cache=cache)) for _ in range(2)]
        dataset, before = rk.open(url, cache=cache), len(web.requests)
        return [*found, read(dataset)], len(web.requests) - before

    for found, requests in with_each_reply_spoiled(web, three_jobs):
        assert (found == [list(range(6000))] * 3, requests) == (True, 0)


def test_a_plan_that_rests_on_bad_replies_is_warned_of_and_then_refused(web, url):
    stream = rk.open(url).stream(max_tokens=2000, on_damage="skip", world_size=2, threads=1)
    web.faults = ["spoiled"] * 100
    with pytest.warns(rk.RecordKitWarning, match=r"a\.rio, byte \d+: .* their plans differ"):
        len(stream)
    web.faults = []
    with pytest.raises(StorageError, match="damaged when the batches were planned, and is whole now"):
        next(iter(stream))


def test_it_is_warned_of_too_where_the_ranks_start_after_the_lengths_are_read(web, url):
    stream = rk.open(url).stream(max_tokens=2000, on_damage="skip", threads=1)
    web.faults = ["spoiled"] * 100
    len(stream)
    with pytest.warns(rk.RecordKitWarning, match="their plans differ"):
        Loops(stream, None, rank=0, world_size=2)


def test_a_maintenance_page_is_never_converted_in_place_of_a_file_that_was_found(web, tmp_path):
    web.files["/a.txt"] = b"a line of text\n" * 20_000
    for sound in range(3, 8):  # The first three requests find the file.
        web.faults = [None] * sound + ["page"] * 3
        assert rk.convert(f"{web.url}/a.txt", tmp_path / f"{sound}.rio").records == 20_000
