"""A document as the console shows it: its text in pieces, each with the weight of the evidence in it."""

from itertools import pairwise
from typing import Any

from msgspec import Struct

from stream_nb.documents import Content
from stream_nb.features.batch import describe
from stream_nb.model.evidence import Evidence
from stream_nb.spec import ModelSpec

SHOWN_CHARACTERS = 5000
SHOWN_FEATURES = 200


class Piece(Struct):
    text: str
    weight: float


class Excerpt(Struct):
    """A document, or the start of one that is too long to show."""

    text: str | None
    features: dict[str, Any] | None
    whole: bool


def excerpt_of(document: Content) -> Excerpt:
    text = document.text and document.text[:SHOWN_CHARACTERS]
    features = document.features and {
        name: value
        for name, value in list(document.features.items())[:SHOWN_FEATURES]
        if not isinstance(value, dict | list) and len(name) + len(str(value)) <= SHOWN_CHARACTERS
    }
    features = None if features is None else dict(features)
    return Excerpt(text, features, whole=(text, features) == (document.text, document.features))


def mark(text: str, spec: ModelSpec, evidence: list[Evidence]) -> list[Piece]:
    """Split the text into pieces of equal evidence weight. Offsets would not do, as JavaScript counts in UTF-16."""
    weights = {found.feature: found.weight for found in evidence}
    named = describe(text, spec.tokenizer, rich=spec.traits.ngrams, masked=True) if weights else []
    spans = [(feature.start, feature.end, weights[feature.name]) for feature in named if feature.name in weights]
    changes = dict.fromkeys((0, len(text)), 0.0)
    for start, end, weight in spans:
        changes[start] = changes.get(start, 0.0) + weight
        changes[end] = changes.get(end, 0.0) - weight
    pieces, weight = [], 0.0
    for start, end in pairwise(sorted(changes)):
        weight += changes[start]
        pieces.append(Piece(text[start:end], round(weight, 6)))
    return pieces
