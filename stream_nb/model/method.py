"""The protocol of a scoring method, and the steps that all methods share. Their traits are in `spec.TRAITS`."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Flags, Floats, Ints
from stream_nb.counts.delta import Delta
from stream_nb.features.batch import Tokens
from stream_nb.features.structured import Fields
from stream_nb.model.explain_kernels import margins
from stream_nb.spec import ModelSpec

# For each row that a window of its text decided: by class, the part of the text that speaks for that class.
Passages = dict[int, NDArray[np.object_]]


class Grounds(NamedTuple):
    """What the verdicts on some texts rest on."""

    texts: list[str | None]  # None where a text's features did not count
    recurring: Ints  # the rows whose text was judged by the labels of its copies instead
    margins: Floats  # what that adds for each of those rows


class Method(Protocol):
    def on_delta(self, delta: Delta, classes_changed: bool) -> None:
        """Bring any cached values up to date. Called after each delta has been added to the counts."""

    def prior(self) -> Floats:
        """Return the probabilities for a document without evidence."""

    def score(self, tokens: Tokens, texts: list[str | None], features: list[Any]) -> tuple[Floats, Flags, Passages]:
        """Return log scores by document and class, whether each document had evidence, and what windows decided."""

    def grounds(self, texts: Sequence[str | None], classes: Ints) -> Grounds:
        """Return what to explain of each text, given the class to explain."""

    def explain_text(self, groups: Tokens, owners: Ints, classes: Ints) -> Floats:
        """Return the `margin` that each group of ids adds, given its document and the class to explain."""

    def explain_fields(self, fields: Fields, classes: Ints) -> Floats:
        """Return the `margin` that each value adds, given the class to explain."""


def margin(scores: NDArray[Any], classes: Ints) -> Floats:
    """Return each row's score for its own class, less its mean score for the other classes."""
    return margins(np.ascontiguousarray(scores, np.float64), classes, 0, scores.shape[1])


def class_prior(spec: ModelSpec, documents: Ints | Floats) -> Floats:
    weights = {"empirical": documents, "smoothed": documents + 1, "uniform": np.ones(len(documents))}[spec.prior]
    prior: Floats = weights / weights.sum()
    return prior


def add_by_document(scores: NDArray[Any], documents: Ints, rows: NDArray[Any]) -> None:
    """Add each row of `rows` to the scores of its document. `documents` is in rising order."""
    if len(documents):
        firsts = np.flatnonzero(np.diff(documents, prepend=-1))
        scores[documents[firsts]] += np.add.reduceat(rows, firsts)


def softmax(scores: Floats, out: Floats) -> Floats:
    """Write exp(score) / sum(exp(scores)) for each row into `out`, and return it. May overwrite `scores`."""
    # numpy reduces slowly along a short last axis.
    by_class = scores.T.copy() if scores.shape[1] < 32 else scores.T
    by_class -= by_class.max(axis=0)
    np.exp(by_class, out=by_class)
    np.divide(by_class, by_class.sum(axis=0), out=out.T)
    return out
