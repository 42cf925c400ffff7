"""What `info --stats` prints for each field."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from recordkit.dataset.answers import answers, padding_share, tally
from recordkit.dataset.display import number_text, size_text
from recordkit.dataset.statistics import PERCENTILES

from .terminal import sparkline, table

_MOST_TALLIED, _WIDTH = 30, 90


def statistics_lines(facts: dict[str, Any]) -> list[str]:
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
