"""What the ways of scoring have in common."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Flags, Floats, Ints
from stream_nb.counts.delta import Delta
from stream_nb.documents import Content
from stream_nb.features.batch import Tokens
from stream_nb.features.structured import Fields
from stream_nb.model.explain_kernels import find_leads
from stream_nb.spec import ModelSpec


class Method(Protocol):
    def on_delta(self, delta: Delta, classes_changed: bool) -> None:
        """Called after each delta is counted."""

    def prior(self) -> Floats:
        """The probabilities when nothing is known."""

    def score(self, tokens: Tokens, documents: Sequence[Content]) -> tuple[NDArray[Any], Flags]:
        """Log scores by document and class, and whether each document had evidence."""

    def explain_text(self, groups: Tokens, owners: Ints, classes: Ints) -> Floats:
        """The `lead` of each group of ids, given its document and its class."""

    def explain_fields(self, fields: Fields, classes: Ints) -> Floats:
        """The `lead` of each entry, given its class."""


def lead(shares: NDArray[Any], classes: Ints) -> Floats:
    """How far what each row adds to the score of its class is above the mean for the other classes."""
    return find_leads(np.ascontiguousarray(shares, np.float64), classes)


def class_prior(spec: ModelSpec, documents: Ints) -> Floats:
    weights = {"empirical": documents, "smoothed": documents + 1, "uniform": np.ones(len(documents))}[spec.prior]
    prior: Floats = weights / weights.sum()
    return prior


def add_by_document(scores: NDArray[Any], documents: Ints, entries: NDArray[Any]) -> None:
    """`documents` is in rising order."""
    if len(documents):
        firsts = np.flatnonzero(np.diff(documents, prepend=-1))
        scores[documents[firsts]] += np.add.reduceat(entries, firsts)


def softmax(scores: Floats, out: Floats) -> Floats:
    """Overwrites `scores`."""
    # numpy reduces slowly along a short last axis.
    by_class = scores.T.copy() if scores.shape[1] < 32 else scores.T
    by_class -= by_class.max(axis=0)
    np.exp(by_class, out=by_class)
    np.divide(by_class, by_class.sum(axis=0), out=out.T)
    return out
