import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordkit as rk
from recordkit import media, ops
from recordkit.kernels import twin_of
from recordkit.kernels.pixels import place_pixels
from tests.conversion.helpers import tar
from tests.media.files import Image, ImageOps, difference, encoded, jpeg, opened, picture, upright
from tests.needs import need_module


def decoded(files, size, **options):
    return media.decode_images(rk.LoDTensor.from_list(files, "bytes"), size, layout="NHWC", **options).data


KINDS = {
    "baseline": lambda image: encoded(image),
    "4:4:4": lambda image: encoded(image, subsampling=0),
    "progressive": lambda image: encoded(image, progressive=True),
    "grey": lambda image: encoded(image.convert("L")),
    "cmyk": lambda image: encoded(image.convert("CMYK")),
    "padded jpeg": lambda image: encoded(image)[:-2] + b"padding" * 9 + b"\xff\xd9",
    "malformed exif": lambda image: encoded(image, exif=b"Exif\0\0nonsense"),
    "palette": lambda image: encoded(image.convert("P"), "PNG", transparency=bytes([0, 128])),
    "alpha": lambda image: encoded(Image.merge("RGBA", [*image.split(), image.split()[0]]), "PNG"),
    "one bit": lambda image: encoded(image.convert("1"), "PNG"),
    **{name: lambda image, name=name: encoded(image, name) for name in ("PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM")},
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("height", "width"), [(32, 32), (25, 70), (100, 80)])
def test_each_kind_of_file_gives_pillows_pixels(kind, height, width):
    content = KINDS[kind](picture(91, 60))
    image = opened(content).convert("RGBA").convert("RGB")
    assert (
        difference(decoded([content], (height, width))[0], ImageOps.fit(image, (width, height), Image.BILINEAR)) < 1.2
    )
    assert difference(decoded([content], (height, width), crop=None)[0], image.resize((width, height), 2)) < 1.2


def test_sixteen_bits_are_scaled_and_not_clipped():
    ramp = np.arange(256, dtype=np.uint16).reshape(16, 16)
    assert np.array_equal(decoded([encoded(Image.fromarray(ramp * 257), "PNG")], 16)[0], np.dstack([ramp] * 3))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("format", "scale"), [("JPEG", 1), ("JPEG", 9), ("PNG", 1), ("WEBP", 1), ("TIFF", 1)])
def test_exif_rotation_is_applied_also_at_a_reduced_scale(orientation, format, scale):
    content = encoded(picture(73 * scale, 49 * scale), format, orientation)
    assert difference(decoded([content], (24, 20))[0], ImageOps.fit(upright(content), (20, 24), Image.BILINEAR)) < 0.7


