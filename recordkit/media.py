"""Fields of image and sound files, decoded into the tensors that a model takes. It needs the extra `media`.

Call these in `stream.map`, which decodes a batch on each core.
"""

from __future__ import annotations

import math
import secrets
import warnings
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from recordkit.arguments import count_or_none, one_of, whole_number
from recordkit.errors import RecordKitWarning, UsageError
from recordkit.formats.media import BrokenMediaError
from recordkit.kernels.order import derive_key, random_words
from recordkit.kernels.pixels import place_pixels
from recordkit.limits import MAX_IMAGE_PIXELS
from recordkit.tensor.dense import LAYOUTS, Tensor
from recordkit.tensor.lod import LoDTensor, assemble, bad_value, first_null, record_of
from recordkit.tensor.offsets import offsets_from_lengths

__all__ = ["decode_audio", "decode_images"]

Result = TypeVar("Result")

_AREAS, _ASPECTS, _TRIES = (0.08, 1.0), (3 / 4, 4 / 3), 10  # These are those of Inception's random resized crop.
_REMEDY = "Mend the file, or leave out all such records: convert with --check-media and --bad-rows FILE."


def decode_images(
    field: LoDTensor,
    size: int | Sequence[int],
    crop: str | None = "center",
    flip: bool = False,
    seed: int | None = None,
    layout: str = "NCHW",
) -> Tensor:
    """Return a field's images as one uint8 Tensor: upright, RGB, and resized by an antialiased bilinear filter.

    Args:
        field: The bytes of JPEG, PNG or WebP files, in any mixture. Lists of them give a LoDTensor with their offsets.
        size: A side, or `(height, width)`.
        crop: "center" takes the largest centred region of that shape. "random" takes 8% to 100% of the area, with an
            aspect of 3:4 to 4:3. None stretches the whole image.
        flip: Whether to mirror a random half of them.
        seed: It decides the random crops and flips. With `batch.seed` a resumed run gets the same. None draws afresh.
        layout: "NCHW" or "NHWC".
    """
    from recordkit.formats.media.images import Box, Picture, new_resizer

    (height, width), layout = _checked_size(size), one_of("layout", layout, LAYOUTS)
    if crop is not None:
        one_of("crop", crop, ("center", "random"))
    key = secrets.randbits(64) if seed is None else derive_key(whole_number("seed", seed))
    files = _Files(field, "decode_images")
    # Each image has its own stretch of random numbers, so neither its neighbours nor the options shift them.
    draws = random_words(key, len(files) * (2 * _TRIES + 3)).reshape(-1, 2 * _TRIES + 3) >> np.uint64(11)
    chances, resizer = (draws / 2**53).tolist(), new_resizer()
    images = np.empty((len(files), 3, height, width) if layout == "NCHW" else (len(files), height, width, 3), np.uint8)
    rows = images.reshape(len(files), 3 * height * width)

    def decode(index: int, content: bytes) -> None:
        picture, (mirror, *others) = Picture(content), chances[index]
        if crop == "random":
            box = _random_box(picture.width, picture.height, others)
        else:
            aspect = width / height if crop else picture.width / picture.height
            box = _centred_box(picture.width, picture.height, aspect)
        pixels = picture.resized(Box(*box), height, width, resizer)
        place_pixels(pixels, width, bool(flip) and mirror < 0.5, layout == "NCHW", rows[index])

    files.map(decode)
    return assemble(images, field.lod[:-1], layout=layout) if field.type.levels else Tensor(images, layout)


def decode_audio(field: LoDTensor, rate: int | None = None) -> LoDTensor:
    """Return a field's sounds as `float32[*]`: one channel, the mean of all, with full scale at 1.

    Args:
        field: The bytes of WAV, FLAC, Ogg or MP3 files, in any mixture. Lists of them give one more level.
        rate: The samples a second to resample to. None keeps each sound's own, with a warning if those differ.
    """
    from recordkit.formats.media.sounds import Sound

    rate, rates = count_or_none("rate", rate), set()

    def decode(_: int, content: bytes) -> np.ndarray:
        sound = Sound(content)
        rates.add(rate or sound.rate)
        return sound.samples(rate)

    waves = _Files(field, "decode_audio").map(decode)
    if len(rates) > 1:
        warnings.warn(
            f"The sounds of one batch have different rates, {' and '.join(map(str, sorted(rates)))} samples a second. "
            f"To bring them to one, pass rate={min(rates)}.",
            RecordKitWarning,
            stacklevel=2,
        )
    offsets = offsets_from_lengths([len(wave) for wave in waves])
    return assemble(np.concatenate([np.empty(0, np.float32), *waves]), [*field.lod[:-1], offsets])


class _Files:
    """The files in a field of bytes."""

    def __init__(self, field: Any, function: str) -> None:
        type = field.type if isinstance(field, LoDTensor) else f"a {field.__class__.__name__}"
        if getattr(type, "element", None) != "bytes":
            hint = " If it holds paths, convert with --load." if getattr(type, "element", None) == "string" else ""
            raise UsageError(f"{function}() takes a batch's field of bytes, which holds files, and not {type}.{hint}")
        if (row := first_null(field)) is not None:
            raise bad_value(field, row, "it is null. Leave out such records with dataset.filter().")
        self._field: LoDTensor = field

    def __len__(self) -> int:
        return len(self._field.lod[-1]) - 1

    def map(self, decode: Callable[[int, bytes], Result]) -> list[Result]:
        """Return `decode(index, content)` for each, or raise an error that names the first broken one's record."""
        field, results = self._field, list[Result]()
        try:
            for start, stop in pairwise(field.lod[-1].tolist()):
                results.append(decode(len(results), field.data[start:stop].tobytes()))
        except BrokenMediaError as error:
            raise bad_value(field, record_of(field, field.type.levels, len(results)), f"{error}. {_REMEDY}") from None
        return results


def _checked_size(size: Any) -> tuple[int, int]:
    sides = list(size) if np.ndim(size) == 1 else [size, size]
    if len(sides) != 2:
        raise UsageError(f"size is a side or (height, width), not {size!r:.80}.")
    height, width = (whole_number("size", side, least=1) for side in sides)
    if height * width > MAX_IMAGE_PIXELS:
        raise UsageError(f"size={size!r} is beyond the limit of {MAX_IMAGE_PIXELS:,} pixels. Choose a smaller one.")
    return height, width


def _centred_box(width: int, height: int, aspect: float) -> tuple[float, float, float, float]:
    """Return the left, top, width and height of the largest centred region that is `aspect` times as wide as high."""
    across, down = min(width, height * aspect), min(height, width / aspect)
    return (width - across) / 2, (height - down) / 2, across, down


def _random_box(width: int, height: int, chances: Sequence[float]) -> tuple[float, float, float, float]:
    """Draw areas and aspects until a region fits. In an image too narrow for that, take the centre."""
    left, top, *tries = chances
    for area, aspect in zip(tries[::2], tries[1::2], strict=True):
        area = width * height * (_AREAS[0] + area * (_AREAS[1] - _AREAS[0]))
        aspect = _ASPECTS[0] * (_ASPECTS[1] / _ASPECTS[0]) ** aspect
        across, down = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < across <= width and 0 < down <= height:
            return int(left * (width - across + 1)), int(top * (height - down + 1)), across, down
    return _centred_box(width, height, min(max(width / height, _ASPECTS[0]), _ASPECTS[1]))
