"""RecordIO in any dialect: a file, or a folder of shards."""

from __future__ import annotations

from collections.abc import Iterator

from recordkit.conversion.sources.base import Reading, Rows, Source, numbered
from recordkit.dataset import opening
from recordkit.dataset.dataset import Dataset, stored_metadata_of, view_of
from recordkit.tensor.batch import Batch
from recordkit.tensor.schema import Schema
from recordkit.views.reading import batches_in_order


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    options = source.storage.options
    dataset = opening.open(source.path, format=source.dialect, payload=source.options.payload, storage_options=options)
    return rows_of_dataset(source, reading, dataset)


def rows_of_dataset(source: Source, reading: Reading, dataset: Dataset) -> Iterator[Rows]:
    reading.metadata.update(stored_metadata_of(dataset))
    view = view_of(dataset)
    if source.options.finds_columns(dataset.schema):
        view = view.with_schema(Schema(field for field in dataset.schema.fields if source.options.wants(field.name)))

    def batches() -> Iterator[Batch]:
        for batch in batches_in_order(view, source.options.jobs):
            reading.advance((source.size or 0) * len(batch) // max(len(dataset), 1))
            yield batch

    return numbered(batches(), source.name)
