"""python -m benchmarks [NAME...]"""

from __future__ import annotations

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click

from benchmarks.epochs import make_files
from benchmarks.harness import Row, Settings, is_installed, rows_of
from benchmarks.report import TABLE_HEAD, draw_chart, table_line
from benchmarks.workloads import HEADLINE
from recordkit import kernels

HERE = Path(__file__).parent
BENCHMARKS = {
    "epochs": "epochs",
    "sizes": "epochs",
    "tfrecord": "epochs",
    "features": "streams",
    "by_length": "streams",
    "s3": "streams",
    "mixing": "streams",
    "planning": "planning",
    "packing": "views",
    "curating": "views",
    "decoding": "model_inputs",
    "click_log": "model_inputs",
    "json_lines": "writing",
    "writer": "writing",
    "tokenize": "writing",
    "cold": "access",
    "columns": "access",
    "random_access": "access",
    "startup": "processes",
    "scaling": "processes",
    "training": "training",
    "sequence_models": "sequence_models",
}
"""Each is the function of that name in that module."""
# The peers work on local files, and have no cause to use the network or to fill the terminal.
QUIET_PEERS = {"HF_HUB_OFFLINE": "1", "AWS_EC2_METADATA_DISABLED": "true", "TF_CPP_MIN_LOG_LEVEL": "3"}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--scale", default=1.0, help="The size of the data. The targets are set for 1.")
@click.option("--rounds", default=5, type=click.IntRange(1), help="How many timings each median is of.")
@click.option("--data", default=HERE / "data", type=click.Path(path_type=Path), help="Where the data is kept.")
@click.option("--chart", type=click.Path(path_type=Path), help="Where to draw. In a full run, docs/performance.svg.")
@click.option(
    "--workload",
    "workloads",
    multiple=True,
    type=click.Choice(HEADLINE),
    help="Keep to these, where a part has several.",
)
@click.option("--memmap-only", is_flag=True, help="Leave the other peers out of epochs.")
@click.option(
    "--baseline",
    type=click.Path(path_type=Path, resolve_path=True),
    help="A built checkout of recordkit, as one more peer in epochs.",
)
@click.option("--prepare", is_flag=True, help="Only make the workloads and the peers' files.")
def main(
    names: tuple[str, ...],
    scale: float,
    rounds: int,
    data: Path,
    chart: Path | None,
    workloads: tuple[str, ...],
    memmap_only: bool,
    baseline: Path | None,
    prepare: bool,
) -> None:
    """Run the benchmarks, all of them by default. Exits with 1 if a target is missed at full scale."""
    if baseline and not any(baseline.glob("recordkit/kernels/*.so")):
        raise click.UsageError(f"{baseline} has no compiled recordkit. Run there: python setup.py build_ext --inplace")
    os.environ.update(QUIET_PEERS)
    settings = Settings(scale, rounds, data.absolute() / f"scale-{scale:g}", workloads, memmap_only, baseline)
    if prepare:
        make_files(settings)
        return
    if not chart and scale == 1 and not (workloads or memmap_only):
        chart = HERE.parent / "docs" / "performance.svg"
    kind = "compiled" if kernels.are_compiled() else "NOT COMPILED"
    click.echo(f"Python {sys.version.split()[0]}, {os.cpu_count()} cores, kernels {kind}.\n\n{TABLE_HEAD}")
    rows: list[Row] = []
    for name in names or BENCHMARKS:
        # A process each, so that one peer's threads and memory do not weigh on the next benchmark.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            for row in process.submit(rows_of, f"benchmarks.{BENCHMARKS[name]}:{name}", settings).result():
                click.echo(table_line(row))
                rows.append(row)
        if name == "epochs" and chart and is_installed("matplotlib"):
            draw_chart(rows, chart)
    sys.exit(scale == 1 and any(row.is_missed for row in rows))


if __name__ == "__main__":
    main()
