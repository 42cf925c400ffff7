"""Parquet files as Arrow tables of a bounded size."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from recordkit.conversion.compression import MAGIC_BYTES, compression_of
from recordkit.conversion.sources.base import BATCH_BYTES, Reading, Source
from recordkit.conversion.sources.concatenation import SEARCH_BYTES, check_one_file
from recordkit.conversion.sources.parquet.groups import RowGroup, data_end, row_groups, selected_leaves
from recordkit.conversion.sources.parquet.int96 import Int96Times
from recordkit.conversion.sources.parquet.remote import RemoteChunks
from recordkit.conversion.sources.table_quirks import with_range_index
from recordkit.tensor.arrow.nesting import leaves_of
from recordkit.tensor.arrow.sizes import entry_bytes
from recordkit.tensor.schema import width_factor

_READ_BYTES = 8 * BATCH_BYTES
"""One read aims to stay below this much even where the rows suddenly grow longer."""
_FIRST_ROWS, _FEW_ROWS, _CAUTIOUS_ROWS, _MOST_ROWS = 8, 128, 1024, 1 << 16
_LONG_CELL_BYTES = 128
_THREADED_BYTES = 1 << 20  # Handing a smaller read to Arrow's threads costs more than it saves.

Open = Callable[..., Any]
"""This makes another `ParquetFile` of the input, with these keywords."""


@contextlib.contextmanager
def opened(source: Source, reading: Reading) -> Iterator[tuple[pa.Schema, Iterable[pa.Table]]]:
    """Give the schema of the selected columns, and their rows."""
    with contextlib.ExitStack() as stack:
        stream = stack.enter_context(_seekable(source, reading))
        whole = pa.parquet.ParquetFile(stream)
        keywords = {"buffer_size": 1 << 16, "pre_buffer": False, "page_checksum_verification": True}
        open_file = functools.partial(pa.parquet.ParquetFile, stream, metadata=whole.metadata, **keywords)
        leaves = selected_leaves(source, whole.schema_arrow)
        groups = row_groups(source, whole.metadata, list(leaves), stream.seek(0, 2))
        _check_one_file(source, stream, whole.metadata, groups)

        times = Int96Times(source, open_file, leaves)
        if isinstance(stream, RemoteChunks):
            stream.keep([group.spans[leaf] for group in groups for leaf in times.leaves])
        times.survey(groups)
        in_turn: Iterable[RowGroup] = groups
        if isinstance(stream, RemoteChunks):
            in_turn = stack.enter_context(contextlib.closing(stream.fetching(groups)))

        file = open_file(coerce_int96_timestamp_unit=times.unit)
        fields = times.fields(file.reader.read_row_groups([], list(leaves), False).schema)

        def batches() -> Iterator[pa.RecordBatch]:
            # Each group gets a reader of its own, as one for all of them would keep each that it has read.
            for group in in_turn:
                most_rows = _most_rows(open_file, group, leaves)
                for batch in times.corrected(group, _batches(file, group, most_rows, source.options.jobs)):
                    reading.advance((source.size or 0) * len(batch) // max(whole.metadata.num_rows, 1))
                    yield batch

        schema = pa.schema(fields, file.schema_arrow.metadata)
        yield with_range_index(schema, _joined(batches()), lambda: whole.metadata.num_rows)


def _seekable(source: Source, reading: Reading) -> Any:
    file = source.file()
    if file.is_remote and compression_of(file.read(0, min(file.size, MAGIC_BYTES))) is None:
        return RemoteChunks(file)
    return source.open_seekable(reading.advance)


def _check_one_file(source: Source, stream: Any, metadata: Any, groups: list[RowGroup]) -> None:
    if (end := data_end(metadata, groups, stream.seek(0, 2))) is None:
        return
    # From a URL, the search may fetch only a small share of what the conversion does.
    share = sum(stop - start for group in groups for start, stop in group.spans.values()) // 16
    search_bytes = min(share + 4096, SEARCH_BYTES) if isinstance(stream, RemoteChunks) else SEARCH_BYTES
    check_one_file(source.name, stream, b"PAR1", end, search_bytes)


def _batches(file: Any, group: RowGroup, most_rows: int, jobs: int) -> Iterator[pa.RecordBatch]:
    """Read a row group. Arrow takes a number of rows and not of bytes, so the reads start small and adapt."""
    left = group.rows
    file.reader.set_use_threads(False)
    for batch in file.reader.iter_batches(min(_FIRST_ROWS, most_rows), [group.number], list(group.spans), False):
        batch.validate(full=True)
        size, left = max(batch.get_total_buffer_size(), 1), left - len(batch)
        # However the rows grow from here on, the next tenth of those left holds at most a tenth of the group.
        share = left * _READ_BYTES // max(group.ragged_bytes, 1)
        rows = max(1, min(len(batch) * BATCH_BYTES // size, 32 * len(batch), share, most_rows))
        file.reader.set_batch_size(rows)
        file.reader.set_use_threads(jobs > 1 and rows * size >= _THREADED_BYTES * len(batch))
        yield batch
    if left > 0:
        raise pa.ArrowInvalid(f"row group {group.number} lacks {left:,} of the {group.rows:,} rows that it states")


def _most_rows(open_file: Open, group: RowGroup, leaves: dict[int, str]) -> int:
    """Return how many rows to read at once, given that a run of long ones may start anywhere."""
    most = _CAUTIOUS_ROWS if group.ragged_bytes > _READ_BYTES else _MOST_ROWS
    if not group.dictionaries:
        return most
    # No stored size tells what a dictionary of texts expands to, but the first row brings all of it along.
    if _LONG_CELL_BYTES * group.rows * len(leaves) <= group.ragged_bytes <= _READ_BYTES:
        return _FEW_ROWS  # That would decode much of this group twice, and small reads cost little where rows are long.
    names = {leaves[leaf] for leaf in group.dictionaries}
    reader = open_file(read_dictionary=list(group.dictionaries)).reader
    rows = reader.iter_batches(1, [group.number], [leaf for leaf in leaves if leaves[leaf] in names], False)
    longest = 0
    for first in itertools.islice(rows, 1):
        first.validate(full=True)
        found = [leaf for column in first.columns for leaf in leaves_of(column) if pa.types.is_dictionary(leaf.type)]
        longest = sum(int(entry_bytes(leaf.dictionary).max(initial=0)) for leaf in found)
    return max(1, min(most, group.rows * _READ_BYTES // max(longest * max(group.dictionaries.values()), 1)))


def _joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Join small reads, since all later steps have a cost for each batch."""
    held, size, rows = [], 0, 0
    for batch in batches:
        held.append(batch)
        size, rows = size + batch.get_total_buffer_size(), rows + len(batch)
        if size >= BATCH_BYTES // 2 * width_factor(batch.num_columns) or rows >= _MOST_ROWS:
            yield pa.Table.from_batches(held)
            held, size, rows = [], 0, 0
    if held:
        yield pa.Table.from_batches(held)
