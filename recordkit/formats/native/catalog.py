"""What schema frames and the footer say: the columns, the schema, the metadata and the index of chunks."""

from __future__ import annotations

import functools
import json
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from recordkit.errors import RecordKitError
from recordkit.formats.codecs import CODECS
from recordkit.tensor.schema import Field, Schema, field_from_json, field_to_json

INDEX_ENTRY = np.dtype(
    [
        ("offset", "<u8"),
        ("head_size", "<u4"),
        ("body_size", "<u4"),
        ("records", "<u4"),
        ("data_size", "<u4"),
        ("checksum", "<u4"),  # that of the chunk's header, which ties the chunk to this file
    ]
)
_SECTION = struct.Struct("<4sI")
_CATALOG, _INDEX, _SIZES, _VALUES = b"CTLG", b"INDX", b"size", b"vals"


class Catalog(NamedTuple):
    columns: tuple[Field, ...]
    """Every form that any field has had. Chunks refer to them by position, so they are only ever appended."""
    schema: Schema
    metadata: dict[str, Any]
    codec: str

    def pack(self) -> bytes:
        numbers = {field: number for number, field in enumerate(self.columns)}
        described = {
            "columns": [field_to_json(field) for field in self.columns],
            "schema": [numbers[field] for field in self.schema.fields],
            "metadata": self.metadata,
            "codec": self.codec,
        }
        return json.dumps(described, separators=(",", ":")).encode()


class Footer(NamedTuple):
    catalog: Catalog
    chunks: np.ndarray
    """An `INDEX_ENTRY` for each."""
    column_bytes: list[int]
    """What each column takes on disk."""
    value_counts: dict[int, np.ndarray]
    """By ragged column, how many values each chunk has in it. A file of version 1, or a very wide one, has none."""

    def pack(self) -> bytes:
        sizes = np.array(self.column_bytes, "<u8")
        sections = {_CATALOG: self.catalog.pack(), _INDEX: self.chunks.tobytes(), _SIZES: sizes.tobytes()}
        if self.value_counts:
            sections[_VALUES] = np.array([np.append(*each) for each in self.value_counts.items()], "<u4").tobytes()
        return b"".join(_SECTION.pack(tag, len(data)) + data for tag, data in sections.items())


@functools.lru_cache(maxsize=4)  # the shards of a dataset then share one schema, which is parsed once
def parse_catalog(data: bytes) -> Catalog:
    """Raises ValueError for anything that `Catalog.pack` cannot have written."""
    try:
        described = json.loads(data)
        columns = tuple(map(field_from_json, described["columns"]))
        by_number = dict(enumerate(columns))
        schema = Schema(by_number[number] for number in described["schema"])
        if described["codec"] not in CODECS or not isinstance(described["metadata"], dict):
            raise ValueError("its codec or metadata is not valid")
        return Catalog(columns, schema, described["metadata"], described["codec"])
    except (KeyError, TypeError, RecursionError, RecordKitError) as error:
        raise ValueError(f"its schema is not valid ({error!r:.200})") from None


def parse_footer(name: str, data: bytes) -> Footer:
    """Raises ValueError for anything that `Footer.pack` cannot have written, unless a later version may have."""
    sections = dict(_sections(data))
    for tag in sections.keys() - {_CATALOG, _INDEX}:
        if not tag[:1].islower():
            raise RecordKitError(f"{name} needs a section, {tag!r}, that this recordkit lacks. Upgrade recordkit.")
    if _CATALOG not in sections or _INDEX not in sections:
        raise ValueError("a section is missing")
    chunks, sizes = np.frombuffer(sections[_INDEX], INDEX_ENTRY), np.frombuffer(sections.get(_SIZES, b""), "<u8")
    counts = np.frombuffer(sections.get(_VALUES, b""), "<u4").reshape(-1, 1 + len(chunks))
    return Footer(parse_catalog(sections[_CATALOG]), chunks, sizes.tolist(), {int(row[0]): row[1:] for row in counts})


def _sections(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    end = 0
    while end + _SECTION.size <= len(data):
        tag, size = _SECTION.unpack_from(data, end)
        end += _SECTION.size + size
        yield tag, data[end - size : end]
    if end != len(data):
        raise ValueError("its last section is cut short")