def test_a_large_photo_is_decoded_at_a_reduced_scale_and_stays_antialiased(monkeypatch):
    simplejpeg, shapes = need_module("simplejpeg"), []
    decode = simplejpeg.decode_jpeg
    monkeypatch.setattr(simplejpeg, "decode_jpeg", lambda *a, **k: shapes.append((p := decode(*a, **k)).shape) or p)
    stripes = np.broadcast_to(np.arange(1600) // 3 % 2 * 255, (1200, 1600)).astype(np.uint8)
    pixels = decoded([encoded(Image.fromarray(stripes), quality=95)], 70)
    assert shapes == [(150, 200, 4)] and abs(pixels.mean() - 127.5) < 2 and pixels.std() < 12


@given(
    *[st.integers(1, 150)] * 2,
    *[st.integers(1, 40)] * 2,
    st.integers(1, 8),
    st.sampled_from(["center", "random", None]),
)
def test_any_size_gives_any_other(width, height, new_width, new_height, orientation, crop):
    content = encoded(Image.new("RGB", (width, height), (200, 100, 50)), orientation=orientation)
    pixels = decoded([content], (new_height, new_width), crop=crop, seed=width)
    assert pixels.shape == (1, new_height, new_width, 3) and np.abs(pixels - np.array([200, 100, 50])).max() <= 3


def test_random_crops_have_the_usual_areas_and_aspects_and_half_are_flipped():
    across, down = np.meshgrid(np.arange(256), np.arange(256))
    content = encoded(Image.fromarray(np.dstack([across, down, down]).astype(np.uint8)), "BMP")
    pixels = decoded([content] * 400, 64, crop="random", flip=True, seed=1).astype(int)
    widths, heights = ((pixels[:, -1, -1, side] - pixels[:, 0, 0, side]) * 64 / 63 for side in (0, 1))
    areas, aspects = abs(widths) * heights / 256**2, abs(widths) / heights
    assert 0.07 < areas.min() < 0.1 and 0.9 < areas.max() < 1.02 and 0.4 < areas.mean() < 0.56
    assert 0.72 < aspects.min() < 0.78 and 1.28 < aspects.max() < 1.38 and 0.4 < (widths < 0).mean() < 0.6
    assert pixels[:, 0, 0, 1].min() < 5 and pixels[:, 0, 0, 1].max() > 130


def test_a_seed_decides_and_none_draws_afresh():
    def crops(seed, count=4):
        return decoded([jpeg()] * count, 16, crop="random", flip=True, seed=seed)

    assert np.array_equal(crops(5), crops(5, count=6)[:4]) and not np.array_equal(crops(5)[0], crops(5)[1])
    assert not np.array_equal(crops(5), crops(6)) and not np.array_equal(crops(None), crops(None))


def test_a_resumed_stream_gets_the_same_crops(tmp_path):
    rk.convert([{"image": jpeg(seed=n)} for n in range(20)], tmp_path / "a.rio")

    def stream():
        batches = rk.open(tmp_path / "a.rio").stream(batch_size=4, shuffle=True)
        return batches.map(lambda batch: media.decode_images(batch[1:]["image"], 8, "random", True, batch[1:].seed))

    whole, stopped, resumed = list(stream()), stream(), stream()
    next(iter(stopped))
    resumed.load_state_dict(stopped.state_dict())
    assert np.array_equal([each.data for each in resumed], [each.data for each in whole[1:]])


def test_the_image_ops_and_torch_obey_the_layout(tmp_path):
    rk.convert([{"image": jpeg(seed=n)} for n in range(3)], tmp_path / "a.rio")
    field = rk.open(tmp_path / "a.rio").take([0, 1, 2])["image"]
    first, last = (media.decode_images(field, (8, 12), layout=layout) for layout in ("NCHW", "NHWC"))
    assert (first.shape, first.layout, last.layout, first.dtype) == ((3, 3, 8, 12), "NCHW", "NHWC", np.uint8)
    pooled = [ops.pool2d(ops.cast(each, "float32"), 2, "max", pool_stride=2).data for each in (first, last)]
    assert np.array_equal(pooled[0], pooled[1].transpose(0, 3, 1, 2))
    torch = need_module("torch")
    stream = rk.open(tmp_path / "a.rio").stream(batch_size=3)
    (batch,) = stream.map(lambda batch: {"image": media.decode_images(batch["image"], (8, 12))}).to_loader()
    assert torch.equal(batch["image"], torch.from_numpy(first.data))


def test_lists_of_images_keep_their_offsets_and_no_images_give_no_rows():
    frames = media.decode_images(rk.LoDTensor.from_list([[jpeg()] * 2, [], [jpeg()]]), 4)
    assert (frames.type, frames.lengths.tolist(), frames.layout) == ("uint8[*,3,4,4]", [2, 0, 1], "NCHW")
    assert decoded([], 4).shape == (0, 4, 4, 3)


@pytest.mark.parametrize("name", ["a.rec", "a.tar"])
def test_mxnet_and_webdataset_files_decode_alike(tmp_path, name):
    files = [jpeg(seed=n) for n in range(3)]
    if name == "a.rec":
        rk.convert([{"image": each, "label": 1.0} for each in files], tmp_path / name)
        field = rk.open(tmp_path / name).take(range(3))["image"]
    else:
        (tmp_path / name).write_bytes(tar([(f"{n}.jpg", each) for n, each in enumerate(files)]))
        rk.convert(tmp_path / name, tmp_path / "a.rio")
        field = rk.open(tmp_path / "a.rio").take(range(3))["jpg"]
    assert np.array_equal(media.decode_images(field, 16, layout="NHWC").data, decoded(files, 16))


def of_size(format, side):
    content = bytearray(encoded(picture(), format))
    if format == "JPEG":
        struct.pack_into(">HH", content, content.index(b"\xff\xc0") + 5, side, side)
    else:
        struct.pack_into(">II", content, 16, side, side)
        struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    return bytes(content)


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (jpeg(300, 200)[:2000], "Premature end"),
        (jpeg(300, 200)[:2000] + b"\xff\xd9", "premature end"),
        (jpeg()[:100], "broken"),
        (encoded(picture(), "PNG")[:500], "truncated"),
        (encoded(picture(), "WEBP")[:200], "broken"),
        (b"<html>Not found", "starts with b'<html>"),
        (b"", "it is empty"),
        (None, "it is null"),
        (of_size("JPEG", 60000), "60,000 x 60,000 pixels, and the limit"),
        (of_size("PNG", 12000), "12,000 x 12,000 pixels, and the limit"),
        (of_size("PNG", 1_000_000), "1,000,000,000,000 pixels, and the limit"),
    ],
    ids=range(11),
)
def test_a_broken_image_is_named_by_file_and_record(tmp_path, content, cause):
    rk.convert([{"photo": content if n == 13 else jpeg()} for n in range(20)], tmp_path / "a.rio")
    stream = rk.open(tmp_path / "a.rio").stream(batch_size=6, shuffle=True)
    with pytest.raises(rk.RecordKitError, match=rf"a\.rio, record 13, field 'photo': .*{cause}"):
        list(stream.map(lambda batch: media.decode_images(batch["photo"], 8)))


