"""A dataset as HTML: one self-contained page, or a glance in a notebook. Neither has a script or loads anything."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from recordkit.dataset.answers import answers, padding_share, tally
from recordkit.dataset.display import counted, number_text, shortened, size_text
from recordkit.dataset.overview import overview
from recordkit.dataset.report.markup import STYLE, Html, tag
from recordkit.dataset.report.plots import chunk_map, count_bars, histogram_plot, share_bar
from recordkit.dataset.report.samples import samples_html
from recordkit.dataset.statistics import PERCENTILES
from recordkit.errors import RecordKitError
from recordkit.views.base import View

_PAGE_SAMPLES, _PAGE_FIELDS = 12, 500
_NOTEBOOK_SAMPLES, _NOTEBOOK_FIELDS = 5, 30
_MOST_TALLIED = 1000


def page_html(view: View, facts: dict[str, Any]) -> str:
    """`facts` is the dataset's `overview`, with its `path`, `metadata` and `stats`."""
    fields = list(facts["stats"])
    count = min(_PAGE_SAMPLES, len(view))
    rows = np.linspace(0, len(view) - 1, count).astype(np.int64) if view.is_seekable else np.arange(count)
    body = [
        tag("h1", facts["path"]),
        _tiles(facts),
        tag("h2", "Fields"),
        *(_field(name, facts) for name in fields[:_PAGE_FIELDS]),
        _more_fields(len(fields) - _PAGE_FIELDS),
    ]
    if count:
        body += [
            tag("h2", "Sample records"),
            samples_html(view, facts["metadata"], rows.tolist()),
            tag("h2", "Chunks"),
            chunk_map(view),
        ]
    if facts["metadata"]:
        metadata = shortened(json.dumps(facts["metadata"], ensure_ascii=False), 5000)
        body += [tag("h2", "Metadata"), tag("p", metadata, class_="card code")]
    policy = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'"
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("link", rel="icon", href="data:,"),
        tag("title", f"{facts['path']} - recordkit"),
        tag("style", STYLE),
    ]
    return "<!doctype html>\n" + tag("html", tag("head", *head), tag("body", *body, class_="rk rk-page"), lang="en")


def notebook_html(view: View, metadata: dict[str, Any]) -> str:
    """The schema and the first records, for which only the first chunks are read."""
    facts = overview(view)
    summary = f"{counted(len(view), 'record')}, {facts['format']}, {size_text(facts['bytes'])} on disk"
    schema = list(facts["schema"].items())
    try:
        samples = samples_html(view, metadata, range(min(_NOTEBOOK_SAMPLES, len(view))))
    except RecordKitError as error:
        samples = tag("p", str(error))
    parts = [
        tag("style", STYLE),
        tag("p", tag("b", "Dataset"), f": {summary}"),
        _facts(schema[:_NOTEBOOK_FIELDS]),
        _more_fields(len(schema) - _NOTEBOOK_FIELDS),
        samples,
    ]
    # The last two classes keep a notebook from typesetting what lies between two dollar signs.
    return str(tag("div", *parts, class_="rk tex2jax_ignore mathjax_ignore"))


def _tiles(facts: dict[str, Any]) -> Html:
    tiles = [
        (number_text(facts["records"]), "records"),
        (size_text(facts["bytes"]), "on disk"),
        *([(size_text(facts["uncompressed_bytes"]), "in memory")] if facts["uncompressed_bytes"] else []),
        (number_text(facts["chunks"]), f"chunks in {counted(facts['files'], 'file')}"),
        (facts["format"], f"codec: {facts['codec']}"),
    ]
    return tag(
        "div", *(tag("div", tag("b", big), tag("small", small), class_="card") for big, small in tiles), class_="tiles"
    )


def _field(name: str, facts: dict[str, Any]) -> Html:
    field = facts["stats"][name]
    rows: list[tuple[str, str]] = []
    if field["bytes"] is not None:
        rows.append(("on disk", share_bar(field["bytes"] / facts["bytes"], size_text(field["bytes"]))))
    rows.append(("nulls", share_bar(field["nulls"] / max(facts["records"], 1), number_text(field["nulls"]))))
    rows += [(key.replace("_", " "), number_text(field[key])) for key in ("null_items", "not_finite") if field[key]]
    plots = []
    if lengths := field["lengths"]:
        if (share := padding_share(field)) is not None:
            rows.append(("padding", share_bar(share, f"{share:.0%} of a batch of {lengths['batch_size']:,}")))
        marks = ", ".join(f"p{percent} {lengths[f'p{percent}']:,}" for percent in PERCENTILES)
        plots.append(histogram_plot(lengths, f"Length in {lengths['unit']}: {marks}"))
    if values := field["values"]:
        rows.append(("range", f"{number_text(values['min'])} to {number_text(values['max'])}"))
        mean = "" if values["mean"] is None else f": mean {number_text(values['mean'])}"
        if not field["classes"]:
            plots.append(histogram_plot(values, f"Values{mean}"))
    rows += answers(field)
    title, counts = tally(field, _MOST_TALLIED)
    if counts:
        plots.append(count_bars(counts, title.capitalize()))
    heading = tag("h3", name, " ", tag("code", facts["schema"][name]))
    return tag("section", tag("div", heading, _facts(rows)), *plots, class_="card field")


def _facts(rows: Iterable[tuple[str, str]]) -> Html:
    return tag("dl", *(part for key, value in rows for part in (tag("dt", key), tag("dd", value))))


def _more_fields(count: int) -> Html:
    return tag("p", tag("small", f"and {counted(count, 'more field')}")) if count > 0 else Html()
