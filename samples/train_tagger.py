"""Restore the capitals of lower-cased fortune cookies: a BiLSTM-CRF with no padding, trained, saved and served."""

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
CASES = [str.lower, str.capitalize, str.upper]  # a word's tag is its place in this list


def words_of(text: str) -> list[str]:
    return re.findall(r"\w+|[^\w\s]+", text)


def ids_of(words: list[str]) -> list[int]:
    return [zlib.crc32(word.lower().encode()) % BUCKETS for word in words]


def tag_of(word: str) -> int:
    return 2 if word.isupper() and len(word) > 1 else int(word[0].isupper())


def write_fortunes(files: list[Path], path: Path) -> None:
    with rk.Writer(path, types={"words": "int32[*]", "tags": "int8[*]", "has_case": "bool[*]"}) as writer:
        for file in files:
            for fortune in file.read_text("utf-8", errors="replace").split("\n%\n"):
                words = words_of(fortune)
                has_case = [word.lower() != word.upper() for word in words]
                writer.write({"words": ids_of(words), "tags": list(map(tag_of, words)), "has_case": has_case})


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        default="/usr/share/games/fortunes",
        help="a folder of texts, each cut up by lines of a lone %% (Debian: apt install fortunes)",
    )
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()

    files = sorted(path for path in options.data.glob("*") if path.is_file() and not path.suffix)
    if not files:
        parser.error(f"there are no fortunes in {options.data}; install them, or name their folder with --data")
    write_fortunes(files, folder / "fortunes.rio")
    train, held_out = rk.open(folder / "fortunes.rio").split([0.9, 0.1], seed=0)
    test = held_out.take(np.arange(len(held_out)))
    scored = test["has_case"].data  # punctuation and numbers would be right for free
    wanted = test["tags"].data[scored]
    print(
        f"{len(wanted):,} words to test on, of whose tags the commonest {np.bincount(wanted).max() / len(wanted):.4f}"
    )

    with rt.Program() as program:
        fields = ops.read(ops.batch(ops.shuffle(ops.create_recordio_file_reader(train), seed=0), 32))
        embedded = ops.dropout(layers.Embedding(BUCKETS, 64, is_sparse=True)(fields["words"]), 0.3)
        states = layers.LSTM(64, 64, bidirectional=True)(embedded)
        emission, crf = layers.Linear(128, len(CASES))(states), layers.CRF(len(CASES))
        tags = crf.decode(emission)
        optim.Adam(0.005, lazy_mode=True, clip_norm=5.0).minimize(ops.mean(crf(emission, fields["tags"])))
    testing, executor = program.clone(for_test=True), rt.Executor()

    for epoch in range(options.epochs):
        with contextlib.suppress(rk.EndOfData):
            while True:
                executor.run(program)
        (found,) = executor.run(testing, feed=test, fetch=[tags])
        print(f"epoch {epoch + 1}: test accuracy {np.mean(found.data[scored, 0] == wanted):.4f}")

    rt.save_model(folder / "tagger.model", program, [tags])
    words = words_of("when i was in new york, john gave me an ibm computer. it runs unix.")
    (found,) = rt.load_model(folder / "tagger.model").predict({"words": [ids_of(words)]})
    print(*(CASES[tag](word) for word, tag in zip(words, found.data[:, 0], strict=True)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
