"""Whether `block_precision` holds through Kafka while the share of harmful traffic moves.

One pair of workers serves all runs in turn. Rolling a run's labels back leaves the next one an empty model.
"""

import itertools
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import click
import msgspec
import numpy as np

from benchmarks.accuracy import Corpus
from benchmarks.rig import OurSite, local_servers
from benchmarks.tables import print_hardware, print_table, progress
from benchmarks.workload import Record
from stream_nb.arrays import Flags, Ints
from stream_nb.service.admin.removal import plan_rollback

CORPORA = "sms", "spamassassin", "davidson"
HARMLESS = ["ham", "neither"]
TARGET, AUDIT = 0.9, 0.05
SHARES = 0.4, 0.05, 0.01
UNCOUNTED, COUNTED = 5000, 5000  # documents after each change
PROBES = 40  # documents, which reach every partition and so both workers
POLL_INTERVAL = 0.3
SETTINGS = f"""
partitions = 4
evidence = "never"
late_documents = 0
[models.default]
harmless = {HARMLESS}
policy = {{ block_precision = {TARGET}, review_recall = 0.98, audit = {AUDIT} }}
"""


class Answer(msgspec.Struct):
    id: str
    version: int
    action: str
    audit: bool = False


class Phase(NamedTuple):
    """Counts among the documents that are counted."""

    blocked: int
    rightly: int
    harmful: int

    @property
    def holds(self) -> bool:
        return self.rightly >= TARGET * self.blocked


class Run:
    def __init__(self, site: OurSite, name: str, corpus: Corpus, seed: int) -> None:
        self._site, self._corpus, self._random = site, corpus, np.random.default_rng(seed)
        self._build = site.deployment.catalogs["default"].require()
        self._harmful: Flags = ~np.isin(corpus.labels, HARMLESS)
        # The draw for audit is a hash of the id, so no id may depend on timing or on the runs before.
        self._ids = (f"{name}-{seed}-{number}" for number in itertools.count())

    def play(self) -> dict[str, list[Phase]]:
        """Return each phase's counts: with half of the corpus learned, and after more labels from review and audit."""
        learned, unseen = np.array_split(self._random.permutation(len(self._harmful)), 2)
        self._label([self._record(next(self._ids), row, labeled=True) for row in learned])
        first = [self._phase(unseen, share) for share in SHARES]

        # Documents that may be labeled are kept out of the phases, or the model would be tested on what it learned.
        labeled, unseen = np.split(unseen, [len(unseen) // 3])
        labels = []
        for share in SHARES[:2]:
            rows = self._draw(labeled, share, UNCOUNTED // 2)
            labels += [
                self._record(answer.id, row, labeled=True)
                for row, answer in zip(rows, self._score_rows(rows), strict=True)
                if answer.audit or answer.action == "review"
            ]
        self._label(labels)
        second = [self._phase(unseen, share) for share in SHARES]

        deployment = self._site.deployment
        deployment.control.publish(plan_rollback(deployment, "run", None, None))
        self._site.wait(lambda: not self._build.documents() and self._settled_version(), POLL_INTERVAL)
        return {"random": first, "then review and audit": second}

    def _record(self, id: str, row: int, labeled: bool) -> Record:
        label = {"label": self._corpus.labels[row], "source": "run"} if labeled else {}
        return id.encode(), msgspec.json.encode({"id": id, "text": self._corpus.messages[row]["text"], **label})

    def _label(self, records: list[Record]) -> None:
        """Return once both workers score with these labels, however slow the machine is."""
        self._site.send("labeled", records)
        self._site.wait(lambda: self._site.all_learned() and self._settled_version(), POLL_INTERVAL)
        probes = [self._record(f"probe-{number}", 0, labeled=False) for number in range(PROBES)]
        self._site.wait(lambda: {a.version for a in self._score(probes)} == {self._settled_version()}, POLL_INTERVAL)

    def _settled_version(self) -> int | None:
        """Return the model's version, if no upkeep is left. This costs much less than `status`."""
        meta = self._build.state().meta
        return meta.version if meta.settled >= meta.version else None

    def _draw(self, pool: Ints, share: float, count: int) -> Ints:
        harmful, harmless = (self._random.choice(pool[self._harmful[pool] == kind], count) for kind in (True, False))
        return np.where(self._random.random(count) < share, harmful, harmless)

    def _score_rows(self, rows: Ints) -> list[Answer]:
        return self._score([self._record(next(self._ids), row, labeled=False) for row in rows.tolist()])

    def _score(self, records: list[Record]) -> list[Answer]:
        """Send the documents all at once, and return their predictions in the same order."""
        answers, decode = dict[bytes, Answer](), msgspec.json.Decoder(Answer).decode

        def answered() -> bool:
            for record in reader.consume(max(len(records) - len(answers), 1), POLL_INTERVAL):
                answer = decode(record.value())
                answers[answer.id.encode()] = answer
            return all(id in answers for id, _ in records)

        with self._site.reader() as reader:
            self._site.send("unlabeled", records)
            self._site.wait(answered, interval=0)
        return [answers[id] for id, _ in records]

    def _phase(self, pool: Ints, share: float) -> Phase:
        rows = self._draw(pool, share, UNCOUNTED + COUNTED)
        blocked = np.array([answer.action == "block" for answer in self._score_rows(rows)])[UNCOUNTED:]
        harmful = self._harmful[rows[UNCOUNTED:]]
        return Phase(int(blocked.sum()), int((blocked & harmful).sum()), int(harmful.sum()))


def summary(runs: list[list[Phase]]) -> list[str]:
    cells = [f"{sum(all(phase.holds for phase in run) for run in runs)} of {len(runs)}"]
    for phases in zip(*runs, strict=True):
        precisions = [phase.rightly / phase.blocked for phase in phases if phase.blocked]
        recall = np.mean([phase.rightly / phase.harmful for phase in phases])
        blocking = f", blocks in {len(precisions)}" if len(precisions) < len(runs) else ""
        cells.append(f"{min(precisions):.3f} / {recall:.3f}{blocking}" if precisions else "no blocks")
    return cells


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, file_okay=False, path_type=Path), required=True)
@click.option("--corpus", "names", type=click.Choice(CORPORA), multiple=True, default=CORPORA)
@click.option("--seeds", type=click.IntRange(1), default=20, show_default=True)
def main(data: Path, names: tuple[str, ...], seeds: int) -> None:
    corpora = {name: Corpus(data / f"{name}.jsonl.gz") for name in names}
    results: dict[tuple[str, str], list[list[Phase]]] = defaultdict(list)
    with local_servers() as servers:
        (config := servers.directory / "targets.toml").write_text(SETTINGS)
        with OurSite(servers, "calibrated", config=config) as site:
            site.start_worker()
            site.start_worker()
            site.wait(lambda: len(site.deployment.cluster.group_members(site.deployment.group("predict"))) == 2, 0.5)
            site.wait(lambda: site.status().settled, POLL_INTERVAL)
            for seed in range(seeds):
                for name, corpus in corpora.items():
                    for labels, phases in Run(site, name, corpus, seed).play().items():
                        results[name, labels].append(phases)
                        progress(f"{name}, seed {seed}, {labels}: {[tuple(phase) for phase in phases]}")
    print_hardware()
    headings = "Corpus", "Labels", "Runs that held", *(f"{share:.0%} harmful" for share in SHARES)
    rows = ([*key, *summary(runs)] for key, runs in results.items())
    print_table(f"Lowest precision / mean recall of blocks, for a target of {TARGET}", headings, rows)


if __name__ == "__main__":
    main()
