"""The data that is measured. It is made on the first run, and kept as `.npy` files."""

from __future__ import annotations

import collections
import functools
import gzip
import io
import json
import pickle
import re
import string
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

import recordkit as rk
from benchmarks.fresh import ROOT, Contender
from benchmarks.harness import Settings, cached

GCIDE = Path("/usr/share/dictd")
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
BACKGROUNDS = Path("/usr/share/backgrounds/mate")
WORDS, DOCUMENT_VOCABULARY = 50_000, 150_000
OUR_IMPORTS = ["recordkit:open", "recordkit:Stream"]
HEADLINE = ("tokens", "clicks", "images", "documents", "photos")
"""The workloads that take about 1 GB as arrays, at scale 1."""


def read_stream(path: Path, **options: Any) -> rk.Stream:
    return rk.open(path).stream(**options)


class Workload:
    """Records on disk. It holds only paths and sizes, so a timed process can be given one and gain nothing by it."""

    def __init__(self, folder: Path, batch_size: int) -> None:
        self.folder, self.batch_size = folder, batch_size
        self.arrays = folder / "arrays"
        self.types: dict[str, str] = json.loads((self.arrays / "types.json").read_text())
        self.count = len(np.load(self.arrays / "label.npy", mmap_mode="r"))
        self._written: set[Path] = set()

    def mapped_columns(self) -> dict[str, tuple[np.ndarray, np.ndarray | None]]:
        """Map each field's values and offsets, as plain arrays, because `np.memmap` itself is slower to index."""

        def mapped(name: str) -> np.ndarray:
            return np.asarray(np.load(self.arrays / f"{name}.npy", mmap_mode="r"))

        return {
            name: (mapped(name), mapped(f"{name}.offsets") if type.depth else None)
            for name, type in rk.Schema(self.types).items()
        }

    def load(self) -> rk.Batch:
        """Return all the records."""
        fields: dict[str, Any] = {}
        for name, (values, offsets) in self.mapped_columns().items():
            if self.types[name] == "bytes":
                fields[name] = [blob.tobytes() for blob in np.split(values, offsets[1:-1])]
            else:
                fields[name] = rk.LoDTensor(values, [] if offsets is None else [offsets])
        return rk.Batch(fields)

    def native(self, codec: str | None = None, copies: int = 1) -> Path:
        """Return the records as a recordkit file, written anew in each run so that it is this version's."""
        path = self.folder / f"{codec or 'default'}-{copies}.rio"
        if path not in self._written:
            with rk.Writer(path, codec=codec, overwrite=True) as writer:
                for _ in range(copies):
                    writer.write_batch(self.load())
            self._written.add(path)
        return path

    def written_by(self, checkout: Path) -> Path:
        """Return the records as another checkout of recordkit writes them, since it may not read this one's format."""
        path = self.folder / "baseline.rio"
        code = (
            "import pickle, sys; import benchmarks; sys.path.insert(0, sys.argv[1]); import recordkit as rk\n"
            "with rk.Writer(sys.argv[2], overwrite=True) as writer:\n"
            "    writer.write_batch(pickle.load(sys.stdin.buffer).load())"
        )
        subprocess.run([sys.executable, "-c", code, checkout, path], cwd=ROOT, input=pickle.dumps(self), check=True)
        return path

    def json_lines(self, records: int) -> Path:
        """Return a file of that many records, going round again if need be."""

        def write(path: Path) -> None:
            batch = self.load()
            with path.open("w") as file:
                for start in range(0, records, 10_000):
                    rows = np.arange(start, min(start + 10_000, records)) % self.count
                    file.writelines(json.dumps(record) + "\n" for record in batch.take(rows).tolist())

        return cached(self.folder / f"{records}.jsonl", write)

    def contender(
        self, path: Path, read: Callable[..., Iterable[Any]] = read_stream, *imports: str, **options: Any
    ) -> Contender:
        """Return recordkit reading `path`. Unless `options` say otherwise, it shuffles and keeps its defaults."""
        options = {"batch_size": self.batch_size, "shuffle": True} | options
        return Contender(functools.partial(read, path, **options), path, self.count, [*OUR_IMPORTS, *imports])


@functools.cache
def workload(name: str, settings: Settings) -> Workload:
    make, batch_size = _WORKLOADS[name]
    cached(settings.folder / name / "arrays", lambda path: save(make(settings), path))
    return Workload(settings.folder / name, batch_size)


def save(batch: rk.Batch, folder: Path) -> None:
    folder.mkdir()
    (folder / "types.json").write_text(json.dumps(dict(batch.schema)))
    for name, tensor in batch.items():
        np.save(folder / f"{name}.npy", tensor.data)
        if tensor.lod:
            np.save(folder / f"{name}.offsets.npy", tensor.lod[0])


