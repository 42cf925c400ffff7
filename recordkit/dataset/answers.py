"""A field's statistics as answers to what people ask of it, worded alike in the terminal and on a page."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from recordkit.dataset.display import counted, number_text, shortened

_SORTED = (
    "Equal values lie together. If this is a label, always stream with shuffle=True. Beyond 32 MiB of data that mixes "
    "them only in part, so add window=None, or convert again with --shuffle 0."
)


def answers(field: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each with its title, but for the counts of single classes and values, which `tally` has."""
    if media := field["media"]:
        yield from _media(media)
    if classes := field["classes"]:
        counts = [each["count"] for each in classes["counts"]]
        absent = f"; {counts.count(0):,} with none" if 0 in counts else ""
        unnamed = f"; {counted(classes['unnamed'], 'value')} with no name" if classes["unnamed"] else ""
        span = " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))
        yield "classes", f"{len(counts):,}, with {span} each{absent}{unnamed}"
    elif frequencies := field["frequencies"]:
        distinct = frequencies["distinct"]
        about = f"about {round(distinct, 3 - len(str(distinct))):,} (estimated)"
        yield "distinct", about if frequencies["is_estimate"] else f"{distinct:,}"
    if field["frequencies"] and field["frequencies"]["is_sorted"]:
        yield "stored sorted", _SORTED


def tally(field: Mapping[str, Any], most: int) -> tuple[str, list[tuple[str, int]]]:
    """Return a title, and up to `most` classes or else the commonest values, each with its count."""
    if classes := field["classes"]:
        counts = [(shortened(each["name"], 60), each["count"]) for each in classes["counts"]]
        if len(counts) <= most:
            return "by class", counts
        return "largest classes", sorted(counts, key=lambda pair: -pair[1])[:most]
    commonest = field["frequencies"]["commonest"] if field["frequencies"] else []
    least = 1 if commonest and commonest[0]["count"] > 1 and len(commonest) == field["frequencies"]["distinct"] else 2
    counts = [(_spelt(each["value"]), each["count"]) for each in commonest if each["count"] >= least]
    is_estimate = counts and field["frequencies"]["is_estimate"]
    return "commonest (estimated: at least)" if is_estimate else "commonest", counts[:most]


def _spelt(value: Any) -> str:
    if isinstance(value, str):
        return json.dumps(shortened(value, 60), ensure_ascii=False)
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def padding_share(field: Mapping[str, Any]) -> float | None:
    """Return it for lists only. No model pads the bytes of a text or a file."""
    return field["lengths"]["padding_share"] if field["lengths"]["unit"] == "items" else None


def _media(media: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    title = "images" if media["kind"] == "image" else "audio"
    if "formats" not in media:
        yield title, f"to see their {'sizes' if title == 'images' else 'hours'}, install the extra `media`"
        return
    unreadable = [f"{media['unreadable']:,} that cannot be read"] * bool(media["unreadable"])
    yield title, ", ".join([*(f"{count:,} {name}" for name, count in media["formats"].items()), *unreadable])
    if "width" in media:
        yield from ((side, _spread(media[side], "pixels")) for side in ("width", "height"))
    if "hours" in media:
        yield "duration", f"{number_text(media['hours'])} hours in all; each {_spread(media['seconds'], 'seconds')}"
        yield "rates", ", ".join(f"{int(rate):,} Hz ({count:,})" for rate, count in media["rates"].items())
        yield "channels", ", ".join(f"{channels} ({count:,})" for channels, count in media["channels"].items())


def _spread(spread: Mapping[str, Any], unit: str) -> str:
    low, median, high = (number_text(spread[key]) for key in ("min", "p50", "max"))
    return f"{low} {unit}" if low == high else f"{low} to {high} {unit}, median {median}"
