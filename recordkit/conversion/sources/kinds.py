"""The kinds of input, and their extensions. `formats/foreign.py` knows them by content."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import NamedTuple

from recordkit.conversion.compression import split_ending
from recordkit.formats.media import IMAGE_EXTENSIONS, SOUND_EXTENSIONS
from recordkit.storage import base_name


class Kind(NamedTuple):
    module: str
    extensions: tuple[str, ...] = ()
    seeks: bool = False
    """It is read twice or out of order, so that a pipe must be copied to a file first."""
    grows: bool = False
    """A field may first show after the input's first rows."""


KINDS = {
    "json": Kind("json", (".jsonl", ".ndjson", ".json"), grows=True),
    "csv": Kind("csv", (".csv",), seeks=True),
    "tsv": Kind("csv", (".tsv", ".tab"), seeks=True),
    "text": Kind("text", (".txt", ".text")),
    "libsvm": Kind("libsvm", (".libsvm", ".svm", ".svmlight"), grows=True),
    "parquet": Kind("tables", (".parquet", ".pq", ".parq"), seeks=True),
    "arrow": Kind("tables", (".arrow", ".arrows", ".feather", ".ipc"), seeks=True),
    "npy": Kind("arrays", (".npy",)),
    "npz": Kind("arrays", (".npz",), seeks=True),
    "idx": Kind("arrays"),
    "megatron": Kind("megatron", seeks=True),
    "tokens": Kind("flat_tokens"),
    "webdataset": Kind("webdataset", (".tar", ".tgz"), grows=True),
    "images": Kind("media_folders", IMAGE_EXTENSIONS),
    "audio": Kind("media_folders", SOUND_EXTENSIONS),
    "recordio": Kind("recordio", seeks=True),
    "python": Kind("python", grows=True),
}
ALIASES = {"jsonl": "json", "ndjson": "json", "txt": "text", "feather": "arrow", "tar": "webdataset"}
NAMES = ["jsonl", *(name for name in KINDS if name != "python")]
TABLE_KINDS = ("json", "csv", "tsv", "libsvm", "parquet", "arrow")
MEDIA_FIELDS = {"images": "image", "audio": "audio"}
"""Each file of these kinds is one value, in that field."""


def kind_by_extension(extension: str) -> str | None:
    return next((name for name, kind in KINDS.items() if extension in kind.extensions), None)


def kind_by_name(path: str) -> str | None:
    """Return the kind that a file's extension states, before any ending for compression."""
    return kind_by_extension(split_ending(path)[0])


def is_metadata_table(path: str) -> bool:
    """Tell whether a file among images or sounds describes them, by the convention of Hugging Face's datasets."""
    return base_name(path) in ("metadata.jsonl", "metadata.csv", "metadata.parquet")


def module_of(kind: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{KINDS[kind].module}")
