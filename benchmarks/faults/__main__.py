"""`python -m benchmarks.faults`."""

import itertools
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

from benchmarks.faults.kafka_cluster import KafkaCluster
from benchmarks.faults.redis_faults import redis_resharded
from benchmarks.faults.run import run
from benchmarks.faults.scene import Servers, proxied_redis
from benchmarks.faults.schedule import BY_NAME, schedule
from benchmarks.faults.waiting import Violation
from benchmarks.faults.workers import PACKAGE, copy_without_offset_check
from stream_nb.local.programs import KAFKA_RELEASES
from stream_nb.local.servers import KafkaServer

KAFKA_PROPERTIES = {"group.min.session.timeout.ms": 2000}  # for `worker_stuck`


@click.command(epilog="Example: python -m benchmarks.faults --faults 300 --seed 1 --redis-cluster")
@click.option("--faults", "count", type=click.IntRange(1), default=300, show_default=True)
@click.option("--seed", default=1, show_default=True, help="Fixes the faults and their order, but not their timing.")
@click.option("--kafka", "version", type=click.Choice(KAFKA_RELEASES), default=KafkaServer.version, show_default=True)
@click.option("--redis-cluster", is_flag=True, help="Three shards with replicas, instead of one primary and Sentinel.")
@click.option("--only", multiple=True, type=click.Choice(list(BY_NAME)), help="Just these, in turn. May be repeated.")
@click.option("--without-offset-check", is_flag=True, help="Run workers from a copy that lacks it. The run must fail.")
def main(
    count: int, seed: int, version: str, redis_cluster: bool, only: tuple[str, ...], without_offset_check: bool
) -> None:
    """Break three workers, three local brokers and Redis under load, and check every count and prediction."""
    chosen = itertools.cycle(map(BY_NAME.__getitem__, only)) if only else schedule(seed, redis_cluster)
    faults = list(itertools.islice(chosen, count))
    if redis_resharded in faults and not redis_cluster:
        raise click.UsageError("redis_resharded needs --redis-cluster")
    KafkaServer.version = version
    directory, began = Path(tempfile.mkdtemp(prefix="stream-nb-faults-")), time.monotonic()
    package = copy_without_offset_check(directory) if without_offset_check else PACKAGE
    try:
        with (
            KafkaCluster(directory, authorizer=True, properties=KAFKA_PROPERTIES) as kafka,
            proxied_redis(directory, redis_cluster) as redis,
        ):
            totals = run(faults, seed, Servers(kafka, redis), directory, click.echo, package)
    except Violation as violation:
        raise click.ClickException(f"{violation}\nThe logs are in {directory}") from None
    shutil.rmtree(directory)
    click.echo(f"\nFaults: {_listing(totals.faults)}\nLabels and removals: {_listing(totals.sent)}")
    click.echo(f"Documents: {totals.documents:,}, with {totals.repeated_predictions:,} predictions made more than once")
    click.echo(f"Longest that a worker had work, made no progress and said ready: {totals.longest_stall:.0f} s")
    click.echo(
        f"No count wrong and no prediction missing at {totals.checks} checks, in {time.monotonic() - began:.0f} s"
    )


def _listing(counts: Counter[str]) -> str:
    return f"{counts.total():,} ({', '.join(f'{name} {count:,}' for name, count in counts.most_common())})"


if __name__ == "__main__":
    main()