@given(st.sampled_from(sorted(KINDS)), st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), max_size=4))
@pytest.mark.filterwarnings("ignore")
def test_changed_bytes_give_pixels_or_our_error(kind, changes):
    content = bytearray(KINDS[kind](picture(20, 12)))
    for place, value in changes:
        content[place % len(content)] = value
    try:
        assert decoded([bytes(content)], 4).shape == (1, 4, 4, 3)
    except rk.RecordKitError as error:
        assert str(error).startswith("record 0 of a batch: ")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"field": rk.LoDTensor.from_list(["a.jpg"])}, "convert with --load"),
        ({"field": [b"x"]}, "not a list"),
        ({"size": 0}, "size must be"),
        ({"size": (1, 2, 3)}, "a side or"),
        ({"size": 100_000}, "beyond the limit"),
        ({"crop": "centre"}, "Did you mean 'center'"),
        ({"layout": "CHW"}, "Did you mean 'NCHW'"),
        ({"seed": 0.5}, "seed must be"),
    ],
)
def test_wrong_arguments_are_named(arguments, message):
    with pytest.raises(rk.RecordKitError, match=message):
        media.decode_images(**{"field": rk.LoDTensor.from_list([jpeg()]), "size": 8} | arguments)


@given(st.integers(1, 70), st.integers(1, 3), st.booleans(), st.booleans())
def test_the_kernel_places_pixels_as_its_twin_does(width, height, mirrors, is_planar):
    rgbx, (ours, twins) = (
        np.random.default_rng(0).bytes(4 * width * height),
        np.empty((2, 3 * width * height), np.uint8),
    )
    place_pixels(rgbx, width, mirrors, is_planar, ours)
    twin_of(place_pixels)(rgbx, width, mirrors, is_planar, twins)
    assert np.array_equal(ours, twins)
    with pytest.raises(ValueError):
        place_pixels(rgbx, width, mirrors, is_planar, ours[1:])
