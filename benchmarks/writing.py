"""Making files: from JSON Lines, record by record, and with a tokenizer."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import recordkit as rk
from benchmarks.harness import Row, Settings, cached, rates
from benchmarks.workloads import workload


def json_lines(settings: Settings) -> Iterator[Row]:
    import pyarrow.json
    import pyarrow.parquet

    work = workload("sample", settings)
    path = work.json_lines(work.count)

    def ours() -> int:
        rk.convert(path, work.folder / "converted.rio", overwrite=True)
        return work.count

    def theirs() -> int:
        pyarrow.parquet.write_table(pyarrow.json.read_json(path), work.folder / "converted.parquet")
        return work.count

    rate = rates({"ours": ours, "theirs": theirs}, min(settings.rounds, 3))
    title = f"JSON Lines to a finished file, {work.count:,} records of tokens"
    yield Row(title, "pyarrow.json + Parquet", *rate.values(), target=2)


def writer(settings: Settings) -> Iterator[Row]:
    work = workload("sample", settings)
    records = work.load()[: settings.scaled(50_000)].tolist()

    def ours() -> int:
        with rk.Writer(work.folder / "written.rio", overwrite=True) as writer:
            for record in records:
                writer.write(record)
        return len(records)

    def theirs() -> int:
        with (work.folder / "written.jsonl").open("w") as file:
            for record in records:
                file.write(json.dumps(record) + "\n")
        return len(records)

    rate = rates({"ours": ours, "theirs": theirs}, settings.rounds)
    yield Row(f"Writer.write, one by one, {len(records):,} records of tokens", "json.dumps to a file", *rate.values())


def tokenize(settings: Settings) -> Iterator[Row]:
    """We go from a file to a file. The peer starts with its tokenizer and texts in memory, and only takes the ids."""
    import tokenizers

    folder, count = settings.folder / "text", settings.scaled(40_000)
    path = cached(folder / "texts.jsonl", functools.partial(_write_texts, count))
    texts = [json.loads(line)["text"] for line in path.read_text().splitlines()]

    def train(path: Path) -> None:
        trained = tokenizers.ByteLevelBPETokenizer()
        trained.train_from_iterator(texts[:5000], vocab_size=32_000, show_progress=False)
        trained.save(str(path))

    model = cached(folder / "tokenizer.json", train)
    tokenizer = tokenizers.Tokenizer.from_file(str(model))

    def ours() -> int:
        rk.convert(path, folder / "tokens.rio", tokenize={"text": model}, columns="text_tokens", overwrite=True)
        return count

    def theirs(step: int) -> int:
        batches = (texts[start : start + step] for start in range(0, count, step))
        return sum(len([each.ids for each in tokenizer.encode_batch_fast(batch)]) for batch in batches)

    peers = {f"{step} at once": functools.partial(theirs, step) for step in (256, 4096)}
    rate, *peer_rates = rates({"ours": ours, **peers}, min(settings.rounds, 3)).values()
    title = f"--tokenize, JSON Lines to a finished file, {count:,} texts"
    yield Row(title, "tokenizers, encode_batch_fast", rate, max(peer_rates), target=0.9)


def _write_texts(count: int, path: Path) -> None:
    """Write texts of log-normal lengths, whose words are as unevenly frequent as those of a language."""
    random, letters = np.random.default_rng(0), list("etaoinshrdlucmfwyp")
    words = np.array(["".join(random.choice(letters, size)) for size in random.integers(2, 10, 100_000)])
    with path.open("w") as file:
        for length in random.lognormal(5.3, 0.8, count).astype(int):
            file.write(json.dumps({"text": " ".join(words[random.zipf(1.2, length) % len(words)])}) + "\n")
