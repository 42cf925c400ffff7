"""Adding shards to a folder. They take a generation of their own, and are no part of the dataset until the manifest is.

A run may be killed after it has replaced the manifest, so that nobody was told that it finished. The next append then
finds its mark. If that append turns out to bring the same records, it is a retry, and adds nothing.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from recordkit.conversion.base_dataset import BaseDataset
from recordkit.conversion.ownership import Ownership
from recordkit.conversion.shard_folder import APPEND_MARK, ShardFolder, ShardTarget
from recordkit.conversion.sources.base import warn
from recordkit.conversion.targets import Format, Written, choose_format
from recordkit.dataset import opening
from recordkit.dataset.dataset import Dataset, view_of
from recordkit.dataset.display import counted
from recordkit.dataset.shards import MANIFEST, Manifest, Shard, generation_of, is_data, next_number, read_manifest
from recordkit.errors import BadValueError, RecordKitError, UsageError
from recordkit.formats.registry import dialect_named
from recordkit.storage import Storage, join
from recordkit.tensor.schema import Field, Schema
from recordkit.tensor.values.cast import cast
from recordkit.tensor.values.conform import conform
from recordkit.tensor.values.growth import unify
from recordkit.views.reading import batches_in_order

SHARD_BYTES = 256_000_000
"""New shards have this size if none is given."""


def check_is_no_file(storage: Storage, path: str) -> None:
    if storage.is_known_to_exist(path) and not storage.is_folder(path):
        raise UsageError(
            f"{path} is a single file, and only a folder of shards can be appended to. Make one of it first: "
            f"recordkit convert {path} -o FOLDER --append"
        )


def find_base(ownership: Ownership, format: str | None, codec: str | None) -> tuple[BaseDataset, Format]:
    """Return the dataset in a folder, and the format of its new shards: that of the last, but for what is given."""
    storage, path = ownership.storage, ownership.folder
    if MANIFEST not in ownership.names():
        return BaseDataset(path), choose_format(path, format, codec, is_sharded=True)
    dataset = opening.open(path, storage_options=storage.options)
    last = view_of(dataset).files[-1]
    if format not in (None, last.format):
        raise UsageError(
            f"{path} holds {last.format} shards, so {format} ones cannot be added. Leave out --format, or write "
            "another folder."
        )
    codec = codec or (last.codec if last.codec in dialect_named(last.format).codecs else None)
    base = BaseDataset(path, read_manifest(storage, path), dataset.schema)
    return base, choose_format(path, last.format, codec, is_sharded=True)


class AppendedFolder(ShardFolder):
    """It removes only what its own run or a stopped one has written."""

    def __init__(self, ownership: Ownership, job: Mapping[str, str] | None, base: Manifest) -> None:
        self._old = {generation_of(shard.name) for shard in base.shards}
        super().__init__(ownership, job=job)
        earlier = self._earlier
        has_committed = earlier.get("generation") in self._old
        self.may_be_retry = bool(base.shards) and (has_committed or bool(earlier.get("may_be_retry")))
        self._first_number, self._keeps_mark = next_number(base.shards), self.may_be_retry
        self._mark |= {"version": APPEND_MARK, "may_be_retry": self.may_be_retry}
        self._swept = {self._generation, earlier.get("generation", self._generation)} - self._old
        if has_committed and earlier["version"] != APPEND_MARK:  # An overwrite was removing the shards before it.
            self._leftovers |= {name for name in ownership.names() if generation_of(name) not in (None, *self._old)}
        elif not earlier.get("may_be_retry") and any(map(generation_of, self._leftovers)):
            warn(f"{self.path}: a run that was stopped had not added its records, and its shards are removed.")

    def _check_free(self, others: Sequence[str], has_leftovers: bool) -> None:
        if self._old:
            return
        if any(generation_of(name) or (not self._earlier and is_data(name)) for name in others):
            raise UsageError(
                f"{self.path} holds files but no {MANIFEST}, and only a folder of shards can be appended to. Make one "
                f"of them first: recordkit convert {join(self.path, '*')!r} -o FOLDER --append"
            )
        if self._earlier.get("version") != APPEND_MARK:  # A conversion that is not finished is not thrown away.
            super()._check_free(others, has_leftovers)

    def _free_generation(self, taken: set[int | None]) -> int:
        return max(filter(None, taken), default=0) + 1

    def _may_remove(self, name: str) -> bool:
        return generation_of(name) in self._swept


class AppendTarget(ShardTarget):
    def __init__(self, folder: AppendedFolder, format: Format, size: int, threads: int, base: BaseDataset) -> None:
        super().__init__(folder, format, size, threads)
        self._base, self._may_be_retry = base, folder.may_be_retry
        self.follows_stopped_run = folder.is_resumed or folder.may_be_retry

    def finish(self, schema: Schema, metadata: Mapping[str, Any]) -> None:
        path, (old, stored, _, appends) = self._base.path, self._base.manifest
        if not old:
            super().finish(schema, metadata)
            return
        self.folder.claim.check()  # The file of bad rows is committed next.
        if stored is None:
            schema = self._schema_as_read()
        if changed := [field for field in self._base.schema.fields if _may_not_fit(field, schema)]:
            _check_readable(self._open(path), changed, schema, path)

        added, last = self.shards, old[appends[-1] if appends else 0 :]
        is_same = [shard.fingerprint for shard in added] == [shard.fingerprint for shard in last]
        if added and self._may_be_retry and (is_same or self._are_same_records(added, last, schema)):
            warn(f"{path}: the run that was stopped had already added these records, so they are not added again.")
            added, self.shards, self.kept_shards = [], list(last), len(last)
        elif is_same:
            count = counted(sum(shard.records for shard in added), "record")
            warn(f"{path} ended with the same {count}, and now has them twice. Check that the input is the new one.")
        appends = [*appends, len(old)] if added else appends
        self._manifest = Manifest([*old, *added], None if stored is None else schema, dict(metadata), appends)

    def commit(self) -> Written:
        self.total_records = sum(shard.records for shard in self._manifest.shards)
        return super().commit()

    def _schema_as_read(self) -> Schema:
        """Return the schema in which the old and the new shards open together, in a dialect that stores none."""
        if not self.shards:
            return self._base.schema
        added = self._open(self._paths(self.shards))
        schema = unify([self._base.schema, added.schema], [self._base.path, "the new records"])
        if changed := [field for field in added.schema.fields if _may_not_fit(field, schema)]:
            _check_readable(added, changed, schema, "the new records")
        return schema

    def _are_same_records(self, ones: Sequence[Shard], others: Sequence[Shard], schema: Schema) -> bool:
        """Compare the values, since a retry starts from the grown schema and so may store them in other bytes."""

        def records(shards: Sequence[Shard]) -> Iterator[str]:
            for batch in batches_in_order(view_of(self._open(self._paths(shards)))):
                yield from map(repr, conform(batch, schema).tolist())  # As text, NaN equals itself.

        if sum(shard.records for shard in ones) != sum(shard.records for shard in others):
            return False
        return all(itertools.starmap(str.__eq__, zip(records(ones), records(others), strict=True)))

    def _paths(self, shards: Sequence[Shard]) -> list[str]:
        return [join(self._base.path, shard.name) for shard in shards]

    def _open(self, paths: str | list[str]) -> Dataset:
        return opening.open(paths, storage_options=self.folder.claim.storage.options)


def _may_not_fit(field: Field, schema: Schema) -> bool:
    """Tell whether only its values can show that a stored field is readable in `schema`."""
    own, wanted = field.type, schema.get(field.name)
    if own == wanted or wanted is None:
        return wanted is None
    is_alike = own.is_number and wanted.is_number and (own.levels, own.shape) == (wanted.levels, wanted.shape)
    return not (is_alike and own.dtype.itemsize < 8 and np.can_cast(own.dtype, wanted.dtype))


def _check_readable(dataset: Dataset, changed: Sequence[Field], schema: Schema, name: str) -> None:
    """Read the changed fields, and raise at the first value that `schema` does not hold exactly."""
    keys = {field.path[0] for field in changed}
    stored, wanted = (Schema(f for f in each.fields if f.path[0] in keys) for each in (dataset.schema, schema))
    first = 0
    for batch in batches_in_order(view_of(dataset).with_schema(stored)):
        try:
            conform(batch, wanted)
            for field in changed:
                if field.type.is_number and field.name in wanted:  # `conform` lets narrow floats round.
                    cast(batch[field.name], wanted[field.name], field.name, rounds=False)
        except BadValueError as error:
            raise RecordKitError(
                f"{name}, record {first + error.row}, field {error.field!r}: {error.problem.partition('. ')[0]}, which "
                "this append would make of the field. Nothing was added. Declare the type that the folder has, or "
                f"keep any value with --type {error.field}:json."
            ) from None
        first += len(batch)
