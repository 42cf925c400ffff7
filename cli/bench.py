"""`recordkit bench`."""

from __future__ import annotations

import time
from typing import Any

import click

from recordkit.dataset.dataset import view_of
from recordkit.dataset.display import counted, number_text, size_text

from . import options
from .progress import ProgressBar
from .terminal import show, show_json, table

_POSITIVE = click.IntRange(1)


@click.command(short_help="Measure how fast this data streams on this machine.")
@options.paths
@click.option("--batch-size", metavar="N", type=_POSITIVE, help="Records in a batch. By default, 256.")
@click.option("--max-tokens", metavar="N", type=_POSITIVE, help="Fill batches up to this many rows of one field.")
@click.option("--length-of", metavar="FIELD", help="The field that --max-tokens counts.")
@click.option("--shuffle/--no-shuffle", default=None, help="The order. By default shuffled, if the file can seek.")
@click.option("--threads", metavar="N", type=_POSITIVE, help="How many threads read and decode.")
@click.option("--epochs", metavar="N", type=_POSITIVE, default=1, show_default=True, help="Epochs to stream.")
@click.option(
    "--seconds",
    type=click.FloatRange(0),
    metavar="S",
    default=10,
    show_default=True,
    help="Stop after this long, even within an epoch.",
)
@options.as_json
@options.reading
def bench(paths: tuple[str, ...], seconds: float, as_json: bool, **settings: Any) -> None:
    """Stream the data as a training loop would, with every checksum verified, and report the speed.

    A file that was read or written lately comes from memory rather than from its disk.

    \b
      recordkit bench train.rio
      recordkit bench train.rio --max-tokens 8192 --length-of tokens --columns tokens
    """
    names = ("batch_size", "max_tokens", "length_of", "shuffle", "threads", "epochs")
    streaming = {name: settings.pop(name) for name in names}
    if not streaming["max_tokens"]:
        streaming["batch_size"] = streaming["batch_size"] or 256

    started = time.perf_counter()
    dataset = options.open_dataset(paths, **settings)
    opened = time.perf_counter()
    if streaming["shuffle"] is None:
        streaming["shuffle"] = view_of(dataset).is_seekable
    records = batches = size = 0
    first_batch, total = None, len(dataset) * streaming["epochs"]
    with ProgressBar("Streaming") as bar:
        for batch in dataset.stream(**streaming):
            records, batches = records + len(batch), batches + 1
            for tensor in batch.values():
                size += tensor.data.nbytes
            bar.update(records, total)
            elapsed = time.perf_counter() - opened
            first_batch = first_batch or elapsed
            if elapsed > seconds:
                break
        elapsed = time.perf_counter() - opened

    result = {
        "records": records,
        "batches": batches,
        "seconds": elapsed,
        "open_seconds": opened - started,
        "first_batch_seconds": first_batch,
        "records_per_second": records / elapsed,
        "batches_per_second": batches / elapsed,
        "bytes_per_second": size / elapsed,
    }
    if as_json:
        show_json(result)
    else:
        order = "shuffled" if streaming["shuffle"] else "in order"
        show(f"{' '.join(paths)}: {counted(records, 'record')}, {order}, in {elapsed:.3f} s", *_lines(result))


def _lines(result: dict[str, Any]) -> list[str]:
    rows = [
        (number_text(result["records_per_second"]), "records/s"),
        (number_text(result["batches_per_second"]), "batches/s"),
        (size_text(result["bytes_per_second"]) + "/s", "of tensors"),
        (f"{result['open_seconds'] * 1000:,.1f} ms", "to open"),
    ]
    if result["batches"]:
        rows.append((f"{result['first_batch_seconds'] * 1000:,.1f} ms", "more to the first batch"))
    return table(rows, right=[0])
