"""Documents per CPU-second of stream-nb and its peers: python -m benchmarks.speed --data DIR

Everyone gets the same broker, training data and messages. After a warm-up, each works off backlogs that were written
while it was frozen. Its process's time and Redis's are counted, the broker's is not.
"""

import shlex
import signal
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import click
import msgspec

from benchmarks.peers.common import LISTED_CLASSES, Job, Prediction
from benchmarks.peers.process import PeerProcess
from benchmarks.rig import Cost, OurSite, Servers, Site, Task, local_servers
from benchmarks.tables import print_hardware, print_table, progress
from benchmarks.workload import Workload

CORPORA = ("davidson", "cold", "spamassassin", "banking77")
TASKS: dict[Task, str] = {"predict": "Predictions", "learn": "Labels learned"}
FIRST_BACKLOG, WARM_SECONDS = 200, 0.2
OVERDUE_SECONDS = 1.5  # for the periodic checks that came due while a worker was paused for the others' turns
SESSION_SECONDS = 120  # a worker is paused while backlogs are written, and while others run


class Contender(NamedTuple):
    title: str
    tasks: tuple[Task, ...]
    module: str = ""  # in benchmarks.peers; empty for stream-nb
    method: str = ""
    settings: Mapping[str, object] = {}

    @property
    def is_rival(self) -> bool:
        return self.module not in ("", "no_classifier")


CONTENDERS = {
    "multinomial": Contender("stream-nb, multinomial", ("predict", "learn"), method="multinomial"),
    "default": Contender("stream-nb, default model", ("predict", "learn"), method="calibrated"),
    "no-index": Contender(
        "stream-nb, multinomial, `late_documents = 0`", ("predict",), "", "multinomial", {"late_documents": 0}
    ),
    "faust": Contender("Stock Faust, Redis", ("predict",), "stock_faust"),
    "quix": Contender("Quix Streams, river", ("predict",), "quix_river"),
    "scikit-learn": Contender("confluent-kafka, scikit-learn", ("predict",), "scikit_learn"),
    "vowpal-wabbit": Contender("confluent-kafka, Vowpal Wabbit", ("predict",), "vowpal_wabbit"),
    "no-classifier": Contender("confluent-kafka and JSON, no classifier", ("predict",), "no_classifier"),
    "increments": Contender("confluent-kafka, pipelined Redis increments", ("learn",), "redis_increments"),
}


@contextmanager
def trained(servers: Servers, contender: Contender, workload: Workload) -> Iterator[Site]:
    if not contender.module:
        with OurSite(servers, contender.method, session_timeout=SESSION_SECONDS, **contender.settings) as ours:
            ours.start_worker()
            ours.train(workload.training())
            yield ours
        return
    with Site(servers) as site:
        job = Job(
            site.name, servers.kafka.address, servers.redis.url, workload.training_texts, workload.training_labels
        )
        site.start(PeerProcess(site.new_directory(), contender.module, job))
        if "learn" in contender.tasks:
            site.send("labeled", workload.training())
            site.wait(site.all_learned)
        yield site


def check_answers(site: Site, workload: Workload) -> float:
    """Return the accuracy of a sample, which shows that the contender does classify."""
    sample: list[Prediction] = []

    def complete() -> bool:
        records = reader.consume(FIRST_BACKLOG, timeout=0.1)
        sample.extend(msgspec.json.decode(record.value() or b"", type=Prediction) for record in records)
        return len(sample) >= site.predictions_for(FIRST_BACKLOG)

    with site.reader() as reader:
        site.send("unlabeled", workload.unlabeled(0, FIRST_BACKLOG))
        site.wait(complete)
    listed = min(LISTED_CLASSES, len(set(workload.training_labels)))
    if any(len(prediction.probabilities) != listed for prediction in sample):
        raise click.ClickException(f"a prediction does not list {listed} classes")
    return statistics.mean(prediction.label == workload.label_of(prediction.id) for prediction in sample)


def warm_up(site: Site, workload: Workload, seconds: float) -> int:
    """Return the size of a backlog that takes about `seconds`, or else the largest."""
    size = FIRST_BACKLOG
    while True:
        cost = site.work_off("predict", workload.unlabeled(site.sent["unlabeled"], size))
        if cost.cpu_seconds >= WARM_SECONDS or size == workload.largest_backlog:
            return min(workload.largest_backlog, int(1.2 * seconds * cost.per_cpu_second) + 1)
        size = min(workload.largest_backlog, size * 6)


def measure_predicting(site: Site, workload: Workload, backlog: int, seconds: float) -> Cost:
    total = Cost()
    while total.cpu_seconds < seconds:
        total = total.plus(site.work_off("predict", workload.unlabeled(site.sent["unlabeled"], backlog)))
    return total


@contextmanager
def profiled(command: str | None, pid: int, name: str) -> Iterator[None]:
    if command is None:
        yield
        return
    with subprocess.Popen(shlex.split(command.format(pid=pid, name=name)), stdout=2) as profiler:
        try:
            yield
        finally:
            profiler.send_signal(signal.SIGINT)


