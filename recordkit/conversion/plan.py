"""All that a conversion was asked to do, but for its inputs."""

from __future__ import annotations

import dataclasses
import hashlib
import os
from collections.abc import Iterable
from typing import Any

from recordkit.conversion.fields import Fields
from recordkit.conversion.inputs import Sides
from recordkit.conversion.options import Options
from recordkit.conversion.sources.base import parts_below
from recordkit.conversion.targets import Format
from recordkit.storage import Storage, base_name


@dataclasses.dataclass(frozen=True)
class Plan:
    storage: Storage
    output: str
    format: Format
    overwrite: bool
    fields: Fields
    options: Options
    metadata: dict[str, Any]
    input_format: str | None
    bad_rows: str | None
    shard_size: int | None
    shuffle: int | None
    ray: str | None

    def job(self, sides: Sides) -> dict[str, str] | None:
        """Digests of all that decides the shards; or None if there is no telling whether an input has changed."""
        sources = [(name, source) for name, side in sides.items() for source in side]
        if not all(source.is_stored for _, source in sources):
            return None
        inputs = (
            (name, source.partition, parts_below(os.path.dirname(source.path), path), self.storage.version(path))
            for name, source in sources
            for path in source.files or [source.path]
        )
        options = dataclasses.replace(self.options, jobs=1, types=dict(sorted(self.options.types.items())))
        settings = [self.format.name, self.format.codec, self.shard_size, self.shuffle, self.input_format]
        choices = [self.bad_rows and base_name(self.bad_rows), self.ray is None]
        parts = [options, self.fields.description(), self.metadata, *settings, *choices]
        return {"inputs": _digest(inputs), "options": _digest(parts)}

    def output_metadata(self, found: dict[str, Any]) -> dict[str, Any]:
        """What the inputs brought, the tokenizers, and what the user gave."""
        return found | self.fields.metadata() | self.metadata


def _digest(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(ascii(part).encode() + b"\n")
    return digest.hexdigest()
