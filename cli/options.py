"""The options that several commands share. Each reaches its command under the name that the package gives it."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

import recordkit as rk

from .progress import ProgressBar

Command = TypeVar("Command", bound=Callable[..., Any])

DIALECTS = "native, fluid, paddle-go, elasticdl, mxnet, sagemaker or tfrecord"


def pairs(texts: Sequence[str], split: Callable[[str], tuple[str, str, str]], example: str) -> dict[str, str]:
    """The values of a repeated option such as KEY=VALUE, by key."""
    found: dict[str, str] = {}
    for text in texts:
        key, _, value = split(text)
        if not key or not value:
            raise click.BadParameter(f"write it like {example}, not {text!r}.")
        if found.setdefault(key, value) != value:
            raise click.BadParameter(f"{key!r} is given twice. Keep one of the two.")
    return found


def json_values(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> dict[str, Any] | None:
    """For KEY=VALUE, where a value is JSON if it reads as such, and otherwise text."""
    values: dict[str, Any] = pairs(texts, lambda text: text.partition("="), "KEY=VALUE")
    for key, text in values.items():
        with contextlib.suppress(ValueError, RecursionError):
            values[key] = json.loads(text)
    return values or None


def _types(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> dict[str, str] | None:
    return pairs(texts, lambda text: text.rpartition(":"), "'tokens:int32[*]'") or None


def name_list(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> list[str] | None:
    import csv

    # As in a CSV header, a name that holds a comma goes in double quotes.
    lines = (text.replace("\n", " ").replace("\r", " ") for text in texts)
    return [name for row in csv.reader(lines, skipinitialspace=True) for name in row if name] if texts else None


types = click.option(
    "--type",
    "types",
    metavar="NAME:TYPE",
    multiple=True,
    callback=_types,
    help="A field's type, as in 'tokens:int32[*]' or 'image:uint8[28,28]'. A * in NAME is any text. Repeat for more.",
)
columns = click.option(
    "--columns", metavar="A,B", multiple=True, callback=name_list, help="Only these fields, in this order."
)
dialect = click.option("--format", metavar="NAME", help=f"The dialect, if its content does not tell: {DIALECTS}.")
payload = click.option(
    "--payload",
    metavar="NAME",
    help="What another dialect's records hold, if the guess is wrong. 'bytes' always works.",
)
storage = click.option(
    "--storage-option",
    "storage_options",
    metavar="KEY=VALUE",
    multiple=True,
    callback=json_values,
    help="For URLs, passed to fsspec, as in anon=true. Repeat for more.",
)
overwrite = click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
paths = click.argument("paths", metavar="PATH...", nargs=-1, required=True)


def reading(command: Command) -> Command:
    """The options of `rk.open`."""
    return columns(types(dialect(payload(storage(command)))))


def open_dataset(paths: Sequence[str], **options: Any) -> rk.Dataset:
    with ProgressBar("Scanning") as bar:
        return rk.open(list(paths), progress=bar.advance, **options)
