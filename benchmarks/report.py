"""The results as a Markdown table and as a chart."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from benchmarks.epochs import EPOCH
from benchmarks.harness import Row

TABLE_HEAD = (
    "| Work | Peer | recordkit | Peer's | Unit | Ratio | Target | Our wall, CPU s | Peer's wall, CPU s | Note |\n"
    "|---|---|--:|--:|---|--:|---|--:|--:|---|"
)


def table_line(row: Row) -> str:
    theirs = _figure(row.theirs) if row.theirs is not None else "not run" if row.peer else ""
    ratio = "" if row.ratio is None else f"{_figure(row.ratio)}x"
    target = f"{row.target:g}x or more" if row.target else f"{row.at_most:g}x at most" if row.at_most else ""
    verdict = ": **missed**" if row.is_missed else ""
    seconds = [f"{_figure(took.wall)}, {_figure(took.cpu)}" if took else "" for took in row.timings]
    cells = [row.work, row.peer, _figure(row.ours), theirs, row.unit, ratio, target + verdict, *seconds, row.note]
    return f"| {' | '.join(cells)} |"


def _figure(value: float) -> str:
    """Three significant digits, which is more than the noise allows."""
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 1000 else f"{value:.3g}"


def draw_chart(rows: Sequence[Row], path: Path) -> None:
    """Draw a panel of bars for each workload's shuffled epoch, each panel to its own scale."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    abbreviated = EngFormatter(sep="")
    panels: dict[str, dict[str, float]] = {}
    for row in rows:
        if row.work.startswith(EPOCH) and row.theirs:
            panels.setdefault(row.work.removeprefix(f"{EPOCH}, "), {"recordkit": row.ours})[row.peer] = row.theirs
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "recordkit", "font.size": 10}):
        figure = Figure(figsize=(11, 3.2), layout="constrained")
        figure.suptitle("One shuffled epoch, in records a second (longer is better, and each panel has its own scale)")
        grid = figure.subplots(1, len(panels), sharey=True, squeeze=False)
        for axes, (title, bars) in zip(grid.flat, panels.items(), strict=True):
            colours = ["#1a66c2" if name == "recordkit" else "#b4bcc6" for name in bars]
            drawn = axes.barh(list(bars), list(bars.values()), color=colours)
            axes.bar_label(drawn, fmt=lambda rate: abbreviated(float(f"{rate:.2g}")), padding=3)
            axes.set_title(title, loc="left")
            axes.set(xticks=[], ylim=(len(bars) - 0.4, -0.6), xmargin=0.35)
            axes.spines[["top", "right", "bottom"]].set_visible(False)
            axes.tick_params(left=False)
        figure.savefig(path, metadata={"Date": None})
