"""A file for each record, in a folder for each label: the reverse of reading a folder of images."""

from __future__ import annotations

import hashlib
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from recordkit.dataset.metadata import class_names_key
from recordkit.errors import BadValueError, RecordKitWarning, UsageError
from recordkit.tensor.batch import Batch
from recordkit.tensor.schema import Schema

_NAME_FIELDS = ("path", "__key__")
_ENDINGS = {
    rb"\xff\xd8\xff": ".jpg",
    rb"\x89PNG": ".png",
    rb"GIF8": ".gif",
    rb"RIFF....WEBP": ".webp",
    rb"BM....\0\0\0\0": ".bmp",
    rb"II\*\0|MM\0\*": ".tif",
    rb"RIFF....WAVE": ".wav",
    rb"fLaC": ".flac",
    rb"OggS": ".ogg",
    rb"ID3": ".mp3",
}
# What any system takes for part of a path, hides or refuses, and what a terminal obeys.
_UNSAFE = re.compile(r'[%/\\:*?"<>|\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]|^[.~]|[. ]\Z')
_NO_LABEL = "%null"


def write_files(folder: str, batches: Iterator[Batch], schema: Schema, metadata: Mapping[str, Any]) -> None:
    """Fill a new local folder."""
    content_field, name_field = _fields(schema)
    classes, number = metadata.get(class_names_key("label")), 0
    for batch in batches:
        labels = batch["label"].tolist() if "label" in batch else [None] * len(batch)
        names = batch[name_field].tolist() if name_field else [None] * len(batch)
        for row, (content, label, name) in enumerate(zip(batch[content_field].tolist(), labels, names, strict=True)):
            if content is None:
                raise BadValueError(content_field, row, "a null cannot be a file. Leave such records out first.")
            inner = os.path.join(folder, safe_name(_label(label, classes)) if "label" in batch else "")
            name = _file_name(name or f"{number:08}", content)
            os.makedirs(inner, exist_ok=True)
            while os.path.exists(os.path.join(inner, name)):
                name = f"{number:08}-{name}"
            with open(os.path.join(inner, name), "xb") as file:
                file.write(content.encode(errors="surrogatepass") if isinstance(content, str) else content)
            number += 1


def safe_name(text: str | None) -> str:
    """One harmless part of a path, which differs for each text.

    >>> safe_name("../up"), safe_name("café au lait"), safe_name(""), safe_name(None)
    ('%2E.%2Fup', 'café au lait', '%', '%null')
    """
    if text is None:
        return _NO_LABEL
    name = _UNSAFE.sub(lambda match: "%" + match[0].encode(errors="surrogatepass").hex("%").upper(), text).encode()
    if len(name) > 160:
        name = name[:120] + b"%~" + hashlib.sha256(name).hexdigest()[:16].encode() + name[-16:]
    return name.decode(errors="ignore") or "%"


def _fields(schema: Schema) -> tuple[str, str | None]:
    """The field that holds the files' content, and the one that names them, if any does."""
    blobs = [name for name, type in schema.items() if type == "bytes"]
    names = [*_NAME_FIELDS, *(f"{name.removesuffix('.bytes')}.path" for name in blobs)]
    texts = [name for name, type in schema.items() if type == "string" and name not in ("label", *names)]
    if len(blobs or texts) != 1:
        raise UsageError(
            f"Files are made from one field of bytes or text, but the fields are {dict(schema)}. "
            "Choose it, and the label, with --columns."
        )
    if "label" in schema and (schema["label"].levels or schema["label"].shape):
        raise UsageError(f"A label of {schema['label']} cannot name one folder. Leave it out with --columns.")
    content, name = (blobs or texts)[0], next((name for name in names if schema.get(name) == "string"), None)
    if others := [other for other in schema if other not in (content, name, "label")]:
        warnings.warn(f"The files hold {content!r}, and leave out {others}.", RecordKitWarning, stacklevel=2)
    return content, name


def _label(label: Any, classes: Any) -> str | None:
    if isinstance(label, float) and label.is_integer():  # as MXNet stores them
        label = int(label)
    if type(label) is int and isinstance(classes, list) and 0 <= label < len(classes):
        return str(classes[label])
    return None if label is None else str(label)


def _file_name(path: str, content: bytes | str) -> str:
    name = path.rpartition("/")[2]
    if not os.path.splitext(name)[1]:
        name += ".txt" if isinstance(content, str) else _ending(content)
    return safe_name(name)


def _ending(content: bytes) -> str:
    return next((ending for magic, ending in _ENDINGS.items() if re.match(magic, content, re.S)), ".bin")
