"""Latency, and what labels or more workers cost: python -m benchmarks.latency --data DIR

A latency runs from the moment that a document was due to be sent until its prediction is read, so a generator that
falls behind makes it worse, not better.
"""

import random
import statistics
import string
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import msgspec
import numpy as np
from confluent_kafka import Consumer, ConsumerGroupState

from benchmarks.peers.common import Prediction
from benchmarks.rig import Cost, OurSite, Servers, local_servers
from benchmarks.setups import SETUPS, Setup, SetupSite
from benchmarks.tables import print_hardware, print_table, progress
from benchmarks.workload import Record, Workload, number_of
from stream_nb.settings import Role

TICK = 0.001
WARM_SECONDS = 4  # the broker's code is still being compiled
PROBE_KEY, PROBE_INTERVAL = b"probe", 0.005
LABELS_PER_SECOND = 1000
MANY_WORKERS, BACKLOGS = 4, 5

Row = tuple[str, str]


class Trial(NamedTuple):
    servers: Servers
    data: Path
    workload: Workload
    setup: Setup
    partitions: int
    rate: int
    seconds: float

    @contextmanager
    def site(self, *roles: str) -> Iterator[OurSite]:
        with SetupSite(self.servers, self.setup, partitions=self.partitions) as site:
            site.predictions_for = partial(self.setup.predictions_for, self.workload)
            for role in roles:
                site.start_worker(role)
            site.train(self.workload.training())
            site.work_off("predict", self.workload.unlabeled(0, self.workload.largest_backlog // 10))
            yield site

    def backlog(self, site: OurSite) -> list[Record]:
        return self.workload.unlabeled(site.sent["unlabeled"], self.workload.largest_backlog)


class Traffic:
    """Sends documents at a steady rate and reads their predictions, on one thread to leave the cores to the rest."""

    def __init__(self, site: OurSite, reader: Consumer, trial: Trial) -> None:
        self._site, self._reader, self._trial = site, reader, trial
        self.producer = site.producer(linger_ms=5)
        self.latencies: list[float] = []
        self._began, self._sent = time.monotonic(), 0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def step(self) -> list[Prediction]:
        """Send the documents that are due, read the output, and return the probes' predictions."""
        due = int(self.elapsed * self._trial.rate)
        self._site.send("unlabeled", self._trial.workload.unlabeled(self._sent, due - self._sent), self.producer)
        self._sent = due
        time.sleep(TICK)
        return self._read()

    def run(self, seconds: float) -> None:
        until = self.elapsed + seconds
        while self.elapsed < until:
            self.step()

    def drain(self, expected: Callable[[int], int] = lambda records: records) -> None:
        """Read on until the output has the `expected` number of records for those that were sent."""

        def all_read() -> bool:
            self._read()
            return len(self.latencies) >= expected(self._sent)

        self.producer.flush()
        self._site.wait(all_read, TICK)

    def _read(self) -> list[Prediction]:
        records, probes = self._reader.consume(100_000, timeout=0), []
        now = self.elapsed
        for record in records:
            if (key := record.key() or b"") == PROBE_KEY:
                probes.append(msgspec.json.decode(record.value() or b"", type=Prediction))
            else:
                self.latencies.append(now - number_of(key) / self._trial.rate)
        return probes


def percentiles(what: str, seconds: Sequence[float]) -> list[Row]:
    return [(f"{what}, p{rank}", f"{1000 * np.percentile(seconds, rank):.1f} ms") for rank in (50, 99)]


def latencies_until(role: Role, site: OurSite, trial: Trial, seconds: float) -> list[float]:
    expected = site.predictions_for if role == "predictions" else lambda records: records
    with site.reader(role) as reader:
        traffic = Traffic(site, reader, trial)
        traffic.run(WARM_SECONDS + seconds)
        traffic.drain(expected)
    return traffic.latencies[expected(WARM_SECONDS * trial.rate) :]


def prediction_latency(trial: Trial, detail: str = "") -> list[Row]:
    with trial.site("all") as site:
        whole = latencies_until("predictions", site, trial, trial.seconds)
        site.stop(site.processes[0])
        floor = latencies_until("unlabeled", site, trial, trial.seconds / 3)
    return [
        *percentiles(f"Input to prediction at {trial.rate:,} a second{detail}", whole),
        *percentiles(f"Through the broker once, with no worker{detail}", floor),
    ]


def production_latency(trial: Trial) -> list[Row]:
    """Return the latency in the production set-up of `benchmarks.setups`, on that set-up's own corpus."""
    setup = SETUPS["production"]._replace(method=trial.setup.method)
    trial = trial._replace(setup=setup, workload=setup.workload(trial.data))
    return prediction_latency(trial, f", production set-up on {setup.corpus}")


def time_one_label(site: OurSite, traffic: Traffic, name: str, text: str) -> float:
    """Label a new text with its runner-up class, and return how long that class takes to gain probability."""
    probe = PROBE_KEY, msgspec.json.encode({"id": f"probe-{name}", "text": text})
    next_probe, before = 0.0, dict[str, float]()

    def answers() -> list[dict[str, float]]:
        nonlocal next_probe
        if traffic.elapsed >= next_probe:
            site.send("unlabeled", [probe], traffic.producer)
            next_probe = traffic.elapsed + PROBE_INTERVAL
        return [answer.probabilities for answer in traffic.step() if answer.id == f"probe-{name}"]

    def scored() -> bool:
        for answer in answers():
            before.update(answer)
        return bool(before)

    site.wait(scored, 0)
    label = sorted(before, key=before.__getitem__)[-2]
    began, message = traffic.elapsed, msgspec.json.encode({"id": name, "text": text, "label": label})
    site.send("labeled", [(name.encode(), message)], traffic.producer)
    site.wait(lambda: any(answer.get(label, 0) > 1.01 * before[label] for answer in answers()), 0)
    return traffic.elapsed - began


def label_latency(trial: Trial) -> list[Row]:
    rng, waits = random.Random(0), list[float]()
    with trial.site("learn", "predict") as site, site.reader() as reader:
        traffic = Traffic(site, reader, trial)
        traffic.run(WARM_SECONDS)
        while traffic.elapsed < WARM_SECONDS + trial.seconds:
            text = " ".join("".join(rng.choices(string.ascii_lowercase, k=10)) for _ in range(12))
            waits.append(time_one_label(site, traffic, f"label-{len(waits)}", text))
            traffic.run(rng.uniform(0, 0.03))  # out of step with the workers' timers
        traffic.drain()
    progress(f"  {len(waits)} labels, the slowest {1000 * max(waits):.0f} ms")
    return percentiles(f"Label to a changed prediction on another worker, at {trial.rate:,} a second", waits)


def label_feed(site: OurSite, workload: Workload) -> Callable[[], None]:
    """Return a function that sends the labels that are due at a steady rate, timed from its first call."""
    producer, first, began = site.producer(linger_ms=0), site.sent["labeled"], 0.0

    def send_due() -> None:
        nonlocal began
        began = began or time.monotonic()
        sent, due = site.sent["labeled"], first + int((time.monotonic() - began) * LABELS_PER_SECOND)
        site.send("labeled", workload.labeled(sent, due - sent), producer)
        producer.flush()

    return send_due


def learning_beside(trial: Trial) -> list[Row]:
    alone = beside = Cost()
    with trial.site("all") as site:
        while alone.wall_seconds + beside.wall_seconds < trial.seconds / 2:
            alone = alone.plus(site.work_off("predict", trial.backlog(site)))
            beside = beside.plus(site.work_off("predict", trial.backlog(site), label_feed(site, trial.workload)))
            site.train([])

    def rows(unit: str, without: float, with_labels: float) -> list[Row]:
        changed = f"{with_labels:,.0f} ({with_labels / without - 1:+.0%})"
        return [
            (f"Predictions a {unit}", f"{without:,.0f}"),
            (f"... beside {LABELS_PER_SECOND:,} labels a second", changed),
        ]

    return rows("second", alone.per_second, beside.per_second) + rows(
        "CPU-second", alone.per_cpu_second, beside.per_cpu_second
    )


def all_have_joined(site: OurSite) -> bool:
    answers = site.admin.describe_consumer_groups([site.deployment.group("learn"), site.deployment.group("predict")])
    groups = [answer.result() for answer in answers.values()]
    return all(g.state == ConsumerGroupState.STABLE and len(g.members) == len(site.processes) for g in groups)


def more_workers(trial: Trial) -> list[Row]:
    def backlog(at_once: int) -> Cost:
        """Return the cost of a backlog that is long enough to keep each worker busy for a while."""
        size = MANY_WORKERS * trial.workload.largest_backlog
        return site.work_off("predict", trial.workload.unlabeled(site.sent["unlabeled"], size), at_once=at_once)

    def microseconds_each(at_once: int = 0) -> float:
        site.wait(lambda: all_have_joined(site), 0.2)
        backlog(at_once)  # a new worker's memory is still being faulted in
        return statistics.median(backlog(at_once).microseconds_each for _ in range(BACKLOGS))

    with trial.site("all") as site:
        one = microseconds_each()
        for _ in range(MANY_WORKERS - 1):
            site.start_worker()
        many = {"all at once": microseconds_each(), "in turns, so that each has a core": microseconds_each(1)}
    return [
        ("CPU a document, one worker", f"{one:.2f} µs"),
        *(
            (f"... {MANY_WORKERS} workers {how}", f"{each:.2f} µs ({each / one - 1:+.0%})")
            for how, each in many.items()
        ),
    ]


SCENARIOS = {
    "prediction": prediction_latency,
    "production": production_latency,
    "label": label_latency,
    "beside": learning_beside,
    "workers": more_workers,
}


@click.command(help=__doc__)
@click.option("--data", required=True, type=click.Path(exists=True, path_type=Path), help="Holds NAME.jsonl.gz.")
@click.option("--corpus", default="davidson", show_default=True)
@click.option("--scenario", "scenarios", multiple=True, default=tuple(SCENARIOS), type=click.Choice(SCENARIOS))
@click.option("--method", "methods", multiple=True, default=("calibrated", "multinomial"))
@click.option("--partitions", default=12, type=click.IntRange(1))
@click.option("--rate", default=10_000, type=click.IntRange(1), help="Documents a second, for latencies.")
@click.option("--seconds", default=15.0, type=click.FloatRange(0.1), help="Roughly, of each scenario.")
def main(
    data: Path,
    corpus: str,
    scenarios: Sequence[str],
    methods: Sequence[str],
    partitions: int,
    rate: int,
    seconds: float,
) -> None:
    workload, rows = Workload(data, corpus), list[list[str]]()
    with local_servers() as servers:
        for scenario in scenarios:
            columns = []
            for method in methods:
                trial = Trial(servers, data, workload, Setup("", corpus, method=method), partitions, rate, seconds)
                columns.append(SCENARIOS[scenario](trial))
                progress(f"{scenario}, {method}: {'; '.join(figure for _, figure in columns[-1])}")
            rows += [[cells[0][0], *(figure for _, figure in cells)] for cells in zip(*columns, strict=True)]
    print_hardware()
    print_table(f"On {corpus}, with {partitions} partitions", ["Measure", *methods], rows)


if __name__ == "__main__":
    main()
