"""A container with its usual payload, as a Dialect."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from recordkit.errors import RecordKitWarning
from recordkit.formats.base import ChunkFile, Damage, Dialect, Progress, Sink
from recordkit.formats.containers.base import Container, Run
from recordkit.formats.containers.content import FileContent
from recordkit.formats.payloads.base import Encoder
from recordkit.formats.payloads.survey import Survey
from recordkit.formats.scanned.file import ScannedFile, decoded_batch
from recordkit.formats.scanned.salvage import salvaged
from recordkit.formats.scanned.sink import ContainerSink
from recordkit.formats.scanned.walk import Loss, corruption, walk
from recordkit.storage.files import InputFile, OutputFile
from recordkit.tensor.batch import Batch
from recordkit.tensor.values.conform import conform

_GUESS_BYTES = 8 << 20  # how much `batches` sees before it gives any, so that it agrees with `open` on most files
_GUESS_CHUNKS = 1024


class ScannedDialect(Dialect):
    def __init__(
        self,
        container: Container,
        extensions: tuple[str, ...],
        payload: str,
        encoder: Encoder,
        codec: str | None = None,
    ) -> None:
        self.name, self.extensions, self.container = container.name, extensions, container
        self.codecs = tuple(sorted(container.codecs, key=lambda name: name != codec))
        self._payload, self._encoder = payload, encoder

    def open(self, file: InputFile, payload: str | None, progress: Progress | None = None) -> ChunkFile:
        return ScannedFile(self.container, file, self._survey(file, payload), progress)

    def batches(self, file: InputFile, payload: str | None, progress: Progress | None = None) -> Iterator[Batch]:
        content, survey = self.container.content(file), self._survey(file, payload)
        waiting: list[tuple[int, Run]] = []
        seen = 0
        for offset, found in walk(self.container, content, progress):
            if isinstance(found, Loss):
                yield from self._decoded(content, survey, waiting)
                raise found.error
            if len(found.records):
                survey.add(found.records)
                waiting.append((offset, found))
                seen += max(found.size, int(found.records.sizes.sum()), _GUESS_BYTES // _GUESS_CHUNKS)
            if payload == "bytes" or seen >= _GUESS_BYTES:
                yield from self._decoded(content, survey, waiting)
        yield from self._decoded(content, survey, waiting)

    def salvage(self, file: InputFile, progress: Progress | None = None) -> Iterator[Batch | Damage]:
        content = self.container.content(file)
        return salvaged(content, walk(self.container, content, progress))

    def create(self, output: OutputFile, codec: str, metadata: Mapping[str, Any]) -> Sink:
        if metadata:
            warnings.warn(
                f"{output.name}: {self.name} files have no place for metadata, so {list(metadata)} is left out. "
                "A native .rio file would keep it.",
                RecordKitWarning,
                stacklevel=2,
            )
        return self._sink(output, codec)

    def _sink(self, output: OutputFile, codec: str) -> Sink:
        return ContainerSink(self.container, self._encoder, output, codec)

    def _guess(self, file: InputFile) -> str:
        return self._payload

    def _survey(self, file: InputFile, payload: str | None) -> Survey:
        return Survey(file.name, self._guess(file) if payload is None else payload, is_guess=payload is None)

    def _decoded(self, content: FileContent, survey: Survey, waiting: list[tuple[int, Run]]) -> Iterator[Batch]:
        """Empties `waiting`."""
        decoder = survey.decoder
        schema = decoder.schema
        while waiting:
            offset, run = waiting.pop(0)
            try:
                batch = decoded_batch(content.file.name, decoder, run.records, schema, decoder.count(run.records))
            except ValueError as fault:
                raise corruption(self.container, content, offset, fault) from None
            if len(batch):
                yield conform(batch, schema)
