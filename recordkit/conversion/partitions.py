"""The columns that Hive, Spark and Arrow keep in the names of folders, such as `year=2024`."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from urllib.parse import unquote

from recordkit.conversion.sources.base import Rows, Source, batch_from_columns, parts_below
from recordkit.errors import RecordKitError
from recordkit.tensor.batch import columns_of

_NULL = "__HIVE_DEFAULT_PARTITION__"
_PLAIN_NUMBER = re.compile("0|-?[1-9][0-9]{0,17}")
_UNDECODED = re.compile("[\\udc80-\\udcff]")


def with_partitions(sources: Sequence[Source]) -> list[Source]:
    """A key gives numbers if all its values are plainly whole numbers, and else text."""
    found = [_in_folder_names(source) for source in sources]
    texts = {key for each in found for key, text in each.items() if not (text is None or _PLAIN_NUMBER.fullmatch(text))}
    typed = ({key: text if key in texts or text is None else int(text) for key, text in each.items()} for each in found)
    return [dataclasses.replace(source, partition=each) for source, each in zip(sources, typed, strict=True)]


def with_constants(rows: Rows, constants: Mapping[str, int | str | None]) -> Rows:
    """Give the rows a field for each of these keys that they lack."""
    keys = {field.path[0] for field in rows.batch.schema.fields}
    if constants.keys() <= keys:
        return rows
    import pyarrow as pa

    from recordkit.tensor.arrow import batch_from_arrow

    count = len(rows.batch)
    table = pa.table({key: pa.repeat(value, count) for key, value in constants.items() if key not in keys})
    columns = [*columns_of(rows.batch), *columns_of(batch_from_arrow(table))]
    return rows._replace(batch=batch_from_columns(columns, count))


def _in_folder_names(source: Source) -> dict[str, str | None]:
    folders = [] if source.folder is None else parts_below(source.folder, source.name)[:-1]
    pairs = [folder.split("=", 1) for folder in folders if "=" in folder]
    if any(_UNDECODED.search(text) for pair in pairs for text in pair):
        raise RecordKitError(f"{source.name}: a folder's name gives a field, but is not UTF-8. Rename the folder.")
    return {unquote(key): None if value == _NULL else unquote(value) for key, value in pairs}
