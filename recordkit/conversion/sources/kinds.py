"""The kinds of input, and how each is told from the others."""

from __future__ import annotations

import importlib
import re
from types import ModuleType
from typing import NamedTuple


class Kind(NamedTuple):
    module: str
    extensions: tuple[str, ...] = ()
    magic: bytes | None = None
    """The start of its content matches this pattern."""
    seeks: bool = False
    """It is read twice or out of order, so that a pipe must be copied to a file first."""
    grows: bool = False
    """A field may first show after the input's first rows."""


_PHOTOS = (".jpg", ".jpeg", ".jfif", ".jpe", ".jp2", ".jxl", ".webp", ".avif", ".heic", ".heif")
KINDS = {
    "json": Kind("json", (".jsonl", ".ndjson", ".json"), rb"(?:\xef\xbb\xbf)?\s*[\[{]", grows=True),
    "csv": Kind("csv", (".csv",), seeks=True),
    "tsv": Kind("csv", (".tsv", ".tab"), seeks=True),
    "text": Kind("text", (".txt", ".text")),
    "libsvm": Kind("libsvm", (".libsvm", ".svm", ".svmlight"), grows=True),
    "parquet": Kind("tables", (".parquet", ".pq", ".parq"), rb"PAR1", seeks=True),
    "arrow": Kind("tables", (".arrow", ".arrows", ".feather", ".ipc"), rb"ARROW1|\xff\xff\xff\xff", seeks=True),
    "npy": Kind("arrays", (".npy",), rb"\x93NUMPY"),
    "npz": Kind("arrays", (".npz",), rb"PK\x03\x04.{26}[^\x00]{1,200}?\.npy", seeks=True),
    "idx": Kind("arrays", (), rb"\x00\x00[\x08\x09\x0b-\x0e][\x01-\x20]"),
    "webdataset": Kind("webdataset", (".tar", ".tgz"), rb".{257}ustar", grows=True),
    "images": Kind("images", (*_PHOTOS, ".png", ".gif", ".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".pbm")),
    "recordio": Kind("recordio", seeks=True),
    "python": Kind("python", grows=True),
}
ALIASES = {"jsonl": "json", "ndjson": "json", "txt": "text", "feather": "arrow", "tar": "webdataset"}
NAMES = ["jsonl", *(name for name in KINDS if name != "python")]
HEAD_BYTES = 4096


def kind_by_extension(extension: str) -> str | None:
    return next((name for name, kind in KINDS.items() if extension in kind.extensions), None)


def kind_by_content(head: bytes) -> str | None:
    # The later kinds are tried first, as a tar starts with a file's name, which may look like anything.
    return next(
        (name for name, kind in reversed(KINDS.items()) if kind.magic and re.match(kind.magic, head, re.S)), None
    )


def module_of(kind: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{KINDS[kind].module}")
