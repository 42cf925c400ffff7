import numpy as np
import pytest

import recordkit as rk
from tests.conversion.helpers import converted, make_files, read_lines, tar, write_lines
from tests.media.files import Image, difference, encoded, jpeg, opened, picture, sound, tone, upright

pytestmark = pytest.mark.filterwarnings("error")


def test_images_shrink_upright_to_jpeg_and_small_ones_keep_their_size(tmp_path):
    files = {
        "wide.jpg": jpeg(900, 600),
        "turned.jpg": encoded(picture(300, 200), orientation=6),
        "tall.png": encoded(picture(100, 333).convert("RGBA"), "PNG"),
        "small.webp": encoded(picture(50, 40), "WEBP"),
        "small.jpg": jpeg(50, 64),
    }
    stored = {
        each["path"]: each["image"] for each in converted(make_files(tmp_path / "in", files), tmp_path, resize=64)
    }
    sizes = {"wide.jpg": (96, 64), "turned.jpg": (64, 96), "tall.png": (64, 213), "small.webp": (50, 40)}
    for name, size in sizes.items():
        assert (opened(stored[name]).format, upright(stored[name]).size) == ("JPEG", size)
        assert difference(np.asarray(upright(stored[name])), upright(files[name]).resize(size, Image.BILINEAR)) < 4
    assert stored["small.jpg"] == files["small.jpg"]


def test_the_bytes_are_the_same_for_any_number_of_threads(tmp_path):
    make_files(tmp_path / "in", {f"{n % 3}/{n}.jpg": jpeg(seed=n) for n in range(30)})
    for jobs in 1, 4:
        rk.convert(tmp_path / "in", tmp_path / f"{jobs}.rio", resize=20, jobs=jobs)
    assert (tmp_path / "1.rio").read_bytes() == (tmp_path / "4.rio").read_bytes()


@pytest.mark.parametrize("options", [{"check_media": True}, {"resize": 32}, {"resize": 500}])
@pytest.mark.parametrize("broken", [jpeg(300, 200)[:2000], b"<html>"], ids=["cut", "no image"])
def test_a_broken_image_is_a_bad_row(tmp_path, options, broken):
    folder = make_files(tmp_path / "in", {"cat/1.jpg": jpeg(), "cat/2.jpg": broken, "dog/3.jpg": jpeg()})
    with pytest.raises(rk.RecordKitError, match=r"cat/2\.jpg, field 'image': .* --bad-rows FILE"):
        rk.convert(folder, tmp_path / "a.rio", **options)
    assert not (tmp_path / "a.rio").exists()
    records = converted(folder, tmp_path, bad_rows=tmp_path / "bad.jsonl", **options)
    assert sorted((each["path"], each["label"]) for each in records) == [("cat/1.jpg", 0), ("dog/3.jpg", 1)]
    assert [each["text"] for each in read_lines(tmp_path / "bad.jsonl")] == ['{"label": 0, "path": "cat/2.jpg"}']


def test_sounds_are_checked_and_stored_as_they_are(tmp_path):
    files = {f"yes/a.{format.lower()}": sound(tone(), format) for format in ("WAV", "FLAC", "OGG", "MP3")}
    make_files(tmp_path / "in", files | {"no/cut.wav": sound(tone())[:999]})
    records = converted(tmp_path / "in", tmp_path, check_media=True, bad_rows=tmp_path / "bad.jsonl")
    assert {each["path"]: each["audio"] for each in records} == files and {each["label"] for each in records} == {1}
    assert "cut short" in read_lines(tmp_path / "bad.jsonl")[0]["reason"]


def test_files_that_are_all_broken_are_known_by_their_names(tmp_path):
    make_files(tmp_path, {"a.jpg": b"<html>", "a.tar": tar([("1.jpg", b"<html>"), ("1.cls", b"3")])})
    with pytest.raises(rk.RecordKitError, match="line 1, field 'file_bytes': this is no JPEG"):
        converted(write_lines(tmp_path / "a.jsonl", [{"file": "a.jpg"}]), tmp_path, load="file", check_media=True)
    with pytest.raises(rk.RecordKitError, match="sample '1', field 'jpg': this is no JPEG"):
        converted(tmp_path / "a.tar", tmp_path, check_media=True)


def test_other_bytes_and_nulls_are_left_alone(tmp_path):
    records = [{"frames": [jpeg(), None], "hash": hash} for hash in (b"\xff\xd8\xff\0", b"abcd", b"efgh")]
    stored = converted(records, tmp_path, resize=30, check_media=True)
    assert [each["hash"] for each in stored] == [each["hash"] for each in records]
    assert {(opened(each["frames"][0]).size, each["frames"][1]) for each in stored} == {((45, 30), None)}


def test_an_mxnet_file_is_resized(tmp_path):
    rk.convert([{"image": jpeg(), "label": 2.0}], tmp_path / "a.rec")
    (record,) = converted(tmp_path / "a.rec", tmp_path, resize=30)
    assert (opened(record["image"]).size, record["label"]) == ((45, 30), 2)


@pytest.mark.parametrize(
    ("record", "options", "message"),
    [
        ({"path": "a.jpg"}, {"resize": 8}, "--resize is ignored.* --load"),
        ({"path": "a.jpg"}, {"check_media": True}, "--check-media is ignored"),
        (
            {"a": encoded(Image.new("RGBA", (9, 9)), "PNG"), "n": 1},
            {"resize": 8},
            "images in 'a', 2 in all, had transparency",
        ),
        ({"a": jpeg(), "mask": encoded(picture(), "PNG")}, {"resize": 8}, "JPEGs of 'a' and 'mask'"),
    ],
)
def test_what_is_ignored_or_lost_is_told(tmp_path, record, options, message):
    with pytest.warns(rk.RecordKitWarning, match=message):
        assert len(converted([record] * 2, tmp_path, **options)) == 2
