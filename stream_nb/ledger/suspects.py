"""The labels likeliest to be wrong: those that the model would least expect, had it not learned them."""

from operator import attrgetter

import numpy as np
from msgspec import Struct

from stream_nb.documents import class_key
from stream_nb.errors import InvalidInput
from stream_nb.ledger.held_out import held_out_scores
from stream_nb.ledger.upkeep import Ledger

MOST_SUSPECTS = 100_000
EXCERPT = 300  # characters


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
    for ids, claims, (classes, probabilities, _), _, _ in held_out_scores(ledger, near_copies=False):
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
