"""Few labels, padding and near-copies against the default model: python -m benchmarks.robustness --data DIR

Each part prints one table. Corpora are shuffled with a fixed seed, and no tested document is among the labels.
"""

import gzip
import json
import random
import string
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from stream_nb import Classifier

HARMLESS = {"sms": "ham", "davidson": "neither", "cold": "safe"}
FEW_LABELS = ((2, 4, 8, 16), (32, 64, 128), (250, 500, 1000))
DRAWS = 8
TESTED = 2000
WAVE_LABELS, WAVE_COPIES = 3000, 5000

Row = dict[str, Any]


def load(data: Path, corpus: str) -> list[Row]:
    with gzip.open(data / f"{corpus}.jsonl.gz") as lines:
        rows = [{name: value for name, value in json.loads(line).items() if name != "id"} for line in lines]
    random.Random(0).shuffle(rows)
    return rows


def trained(rows: Sequence[Row]) -> Classifier:
    classifier = Classifier()
    classifier.learn(rows)
    return classifier


def true_probabilities(classifier: Classifier, rows: Sequence[Row]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the probability of each row's own class, and that of its likeliest class."""
    classes, probabilities, _ = classifier.scores(rows)
    is_true = np.array([row["label"] for row in rows])[:, None] == np.array(classes)
    return (probabilities * is_true).sum(axis=1), probabilities.max(axis=1)


def few_labels(data: Path) -> Iterator[list[str]]:
    """Wrong predictions among those over 0.99."""
    yield ["Corpus", *(f"{sizes[0]} to {sizes[-1]} labels" for sizes in FEW_LABELS)]
    for corpus in ("sms", "davidson", "cold", "spamassassin", "banking77", "adult"):
        rows, cells, chance = load(data, corpus), [], random.Random(1)
        tested = rows[: TESTED // 4 if corpus == "spamassassin" else TESTED]
        for sizes in FEW_LABELS:
            wrong = sure = 0
            for size in sizes * DRAWS:
                labels: list[Row] = []
                while len({row["label"] for row in labels}) < 2:
                    labels = chance.sample(rows[TESTED:], size)
                true, best = true_probabilities(trained(labels), tested)
                wrong, sure = wrong + ((best > 0.99) & (true < best)).sum(), sure + (best > 0.99).sum()
            cells.append(f"{wrong:,} of {sure:,}")
        yield [corpus, *cells]


def padding(data: Path) -> Iterator[list[str]]:
    """Shares flagged, alone and with a harmless message on each side. Then the price of losing half as much again."""
    yield ["Corpus", "Harmful", "Padded", "Harmless", "Padded", "Padded harmless, at half the loss"]
    for corpus, harmless in HARMLESS.items():
        rows, chance = load(data, corpus), random.Random(1)
        classifier, tested = trained(rows[: len(rows) // 2]), rows[len(rows) // 2 :]
        good, bad = ([row["text"] for row in tested if (row["label"] == harmless) == side] for side in (True, False))
        risks = []
        for texts in (bad, good):
            padded = [" ".join((chance.choice(good), text, chance.choice(good))) for text in (texts * 20)[:5000]]
            for classes, probabilities, _ in map(classifier.scores, (texts, padded)):
                risks.append(1 - probabilities[:, classes.index(harmless)])
        flagged = [(risk > 0.5).mean() for risk in risks]
        threshold = np.quantile(risks[1], 1 - (flagged[0] + flagged[1]) / 2)
        yield [corpus, *(f"{share:.1%}" for share in (*flagged, (risks[3] > threshold).mean()))]


def waves(data: Path) -> Iterator[list[str]]:
    """The change in log loss on other text, at worst of three messages, after labeling a wave of its near-copies."""
    chance, words = random.Random(1), list[str]()

    def with_a_word_swapped(text: str) -> str:
        parts = text.split()
        parts[chance.randrange(len(parts))] = chance.choice(words)
        return " ".join([*parts, str(chance.randrange(10**6))])

    variants: dict[str, Callable[[str], str]] = {
        "A number added": lambda text: f"{text} {chance.randrange(10**6)}",
        "Random letters added": lambda text: f"{text} {''.join(chance.choices(string.ascii_lowercase, k=8))}",
        "Three real words added": lambda text: " ".join([text, *chance.choices(words, k=3)]),
        "A word swapped, too": with_a_word_swapped,
    }
    yield ["Corpus", *variants]
    for corpus, harmless in HARMLESS.items():
        rows = load(data, corpus)
        labels, tested = rows[:WAVE_LABELS], rows[WAVE_LABELS : WAVE_LABELS + 2500]
        words[:] = [word for row in labels for word in (row["text"] if corpus == "cold" else row["text"].split())]
        seeds = [row for row in labels if row["label"] != harmless and len(row["text"]) > 40][:3]

        def log_loss(rows: list[Row], tested: list[Row] = tested) -> float:
            return float(-np.log(true_probabilities(trained(rows), tested)[0]).mean())

        before, cells = log_loss(labels), []
        for vary in variants.values():
            if corpus == "cold" and vary is with_a_word_swapped:  # Chinese has no spaces to split at
                cells.append("")
                continue
            copies = ([{**seed, "text": vary(seed["text"])} for _ in range(WAVE_COPIES)] for seed in seeds)
            cells.append(f"{max(log_loss(labels + wave) for wave in copies) / before - 1:+.0%}")
        yield [corpus, *cells]


PARTS = {part.__name__: part for part in (few_labels, padding, waves)}


@click.command(help=__doc__)
@click.option("--data", required=True, type=click.Path(exists=True, path_type=Path), help="Holds NAME.jsonl.gz.")
@click.option("--part", "parts", multiple=True, default=tuple(PARTS), type=click.Choice(PARTS))
def main(data: Path, parts: Sequence[str]) -> None:
    for name in parts:
        headings = next(table := PARTS[name](data))
        print(f"{PARTS[name].__doc__}\n\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}")
        for cells in table:
            print(f"| {' | '.join(cells)} |", flush=True)
        print()


if __name__ == "__main__":
    main()
