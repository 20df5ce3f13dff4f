"""A run: rounds of faults, each on a new deployment, which keeps the models small and Kafka's history whole."""

import itertools
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.faults.faults import COMMON, HISTORY_LOSSES, SLOW, Fault
from benchmarks.faults.redis_group import RedisGroup
from benchmarks.faults.scene import Scene
from benchmarks.faults.workers import PACKAGE
from stream_nb.local.servers import KafkaServer

ROUND = sum(COMMON.values()) + 2
CHECK_EVERY = 6  # faults; those that make the workers relearn also check first
REMOVAL_CHANCE, SNAPSHOT_CHANCE = 0.2, 0.15
KAFKA_PROPERTIES = {"group.min.session.timeout.ms": 2000}  # for `worker_stuck`


@dataclass
class Totals:
    faults: Counter[str] = field(default_factory=Counter)
    sent: Counter[str] = field(default_factory=Counter)
    documents: int = 0
    repeated_predictions: int = 0
    checks: int = 0


def schedule(seed: int) -> Iterator[Fault]:
    rng = random.Random(seed)
    for loss, slow in zip(itertools.cycle(HISTORY_LOSSES), itertools.cycle(SLOW)):
        faults = [*Counter(COMMON).elements(), slow]
        rng.shuffle(faults)
        # Late, because from then on a wiped Redis is met by an import instead of by relearning.
        faults.insert(rng.randrange(2 * ROUND // 3, ROUND), loss)
        yield from faults


def run(
    faults: Sequence[Fault], seed: int, directory: Path, say: Callable[[str], object], package: Path = PACKAGE
) -> Totals:
    """Apply the faults to workers that run from `package`. Raise `Violation` at the first broken promise."""
    totals, rng, began = Totals(), random.Random(seed), time.monotonic()
    with ExitStack() as servers:
        redis = RedisGroup(directory, servers)
        kafka = KafkaServer(directory / "kafka", properties=KAFKA_PROPERTIES).start()
        servers.callback(kafka.kill)
        for first in range(0, len(faults), ROUND):
            with ExitStack() as stack:
                scene = Scene(directory / f"round{first // ROUND + 1}", kafka, redis, package, rng.random(), stack)
                for number, fault in enumerate(faults[first : first + ROUND], first + 1):
                    _between_faults(scene, number)
                    say(f"{time.monotonic() - began:5.0f} s  {number:3}  {fault.__name__}")
                    fault(scene)
                    totals.faults[fault.__name__] += 1
                with scene.load.held():
                    scene.check()
                    totals.sent += scene.load.sent
                    totals.documents += len(scene.load.documents)
                totals.repeated_predictions += scene.checker.repeated_predictions
                totals.checks += scene.checks
    return totals


def _between_faults(scene: Scene, number: int) -> None:
    if number % CHECK_EVERY == 0:
        scene.check()
        scene.workers.replenish()
    if scene.random.random() < SNAPSHOT_CHANCE and scene.redis.primary.call("DBSIZE"):
        scene.snapshot = scene.redis.primary.snapshot()
    if scene.random.random() < REMOVAL_CHANCE:
        scene.remove_some_claims()
    scene.linger(0.1, 1.2)
    scene.workers.require_alive()
