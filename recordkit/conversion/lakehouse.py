"""Delta, Iceberg and Hudi tables, whose folders also hold the rows that were overwritten or deleted."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Sequence

from recordkit.conversion.sources.base import Source, parts_below
from recordkit.errors import RecordKitError, StorageError
from recordkit.storage import Storage, base_name, join
from recordkit.storage.paths import is_web

_LOG_FILE = re.compile(r"(.*?/)(_delta_log/.*|\.hoodie/.*|metadata/[^/]*\.metadata\.json(?:\.gz)?)", re.DOTALL)
_LOG_FOLDERS = ("_delta_log", ".hoodie", "metadata")


class TableError(RecordKitError):
    """Its advice hands a path to another library, which cannot look into an archive."""


def refuse_table(folder: str, paths: Sequence[str]) -> None:
    """Raise if these files below a folder, which are in natural order, include a table's log."""
    if advice := _advice(folder, paths):
        raise TableError(advice)


def doubts_about_table(storage: Storage, sources: Sequence[Source]) -> Iterator[str]:
    """Yield a warning if several Parquet files were picked out of a table, which suits only one that never changed."""
    paths = [source.path for source in sources if source.kind == "parquet" and not is_web(source.path)]
    if len(paths) < 2:
        return
    folder = os.path.dirname(os.path.commonprefix(paths)) or "."  # noqa: RUF071 - The paths may be URLs.
    while "=" in base_name(folder):
        folder = os.path.dirname(folder) or "."
    roots = [folder, os.path.dirname(folder) or "."] if base_name(folder) == "data" else [folder]
    with contextlib.suppress(StorageError):  # A user may be allowed to read files, and not to list around them.
        for root in roots:
            logs = [log for log in (join(root, name) for name in _LOG_FOLDERS) if storage.is_folder(log)]
            if advice := _advice(root, [path for log in logs for path in storage.list(log)]):
                yield f"{len(paths):,} files are read whole, but {advice}"


def _advice(folder: str, paths: Sequence[str]) -> str | None:
    matches = (_LOG_FILE.fullmatch("/" + "/".join(parts_below(folder, path))) for path in reversed(paths))
    if not (newest := next(filter(None, matches), None)):
        return None
    table = folder.rstrip("/") + newest[1].rstrip("/")
    if newest[2].startswith("_delta_log"):
        title, rows = "a Delta", f"deltalake.DeltaTable({table!r}).to_pyarrow_dataset().scanner().to_reader()"
    elif newest[2].startswith(".hoodie"):
        title, rows = "a Hudi", f"hudi.HudiTable({table!r}).read_stream()"
    else:
        opened = f"pyiceberg.table.StaticTable.from_metadata({join(table, newest[2])!r})"
        title, rows = "an Iceberg", f"{opened}.scan().to_arrow_batch_reader()"
    module = re.split(r"\.[A-Z]", rows)[0]
    return (
        f"{table} is {title} table, whose files also hold any rows that were overwritten or deleted. For the live "
        f"rows, pip install {rows.partition('.')[0]}, and in Python: "
        f"import recordkit, {module}; recordkit.convert({rows}, 'OUTPUT.rio')"
    )
