import sys

import recordkit as rk
from recordkit.dataset.answers import answers
from recordkit.dataset.dataset import view_of
from recordkit.dataset.statistics import statistics
from tests.media.files import encoded, jpeg, picture, sound, tone


def answered(folder, files):
    rk.convert([{"file": each} for each in files], folder / "a.rio")
    (field,) = statistics(view_of(rk.open(folder / "a.rio")), {}, 4, lambda *_: None).values()
    assert field["lengths"]["padding_share"] is None
    return dict(answers(field))


def test_images_are_measured_upright(tmp_path):
    files = [jpeg(90, 60), jpeg(90, 60), encoded(picture(200, 10), "PNG", orientation=6), b"junk", None]
    assert answered(tmp_path, files) == {
        "images": "2 jpeg, 1 png, 1 that cannot be read",
        "width": "10 to 90 pixels, median 90",
        "height": "60 to 200 pixels, median 60",
        "distinct": "3",
    }


def test_sounds_are_added_up(tmp_path):
    files = [sound(tone(27, 8000), "FLAC", 8000), sound(tone(4.5)), sound(tone(4.5), "MP3")]
    assert answered(tmp_path, files) == {
        "audio": "1 flac, 1 wav, 1 mp3",
        "duration": "0.01 hours in all; each 4.5 to 27 seconds, median 4.5",
        "rates": "16,000 Hz (2), 8,000 Hz (1)",
        "channels": "1 (3)",
        "distinct": "3",
    }


def test_without_the_extra_it_says_what_is_missing(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "recordkit.formats.media.images", raising=False)
    monkeypatch.setitem(sys.modules, "simplejpeg", None)
    assert answered(tmp_path, [jpeg()])["images"] == "to see their sizes, install the extra `media`"
