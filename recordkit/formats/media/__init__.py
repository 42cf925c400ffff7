"""Image and sound files, one at a time. `images` and `sounds` need the extra `media`, and this module does not."""

from __future__ import annotations

import re
from collections import Counter

import numpy as np

from recordkit.errors import UsageError
from recordkit.tensor.lod import LoDTensor

_PHOTOS = (".jpg", ".jpeg", ".jfif", ".jpe", ".jp2", ".jxl", ".webp", ".avif", ".heic", ".heif")
IMAGE_EXTENSIONS = (*_PHOTOS, ".png", ".gif", ".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".pbm")
SOUND_EXTENSIONS = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".sph")

MAGIC_BYTES = 16
_FILES_LOOKED_AT = 100
_MAGICS = {
    "image/jpeg": rb"\xff\xd8\xff",
    "image/png": rb"\x89PNG",
    "image/webp": rb"RIFF.{4}WEBP",
    "image/gif": rb"GIF8[79]a",
    "image/bmp": rb"BM.{4}\x00{4}",
    "image/tiff": rb"II\*\x00|MM\x00\*",
    "image/avif": rb".{4}ftypavi[fs]",
    "image/jp2": rb".{4}jP  ",
    "image/x-portable-anymap": rb"P[1-6]\s+[#\d]",
    "audio/wav": rb"(?:RIF[FX]|RF64).{4}WAVE",
    "audio/flac": rb"fLaC",
    "audio/ogg": rb"OggS\x00",
    "audio/mpeg": rb"ID3[\x02-\x04]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    "audio/aiff": rb"FORM.{4}AIF[FC]",
    "audio/x-nist": rb"NIST_1A",
}
_TYPES, _ANY_MAGIC = list(_MAGICS), re.compile(b"|".join(b"(%b)" % magic for magic in _MAGICS.values()), re.DOTALL)


class BrokenMediaError(Exception):
    """A file cannot be decoded. The message has the cause, and whoever knows the record adds place and remedy."""


class MissingExtraError(UsageError, ModuleNotFoundError):
    """A library of the extra `media` is not installed."""


def missing_extra(error: ModuleNotFoundError) -> MissingExtraError:
    return MissingExtraError(
        f"{error}. Images and sounds are decoded by the libraries of the extra `media`: "
        "pip install pillow simplejpeg cykooz.resizer soundfile soxr"
    )


def media_type(content: bytes) -> str:
    r"""Return the media type of a file by its first `MAGIC_BYTES`, or "" if it is no image or sound that is decoded.

    >>> media_type(b"\xff\xd8\xff\xe0"), media_type(b"fLaC"), media_type(b"<html>")
    ('image/jpeg', 'audio/flac', '')
    """
    match = _ANY_MAGIC.match(content)
    return _TYPES[match.lastindex - 1] if match and match.lastindex else ""


def unknown_content(content: bytes, wanted: str) -> BrokenMediaError:
    """Return the error for a file that is not `wanted`. Its start often tells what it is, such as a page of errors."""
    start = f"it starts with {content[:MAGIC_BYTES]!r}" if content else "it is empty"
    return BrokenMediaError(f"this is no {wanted}: {start}")


def media_held(field: LoDTensor) -> str | None:
    """Return "image" or "audio" if at least half of the first files in a field of bytes are such, or else None.

    A single value tells little, as one in ten thousand hashes or embeddings starts like an MP3.
    """
    offsets = field.lod[-1]
    starts = np.flatnonzero(np.diff(offsets))[:_FILES_LOOKED_AT]
    heads = (field.data[offsets[at] : offsets[at + 1]][:MAGIC_BYTES].tobytes() for at in starts)
    kinds = Counter(media_type(head).partition("/")[0] for head in heads)
    kind = max(("image", "audio"), key=kinds.__getitem__)
    return kind if 0 < len(starts) <= 2 * (kinds["image"] + kinds["audio"]) else None
