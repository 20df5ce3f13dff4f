"""A run: rounds of faults, each on a new deployment, which keeps the models small and Kafka's history whole."""

import random
import time
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.faults.scene import Scene, Servers
from benchmarks.faults.schedule import ROUND, Fault
from benchmarks.faults.workers import PACKAGE

CHECK_EVERY = 6  # faults; those that make the workers relearn also check first
REMOVAL_CHANCE, SNAPSHOT_CHANCE = 0.2, 0.15


@dataclass
class Totals:
    faults: Counter[str] = field(default_factory=Counter)
    sent: Counter[str] = field(default_factory=Counter)
    documents: int = 0
    repeated_predictions: int = 0
    checks: int = 0
    longest_stall: float = 0  # seconds for which a worker said ready, had work and made no progress


def run(
    faults: Sequence[Fault],
    seed: int,
    servers: Servers,
    directory: Path,
    say: Callable[[str], object],
    package: Path = PACKAGE,
) -> Totals:
    """Apply the faults to workers that run from `package`. Raise `Violation` at the first broken promise."""
    totals, rng, began = Totals(), random.Random(seed), time.monotonic()
    for first in range(0, len(faults), ROUND):
        with ExitStack() as stack:
            name = f"round{first // ROUND + 1}-{uuid.uuid4().hex[:4]}"
            scene = Scene(directory / name, servers, package, rng.random(), say, stack)
            for number, fault in enumerate(faults[first : first + ROUND], first + 1):
                _between_faults(scene, number)
                say(f"{time.strftime('%X')} {time.monotonic() - began:5.0f} s  {number:3}  {fault.__name__}")
                fault(scene)
                totals.faults[fault.__name__] += 1
            with scene.load.held():
                scene.check()
                totals.sent += scene.load.sent
                totals.documents += len(scene.load.documents)
            scene.workers.wait_until_ready()
            totals.repeated_predictions += scene.checker.repeated_predictions
            totals.checks += scene.checks
            totals.longest_stall = max(totals.longest_stall, scene.stalls.longest)
        scene.delete_data()
    return totals


def _between_faults(scene: Scene, number: int) -> None:
    if number % CHECK_EVERY == 0:
        scene.check()
        scene.workers.replenish()
    if scene.random.random() < SNAPSHOT_CHANCE:
        scene.snapshot = scene.take_snapshot()
    if scene.random.random() < REMOVAL_CHANCE:
        scene.remove_some_claims()
    scene.linger(0.1, 0.8)
    scene.workers.require_alive()
