"""`recordkit verify`."""

from __future__ import annotations

from typing import Any

import click

import recordkit as rk
from recordkit.dataset.display import counted
from recordkit.errors import UsageError

from . import options
from .damage import damage_line, loss_text, report_json
from .progress import ProgressBar
from .terminal import show, show_json, tell


@click.command(short_help="Check every byte, and list all damage.")
@options.paths
@options.as_json
@options.dialect
@options.storage
@click.pass_context
def verify(context: click.Context, paths: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Check every byte of these files, folders, globs or URLs, and list each damaged range with the records that it
    held. The exit code is 0 only if all is intact.

    \b
      recordkit verify train.rio
      recordkit verify shards/ 'old/*.tfrecord' --json
    """
    results = []
    for path in paths:
        try:
            with ProgressBar("Verifying") as bar:
                report = rk.verify(path, progress=bar.advance, **settings)
        except UsageError:
            raise
        except rk.RecordKitError as error:  # which must not keep the other paths from being checked
            tell(f"Error: {error}")
            results.append({"path": path, "ok": False, "error": str(error)})
            continue
        results.append({"path": path, **report_json(report)})
        if as_json:
            continue
        if report.ok:
            show(f"{path}: OK, {counted(report.records, 'record')}")
        else:
            verdict = f"{path}: DAMAGED, {counted(report.records, 'record')} intact, {loss_text(report.lost_records)}"
            show(*map(damage_line, report.damage), verdict)
            tell(f"Copy it again, or keep what is intact: recordkit repair {report.damage[0].path} -o FIXED")
    ok = all(result["ok"] for result in results)
    if as_json:
        show_json({"ok": ok, "paths": results})
    context.exit(0 if ok else 1)
