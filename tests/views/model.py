"""What each view should hold, worked out on plain lists of records."""

import collections
from unittest import mock

import recordkit as rk
from tests.builders import flat, write_records

CUT = ["tokens", "mask"]
TYPES = {"id": "int64", "tokens": "int32[*]", "mask": "uint8[*]", "label": "int64", "title": "string"}


def document(number):
    length = [0, 1, 3, 4, 7, 2, 12, 5, 0, 9, 30, 6, 2][number * 5 % 13]
    tokens = [number * 100 + at for at in range(length)]
    return {
        "id": number,
        "tokens": tokens,
        "mask": [token % 2 for token in tokens],
        "label": number % 3,
        "title": f"é{number}",
    }


def corpus(path, count, **options):
    options = {"chunk_bytes": 700, "page_bytes": 48, "types": TYPES, "metadata": {"source": "test"}, **options}
    return rk.open(write_records(path, map(document, range(count)), **options))


def tiny_view_chunks():
    """Make joins and packings of a few records have many chunks and groups."""
    return (
        mock.patch("recordkit.views.joining.CHUNK_BYTES", 500),
        mock.patch("recordkit.views.packing.concat.CHUNK_BYTES", 500),
        mock.patch.multiple(
            "recordkit.views.packing.best_fit", _BLOCK_TOKENS=32, _LEAST_GROUP_BLOCKS=2, _LEAST_GROUP_ROWS=1
        ),
    )


def listed(dataset):
    return dataset.take(range(len(dataset))).tolist()


def token_count(value):
    return sum(map(token_count, value)) if isinstance(value, list) else 1


def _part(lists, start, stop, total):
    """Return the tokens from `start` up to `stop`. An empty list goes with the token after it, or with the last."""
    if start <= 0 and stop >= total:
        return lists
    kept, at = [], 0
    for item in lists:
        size = token_count(item)
        if start < at + max(size, 1) and (at < stop or stop >= total):
            kept.append(_part(item, start - at, stop - at, size) if isinstance(item, list) and size else item)
        at += size
    return kept


def piece(record, start, stop):
    return record | {name: _part(record[name], start, stop, token_count(record[name])) for name in CUT}


def row_of(pieces):
    return {name: [each[name] for each in pieces] for name in pieces[0]}


def pieces_in(row):
    return [dict(zip(row, values, strict=True)) for values in zip(*row.values(), strict=True)]


def concatenated(records, length):
    total = sum(token_count(record["tokens"]) for record in records)
    rows, at = [[] for _ in range(max(-(-total // length), bool(records)))], 0
    for record in records:
        size = token_count(record["tokens"])
        for row in range(at // length, (at + max(size, 1) - 1) // length + 1):
            rows[min(row, len(rows) - 1)].append(piece(record, row * length - at, (row + 1) * length - at))
        at += size
    return list(map(row_of, rows))


def assert_fitted(rows, records, length, too_long):
    """Best fit may arrange the pieces as it likes, but has just these."""
    expected = []
    for record in records:
        size = token_count(record["tokens"])
        starts = {"split": range(0, max(size, 1), length), "skip": [0] * (size <= length)}.get(too_long, [0])
        expected += [piece(record, start, start + length) for start in starts]
    found = flat(map(pieces_in, rows))
    assert collections.Counter(map(repr, found)) == collections.Counter(map(repr, expected))
    assert all(row["id"] and token_count(row["tokens"]) <= length for row in rows)
