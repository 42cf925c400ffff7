"""An image file as upright pixels, resized from any part of it.

libjpeg-turbo decodes JPEG, Pillow reads the headers and all other formats, and fast_image_resize resamples. Each of
them works without the GIL.
"""

from __future__ import annotations

import contextlib
import io
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from recordkit.formats.media import BrokenMediaError, media_type, missing_extra, unknown_content
from recordkit.limits import MAX_IMAGE_PIXELS
from recordkit.threads import computed_once

try:
    import cykooz_resizer as resizing
    import simplejpeg
    from PIL import ExifTags, Image
except ModuleNotFoundError as error:
    raise missing_extra(error) from None

_JPEG_QUALITY = 90
# Decoding at a reduced scale is a cruder filter than ours, so it must leave this many pixels for each of the result's.
_LEAST_OVERSAMPLING = 2
# libjpeg warns both of lost pixels and of harmless oddities, such as padding between markers. These are the former.
_LOST_PIXELS = re.compile("premature end|bad Huffman|bad arithmetic|instead of RST", re.IGNORECASE)
_EXIF_MARKER, _SCAN_MARKER = b"\xe1", b"\xda"
_PILLOW_NAMES = {"image/jp2": "JPEG2000", "image/x-portable-anymap": "PPM"}
_BILINEAR = resizing.ResizeAlg.convolution(resizing.FilterType.bilinear)


class Box(NamedTuple):
    """A part of an upright image, in pixels that may be fractional."""

    left: float
    top: float
    width: float
    height: float


class _Turn(NamedTuple):
    """What sets stored pixels upright: first the transposition, and then the reversals."""

    transposes: bool = False
    reverses_rows: bool = False
    reverses_columns: bool = False


_TURNS = {
    2: _Turn(False, False, True),
    3: _Turn(False, True, True),
    4: _Turn(False, True, False),
    5: _Turn(True, False, False),
    6: _Turn(True, False, True),
    7: _Turn(True, True, True),
    8: _Turn(True, True, False),
}
"""These go by the orientation in EXIF. Any other value, or none, is upright."""


