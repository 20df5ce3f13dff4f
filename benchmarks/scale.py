"""Time and memory on generated data, at a tenth of a large size and at all of it: python -m benchmarks.scale

CPU times include Redis's. The longest Redis call is wall time, so it needs a quiet machine.
"""

import re
import time
from collections.abc import Callable, Sequence
from hashlib import sha1
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import psutil

from benchmarks.rig import Cost, OurSite, Servers, local_servers
from benchmarks.tables import print_hardware, print_table, progress
from benchmarks.workload import Record, new_record, number_of, record_of
from stream_nb import store
from stream_nb.local.process import HOST, free_port
from stream_nb.service.admin import removal

WORD_LETTERS, SHORT_WORDS, FLOOD_WORDS = 7, 15, 100
VOCABULARY = 50_000
SCRIPTS = Path(store.__file__).with_name("lua")
BACKLOGS, CORRECTED_PERCENT = 10, 1
FLOOD_MULTIPLES = (1, 2, 4, 6, 8, 10)

Figures = dict[str, str]


class Writer:
    """Seeded documents of random letters."""

    def __init__(self) -> None:
        self._chance = np.random.default_rng(0)
        self._vocabulary = self._new_words(VOCABULARY)

    def novel(self, count: int) -> list[Record]:
        """Return labeled documents whose words are all new."""
        return self._records(self._new_words(count * FLOOD_WORDS).reshape(count, -1), classes=2)

    def usual(self, count: int, words: int = SHORT_WORDS, classes: int | None = None) -> list[Record]:
        """Return documents with Zipf-distributed words, as in real text. They are labeled if `classes` is given."""
        ranks = (VOCABULARY ** self._chance.random((count, words))).astype(np.int64) - 1
        return self._records(self._vocabulary[ranks].reshape(count, -1), classes)

    def _new_words(self, count: int) -> np.ndarray:
        letters = self._chance.integers(ord("a"), ord("z") + 1, (count, WORD_LETTERS + 1), dtype=np.uint8)
        letters[:, -1] = ord(" ")
        return letters

    def _records(self, letters: np.ndarray, classes: int | None) -> list[Record]:
        texts = (row.tobytes().decode() for row in letters)
        if classes is None:
            return [new_record(text=text) for text in texts]
        return [new_record(text=text, label=f"class-{row % classes}") for row, text in enumerate(texts)]


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"


def peak_memory(pid: int) -> str:
    status = Path(f"/proc/{pid}/status")
    peak = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return megabytes(1024 * int(peak[1])) if peak else "known only on Linux"


def redis_memory(site: OurSite) -> int:
    memory = site.redis.info("memory")
    return int(memory["used_memory"] - memory["mem_not_counted_for_evict"] - memory["mem_clients_normal"])


def longest_redis_call(site: OurSite) -> str:
    calls = site.redis.slowlog_get(-1)
    if not calls:
        return "under 1 ms"
    longest = max(calls, key=lambda call: call["duration"])
    command, _, arguments = longest["command"].decode(errors="replace").partition(" ")
    scripts = {sha1(path.read_bytes()).hexdigest(): path.name for path in SCRIPTS.glob("*.lua")}
    return f"{longest['duration'] / 1000:.0f} ms ({scripts.get(arguments.partition(' ')[0], command)})"


def footprint(site: OurSite) -> Figures:
    return {
        "Worker's peak memory": peak_memory(site.processes[0].pid),
        "Redis memory": megabytes(redis_memory(site)),
        "Longest Redis call": longest_redis_call(site),
    }


def each(cost: Cost) -> str:
    return f"{cost.microseconds_each:,.1f} µs"


def is_ready(port: int) -> bool:
    connection = HTTPConnection(HOST, port)
    try:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == HTTPStatus.OK
    finally:
        connection.close()


