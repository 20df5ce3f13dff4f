"""Whether `block_precision` holds through Kafka while the share of harmful traffic moves.

One pair of workers serves all runs in turn. Rolling a run's labels back leaves the next one an empty model.
"""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import click
import msgspec
import numpy as np

from benchmarks.accuracy import Corpus
from benchmarks.rig import OurSite, local_servers
from benchmarks.tables import print_hardware, print_table, progress
from benchmarks.workload import new_record, number_of
from stream_nb.arrays import Flags, Ints
from stream_nb.service.admin.removal import plan_rollback

CORPORA = "sms", "spamassassin", "davidson"
HARMLESS = ["ham", "neither"]
TARGET, AUDIT = 0.9, 0.05
SHARES = 0.4, 0.05, 0.01
UNCOUNTED, COUNTED = 5000, 5000  # documents after each change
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
    def __init__(self, site: OurSite, corpus: Corpus, seed: int) -> None:
        self._site, self._corpus, self._random = site, corpus, np.random.default_rng(seed)
        self._harmful: Flags = ~np.isin(corpus.labels, HARMLESS)

    def play(self) -> dict[str, list[Phase]]:
        """Return each phase's counts: with half of the corpus learned, and after more labels from review and audit."""
        learned, unseen = np.array_split(self._random.permutation(len(self._harmful)), 2)
        self._label([self._record(row, labeled=True) for row in learned])
        first = [self._phase(unseen, share) for share in SHARES]

        # Documents that may be labeled are kept out of the phases, or the model would be tested on what it learned.
        labeled, unseen = np.split(unseen, [len(unseen) // 3])
        labels = []
        for share in SHARES[:2]:
            rows = self._draw(labeled, share, UNCOUNTED // 2)
            for row, answer in zip(rows, self._score(rows), strict=True):
                if answer.audit or answer.action == "review":
                    message = {"id": answer.id, **self._fields(row, labeled=True)}
                    labels.append((answer.id.encode(), msgspec.json.encode(message)))
        self._label(labels)
        second = [self._phase(unseen, share) for share in SHARES]

        deployment = self._site.deployment
        deployment.control.publish(plan_rollback(deployment, "run", None, None))
        self._site.wait(lambda: not self._site.status().documents, interval=0.1)
        return {"random": first, "then review and audit": second}

    def _fields(self, row: int, labeled: bool) -> dict[str, str]:
        label = {"label": self._corpus.labels[row], "source": "run"} if labeled else {}
        return {"text": self._corpus.messages[row]["text"], **label}

    def _record(self, row: int, labeled: bool) -> tuple[bytes, bytes]:
        return new_record(**self._fields(row, labeled))

    def _label(self, records: list[tuple[bytes, bytes]]) -> None:
        self._site.send("labeled", records)
        self._site.wait(lambda: self._site.all_learned() and self._site.status().settled, interval=0.1)

    def _draw(self, pool: Ints, share: float, count: int) -> Ints:
        harmful, harmless = (self._random.choice(pool[self._harmful[pool] == kind], count) for kind in (True, False))
        return np.where(self._random.random(count) < share, harmful, harmless)

    def _score(self, rows: Ints) -> list[Answer]:
        """Send the documents all at once, and return their predictions in the same order."""
        answers, decode = list[Answer](), msgspec.json.Decoder(Answer).decode

        def answered() -> bool:
            answers.extend(decode(record.value()) for record in reader.consume(len(rows) - len(answers), 0.2))
            return len(answers) == len(rows)

        with self._site.reader() as reader:
            self._site.send("unlabeled", (self._record(row, labeled=False) for row in rows.tolist()))
            self._site.wait(answered, interval=0)
        return sorted(answers, key=lambda answer: number_of(answer.id))

    def _phase(self, pool: Ints, share: float) -> Phase:
        rows = self._draw(pool, share, UNCOUNTED + COUNTED)
        blocked = np.array([answer.action == "block" for answer in self._score(rows)])[UNCOUNTED:]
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
            for seed in range(seeds):
                for name, corpus in corpora.items():
                    for labels, phases in Run(site, corpus, seed).play().items():
                        results[name, labels].append(phases)
                        progress(f"{name}, seed {seed}, {labels}: {[tuple(phase) for phase in phases]}")
    print_hardware()
    headings = "Corpus", "Labels", "Runs that held", *(f"{share:.0%} harmful" for share in SHARES)
    rows = ([*key, *summary(runs)] for key, runs in results.items())
    print_table(f"Lowest precision / mean recall of blocks, for a target of {TARGET}", headings, rows)


if __name__ == "__main__":
    main()