class Picture:
    """An image of which only the header has been read. `width` and `height` are those after EXIF rotation."""

    def __init__(self, content: bytes) -> None:
        self._content, self.type = content, media_type(content)
        if not self.type.startswith("image/"):
            raise unknown_content(content, "JPEG, PNG, WebP or other image that can be decoded")
        self._turn, plain_size = _Turn(), _size_of_plain_jpeg(content)
        width, height = self._size = plain_size or self._image.size
        if not 0 < width * height <= MAX_IMAGE_PIXELS:
            raise _too_large(f"{width:,} x {height:,}")
        if not plain_size and self.type != "image/tiff":  # Pillow turns a TIFF itself.
            with contextlib.suppress(Exception):  # Viewers, too, show an image with malformed EXIF as it is stored.
                # The PNG plugin's own method would decode the whole image.
                self._turn = _TURNS[Image.Image.getexif(self._image)[ExifTags.Base.Orientation]]
        self.width, self.height = (height, width) if self._turn.transposes else (width, height)

    @computed_once
    def _image(self) -> Image.Image:
        with _blaming_the_image():
            name = _PILLOW_NAMES.get(self.type) or self.type.removeprefix("image/").upper()
            return Image.open(io.BytesIO(self._content), formats=[name])

    @property
    def is_lost_in_jpeg(self) -> bool:
        """Whether it has transparency or further frames."""
        if self.type == "image/jpeg":
            return False
        if self._image.has_transparency_data and (self._pixels(1)[0] >> 24).min() < 255:
            return True
        with _blaming_the_image():
            return getattr(self._image, "is_animated", False)

    def check(self) -> None:
        """Raise unless all of it can be decoded."""
        self._pixels(8)

    def resized(self, box: Box, height: int, width: int, resizer: resizing.Resizer | None = None) -> bytes:
        """Return a part's rows of red, green, blue and a spare byte, resized by an antialiased bilinear filter."""
        spare = min(box.width / width, box.height / height) / _LEAST_OVERSAMPLING
        pixels, scale = self._pixels(next(scale for scale in (8, 4, 2, 1) if scale <= max(spare, 1)))
        turn, pixels = self._turn, pixels.T if self._turn.transposes else pixels
        rows, top, span_down = _span(box.top, box.height, self.height, scale, height, turn.reverses_rows)
        columns, left, span_across = _span(box.left, box.width, self.width, scale, width, turn.reverses_columns)
        part = pixels[:: -1 if turn.reverses_rows else 1, :: -1 if turn.reverses_columns else 1][rows, columns]
        # With a fourth channel, the filter is a third quicker.
        source = resizing.ImageData(part.shape[1], part.shape[0], resizing.PixelType.U8x4, part.tobytes())
        result = resizing.ImageData(width, height, resizing.PixelType.U8x4)
        options = resizing.ResizeOptions(_BILINEAR, False, resizing.CropBox(left, top, span_across, span_down))
        (resizer or resizing.Resizer()).resize(source, result, options)
        return result.get_buffer()

    def as_jpeg(self, shorter_side: int) -> bytes:
        """Return a JPEG whose shorter side is at most that. One that is so already keeps its bytes."""
        scale = min(shorter_side / min(self.width, self.height), 1)
        if scale == 1 and self.type == "image/jpeg":
            self.check()
            return self._content
        height, width = round(self.height * scale), round(self.width * scale)
        pixels = np.frombuffer(self.resized(Box(0, 0, self.width, self.height), height, width), np.uint8)
        try:
            return simplejpeg.encode_jpeg(pixels.reshape(height, width, 4), _JPEG_QUALITY, "RGBX", "420")
        except ValueError as error:
            raise BrokenMediaError(f"an image of {width:,} x {height:,} cannot be a JPEG ({error})") from None

    def _pixels(self, scale: int) -> tuple[np.ndarray, int]:
        """Return a uint32 for each stored pixel, and how many times smaller they are: `scale` if that saves work."""
        if self.type == "image/jpeg":
            width, height = (-(-side // scale) for side in self._size)
            # The library is given sizes and finds the scale. In a tiny image, several scales give the same size.
            least = {"min_height": height, "min_width": width} if scale > 1 and max(self._size) >= 64 else {}
            try:
                pixels = simplejpeg.decode_jpeg(self._content, "RGBX", **least)
                return pixels.view(np.uint32)[..., 0], scale if least else 1
            except ValueError as error:
                if _LOST_PIXELS.search(str(error)):
                    raise BrokenMediaError(f"the image is broken ({error})") from None
        with _blaming_the_image():
            image = self._image
            if image.mode == "F" or (image.mode, self.type) == ("I", "image/tiff"):
                raise BrokenMediaError("the image holds floats or 32-bit numbers, which have no agreed range")
            if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, and not scale them.
                image = Image.fromarray((np.asarray(image).clip(0, 0xFFFF) >> 8).astype(np.uint8))
            return np.asarray(image.convert("RGBA")).view(np.uint32)[..., 0], 1


def new_resizer() -> resizing.Resizer:
    """Return scratch memory for `Picture.resized`, which one thread can use again and again."""
    return resizing.Resizer()


def _size_of_plain_jpeg(content: bytes) -> tuple[int, int] | None:
    """Return the width and height of a JPEG with no EXIF. Pillow would take a tenth of a small one's time for that."""
    at = 2
    while content[at : at + 1] == b"\xff" and content[at + 1 : at + 2] not in (_EXIF_MARKER, _SCAN_MARKER):
        at += 2 + int.from_bytes(content[at + 2 : at + 4], "big")
    with contextlib.suppress(ValueError, KeyError):
        if content[at + 1 : at + 2] == _SCAN_MARKER:
            height, width, *_ = simplejpeg.decode_jpeg_header(content)
            return width, height
    return None


def _span(start: float, size: float, side: int, scale: int, new: int, is_reversed: bool) -> tuple[slice, float, float]:
    """Along one side, return the decoded pixels that the filter needs, and the box's start and size among those."""
    decoded = -(-side // scale)
    # A reduced image is padded at its stored end, which a reversal brings to the front.
    start, size = start / scale + (decoded - side / scale) * is_reversed, size / scale
    reach = math.ceil(max(size / new, 1))
    first, stop = max(int(start) - reach, 0), min(math.ceil(start + size) + reach, decoded)
    return slice(first, stop), start - first, min(size, stop - start)


def _too_large(size: str) -> BrokenMediaError:
    return BrokenMediaError(f"the image states a size of {size} pixels, and the limit is {MAX_IMAGE_PIXELS:,}")


@contextlib.contextmanager
def _blaming_the_image() -> Iterator[None]:
    try:
        yield
    except (BrokenMediaError, MemoryError):
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise _too_large(f"{int(re.findall('[0-9]+', str(error))[0]):,}") from None
    except Image.UnidentifiedImageError:
        raise BrokenMediaError("the image's header is broken") from None
    except Exception as error:  # Pillow's decoders raise anything from SyntaxError to struct.error.
        raise BrokenMediaError(f"the image is broken ({error})") from None
