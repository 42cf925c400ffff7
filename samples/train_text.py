"""Learn which category a fortune cookie is from: a sparse embedding and sequence_pool, as a Program."""

import argparse
import contextlib
import re
import tempfile
import zlib
from pathlib import Path

import numpy as np

import recordkit as rk
from recordkit import layers, ops, optim
from recordkit import runtime as rt

BUCKETS = 1 << 18  # words are hashed, so there is no vocabulary to build


def write_fortunes(categories: list[Path], path: Path) -> None:
    metadata = {"class_names": [category.name for category in categories]}
    with rk.Writer(path, types={"words": "int32[*]"}, metadata=metadata) as writer:
        for label, category in enumerate(categories):
            for fortune in category.read_text("utf-8", errors="replace").split("\n%\n"):
                if words := re.findall(r"\w+|[^\w\s]+", fortune.lower()):
                    writer.write({"words": [zlib.crc32(word.encode()) % BUCKETS for word in words], "label": label})


def main(folder: str) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        default="/usr/share/games/fortunes",
        help="a folder with a file of fortunes for each category (Debian: apt install fortunes)",
    )
    parser.add_argument("--epochs", type=int, default=5)
    options = parser.parse_args()

    categories = sorted(path for path in options.data.glob("*") if path.is_file() and not path.suffix)
    if not categories:
        parser.error(f"there are no fortunes in {options.data}; install them, or name their folder with --data")
    write_fortunes(categories, Path(folder, "fortunes.rio"))
    train, held_out = rk.open(Path(folder, "fortunes.rio")).split([0.9, 0.1], seed=0)
    test = held_out.take(np.arange(len(held_out)))
    print(f"{len(categories)} categories, the commonest {np.bincount(test['label'].data).max() / len(test):.4f}")

    with rt.Program() as program:
        fields = ops.read(ops.batch(ops.shuffle(ops.create_recordio_file_reader(train), seed=0), 64))
        pooled = ops.sequence_pool(layers.Embedding(BUCKETS, 64, is_sparse=True)(fields["words"]), "sqrt")
        scores = layers.Linear(64, len(categories))(ops.dropout(pooled, 0.5))
        accuracy = ops.accuracy(scores, fields["label"])
        loss = ops.mean(ops.softmax_with_cross_entropy(scores, fields["label"]))
        optim.Adam(0.003, lazy_mode=True).minimize(loss)
    testing, executor = program.clone(for_test=True), rt.Executor()

    for epoch in range(options.epochs):
        with contextlib.suppress(rk.EndOfData):
            while True:
                executor.run(program)
        (share,) = executor.run(testing, feed=test, fetch=[accuracy])
        print(f"epoch {epoch + 1}: test accuracy {share.data.item():.4f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
