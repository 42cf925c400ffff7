"""The data that is measured. It is made on the first run, and kept as `.npy` files."""

from __future__ import annotations

import collections
import functools
import gzip
import json
import re
import string
from collections.abc import Iterable
from pathlib import Path

import numpy as np

import recordkit as rk
from benchmarks.harness import Settings, cached

GCIDE = Path("/usr/share/dictd")
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
VOCABULARY = 50_000


class Workload:
    def __init__(self, name: str, settings: Settings) -> None:
        make, self.batch_size = _WORKLOADS[name]
        self.name, self.folder = name, settings.folder / name
        self.arrays = cached(self.folder / "npy", lambda path: _save(make(settings), path))
        self.batch = rk.Batch(
            {
                name: rk.LoDTensor(values, [] if offsets is None else [offsets])
                for name, (values, offsets) in mapped_columns(self.arrays).items()
            }
        )
        """All the records."""
        self._written: set[Path] = set()

    def native(self, codec: str | None = None, copies: int = 1) -> Path:
        """The records as a recordkit file, written anew in each run so that it is this version's."""
        path = self.folder / f"{codec or 'default'}-{copies}.rio"
        if path not in self._written:
            with rk.Writer(path, codec=codec, overwrite=True) as writer:
                for _ in range(copies):
                    writer.write_batch(self.batch)
            self._written.add(path)
        return path

    def json_lines(self, records: int) -> Path:
        """That many records, going round again if need be."""

        def write(path: Path) -> None:
            with path.open("w") as file:
                for start in range(0, records, 10_000):
                    rows = np.arange(start, min(start + 10_000, records)) % len(self.batch)
                    file.writelines(json.dumps(record) + "\n" for record in self.batch.take(rows).tolist())

        return cached(self.folder / f"{records}.jsonl", write)

    def epoch(self, codec: str | None = None) -> int:
        """Read a shuffled epoch with the default settings, from `open` to the last batch."""
        return drain(rk.open(self.native(codec)).stream(batch_size=self.batch_size, shuffle=True))


workload = functools.cache(Workload)


def drain(batches: Iterable[rk.Batch]) -> int:
    return sum(map(len, batches))


def mapped_columns(folder: Path) -> dict[str, tuple[np.ndarray, np.ndarray | None]]:
    """Each field's values and offsets, as plain arrays over memory maps: `np.memmap` itself is slower to index."""

    def mapped(path: Path) -> np.ndarray:
        return np.asarray(np.load(path, mmap_mode="r"))

    return {
        name: (mapped(folder / f"{name}.npy"), mapped(folder / f"{name}.offsets.npy") if is_ragged else None)
        for name, is_ragged in json.loads((folder / "fields.json").read_text()).items()
    }


def _save(batch: rk.Batch, folder: Path) -> None:
    folder.mkdir()
    (folder / "fields.json").write_text(json.dumps({name: bool(tensor.lod) for name, tensor in batch.items()}))
    for name, tensor in batch.items():
        np.save(folder / f"{name}.npy", tensor.data)
        if tensor.lod:
            np.save(folder / f"{name}.offsets.npy", tensor.offsets)


def _tokens(settings: Settings) -> rk.Batch:
    """Each entry of the GCIDE dictionary as the ranks of its words, and the first letter of its headword."""
    text = gzip.decompress(_debian_file(GCIDE / "gcide.dict.dz", "dict-gcide")).decode("latin-1").lower()
    index = (GCIDE / "gcide.index").read_text("latin-1").splitlines()
    places = {tuple(map(_base64_number, line.split("\t")[1:3])) for line in index}
    entries = [text[start : start + size] for start, size in sorted(places)[: settings.scaled(len(places))]]
    words = [re.findall(r"\w+|[^\w\s]", entry) for entry in entries]
    counts = collections.Counter(word for entry in words for word in entry)
    ranks = {word: rank for rank, (word, _) in enumerate(counts.most_common(VOCABULARY - 1), 1)}  # 0 is for the rest
    ids = np.fromiter((ranks.get(word, 0) for entry in words for word in entry), np.int32)
    labels = np.array([max(0, string.ascii_lowercase.find(entry.lstrip()[:1])) for entry in entries])
    return _four_times(rk.Batch({"tokens": rk.LoDTensor.from_lengths(ids, list(map(len, words))), "label": labels}))


def _images(settings: Settings) -> rk.Batch:
    def idx(name: str, header: int) -> np.ndarray:
        content = gzip.decompress(_debian_file(FASHION_MNIST / name, "dataset-fashion-mnist"))
        return np.frombuffer(content, np.uint8, offset=header)

    images = idx("train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    labels = idx("train-labels-idx1-ubyte.gz", 8).astype(np.int64)
    return _four_times(rk.Batch({"image": images, "label": labels})[: settings.scaled(len(labels))])


def _clicks(settings: Settings) -> rk.Batch:
    random, count = np.random.default_rng(0), settings.scaled(500_000)
    fields = {"dense": random.standard_normal((count, 13), np.float32), "label": random.integers(0, 2, count)}
    for slot in range(8):
        lengths = random.poisson(4, count)
        fields[f"ids{slot}"] = rk.LoDTensor.from_lengths(random.zipf(1.2, lengths.sum()) % 1_000_000, lengths)
    return rk.Batch(fields)


def _large(settings: Settings) -> rk.Batch:
    """Records of about 100 KB that do not compress, as JPEGs would not."""
    random = np.random.default_rng(0)
    lengths = random.integers(50_000, 150_000, settings.scaled(3000))
    pictures = rk.LoDTensor.from_lengths(np.frombuffer(random.bytes(lengths.sum()), np.uint8), lengths)
    return rk.Batch({"picture": pictures, "label": random.integers(0, 1000, len(lengths))})


def _four_times(batch: rk.Batch) -> rk.Batch:
    return batch.take(np.tile(np.arange(len(batch)), 4))


def _base64_number(digits: str) -> int:
    alphabet = string.ascii_uppercase + string.ascii_lowercase + string.digits + "+/"
    return functools.reduce(lambda number, digit: number * 64 + alphabet.index(digit), digits.strip(), 0)


def _debian_file(path: Path, package: str) -> bytes:
    if not path.exists():
        raise SystemExit(f"{path} is missing. Install it: apt install {package}")
    return path.read_bytes()


_WORKLOADS = {"tokens": (_tokens, 256), "images": (_images, 256), "clicks": (_clicks, 1024), "large": (_large, 32)}
