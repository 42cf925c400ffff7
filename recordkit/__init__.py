"""Checksummed, compressed, indexed RecordIO, streamed as padding-free batches."""

from recordkit.conversion.convert import convert
from recordkit.dataset.dataset import Dataset
from recordkit.dataset.mixing import mix
from recordkit.dataset.opening import open
from recordkit.dataset.records import RecordReader, RecordWriter
from recordkit.dataset.recovery import repair, verify
from recordkit.dataset.writer import Writer
from recordkit.errors import CorruptionError, EndOfData, RecordKitError, RecordKitWarning
from recordkit.stream.stream import Stream
from recordkit.tensor.batch import Batch
from recordkit.tensor.dense import Tensor
from recordkit.tensor.lod import LoDTensor
from recordkit.tensor.schema import Schema
from recordkit.tensor.selected_rows import SelectedRows

__version__ = "1.0.0"

__all__ = [
    "Batch",
    "CorruptionError",
    "Dataset",
    "EndOfData",
    "LoDTensor",
    "RecordKitError",
    "RecordKitWarning",
    "RecordReader",
    "RecordWriter",
    "Schema",
    "SelectedRows",
    "Stream",
    "Tensor",
    "Writer",
    "convert",
    "mix",
    "open",
    "repair",
    "verify",
]
