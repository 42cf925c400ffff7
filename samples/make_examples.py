"""Make up small files in the forms that people have: folders of JPEGs, a manifest of sounds, and a click log.

python samples/make_examples.py shapes speech clicks
"""

import argparse
import json
import wave
from pathlib import Path

import numpy as np


def shapes(random: np.random.Generator) -> None:
    """Write shapes/train and shapes/val, with a folder for each class. As may happen, val lacks one."""
    from PIL import Image, ImageDraw

    for split, name, count in [("train", name, 200) for name in ("disc", "ring", "triangle")] + [
        ("val", name, 50) for name in ("disc", "triangle")
    ]:
        Path("shapes", split, name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            width, height = random.integers(90, 140, 2).tolist()
            image = Image.fromarray(random.integers(0, 110, (height, width, 3), np.uint8))
            x, y, radius = width / 2 + random.normal(0, 4), height / 2 + random.normal(0, 4), random.uniform(22, 38)
            colour, pen = tuple(random.integers(140, 256, 3).tolist()), ImageDraw.Draw(image)
            if name == "triangle":
                pen.regular_polygon((x, y, radius), 3, rotation=random.uniform(0, 120), fill=colour)
            else:
                box = x - radius, y - radius, x + radius, y + radius
                pen.ellipse(box, fill=colour if name == "disc" else None, outline=colour, width=7)
            image.save(Path("shapes", split, name, f"{number}.jpg"))


def speech(random: np.random.Generator) -> None:
    """Write speech/manifest.jsonl and its clips, in which each word is a note."""
    notes, rate = {"do": 262, "re": 294, "mi": 330, "fa": 349, "sol": 392}, 22050
    Path("speech/clips").mkdir(parents=True, exist_ok=True)
    with open("speech/manifest.jsonl", "w") as manifest:
        for number in range(60):
            words = random.choice(list(notes), random.integers(1, 13)).tolist()
            pitches = np.repeat([notes[word] for word in words], rate // 4)
            with wave.open(f"speech/clips/{number}.wav", "wb") as clip:
                clip.setparams((1, 2, rate, 0, "NONE", ""))
                clip.writeframes((9000 * np.sin(2 * np.pi * pitches.cumsum() / rate)).astype("<i2").tobytes())
            row = {"audio_filepath": f"clips/{number}.wav", "text": " ".join(words), "duration": len(pitches) / rate}
            print(json.dumps(row), file=manifest)


def clicks(random: np.random.Generator, count: int = 40_000) -> None:
    """Write clicks.tsv as Criteo does: a label, 13 counts and 26 ids in hex, with no header and with empty cells."""
    counts, ranks = random.zipf(1.6, (count, 13)) % 10_000 - 1, random.zipf(1.3, (count, 26)) % 5000
    logits = random.normal(0, 1.2, (3, 5000))[np.arange(3), ranks[:, :3]].sum(axis=1) + np.log(counts[:, 0] + 2) - 2
    labels = random.random(count) < 1 / (1 + np.exp(-logits))
    ids = np.char.mod("%08x", random.integers(0, 1 << 32, (26, 5000)))[np.arange(26), ranks]
    cells = np.hstack([labels[:, None].astype(int).astype(str), counts.astype(str), ids])
    cells[:, 1:][random.random((count, 39)) < 0.1] = ""
    np.savetxt("clicks.tsv", cells, "%s", "\t")


if __name__ == "__main__":
    makers = {maker.__name__: maker for maker in (shapes, speech, clicks)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="+", choices=makers)
    for name in parser.parse_args().names:
        makers[name](np.random.default_rng(0))
