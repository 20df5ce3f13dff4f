"""Test-then-train accuracy of stream-nb and its peers: python -m benchmarks.accuracy --data DIR

Everyone scores 20 documents, then learns them, and may only name classes already learned.
A peer's figure is its best over several settings, chosen with hindsight for that corpus and metric.
"""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Protocol

import click
import numpy as np
from numpy.typing import NDArray

from stream_nb.files.options import FileOptions
from stream_nb.files.reader import DocumentFile
from stream_nb.model.quality import Quality, Summary

BATCH = 20
CORPORA = ("sms", "davidson", "cold", "spamassassin", "banking77", "adult")
PEER_CHARACTERS = 6000  # of each text, for Vowpal Wabbit: long mails otherwise swamp its updates
# One ideograph, a word, or one symbol.
TOKEN = re.compile(r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]+|[^\w\s]")
METRICS = {
    "macro_f1": ("Macro-F1", max),
    "log_loss": ("Log loss", min),
    "log_loss_known_classes": ("Log loss, known classes", min),
    "calibration_error": ("Calibration error", min),
}

Message = dict[str, Any]
Matrix = NDArray[np.float64]


class Corpus:
    def __init__(self, path: Path) -> None:
        self.messages = [row.message for row in DocumentFile(str(path), FileOptions(), labeled=True)]
        self.labels: list[str] = [message["label"] for message in self.messages]
        self.classes = sorted(set(self.labels))
        self.has_text = "text" in self.messages[0]

    def words(self, characters: int | None = None) -> list[list[str]]:
        return [TOKEN.findall(message["text"][:characters].casefold()) for message in self.messages]


class Contender(Protocol):
    def score(self, rows: slice) -> Matrix:
        """Return the probabilities of `rows`, with one column for each of the corpus's classes."""

    def learn(self, rows: slice) -> None: ...


class StreamNB:
    def __init__(self, corpus: Corpus, method: str) -> None:
        from stream_nb.classifier import Classifier

        self._corpus, self._classifier = corpus, Classifier(method=method)

    def score(self, rows: slice) -> Matrix:
        scores = self._classifier.scores(self._corpus.messages[rows])
        matrix = np.zeros((len(scores.probabilities), len(self._corpus.classes)))
        matrix[:, [self._corpus.classes.index(name) for name in scores.classes]] = scores.probabilities
        return matrix

    def learn(self, rows: slice) -> None:
        self._classifier.learn(self._corpus.messages[rows])


class River:
    def __init__(self, corpus: Corpus, alpha: float) -> None:
        from river.naive_bayes import MultinomialNB

        self._corpus, self._model = corpus, MultinomialNB(alpha=alpha)
        self._documents = [dict.fromkeys(words, 1) for words in corpus.words()]

    def score(self, rows: slice) -> Matrix:
        answers = map(self._model.predict_proba_one, self._documents[rows])
        return np.array([[answer.get(name, 0.0) for name in self._corpus.classes] for answer in answers])

    def learn(self, rows: slice) -> None:
        for document, label in zip(self._documents[rows], self._corpus.labels[rows], strict=True):
            self._model.learn_one(document, label)


class ScikitLearn:
    """A scikit-learn peer. It is given the vocabulary in advance, so it suffers no hash collisions."""

    def __init__(self, corpus: Corpus, alpha: float) -> None:
        from sklearn.feature_extraction.text import CountVectorizer
        from sklearn.naive_bayes import MultinomialNB

        self._corpus, self._model = corpus, MultinomialNB(alpha=alpha)
        self._matrix = CountVectorizer(analyzer=list, binary=True).fit_transform(corpus.words())

    def score(self, rows: slice) -> Matrix:
        return np.asarray(self._model.predict_proba(self._matrix[rows]))

    def learn(self, rows: slice) -> None:
        self._model.partial_fit(self._matrix[rows], self._corpus.labels[rows], classes=self._corpus.classes)