def many_features(site: OurSite, size: int) -> Figures:
    writer, learning = Writer(), Cost()
    first = site.start_worker()
    site.train(writer.novel(20))
    while (features := site.status().features) < size:
        needed = (size - features) * site.sent["labeled"] // features
        learning = learning.plus(site.work_off("learn", writer.novel(max(needed, size // 20_000, 2))))
    figures = {"Features": f"{features:,}", "CPU to learn them": f"{learning.cpu_seconds:.1f} s", **footprint(site)}
    site.stop(first)
    began, port = time.monotonic(), free_port()
    second = site.start_worker(metrics_port=port)
    site.wait(lambda: is_ready(port))
    figures["A new worker is ready in"] = f"{time.monotonic() - began:.1f} s"
    figures["Its CPU a prediction"] = each(site.work_off("predict", writer.novel(20_000)))
    figures["Its peak memory"] = peak_memory(second.pid)
    return figures | {"Longest Redis call": longest_redis_call(site)}


def learn_then_predict(site: OurSite, labels: int, documents: int, words: int, classes: int) -> Figures:
    writer = Writer()
    site.start_worker()
    site.train(writer.usual(20, classes=2))
    learning = site.work_off("learn", writer.usual(labels, words, classes))
    site.work_off("predict", writer.usual(documents // 10, words))
    predicting = site.work_off("predict", writer.usual(documents, words))
    return {"CPU a label": each(learning), "CPU a prediction": each(predicting), **footprint(site)}


def many_classes(site: OurSite, size: int) -> Figures:
    return learn_then_predict(site, labels=30_000, documents=50_000, words=SHORT_WORDS, classes=size)


def long_documents(site: OurSite, size: int) -> Figures:
    words = (size - 100) // (WORD_LETTERS + 1)  # leaves room for the other fields
    return learn_then_predict(site, labels=40, documents=100, words=words, classes=2)


def many_partitions(site: OurSite, size: int) -> Figures:
    return learn_then_predict(site, labels=50_000, documents=300_000, words=SHORT_WORDS, classes=2)


def many_labels(site: OurSite, size: int) -> Figures:
    """Measure a large ledger. With the default method, word pairs would reach `max_features` before `max_labels`."""
    writer, rng, learning = Writer(), np.random.default_rng(0), Cost()
    site.start_worker()
    site.train(first := writer.usual(20, classes=2))
    while (left := size - site.sent["labeled"]) > 0:
        learning = learning.plus(site.work_off("learn", writer.usual(min(left, size // BACKLOGS), classes=2)))
    figures = {"CPU a label": each(learning), **footprint(site)}
    scattered = number_of(first[0][0]) + rng.choice(size, size * CORRECTED_PERCENT // 100, replace=False)
    corrections = [record_of(number, text="corrected", label="class-0", source="late") for number in scattered.tolist()]
    site.corrections += len(corrections)
    figures[f"CPU a correction, of a scattered {CORRECTED_PERCENT}%"] = each(site.work_off("learn", corrections))
    began = time.monotonic()
    removal.remove(site.deployment, removal.plan_rollback(site.deployment, "late", None, None))
    figures["Rolling those back takes"] = f"{time.monotonic() - began:.1f} s"
    return figures | footprint(site)


def late_label_index(site: OurSite, size: int) -> Figures:
    writer = Writer()
    site.start_worker()
    site.train(writer.usual(20, classes=2))
    while (left := size - site.sent["unlabeled"]) > 0:
        site.work_off("predict", writer.usual(min(left, 250_000), words=1))
    stored = sum(site.redis.memory_usage(key, samples=0) or 0 for key in site.redis.scan_iter("*:recent:*"))
    return {"Redis bytes a document": f"{stored / site.deployment.recent.reach().documents:.1f}", **footprint(site)}


def flood(site: OurSite, size: int) -> Figures:
    writer, worker, figures = Writer(), site.start_worker(), {}
    for multiple in FLOOD_MULTIPLES:
        site.train(writer.novel(multiple * size // FLOOD_WORDS - site.sent["labeled"]))
        in_worker = megabytes(psutil.Process(worker.pid).memory_info().rss)
        found = f"{site.status().features:,} features, Redis {megabytes(redis_memory(site))}, worker {in_worker}"
        figures[f"After {multiple} times as many new words"] = found
    return figures | footprint(site)


class Scenario(NamedTuple):
    title: str
    full_size: int
    run: Callable[[OurSite, int], Figures]
    setting: str | None = None  # the setting that is given the size
    method: str | None = None  # overrides the method that the user asked for


SCENARIOS = {
    "features": Scenario("Features, in two classes", 5_000_000, many_features),
    "classes": Scenario("Classes", 1000, many_classes),
    "documents": Scenario("Bytes in a document", 1_000_000, long_documents),
    "partitions": Scenario("Partitions", 64, many_partitions, "partitions"),
    "labels": Scenario("Labels", 2_000_000, many_labels, method="multinomial"),
    "index": Scenario("Documents in the late-label index", 2_000_000, late_label_index),
    "flood": Scenario("`max_features`, under a flood", 500_000, flood, "models__default__max_features"),
}


def measure(servers: Servers, scenario: Scenario, method: str, size: int) -> Figures:
    progress(f"{scenario.title}: {size:,}")
    with OurSite(servers, method, **({scenario.setting: size} if scenario.setting else {})) as site:
        site.redis.slowlog_reset()
        return scenario.run(site, size)


@click.command(help=__doc__)
@click.option("--scenario", "names", multiple=True, default=tuple(SCENARIOS), type=click.Choice(SCENARIOS))
@click.option("--method", default="calibrated", show_default=True)
@click.option(
    "--share", "shares", multiple=True, default=(0.1, 1.0), type=click.FloatRange(0.02, 1), help="Of full size."
)
def main(names: Sequence[str], method: str, shares: Sequence[float]) -> None:
    print_hardware()
    with local_servers() as servers:
        for scenario in map(SCENARIOS.__getitem__, names):
            sizes = [round(scenario.full_size * share) for share in shares]
            own = scenario.method or method
            columns = [measure(servers, scenario, own, size) for size in sizes]
            rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
            print_table(f"{scenario.title} ({own})", ["Measure", *(f"{size:,}" for size in sizes)], rows)


if __name__ == "__main__":
    main()
