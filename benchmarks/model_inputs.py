"""From stored files to a model's input: decoding photos beside a DataLoader, and preparing a click log."""

from __future__ import annotations

import functools
import io
import math
import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import recordkit as rk
from benchmarks.fresh import Contender, race
from benchmarks.harness import Row, Settings, cached, is_installed
from benchmarks.workloads import OUR_IMPORTS, read_stream, workload

SIDE, WORKERS = 224, 2
COUNTS, IDS = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]


def decoding(settings: Settings) -> Iterator[Row]:
    if not (is_installed("torch") and is_installed("simplejpeg")):
        return
    work = workload("photos", settings)
    rows = np.arange(0, work.count, 2)
    folder, small = work.folder / "folder", work.folder / "small-folder"
    cached(folder, functools.partial(_write_folder, work.load().take(rows)))
    paths = {resize: work.folder / f"folder-{resize}.rio" for resize in (None, 256)}
    for resize, path in paths.items():
        rk.convert(folder, path, resize=resize, overwrite=True)
    cached(small, lambda path: rk.convert(paths[256], path, format="files"))

    def contender(read: Any, path: Path, *imports: str) -> Contender:
        return Contender(functools.partial(read, path, work.batch_size), path, len(rows), imports)

    ours = *OUR_IMPORTS, "recordkit.torch", "recordkit.media", "recordkit.formats.media.images"
    contenders = {f"ours {resize}": contender(read_photos, path, *ours) for resize, path in paths.items()}
    contenders |= {path.name: contender(read_folder, path, "torch", "PIL.JpegImagePlugin") for path in (folder, small)}
    rates = {name: took.rate for name, took in race(contenders, settings.rounds).items()}
    title, peer = f"Random crops to {SIDE}", f"a DataLoader with {WORKERS} workers and Pillow"
    yield Row(f"{title}, photos as they are", peer, rates["ours None"], rates[folder.name], target=1.5)
    yield Row(f"{title}, after --resize 256", peer, rates["ours 256"], rates[folder.name], target=4)
    yield Row(f"{title}, after --resize 256", "the same, on the resized files", rates["ours 256"], rates[small.name])


def _write_folder(photos: rk.Batch, folder: Path) -> None:
    for number, record in enumerate(photos.tolist()):
        (folder / str(record["label"])).mkdir(parents=True, exist_ok=True)
        (folder / str(record["label"]) / f"{number}.jpg").write_bytes(record["photo"])


def read_photos(path: Path, batch_size: int) -> Iterable[Any]:
    from recordkit import media

    def decoded(batch: rk.Batch) -> dict[str, Any]:
        return {"image": media.decode_images(batch["image"], SIDE, "random", True, batch.seed), "label": batch["label"]}

    return read_stream(path, batch_size=batch_size, shuffle=True).map(decoded).to_loader()


def read_folder(folder: Path, batch_size: int) -> Iterable[Any]:
    import torch

    return torch.utils.data.DataLoader(_ImageFolder(folder), batch_size, shuffle=True, num_workers=WORKERS)


class _ImageFolder:
    """The work of torchvision's ImageFolder, RandomResizedCrop and RandomHorizontalFlip, with less overhead.

    It crops within the resize, draws from Python's own generator, and keeps uint8.
    """

    def __init__(self, folder: Path) -> None:
        self._files = [(path, label) for label, each in enumerate(sorted(folder.iterdir())) for path in each.iterdir()]

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> dict[str, Any]:
        import torch
        from PIL import Image

        path, label = self._files[index]
        image = Image.open(io.BytesIO(path.read_bytes()))
        image = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, _random_box(*image.size))
        if random.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return {"image": torch.from_numpy(np.array(image)).permute(2, 0, 1), "label": label}


def _random_box(width: int, height: int) -> tuple[int, int, int, int]:
    for _ in range(10):
        area, aspect = width * height * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        across, down = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if across <= width and down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            return left, top, left + across, top + down
    return 0, 0, width, height


def click_log(settings: Settings) -> Iterator[Row]:
    count = settings.scaled(2_000_000)
    log = cached(settings.folder / "click-log" / "day_0.tsv", functools.partial(_write_log, count))
    rk.convert(
        log, path := log.with_suffix(".rio"), names=["label", *COUNTS, *IDS], types={"C*": "string"}, overwrite=True
    )
    options = {"batch_size": 1024, "shuffle": True}
    contenders = {
        read: Contender(functools.partial(read, path, **options), path, count, OUR_IMPORTS)
        for read in (read_stream, _read_features)
    }
    plain, prepared = race({read.__name__: each for read, each in contenders.items()}, settings.rounds).values()
    yield Row.of_epochs("13 numbers filled and 26 columns hashed, a click log", "stream()", prepared, plain, 0.5)


def _write_log(count: int, path: Path) -> None:
    """The form is Criteo's: counts and ids in hex, by Zipf's law, with up to 45% of a column's cells empty."""
    import pyarrow as pa
    import pyarrow.csv

    draws = np.random.default_rng(0)
    columns = {"label": pa.array(draws.integers(0, 2, count))}
    for number, name in enumerate([*COUNTS, *IDS]):
        values, is_null = draws.zipf(1.2, count) % 10 ** (1 + number % 5), draws.random(count) < 0.15 * (number % 4)
        if name in IDS:
            values = np.char.mod("%08x", draws.integers(0, 1 << 32, 100_000))[values]
        columns[name] = pa.array(values, mask=is_null)
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    pyarrow.csv.write_csv(pa.table(columns), path, options)


def _read_features(path: Path, **options: Any) -> rk.Stream:
    def features(batch: rk.Batch) -> dict[str, rk.LoDTensor]:
        numbers = {name: batch[name].fill_null(-1) for name in COUNTS}  # Filling with 0 would need no work at all.
        return {"label": batch["label"], **numbers, **{name: batch[name].hashed(1 << 20) for name in IDS}}

    return read_stream(path, **options).map(features)
