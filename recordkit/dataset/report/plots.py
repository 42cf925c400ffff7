"""The page's plots. Pointing at a bar or a chunk shows its numbers."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from recordkit.dataset.display import counted, number_text, size_text
from recordkit.dataset.report.markup import Html, tag
from recordkit.formats.base import ChunkFile
from recordkit.formats.native.file import NativeFile
from recordkit.views.base import View

_MOST_SQUARES = 1500


def share_bar(share: float, label: str) -> Html:
    return tag("span", tag("span", tag("i", style=f"width:{share:.1%}"), class_="share"), label)


def histogram_plot(distribution: dict[str, Any], caption: str) -> Html:
    edges, counts = distribution["histogram"]["edges"], distribution["histogram"]["counts"]
    bars = []
    for number, ((start, stop), count) in enumerate(zip(pairwise(edges), counts, strict=True)):
        height = max(100 * count / max(counts), 2 * bool(count))  # so that a rare value still shows
        stop = stop - 1 if isinstance(stop, int) else stop
        span = number_text(start) + (f" to {number_text(stop)}" if stop != start else "")
        bar = tag("rect", x=10 * number + 0.5, y=f"{100 - height:.1f}", width=9, height=f"{height:.1f}")
        bars.append(tag("g", tag("title", f"{span}: {count:,}"), bar))
    plot = tag(
        "svg", *bars, viewBox=f"0 0 {10 * len(counts)} 100", preserveAspectRatio="none", role="img", aria_label=caption
    )
    ends = (tag("small", number_text(distribution[end])) for end in ("min", "max"))
    return tag("figure", tag("figcaption", caption), plot, tag("div", *ends, class_="axis"))


def count_bars(counts: Sequence[tuple[str, int]], caption: str) -> Html:
    most = max(1, *(count for _, count in counts))
    rows = ((tag("dt", name), tag("dd", share_bar(count / most, f"{count:,}"))) for name, count in counts)
    return tag("figure", tag("figcaption", caption), tag("dl", *chain.from_iterable(rows), class_="counts"))


def chunk_map(view: View) -> Html:
    """A square for each chunk, or for each run of chunks if they are many, shaded by its size on disk."""
    sizes, step = (
        np.concatenate([_stored_sizes(file) for file in view.files]),
        -(-len(view.counts) // _MOST_SQUARES),
    )
    files = np.repeat(np.arange(len(view.files)), [len(file.records) for file in view.files])
    firsts = np.arange(0, len(sizes), step)
    totals, squares = np.add.reduceat(sizes, firsts), []
    for first, size in zip(firsts.tolist(), totals.tolist(), strict=True):
        stop = min(first + step, len(sizes))
        title = (
            f"{view.files[files[first]].file.name}\n"
            f"{f'chunk {first}' if step == 1 else f'chunks {first}-{stop - 1}'}, "
            f"records {view.starts[first]}-{view.starts[stop] - 1}, {size_text(size)}"
        )
        kind = "first" if files[first] != files[max(first - step, 0)] else ""
        squares.append(tag("i", title=title, class_=kind, style=f"opacity:{0.12 + 0.88 * size / totals.max():.2f}"))
    legend = (
        f"Each square is {counted(step, 'chunk')}, in stored order. Stronger colour is more bytes on disk: "
        f"{size_text(totals.min())} to {size_text(totals.max())}. "
        f"A chunk holds {view.counts.min():,} to {view.counts.max():,} records."
        + (" A gap starts a new file." if len(view.files) > 1 else "")
    )
    return tag("div", tag("div", *squares, class_="chunks"), tag("small", legend), class_="card")


def _stored_sizes(file: ChunkFile) -> np.ndarray:
    if isinstance(file, NativeFile):
        return file.chunks["head_size"].astype(np.int64) + file.chunks["body_size"].astype(np.int64)
    return file.sizes
