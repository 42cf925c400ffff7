"""Records as cards, with their pictures and sounds."""

from __future__ import annotations

import base64
import reprlib
import struct
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from recordkit.dataset.display import number_text, shortened, size_text
from recordkit.dataset.metadata import class_names_of
from recordkit.dataset.report.markup import Html, tag
from recordkit.formats.media import media_type
from recordkit.tensor.lod import LoDTensor
from recordkit.views.base import View
from recordkit.views.reading import RecentChunks

_FIELDS, _CHARACTERS, _VALUES = 30, 400, 1 << 16
_PICTURE_BYTES, _PICTURE_SIDE = 2 << 20, 256
# Browsers show these. SVG is left out, being a document rather than a picture.
_PICTURES = [f"image/{name}" for name in ("png", "jpeg", "gif", "webp", "bmp", "avif")]
_SOUNDS = [f"audio/{name}" for name in ("wav", "flac", "ogg", "mpeg")]
_PNG_COLOURS = {1: 0, 3: 2, 4: 6}  # by the number of channels


def samples_html(view: View, metadata: dict[str, Any], rows: Iterable[int]) -> Html:
    cards, narrow, recent = [], True, RecentChunks(view)
    for row in rows:
        pictures, facts = [], []
        for name, tensor in list(recent.record(row).items())[:_FIELDS]:
            if picture := _picture(name, tensor):
                pictures.append(picture)
            else:
                value = _value(tensor, class_names_of(metadata, name))
                facts += [tag("dt", name), tag("dd", value)]
                narrow &= len(value) < 80
        narrow &= any(each.startswith("<img") for each in pictures)
        cards.append(tag("article", tag("small", f"record {row:,}"), *pictures, tag("dl", *facts), class_="card"))
    return tag("div", *cards, class_="samples pictures" if narrow else "samples")


def _value(tensor: LoDTensor, class_names: list[Any] | None) -> str:
    """The one record of `tensor`, in brief."""
    if tensor.valid() is not None:
        return tag("span", "null", class_="null")
    if tensor.type == "string":
        return shortened(tensor.data[: 4 * _CHARACTERS].tobytes().decode(errors="replace"), _CHARACTERS)
    if tensor.type == "bytes" or tensor.data.size > _VALUES:
        return f"{size_text(tensor.data.nbytes)} of {tensor.type}"
    (value,) = tensor.tolist()
    if type(value) is int and class_names and 0 <= value < len(class_names):
        return shortened(f"{value} ({class_names[value]})", _CHARACTERS)
    if isinstance(value, list | dict):
        return tag("code", shortened(_Brief().repr(value), _CHARACTERS))
    return shortened(str(tensor.data[0] if tensor.type.is_number else value), _CHARACTERS)


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxlist, self.maxstring = 3, 16, 120

    def repr_float(self, value: float, level: int) -> str:
        return number_text(value).replace(",", "")


def _picture(name: str, tensor: LoDTensor) -> Html | None:
    if tensor.valid() is not None:
        return None
    if tensor.type == "bytes" and len(tensor.data) <= _PICTURE_BYTES:
        encoded, style = tensor.data.tobytes(), ""
    elif (pixels := _pixels(tensor)) is not None:
        step = -(-max(pixels.shape[:2]) // _PICTURE_SIDE)
        encoded, style = _png(pixels[::step, ::step]), "small" if max(pixels.shape[:2]) < 128 else ""
    else:
        return None
    if (type := media_type(encoded)) not in (*_PICTURES, *_SOUNDS):
        return None
    source = f"data:{type};base64,{base64.b64encode(encoded).decode()}"
    if type in _SOUNDS:
        return tag("audio", src=source, title=name, controls="")
    return tag("img", src=source, alt=name, title=name, class_=style)


def _pixels(tensor: LoDTensor) -> np.ndarray | None:
    """The one record as height, width and channels, if it has the shape of a picture."""
    if tensor.type.element != "uint8" or tensor.lod or tensor.data.ndim not in (3, 4):
        return None
    pixels = np.atleast_3d(tensor.data[0])
    if pixels.shape[2] not in _PNG_COLOURS:
        pixels = pixels.transpose(1, 2, 0)
    return pixels if pixels.shape[2] in _PNG_COLOURS and min(pixels.shape[:2]) > 1 else None


def _png(pixels: np.ndarray) -> bytes:
    height, width, channels = pixels.shape
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))  # each starts with its filter, and 0 is none
    header = struct.pack(">IIBB3x", width, height, 8, _PNG_COLOURS[channels])
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