class Effort(NamedTuple):
    seconds: float
    backlog: int | None
    repeats: int
    profiler: str | None


class Entrant(NamedTuple):
    name: str
    site: Site
    workload: Workload

    def rest(self) -> None:
        """Pause a worker, whose use of Redis would count against the others. An idle peer makes no call."""
        for process in self.site.processes if isinstance(self.site, OurSite) else ():
            process.pause()

    def backlog(self, task: Task, effort: Effort) -> int:
        if task == "learn":  # the same for all, since a model's cost depends on its size
            return effort.backlog or self.workload.label_backlog
        progress(f"{self.name}: accuracy {check_answers(self.site, self.workload):.2f}")
        suitable = warm_up(self.site, self.workload, effort.seconds)
        return effort.backlog or suitable

    def run(self, task: Task, backlog: int, effort: Effort) -> Cost:
        site, workload = self.site, self.workload
        for process in site.processes if isinstance(site, OurSite) else ():
            process.resume()
            time.sleep(OVERDUE_SECONDS)
        with profiled(effort.profiler, site.processes[0].pid, self.name):
            if task == "predict":
                cost = measure_predicting(site, workload, backlog, effort.seconds)
            else:
                cost = site.work_off(task, workload.labeled(site.sent["labeled"], backlog))
        progress(
            f"{self.name}: {cost.per_cpu_second:,.0f} a CPU-second: {cost.documents:,} in {cost.process_seconds:.2f} s"
            f" + Redis {cost.redis_seconds:.2f} s, wall {cost.wall_seconds:.2f} s"
        )
        return cost


def measure_in_turns(entrants: Sequence[Entrant], task: Task, effort: Effort) -> list[float]:
    """Return each entrant's rate over all its runs. They take turns, since a machine's speed drifts."""
    backlogs, totals = [entrant.backlog(task, effort) for entrant in entrants], [Cost()] * len(entrants)
    for entrant in entrants:
        entrant.rest()
    for _ in range(effort.repeats):
        for place, entrant in enumerate(entrants):
            totals[place] = totals[place].plus(entrant.run(task, backlogs[place], effort))
            entrant.rest()
    return [total.per_cpu_second for total in totals]  # a median would leave out Redis's rewrites of its log


def print_rates(task: Task, rates: Mapping[str, Mapping[str, float]]) -> None:
    def cell(corpus: str, rate: float) -> str:
        fastest = max((rates[other][corpus] for other in rates if CONTENDERS[other].is_rival), default=None)
        return f"{rate:,.0f}" + (f" ({rate / fastest:.3g}x)" if fastest else "")

    def row(name: str) -> list[str]:
        return [CONTENDERS[name].title, *(cell(corpus, rate) for corpus, rate in rates[name].items())]

    title = f"{TASKS[task]} per CPU-second, Redis's included (and the ratio to the fastest peer)"
    print_table(title, ["Contender", *next(iter(rates.values()))], map(row, rates))


@click.command(help=__doc__)
@click.option("--data", required=True, type=click.Path(exists=True, path_type=Path), help="Holds NAME.jsonl.gz.")
@click.option("--corpus", "corpora", multiple=True, default=CORPORA, help="Repeat to choose several.")
@click.option("--contender", "names", multiple=True, default=tuple(CONTENDERS), type=click.Choice(CONTENDERS))
@click.option("--task", "tasks", multiple=True, default=tuple(TASKS), type=click.Choice(TASKS))
@click.option("--seconds", default=0.7, type=click.FloatRange(0.1), help="Least CPU time of a run of predictions.")
@click.option("--backlog", type=click.IntRange(1), help="Records in a backlog, instead of a size that suits.")
@click.option("--repeats", default=3, type=click.IntRange(1), help="Runs to add up.")
@click.option("--profiler", help="Runs beside each run, such as 'py-spy record -p {pid} -o {name}.svg'.")
def main(
    data: Path,
    corpora: Sequence[str],
    names: Sequence[str],
    tasks: Sequence[Task],
    seconds: float,
    backlog: int | None,
    repeats: int,
    profiler: str | None,
) -> None:
    effort = Effort(seconds, backlog, repeats, profiler)
    rates: dict[Task, dict[str, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    with local_servers() as servers:
        for corpus in corpora:
            workload = Workload(data, corpus)
            for task in tasks:
                with ExitStack() as stack:
                    chosen = [name for name in names if task in CONTENDERS[name].tasks]
                    sites = [stack.enter_context(trained(servers, CONTENDERS[name], workload)) for name in chosen]
                    titles = (f"{corpus}-{name}-{task}" for name in chosen)
                    entrants = list(map(Entrant, titles, sites, repeat(workload)))
                    for name, rate in zip(chosen, measure_in_turns(entrants, task, effort), strict=True):
                        rates[task][name][corpus] = rate
    print_hardware()
    for task, found in rates.items():
        print_rates(task, found)


if __name__ == "__main__":
    main()
