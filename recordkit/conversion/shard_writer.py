"""Cutting records into shards."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from recordkit.conversion.ownership import Claim
from recordkit.conversion.sources.base import Rows
from recordkit.conversion.targets import write_rows
from recordkit.dataset.shards import Shard, shard_name
from recordkit.errors import RecordKitError, StorageError
from recordkit.formats.base import CHUNK_BYTES, Damage, Dialect
from recordkit.formats.registry import dialect_named
from recordkit.storage import join
from recordkit.storage.files import OutputFile
from recordkit.tensor.batch import record_sizes
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.schema import Schema


@dataclasses.dataclass(frozen=True)
class ShardWriter:
    """It pickles, and several workers may use it at once, each for a `unit` of its own."""

    claim: Claim
    generation: int
    format: str
    codec: str
    shard_size: int
    """The bytes that a shard comes close to on disk. Only its index, or a single record, takes it beyond."""
    metadata: Mapping[str, Any]
    first_number: int = dataclasses.field(default=0, kw_only=True)
    """The names of the shards count on from this, which is not 0 in an append."""

    def write(self, rows: Iterable[Rows], unit: int | None = None, first: int = 0, threads: int = 1) -> list[Shard]:
        """Write rows whose schema only ever grows, as the shards from number `first` on."""
        supply = _Supply(rows)
        shards: list[Shard] = []
        while supply.has_more():
            name = self._name(unit, first + len(shards))
            with self._create(name) as output:
                sink, given = self._dialect.create(output, self.codec, self.metadata), 0
                sink.threads = threads
                while part := supply.take(self._room(output.size, given), is_first=not given):
                    rows_taken, size = part
                    write_rows(sink, rows_taken, self.metadata)
                    given, schema = given + size, rows_taken.batch.schema
                sink.finish(schema)
            shards.append(self._described(name))
        return shards

    def write_empty(self, schema: Schema) -> Shard:
        """The one shard of a dataset that has no records."""
        name = self._name(None, 0)
        with self._create(name) as output:
            self._dialect.create(output, self.codec, self.metadata).finish(schema)
        return self._described(name)

    def finished(self, unit: int | None = None) -> list[Shard]:
        """The shards that an earlier run left, up to the first that is missing or damaged."""
        shards: list[Shard] = []
        storage = self.claim.storage
        while storage.exists(path := join(self.claim.folder, name := self._name(unit, len(shards)))):
            try:
                if any(isinstance(found, Damage) for found in self._dialect.salvage(storage.open(path))):
                    break
                shards.append(self._described(name))
            except StorageError:
                raise
            except RecordKitError:
                break
        return shards

    @contextlib.contextmanager
    def _create(self, name: str) -> Iterator[OutputFile]:
        """Start a shard, which is published only if this run still owns the folder when it is whole."""
        with self.claim.storage.create(join(self.claim.folder, name), overwrite=True) as output:
            yield output
            self.claim.check()

    def _room(self, written: int, given: int) -> int:
        """The sink holds back up to a chunk, which is counted as if it would not compress."""
        room = self.shard_size - written - min(given, CHUNK_BYTES)
        return room if given < CHUNK_BYTES or room > CHUNK_BYTES // 8 else 0  # or a chunk would be fed crumb by crumb

    @property
    def _dialect(self) -> Dialect:
        return dialect_named(self.format)

    def _name(self, unit: int | None, number: int) -> str:
        extension = (*self._dialect.extensions, ".recordio")[0]
        numbers = [self.first_number + number] if unit is None else [self.first_number + unit, number]
        return shard_name(numbers, self.generation, extension)

    def _described(self, name: str) -> Shard:
        file = self._dialect.open(self.claim.storage.open(join(self.claim.folder, name)), None)
        return Shard(name, int(file.records.sum()), file.file.size, file.fingerprint)


class _Supply:
    """Rows, to be taken by the byte."""

    def __init__(self, rows: Iterable[Rows]) -> None:
        self._coming = iter(rows)
        self._ends, self._start = np.zeros(1, np.int64), 0

    def has_more(self) -> bool:
        while self._start == len(self._ends) - 1:
            if (rows := next(self._coming, None)) is None:
                return False
            self._rows, self._ends, self._start = rows, offsets_from_lengths(record_sizes(rows.batch)), 0
        return True

    def take(self, room: int, is_first: bool) -> tuple[Rows, int] | None:
        """Some records that fit, and their size. The first in a shard is given even if it does not."""
        if not self.has_more():
            return None
        start, ends = self._start, self._ends
        stop = max(int(np.searchsorted(ends, ends[start] + room, "right")) - 1, start + is_first)
        if stop <= start:
            return None
        self._start = stop
        return self._rows.part(start, stop), int(ends[stop] - ends[start])


def after(rows: Iterable[Rows], count: int) -> Iterator[Rows]:
    """All but the first `count` records."""
    for each in rows:
        if not count or count < len(each.batch):
            yield each.part(count, len(each.batch))
        count = max(0, count - len(each.batch))
