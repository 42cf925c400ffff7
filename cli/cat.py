"""`recordkit cat`."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import click

from recordkit.conversion.exports.jsonl import json_lines
from recordkit.dataset.dataset import stored_metadata_of
from recordkit.dataset.opening import read_in_order
from recordkit.storage import Storage
from recordkit.tensor.batch import Batch

from . import options
from .terminal import drop_output


def _rows(_: click.Context, __: click.Parameter, text: str | None) -> slice | None:
    if text is None:
        return None
    if re.fullmatch(r"-?\d{1,18}", text):
        return slice(int(text), int(text) + 1 or None)
    if not re.fullmatch(r"(-?\d{1,18})?:(-?\d{1,18})?", text):
        raise click.BadParameter(f"write it like 100:110, 100: or -5:, not {text!r}.")
    return slice(*(int(bound) if bound else None for bound in text.split(":")))


@click.command(short_help="Print records as JSON Lines.")
@options.paths
@click.option("-n", "--head", metavar="N", type=click.IntRange(0), help="Only the first N records.")
@click.option("--rows", metavar="A:B", callback=_rows, help="Only these records, as in a Python slice. N alone is one.")
@click.option("--decode", is_flag=True, help="Show token ids as text, by the tokenizer that the metadata names.")
@options.reading
def cat(paths: tuple[str, ...], head: int | None, rows: slice | None, decode: bool, **reading: Any) -> None:
    """Print records as JSON Lines, in their stored order. Bytes are written in base64, and times in ISO 8601.

    \b
      recordkit cat train.rio --head 3
      recordkit cat train.rio --rows 1000:1010 --columns text,label
    """
    batches: Iterable[Batch]
    if rows or reading["types"] or decode:  # These need the index, for the records' numbers, schema or metadata.
        dataset = options.open_dataset(paths, **reading)
        batches = dataset[rows or slice(None)][:head].stream(batch_size=256)
        if decode:
            from recordkit.conversion.decoding import TokenDecoder

            storage = Storage(reading["storage_options"])
            batches = map(TokenDecoder(paths[0], dataset.schema, stored_metadata_of(dataset), storage).decoded, batches)
    else:
        del reading["types"]
        batches = read_in_order(list(paths), storage=Storage(reading.pop("storage_options")), **reading)
    try:
        for batch in batches if head is None else _first(batches, head):
            sys.stdout.buffer.write(json_lines(batch))
        sys.stdout.flush()
    except BrokenPipeError:  # as in `recordkit cat train.rio | head`, where the reader has all that it wants
        drop_output()


def _first(batches: Iterable[Batch], count: int) -> Iterator[Batch]:
    for batch in batches:
        yield batch[:count]
        count -= len(batch)
        if count <= 0:
            return
