"""A reader that follows docs/format.md and uses nothing of recordkit, so that the page stays true.

It leaves out the widening of chunks that were written before the schema grew.
"""

import gzip
import json
import re
import struct

import cramjam
import numpy as np
from crc32c import crc32c

NARROW = [None, "<u1", "<i1", "<u2", "<i2", "<u4", "<i4"]
BYTEWISE = ("string", "bytes", "json", "null", "object")
DECOMPRESS = [
    lambda stored, size: stored,
    lambda stored, size: cramjam.lz4.decompress_block(stored, output_len=size),
    lambda stored, size: cramjam.zstd.decompress(stored),
    lambda stored, size: cramjam.snappy.decompress_raw(stored),
    lambda stored, size: gzip.decompress(stored),
]


def read_by_the_specification(data):
    assert sealed("<8sI", data, 0) in [(b"\x89RIO\r\n\x1a\n", version) for version in (1, 2)]
    magic, footer_size = sealed("<8sQ", data, len(data) - 20)
    assert magic == b"\x89RIOEND\n"
    _, footer, _ = frame(data, len(data) - 20 - footer_size, b"FOOT")
    sections = {}
    while footer:
        tag, size = struct.unpack_from("<4sI", footer)
        sections[tag], footer = footer[8 : 8 + size], footer[8 + size :]
    columns, records = json.loads(sections[b"CTLG"])["columns"], []
    index = list(struct.iter_unpack("<QIIIII", sections[b"INDX"]))
    value_counts = {row[0]: row[1:] for row in struct.iter_unpack(f"<{1 + len(index)}I", sections.get(b"vals", b""))}
    for chunk, (offset, *_) in enumerate(index):
        count, table, body = frame(data, offset, b"CHNK")
        buffers, rows = {}, [{} for _ in range(count)]
        for column, role, level, narrow, codec, size, stored_size, checksum in struct.iter_unpack("<IBBBBIII", table):
            stored, body = body[:stored_size], body[stored_size:]
            assert crc32c(stored) == checksum
            if codec >= 128:
                width = np.dtype(NARROW[narrow] or element_of(columns[column])[0]).itemsize
                page = lzi_page(stored, DECOMPRESS[codec - 128], width)
            else:
                page = bytes(DECOMPRESS[codec](stored, size))
            assert len(page) == size
            before, _ = buffers.setdefault(column, {}).get((role, level), (b"", None))
            buffers[column][role, level] = before + page, NARROW[narrow]
        for column, counts in value_counts.items():
            plain, narrow = buffers.get(column, {}).get((2, 0), (b"", None))
            element, _ = element_of(columns[column])
            assert len(plain) == counts[chunk] * (1 if element in BYTEWISE else np.dtype(narrow or element).itemsize)
        for column, held in sorted(buffers.items()):
            rows = list(map(merged, rows, column_values(columns[column], held)))
        records += rows
    return records


def sealed(layout, data, at):
    *fields, checksum = struct.unpack_from(layout + "I", data, at)
    assert crc32c(data[at : at + struct.calcsize(layout)]) == checksum
    return tuple(fields)


def frame(data, at, expected_kind):
    sync, kind, _, offset, _, records, head_size, head_checksum, body_size = sealed("<8s4sIQQIIII", data, at)
    head = data[at + 52 : at + 52 + head_size]
    assert (sync.hex(), kind, offset, crc32c(head)) == ("d39e52494ff107b5", expected_kind, at, head_checksum)
    return records, head, data[at + 52 + head_size :][:body_size]


def lzi_page(stored, decompress, width):
    base, sequences, count, bits = struct.unpack_from("<IHHB", stored)
    high_size = (count * bits + 7) // 8
    body = bytes(decompress(stored[9:], 3 * sequences + 2 * count + high_size))
    *numbers, highs = struct.unpack(f"<{sequences}B{sequences}H{count}H{high_size}s", body)
    runs, distances, literals = numbers[:sequences], numbers[sequences : 2 * sequences], numbers[2 * sequences :]
    for at in range(count):
        high = highs[at % high_size] >> at // high_size * bits & (1 << bits) - 1 if bits else 0
        literals[at] = (base + (high << 16) + literals[at]) % 2**32
    items = []
    for run, distance in zip(runs, distances, strict=True):
        items, literals = items + literals[: run >> 4], literals[run >> 4 :]
        items += items[len(items) - distance :][: run & 15]
    return np.array(items + literals, f"<u{width}").tobytes()


def element_of(column):
    element, dimensions = re.fullmatch(r"(\w+64\[\w*[a-zA-Z]\]|\w+)(?:\[(.*)\])?", column["type"]).groups()
    return element, dimensions.split(",") if dimensions else []


def column_values(column, buffers):
    element, dimensions = element_of(column)
    levels = dimensions.count("*")

    def grouped(items, level):
        ends = np.cumsum(np.frombuffer(*buffers[0, level]), dtype=int).tolist()
        return [items[start:stop] for start, stop in zip([0, *ends], ends, strict=False)]

    plain, narrow = buffers[2, 0]
    if element in ("string", "bytes", "json"):
        decode = {"string": bytes.decode, "bytes": bytes, "json": lambda text: json.loads(text or "null")}[element]
        values = list(map(decode, grouped(plain, levels)))
    elif element in ("null", "object"):
        values = [{} if element == "object" else None for _ in plain]
    else:
        values = np.frombuffer(plain, narrow or element).astype(element)
        values = values.reshape(-1, *map(int, dimensions[levels:])).tolist()

    # The keys on each level lead from its entries to the next list, or to the value.
    keys = [[] for _ in range(levels + 1)]
    for key, level in zip(
        column["path"], np.cumsum([0, *column.get("lists", [0] * len(column["path"]))]), strict=False
    ):
        keys[level].append(key)
    for level in reversed(range(levels + 1)):
        values = values if level == levels else grouped(values, level)
        codes = buffers.get((1, level), [bytes(len(values))])[0]
        values = [wrapped(value, keys[level], code, level) for value, code in zip(values, codes, strict=True)]
    return values


def wrapped(value, keys, code, level):
    if code:  # it counts from the list's item; on level 0 from the first key, since a record is never null
        value, keys = None, keys[: code - (level > 0)]
    for key in reversed(keys):
        value = {key: value}
    return value


def merged(first, second):
    if isinstance(first, dict):
        return first | {key: merged(first[key], value) if key in first else value for key, value in second.items()}
    return list(map(merged, first, second)) if isinstance(first, list) else first
