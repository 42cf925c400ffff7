"""Making a field of bytes file by file, as loading and resizing do."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from recordkit.conversion.bad_rows import reject_row
from recordkit.conversion.sources.base import BATCH_BYTES, Reject, Rows, batch_from_columns
from recordkit.limits import MAX_RECORD_BYTES
from recordkit.tensor.batch import columns_of
from recordkit.tensor.lod import assemble, nulls_of
from recordkit.tensor.offsets import offsets_from_lengths, row_offsets
from recordkit.tensor.schema import Field
from recordkit.threads import ordered_map

TOO_LARGE = f"beyond the limit of {MAX_RECORD_BYTES >> 20} MiB for a record. Split it up."


class BadFileError(Exception):
    """A file makes its row a bad one. The message has the cause and the remedy."""


def with_blobs(
    rows: Rows, name: str, made: Field, make: Callable[[bytes], bytes], threads: int, reject: Reject
) -> Iterator[Rows]:
    """Yield the rows with the field `made`, which has `make(value)` for each value of `name` that is not null.

    A row of a few bytes may name megabytes, so the rows come in as many parts as keep each one small.
    """
    tensor = rows.batch[name]
    offsets, codes = tensor.lod[-1], nulls_of(tensor)[-1]

    def blobs_of(span: tuple[int, int]) -> list[bytes] | BadFileError:
        blobs, size = [], 0
        try:
            for at in range(*span):
                is_null = codes is not None and codes[at]
                blobs.append(b"" if is_null else make(tensor.data[offsets[at] : offsets[at + 1]].tobytes()))
                if (size := size + len(blobs[-1])) > MAX_RECORD_BYTES:
                    raise BadFileError(f"its files are {TOO_LARGE}")
        except BadFileError as error:
            return error
        return blobs

    def part(kept: list[int], blobs: list[bytes]) -> Rows:
        some = rows.only(kept)
        given, data = some.batch[name], np.frombuffer(bytearray().join(blobs), np.uint8)
        lod = [*given.lod[:-1], offsets_from_lengths(list(map(len, blobs)))]
        columns = dict(columns_of(some.batch)) | {made: assemble(data, lod, made.type, nulls_of(given))}
        return some._replace(batch=batch_from_columns(list(columns.items()), len(kept)))

    spans = pairwise(row_offsets(tensor.lod[:-1]).tolist() if made.type.levels else range(len(tensor) + 1))
    results = ordered_map(blobs_of, spans, threads) if threads > 1 else (blobs_of(span) for span in spans)
    kept, blobs, size = list[int](), list[bytes](), 0
    with contextlib.closing(results):
        for row, result in enumerate(results):
            if isinstance(result, BadFileError):
                reject_row(rows, row, name, str(result), reject)
                continue
            if size >= BATCH_BYTES:
                yield part(kept, blobs)
                kept, blobs, size = [], [], 0
            kept.append(row)
            blobs += result
            size += sum(map(len, result))
    yield part(kept, blobs)
