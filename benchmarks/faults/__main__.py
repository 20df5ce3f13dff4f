"""`python -m benchmarks.faults`."""

import itertools
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

from benchmarks.faults.faults import BY_NAME
from benchmarks.faults.run import run, schedule
from benchmarks.faults.waiting import Violation
from benchmarks.faults.workers import PACKAGE, copy_without_offset_check


@click.command(epilog="Example: python -m benchmarks.faults --faults 200 --seed 1")
@click.option("--faults", "count", type=click.IntRange(1), default=200, show_default=True)
@click.option("--seed", default=1, show_default=True, help="Fixes the faults and their order, but not their timing.")
@click.option("--only", multiple=True, type=click.Choice(list(BY_NAME)), help="Just these, in turn. May be repeated.")
@click.option("--without-offset-check", is_flag=True, help="Run workers from a copy that lacks it. The run must fail.")
def main(count: int, seed: int, only: tuple[str, ...], without_offset_check: bool) -> None:
    """Break three workers and their own local Kafka and Redis under load, and check every count and prediction."""
    faults = list(itertools.islice(itertools.cycle(map(BY_NAME.__getitem__, only)) if only else schedule(seed), count))
    directory, began = Path(tempfile.mkdtemp(prefix="stream-nb-faults-")), time.monotonic()
    package = copy_without_offset_check(directory) if without_offset_check else PACKAGE
    try:
        totals = run(faults, seed, directory, click.echo, package)
    except Violation as violation:
        raise click.ClickException(f"{violation}\nThe logs are in {directory}") from None
    shutil.rmtree(directory)
    click.echo(f"\nFaults: {_listing(totals.faults)}\nLabels and removals: {_listing(totals.sent)}")
    click.echo(f"Documents: {totals.documents:,}, with {totals.repeated_predictions:,} predictions made more than once")
    click.echo(
        f"No count wrong and no prediction missing at {totals.checks} checks, in {time.monotonic() - began:.0f} s"
    )


def _listing(counts: Counter[str]) -> str:
    return f"{counts.total():,} ({', '.join(f'{name} {count:,}' for name, count in counts.most_common())})"


if __name__ == "__main__":
    main()
