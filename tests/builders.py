"""Small datasets of many chunks, whose records can be told apart and checked."""

import multiprocessing
from unittest import mock

import recordkit as rk
from recordkit.formats.native.encoding import PAGE_BYTES
from recordkit.formats.native.frames import FRAME_SIZE
from recordkit.kernels.unpack import ENTRY


def small_chunks(size=256):
    return mock.patch("recordkit.formats.native.sink.CHUNK_BYTES", size)


def small_pages(size=64):
    return mock.patch("recordkit.formats.native.encoding.PAGE_BYTES", size)


def too_large_to_hold():
    """Make a global shuffle read even a small dataset from its pages."""
    return mock.patch("recordkit.stream.sizing.DEFAULT_WINDOW", 0)


def record(number):
    return {"id": number, "tokens": [(number * 31 + k) % 50_000 for k in range(number * 7 % 11)]}


def write_records(path, records, chunk_bytes=256, page_bytes=PAGE_BYTES, **options):
    with small_chunks(chunk_bytes), small_pages(page_bytes), rk.Writer(path, **options) as writer:
        for item in records:
            writer.write(item)
    return path


def numbered(path, count, first=0, **options):
    """A dataset of `record(first)` and those after it."""
    types = {"id": "int64", "tokens": "int32[*]"}
    return rk.open(write_records(path, map(record, range(first, first + count)), types=types, **options))


def ids(batches):
    """Each batch's record numbers, once its records are found to be unaltered."""
    found = []
    for batch in batches:
        found.append(batch["id"].tolist())
        assert batch.tolist() == [record(number) for number in found[-1]]
    return found


def flat(lists):
    return [item for inner in lists for item in inner]


def chunks_of(path):
    """The index of a native file."""
    return rk.open(path)._view.files[0].chunks


def pages_of(path, chunk):
    """The (column, role, offset in the file, stored size) of each page of a native chunk."""
    offset, head_size, *_ = chunks_of(path).item(chunk)
    pages, start = [], offset + FRAME_SIZE + head_size
    for column, role, *_, size, _ in ENTRY.iter_unpack(path.read_bytes()[offset + FRAME_SIZE : start]):
        pages.append((column, role, start, size))
        start += size
    return pages


def flip(path, offset, bit=0):
    with open(path, "r+b") as file:
        file.seek(int(offset))
        byte = file.read(1)[0]
        file.seek(int(offset))
        file.write(bytes([byte ^ 1 << bit]))


def in_fork(function):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(function()), daemon=True)
    child.start()
    assert receiver.poll(60)
    result = receiver.recv()
    child.join(60)
    assert child.exitcode == 0
    return result
