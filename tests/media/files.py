"""Images and sounds for the tests. Importing this skips a module where the extra `media` is missing."""

import io

import numpy as np

from tests.needs import need_module

Image, ImageOps, soundfile = map(need_module, ["PIL.Image", "PIL.ImageOps", "soundfile"])
for name in ("simplejpeg", "cykooz_resizer", "soxr"):
    need_module(name)


def picture(width=90, height=60, seed=0):
    """Return smooth colours with no symmetry, so that a wrong turn or crop shows."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.BICUBIC)


def encoded(image, format="JPEG", orientation=None, **options):
    if orientation:
        options["exif"] = exif = Image.Exif()
        exif[0x0112] = orientation
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def jpeg(width=90, height=60, seed=0):
    return encoded(picture(width, height, seed))


def opened(content):
    return Image.open(io.BytesIO(content))


def upright(content):
    return ImageOps.exif_transpose(opened(content)).convert("RGBA").convert("RGB")


def difference(ours, theirs):
    assert ours.shape == np.shape(theirs)
    return np.abs(ours.astype(int) - np.asarray(theirs)).mean()


def tone(seconds=1.0, rate=16000, pitch=440):
    return (0.5 * np.sin(2 * np.pi * pitch * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def sound(samples, format="WAV", rate=16000, subtype=None):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=format)
    return file.getvalue()
