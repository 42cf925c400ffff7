"""Have the original implementations read what recordkit writes.

They need Pythons of their own, since they cannot share a NumPy:

    python tools/read_back.py --tensorflow tf/bin/python --mxnet old/bin/python --sagemaker old/bin/python

`tensorflow-cpu` installs anywhere. `mxnet==1.9.1` wants `numpy<1.24`, and `sagemaker<3` can live beside it.
Each reader runs this same file, and imports nothing of recordkit's.
"""

from __future__ import annotations

import argparse
import os
import random
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

COUNT = 3000
MAGIC = bytes.fromhex("0a23d7ce")
CODECS = {"": "", ".gz": "GZIP", ".zz": "ZLIB"}


def examples() -> list[dict[str, Any]]:
    generator = random.Random(0)
    return [
        {
            "label": number - 5,
            "tokens": [generator.getrandbits(generator.choice([7, 16, 63])) - 9 for _ in range(number % 99)],
            "score": number / 4 if number % 3 else None,
            "text": "é" * (number % 7),
            "steps": [[-step] * step for step in range(number % 4)],
        }
        for number in range(COUNT)
    ]


def pictures() -> list[dict[str, Any]]:
    generator = random.Random(1)
    return [
        {"label": [0.5, number], "image": MAGIC * (number % 3) + generator.randbytes(number % 500)}
        for number in range(COUNT)
    ]


def rows() -> list[dict[str, Any]]:
    sparse = [{"values": [0.1] * (n % 3), "values_keys": list(range(n % 3)), "values_shape": [9]} for n in range(COUNT)]
    return [{"features": features, "label": -number, "uid": f"é{number}"} for number, features in enumerate(sparse)]


def faces() -> list[bytes]:
    """Two pictures, key 0 and one identity, in InsightFace's order."""
    parts = [(7, 1, 1, b"one"), (7, 1, 2, b"two"), (3, 4, 0, b""), (1, 3, 3, b"")]
    return [struct.pack("<IfQQff", 2, 0, key, 0, first, second) + data for first, second, key, data in parts]


def write(folder: Path) -> None:
    import recordkit as rk

    files = {f"examples.tfrecord{ending}": examples() for ending in CODECS}
    for name, records in {**files, "pictures.rec": pictures(), "rows.pbr": rows()}.items():
        with rk.Writer(folder / name) as writer:
            for record in records:
                writer.write(record)
    with rk.RecordWriter(folder / "faces.rec") as raw:
        for face in faces():
            raw.write(face)


def expect(found: Any, wanted: Any) -> None:
    if found != wanted:
        sys.exit(f"Read {found!r:.300}, but wrote {wanted!r:.300}.")


def read_tensorflow(folder: Path) -> None:
    import tensorflow as tf

    context = {
        "label": tf.io.FixedLenFeature([], tf.int64),
        "tokens": tf.io.RaggedFeature(tf.int64),
        "score": tf.io.RaggedFeature(tf.float32),
        "text": tf.io.FixedLenFeature([], tf.string),
    }
    for ending, codec in CODECS.items():
        (records,) = tf.data.TFRecordDataset(str(folder / f"examples.tfrecord{ending}"), codec).batch(2 * COUNT)
        found, lists, _ = tf.io.parse_sequence_example(records, context, {"steps": tf.io.RaggedFeature(tf.int64)})
        wanted = {name: [example[name] for example in examples()] for name in (*context, "steps")}
        expect(found["label"].numpy().tolist(), wanted["label"])
        expect(found["tokens"].to_list(), wanted["tokens"])
        expect([score[0] if score else None for score in found["score"].to_list()], wanted["score"])
        expect([text.decode() for text in found["text"].numpy()], wanted["text"])
        expect(lists["steps"].to_list(), wanted["steps"])
        expect(tf.io.parse_example(records, context)["tokens"].to_list(), wanted["tokens"])


def read_mxnet(folder: Path) -> None:
    from mxnet import recordio

    reader = recordio.MXIndexedRecordIO(str(folder / "pictures.idx"), str(folder / "pictures.rec"), "r")
    expect(reader.keys, list(range(COUNT)))
    for key, picture in reversed(list(enumerate(pictures()))):
        header, image = recordio.unpack(reader.read_idx(key))
        expect((header.id, header.label.tolist(), image), (key, picture["label"], picture["image"]))
    reader = recordio.MXIndexedRecordIO(str(folder / "faces.idx"), str(folder / "faces.rec"), "r")
    expect([reader.read_idx(key) for key in (1, 2, 0, 3)], faces())


def read_sagemaker(folder: Path) -> None:
    from sagemaker.amazon.common import read_records

    with (folder / "rows.pbr").open("rb") as file:
        records = read_records(file)
    found = []
    for record in records:
        tensor = record.features["values"].float64_tensor
        features = {"values": list(tensor.values), "values_keys": list(tensor.keys), "values_shape": list(tensor.shape)}
        (label,) = record.label["values"].int32_tensor.values
        found.append({"features": features, "label": label, "uid": record.uid})
    expect(found, rows())


READERS = {"tensorflow": read_tensorflow, "mxnet": read_mxnet, "sagemaker": read_sagemaker}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in READERS:
        parser.add_argument(f"--{name}", metavar="PYTHON", help=f"a Python that has {name}")
    parser.add_argument("--read", nargs=2, help=argparse.SUPPRESS)
    arguments = vars(parser.parse_args())
    if arguments["read"]:
        name, folder = arguments["read"]
        READERS[name](Path(folder))
        return
    if not any(arguments.values()):
        parser.error("name at least one Python")
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder))
        environment = {**os.environ, "AWS_EC2_METADATA_DISABLED": "true"}  # the SDK has no business on the network
        for name in filter(arguments.get, READERS):
            subprocess.run([arguments[name], __file__, "--read", name, folder], env=environment, check=True)
            print(f"{name} read back every record")


if __name__ == "__main__":
    main()
