"""How many flipped labels `suspects` finds, beside cleanlab: python -m benchmarks.wrong_labels --data DIR

Each ranks the labels, and is credited with the flipped ones among as many of its worst as were flipped.
cleanlab gets cross-validated probabilities from logistic regression on TF-IDF of character n-grams, at the best of
several penalties, chosen with hindsight for that corpus.
"""

import time
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
from cleanlab.rank import get_label_quality_scores
from numpy.typing import NDArray
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from benchmarks.accuracy import Corpus
from benchmarks.tables import print_table, progress
from stream_nb import Classifier

CORPORA = ("sms", "spamassassin", "davidson", "cold")
FLIPPED = 0.05
PENALTIES = (1, 10)  # scikit-learn's C
PEER_CHARACTERS = 2000  # of each text

Ints = NDArray[np.int64]


def noisy_sample(corpus: Corpus, size: int, seed: int) -> tuple[list[str], Ints, Ints]:
    """Return texts, their classes as numbers, and the rows whose class was changed to another at random."""
    random, classes = np.random.default_rng(seed), len(corpus.classes)
    rows = random.permutation(len(corpus.labels))[:size]
    labels = np.searchsorted(corpus.classes, corpus.labels)[rows]
    flipped = random.permutation(len(rows))[: round(FLIPPED * len(rows))]
    labels[flipped] = (labels[flipped] + random.integers(1, classes, len(flipped))) % classes
    return [corpus.messages[row]["text"] for row in rows], labels, flipped


def by_suspects(texts: list[str], labels: Ints, count: int) -> list[int]:
    classifier = Classifier()
    classifier.learn([{"id": row, "text": text} for row, text in enumerate(texts)], labels)
    return [int(suspect.id) for suspect in classifier.suspects(count)]


def by_cleanlab(texts: list[str], labels: Ints, count: int) -> list[Ints]:
    """Return its worst rows under each penalty."""
    # Chinese has no spaces, and a word is one or two characters.
    sizes = (2, 4) if sum(text.count(" ") for text in texts) > len(texts) else (1, 3)
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=sizes, sublinear_tf=True, min_df=2)
    matrix = vectorizer.fit_transform([text[:PEER_CHARACTERS] for text in texts])
    models = (LogisticRegression(C=penalty, max_iter=200) for penalty in PENALTIES)
    held_out = (cross_val_predict(model, matrix, labels, cv=5, method="predict_proba") for model in models)
    return [np.argsort(get_label_quality_scores(labels, probabilities))[:count] for probabilities in held_out]


@click.command(help=__doc__)
@click.option("--data", required=True, type=click.Path(exists=True, path_type=Path), help="Holds NAME.jsonl.gz.")
@click.option("--corpus", "corpora", multiple=True, default=CORPORA, help="Repeat to choose several.")
@click.option("--labels", "size", default=3000, show_default=True, help="Drawn from each corpus in each run.")
@click.option("--seeds", default=3, show_default=True)
def main(data: Path, corpora: Sequence[str], size: int, seeds: int) -> None:
    rows = []
    for name in corpora:
        corpus, total, found, seconds = Corpus(data / f"{name}.jsonl.gz"), 0, np.zeros(1 + len(PENALTIES), int), 0.0
        for seed in range(seeds):
            texts, labels, flipped = noisy_sample(corpus, size, seed)
            began = time.process_time()
            ours = by_suspects(texts, labels, len(flipped))
            seconds += (time.process_time() - began) / seeds
            found += [np.isin(worst, flipped).sum() for worst in (ours, *by_cleanlab(texts, labels, len(flipped)))]
            total += len(flipped)
            progress(f"{name}: {found.tolist()} of {total}")
        rows.append([name, total, found[0], found[1:].max(), f"{seconds:.1f}"])
    headings = "Corpus", "Flipped", "`suspects`", "cleanlab", "Our CPU seconds a run"
    print_table(f"Flipped labels found, among {size:,} in each of {seeds} runs", headings, rows)


if __name__ == "__main__":
    main()
