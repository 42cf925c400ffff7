"""The formats that are not RecordIO, by their first bytes, so that a healthy file is never taken for a damaged one."""

from __future__ import annotations

import re
from typing import NamedTuple

HEAD_BYTES = 4096
MEGATRON_MAGIC = b"MMIDIDX\x00\x00"


class ForeignFormat(NamedTuple):
    title: str
    magic: bytes
    """The start of the content matches this pattern."""
    kind: str | None = None
    """This is the name by which conversion knows the format."""
    remedy: str | None = None
    """A format that cannot be converted has the way to its data here."""
    encloses: bool = False
    """It may hold whole RecordIO files, and no damage would imitate its magic."""


COMPRESSIONS = {
    "gzip": rb"\x1f\x8b\x08",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd starts with a frame that is to be skipped.
    "bzip2": rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\x00",
}
_ZIP_OF = rb"PK\x03\x04.{26}"  # The name of the first member comes next.
_OFFICE = rb"\[Content_Types\]\.xml|_rels/|docProps/|xl/|mimetype.{0,64}application/vnd\.oasis"
_OLD_OFFICE = rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_IMAGE = (
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF.{4}WEBP|II\*\x00|MM\x00\*|BM.{4}\x00{4}|P[4-6]\s+[#\d]"
    rb"|.{4}(?:ftyp(?:avif|hei[cx]|mif1)|jP  |JXL )|\xff\x0a"
)
_SOUND_OR_VIDEO = rb"RIFF.{4}(?:WAVE|AVI )|fLaC\x00|OggS\x00|ID3[\x02-\x04]|\xff[\xf2\xf3\xfb]|.{4}ftyp|\x1aE\xdf\xa3"
_LOAD = "Load it in Python, and pass its records, frame or arrays to rk.convert."

WORKBOOK = ForeignFormat(
    "a workbook or another office document",
    _ZIP_OF + b"(?:" + _OFFICE + b")|" + _OLD_OFFICE,
    remedy="Save the sheet as CSV (in Excel, CSV UTF-8), and convert that.",
)
_FORMATS = (
    # A tar comes first, as it starts with a file's name, which may look like anything.
    ForeignFormat("a tar archive", rb".{257}ustar(?:  )?\x00", "tar", encloses=True),
    WORKBOOK,
    ForeignFormat("a NumPy archive", _ZIP_OF + rb"[^\x00]{1,200}?\.npy", "npz", encloses=True),
    ForeignFormat("a PyTorch file", _ZIP_OF + rb"[^/\x00]{1,200}/data\.pkl", remedy=_LOAD),
    ForeignFormat("a zip archive", rb"PK\x03\x04|PK\x05\x06\x00{4}", "zip", encloses=True),
    ForeignFormat("Parquet", rb"PAR1", "parquet", encloses=True),
    ForeignFormat("Arrow", rb"ARROW1", "arrow", encloses=True),
    ForeignFormat("an Arrow stream", rb"\xff\xff\xff\xff.{3}\x00[^\x00]\x00{3}", "arrow"),
    ForeignFormat("a NumPy array", rb"\x93NUMPY", "npy", encloses=True),
    ForeignFormat("an IDX array", rb"\x00\x00[\x08\x09\x0b-\x0e][\x01-\x20]", "idx"),
    ForeignFormat("a Megatron index", MEGATRON_MAGIC, "megatron"),
    ForeignFormat("a pickle", rb"\x80(?:[\x02\x03][](}c]|[\x04\x05]\x95)", remedy=_LOAD),
    ForeignFormat("a safetensors file", rb'.{3}\x00{5}\{"', remedy=_LOAD),
    ForeignFormat("HDF5", rb"\x89HDF\r\n|MATLAB 7\.3 MAT", remedy=_LOAD),
    ForeignFormat("a MATLAB file", rb"MATLAB 5\.0 MAT", remedy=_LOAD),
    ForeignFormat("an SQLite database", rb"SQLite format 3\x00", remedy=_LOAD),
    ForeignFormat("Avro", rb"Obj\x01", remedy=_LOAD),
    ForeignFormat("ORC", rb"ORC.{0,64}[\x00-\x08]", remedy=_LOAD),
    ForeignFormat("a PDF", rb"%PDF-\d", remedy=_LOAD),
    ForeignFormat("an image", _IMAGE),
    ForeignFormat("sound or video", _SOUND_OR_VIDEO, remedy=_LOAD),
    ForeignFormat(
        "7z, RAR or LZ4 data", rb"7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18", remedy="Unpack it, and convert that."
    ),
    *(ForeignFormat(f"{name} data", magic) for name, magic in COMPRESSIONS.items()),
    ForeignFormat(
        "text", rb"(?:\xef\xbb\xbf)?\s*[\[{](?!.{0,2}\x00{5})", "json"
    ),  # The zeros would be a record's length.
    ForeignFormat("text", rb"(?:[\t\n\r -\xff]\x00){8}|(?:\x00[\t\n\r -\xff]){8}"),  # This is UTF-16 with no BOM.
    ForeignFormat("text", rb"\xff\xfe|\xfe\xff|[^\x00\x02-\x08\x0e-\x19\xff][^\x00\x02-\x08\x0e-\x19]*\Z"),
)


def foreign_format(head: bytes) -> ForeignFormat | None:
    r"""Return the format of a file whose first `HEAD_BYTES` these are, if it is a well-known one.

    >>> foreign_format(b"PAR1\x15\x00").title, foreign_format(b"a,b\n1,2\n").title, foreign_format(bytes(100))
    ('Parquet', 'text', None)
    """
    return next((each for each in _FORMATS if re.match(each.magic, head, re.DOTALL)), None)
