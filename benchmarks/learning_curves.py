"""Accuracy by the number of labels, with and without the encoder: python -m benchmarks.learning_curves --data DIR

Each seed draws the labels and the tested rows from one pool of a corpus's rows. A tested row's class has labels.
"""

import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click
import msgspec
import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from benchmarks.accuracy import Corpus
from benchmarks.peers.common import ENCODER
from benchmarks.peers.process import ROOT, python_for
from benchmarks.tables import print_table, progress
from stream_nb import Classifier
from stream_nb.arrays import Floats, Ints
from stream_nb.documents import Document
from stream_nb.features.batch import Batch
from stream_nb.features.vectors.embedding import embedded_vector
from stream_nb.features.vectors.packing import stacked, unit_vectors
from stream_nb.model.quality import Quality

CORPORA, SIZES = ("sms", "davidson", "spamassassin", "banking77", "cold"), (100, 500, 3000)
POOL, TESTED = 7000, 3000
PENALTIES = 3, 10, 30, 100, 300, 1000  # scikit-learn's C
TEMPERATURES = np.geomspace(0.25, 4, 17)


class Figures(NamedTuple):
    log_loss: float
    accuracy: float
    calibration_error: float
    encoded: float = np.nan  # the share of tested texts


class Split:
    def __init__(self, corpus: Corpus, learned: Ints, tested: Ints) -> None:
        self.labels = [corpus.labels[row] for row in learned]
        self.classes = sorted(set(self.labels))
        tested = np.array([row for row in tested if corpus.labels[row] in self.classes])
        self.messages, self.truths = [corpus.messages[row] for row in learned], [corpus.labels[row] for row in tested]
        self.texts = [message["text"] for message in self.messages]
        self.tested = [corpus.messages[row]["text"] for row in tested]

    def figures(self, probabilities: Floats, classes: tuple[str, ...] = ()) -> Figures:
        found = Quality.of(classes or tuple(self.classes), probabilities, self.truths).summary()
        return Figures(found.log_loss, found.accuracy, found.calibration_error)

    def ours(self, encoder: str | None) -> Figures:
        classifier = Classifier(encoder=encoder)
        classifier.learn(self.messages)
        classes, probabilities, _ = classifier.scores(self.tested)
        figures, self._model = self.figures(probabilities, classes), classifier._ledger.model
        documents = Batch([Document(text=text) for text in self.tested])
        return figures._replace(encoded=len(self._model.texts_to_encode(documents)) / len(self.tested))

    def regressions(self) -> Iterator[Figures]:
        """Yield logistic regression's figures at each penalty, on the vectors of the last model of `ours`."""
        packed = [embedded_vector(self._model.embed(text)) or b"" for text in (*self.texts, *self.tested)]
        length = max(map(len, packed))
        vectors = unit_vectors(stacked([own or b"\x01" * length for own in packed], length))
        model = LogisticRegression(max_iter=200, warm_start=True)
        for penalty in PENALTIES:
            model.set_params(C=penalty).fit(vectors[: len(self.texts)], self.labels)
            yield self.figures(model.predict_proba(vectors[len(self.texts) :]).astype(float))

    def fine_tuned(self, seed: int) -> Figures:
        """Return the figures at the temperature that is best on the tested rows."""
        labels = list(map(self.classes.index, self.labels))
        task = {"texts": self.texts, "labels": labels, "classes": len(self.classes), "tested": self.tested}
        command = [python_for("transformer"), "-m", "benchmarks.peers.fine_tuned"]
        logits = subprocess.check_output(command, input=msgspec.json.encode(task | {"seed": seed}), cwd=ROOT)
        scaled = (np.array(msgspec.json.decode(logits)) / temperature for temperature in TEMPERATURES)
        return min(self.figures(softmax(scores, axis=1)) for scores in scaled)


def splits(corpus: Corpus, size: int, seeds: int) -> Iterator[Split]:
    if not size:
        is_tested = np.array(["test" in message["id"] for message in corpus.messages])
        yield Split(corpus, np.flatnonzero(~is_tested), np.flatnonzero(is_tested))
        return
    pool = np.random.default_rng(0).permutation(len(corpus.labels))[:POOL]
    for seed in range(seeds):
        rows = np.random.default_rng([size, seed]).permutation(pool)
        yield Split(corpus, rows[:size], rows[size : size + TESTED])


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, file_okay=False, path_type=Path), required=True)
@click.option("--corpus", "names", multiple=True, default=CORPORA)
@click.option("--labels", "sizes", type=int, multiple=True, default=SIZES, help="0 takes the authors' own split.")
@click.option("--seeds", type=click.IntRange(1), default=5, show_default=True)
@click.option("--encoder", default=ENCODER, show_default=True)
@click.option("--fine-tune", is_flag=True, help="Add a fine-tuned transformer. It installs PyTorch, and is slow.")
def main(data: Path, names: tuple[str, ...], sizes: tuple[int, ...], seeds: int, encoder: str, fine_tune: bool) -> None:
    rows = []
    for name in names:
        corpus = Corpus(data / f"{name}.jsonl.gz")
        for size in (size for size in sizes if not 0 < size < 2 * len(corpus.classes)):
            runs = defaultdict(list)
            for seed, split in enumerate(splits(corpus, size, seeds)):
                runs["words"].append(split.ours(None))
                runs["encoder"].append(split.ours(encoder))
                for penalty, figures in zip(PENALTIES, split.regressions(), strict=True):
                    runs[penalty].append(figures)
                if fine_tune:
                    runs["fine-tuned"].append(split.fine_tuned(seed))
            means = {contender: Figures(*np.mean(own, axis=0)) for contender, own in runs.items()}
            ours, best = means["encoder"], min(means[penalty] for penalty in PENALTIES)
            shown = means["words"], ours, best, *([means["fine-tuned"]] if fine_tune else [])
            cells = [f"{own.log_loss:.4f} / {own.accuracy:.3f}" for own in shown]
            rows.append(
                [name, f"{len(split.labels):,}", *cells, f"{ours.calibration_error:.3f}", f"{ours.encoded:.0%}"]
            )
            progress(" | ".join(rows[-1]))
    contenders = ["Words", "With the encoder", "Logistic regression", *["Fine-tuned"] * fine_tune]
    print_table("Log loss / accuracy", ["Corpus", "Labels", *contenders, "Calibration error", "Encoded"], rows)


if __name__ == "__main__":
    main()
