"""RecordIO in any dialect: a file, or a folder of shards."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from recordkit.conversion.sources.base import BATCH_BYTES, Rows, Source, numbered
from recordkit.dataset import opening
from recordkit.dataset.dataset import Dataset
from recordkit.tensor.batch import Batch
from recordkit.tensor.schema import Schema
from recordkit.threads import ordered_map


def read(source: Source) -> Iterator[Rows]:
    options = source.storage.options
    dataset = opening.open(source.path, format=source.dialect, payload=source.options.payload, storage_options=options)
    return rows_of_dataset(source, dataset)


def rows_of_dataset(source: Source, dataset: Dataset) -> Iterator[Rows]:
    source.metadata.update(dataset.metadata)
    chunks = dataset._source
    if source.options.finds_columns(dataset.schema):
        chunks = chunks.selecting(Schema(field for field in dataset.schema.fields if source.options.wants(field.name)))
    cuts = [0, *(np.flatnonzero(np.diff(np.cumsum(chunks.sizes) // BATCH_BYTES)) + 1).tolist(), len(chunks.sizes)]

    def batches() -> Iterator[Batch]:
        jobs = source.options.jobs if chunks.is_seekable else 1
        for batch in ordered_map(lambda span: chunks.read(*span), itertools.pairwise(cuts), jobs):
            source.advance((source.size or 0) * len(batch) // max(len(dataset), 1))
            yield batch

    return numbered(batches(), source.name)
