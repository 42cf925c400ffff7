"""What the footer of a Parquet file says of each row group."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet

from recordkit.conversion.sources.base import Source
from recordkit.errors import RecordKitError
from recordkit.limits import MAX_RECORD_BYTES
from recordkit.tensor.arrow.nesting import is_encoded, types_in

Span = tuple[int, int]
"""A span is the start and the stop of some bytes in the file."""

_VALUE_BYTES = 8


class RowGroup(NamedTuple):
    """The selected part of a row group. Parquet numbers the leaves of its schema, and stores a chunk for each."""

    number: int
    rows: int
    spans: dict[int, Span]
    """The chunk of each leaf lies here."""
    ragged_bytes: int
    """The lists and texts take about this much once they are decoded, but for texts that a dictionary repeats."""
    dictionaries: dict[int, int]
    """These leaves have a dictionary of texts, and this many values each."""


def selected_leaves(source: Source, schema: pa.Schema) -> dict[int, str]:
    """Return the leaves to read, each with the name of its column. If a name is misspelt, they all are."""
    leaves = []
    for field in schema:
        inside = list(types_in(field.name, field.type))
        # Arrow can leave members out of a struct, but not out of a map or an extension type.
        is_whole = any(pa.types.is_map(type) or isinstance(type, pa.BaseExtensionType) for _, type in inside)
        leaves += [(field.name if is_whole else name, field.name) for name, type in inside if _is_leaf(type)]
    reads_all = not source.options.finds_columns([*(name for name, _ in leaves), *source.partition])
    return {leaf: column for leaf, (name, column) in enumerate(leaves) if reads_all or source.options.wants(name)}


def _is_leaf(type: Any) -> bool:
    return not (pa.types.is_nested(type) or is_encoded(type) or isinstance(type, pa.BaseExtensionType))


def row_groups(source: Source, metadata: Any, leaves: list[int], file_size: int) -> list[RowGroup]:
    """Describe the groups that have rows, and refuse any that must hold a record beyond the limit."""
    chunks_of = _chunk_finder(metadata, file_size)
    columns = {leaf: metadata.schema.column(leaf) for leaf in leaves}
    texts = {leaf for leaf, column in columns.items() if column.physical_type == "BYTE_ARRAY"}
    ragged = texts | {leaf for leaf, column in columns.items() if column.max_repetition_level}
    groups = []
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        if not group.num_rows:
            continue
        chunks = chunks_of(number, leaves)
        if sum(chunk.total_uncompressed_size for chunk in chunks.values()) > max(group.num_rows, 1) * MAX_RECORD_BYTES:
            raise RecordKitError(
                f"{source.name}, row group {number}: a record is beyond the limit of {MAX_RECORD_BYTES >> 20} MiB. "
                "Split it up, or leave its column out with --columns."
            )
        spans = {leaf: _span(chunk) for leaf, chunk in chunks.items()}
        size = sum(max(chunks[leaf].total_uncompressed_size, _VALUE_BYTES * chunks[leaf].num_values) for leaf in ragged)
        dictionaries = {leaf: chunks[leaf].num_values for leaf in texts if "DICTIONARY" in str(chunks[leaf].encodings)}
        groups.append(RowGroup(number, group.num_rows, spans, size, dictionaries))
    return groups


def data_end(metadata: Any, groups: list[RowGroup], file_size: int) -> int | None:
    """Return where the last of the groups ends, or None if a column that was not selected cannot be looked at."""
    if not groups:
        return 0
    try:
        chunks = _chunk_finder(metadata, file_size)(groups[-1].number, list(range(metadata.num_columns)))
    except (pa.ArrowException, OSError):
        return None
    return max((_span(chunk)[1] for chunk in chunks.values()), default=0)


def _chunk_finder(metadata: Any, file_size: int) -> Callable[[int, list[int]], dict[int, Any]]:
    """Return a function that gives the metadata of some leaves' chunks in a group."""
    checker = pa.parquet.ParquetFile(_Unreadable(file_size), metadata=metadata, buffer_size=1, pre_buffer=False).reader

    def chunks_of(number: int, leaves: list[int]) -> dict[int, Any]:
        # `group.column` aborts the process if the chunk's metadata is damaged or encrypted. A reader raises an error
        # instead, and looks at all the metadata before it asks for its first byte.
        with contextlib.suppress(_FirstRead):
            next(checker.iter_batches(1, [number], leaves, False), None)
        group = metadata.row_group(number)
        return {leaf: group.column(leaf) for leaf in leaves}

    return chunks_of


def _span(chunk: Any) -> Span:
    start = chunk.data_page_offset
    if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < start:
        start = chunk.dictionary_page_offset
    return start, start + chunk.total_compressed_size


class _FirstRead(Exception):
    """A reader has got as far as the data."""


class _Unreadable(io.RawIOBase):
    """A file that has a size, and stops whoever reads from it."""

    def __init__(self, size: int) -> None:
        self._size = size

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._size

    def read(self, size: int = -1) -> bytes:
        raise _FirstRead
