"""What users keep that rests on our arithmetic: states of views, embeddings of hashes, crops, classes and digests."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import recordkit as rk
from recordkit import media
from tests.conversion.helpers import records_in
from tests.needs import need_module

GOLDEN = Path(__file__).parent / "golden"
VIEWS = {
    "filter": lambda data: data.filter(np.arange(len(data)) % 5 == 1),
    "stratified": lambda data: data.split([0.3, 0.7], seed=1, stratify="id")[0],
    "grouped": lambda data: data.split([0.3, 0.7], seed=1, group="id")[0],
    "join": lambda data: data.join(rk.open(GOLDEN / "numbered-v1.rio", columns="id"), check="id")[:100],
    "concat": lambda data: data.pack(40, strategy="concat"),
    "best_fit": lambda data: data.pack(40),
}


def golden(name):
    return json.loads((GOLDEN / name).read_text())


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_keeps_its_order_and_resumes_from_a_stored_state(name):
    stored, view = golden("view-streams-v1.json")[name], VIEWS[name](rk.open(GOLDEN / "numbered-v1.rio"))
    whole, resumed = (view.stream(batch_size=3, shuffle=True, seed=3) for _ in range(2))
    resumed.load_state_dict(stored["state"])
    assert [each for batch in resumed for each in batch["id"].tolist()] == stored["after"] != []
    assert [each for batch in whole for each in batch["id"].tolist()] == stored["before"] + stored["after"]


def test_values_keep_their_buckets():
    for case in golden("hashes-v1.json"):
        assert rk.LoDTensor.from_list(case["values"]).hashed(case["buckets"]).tolist() == case["hashed"]


def corners(seed):
    """Crop an image whose colours are its coordinates, and return those of each crop's first and last pixel."""
    image, *_ = map(need_module, ["PIL.Image", "simplejpeg", "cykooz_resizer"])
    (across, down), file = np.meshgrid(np.arange(256), np.arange(200)), io.BytesIO()
    image.fromarray(np.dstack([across, down, down]).astype(np.uint8)).save(file, "BMP")
    images = media.decode_images(rk.LoDTensor.from_list([file.getvalue()] * 6), 32, "random", True, seed)
    return images.data[:, :2, [0, -1], [0, -1]].astype(int)


def test_a_seed_keeps_its_crops_and_flips():
    for seed, stored in golden("crops-v1.json").items():
        assert np.abs(corners(int(seed)) - stored).max() <= 1


def test_a_folder_with_classes_and_a_tokenizers_digest_is_appended_to(tmp_path):
    need_module("tokenizers")
    folder, tokenizer = shutil.copytree(GOLDEN / "labelled-v2", tmp_path / "shards"), GOLDEN / "tokenizer-v1.json"
    (other := tmp_path / "other.json").write_text(tokenizer.read_text().replace("fox", "owl"))
    options, records = {"append": True, "classes": "label"}, [{"text": "fox", "label": "ant"}]
    with pytest.raises(rk.RecordKitError, match="different tokenizers"):
        rk.convert(records, folder, tokenize={"text": other}, **options)
    assert rk.convert(records, folder, tokenize={"text": tokenizer}, **options).metadata["class_names"] == [
        "cat",
        "fox",
        "ant",
    ]
    assert [(each["text_tokens"], each["label"]) for each in records_in(folder)] == [([1, 2], 1), ([1, 0], 0), ([2], 2)]
