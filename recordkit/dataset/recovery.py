"""Finding all the damage in a dataset, and copying out what is intact."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from recordkit.dataset.opening import Paths, check_listed, dialect_of, find_files
from recordkit.dataset.writer import Writer
from recordkit.errors import CorruptionError, NotRecordIOError, UsageError
from recordkit.formats.base import Damage, Progress
from recordkit.formats.native import NATIVE
from recordkit.formats.native.salvage import Salvage
from recordkit.storage import Storage
from recordkit.storage.paths import AnyPath
from recordkit.tensor.batch import Batch, empty_batch


@dataclass
class Report:
    """What `verify` and `repair` found."""

    files: int = 0
    records: int = 0
    """Those that are intact."""
    damage: list[Damage] = field(default_factory=list)
    """Each damaged range: its `path`, `offset`, `size`, `cause`, `first_record` and `records`."""

    @property
    def ok(self) -> bool:
        return not self.damage

    @property
    def lost_records(self) -> int | None:
        """None if the damage hides how many there were."""
        counts = [damage.records for damage in self.damage]
        return None if None in counts else sum(count or 0 for count in counts)

    def _add(self, parts: Iterable[Batch | Damage], keep: Callable[[Batch], None] | None = None) -> None:
        for part in parts:
            if isinstance(part, Damage):
                self.damage.append(part)
            else:
                self.records += len(part)
                if keep:
                    keep(part)


def verify(
    path: Paths,
    *,
    format: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> Report:
    """Check every byte of a file, folder, glob or list, and report all damage rather than raise at the first."""
    storage = Storage(storage_options)
    listing = find_files(path, storage)
    report = Report(files=len(listing.paths))
    for number, name in enumerate(listing.paths):
        file, known = storage.open(name), len(report.damage)
        try:
            dialect = dialect_of(file, format)
            report._add(dialect.salvage(file, progress))
            if listing.fingerprints and listing.fingerprints[number] and len(report.damage) == known:
                check_listed(dialect.open(file, None), listing, number)
        except NotRecordIOError:  # A healthy file of another format is not damaged.
            raise
        except CorruptionError as error:
            report.damage.append(Damage(file.name, error.offset, file.size - error.offset, error.cause, None, None))
    return report


def repair(
    path: AnyPath,
    output: AnyPath,
    *,
    format: str | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> Report:
    """Copy all that is intact in one file to a new one of the same dialect, and report what was lost.

    The file may also be the hidden temporary one that a killed Writer left beside its target.
    """
    storage = Storage(storage_options)
    file = storage.open(path)
    if storage.same_file(path, output):
        raise UsageError(f"Repairing {file.name} onto itself would drop its damaged parts for good. Name a new file.")
    dialect = dialect_of(file, format) if file.size else NATIVE
    codec, metadata, schema = None, None, None
    if dialect is NATIVE:
        salvage = Salvage(file)
        parts, (_, schema, metadata, codec) = salvage.parts(progress), salvage.catalog
    else:
        parts = dialect.salvage(file, progress)
    report = Report(files=1)
    with Writer(
        output,
        format=dialect.name,
        codec=codec,
        metadata=metadata,
        overwrite=overwrite,
        storage_options=storage_options,
    ) as writer:
        if schema is not None:
            writer.write_batch(empty_batch(schema))  # so that the fields survive even if no record does
        report._add(parts, writer.write_batch)
    return report