def _tokens(settings: Settings, copies: int = 25) -> rk.Batch:
    """Each entry of the GCIDE dictionary as the ranks of its words, and the first letter of its headword."""
    text = gzip.decompress(_from_debian(GCIDE / "gcide.dict.dz", "dict-gcide").read_bytes()).decode("latin-1").lower()
    index = (GCIDE / "gcide.index").read_text("latin-1").splitlines()
    places = {tuple(map(_base64_number, line.split("\t")[1:3])) for line in index}
    entries = [text[start : start + size] for start, size in sorted(places)[: settings.scaled(len(places))]]
    words = [re.findall(r"\w+|[^\w\s]", entry) for entry in entries]
    counts = collections.Counter(word for entry in words for word in entry)
    ranks = {word: rank for rank, (word, _) in enumerate(counts.most_common(WORDS - 1), 1)}  # 0 is for the rest
    ids = np.fromiter((ranks.get(word, 0) for entry in words for word in entry), np.int32)
    labels = np.array([max(0, string.ascii_lowercase.find(entry.lstrip()[:1])) for entry in entries])
    tokens = rk.LoDTensor.from_lengths(ids, list(map(len, words)))
    return _repeated(rk.Batch({"tokens": tokens, "label": labels}), copies)


def _documents(settings: Settings) -> rk.Batch:
    """The words of tokens, cut to log-normal lengths, with their ids spread over a larger vocabulary."""
    random, words = np.random.default_rng(0), workload("tokens", settings).load()["tokens"].data
    ids = random.permutation(DOCUMENT_VOCABULARY).astype(np.int32)
    lengths = np.ceil(random.lognormal(np.log(500), 1.1, len(words) // 500)).astype(np.int64)
    lengths = lengths[lengths.cumsum() <= len(words)]
    tokens = rk.LoDTensor.from_lengths(ids[words[: lengths.sum()]], lengths)
    return rk.Batch({"tokens": tokens, "label": random.integers(0, 26, len(lengths))})


def _images(settings: Settings) -> rk.Batch:
    def idx(name: str, header: int) -> np.ndarray:
        content = gzip.decompress(_from_debian(FASHION_MNIST / name, "dataset-fashion-mnist").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    images = idx("train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    labels = idx("train-labels-idx1-ubyte.gz", 8).astype(np.int64)
    return _repeated(rk.Batch({"image": images, "label": labels})[: settings.scaled(len(labels))], 21)


def _clicks(settings: Settings) -> rk.Batch:
    random, count = np.random.default_rng(0), settings.scaled(2_600_000)
    fields = {"dense": random.standard_normal((count, 13), np.float32), "label": random.integers(0, 2, count)}
    for slot in range(8):
        lengths = random.poisson(4, count)
        fields[f"ids{slot}"] = rk.LoDTensor.from_lengths(random.zipf(1.2, lengths.sum()) % 1_000_000, lengths)
    return rk.Batch(fields)


def _photos(settings: Settings) -> rk.Batch:
    """JPEGs of about 100 KB, each a different crop of a photograph. The photograph is the class."""
    from PIL import Image

    random, (width, height), photos = np.random.default_rng(0), (500, 375), []
    paths = sorted(_from_debian(BACKGROUNDS / "nature", "mate-backgrounds").glob("*.jpg"))
    labels = np.sort(random.integers(0, len(paths), settings.scaled(11_000)))
    for label, path in enumerate(paths):
        picture = Image.open(path).resize((2 * width, 2 * height))
        for corner in random.choice(width * height, np.sum(labels == label), replace=False):
            (top, left), jpeg = divmod(corner, width), io.BytesIO()
            picture.crop((left, top, left + width, top + height)).save(jpeg, "JPEG", quality=98, subsampling=0)
            photos.append(jpeg.getvalue())
    return rk.Batch({"photo": photos, "label": labels})


def _repeated(batch: rk.Batch, copies: int) -> rk.Batch:
    """At scale 1 the copies of a record lie 40 MB apart or more, which is too far for a codec to profit."""
    return batch.take(np.tile(np.arange(len(batch)), copies))


def _base64_number(digits: str) -> int:
    alphabet = string.ascii_uppercase + string.ascii_lowercase + string.digits + "+/"
    return functools.reduce(lambda number, digit: number * 64 + alphabet.index(digit), digits.strip(), 0)


def _from_debian(path: Path, package: str) -> Path:
    if not path.exists():
        raise SystemExit(f"{path} is missing. Install it: apt install {package}")
    return path


_WORKLOADS = {
    "tokens": (_tokens, 256),
    "clicks": (_clicks, 1024),
    "images": (_images, 256),
    "documents": (_documents, 32),
    "photos": (_photos, 64),
    "sample": (functools.partial(_tokens, copies=4), 256),  # This is for work that would take too long on all tokens.
}
