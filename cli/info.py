"""`recordkit info`."""

from __future__ import annotations

import itertools
import json
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

import click

from recordkit.dataset.answers import answers, padding_share, tally
from recordkit.dataset.dataset import view_of
from recordkit.dataset.display import counted, number_text, shortened, size_text
from recordkit.dataset.statistics import PERCENTILES, overview, statistics
from recordkit.errors import UsageError
from recordkit.storage import Storage

from . import options
from .progress import ProgressBar
from .terminal import show, show_json, sparkline, table, tell

_MOST_TALLIED, _WIDTH = 30, 90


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
    if stats or html:
        with ProgressBar("Reading") as bar:
            facts["stats"] = statistics(view_of(dataset), dataset.metadata, batch_size, bar.update)
    if html:
        from recordkit.dataset.report import page_html

        with storage.create(html, overwrite=True) as page:
            page.write(page_html(view_of(dataset), facts).encode())
        tell(f"Wrote {html}.")
    if as_json:
        show_json(facts)
    else:
        show(*_overview_lines(facts), "", *(_statistics_lines(facts) if stats else _schema_lines(facts)))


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


def _statistics_lines(facts: dict[str, Any]) -> list[str]:
    lines = []
    for name, field in facts["stats"].items():
        rows = [("on disk", size_text(field["bytes"]))] if field["bytes"] is not None else []
        inside = f", and {field['null_items']:,} within lists" if field["null_items"] else ""
        rows.append(("nulls", f"{field['nulls']:,}{inside}"))
        if field["not_finite"]:
            rows.append(("not finite", number_text(field["not_finite"])))
        if values := field["values"]:
            mean = "" if values["mean"] is None else f", mean {number_text(values['mean'])}"
            rows.append(("range", f"{number_text(values['min'])} to {number_text(values['max'])}{mean}"))
            rows += _histogram_rows(values)
        if lengths := field["lengths"]:
            keys = ("min", *(f"p{percent}" for percent in PERCENTILES), "max", "mean")
            summary = ", ".join(f"{key} {number_text(lengths[key])}" for key in keys)
            rows.append(("lengths", f"{summary} ({lengths['unit']})"))
            rows += _histogram_rows(lengths)
            if (share := padding_share(field)) is not None:
                rows.append(("padding", f"{share:.1%} of a padded batch of {lengths['batch_size']:,}"))
        title, counts = tally(field, _MOST_TALLIED)
        for heading, text in answers(field):
            rows += zip(_first(heading), textwrap.wrap(text, _WIDTH), strict=False)
        rows += zip(_first(title), _in_lines(f"{value} ({count:,})" for value, count in counts), strict=False)
        lines += [f"{name}: {facts['schema'][name]}", *table(rows), ""]
    return lines[:-1]


def _first(heading: str) -> Iterator[str]:
    return itertools.chain([heading], itertools.repeat(""))


def _in_lines(items: Iterable[str]) -> list[str]:
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(item) < _WIDTH:
            lines[-1] += f", {item}"
        else:
            lines.append(item)
    return lines


def _histogram_rows(distribution: dict[str, Any]) -> list[tuple[str, str]]:
    low, high, counts = distribution["min"], distribution["max"], distribution["histogram"]["counts"]
    return [("", f"{number_text(low)} |{sparkline(counts)}| {number_text(high)}")] if low != high else []
