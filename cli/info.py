"""`recordkit info`."""

from __future__ import annotations

import json
from typing import Any

import click

from recordkit.dataset.dataset import view_of
from recordkit.dataset.display import counted, number_text, shortened, size_text
from recordkit.dataset.overview import overview
from recordkit.errors import UsageError
from recordkit.storage import Storage

from . import options
from .progress import ProgressBar
from .terminal import show, show_json, table, tell


@click.command(short_help="Show the dialect, schema, counts and sizes.")
@options.paths
@click.option("--stats", is_flag=True, help="Read it all, and add each field's range, lengths, counts and media.")
@options.as_json
@click.option("--html", metavar="FILE", help="Write a page with plots, sample records and a map of the chunks.")
@click.option(
    "--batch-size",
    metavar="N",
    type=click.IntRange(1),
    default=256,
    show_default=True,
    help="The batch size for which --stats works out the padding.",
)
@options.reading
def info(paths: tuple[str, ...], stats: bool, as_json: bool, html: str | None, batch_size: int, **reading: Any) -> None:
    """Show what a file, folder, glob or URL holds. Of a native file this reads only the footer.

    \b
      recordkit info train.rio
      recordkit info train.rio --stats --json
      recordkit info shards/ --html report.html
    """
    dataset, storage = options.open_dataset(paths, **reading), Storage(reading["storage_options"])
    if html and storage.exists(html) and not html.lower().endswith((".html", ".htm")):
        raise UsageError(f"{html} exists, and only a page is replaced. Give --html a name that ends in .html.")
    facts = {"path": " ".join(paths), **overview(view_of(dataset)), "metadata": dataset.metadata}
    if stats or html:  # This loads only here, so that the footer alone is shown at once.
        from recordkit.dataset.statistics import statistics

        with ProgressBar("Reading") as bar:
            facts["stats"] = statistics(view_of(dataset), dataset.metadata, batch_size, bar.update)
    if html:
        from recordkit.dataset.report import page_html

        with storage.create(html, overwrite=True) as page:
            page.write(page_html(view_of(dataset), facts).encode())
        tell(f"Wrote {html}.")
    if as_json:
        show_json(facts)
    elif stats:
        from .statistics import statistics_lines

        show(*_overview_lines(facts), "", *statistics_lines(facts))
    else:
        show(*_overview_lines(facts), "", *_schema_lines(facts))


def _overview_lines(facts: dict[str, Any]) -> list[str]:
    size = size_text(facts["bytes"])
    if facts["uncompressed_bytes"]:
        size += f" on disk, {size_text(facts['uncompressed_bytes'])} in memory"
    files = f" in {counted(facts['files'], 'file')}" if facts["files"] != 1 else ""
    versions = f", version {' and '.join(map(str, facts['versions']))}" if facts["versions"] else ""
    if 1 in (facts["versions"] or ()):
        versions += " (version 1 has no pages: convert it for quick access to single records)"
    rows = [
        ("format", facts["format"] + versions),
        ("codec", facts["codec"]),
        ("records", number_text(facts["records"])),
        ("chunks", number_text(facts["chunks"]) + files),
        ("size", size),
    ]
    for number, (key, value) in enumerate(facts["metadata"].items()):
        rows.append(("" if number else "metadata", shortened(f"{key}: {json.dumps(value, ensure_ascii=False)}", 100)))
    return [facts["path"], *table(rows)]


def _schema_lines(facts: dict[str, Any]) -> list[str]:
    if not (sizes := facts["field_bytes"]):
        return table([("field", "type"), *facts["schema"].items()])
    rows = [("field", "type", "on disk", "values")]
    for name, type in facts["schema"].items():
        rows.append((name, type, size_text(sizes[name]), number_text(facts["field_values"].get(name, ""))))
    return table(rows, right=[2, 3]) if facts["field_values"] else table([row[:3] for row in rows], right=[2])
