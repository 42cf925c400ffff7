"""A new folder of shards on a store that does not let this run list it, as S3 does not without `s3:ListBucket`.

Such a run sees neither other runs' leases nor what an earlier one has left. So it only ever takes names that are
free, the mark of an unfinished folder first of all, and it removes only what it has written.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from types import TracebackType
from typing import Any

from recordkit.conversion.ownership import Ownership
from recordkit.conversion.shard_folder import ShardFolder
from recordkit.conversion.shard_writer import ShardWriter
from recordkit.conversion.targets import Format
from recordkit.dataset.shards import MANIFEST, UNFINISHED
from recordkit.errors import StorageError
from recordkit.storage import base_name, join
from recordkit.storage.failures import ExistingFileError
from recordkit.storage.files import OutputFile


class UnlistedFolder(ShardFolder):
    def __init__(self, ownership: Ownership) -> None:
        super().__init__(ownership)
        self._mark["claim"] = base_name(self.claim.path)
        self._published: list[str] = []

    def __enter__(self) -> UnlistedFolder:
        with self._ownership.pinned():
            try:
                self._write_mark()
            except ExistingFileError:
                raise self._taken("is being written by another run, or one was killed there") from None
            # This comes second, since a run that finishes writes its manifest before it removes its mark.
            if self._storage.is_known_to_exist(join(self.path, MANIFEST)):
                self._storage.remove(join(self.path, UNFINISHED))
                raise self._taken("already exists")
        return self

    def writer(self, format: Format, shard_size: int, metadata: Mapping[str, Any]) -> ShardWriter:
        settings = self.claim, self._generation, format.name, str(format.codec), shard_size, metadata
        return _NewShardWriter(*settings, self._published)

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        """After a failure nothing is left, because the next run could not resume it."""
        if self._is_live or self._ownership.is_inherited:
            return
        with contextlib.suppress(StorageError):
            for path in (*self._published, join(self.path, UNFINISHED)):
                self.claim.check()
                self._storage.remove(path)

    def _taken(self, state: str) -> ExistingFileError:
        return ExistingFileError(
            f"{self.path} {state}. It can be replaced or resumed only with the right to list it (s3:ListBucket). "
            "Choose another name, or use credentials that have that right."
        )


@dataclasses.dataclass(frozen=True)
class _NewShardWriter(ShardWriter):
    """It replaces no file, and notes the path of each that it has published."""

    published: list[str]

    @contextlib.contextmanager
    def _create(self, name: str) -> Iterator[OutputFile]:
        with self.claim.storage.create(join(self.claim.folder, name)) as output:
            yield output
            self.claim.check()
        self.published.extend(output.names)
