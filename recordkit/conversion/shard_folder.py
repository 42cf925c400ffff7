"""A folder of shards while it is being written: resumed after a kill, and replaced only by a whole one."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from types import TracebackType
from typing import Any, TypeVar

from recordkit.conversion.ownership import Claim, Ownership
from recordkit.conversion.shard_writer import ShardWriter
from recordkit.conversion.sources.base import Rows
from recordkit.conversion.targets import Format, Target, Written
from recordkit.dataset import shards
from recordkit.dataset.shards import MANIFEST, UNFINISHED, Manifest, Shard, generation_of
from recordkit.errors import CorruptionError, RecordKitError, StorageError
from recordkit.storage import join
from recordkit.storage.failures import ExistingFileError, existing
from recordkit.tensor.schema import Schema

APPEND_MARK = 2
"""An append's mark has this version. A release that cannot append would take its live shards for leftovers."""
_TEMPORARY = re.compile(r"\.(.+)\.[0-9a-f]+\.tmp")

Folder = TypeVar("Folder", bound="ShardFolder")


class ShardFolder:
    """A `with` block around the writing. New shards take names that no old one has, and the manifest is last.

    `job` has a digest for each thing that decides the shards, such as "inputs". A run with the same job keeps an
    earlier run's finished shards. Without one, as for input from a pipe, nothing is kept.
    """

    def __init__(self, ownership: Ownership, overwrite: bool = False, job: Mapping[str, str] | None = None) -> None:
        self._ownership, self._storage, self.path, self._job = ownership, ownership.storage, ownership.folder, job
        names = ownership.names()
        # A run that was killed just after it removed its mark has left a copy in its lease.
        earlier = _understood(self._read_mark() if UNFINISHED in names else ownership.inherited_note)
        if earlier.get("claim") in names:  # A run that cannot list has come meanwhile, and has not seen this one.
            raise StorageError(f"{self.path} is held by another run. Wait for it to finish, or choose another name.")
        self._earlier, self._has_mark = earlier, UNFINISHED in names
        self._first_number, self._keeps_mark = 0, False
        live = self._live_generations() if MANIFEST in names else set()
        self.is_resumed = job is not None and earlier.get("job") == job
        # An earlier run that was stopped while tidying up has no leftovers: its shards are the dataset.
        leftover = earlier.get("generation") if earlier.get("generation") not in live else None
        others = [name for name in names if leftover is None or generation_of(name) != leftover]
        has_finished = self.is_resumed and leftover is None
        if not (overwrite or has_finished):
            self._check_free(others, has_leftovers=len(others) < len(names))
        taken = {generation_of(name) for name in others} | {leftover if ownership.has_displaced else None}
        self._generation: int = earlier["generation"] if self.is_resumed else self._free_generation(taken)
        self._mark: dict[str, Any] = {"version": 1, "generation": self._generation, "job": job}
        self._is_live = has_finished
        self._has_earlier_shards = self.is_resumed and len(others) < len(names)
        self._leftovers = set() if self.is_resumed else set(names) - set(others)
        self._leftovers |= {name for name in names if (match := _TEMPORARY.fullmatch(name)) and shards.is_own(match[1])}

    def _check_free(self, others: Sequence[str], has_leftovers: bool) -> None:
        """Raise if the run would replace a dataset or another run's work. `others` are the files but the leftovers."""
        if MANIFEST in others:
            raise ExistingFileError(f"{existing(self.path)} To add to it, pass append=True (--append).")
        if any(generation_of(name) or (not self._earlier and shards.is_data(name)) for name in others):
            raise existing(self.path)
        if self._earlier.get("job") and not self.is_resumed and has_leftovers:
            raise self._changed(self._earlier["job"])

    def _free_generation(self, taken: set[int | None]) -> int:
        return next(number for number in itertools.count(1) if number not in taken)

    def _may_remove(self, name: str) -> bool:
        """Tell whether this file goes if the new manifest does not list it."""
        return generation_of(name) is not None

    def __enter__(self: Folder) -> Folder:
        with self._ownership.pinned():
            for name in sorted(self._leftovers):
                self._storage.remove(join(self.path, name))
            self._write_mark()
        return self

    def _write_mark(self) -> None:
        with self._storage.create(join(self.path, UNFINISHED), overwrite=self._has_mark) as output:
            output.write(json.dumps(self._mark).encode())

    @property
    def claim(self) -> Claim:
        return self._ownership.claim

    def writer(self, format: Format, shard_size: int, metadata: Mapping[str, Any]) -> ShardWriter:
        settings = self.claim, self._generation, format.name, str(format.codec), shard_size, metadata
        return ShardWriter(*settings, first_number=self._first_number)

    def commit(self, manifest: Manifest) -> None:
        """Make these shards the dataset, and then remove those that they replace."""
        with self._ownership.pinned(self._mark):
            self._is_live = True  # From here on, the manifest may name these shards.
            shards.write_manifest(self._storage, self.path, manifest)
            listed = {os.path.splitext(shard.name)[0] for shard in manifest.shards}  # Stems keep MXNet's .idx too.
            for name in self._ownership.names():
                if self._may_remove(name) and os.path.splitext(name)[0] not in listed:
                    self._storage.remove(join(self.path, name))
            self._storage.remove(join(self.path, UNFINISHED))

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        """After bad input nothing is left. After Ctrl-C or a full disk, the finished shards wait for the next run."""
        if self._is_live or self._has_earlier_shards or self._ownership.is_inherited:
            return
        with contextlib.suppress(StorageError):
            own = [name for name in self._ownership.names() if generation_of(name) == self._generation]
            is_bad_input = isinstance(error, RecordKitError) and not isinstance(error, StorageError)
            if is_bad_input or self._job is None or not own:
                for name in own if self._keeps_mark else (*own, UNFINISHED):
                    self.claim.check()  # Pinning the lease would be a write, and the disk may be full.
                    self._storage.remove(join(self.path, name))

    def _read_mark(self) -> Any:
        file = self._storage.open(join(self.path, UNFINISHED))
        with contextlib.suppress(ValueError):
            return json.loads(file.read(0, file.size))
        return None

    def _live_generations(self) -> set[int | None]:
        with contextlib.suppress(CorruptionError):
            return {generation_of(shard.name) for shard in shards.read_manifest(self._storage, self.path).shards}
        return set()

    def _changed(self, earlier: Mapping[str, str]) -> ExistingFileError:
        changed = [key for key in earlier if (self._job or {}).get(key) != earlier[key]] or ["options"]
        return ExistingFileError(
            f"{self.path} holds an unfinished conversion, but the {' and '.join(changed)} have changed since. "
            "Run it as before to finish it, or pass overwrite=True (--overwrite) to start again."
        )