class VowpalWabbit:
    def __init__(self, corpus: Corpus, lines: Sequence[str], rate: float) -> None:
        from vowpalwabbit import Workspace

        self._lines, self._binary = lines, len(corpus.classes) == 2
        self._targets = [corpus.classes.index(label) for label in corpus.labels]
        task = "--link logistic" if self._binary else f"--oaa {len(corpus.classes)} --probabilities"
        self._model = Workspace(f"--quiet -b 24 --loss_function logistic -l {rate} {task}")

    def score(self, rows: slice) -> Matrix:
        answers = np.array([self._model.predict(line) for line in self._lines[rows]], dtype=np.float64)
        return np.column_stack([1 - answers, answers]) if self._binary else answers

    def learn(self, rows: slice) -> None:
        for line, target in zip(self._lines[rows], self._targets[rows], strict=True):
            self._model.learn(f"{2 * target - 1 if self._binary else target + 1} {line}")


def vowpal_wabbit_line(words: list[str], with_grams: bool) -> str:
    words = [word.replace("|", "BAR").replace(":", "COLON") for word in words]
    groups = {"w": words, "p": [f"{first}+{second}" for first, second in pairwise(words)]}
    if with_grams:
        groups["g"] = [f"<{word}>"[at : at + 4] for word in words for at in range(len(word) - 1)]
    return " ".join(f"|{name} {' '.join(dict.fromkeys(features))}" for name, features in groups.items())


def vowpal_wabbit_settings(corpus: Corpus) -> Iterator[Contender]:
    for with_grams in (False, True):
        lines = [vowpal_wabbit_line(words, with_grams) for words in corpus.words(PEER_CHARACTERS)]
        for rate in (0.25, 0.5, 1, 4):
            yield VowpalWabbit(corpus, lines, rate)


def with_alphas(peer: Callable[[Corpus, float], Contender], corpus: Corpus) -> Iterator[Contender]:
    return (peer(corpus, alpha) for alpha in (1.0, 0.1))


CONTENDERS: dict[str, Callable[[Corpus], Iterator[Contender]]] = {
    "default": lambda corpus: iter([StreamNB(corpus, "calibrated")]),
    "textbook": lambda corpus: iter([StreamNB(corpus, "multinomial")]),
    "river": partial(with_alphas, River),
    "scikit-learn": partial(with_alphas, ScikitLearn),
    "vowpal-wabbit": vowpal_wabbit_settings,
}
TEXT_ONLY = ("river", "scikit-learn", "vowpal-wabbit")


def measure(contender: Contender, corpus: Corpus) -> Summary:
    quality, learned = Quality(), set[str]()
    for start in range(0, len(corpus.labels), BATCH):
        rows = slice(start, start + BATCH)
        if len(learned) > 1:
            known = [column for column, name in enumerate(corpus.classes) if name in learned]
            matrix = contender.score(rows)[:, known]
            classes = [corpus.classes[column] for column in known]
            quality += Quality.of(classes, matrix / matrix.sum(axis=1, keepdims=True), corpus.labels[rows])
        contender.learn(rows)
        learned.update(corpus.labels[rows])
    return quality.summary()


@click.command(help=__doc__)
@click.option("--data", required=True, type=click.Path(exists=True, path_type=Path), help="Holds NAME.jsonl.gz.")
@click.option("--corpus", "corpora", multiple=True, default=CORPORA, help="Repeat to choose several.")
@click.option("--contender", "contenders", multiple=True, default=tuple(CONTENDERS), type=click.Choice(CONTENDERS))
def main(data: Path, corpora: Sequence[str], contenders: Sequence[str]) -> None:
    headings = ["Corpus", "Contender", *(heading for heading, _ in METRICS.values()), "CPU seconds a run"]
    print(f"| {' | '.join(headings)} |\n|{'---|' * len(headings)}")
    for corpus_name in corpora:
        corpus = Corpus(data / f"{corpus_name}.jsonl.gz")
        for name in contenders:
            if name in TEXT_ONLY and not corpus.has_text:
                continue
            began = time.process_time()
            runs = [measure(contender, corpus) for contender in CONTENDERS[name](corpus)]
            seconds = (time.process_time() - began) / len(runs)
            figures = [f"{best(getattr(run, metric) for run in runs):.3f}" for metric, (_, best) in METRICS.items()]
            print(f"| {corpus_name} | {name} | {' | '.join(figures)} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
