"""Checksummed, compressed, indexed RecordIO, streamed as padding-free batches."""

import importlib as _importlib
import typing as _typing

from recordkit.errors import CorruptionError, EndOfData, RecordKitError, RecordKitWarning
from recordkit.tensor.batch import Batch
from recordkit.tensor.dense import Tensor
from recordkit.tensor.lod import LoDTensor
from recordkit.tensor.schema import Schema
from recordkit.tensor.selected_rows import SelectedRows

if _typing.TYPE_CHECKING:
    from recordkit.conversion.convert import convert
    from recordkit.dataset.dataset import Dataset
    from recordkit.dataset.mixing import mix
    from recordkit.dataset.opening import open
    from recordkit.dataset.records import RecordReader, RecordWriter
    from recordkit.dataset.recovery import repair, verify
    from recordkit.dataset.writer import Writer
    from recordkit.stream.stream import Stream
else:
    # Each loads when it is first used, so that a job that only reads does not wait for the code that writes.
    _MODULES = {
        "convert": "conversion.convert",
        "Dataset": "dataset.dataset",
        "mix": "dataset.mixing",
        "open": "dataset.opening",
        "RecordReader": "dataset.records",
        "RecordWriter": "dataset.records",
        "repair": "dataset.recovery",
        "verify": "dataset.recovery",
        "Writer": "dataset.writer",
        "Stream": "stream.stream",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_MODULES]


__version__ = "1.1.0"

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
