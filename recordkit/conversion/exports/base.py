"""What an export module receives.

A module offers `write(export: Export, batches: Iterator[Batch]) -> None`, and has a line in `EXPORTS`. Every batch
is in `export.schema`. A value that the format cannot hold is a BadValueError about the batch drawn last.
`files` alone makes a folder, and is called in its own way.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from recordkit.conversion.options import Options
from recordkit.tensor.schema import Schema


class Export(NamedTuple):
    name: str
    """The output's path, for messages."""
    format: str
    """Its key in `EXPORTS`, which tells "csv" from "tsv"."""
    write: Callable[[bytes], Any]
    """Appends to the output, compressed if its name ends in `.gz` or `.zst`. Give it large pieces."""
    schema: Schema
    metadata: dict[str, Any]
    codec: str | None
    options: Options


class ExportKind(NamedTuple):
    module: str
    extensions: tuple[str, ...]
    codecs: tuple[str, ...] = ()
    """Those that it applies itself, the default first."""


EXPORTS = {
    "jsonl": ExportKind("jsonl", (".jsonl", ".ndjson")),
    "json": ExportKind("jsonl", (".json",)),
    "csv": ExportKind("csv", (".csv",)),
    "tsv": ExportKind("csv", (".tsv",)),
    "parquet": ExportKind("parquet", (".parquet", ".pq"), ("snappy", "zstd", "lz4", "gzip", "none")),
    "files": ExportKind("files", ()),
}
