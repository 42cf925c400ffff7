import base64
import io
import json
import os
import re
import subprocess
import wave
from urllib.parse import unquote

import numpy as np
import pytest

import recordkit as rk
from recordkit_cli.main import run
from tests.needs import need_module, need_program

EVIL = "</title></style>\"'><script>document.title='run'</script><img src=x onerror=alert(1)>"

# The page allows no script, so it is looked at from a frame around it.
INSPECTOR = """<iframe src="page.html" width="1200" onload="
  const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  document.body.textContent = btoa(encodeURIComponent(JSON.stringify({
    title: page.title,
    text: page.body.innerText,
    scripts: all('script').length,
    pictures: all('img').map(img => [img.naturalHeight, img.naturalWidth]),
    tallestBars: all('svg').map(svg => Math.max(...[...svg.querySelectorAll('rect')].map(
      bar => bar.getBoundingClientRect().height))),
    sounds: all('audio').filter(audio => !audio.error).length,
    counts: all('.counts').map(list => list.innerText.split('\\n').pop()),
    chunks: all('.chunks i').length,
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
  })))"></iframe>"""


def page_of(path):
    assert run(["info", str(path), "--html", str(path.parent / "page.html")]) == 0
    return (path.parent / "page.html").read_text()


def pictures_in(page):
    image = need_module("PIL.Image")
    encoded = re.findall(r'src="data:image/\w+;base64,([^"]*)"', page)
    return [np.asarray(image.open(io.BytesIO(base64.b64decode(text)))) for text in encoded]


def test_the_page_in_a_browser(tmp_path):
    browser, jpeg = need_program("chromium"), io.BytesIO()
    need_module("PIL.Image").new("RGB", (30, 20), "red").save(jpeg, "jpeg")
    with wave.open(clip := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(1600))
    record = {
        "photo": jpeg.getvalue(),
        "digit": np.eye(8, dtype=np.uint8),
        EVIL: EVIL,
        "label": 0,
        "clip": clip.getvalue(),
        "long": "x" * 300_000,
    }
    types, metadata = {"digit": "uint8[8,8]"}, {"class_names": [EVIL]}
    rk.convert([record] * 3, tmp_path / "<b>.rio", types=types, metadata=metadata)
    assert not re.search(r'(?:src|href)="(?!data:)', page_of(tmp_path / "<b>.rio"))

    (tmp_path / "inspector.html").write_text(INSPECTOR)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0) + ["--allow-file-access-from-files", "--dump-dom"]
    done = subprocess.run([browser, *flags, (tmp_path / "inspector.html").as_uri()], capture_output=True, timeout=120)
    seen = json.loads(unquote(base64.b64decode(re.search(rb"<body>([^<]+)", done.stdout)[1])))

    assert seen["title"].endswith("<b>.rio - recordkit")
    assert f"0 ({EVIL})" in seen["text"] and "padding" not in seen["text"]
    assert (seen["sounds"], seen["counts"]) == (3, ["3"] * 3)
    assert (seen["scripts"], seen["overflows"]) == (0, False)
    assert seen["pictures"] == [[20, 30], [8, 8]] * 3
    assert len(seen["tallestBars"]) == 5 and min(seen["tallestBars"]) > 50
    assert seen["chunks"] == len(rk.open(tmp_path / "<b>.rio")._view.counts) > 1


@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 3), (5, 7, 4), (3, 5, 7)])
def test_an_array_is_shown_pixel_for_pixel(tmp_path, shape):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    with rk.Writer(tmp_path / "a.rio") as writer:
        writer.write_batch({"image": pixels[None]})
    (picture,) = pictures_in(page_of(tmp_path / "a.rio"))
    assert np.array_equal(picture, pixels.transpose(1, 2, 0) if shape[0] == 3 else pixels)


def test_a_notebook_shows_the_first_records_without_reading_the_rest(tmp_path):
    path = tmp_path / "a.rio"
    rk.convert(({"text": f"<b>{row}</b>", "noise": os.urandom(10_000)} for row in range(300)), path)
    content = bytearray(path.read_bytes())
    content[2_000_000] ^= 1
    path.write_bytes(content)

    shown = rk.open(path)[2:]._repr_html_()
    assert "298 records" in shown and "&lt;b&gt;2&lt;/b&gt;" in shown and "<b>2</b>" not in shown
    assert "recordkit repair" in rk.open(path)[199:]._repr_html_()
