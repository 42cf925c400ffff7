"""Files with a footer that were joined end to end, as by `cat`.

Only the last footer is seen, and its offsets lead into the first file. So rows would be lost, and others misread.
"""

from __future__ import annotations

from typing import BinaryIO

from recordkit.errors import RecordKitError

SEARCH_BYTES = 16 << 20
_LEAST_FOOTER_BYTES = 32


def check_one_file(name: str, stream: BinaryIO, magic: bytes, data_end: int, search_bytes: int = SEARCH_BYTES) -> None:
    """Refuse several files that each start with `magic`, and end with a footer, its length and `magic`.

    The last footer says that the data stops at `data_end`. Earlier files have moved it away from there by their own
    size. A sound file has only its indexes in that gap, so the search goes back a little from where the gap points.
    """
    tail = stream.seek(stream.seek(0, 2) - len(magic) - 4)
    gap = tail - int.from_bytes(stream.read(4), "little") - data_end
    if gap < _LEAST_FOOTER_BYTES:
        return
    start = stream.seek(max(gap - search_bytes, 0))
    text = stream.read(gap + len(magic) - start)
    seam = text.rfind(2 * magic)
    footer_bytes = int.from_bytes(text[max(seam - 4, 0) : max(seam, 0)], "little")
    # A value may hold the magic too, but hardly after a length that would suit a footer.
    if _LEAST_FOOTER_BYTES <= footer_bytes < start + seam:
        raise another_file(name, start + seam + len(magic))


def another_file(name: str, offset: int) -> RecordKitError:
    return RecordKitError(
        f"{name}, byte {offset}: another file starts here, as if several were joined with cat, which this format "
        "does not allow. Give the original files as the inputs, or cut this one in two at that byte."
    )
