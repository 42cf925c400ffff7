"""The training samples, on data small enough to learn at once."""

import pydoc_data.topics
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.needs import need_module

SAMPLES = Path(__file__).parents[1] / "samples"


def final_accuracy(sample, *options):
    result = subprocess.run([sys.executable, SAMPLES / sample, *options], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return float(result.stdout.split()[-1])


@pytest.mark.parametrize("command", [["train_mlp.py", "--sorted", "--window", "1"], ["train_convnet.py"]])
def test_the_image_samples_learn(tmp_path, command):
    for part, count in ("train", 1600), ("t10k", 50):
        labels = (np.arange(count) % 10).astype(np.uint8)
        images = np.zeros((count, 28, 28), np.uint8)
        images[np.arange(count), 2 * labels + 4] = 255
        (tmp_path / f"{part}-images-idx3-ubyte").write_bytes(
            struct.pack(">4I", 0x803, *images.shape) + images.tobytes()
        )
        (tmp_path / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, count) + labels.tobytes())
    assert final_accuracy(*command, "--data", tmp_path) > 0.9


def test_the_text_sample_learns(tmp_path):
    for category in "cats", "dogs", "fish":
        (tmp_path / category).write_text("\n%\n".join(f"I have {count} {category}." for count in range(200)))
    assert final_accuracy("train_text.py", "--data", tmp_path) > 0.9


def test_the_tagger_restores_capitals_far_better_than_the_commonest_tag(tmp_path):
    paragraphs = dict.fromkeys("\n\n".join(pydoc_data.topics.topics.values()).split("\n\n"))  # Python's own manual
    (tmp_path / "manual").write_text("\n%\n".join(paragraphs), "utf-8")
    command = [sys.executable, SAMPLES / "train_tagger.py", "--data", tmp_path, "--epochs", "2"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    baseline, accuracy = (float(re.findall(rf"{it} ([\d.]+)", result.stdout)[-1]) for it in ("commonest", "accuracy"))
    assert 1 - accuracy < (1 - baseline) / 2


def output_of_its_own_commands(sample, folder, options="", needs=("torch", "transformers")):
    for module in needs:
        need_module(module)
    (folder / "samples").symlink_to(SAMPLES)
    commands = [line.strip() for line in (SAMPLES / sample).read_text().split('"""')[1].splitlines()[2:]]
    script = f"PATH={Path(sys.executable).parent}:$PATH; {' && '.join(commands)} {options}"
    result = subprocess.run(["bash", "-c", script], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_pretraining_sample_learns(tmp_path):
    assert float(output_of_its_own_commands("pretrain.py", tmp_path, "--steps 8").split()[-1]) < 5  # It starts at 10.8.


def test_the_chat_sample_learns_to_answer_and_to_stop(tmp_path):
    assert re.search(
        r"opposite of hot\? It is \w+\.\n\Z", output_of_its_own_commands("finetune_chat.py", tmp_path, "--steps 70")
    )


def test_the_photo_sample_learns(tmp_path):
    output = output_of_its_own_commands("train_images.py", tmp_path, needs=["torch", "simplejpeg", "cykooz_resizer"])
    assert float(output.split()[-1]) > 0.9


def test_the_click_sample_learns(tmp_path):
    assert float(output_of_its_own_commands("train_clicks.py", tmp_path, needs=()).split()[-1]) > 0.75
