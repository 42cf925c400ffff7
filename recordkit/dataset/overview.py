"""What a dataset's index tells of it, as JSON."""

from __future__ import annotations

import math
from typing import Any

from recordkit.formats.native.file import NativeFile
from recordkit.views.base import View


def overview(view: View) -> dict[str, Any]:
    """Reads no chunk. What only native files know, such as their sizes by field, is None for others."""
    files = view.files
    native = [file for file in files if isinstance(file, NativeFile)]
    by_field = {name: sum(file.stored_bytes.get(name, 0) for file in native) for name in view.schema}
    return {
        "format": _one_or_mixed({file.format for file in files}),
        "versions": sorted({file.version for file in native}) or None,
        "codec": _one_or_mixed({file.codec for file in files}),
        "files": len(files),
        "chunks": len(view.counts),
        "records": len(view),
        "bytes": sum(file.file.size for file in files),
        "uncompressed_bytes": int(view.indexed_sizes.sum()) if len(native) == len(files) else None,
        "schema": {name: str(type) for name, type in view.schema.items()},
        "field_bytes": by_field if len(native) == len(files) else None,
        "field_values": _value_totals(view) if len(native) == len(files) else None,
    }


def _value_totals(view: View) -> dict[str, int]:
    """Return how many numbers each ragged field holds, for those of which the index tells it."""
    rows = {name: view.known_totals(name) for name, type in view.schema.items() if type.is_number and type.levels}
    return {name: int(own.sum()) * math.prod(view.schema[name].shape) for name, own in rows.items() if (own >= 0).all()}


def _one_or_mixed(names: set[str]) -> str:
    return names.pop() if len(names) == 1 else "mixed"
