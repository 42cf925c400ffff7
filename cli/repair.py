"""`recordkit repair`."""

from __future__ import annotations

from typing import Any

import click

import recordkit as rk
from recordkit.dataset.display import counted

from . import options
from .damage import damage_line, loss_text, report_json
from .progress import ProgressBar
from .terminal import show, show_json


@click.command(short_help="Copy out all that is intact.")
@click.argument("path")
@click.option("-o", "--output", metavar="PATH", required=True, help="Where to write the intact records.")
@options.overwrite
@options.as_json
@options.dialect
@options.storage
def repair(path: str, output: str, as_json: bool, **settings: Any) -> None:
    """Copy every intact record of a damaged file to a new one, and say which records were lost.

    The damaged file is left as it is. It may also be the hidden temporary file of a writer that was killed.

    \b
      recordkit repair train.rio -o fixed.rio
    """
    with ProgressBar("Repairing") as bar:
        report = rk.repair(path, output, progress=bar.advance, **settings)
    if as_json:
        show_json({"path": path, "output": output, **report_json(report)})
    else:
        verdict = f"{output}: {counted(report.records, 'record')} kept, {loss_text(report.lost_records)}"
        show(*map(damage_line, report.damage), verdict)
