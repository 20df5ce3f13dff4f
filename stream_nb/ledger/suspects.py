"""The labels likeliest to be wrong: those that the model would least expect, had it not learned them."""

from collections.abc import Iterator
from operator import attrgetter

import numpy as np
from msgspec import Struct

from stream_nb.documents import class_key
from stream_nb.errors import InvalidInput
from stream_nb.features.batch import Batch
from stream_nb.features.extract import learned_tokens
from stream_nb.ledger.held_out import HeldOutFold, held_out_scores
from stream_nb.ledger.upkeep import Ledger
from stream_nb.model.linear import cross_validated_log_probabilities
from stream_nb.model.method import softmax
from stream_nb.spec import ModelSpec

MOST_SUSPECTS = 100_000
EXCERPT = 300  # characters
# Limits within which logistic regression is quick, and has enough labels of each class.
_FEWEST_LABELS, _MOST_LABELS, _MOST_CHARACTERS, _MOST_CLASSES = 500, 50_000, 4_000_000, 5
_SECOND_WEIGHT = 1 / 3


class Suspect(Struct):
    id: str
    label: str
    source: str | None
    timestamp: int
    probability: float  # of the label, had the model not learned it
    likelier: str  # the likeliest of the other classes
    likelier_probability: float
    text: str | None  # its first EXCERPT characters


def find_suspects(ledger: Ledger, limit: int) -> list[Suspect]:
    """Return up to `limit` labels, the least probable first. A class's only label cannot be scored, and is left out."""
    if not 1 <= limit <= MOST_SUSPECTS:
        raise InvalidInput(f"the limit must be from 1 to {MOST_SUSPECTS:,}")
    worst: list[Suspect] = []
    # Near-copies stay in the model: one that is labeled otherwise is the best evidence there is.
    for fold in _with_second_opinion(ledger.model.spec, held_out_scores(ledger, near_copies=False)):
        ids, claims, (classes, probabilities, _) = fold.ids, fold.claims, fold.scores
        if len(classes) < 2:
            continue
        columns = {class_key(name): column for column, name in enumerate(classes)}
        given = np.array([columns.get(class_key(claim.label or ""), -1) for claim in claims])
        own = probabilities[np.arange(len(given)), given]
        probabilities[np.arange(len(given)), given] = -1
        ceiling = worst[-1].probability if len(worst) == limit else 1
        for row in np.flatnonzero((given >= 0) & (own <= ceiling)).tolist():
            claim, other = claims[row], int(probabilities[row].argmax())
            label, text = classes[given[row]], claim.text and claim.text[:EXCERPT]
            rival = classes[other], probabilities.item(row, other)
            worst.append(Suspect(ids[row], label, claim.source, claim.timestamp, own.item(row), *rival, text))
        worst = sorted(worst, key=attrgetter("probability", "id"))[:limit]
    return worst


def _with_second_opinion(spec: ModelSpec, folds: Iterator[HeldOutFold]) -> Iterator[HeldOutFold]:
    """Yield the folds. For a modest ledger of plain texts, blend those of logistic regression into their scores."""
    read: list[HeldOutFold] = []
    labels = characters = 0
    for fold in folds:
        read.append(fold)
        labels, characters = labels + len(fold.claims), characters + sum(len(c.text or "") for c in fold.claims)
        plain = all(claim.text is not None and not claim.features and not claim.vector for claim in fold.claims)
        same_classes = fold.scores.classes == read[0].scores.classes and 1 < len(fold.scores.classes) <= _MOST_CLASSES
        if labels > _MOST_LABELS or characters > _MOST_CHARACTERS or not plain or not same_classes:
            break
    else:
        if labels >= _FEWEST_LABELS:
            _blend_second_opinion(spec, read)
    while read:
        yield read.pop(0)  # freeing them all at once would hold the GIL for long
    yield from folds


def _blend_second_opinion(spec: ModelSpec, read: list[HeldOutFold]) -> None:
    claims = [claim for fold in read for claim in fold.claims]
    columns = {class_key(name): column for column, name in enumerate(read[0].scores.classes)}
    given = np.array([columns.get(class_key(claim.label or ""), 0) for claim in claims])
    second = cross_validated_log_probabilities(learned_tokens(spec, Batch(claims)), given, len(columns))
    for fold, logs in zip(read, np.split(second, np.cumsum([len(fold.claims) for fold in read])), strict=False):
        first = np.log(np.maximum(fold.scores.probabilities, np.finfo(float).tiny))
        softmax((1 - _SECOND_WEIGHT) * first + _SECOND_WEIGHT * logs, fold.scores.probabilities)
