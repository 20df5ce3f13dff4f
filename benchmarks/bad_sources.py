"""How surely `sources` flags a bad source and spares honest ones: python -m benchmarks.bad_sources --data DIR

Ten sources label a corpus. One passes half of the harm that it sees, from its first label or only in its last 100.
Four of the honest ones see odd traffic: the documents that a model is least sure of, its mistakes, or one class.
Where the bad one is missed, it says how many of its labels were wrong, and runs again with twice as many labels.
"""

import time
from collections.abc import Sequence
from pathlib import Path

import click

from benchmarks.accuracy import Corpus, Message
from benchmarks.labelers import BAD_LABELS, EACH, ten_sources
from benchmarks.tables import print_table, progress
from stream_nb import Classifier

HARMLESS = {"sms": "ham", "spamassassin": "ham", "davidson": "neither", "cold": "safe"}


def flagged_among(labels: Sequence[Message]) -> list[str]:
    classifier = Classifier(method="multinomial")  # the outcome is the same for every method, and this needs no refit
    classifier.learn([{**message, "id": str(row)} for row, message in enumerate(labels)])
    return [source for source, record in classifier.sources().items() if record.flagged]


def wrong_labels(labels: Sequence[Message], messages: Sequence[Message]) -> int:
    true = {(message["text"], message["label"]) for message in messages}
    return sum((message["text"], message["label"]) not in true for message in labels)


@click.command(help=__doc__)
@click.option("--data", required=True, type=click.Path(exists=True, path_type=Path), help="Holds NAME.jsonl.gz.")
@click.option("--corpus", "corpora", multiple=True, default=tuple(HARMLESS), help="Repeat to choose several.")
@click.option("--seeds", default=5, show_default=True, help="Runs of each kind.")
def main(data: Path, corpora: Sequence[str], seeds: int) -> None:
    rows = []
    for name in corpora:
        messages, caught, accused = Corpus(data / f"{name}.jsonl.gz").messages, {0: 0, EACH: 0}, []
        missed, caught_later = [], 0
        for honest_first in caught:
            for seed in range(honest_first, honest_first + seeds):
                labels, began = ten_sources(messages, HARMLESS[name], seed, honest_first), time.process_time()
                flagged = flagged_among(labels)
                progress(f"{name}, seed {seed}: flagged {flagged} in {time.process_time() - began:.1f} CPU seconds")
                caught[honest_first] += "bad" in flagged
                accused += [source for source in flagged if source != "bad"]
                if "bad" not in flagged:
                    missed.append(wrong_labels(labels, messages))
                    longer = ten_sources(messages, HARMLESS[name], seed, honest_first, 2 * BAD_LABELS)
                    caught_later += "bad" in flagged_among(longer)
        rows.append([name, *(f"{count} of {seeds}" for count in caught.values()), f"{len(accused)} of {18 * seeds}"])
        rows[-1] += [", ".join(map(str, sorted(missed))), f"{caught_later} of {len(missed)}"] if missed else ["", ""]
    misses = "Wrong labels in each miss", f"Misses flagged after {2 * BAD_LABELS}"
    headings = "Corpus", "Bad from the start", "Bad lately", "Honest sources flagged", *misses
    print_table(f"Sources flagged, after {BAD_LABELS} labels of the bad one", headings, rows)


if __name__ == "__main__":
    main()
