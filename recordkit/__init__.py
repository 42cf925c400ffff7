"""Checksummed, compressed, indexed RecordIO, streamed as padding-free batches."""

from recordkit.errors import CorruptionError, EndOfData, RecordKitError, RecordKitWarning
from recordkit.tensor.batch import Batch
from recordkit.tensor.dense import Tensor
from recordkit.tensor.lod import LoDTensor
from recordkit.tensor.schema import Schema
from recordkit.tensor.selected_rows import SelectedRows

__version__ = "1.0.0"

__all__ = [
    "Batch",
    "CorruptionError",
    "EndOfData",
    "LoDTensor",
    "RecordKitError",
    "RecordKitWarning",
    "Schema",
    "SelectedRows",
    "Tensor",
]
