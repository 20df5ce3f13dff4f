"""A document as the console shows it: its text in pieces, each with the weight of the evidence in it."""

from itertools import accumulate, pairwise
from typing import Any, ClassVar

from msgspec import Struct

from stream_nb.documents import Content, unpack_vector
from stream_nb.features.batch import describe
from stream_nb.messages.inputs import packed_vector
from stream_nb.model.evidence import Evidence
from stream_nb.spec import ModelSpec

SHOWN_CHARACTERS = 5000
SEARCHED_CHARACTERS = 100_000  # for the evidence, so that the part shown can be the part that has it
SHOWN_FEATURES = 200


class Piece(Struct):
    text: str
    weight: float


class Excerpt(Struct, omit_defaults=True):
    """A document, or a part of one that is too long to show."""

    text: str | None
    features: dict[str, Any] | None
    whole: bool
    vector: list[int] | None = None  # as it is stored: scaled so that the largest is ±127
    embedding: ClassVar[None] = None


def excerpt_of(document: Content, characters: int = SHOWN_CHARACTERS) -> Excerpt:
    text = document.text and document.text[:characters]
    features = document.features and {
        name: value
        for name, value in list(document.features.items())[:SHOWN_FEATURES]
        if not isinstance(value, dict | list) and len(name) + len(str(value)) <= SHOWN_CHARACTERS
    }
    features = None if features is None else dict(features)
    whole = (text, features) == (document.text, document.features)
    return Excerpt(text, features, whole, unpack_vector(packed_vector(document.vector)))


def mark(text: str, spec: ModelSpec, evidence: list[Evidence]) -> list[Piece]:
    """Split the text into pieces of equal evidence weight. Offsets would not do, as JavaScript counts in UTF-16."""
    weights = {found.feature: found.weight for found in evidence}
    spans = [(start, end, weights[name]) for name, start, end in _occurrences(text, spec) if name in weights]
    changes = dict.fromkeys((0, len(text)), 0.0)
    for start, end, weight in spans:
        changes[start] = changes.get(start, 0.0) + weight
        changes[end] = changes.get(end, 0.0) - weight
    pieces, weight = [], 0.0
    for start, end in pairwise(sorted(changes)):
        weight += changes[start]
        pieces.append(Piece(text[start:end], round(weight, 6)))
    return pieces


def around_strongest(pieces: list[Piece]) -> list[Piece]:
    """Return at most SHOWN_CHARACTERS of the pieces, from shortly before the strongest."""
    starts = [0, *accumulate(len(piece.text) for piece in pieces)]
    strongest = max(range(len(pieces)), key=lambda index: abs(pieces[index].weight), default=0)
    first = max(0, min(starts[strongest] - SHOWN_CHARACTERS // 5, starts[-1] - SHOWN_CHARACTERS))
    cut = (
        Piece(piece.text[max(0, first - start) : max(0, first + SHOWN_CHARACTERS - start)], piece.weight)
        for piece, start in zip(pieces, starts, strict=False)
    )
    return [piece for piece in cut if piece.text]


def _occurrences(text: str, spec: ModelSpec) -> set[tuple[str, int, int]]:
    """Return the name and span of every word and pair. A method that counts each once names only the first."""
    words = describe(text, spec.tokenizer, rich=False, masked=True)
    found = {(word.name, word.start, word.end) for word in words}
    if spec.traits.ngrams:
        found |= {(f"{one.name} {other.name}", one.start, other.end) for one, other in pairwise(words)}
        found |= {
            (first.name, first.start, first.end) for first in describe(text, spec.tokenizer, rich=True, masked=True)
        }
    return found
