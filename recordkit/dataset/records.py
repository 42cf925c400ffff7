"""The bytes level of every dialect."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from types import TracebackType
from typing import Any

from recordkit.dataset.dataset import Dataset
from recordkit.dataset.writer import Writer
from recordkit.errors import UsageError
from recordkit.formats.base import BYTES_SCHEMA
from recordkit.formats.registry import detect
from recordkit.storage import Storage
from recordkit.storage.cache import CacheOption
from recordkit.storage.paths import AnyPath
from recordkit.tensor.lod import checked_index
from recordkit.threads import computed_once
from recordkit.views.stored import Stored


class RecordWriter:
    """Writes records of plain bytes. The options, and the promise of a whole file or none, are those of `Writer`."""

    def __init__(
        self,
        path: AnyPath,
        *,
        format: str | None = None,
        codec: str | None = None,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._writer = Writer(
            path, types=BYTES_SCHEMA, format=format, codec=codec, overwrite=overwrite, storage_options=storage_options
        )

    def write(self, record: bytes | bytearray | memoryview) -> None:
        if not isinstance(record, bytes | bytearray | memoryview):
            raise UsageError(f"A record is bytes, not {type(record).__name__}. Encode it, or use rk.Writer for fields.")
        self._writer.write({"record": bytes(record)})

    def close(self) -> None:
        self._writer.close()

    def __enter__(self) -> RecordWriter:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._writer.__exit__(kind, error, traceback)


class RecordReader:
    """The records of one file, as bytes. Iterating needs no index; `count` and `[i]` may scan the file once."""

    format: str | None
    """The dialect. None for a file of zero bytes, which has no records."""

    def __init__(
        self,
        path: AnyPath,
        *,
        format: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        cache: CacheOption = None,
    ) -> None:
        self._file = Storage(storage_options, cache).open(path)
        self.format = detect(self._file, format).name if self._file.size or format else None

    def __iter__(self) -> Iterator[bytes]:
        if self._file.size:
            for batch in detect(self._file, self.format).batches(self._file, "bytes"):
                yield from batch["record"].tolist()

    def count(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> bytes:
        return self._dataset[checked_index(index, self.count())]["record"]

    @computed_once
    def _dataset(self) -> Dataset:
        files = [detect(self._file, self.format).open(self._file, "bytes")] if self._file.size else []
        return Dataset(Stored(files, BYTES_SCHEMA, BYTES_SCHEMA), {})