def _understood(mark: Any) -> dict[str, Any]:
    match mark:
        case {"version": version, "generation": int(), "job": dict() | None} if version in (1, APPEND_MARK):
            return dict(mark)
    return {}


class ShardTarget(Target):
    def __init__(self, folder: ShardFolder, format: Format, shard_size: int, threads: int = 1) -> None:
        self.folder, self._format, self._shard_size, self._jobs = folder, format, shard_size, threads
        self.follows_stopped_run = folder.is_resumed
        self.shards: list[Shard] = self.writer({}).finished() if folder.is_resumed else []
        self.kept_shards, self.kept_records = len(self.shards), sum(shard.records for shard in self.shards)

    def writer(self, metadata: Mapping[str, Any]) -> ShardWriter:
        return self.folder.writer(self._format, self._shard_size, metadata)

    def write(self, rows: Iterator[Rows], metadata: Mapping[str, Any]) -> None:
        self.shards += self.writer(metadata).write(rows, first=len(self.shards), threads=self._jobs)

    def finish(self, schema: Schema, metadata: Mapping[str, Any]) -> None:
        self.folder.claim.check()  # The file of bad rows is committed next.
        self.shards = self.shards or [self.writer(metadata).write_empty(schema)]
        is_native = self._format.name == "native"  # The other dialects read back in types of their own.
        self._manifest = Manifest(self.shards, schema if is_native else None, dict(metadata))

    def commit(self) -> Written:
        self.folder.commit(self._manifest)
        paths = [join(self.folder.path, shard.name) for shard in self.shards]
        return Written(paths, sum(shard.size for shard in self.shards))
